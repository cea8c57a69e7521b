"""Any picture that a user has, as upright 8-bit RGB."""

import io
import math
import os
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from monodepth_zoo.errors import InputError, ZooError, require
from monodepth_zoo.files import download, is_url, user_path

ImageInput = Any  # A path, URL, PIL image, H×W×3 array or 3×H×W tensor.

MAX_PIXELS = 150_000_000
MAX_ASPECT_RATIO = 50
MAX_DOWNLOAD_BYTES = 256 << 20
# Pillow opens more, but some of the rest start other programs. Common ones come first, to load no plug-in.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "jpg jpeg jfif png bmp gif ppm pgm webp tif tiff avif heic heif".split()  # noqa: SIM905
)
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_OPENING = threading.Lock()  # Warning filters are shared among threads.
_UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180, 4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE, 6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}  # fmt: skip
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    exif_focal_px: float | None = None
    origin: Path | str | None = None  # The file or URL that it came from.

    @property
    def size(self) -> tuple[int, int]:
        return self.image.height, self.image.width


def load_picture(source: ImageInput) -> Picture:
    if isinstance(source, Picture):
        return source
    if isinstance(source, np.ndarray):
        return Picture(_from_array(source, "An array must be H×W×3"))
    if hasattr(source, "detach"):
        return Picture(_from_tensor(source))
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise InputError(
            f"image must be a path, URL, PIL image, array or tensor, not {type(source).__name__}."
        )
    try:
        if isinstance(source, Image.Image):
            check_size(source.height, source.width)
            # A copy, since the caller may go on to change theirs.
            return _from_pil(source.copy(), getattr(source, "filename", None))
        with _open(source) as file:
            return _from_pil(_identify(file), source)
    except UnidentifiedImageError as error:
        raise InputError(f"Cannot read {source}: it is not an image in a supported format.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"Cannot read {source}: it is past the limit of {MAX_PIXELS:,} pixels.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        reason = error if isinstance(error, ZooError) else getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {source}: {str(reason).strip().rstrip('.')}.") from None


def _open(source: str | os.PathLike[str]) -> IO[bytes]:
    if not is_url(source):
        return user_path(source).open("rb")
    buffer = io.BytesIO()
    download(str(source), buffer, MAX_DOWNLOAD_BYTES)
    buffer.seek(0)
    return buffer


def _identify(file: IO[bytes]) -> Image.Image:
    formats: tuple[str, ...] = FORMATS
    if file.read(12)[4:] in _HEIC_BRANDS:
        require("pillow_heif", "heic").register_heif_opener()
        formats = ("HEIF", "AVIF")
    image = open_lazily(file, formats)
    check_size(image.height, image.width)
    return image


def open_lazily(file: Path | IO[bytes], formats: tuple[str, ...]) -> Image.Image:
    """An image whose pixels are not decoded yet. Pillow's warning of its size is left to `check_size`."""
    with _OPENING, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=formats)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"The image is {width}×{height}, past the limit of {MAX_PIXELS:,} pixels.")
    if not 0 < max(height, width) <= MAX_ASPECT_RATIO * min(height, width):
        raise InputError(
            f"The image is {width}×{height}; a side may be at most {MAX_ASPECT_RATIO} times the other."
        )


def _from_pil(image: Image.Image, origin: Any) -> Picture:
    image.load()
    if origin and not is_url(origin):
        origin = user_path(os.fsdecode(origin)).absolute()
    turn = focal_35mm = None
    with suppress(Exception):  # Damaged EXIF raises errors of any kind. Viewers show such a photo as it lies.
        turn = _UPRIGHTING.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        focal_35mm = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    focal_px = None
    if isinstance(focal_35mm, int) and focal_35mm > 0:
        focal_px = focal_35mm * math.hypot(*image.size) / _FULL_FRAME_DIAGONAL_MM
    if turn is not None:
        image = _to_rgb(image).transpose(turn)
        image.info.clear()  # Or it would be turned again when it comes back in.
    return Picture(_to_rgb(image), focal_px, origin or None)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        values = np.asarray(image)
        if image.mode == "I" and values.min() >= 0 and values.max() <= 65535:
            values = values.astype(np.uint16)
        return _from_array(values, "")
    if image.has_transparency_data:  # What lies under transparent pixels is arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_tensor(tensor: Any) -> Image.Image:
    expected = "A tensor must be 3×H×W"
    if tensor.ndim != 2 and not (tensor.ndim == 3 and tensor.shape[0] in (1, 3, 4)):
        raise InputError(f"{expected} (or grey, or with alpha), but its shape is {tuple(tensor.shape)}.")
    tensor = tensor.detach().cpu()
    values = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    return _from_array(values if values.ndim == 2 else values.transpose(1, 2, 0), expected)


def _from_array(values: np.ndarray, expected: str) -> Image.Image:
    if values.ndim != 2 and not (values.ndim == 3 and values.shape[2] in (1, 3, 4)):
        raise InputError(f"{expected} (or grey, or with alpha), but its shape is {values.shape}.")
    check_size(*values.shape[:2])
    if values.dtype.kind == "f":
        low, high = values.min(), values.max()
        if not (low >= -1e-3 and high <= 1 + 1e-3):
            raise InputError(
                f"A float image must lie between 0 and 1, but this one spans {low:g} to {high:g}. "
                "Divide by 255, or pass uint8, and do not normalise it."
            )
        values = (values.clip(0, 1).astype(np.float32, copy=False) * 255 + 0.5).astype(np.uint8)
    elif values.dtype.kind == "u" and values.dtype.itemsize == 2:
        values = (values >> 8).astype(np.uint8)
    elif values.dtype != np.uint8:
        raise InputError(
            f"An image must be uint8, uint16 or float, not {values.dtype}: its range is unknown."
        )
    return _to_rgb(Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values))


def resize(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    """An image, or its (left, top, right, bottom) part, as an antialiased uint8 array [H, W, 3]."""
    return np.array(image.resize(size[::-1], Image.Resampling.BILINEAR, box, reducing_gap=3.0))
