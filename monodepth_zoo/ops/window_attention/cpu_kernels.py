"""Window attention's Numba kernels.

One window and head at a time is worked on in scratch. Its real tokens are packed together, so padding needs
no mask. Scores are laid out [key, query]: vectors run over queries, which makes softmax purely elementwise
and keeps every lane busy however small `dim` is. Queries are padded to whole vectors by repeating the last.
`dim` is a multiple of 4, and `stride` is window² rounded up to whole vectors.
"""

import math
from collections.abc import Callable

from ..native.compiler import subroutine
from ..native.matmul import matmul
from ..native.simd import (
    Floats,
    Integers,
    accumulate,
    as_integers,
    exp2,
    gather,
    load,
    max_rows,
    maximum,
    scatter,
    store,
    sum_rows,
    transpose,
    zeros,
)
from ..native.target import LANES

_LOG2_E = math.log2(math.e)


@subroutine
def _locate(
    tables: Integers,
    index: int,
    height: int,
    width: int,
    channels: int,
    window: int,
    overhang: int,
    down: int,
    across: int,
    stride: int,
) -> int:
    """Count the tokens of window `index`, and list their places in the window, the output and `qkv`."""
    image = index // (down * across)
    top = index // across % down * window - overhang
    left = index % across * window - overhang
    count = 0
    for y in range(max(top, 0), min(top + window, height)):
        for x in range(max(left, 0), min(left + window, width)):
            offset = ((image * height + y) * width + x) * channels
            tables[count] = (y - top) * window + x - left
            tables[stride + count] = offset
            tables[2 * stride + count] = 3 * offset
            count += 1
    for spare in range(count, (count + LANES - 1) & -LANES):
        for table in range(3):
            tables[table * stride + spare] = tables[table * stride + count - 1]
    return count


@subroutine
def _read_rows(rows: Floats, source: Floats, offsets: Integers, count: int, dim: int) -> None:
    """Pack tokens as [token, dim]."""
    for d in range(0, dim, 4):
        for token in range(0, count, 4):
            store(rows + (token * dim + d), dim, gather(source + d, offsets + token, 4, 4))


@subroutine
def _read_columns(
    columns: Floats, source: Floats, offsets: Integers, count: int, dim: int, stride: int, factor: float
) -> None:
    """Pack tokens as [dim, token], times `factor`."""
    for d in range(0, dim, 4):
        for token in range(0, (count + LANES - 1) & -LANES, 4):
            block = transpose(gather(source + d, offsets + token, 4, 4))
            store(columns + (d * stride + token), stride, block * factor)


@subroutine
def _write_columns(
    target: Floats, offsets: Integers, columns: Floats, factors: Floats, count: int, dim: int, stride: int
) -> None:
    """Unpack [dim, token], times a factor for each token."""
    for d in range(0, dim, 4):
        for token in range(0, count, 4):
            block = load(columns + (d * stride + token), stride, 4, 4) * load(factors + token, 0, 1, 4)
            scatter(target + d, offsets + token, transpose(block))


@subroutine
def _write_rows(target: Floats, offsets: Integers, rows: Floats, count: int, dim: int, factor: float) -> None:
    """Unpack [token, dim], times `factor`."""
    for d in range(0, dim, 4):
        for token in range(count):
            store(target + (offsets[token] + d), 0, load(rows + (token * dim + d), 0, 1, 4) * factor)


@subroutine
def _attend(
    weights: Floats,
    reciprocals: Floats,
    keys: Floats,
    queries: Floats,
    bias: Floats,
    places: Integers,
    count: int,
    area: int,
    dim: int,
    stride: int,
) -> None:
    """Unnormalised softmax weights [key, query], and the reciprocal of each query's sum."""
    padded = (count + LANES - 1) & -LANES
    if count < area:
        for key in range(count):
            for query in range(padded):
                weights[key * stride + query] = bias[places[key] * stride + places[query]]
        bias = weights
    matmul(weights, bias, 1, keys, dim, 1, queries, stride, count, padded, dim)
    blocked = count & -4
    for query in range(0, padded, LANES):
        column = weights + query
        peak = load(column, 0, 1, LANES)
        for key in range(0, blocked, 4):
            peak = maximum(peak, max_rows(load(column + key * stride, stride, 4, LANES)))
        for key in range(blocked, count):
            peak = maximum(peak, load(column + key * stride, 0, 1, LANES))
        total = zeros(1, LANES)
        for key in range(0, blocked, 4):
            block = exp2(load(column + key * stride, stride, 4, LANES) - peak)
            store(column + key * stride, stride, block)
            total += sum_rows(block)
        for key in range(blocked, count):
            line = exp2(load(column + key * stride, 0, 1, LANES) - peak)
            store(column + key * stride, 0, line)
            total += line
        store(reciprocals + query, 0, 1.0 / total)


