"""A folder of consecutive frames from one camera, with an optional pose file."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monodepth_zoo.data.pose_files import read_poses
from monodepth_zoo.data.sample import Sample, View, image_loader
from monodepth_zoo.errors import InputError
from monodepth_zoo.geometry import cameras
from monodepth_zoo.inference.images import SUFFIXES


def natural_order(path: Path) -> list[tuple[str, float]]:
    """A sort key that puts `9.png` before `10.png`, and reads `1305031102.2.png` as a time."""
    parts = re.findall(r"(\D*)(\d+(?:\.\d+)?)?", str(path))
    return [(text, float(number or -1)) for text, number in parts]


def list_images(folder: Path, recursive: bool = False) -> list[Path]:
    """A folder's pictures in natural order, without hidden files such as macOS's `._a.jpg`."""
    files = (
        file
        for file in folder.glob("**/*" if recursive else "*")
        if file.suffix.lower() in SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )
    return sorted(sorted(files), key=natural_order)


def intrinsics_from_numbers(numbers: Sequence[float], size: tuple[int, int]) -> np.ndarray:
    if len(numbers) == 1:
        return cameras.centred(numbers[0], size)
    if len(numbers) != 4:
        raise InputError(f"intrinsics must be fx, fy, cx, cy or one focal length, not {len(numbers)} numbers.")
    return cameras.pinhole(*numbers)


def poses_for(files: Sequence[Path], pose_file: Path) -> list[np.ndarray]:
    poses = read_poses(pose_file)
    if len(poses) != len(files):
        raise InputError(f"{pose_file} holds {len(poses)} poses for {len(files)} frames; it needs one for each.")
    return poses


def read_frames(
    folder: Path, neighbours: Sequence[int] = (), intrinsics: Sequence[float] = (), pose_file: Path | None = None
) -> list[Sample]:
    """The frames that have all their `neighbours`."""
    files = list_images(folder)
    if not files:
        return []
    width, height = image_loader(files[0])().size
    matrix = intrinsics_from_numbers(intrinsics, (height, width)) if intrinsics else None
    poses = poses_for(files, pose_file) if pose_file else [None] * len(files)
    views = [View(image_loader(file), matrix, pose) for file, pose in zip(files, poses, strict=True)]
    return [
        Sample(file.name, views[index], neighbours=tuple(views[index + offset] for offset in neighbours))
        for index, file in enumerate(files)
        if all(0 <= index + offset < len(files) for offset in neighbours)
    ]
