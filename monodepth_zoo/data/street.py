"""Seeded street scenes, ray-cast with exact depth from any camera.

The world has x right, y down and z along the street. The road is the plane y = 0.
"""

from dataclasses import dataclass
from enum import Enum
from itertools import product

import numpy as np
from PIL import Image

from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.cameras import Size

STREET_EXTENT = (-120.0, 220.0)
SUN = np.array([0.45, -0.8, -0.4], np.float32)
NOISE_SIDE = 32


class Material(Enum):
    PLAIN, FACADE, GLASS, LEAVES = range(4)


@dataclass(frozen=True)
class Solid:
    """A box between two corners or, for leaves, the ellipsoid inside it. `speed` is in m/s along z."""

    low: tuple[float, float, float]
    high: tuple[float, float, float]
    colour: np.ndarray
    material: Material = Material.PLAIN
    speed: float = 0.0

    def corners(self, time: float) -> np.ndarray:
        return np.array([self.low, self.high], np.float32) + np.array([0, 0, self.speed * time], np.float32)


class StreetScene:
    """A straight street with buildings, trees, poles and cars. With `traffic`, some cars drive.

    In a `suburb`, houses and tall trees stand scattered on lawns, out to 150 m.
    """

    def __init__(self, seed: int = 0, traffic: bool = False, suburb: bool = False) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._noise = rng.uniform(-1, 1, (NOISE_SIDE,) * 3).astype(np.float32)
        self._asphalt = rng.uniform(0.3, 0.5)
        self._zenith = np.array([0.3, 0.52, 0.9]) + rng.uniform(0, 0.6) * np.array([0.7, 0.48, 0.1])
        self.kerbs = (-rng.uniform(6.5, 8.0), rng.uniform(4.0, 5.0))
        self.solids: list[Solid] = []
        for side, kerb in zip((-1, 1), self.kerbs, strict=True):
            (self._scatter if suburb else self._line_the_street)(side, kerb)
            self._furnish(side, kerb)
        for z in self._positions(25, 60):
            self._add_car(-3.4, z, -rng.uniform(5, 12) * traffic)
        self._add_car(0.0, rng.uniform(24, 45), rng.uniform(10, 13) * traffic)

    def _positions(self, shortest: float, longest: float) -> np.ndarray:
        z = STREET_EXTENT[0] + np.cumsum(self._rng.uniform(shortest, longest, 64))
        return z[z < STREET_EXTENT[1]]

    def _line_the_street(self, side: int, kerb: float) -> None:
        rng, plots = self._rng, self._positions(10, 24)
        for start, end in zip(plots, plots[1:], strict=False):
            front = kerb + side * rng.uniform(3.5, 7)
            colour = self._wall_colour()
            self._add_house(front, side, start, end - rng.choice([0, 0, 3]), rng.uniform(5, 14), colour)

    def _scatter(self, side: int, kerb: float) -> None:
        rng = self._rng
        nearest = rng.uniform(8, 45)
        for z in self._positions(20, 60):
            front = kerb + side * nearest * rng.uniform(1, 3.3)
            self._add_house(front, side, z, z + rng.uniform(8, 20), rng.uniform(3, 8), self._wall_colour())
        for z in np.concatenate([self._positions(5, 14) for _ in range(2)]):
            self._add_tree(kerb + side * nearest * rng.uniform(0.8, 3.3), z, rng.uniform(2, 7))

    def _wall_colour(self) -> np.ndarray:
        return self._rng.uniform(0.55, 0.9) * (1 - self._rng.uniform(0, 0.45) * np.array([0, 0.55, 1]))

    def _add_house(
        self, front: float, side: int, start: float, end: float, height: float, colour: np.ndarray
    ) -> None:
        left, right = sorted((front, front + side * 12))
        self.solids.append(Solid((left, -height, start), (right, 0, end), colour, Material.FACADE))

    def _add_tree(self, x: float, z: float, radius: float) -> None:
        bark, leaves = np.array([0.25, 0.2, 0.15]), self._rng.uniform([0.18, 0.32], [0.3, 0.42])
        self.solids.append(Solid((x - 0.16, -3.2, z - 0.16), (x + 0.16, 0, z + 0.16), bark))
        crown = (x - radius, -2.6 - 2.3 * radius, z - radius), (x + radius, -2.6, z + radius)
        self.solids.append(Solid(*crown, np.append(leaves, 0.13), Material.LEAVES))

    def _furnish(self, side: int, kerb: float) -> None:
        """Trees, poles and parked cars along the kerb."""
        for z in self._positions(12, 35):
            self._add_tree(kerb + side * 1.6, z, self._rng.uniform(1.3, 2.3))
        for z in self._positions(20, 40):
            x = kerb + side * 0.4
            self.solids.append(Solid((x - 0.07, -6, z - 0.07), (x + 0.07, 0, z + 0.07), np.full(3, 0.5)))
        for z in self._positions(6, 22):
            self._add_car(kerb - side * 1.05, z, 0.0)

    def _add_car(self, x: float, z: float, speed: float) -> None:
        paint = np.clip(self._rng.uniform(0.15, 0.8) + self._rng.uniform(-0.2, 0.2, 3), 0.03, 0.95)
        self.solids.append(Solid((x - 0.88, -0.92, z), (x + 0.88, -0.28, z + 4.2), paint, speed=speed))
        self.solids.append(
            Solid((x - 0.76, -1.48, z + 0.6), (x + 0.76, -0.92, z + 3), paint, Material.GLASS, speed)
        )
        for dx, dz in product((-0.86, 0.62), (0.4, 3.1)):
            wheel = (x + dx, -0.3, z + dz), (x + dx + 0.24, 0, z + dz + 0.62)
            self.solids.append(Solid(*wheel, np.full(3, 0.07), speed=speed))

    def render(
        self, intrinsics: np.ndarray, world_from_camera: np.ndarray, size: Size, time: float = 0.0
    ) -> tuple[Image.Image, np.ndarray]:
        """The picture, and float32 depth [H, W] along the optical axis with infinity for sky."""
        origin = world_from_camera[:3, 3].astype(np.float32)
        rays = cameras.rays(intrinsics, *np.indices(size)) @ world_from_camera[:3, :3].T.astype(np.float32)
        rays[rays == 0] = 1e-9
        depth = np.where(rays[..., 1] > 0, -origin[1] / rays[..., 1], np.float32(np.inf))
        nearest = np.full(size, -1)
        projection = intrinsics @ np.linalg.inv(world_from_camera)[:3]
        for index, solid in enumerate(self.solids):
            corners = solid.corners(time)
            if window := _window(corners, projection, size):
                intersect = _hit_ellipsoid if solid.material is Material.LEAVES else _hit_box
                distance = intersect(corners - origin, rays[window])
                nearer = distance < depth[window]
                depth[window][nearer], nearest[window][nearer] = distance[nearer], index

        elevation = np.clip(-2.5 * rays[..., 1:2] / np.linalg.norm(rays, axis=2, keepdims=True), 0, 1)
        colours = 0.93 + elevation * (self._zenith - 0.93)
        nearest[np.isinf(depth)] = -2
        for index in np.unique(nearest[nearest > -2]):
            pixels = np.nonzero(nearest == index)
            points, metres_per_pixel = (
                origin + rays[pixels] * depth[pixels][:, None],
                depth[pixels] / intrinsics[0, 0],
            )
            if index < 0:
                colours[pixels] = self._shade_ground(points, metres_per_pixel / np.sqrt(rays[pixels][:, 1]))
            else:
                colours[pixels] = self._shade_solid(self.solids[index], time, points, metres_per_pixel)
        return Image.fromarray((colours.clip(0, 1) * 255 + 0.5).astype(np.uint8)), depth

    def _texture(self, points: np.ndarray, metres_per_pixel: np.ndarray) -> np.ndarray:
        """Value noise around 0. Detail finer than a pixel fades out, so that all views agree."""
        total = np.zeros(len(points), np.float32)
        for wavelength in (1.7, 0.43, 0.11):
            cell, fraction = np.divmod(points.T / wavelength + 0.37, 1)
            ends = [(cell.astype(int) + step) % NOISE_SIDE for step in (0, 1)]
            weights = 1 - fraction, fraction
            octave = sum(
                self._noise[ends[i][0], ends[j][1], ends[k][2]]
                * weights[i][0]
                * weights[j][1]
                * weights[k][2]
                for i, j, k in product((0, 1), repeat=3)
            )
            total += octave * np.clip(wavelength / metres_per_pixel / 2 - 0.5, 0, 1)
        return total

    def _shade_ground(self, points: np.ndarray, metres_per_pixel: np.ndarray) -> np.ndarray:
        x, _, z = points.T
        beyond_kerb = np.maximum(self.kerbs[0] - x, x - self.kerbs[1])[:, None]
        colour = np.where(beyond_kerb < 0, self._asphalt, np.where(beyond_kerb < 3, 0.6, [0.3, 0.42, 0.18]))
        paint = ((np.abs(x + 1.7) < 0.07) & (z % 9 < 3.5)) | (np.abs(x - 1.8) < 0.06)
        colour[paint] = 0.88
        return colour * (1 + 0.2 * self._texture(points, metres_per_pixel))[:, None]

    def _shade_solid(
        self, solid: Solid, time: float, points: np.ndarray, metres_per_pixel: np.ndarray
    ) -> np.ndarray:
        low, high = solid.corners(time)
        local = points - low
        normal = 2 * local / (high - low) - 1
        colour = np.tile(solid.colour, (len(points), 1))
        if solid.material is not Material.LEAVES:
            face = np.abs(normal).argmax(axis=1)
            if solid.material is Material.FACADE:
                along = np.where(face == 0, local[:, 2], local[:, 0])
                colour[(along % 2.6 > 1.4) & (-points[:, 1] % 3 > 1.1) & (-points[:, 1] % 3 < 2.5)] = (
                    0.16,
                    0.2,
                    0.25,
                )
            elif solid.material is Material.GLASS:
                colour[(face != 1) & (np.sort(np.abs(normal))[:, 1] < 0.85)] = 0.1, 0.13, 0.17
            normal = np.sign(normal) * np.eye(3)[face]
        contrast = 0.6 if solid.material is Material.LEAVES else 0.2
        light = (0.85 + 0.35 * normal @ SUN) * (
            1 + contrast * self._texture(local + solid.low, metres_per_pixel)
        )
        return colour * light[:, None]


