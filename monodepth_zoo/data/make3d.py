"""Make3D's test set as published: `Test134/img-NAME.jpg` and `Gridlaserdata/depth_sph_corr-NAME.mat`.

Samples are already cut to the central band that the protocol scores.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from monodepth_zoo.data.matlab import read_variable
from monodepth_zoo.data.sample import Sample, View, existing, image_loader

IMAGE_HEIGHT, IMAGE_ROWS, LASER_ROWS = 2272, (710, 1562), slice(17, 38)
IMAGE_PREFIX, LASER_PREFIX = "img-", "depth_sph_corr-"


def read_make3d(root: Path) -> list[Sample]:
    images, lasers = root / "Test134", root / "Gridlaserdata"
    names = {file.stem.removeprefix(IMAGE_PREFIX) for file in images.glob(f"{IMAGE_PREFIX}*.jpg")}
    names |= {file.stem.removeprefix(LASER_PREFIX) for file in lasers.glob(f"{LASER_PREFIX}*.mat")}
    return [
        Sample(
            name,
            View(partial(_band, image_loader(images / f"{IMAGE_PREFIX}{name}.jpg"))),
            partial(_laser, existing(lasers / f"{LASER_PREFIX}{name}.mat", "laser scan")),
        )
        for name in sorted(names)
    ]


def _band(load: Callable[[], Image.Image]) -> Image.Image:
    image = load()
    top, bottom = (round(row * image.height / IMAGE_HEIGHT) for row in IMAGE_ROWS)
    return image.crop((0, top, image.width, bottom))


def _laser(path: Path) -> np.ndarray:
    return read_variable(path, "Position3DGrid")[LASER_ROWS, :, 3].astype(np.float32)
