"""Window attention's Triton kernels.

A window's tokens are cut into blocks of at most 64, and its channels into slices, so any window and `dim` fit
in shared memory. Swin's 7×7 windows with `dim` 32 are one block and one slice, and every loop over them folds
away.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .grid import window_grid

_BACKWARD_PROGRAMS = 1024  # Enough to fill a GPU; each holds a partial sum of the bias's gradient.


@triton.jit
def _tokens(
    index: tl.tensor, block: tl.tensor, grid: tl.tuple, WINDOW: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    """One block of window `index`: places in the window, pixels in the batch, and which of them are real."""
    height, width, overhang, down, across = grid
    place = block * BLOCK + tl.arange(0, BLOCK)
    y = index // across % down * WINDOW - overhang + place // WINDOW
    x = index % across * WINDOW - overhang + place % WINDOW
    real = (place < WINDOW * WINDOW) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return place, ((index // (across * down)).to(tl.int64) * height + y) * width + x, real


@triton.jit
def _slice(
    pointer: tl.tensor,
    stride: tl.tensor,
    tokens: tl.tuple,
    part: tl.tensor,
    DIM: tl.constexpr,
    SLICE: tl.constexpr,
) -> tl.tuple:
    """Addresses and mask of [tokens, SLICE] channels."""
    _, pixel, real = tokens
    d = part * SLICE + tl.arange(0, SLICE)
    return pointer + pixel[:, None] * stride + d[None, :], real[:, None] & (d < DIM)[None, :]


@triton.jit
def _load(
    pointer: tl.tensor,
    stride: tl.tensor,
    tokens: tl.tuple,
    part: tl.tensor,
    DIM: tl.constexpr,
    SLICE: tl.constexpr,
) -> tl.tensor:
    addresses, mask = _slice(pointer, stride, tokens, part, DIM, SLICE)
    return tl.load(addresses, mask, other=0.0)


@triton.jit
def _store(
    pointer: tl.tensor,
    stride: tl.tensor,
    tokens: tl.tuple,
    part: tl.tensor,
    value: tl.tensor,
    DIM: tl.constexpr,
    SLICE: tl.constexpr,
) -> None:
    addresses, mask = _slice(pointer, stride, tokens, part, DIM, SLICE)
    tl.store(addresses, value, mask)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")  # Not TF32, NVIDIA's default.


@triton.jit
def _products(
    left: tl.tensor,
    left_stride: tl.tensor,
    queries: tl.tuple,
    right: tl.tensor,
    right_stride: tl.tensor,
    keys: tl.tuple,
    DIM: tl.constexpr,
    SLICE: tl.constexpr,
) -> tl.tensor:
    """[queries, keys] dot products over all channels."""
    total = tl.zeros((queries[0].shape[0], keys[0].shape[0]), tl.float32)
    for part in range((DIM + SLICE - 1) // SLICE):
        rows = _load(left, left_stride, queries, part, DIM, SLICE)
        total += _dot(rows, tl.trans(_load(right, right_stride, keys, part, DIM, SLICE)))
    return total


@triton.jit
def _scores(
    qkv: tl.tensor,
    bias: tl.tensor,
    channels: tl.tensor,
    queries: tl.tuple,
    keys: tl.tuple,
    WINDOW: tl.constexpr,
    DIM: tl.constexpr,
    SLICE: tl.constexpr,
) -> tl.tensor:
    """[queries, keys] biased scores, -inf wherever either token is padding."""
    scores = _products(qkv, 3 * channels, queries, qkv + channels, 3 * channels, keys, DIM, SLICE)
    real = queries[2][:, None] & keys[2][None, :]
    offsets = queries[0][:, None] * (WINDOW * WINDOW) + keys[0][None, :]
    return scores * DIM**-0.5 + tl.load(bias + offsets, real, other=float("-inf")).to(tl.float32)


@triton.jit
def _softmax_step(scores: tl.tensor, peak: tl.tensor, total: tl.tensor) -> tl.tuple:
    """Online softmax: these keys' weights, the factor for earlier sums, and the new peak and total."""
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    base = tl.where(new_peak == float("-inf"), 0.0, new_peak)
    weights, rescale = tl.exp(scores - base[:, None]), tl.exp(peak - base)
    return weights, rescale, new_peak, total * rescale + tl.sum(weights, 1)


