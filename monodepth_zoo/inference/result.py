"""One image's depth, and the files that it can become."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from monodepth_zoo.errors import InputError
from monodepth_zoo.files import PathLike, atomic_path, user_path
from monodepth_zoo.geometry import cameras
from monodepth_zoo.inference import clouds
from monodepth_zoo.inference.colours import ColourRange, colourise
from monodepth_zoo.inference.images import open_lazily

FORMATS = ("jpg", "png", "npy", "ply")
ASSUMED_FIELD_OF_VIEW = 65.0  # Degrees across the longer side, about that of a phone's main camera.
PNG_UNITS = 256
NOTES = {True: "Depth in metres", False: "Depth up to scale (relative), not metres"}
# A .npy file has no room for a note. A header of a length that NumPy would not choose marks a result.
NPY_HEADER_BYTES = 246
NPY_START = np.lib.format.magic(1, 0) + NPY_HEADER_BYTES.to_bytes(2, "little")
BAND_ROWS = 256  # Points are made this many rows at a time, which bounds the memory for a large photo.


def is_result(path: Path) -> bool:
    """Whether `DepthResult.save` wrote this file."""
    try:
        if path.suffix.lower() in (".npy", ".ply"):
            with path.open("rb") as file:
                start = file.read(128)
            return start.startswith(NPY_START) or any(note.encode() in start for note in NOTES.values())
        with open_lazily(path, ("JPEG", "PNG")) as image:
            note = image.info.get("Description") or image.info.get("comment", b"").decode("latin-1")
    except (OSError, ValueError, AttributeError, Image.DecompressionBombError):
        return False
    return note.startswith(tuple(NOTES.values()))


@dataclass(frozen=True, eq=False)
class DepthResult:
    """Depth of one image.

    Attributes:
        depth: float32 [H, W] at the image's size, along the optical axis.
        confidence: float32 [H, W] from 0 to 1, or None if the model gives none.
        metric: True if `depth` is in metres, False if it is right only up to one factor.
        image: The upright RGB image.
        intrinsics: 3×3, as given or from EXIF; None if unknown.
        sky_depth: Pixels at least this far are sky, or too far to tell from it.
        source: The path or URL that the image came from, if any.
    """

    depth: np.ndarray = field(repr=False)
    confidence: np.ndarray | None = field(default=None, repr=False)
    metric: bool = False
    image: Image.Image | None = field(default=None, repr=False)
    intrinsics: np.ndarray | None = field(default=None, repr=False)
    sky_depth: float = math.inf
    source: PathLike | None = None

    @property
    def note(self) -> str:
        """What the numbers mean. Every file that can hold a note gets this one."""
        return NOTES[self.metric]

    def colorize(self, depth_range: ColourRange | None = None) -> Image.Image:
        """A picture in which near is bright. Give (near, far) to colour several results alike."""
        if depth_range is not None and not 0 < depth_range[0] < depth_range[1] < math.inf:
            raise InputError(f"depth_range must be (near, far) with 0 < near < far, not {depth_range}.")
        return colourise(self.depth, depth_range)

    def point_mask(self) -> np.ndarray:
        """bool [H, W]: the pixels that become points. Not sky, depth edges or those of low confidence."""
        mask = (
            (self.depth > 0) & (self.depth < self.sky_depth) & clouds.on_a_surface(self.depth, self._camera())
        )
        return mask if self.confidence is None else mask & (self.confidence >= clouds.MIN_CONFIDENCE)

    def points(self, mask: np.ndarray | None = None) -> np.ndarray:
        """float32 [N, 3] in the camera's frame (x right, y down, z forward), for `mask` or `point_mask()`."""
        return np.concatenate(
            [points for _, points in self._bands(self.point_mask() if mask is None else mask)]
        )

    def _bands(self, mask: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for top in range(0, len(mask), BAND_ROWS):
            band = slice(top, top + BAND_ROWS)
            rows, columns = np.nonzero(mask[band])
            yield (
                band,
                cameras.rays(self._camera(), top + rows, columns) * self.depth[band][rows, columns, None],
            )

    def save(self, path: PathLike) -> Path:
        """Write `.jpg` (colours), `.png` (16-bit, depth × 256), `.npy` (float32) or `.ply` (points)."""
        path, suffix = self._target(path, FORMATS)
        with atomic_path(path) as partial:
            if suffix == ".jpg":
                self._save_picture(self.colorize(), partial)
            elif suffix == ".png":
                stored = np.rint(self.depth * PNG_UNITS).clip(self.depth > 0, 65535).astype(np.uint16)
                self._save_picture(Image.fromarray(stored), partial, f"; stored value = depth x {PNG_UNITS}")
            elif suffix == ".npy":
                self._save_array(partial)
            else:
                self._save_ply(partial)
        return path

    def save_side_by_side(self, path: PathLike) -> Path:
        """Write the image with its coloured depth to the right, as `.jpg` or `.png`."""
        path, _ = self._target(path, ("jpg", "png"))
        pictures = [np.asarray(picture) for picture in (self.image, self.colorize()) if picture]
        with atomic_path(path) as partial:
            self._save_picture(Image.fromarray(np.concatenate(pictures, axis=1)), partial)
        return path

    def _target(self, path: PathLike, formats: tuple[str, ...]) -> tuple[Path, str]:
        path = user_path(path)
        suffix = path.suffix.lower().replace(".jpeg", ".jpg")
        if suffix[1:] not in formats:
            raise InputError(f"Cannot save {path}: the name must end in .{', .'.join(formats)}.")
        if (
            isinstance(self.source, Path)
            and path.exists()
            and self.source.exists()
            and path.samefile(self.source)
        ):
            raise InputError(f"Cannot save {path}: that is the input image.")
        return path, suffix

    def _camera(self) -> np.ndarray:
        if self.intrinsics is not None:
            return self.intrinsics
        height, width = self.depth.shape
        focal_px = max(height, width) / 2 / math.tan(math.radians(ASSUMED_FIELD_OF_VIEW / 2))
        return cameras.centred(focal_px, (height, width))

    def _save_picture(self, picture: Image.Image, path: Path, remark: str = "") -> None:
        """Each format takes the options that it knows."""
        notes = PngInfo()
        notes.add_text("Description", self.note + remark)
        picture.save(path, quality=92, comment=self.note, pnginfo=notes, compress_level=1)

    def _save_array(self, path: Path) -> None:
        header = repr({"descr": "<f4", "fortran_order": False, "shape": self.depth.shape}).encode()
        with path.open("wb") as file:
            file.write(NPY_START + header.ljust(NPY_HEADER_BYTES - 1) + b"\n")
            self.depth.astype("<f4", copy=False).tofile(file)

    def _save_ply(self, path: Path) -> None:
        mask = self.point_mask()
        colours = np.asarray(self.image or self.colorize())
        parts = ((points, colours[band][mask[band]]) for band, points in self._bands(mask))
        clouds.write_ply(path, int(mask.sum()), parts, self.note)
