"""The one sample type. Readers check that files exist; pixels are decoded only when asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from monodepth_zoo.errors import InputError
from monodepth_zoo.inference.images import load_picture

DepthLoader = Callable[[], np.ndarray]


@dataclass(frozen=True, eq=False)
class View:
    """One camera's picture. `intrinsics` is 3×3 in its pixels; `world_from_camera` is 4×4 float64."""

    load: Callable[[], Image.Image]
    intrinsics: np.ndarray | None = None
    world_from_camera: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """A target view and what is known about it.

    Attributes:
        depth: Loads float32 [h, w] along the optical axis, covering the whole image at any resolution.
            0 is unknown and infinity is sky.
        metric: False if `depth` is right only up to scale.
        published_depth: The truth as a data set's published tables compute it, where that differs.
        neighbours: Earlier and later frames of the same camera.
        partner: The other camera of a rectified stereo pair, posed in the same world as `view`.
    """

    name: str
    view: View
    depth: DepthLoader | None = None
    metric: bool = True
    published_depth: DepthLoader | None = None
    neighbours: tuple[View, ...] = ()
    partner: View | None = None


def existing(path: Path, what: str) -> Path:
    if not path.is_file():
        raise InputError(f"The {what} {path} is missing.")
    return path


def _read_image(path: Path) -> Image.Image:
    return load_picture(path).image


def image_loader(path: Path) -> Callable[[], Image.Image]:
    return partial(_read_image, existing(path, "image"))


def read_depth_map(path: Path, units_per_metre: float) -> np.ndarray:
    """A one-channel image or `.npy` array as depth. Negative and NaN values become unknown."""
    try:
        if path.suffix.lower() == ".npy":
            stored = np.load(path, allow_pickle=False, mmap_mode="r")
        else:
            with Image.open(path, formats=("PNG", "TIFF", "PPM")) as image:
                stored = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the depth map {path}: {error}") from error
    if stored.ndim != 2:
        raise InputError(f"The depth map {path} must have one channel, but its shape is {stored.shape}.")
    depth = np.asarray(stored, np.float32) / np.float32(units_per_metre)
    return np.where(depth > 0, depth, np.float32(0))