def _window(corners: np.ndarray, projection: np.ndarray, size: Size) -> tuple[slice, slice] | None:
    """The part of the image that a box can cover."""
    rows, columns, depths = cameras.project(np.array(list(product(*corners.T))), projection)
    if depths.max() <= 0:
        return None
    if depths.min() <= 0:
        return slice(None), slice(None)
    top, bottom = np.clip([rows.min(), rows.max() + 2], 0, size[0]).astype(int)
    left, right = np.clip([columns.min(), columns.max() + 2], 0, size[1]).astype(int)
    return (slice(top, bottom), slice(left, right)) if top < bottom and left < right else None


def _hit_box(corners: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """How far along rays from the origin a box begins; infinity for a miss."""
    enter, leave = np.float32(-np.inf), np.float32(np.inf)
    for axis in range(3):
        first, second = corners[0, axis] / rays[..., axis], corners[1, axis] / rays[..., axis]
        enter, leave = (
            np.maximum(enter, np.minimum(first, second)),
            np.minimum(leave, np.maximum(first, second)),
        )
    return np.where((enter > 0) & (enter <= leave), enter, np.inf)


def _hit_ellipsoid(corners: np.ndarray, rays: np.ndarray) -> np.ndarray:
    radii = (corners[1] - corners[0]).astype(np.float64) / 2
    centre, rays = corners.mean(axis=0) / radii, rays / radii
    a, b = (rays * rays).sum(axis=-1), rays @ centre
    discriminant = b * b - a * (centre @ centre - 1)
    distance = (b - np.sqrt(discriminant.clip(0))) / a
    return np.where((discriminant > 0) & (distance > 0), distance, np.inf)
