"""Launch the plane sweep's CPU kernels."""

import math

import torch
from torch import Tensor

from ..native.kernel import load_kernel
from ..native.target import LANES, round_up
from .layout import source_table, volume_shapes

_BACKWARD_TASKS = 16


def _run(
    builder: str,
    tasks: int,
    leading: list[Tensor | int],
    target: Tensor,
    sources: Tensor,
    projections: Tensor,
    depths: Tensor,
    groups: int,
    sizes: tuple[int, ...],
) -> None:
    _, height, width, channels = target.shape
    views, padded, dense = projections.shape[1], round_up(width, LANES), int(depths.shape[2:] != (1, 1))
    table = torch.tensor(source_table(sizes), dtype=torch.int64, device="cpu")
    shape = (views, sources.shape[1], depths.shape[1], height, width, padded, dense)
    scratch = (2 + 6 * views) * padded + views * channels
    kernel = load_kernel("plane_sweep", builder, channels, groups)
    kernel(tasks, scratch, *leading, target, sources, projections, depths, table, *shape)


def forward(
    target: Tensor, sources: Tensor, projections: Tensor, depths: Tensor, groups: int, *sizes: int
) -> list[Tensor]:
    """Correlation, variance and the number of sources that saw each cell."""
    outputs = [
        target.new_empty(shape) for shape in volume_shapes(target, sources, projections, depths, groups)
    ]
    tasks = target.shape[0] * target.shape[1]
    _run("forward", tasks, [*outputs], target, sources, projections, depths, groups, sizes)
    return outputs


def backward(
    correlation_grad: Tensor,
    variance_grad: Tensor,
    target: Tensor,
    sources: Tensor,
    projections: Tensor,
    depths: Tensor,
    groups: int,
    *sizes: int,
) -> list[Tensor]:
    """The gradients of `target` and `sources`."""
    batch, height = target.shape[:2]
    # Each band has its own copy of the sources' gradient. Their number depends on the shape alone, for a
    # fixed order of summation, and keeps the copies small beside the volume.
    affordable = max(2, variance_grad.numel() // (4 * sources.numel()))
    bands = min(math.ceil(_BACKWARD_TASKS / batch), affordable, height)
    target_grad, sources_grad = torch.zeros_like(target), sources.new_zeros(batch, bands, *sources.shape[1:])
    leading = [target_grad, sources_grad, correlation_grad, variance_grad]
    _run("backward", batch * bands, [*leading, bands], target, sources, projections, depths, groups, sizes)
    return [target_grad, sources_grad.sum(1)]
