"""Rigid transforms as 4×4 float64 matrices. `a_from_b` maps points in frame b to frame a."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from monodepth_zoo.errors import InputError
from monodepth_zoo.geometry.cameras import as_matrices

Vector = Sequence[float] | np.ndarray
RIGID_TOLERANCE = 2e-3  # Admits rotations that were written with three decimals.


def rigid(rotation: np.ndarray | None = None, translation: Vector = (0, 0, 0)) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, 3] = translation
    if rotation is not None:
        pose[:3, :3] = rotation
    return pose


def relative(world_from_source: np.ndarray, world_from_target: np.ndarray) -> np.ndarray:
    """`source_from_target`. Positions are subtracted first, so a distant origin costs no precision."""
    source_from_world = np.linalg.inv(world_from_source[:3, :3])
    offset = world_from_target[:3, 3] - world_from_source[:3, 3]
    return rigid(source_from_world @ world_from_target[:3, :3], source_from_world @ offset)


def rotation_from_quaternion(w: float, x: float, y: float, z: float) -> np.ndarray:
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * (w * cross + cross @ cross) / (w * w + x * x + y * y + z * z)


def rotation_about(axis: Vector, angle: float) -> np.ndarray:
    """Rotation by `angle` radians about `axis`."""
    return rotation_from_quaternion(
        np.cos(angle / 2), *(np.sin(angle / 2) * np.asarray(axis) / np.linalg.norm(axis))
    )


def rotation_from_euler(roll: float, pitch: float, yaw: float) -> np.ndarray:
    """Rotation about x, then y, then z, in radians."""
    x, y, z = np.eye(3)
    return rotation_about(z, yaw) @ rotation_about(y, pitch) @ rotation_about(x, roll)


def euler_from_rotation(rotation: np.ndarray) -> np.ndarray:
    roll, yaw = np.arctan2(rotation[2, 1], rotation[2, 2]), np.arctan2(rotation[1, 0], rotation[0, 0])
    return np.array([roll, np.arcsin(np.clip(-rotation[2, 0], -1, 1)), yaw])


def is_rigid(pose: np.ndarray) -> bool:
    rotation = pose[:3, :3]
    return bool(
        np.allclose(rotation @ rotation.T, np.eye(3), atol=RIGID_TOLERANCE)
        and np.linalg.det(rotation) > 0
        and np.allclose(pose[3], [0, 0, 0, 1], atol=1e-6)
    )


def checked_poses(value: Any, views: int) -> np.ndarray:
    """A user's `poses` as [views, 4, 4]."""
    poses = as_matrices(value, 4, "poses")
    if len(poses) != views:
        raise InputError(
            f"poses needs {views} matrices, one for each of [image, *sources], not {len(poses)}."
        )
    for index, pose in enumerate(poses):
        if not is_rigid(pose):
            raise InputError(
                f"poses[{index}] is not rigid: "
                "it must be a rotation and a translation over the row [0, 0, 0, 1]."
            )
    return poses
