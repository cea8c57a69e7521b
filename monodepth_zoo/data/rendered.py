"""Rendered drives as a data set, for tests, examples and training without downloads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from PIL import Image

from monodepth_zoo.data.sample import Sample, View
from monodepth_zoo.data.street import StreetScene
from monodepth_zoo.errors import unknown_name
from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.cameras import Size
from monodepth_zoo.geometry.poses import rigid, rotation_from_euler

FRAME_RATE = 10
BASELINE_M = 0.54


@dataclass(frozen=True)
class Mount:
    """A camera on the car: its height, how far it is turned to the right, and its lens."""

    height_m: float = 1.65
    yaw_degrees: float = 0.0
    focal_per_width: float = 0.58


KITTI_MOUNT, KITTI_SIZE, DDAD_SIZE = Mount(), (192, 640), (402, 640)
DDAD_MOUNTS = {
    "CAMERA_01": Mount(1.5, 0, 1.12),
    "CAMERA_05": Mount(1.5, -53, 0.55),
    "CAMERA_06": Mount(1.5, 53, 0.55),
    "CAMERA_07": Mount(1.5, -124, 0.55),
    "CAMERA_08": Mount(1.5, 124, 0.55),
    "CAMERA_09": Mount(1.5, 180, 0.55),
}


@dataclass(frozen=True)
class Shot:
    """One frame of the drive through scene `seed`, from a camera `offset_m` right of the main one."""

    seed: int = 0
    frame: int = 0
    size: Size = KITTI_SIZE
    offset_m: float = 0.0
    traffic: bool = False
    mount: Mount = KITTI_MOUNT
    suburb: bool = False

    @property
    def intrinsics(self) -> np.ndarray:
        return cameras.centred(self.mount.focal_per_width * self.size[1], self.size)

    @property
    def world_from_camera(self) -> np.ndarray:
        speed, phase = np.random.default_rng([self.seed, 1]).uniform([5, 0], [10, 2 * np.pi])
        time = self.frame / FRAME_RATE
        sway = np.sin(time + phase)
        rotation = rotation_from_euler(
            -0.015 + 0.005 * np.sin(3 * time + phase), 0.04 * np.cos(time + phase), 0
        )
        car = rigid(rotation, (0.4 * sway, -self.mount.height_m, speed * time))
        turned = rigid(rotation_from_euler(0, np.radians(self.mount.yaw_degrees), 0))
        return car @ turned @ rigid(None, (self.offset_m, 0, 0))

    def image(self) -> Image.Image:
        return _render(self)[0].copy()

    def depth(self) -> np.ndarray:
        return _render(self)[1].copy()

    def view(self) -> View:
        return View(self.image, self.intrinsics, self.world_from_camera)


@lru_cache(maxsize=16)
def _render(shot: Shot) -> tuple[Image.Image, np.ndarray]:
    scene = StreetScene(shot.seed, shot.traffic, shot.suburb)
    return scene.render(shot.intrinsics, shot.world_from_camera, shot.size, shot.frame / FRAME_RATE)


def read_rendered(
    seeds: Sequence[int],
    neighbours: Sequence[int] = (),
    size: Size | None = None,
    names: Sequence[str] = (),
    traffic: bool = False,
    suburb: bool = False,
) -> list[Sample]:
    """One sample from each scene, with exact depth, posed neighbours and a stereo partner.

    With `names`, the scenes take turns among those of DDAD's cameras. Else the camera is like KITTI's.
    """
    for name in {name.upper() for name in names} - DDAD_MOUNTS.keys():
        raise unknown_name("camera", name, DDAD_MOUNTS)
    mounts = [DDAD_MOUNTS[name.upper()] for name in names] or [KITTI_MOUNT]
    size = size or (DDAD_SIZE if names else KITTI_SIZE)
    shots = [Shot(seed, 0, size, 0, traffic, mounts[seed % len(mounts)], suburb) for seed in seeds]
    return [
        Sample(
            f"street-{shot.seed}",
            shot.view(),
            shot.depth,
            neighbours=tuple(replace(shot, frame=offset).view() for offset in neighbours),
            partner=replace(shot, offset_m=BASELINE_M).view(),
        )
        for shot in shots
    ]
