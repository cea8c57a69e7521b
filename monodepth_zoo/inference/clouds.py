"""Point clouds: which pixels to keep, and the PLY file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

# Depth that changes faster than this many times the viewing angle lies on a surface seen within about
# 1.1° of edge-on. That is a streak between two objects; a road seen from 1.65 m reaches it only past 80 m.
MAX_SLOPE = 50.0
MIN_CONFIDENCE = 0.25


def on_a_surface(depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """False at depth edges, where a smooth map would hang points in the air."""

    def steep(axis: int, limit: float) -> np.ndarray:
        change = np.diff(log_depth, axis=axis)
        return np.abs(change, out=change) > limit

    with np.errstate(divide="ignore", invalid="ignore"):
        log_depth = np.log(depth)
        steep_down = steep(0, MAX_SLOPE / float(intrinsics[1, 1]))
        # Across the image nothing as flat as a road needs sparing, so the limit is tighter.
        steep_across = steep(1, MAX_SLOPE / 3 / float(intrinsics[0, 0]))
    edge = np.zeros(depth.shape, bool)
    edge[1:] |= steep_down
    edge[:-1] |= steep_down
    edge[:, 1:] |= steep_across
    edge[:, :-1] |= steep_across
    return ~edge


def write_ply(path: Path, count: int, parts: Iterable[tuple[np.ndarray, np.ndarray]], note: str) -> None:
    """Write binary PLY from `count` points in all, in pairs of float32 [N, 3] and uint8 colours."""
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment {note}",
        "comment x right, y down, z forward",
        f"element vertex {count}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    with path.open("wb") as file:
        file.write("\n".join(header).encode("ascii"))
        for points, colours in parts:
            vertices = np.empty(len(points), [("position", "<f4", 3), ("colour", "u1", 3)])
            vertices["position"], vertices["colour"] = points, colours
            vertices.tofile(file)
