"""The plane sweep's Numba kernels.

One row of one plane at a time is projected into every source with vectors over pixels, then sampled and
reduced with vectors over channels. `table` holds each source's first pixel, height and width. `dense` is 1
where `depths` has a value for every pixel, and 0 where it has one for each plane.
"""

from collections.abc import Callable
from typing import Any

from numpy import float32

from ..native.compiler import subroutine
from ..native.simd import (
    Floats,
    Integers,
    accumulate,
    load,
    maximum,
    minimum,
    nearest,
    repeat_columns,
    store,
    sum_groups,
    where_at_most,
    zeros,
)
from ..native.target import LANES
from .layout import NEAR


@subroutine
def _project(
    scratch: Floats,
    projections: Floats,
    table: Integers,
    views: int,
    depths: Floats,
    dense: int,
    y: int,
    width: int,
    padded: int,
) -> Floats:
    """Six rows of `padded` floats for each source: where each pixel's samples lie, and their weights.

    The first two are the column and row of the upper left sample; a column of -1 marks an unseen pixel.
    """
    columns, planes, taps = scratch, scratch + padded, scratch + 2 * padded
    for at in range(padded):
        columns[at] = at
        planes[at] = depths[min(at, width - 1) * dense]
    for view in range(views):
        p, out = projections + view * 12, taps + view * 6 * padded
        last_row, last_column = table[3 * view + 1] - 1.0, table[3 * view + 2] - 1.0
        for at in range(0, padded, LANES):
            x, depth = load(columns + at, 0, 1, LANES), load(planes + at, 0, 1, LANES)
            z = (x * p[8] + (p[9] * y + p[10])) * depth + p[11]
            reciprocal = 1.0 / z
            u = ((x * p[0] + (p[1] * y + p[2])) * depth + p[3]) * reciprocal
            v = ((x * p[4] + (p[5] * y + p[6])) * depth + p[7]) * reciprocal
            inner_u, inner_v = minimum(maximum(u, 0.0), last_column), minimum(maximum(v, 0.0), last_row)
            left = maximum(minimum(nearest(inner_u - 0.5), last_column - 1.0), 0.0)
            top = maximum(minimum(nearest(inner_v - 0.5), last_row - 1.0), 0.0)
            column = where_at_most(NEAR, z, left, -1.0)
            column = where_at_most((u - inner_u) * (u - inner_u), 0.25, column, -1.0)
            column = where_at_most((v - inner_v) * (v - inner_v), 0.25, column, -1.0)
            right, below = inner_u - left, inner_v - top
            store(out + at, 0, column)
            store(out + (at + padded), 0, top)
            store(out + (at + 2 * padded), 0, (1.0 - right) * (1.0 - below))
            store(out + (at + 3 * padded), 0, right * (1.0 - below))
            store(out + (at + 4 * padded), 0, (1.0 - right) * below)
            store(out + (at + 5 * padded), 0, right * below)
    return taps


def _sampler(channels: int) -> tuple[Any, Any]:
    @subroutine
    def locate(tap: Floats, padded: int, source: Integers) -> tuple[int, int, int]:
        """The offset of the upper left sample, and the steps from it to the right and down."""
        start, height, width = source[0], source[1], source[2]
        offset = (start + int(tap[padded]) * width + int(tap[0])) * channels
        return offset, channels if width > 1 else 0, width * channels if height > 1 else 0

    @subroutine
    def sample(corner: Floats, right: int, down: int, tap: Floats, padded: int) -> Any:
        upper = load(corner, 0, 1, channels) * tap[2 * padded]
        lower = load(corner + down, 0, 1, channels) * tap[4 * padded]
        upper += load(corner + right, 0, 1, channels) * tap[3 * padded]
        return upper + (lower + load(corner + (down + right), 0, 1, channels) * tap[5 * padded])

    return locate, sample


