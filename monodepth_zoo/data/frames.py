"""Consecutive frames from one camera: a video, or a folder with an optional pose file."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monodepth_zoo.data.pose_files import read_poses
from monodepth_zoo.data.sample import Sample, View, image_loader
from monodepth_zoo.errors import InputError
from monodepth_zoo.files import atomic_path, cache_folder, sha256, write_text
from monodepth_zoo.geometry import cameras
from monodepth_zoo.inference import video
from monodepth_zoo.inference.folders import list_images
from monodepth_zoo.inference.inputs import MAX_SOURCES, Request

FRAME_RATE = 10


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


def _extracted(path: Path) -> Path:
    """A cached folder of a video's frames. Fast video is thinned: close frames show little parallax."""
    folder = cache_folder() / "frames" / sha256(path)
    if not (folder / "complete").exists():
        due = -math.inf
        for number, (image, timing) in enumerate(video.read_frames(path)):
            if (time := timing.start * timing.time_base) >= due:
                due = time + 0.95 / FRAME_RATE
                with atomic_path(folder / f"{number:07d}.jpg") as partial:
                    image.save(partial, quality=95)
        write_text(folder / "complete", "")
    return folder


def read_frames(
    folder: Path,
    neighbours: Sequence[int] = (),
    intrinsics: Sequence[float] = (),
    pose_file: Path | None = None,
) -> list[Sample]:
    """The frames that have all their `neighbours`. `folder` may also be a video file."""
    if folder.is_file() and pose_file:
        raise InputError("Poses need a folder of frames, not a video.")
    files = list_images(_extracted(folder) if folder.is_file() else folder)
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
