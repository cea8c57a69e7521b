"""Camera-to-world poses, one on each line, in KITTI odometry or TUM form."""

import re
from pathlib import Path

import numpy as np

from monodepth_zoo.errors import InputError
from monodepth_zoo.files import content_lines
from monodepth_zoo.geometry.poses import is_rigid, rigid, rotation_from_quaternion

TUM_COLUMNS = ["tx", "ty", "tz", "qx", "qy", "qz", "qw"]
FORMS = "12 numbers (KITTI odometry), 16 (a whole matrix) or 8 (TUM: time tx ty tz qx qy qz qw)"


def read_poses(path: Path) -> list[np.ndarray]:
    poses: list[np.ndarray] = []
    for number, line in content_lines(path):
        fields = _fields(line)
        if not fields or (not poses and _is_tum_header(fields)):
            continue
        try:
            poses.append(_pose(np.array(fields, float)))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. A line holds {FORMS}.") from error
    return poses


def _fields(line: str) -> list[str]:
    fields = [field for field in re.split(r"[\s;\"]+", line) if field]
    # Between digits, in a line that other marks already divide, a comma is a decimal mark.
    if len(fields) > 1 and all(re.fullmatch(r"[^,.]+(,[^,.]+)?", field) for field in fields):
        return [field.replace(",", ".") for field in fields]
    return [part for field in fields for part in field.split(",") if part]


def _is_tum_header(fields: list[str]) -> bool:
    return [field.lower().removeprefix("t") for field in fields[1:]] == [
        c.removeprefix("t") for c in TUM_COLUMNS
    ]


def _pose(numbers: np.ndarray) -> np.ndarray:
    if not np.isfinite(numbers).all():
        raise ValueError("found NaN or infinity")
    if len(numbers) == 8:
        x, y, z, w = numbers[4:]
        if abs(np.linalg.norm(numbers[4:]) - 1) > 0.01:
            raise ValueError("the quaternion's length is not 1")
        return rigid(rotation_from_quaternion(w, x, y, z), numbers[1:4])
    if len(numbers) not in (12, 16):
        raise ValueError(f"found {len(numbers)} numbers")
    pose = np.append(numbers, [0, 0, 0, 1])[:16].reshape(4, 4)
    if not is_rigid(pose):
        raise ValueError("the matrix is not a rotation and a translation")
    return pose