def forward(channels: int, groups: int) -> Callable[..., None]:
    """A task is one row of one image, through all planes."""
    (locate, sample), size = _sampler(channels), channels // groups

    def kernel(
        task: int,
        scratch: Floats,
        correlation: Floats,
        variance: Floats,
        seen: Floats,
        target: Floats,
        sources: Floats,
        projections: Floats,
        depths: Floats,
        table: Integers,
        views: int,
        pixels: int,
        planes: int,
        height: int,
        width: int,
        padded: int,
        dense: int,
    ) -> None:
        image, y = task // height, task % height
        target, sources = target + task * width * channels, sources + image * pixels * channels
        projections += image * views * 12
        for plane in range(image * planes, (image + 1) * planes):
            row = (plane * height + y) * width
            taps = _project(
                scratch,
                projections,
                table,
                views,
                depths + (row if dense else plane),
                dense,
                y,
                width,
                padded,
            )
            for x in range(width):
                feature = load(target + x * channels, 0, 1, channels)
                total, squares, count = zeros(1, channels), zeros(1, channels), 0
                for view in range(views):
                    tap = taps + (view * 6 * padded + x)
                    if tap[0] >= 0:
                        offset, right, down = locate(tap, padded, table + 3 * view)
                        difference = sample(sources + offset, right, down, tap, padded) - feature
                        total += difference
                        squares += difference * difference
                        count += 1
                share, cell = float32(1) / float32(count + 1), row + x
                weight = float32(1) / float32(max(count, 1) * size)
                products = sum_groups(feature * (total + feature * float32(count)), groups)
                store(correlation + cell * groups, 0, products * weight)
                store(variance + cell * channels, 0, (squares - total * total * share) * share)
                seen[cell] = count

    return kernel


def backward(channels: int, groups: int) -> Callable[..., None]:
    """A task is one of `bands` bands of rows of one image, and adds to its own copy of `sources_grad`."""
    (locate, sample), size = _sampler(channels), channels // groups

    def kernel(
        task: int,
        scratch: Floats,
        target_grad: Floats,
        sources_grad: Floats,
        correlation_grad: Floats,
        variance_grad: Floats,
        bands: int,
        target: Floats,
        sources: Floats,
        projections: Floats,
        depths: Floats,
        table: Integers,
        views: int,
        pixels: int,
        planes: int,
        height: int,
        width: int,
        padded: int,
        dense: int,
    ) -> None:
        image, band = task // bands, task % bands
        sources, sources_grad = sources + image * pixels * channels, sources_grad + task * pixels * channels
        projections += image * views * 12
        differences, scratch = scratch, scratch + views * channels
        for y in range(band * height // bands, (band + 1) * height // bands):
            for plane in range(image * planes, (image + 1) * planes):
                row = (plane * height + y) * width
                taps = _project(
                    scratch,
                    projections,
                    table,
                    views,
                    depths + (row if dense else plane),
                    dense,
                    y,
                    width,
                    padded,
                )
                for x in range(width):
                    pixel, cell = ((image * height + y) * width + x) * channels, row + x
                    feature = load(target + pixel, 0, 1, channels)
                    total, count = zeros(1, channels), 0
                    for view in range(views):
                        tap = taps + (view * 6 * padded + x)
                        if tap[0] >= 0:
                            offset, right, down = locate(tap, padded, table + 3 * view)
                            difference = sample(sources + offset, right, down, tap, padded) - feature
                            store(differences + view * channels, 0, difference)
                            total += difference
                            count += 1
                    if count == 0:
                        continue
                    share, weight = float32(1) / float32(count + 1), float32(1) / float32(count * size)
                    spread = load(variance_grad + cell * channels, 0, 1, channels) * (share + share)
                    match = repeat_columns(
                        load(correlation_grad + cell * groups, 0, 1, groups) * weight, size
                    )
                    pull = spread * total * share
                    accumulate(target_grad + pixel, 0, match * (total + feature * float32(count)) - pull)
                    common = match * feature - pull
                    for view in range(views):
                        tap = taps + (view * 6 * padded + x)
                        if tap[0] >= 0:
                            offset, right, down = locate(tap, padded, table + 3 * view)
                            grad = spread * load(differences + view * channels, 0, 1, channels) + common
                            accumulate(sources_grad + offset, 0, grad * tap[2 * padded])
                            accumulate(sources_grad + (offset + right), 0, grad * tap[3 * padded])
                            accumulate(sources_grad + (offset + down), 0, grad * tap[4 * padded])
                            accumulate(sources_grad + (offset + down + right), 0, grad * tap[5 * padded])

    return kernel
