"""Rendered drives as a data set, for tests, examples and training without downloads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from monodepth_zoo.data.sample import Sample, View
from monodepth_zoo.data.street import StreetScene
from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.cameras import Size
from monodepth_zoo.geometry.poses import rigid, rotation_from_euler

FRAME_RATE = 10
CAMERA_HEIGHT_M, BASELINE_M = 1.65, 0.54
FOCAL_PER_WIDTH = 0.58  # KITTI's field of view.


@dataclass(frozen=True)
class Shot:
    """One frame of the drive through scene `seed`, from a camera `offset_m` right of the main one."""

    seed: int = 0
    frame: int = 0
    size: Size = (192, 640)
    offset_m: float = 0.0
    traffic: bool = False

    @property
    def intrinsics(self) -> np.ndarray:
        return cameras.centred(FOCAL_PER_WIDTH * self.size[1], self.size)

    @property
    def world_from_camera(self) -> np.ndarray:
        speed, phase = np.random.default_rng([self.seed, 1]).uniform([5, 0], [10, 2 * np.pi])
        time = self.frame / FRAME_RATE
        sway = np.sin(time + phase)
        rotation = rotation_from_euler(
            -0.015 + 0.005 * np.sin(3 * time + phase), 0.04 * np.cos(time + phase), 0
        )
        return rigid(rotation, (0.4 * sway, -CAMERA_HEIGHT_M, speed * time)) @ rigid(
            None, (self.offset_m, 0, 0)
        )

    def image(self) -> Image.Image:
        return _render(self)[0].copy()

    def depth(self) -> np.ndarray:
        return _render(self)[1].copy()

    def view(self) -> View:
        return View(self.image, self.intrinsics, self.world_from_camera)


@lru_cache(maxsize=16)
def _render(shot: Shot) -> tuple[Image.Image, np.ndarray]:
    scene = StreetScene(shot.seed, shot.traffic)
    return scene.render(shot.intrinsics, shot.world_from_camera, shot.size, shot.frame / FRAME_RATE)


def read_rendered(
    seeds: Sequence[int], neighbours: Sequence[int] = (), size: Size = (192, 640)
) -> list[Sample]:
    """One sample from each scene, with exact depth, posed neighbours and a stereo partner."""
    return [
        Sample(
            f"street-{seed}",
            Shot(seed, 0, size).view(),
            Shot(seed, 0, size).depth,
            neighbours=tuple(Shot(seed, offset, size).view() for offset in neighbours),
            partner=Shot(seed, 0, size, BASELINE_M).view(),
        )
        for seed in seeds
    ]
