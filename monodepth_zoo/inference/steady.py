"""Keeping a video's depth steady."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F

from monodepth_zoo.inference.result import DepthResult

MEMORY = 0.8  # The share of a small change that is held back, from one frame to the next.
REAL_CHANGE = 0.2  # A change of log depth well past this is motion or a cut, and passes at once.
FINE_CELLS, REGION = 48, 9  # The grid's shorter side, and the side of a region in its cells.


def steadied(results: Iterable[DepthResult]) -> Iterator[DepthResult]:
    """Damp the flicker of whole regions.

    Frames are never blended, since that smears whatever moves. Each frame is multiplied by a smooth field
    that takes it towards the frame before, so every edge is its own.
    """
    earlier = None
    for result in results:
        depth = torch.from_numpy(result.depth)[None, None]
        grid = [max(1, round(side * FINE_CELLS / min(result.depth.shape))) for side in result.depth.shape]
        now = F.interpolate(depth, grid, mode="nearest-exact").log()
        if earlier is not None and earlier.shape == now.shape:
            change = earlier - now
            weight = torch.exp(-((change / REAL_CHANGE) ** 2))
            field = MEMORY * _blur(weight * change) / (_blur(weight) + 0.02)
            now = now + field
            steady = depth * F.interpolate(field.exp(), result.depth.shape, mode="bilinear")
            result = replace(result, depth=steady.where(depth < result.sky_depth, depth)[0, 0].numpy())
        earlier = now
        yield result


def _blur(x: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(F.pad(x, (REGION // 2,) * 4, mode="replicate"), REGION, 1)