@triton.jit
def _forward_kernel(
    out: tl.tensor,
    qkv: tl.tensor,
    bias: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    overhang: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    HEADS: tl.constexpr,
    WINDOW: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    SLICE: tl.constexpr,
) -> None:
    index, head, part = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS, tl.program_id(2)
    grid, channels = (height, width, overhang, down, across), HEADS * DIM
    qkv, bias = qkv + head * DIM, bias + head.to(tl.int64) * WINDOW**4
    queries = _tokens(index, tl.program_id(1), grid, WINDOW, BLOCK)
    peak, total = tl.full((BLOCK,), float("-inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    result = tl.zeros((BLOCK, SLICE), tl.float32)
    for block in range(BLOCKS):
        keys = _tokens(index, block, grid, WINDOW, BLOCK)
        scores = _scores(qkv, bias, channels, queries, keys, WINDOW, DIM, SLICE)
        weights, rescale, peak, total = _softmax_step(scores, peak, total)
        values = _load(qkv + 2 * channels, 3 * channels, keys, part, DIM, SLICE)
        result = result * rescale[:, None] + _dot(weights, values)
    result /= tl.where(queries[2], total, 1.0)[:, None]
    _store(out + head * DIM, channels, queries, part, result, DIM, SLICE)


@triton.jit
def _backward_kernel(
    qkv_grads: tl.tensor,
    bias_grads: tl.tensor,
    out_grad: tl.tensor,
    qkv: tl.tensor,
    bias: tl.tensor,
    qkv_size: tl.tensor,
    windows: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    overhang: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    HEADS: tl.constexpr,
    WINDOW: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    SLICE: tl.constexpr,
) -> None:
    """One head, block of queries and block of keys, in an equal share of the windows.

    No two programs write to one place: `qkv_grads` has a copy for each block, `bias_grads` for each share.
    """
    index, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    query_block, key_block = tl.program_id(1), tl.program_id(2)
    grid, channels = (height, width, overhang, down, across), HEADS * DIM
    qkv, out_grad, bias = qkv + head * DIM, out_grad + head * DIM, bias + head.to(tl.int64) * WINDOW**4
    query_grad = qkv_grads + key_block.to(tl.int64) * qkv_size + head * DIM
    key_grad = qkv_grads + query_block.to(tl.int64) * qkv_size + head * DIM + channels
    values, stride = qkv + 2 * channels, 3 * channels
    bias_grad = tl.zeros((BLOCK, BLOCK), tl.float32)
    while index < windows:
        queries = _tokens(index, query_block, grid, WINDOW, BLOCK)
        peak, total = tl.full((BLOCK,), float("-inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
        mean = tl.zeros((BLOCK,), tl.float32)
        weights, weights_grad = tl.zeros((BLOCK, BLOCK), tl.float32), tl.zeros((BLOCK, BLOCK), tl.float32)
        # Softmax needs every block of keys. This program's own comes last, and its weights remain.
        for turn in range(BLOCKS):
            others = _tokens(index, (key_block + 1 + turn) % BLOCKS, grid, WINDOW, BLOCK)
            scores = _scores(qkv, bias, channels, queries, others, WINDOW, DIM, SLICE)
            weights, rescale, peak, total = _softmax_step(scores, peak, total)
            weights_grad = _products(out_grad, channels, queries, values, stride, others, DIM, SLICE)
            mean = mean * rescale + tl.sum(weights * weights_grad, 1)
        reciprocal = 1.0 / tl.where(queries[2], total, 1.0)
        weights *= reciprocal[:, None]
        scores_grad = weights * (weights_grad - (mean * reciprocal)[:, None])
        bias_grad += scores_grad

        keys = _tokens(index, key_block, grid, WINDOW, BLOCK)
        for part in range((DIM + SLICE - 1) // SLICE):
            grad = _dot(tl.trans(weights), _load(out_grad, channels, queries, part, DIM, SLICE))
            _store(key_grad + channels, stride, keys, part, grad, DIM, SLICE)
            grad = _dot(scores_grad, _load(qkv + channels, stride, keys, part, DIM, SLICE))
            _store(query_grad, stride, queries, part, grad * DIM**-0.5, DIM, SLICE)
            grad = _dot(tl.trans(scores_grad), _load(qkv, stride, queries, part, DIM, SLICE))
            _store(key_grad, stride, keys, part, grad * DIM**-0.5, DIM, SLICE)
        index += tl.num_programs(0) // HEADS

    row = (query_block * BLOCK + tl.arange(0, BLOCK))[:, None]
    column = (key_block * BLOCK + tl.arange(0, BLOCK))[None, :]
    bias_grads += tl.program_id(0).to(tl.int64) * WINDOW**4
    area = WINDOW * WINDOW
    tl.store(bias_grads + row * area + column, bias_grad, (row < area) & (column < area))


def _plan(qkv: Tensor, window: int, shift: int) -> tuple[int, tuple[int, ...], dict[str, int]]:
    """The number of windows, the arguments that place them, and the compile-time constants."""
    batch, height, width, _, heads, dim = qkv.shape
    overhang, down, across = window_grid(height, width, window, shift)
    block = min(max(triton.next_power_of_2(window * window), 16), 64)  # A dot needs sides of 16 or more.
    constants = {
        "HEADS": heads,
        "WINDOW": window,
        "DIM": dim,
        "BLOCK": block,
        "BLOCKS": math.ceil(window * window / block),
        "SLICE": min(max(triton.next_power_of_2(dim), 16), 128 // qkv.itemsize),
        "num_warps": 8 if qkv.itemsize == 4 else 4,
        "num_stages": 1,
    }
    return batch * down * across, (height, width, overhang, down, across), constants


def forward(qkv: Tensor, bias: Tensor, window: int, shift: int) -> list[Tensor]:
    """The output."""
    windows, geometry, constants = _plan(qkv, window, shift)
    heads, dim = qkv.shape[4:]
    out = qkv.new_empty(*qkv.shape[:3], heads * dim)
    programs = (windows * heads, constants["BLOCKS"], math.ceil(dim / constants["SLICE"]))
    _forward_kernel[programs](out, qkv, bias, *geometry, **constants)
    return [out]


def backward(out_grad: Tensor, qkv: Tensor, bias: Tensor, window: int, shift: int) -> list[Tensor]:
    """The gradients of `qkv` and `bias`."""
    windows, geometry, constants = _plan(qkv, window, shift)
    heads, blocks = qkv.shape[4], constants["BLOCKS"]
    shares = min(math.ceil(_BACKWARD_PROGRAMS / (heads * blocks * blocks)), math.ceil(windows / 2))
    qkv_grads = qkv.new_empty((blocks, *qkv.shape), dtype=qkv.dtype if blocks == 1 else torch.float32)
    bias_grads = bias.new_empty((shares, *bias.shape), dtype=torch.float32)
    _backward_kernel[shares * heads, blocks, blocks](
        qkv_grads, bias_grads, out_grad, qkv, bias, qkv.numel(), windows, *geometry, **constants
    )
    return [qkv_grads[0] if blocks == 1 else qkv_grads.sum(0), bias_grads.sum(0)]
