"""MATLAB files older than version 7.3."""

from pathlib import Path

import numpy as np

from monodepth_zoo.errors import InputError, require


def read_variable(path: Path, name: str) -> np.ndarray:
    scipy_io = require("scipy.io", "evaluate")
    try:
        return scipy_io.loadmat(path, variable_names=[name])[name]
    except (OSError, ValueError, KeyError, IndexError, scipy_io.matlab.MatReadError) as error:
        raise InputError(f"Cannot read {name} from {path}: {error}") from error
