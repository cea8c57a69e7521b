"""The plane sweep's Triton kernels. Tiles are [pixels, groups, channels of a group].

The sources' gradient is a scatter. It is added up in 64-bit fixed point, where the order of additions cannot
change the sum.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .layout import NEAR, source_table, volume_shapes

_NEAR = tl.constexpr(NEAR)
_TILE = 1024
_PLANES = 8  # Planes per program.


@triton.jit
def _lanes(
    height: tl.tensor,
    width: tl.tensor,
    GROUPS: tl.constexpr,
    SIZE: tl.constexpr,
    PIXELS: tl.constexpr,
    GROUP_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
) -> tl.tuple:
    """This program's image, pixels, groups and channels, and which of the tile's elements are real."""
    blocks = tl.cdiv(height * width, PIXELS)
    pixel = tl.program_id(0) % blocks * PIXELS + tl.arange(0, PIXELS)[:, None, None]
    group = tl.program_id(2) * GROUP_BLOCK + tl.arange(0, GROUP_BLOCK)[None, :, None]
    member = tl.arange(0, SIZE_BLOCK)[None, None, :]
    real = (pixel < height * width) & (group < GROUPS) & (member < SIZE)
    return (tl.program_id(0) // blocks).to(tl.int64), pixel, group, group * SIZE + member, real


@triton.jit
def _coordinate(row: tl.tensor, point: tl.tuple) -> tl.tensor:
    x, y, depth = point
    return (tl.load(row) * x + tl.load(row + 1) * y + tl.load(row + 2)) * depth + tl.load(row + 3)


@triton.jit
def _locate(matrix: tl.tensor, source: tl.tuple, point: tl.tuple, CHANNELS: tl.constexpr) -> tl.tuple:
    """Whether a source sees each point, and the offsets and weights of the four samples around it."""
    start, height, width = source
    z = _coordinate(matrix + 8, point)
    divisor = tl.where(z >= _NEAR, z, 1.0)
    u, v = _coordinate(matrix, point) / divisor, _coordinate(matrix + 4, point) / divisor
    visible = (z >= _NEAR) & (u >= -0.5) & (u <= width - 0.5) & (v >= -0.5) & (v <= height - 0.5)
    u = tl.where(visible, tl.minimum(tl.maximum(u, 0.0), width - 1.0), 0.0)
    v = tl.where(visible, tl.minimum(tl.maximum(v, 0.0), height - 1.0), 0.0)
    left, top = u.to(tl.int32), v.to(tl.int32).to(tl.int64)
    right, bottom = tl.minimum(left + 1, width - 1), tl.minimum(top + 1, height - 1)
    upper, lower = (start + top * width) * CHANNELS, (start + bottom * width) * CHANNELS
    offsets = (
        upper + left * CHANNELS,
        upper + right * CHANNELS,
        lower + left * CHANNELS,
        lower + right * CHANNELS,
    )
    across, down = u - left, v - v.to(tl.int32)
    return (
        visible,
        offsets,
        ((1 - across) * (1 - down), across * (1 - down), (1 - across) * down, across * down),
    )


@triton.jit
def _difference(
    sources: tl.tensor, feature: tl.tensor, mask: tl.tensor, offsets: tl.tuple, weights: tl.tuple
) -> tl.tensor:
    """The warped source minus the target, or 0 outside `mask`."""
    difference = -feature
    for corner in tl.static_range(4):
        difference += tl.load(sources + offsets[corner], mask, other=0.0).to(tl.float32) * weights[corner]
    return tl.where(mask, difference, 0.0)


@triton.jit
def _moments(
    sources: tl.tensor,
    feature: tl.tensor,
    real: tl.tensor,
    projections: tl.tensor,
    table: tl.tuple,
    point: tl.tuple,
    VIEWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """The sums of differences and of their squares over the sources that see each point, and their count."""
    total, squares = tl.zeros(feature.shape, tl.float32), tl.zeros(feature.shape, tl.float32)
    count = tl.zeros(point[0].shape, tl.float32)
    for view in tl.static_range(VIEWS):
        visible, offsets, weights = _locate(projections + view * 12, table[view], point, CHANNELS)
        difference = _difference(sources, feature, visible & real, offsets, weights)
        total += difference
        squares += difference * difference
        count += visible.to(tl.float32)
    return total, squares, count


@triton.jit
def _cell(
    depths: tl.tensor,
    plane: tl.tensor,
    pixel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    DENSE: tl.constexpr,
) -> tl.tuple:
    """Each pixel's index in the volume, and its x, y and depth. `plane` counts through the batch."""
    cell = plane * height * width + pixel
    depth = tl.load(depths + cell, pixel < height * width, other=1.0) if DENSE else tl.load(depths + plane)
    return cell, ((pixel % width).to(tl.float32), (pixel // width).to(tl.float32), depth.to(tl.float32))


@triton.jit
def _forward_kernel(
    correlation: tl.tensor,
    variance: tl.tensor,
    seen: tl.tensor,
    target: tl.tensor,
    sources: tl.tensor,
    projections: tl.tensor,
    depths: tl.tensor,
    table: tl.tuple,
    source_pixels: tl.tensor,
    planes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    VIEWS: tl.constexpr,
    DENSE: tl.constexpr,
    PLANES: tl.constexpr,
    GROUPS: tl.constexpr,
    SIZE: tl.constexpr,
    PIXELS: tl.constexpr,
    GROUP_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
) -> None:
    CHANNELS: tl.constexpr = GROUPS * SIZE
    image, pixel, group, channel, real = _lanes(height, width, GROUPS, SIZE, PIXELS, GROUP_BLOCK, SIZE_BLOCK)
    feature = tl.load(target + (image * height * width + pixel) * CHANNELS + channel, real, other=0.0)
    feature = feature.to(tl.float32)
    sources, projections = (
        sources + image * source_pixels * CHANNELS + channel,
        projections + image * VIEWS * 12,
    )
    inside = pixel < height * width
    plane = tl.program_id(1) * PLANES
    while plane < tl.minimum((tl.program_id(1) + 1) * PLANES, planes):
        cell, point = _cell(depths, image * planes + plane, pixel, height, width, DENSE)
        total, squares, count = _moments(sources, feature, real, projections, table, point, VIEWS, CHANNELS)
        products = tl.sum(feature * (total + feature * count), 2, keep_dims=True)
        tl.store(
            correlation + cell * GROUPS + group,
            products / (tl.maximum(count, 1.0) * SIZE),
            inside & (group < GROUPS),
        )
        share = 1.0 / (count + 1.0)
        tl.store(variance + cell * CHANNELS + channel, (squares - total * total * share) * share, real)
        tl.store(seen + cell, count, inside & (tl.program_id(2) == 0))
        plane += 1


@triton.jit
def _backward_kernel(
    target_grads: tl.tensor,
    sources_grad: tl.tensor,
    quantum: tl.tensor,
    correlation_grad: tl.tensor,
    variance_grad: tl.tensor,
    target: tl.tensor,
    sources: tl.tensor,
    projections: tl.tensor,
    depths: tl.tensor,
    table: tl.tuple,
    source_pixels: tl.tensor,
    planes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    VIEWS: tl.constexpr,
    DENSE: tl.constexpr,
    PLANES: tl.constexpr,
    GROUPS: tl.constexpr,
    SIZE: tl.constexpr,
    PIXELS: tl.constexpr,
    GROUP_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
) -> None:
    """`sources_grad` counts in units of `quantum`. `target_grads` has a copy for each run of planes."""
    CHANNELS: tl.constexpr = GROUPS * SIZE
    image, pixel, group, channel, real = _lanes(height, width, GROUPS, SIZE, PIXELS, GROUP_BLOCK, SIZE_BLOCK)
    feature = tl.load(target + (image * height * width + pixel) * CHANNELS + channel, real, other=0.0)
    feature = feature.to(tl.float32)
    origin = image * source_pixels * CHANNELS + channel
    sources, sources_grad, projections = (
        sources + origin,
        sources_grad + origin,
        projections + image * VIEWS * 12,
    )
    feature_grad, scale = tl.zeros(feature.shape, tl.float32), 1.0 / tl.load(quantum)
    plane = tl.program_id(1) * PLANES
    while plane < tl.minimum((tl.program_id(1) + 1) * PLANES, planes):
        cell, point = _cell(depths, image * planes + plane, pixel, height, width, DENSE)
        total, _, count = _moments(sources, feature, real, projections, table, point, VIEWS, CHANNELS)
        share = 1.0 / (count + 1.0)
        spread = tl.load(variance_grad + cell * CHANNELS + channel, real, other=0.0).to(tl.float32) * (
            2 * share
        )
        match = tl.load(
            correlation_grad + cell * GROUPS + group, (pixel < height * width) & (group < GROUPS), other=0.0
        )
        match = match.to(tl.float32) / (tl.maximum(count, 1.0) * SIZE)
        pull = spread * total * share
        feature_grad += match * (total + feature * count) - pull
        for view in tl.static_range(VIEWS):
            visible, offsets, weights = _locate(projections + view * 12, table[view], point, CHANNELS)
            difference = _difference(sources, feature, visible & real, offsets, weights)
            grad = (spread * difference + match * feature - pull) * scale
            for corner in tl.static_range(4):
                units = (grad * weights[corner]).to(tl.int64)
                tl.atomic_add(sources_grad + offsets[corner], units, visible & real, sem="relaxed")
        plane += 1
    copy = image * tl.num_programs(1) + tl.program_id(1)
    tl.store(target_grads + (copy * height * width + pixel) * CHANNELS + channel, feature_grad, real)


def _launch(
    kernel: triton.JITFunction,
    leading: list[Tensor],
    target: Tensor,
    sources: Tensor,
    projections: Tensor,
    depths: Tensor,
    groups: int,
    sizes: tuple[int, ...],
) -> None:
    (batch, height, width, channels), planes = target.shape, depths.shape[1]
    size_block = triton.next_power_of_2(channels // groups)
    group_block = min(triton.next_power_of_2(groups), max(64 // size_block, 1))
    pixels = max(_TILE // (group_block * size_block), 1)
    programs = (
        batch * math.ceil(height * width / pixels),
        math.ceil(planes / _PLANES),
        math.ceil(groups / group_block),
    )
    kernel[programs](
        *leading,
        target,
        sources,
        projections.float(),
        depths,
        tuple(source_table(sizes)),
        sources.shape[1],
        planes,
        height,
        width,
        VIEWS=projections.shape[1],
        DENSE=depths.shape[2:] != (1, 1),
        PLANES=_PLANES,
        GROUPS=groups,
        SIZE=channels // groups,
        PIXELS=pixels,
        GROUP_BLOCK=group_block,
        SIZE_BLOCK=size_block,
    )


def forward(
    target: Tensor, sources: Tensor, projections: Tensor, depths: Tensor, groups: int, *sizes: int
) -> list[Tensor]:
    """Correlation, variance and the number of sources that saw each cell."""
    outputs = [
        target.new_empty(shape) for shape in volume_shapes(target, sources, projections, depths, groups)
    ]
    _launch(_forward_kernel, outputs, target, sources, projections, depths, groups, sizes)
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

    def largest(x: Tensor) -> Tensor:
        return torch.linalg.vector_norm(x, math.inf).float()

    # No cell adds more than `bound`, so the sum fits even if all land on one pixel. An infinite or NaN
    # gradient makes the quantum so too, and with it the result, as loss scaling needs.
    bound = torch.maximum(largest(target), largest(sources)) * (
        largest(correlation_grad) + 2 * largest(variance_grad)
    )
    quantum = (bound * (variance_grad.shape[1:4].numel() / 2**62)).clamp(min=2**-120)
    runs = math.ceil(depths.shape[1] / _PLANES)
    target_grads = target.new_empty((len(target), runs, *target.shape[1:]), dtype=torch.float32)
    sources_grad = torch.zeros_like(sources, dtype=torch.int64)
    leading = [target_grads, sources_grad, quantum, correlation_grad, variance_grad]
    _launch(_backward_kernel, leading, target, sources, projections, depths, groups, sizes)
    return [target_grads.sum(1), sources_grad * quantum]
