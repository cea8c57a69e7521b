"""Pinhole intrinsics. Pixel (0, 0) is the centre of the top-left pixel; sizes are (height, width)."""

import math
from typing import Any

import numpy as np

from monodepth_zoo.errors import InputError

Size = tuple[int, int]


def pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[fx, 0.0, cx], [0.0, fy, cy], [0.0, 0.0, 1.0]])


def centred(focal_px: float, size: Size) -> np.ndarray:
    """Intrinsics with square pixels and the principal point in the middle."""
    return pinhole(focal_px, focal_px, (size[1] - 1) / 2, (size[0] - 1) / 2)


def focal_length(intrinsics: np.ndarray) -> float:
    return math.sqrt(intrinsics[0, 0] * intrinsics[1, 1])


def resized(intrinsics: np.ndarray, old: tuple[float, float], new: Size) -> np.ndarray:
    sy, sx = new[0] / old[0], new[1] / old[1]
    return pinhole(sx, sy, (sx - 1) / 2, (sy - 1) / 2) @ intrinsics


def cropped(intrinsics: np.ndarray, top: float, left: float) -> np.ndarray:
    return pinhole(1, 1, -left, -top) @ intrinsics


def mirrored(intrinsics: np.ndarray, width: int) -> np.ndarray:
    """Intrinsics of the left-right mirrored image, in a world mirrored with it."""
    return pinhole(-1, 1, width - 1, 0) @ intrinsics @ np.diag([-1.0, 1.0, 1.0])


def rays(intrinsics: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Directions [..., 3] through the given pixels, with z = 1: times depth, they are points."""
    pixels = np.stack([columns, rows, np.ones_like(rows)], axis=-1).astype(np.float32)
    return pixels @ np.linalg.inv(intrinsics).T.astype(np.float32)


def rasterise(rows: np.ndarray, columns: np.ndarray, depths: np.ndarray, size: Size) -> np.ndarray:
    """A sparse depth map from projected points. The nearest point wins a pixel; 0 is unknown."""
    rows, columns = np.round(rows), np.round(columns)
    inside = (depths > 0) & (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
    pixels = (rows[inside] * size[1] + columns[inside]).astype(int)
    depth = np.zeros(size[0] * size[1], np.float32)
    depth[pixels] = np.inf
    np.minimum.at(
        depth, pixels, depths[inside].astype(np.float32)
    )  # One index and one type are its fast path.
    return depth.reshape(size)


def project(points: np.ndarray, projection: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and depths of points [N, 3] under a 3×4 projection."""
    x, y, z = (points @ projection[:, :3].T + projection[:, 3]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        return y / z, x / z, z


def as_matrices(value: Any, side: int, name: str) -> np.ndarray:
    """A user's matrix or list of matrices as a finite float64 array [N, side, side]."""
    try:
        matrices = np.array(_plain(value), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be {side}×{side} matrices of numbers.") from error
    if matrices.ndim not in (2, 3) or matrices.shape[-2:] != (side, side):
        raise InputError(f"{name} must be {side}×{side} matrices, but has shape {matrices.shape}.")
    if not np.isfinite(matrices).all():
        raise InputError(f"{name} holds NaN or infinity.")
    return matrices.reshape(-1, side, side)


def _plain(value: Any) -> Any:
    """Arrays and tensors, on any device and at any depth of nesting, as lists."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def checked_intrinsics(value: Any, views: int) -> np.ndarray:
    """A user's `intrinsics`, one for all views or one for each, as [views, 3, 3]."""
    matrices = as_matrices(value, 3, "intrinsics")
    if len(matrices) not in (1, views):
        raise InputError(f"intrinsics holds {len(matrices)} matrices for {views} view(s).")
    for matrix in matrices:
        if not np.allclose([*matrix[2], matrix[1, 0]], [0, 0, 1, 0], atol=1e-6):
            raise InputError("intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]. Is it transposed?")
    return np.broadcast_to(matrices, (views, 3, 3))
