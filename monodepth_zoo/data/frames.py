"""A folder of consecutive frames from one camera, with an optional pose file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monodepth_zoo.data.pose_files import read_poses
from monodepth_zoo.data.sample import Sample, View, image_loader
from monodepth_zoo.errors import InputError
from monodepth_zoo.geometry import cameras
from monodepth_zoo.inference.folders import list_images
from monodepth_zoo.inference.inputs import MAX_SOURCES, Request


def intrinsics_from_numbers(numbers: Sequence[float], size: tuple[int, int]) -> np.ndarray:
    if len(numbers) == 1:
        return cameras.centred(numbers[0], size)
    if len(numbers) != 4:
        raise InputError(
            f"intrinsics must be fx, fy, cx, cy or one focal length, not {len(numbers)} numbers."
        )
    return cameras.pinhole(*numbers)


def poses_for(files: Sequence[object], pose_file: Path) -> list[np.ndarray]:
    poses = read_poses(pose_file)
    if len(poses) != len(files):
        raise InputError(
            f"{pose_file} holds {len(poses)} poses for {len(files)} frames; it needs one for each."
        )
    return poses


def with_sources(frames: Sequence[Request], pose_file: Path, offsets: Sequence[int]) -> list[Request]:
    """Give each frame of a sequence those at `offsets` as its sources. Frames near the ends get fewer."""
    if len(offsets) > MAX_SOURCES or 0 in offsets:
        raise InputError(f"sources must be at most {MAX_SOURCES} frame offsets other than 0.")
    poses, requests = poses_for(frames, pose_file), []
    for index, frame in enumerate(frames):
        others = [index + offset for offset in offsets if 0 <= index + offset < len(frames)]
        requests.append(
            replace(
                frame, sources=[frames[i].image for i in others], poses=[poses[i] for i in (index, *others)]
            )
        )
    return requests


def read_frames(
    folder: Path,
    neighbours: Sequence[int] = (),
    intrinsics: Sequence[float] = (),
    pose_file: Path | None = None,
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