def forward() -> Callable[..., None]:
    """A task is one head of `batch` consecutive windows. `bias` is [head, key, query] and in base 2."""

    def kernel(
        task: int,
        scratch: Floats,
        out: Floats,
        qkv: Floats,
        bias: Floats,
        scale: float,
        height: int,
        width: int,
        heads: int,
        dim: int,
        window: int,
        overhang: int,
        down: int,
        across: int,
        stride: int,
        windows: int,
        batch: int,
    ) -> None:
        head, first = task % heads, task // heads * batch
        channels, area, size = heads * dim, window * window, dim * stride
        places = as_integers(scratch)
        outputs, inputs = places + stride, places + 2 * stride
        reciprocals = scratch + 6 * stride
        queries = reciprocals + stride
        keys, values, weights = queries + size, queries + 2 * size, queries + 3 * size
        out, qkv, bias = out + head * dim, qkv + head * dim, bias + head * area * stride
        for index in range(first, min(first + batch, windows)):
            count = _locate(places, index, height, width, channels, window, overhang, down, across, stride)
            padded = (count + LANES - 1) & -LANES
            _read_columns(queries, qkv, inputs, count, dim, stride, scale * _LOG2_E)
            _read_rows(keys, qkv + channels, inputs, count, dim)
            _read_rows(values, qkv + 2 * channels, inputs, count, dim)
            _attend(weights, reciprocals, keys, queries, bias, places, count, area, dim, stride)
            matmul(queries, queries, 0, values, 1, dim, weights, stride, dim, padded, count)
            _write_columns(out, outputs, queries, reciprocals, count, dim, stride)

    return kernel


@subroutine
def _softmax_backward(
    grads: Floats, weights: Floats, reciprocals: Floats, count: int, stride: int, scale: float
) -> None:
    """Normalise `weights`, turn their gradient `grads` into the scores', set `reciprocals` to `scale`."""
    for query in range(0, count, LANES):
        reciprocal = load(reciprocals + query, 0, 1, LANES)
        mean = zeros(1, LANES)
        for key in range(0, count & -4, 4):
            at = key * stride + query
            mean += sum_rows(load(weights + at, stride, 4, LANES) * load(grads + at, stride, 4, LANES))
        for key in range(count & -4, count):
            at = key * stride + query
            mean += load(weights + at, 0, 1, LANES) * load(grads + at, 0, 1, LANES)
        mean *= reciprocal
        for key in range(count):
            at = key * stride + query
            weight = load(weights + at, 0, 1, LANES) * reciprocal
            store(weights + at, 0, weight)
            store(grads + at, 0, weight * (load(grads + at, 0, 1, LANES) - mean))
        store(reciprocals + query, 0, zeros(1, LANES) + scale)


@subroutine
def _add_to_bias(
    bias_grad: Floats, grads: Floats, places: Integers, count: int, area: int, stride: int
) -> None:
    if count == area:
        for at in range(0, area * stride, LANES):
            accumulate(bias_grad + at, 0, load(grads + at, 0, 1, LANES))
    else:
        for key in range(count):
            for query in range(count):
                bias_grad[places[key] * stride + places[query]] += grads[key * stride + query]


def backward() -> Callable[..., None]:
    """Tasks as in `forward`, whose weights are recomputed. Each adds to its own slice of `bias_grad`."""

    def kernel(
        task: int,
        scratch: Floats,
        qkv_grad: Floats,
        bias_grad: Floats,
        out_grad: Floats,
        qkv: Floats,
        bias: Floats,
        scale: float,
        height: int,
        width: int,
        heads: int,
        dim: int,
        window: int,
        overhang: int,
        down: int,
        across: int,
        stride: int,
        windows: int,
        batch: int,
    ) -> None:
        head, first = task % heads, task // heads * batch
        channels, area, size = heads * dim, window * window, dim * stride
        places = as_integers(scratch)
        outputs, inputs = places + stride, places + 2 * stride
        factors = scratch + 6 * stride
        columns = factors + stride
        keys, rows, weights = columns + size, columns + 2 * size, columns + 3 * size
        grads = weights + area * stride
        qkv, qkv_grad, out_grad = qkv + head * dim, qkv_grad + head * dim, out_grad + head * dim
        bias, bias_grad = bias + head * area * stride, bias_grad + task * area * stride
        for index in range(first, min(first + batch, windows)):
            count = _locate(places, index, height, width, channels, window, overhang, down, across, stride)
            padded = (count + LANES - 1) & -LANES
            _read_columns(columns, qkv, inputs, count, dim, stride, scale * _LOG2_E)
            _read_rows(keys, qkv + channels, inputs, count, dim)
            _attend(weights, factors, keys, columns, bias, places, count, area, dim, stride)

            # Scores.
            _read_columns(columns, out_grad, outputs, count, dim, stride, 1.0)
            _read_rows(rows, qkv + 2 * channels, inputs, count, dim)
            matmul(grads, grads, 0, rows, dim, 1, columns, stride, count, padded, dim)
            _softmax_backward(grads, weights, factors, count, stride, scale)
            _add_to_bias(bias_grad, grads, places, count, area, stride)

            # Queries.
            matmul(columns, columns, 0, keys, 1, dim, grads, stride, dim, padded, count)
            _write_columns(qkv_grad, inputs, columns, factors, count, dim, stride)

            # Keys.
            _read_rows(rows, qkv, inputs, count, dim)
            matmul(keys, keys, 0, grads, stride, 1, rows, dim, count, dim, count)
            _write_rows(qkv_grad + channels, inputs, keys, count, dim, scale)

            # Values.
            _read_rows(rows, out_grad, outputs, count, dim)
            matmul(keys, keys, 0, weights, stride, 1, rows, dim, count, dim, count)
            _write_rows(qkv_grad + 2 * channels, inputs, keys, count, dim, 1.0)

    return kernel
