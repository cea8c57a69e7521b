"""NYUv2's labelled set as published: `nyu_depth_v2_labeled.mat` and `splits.mat` in one folder."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from monodepth_zoo.data.matlab import read_variable
from monodepth_zoo.data.sample import Sample, View, existing
from monodepth_zoo.errors import InputError, require, unknown_name
from monodepth_zoo.geometry import cameras

INTRINSICS = cameras.pinhole(518.858, 519.470, 325.582, 253.736)


def read_nyu(root: Path, split: str) -> list[Sample]:
    if split not in ("train", "test"):
        raise unknown_name("NYUv2 split", split, ("train", "test"))
    file = existing(root / "nyu_depth_v2_labeled.mat", "data file")
    indices = (
        read_variable(existing(root / "splits.mat", "split file"), f"{split}Ndxs").ravel().astype(int) - 1
    )
    return [
        Sample(
            f"{index + 1:04d}",
            View(partial(_image, file, index), INTRINSICS),
            partial(_frame, file, "depths", index),
        )
        for index in indices
    ]


def _frame(path: Path, variable: str, index: int) -> np.ndarray:
    """One frame of a MATLAB 7.3 file, whose axes are stored in reverse."""
    h5py = require("h5py", "evaluate")
    try:
        with h5py.File(path, "r") as file:
            return np.ascontiguousarray(file[variable][index].T)
    except (OSError, KeyError, IndexError) as error:
        raise InputError(f"Cannot read frame {index + 1} of {variable} in {path}: {error}") from error


def _image(path: Path, index: int) -> Image.Image:
    return Image.fromarray(_frame(path, "images", index))
