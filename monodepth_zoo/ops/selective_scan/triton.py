"""The selective scan's Triton kernels.

Each direction's sequence is cut into chunks that run in parallel, in three passes: summarise each chunk as a
decay and a state, scan the summaries, and run each chunk again from its true first state. The backward pass
does the same to the adjoint state, in reverse. Tiles are [chunks, channels, states].
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 512
_CARRY_ROWS = 128


@triton.jit
def _lanes(
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> tl.tuple:
    """This program's image, the chunks in a sequence, and its own chunks, channels and states."""
    chunks = tl.cdiv(height * width, CHUNK)
    groups = tl.cdiv(chunks, ROWS)
    chunk = tl.program_id(0) % groups * ROWS + tl.arange(0, ROWS)[:, None, None]
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :, None]
    return (
        (tl.program_id(0) // groups).to(tl.int64),
        chunks,
        chunk,
        channel,
        tl.arange(0, STATE_BLOCK)[None, None, :],
    )


@triton.jit
def _pixel(
    t: tl.tensor, image: tl.tensor, direction: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """The index in the batch of step `t`'s pixel, and whether the sequence is that long."""
    length = height * width
    at = tl.where(direction >= 2, length - 1 - t, t)
    return image * length + tl.where(direction % 2 == 1, at % height * width + at // height, at), t < length


@triton.jit
def _load(
    pointer: tl.tensor, row: tl.tensor, live: tl.tensor, column: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    return tl.load(pointer + row * COLUMNS + column, live & (column < COLUMNS), other=0.0).to(tl.float32)


@triton.jit
def _store(
    pointer: tl.tensor,
    row: tl.tensor,
    live: tl.tensor,
    column: tl.tensor,
    COLUMNS: tl.constexpr,
    value: tl.tensor,
) -> None:
    tl.store(pointer + row * COLUMNS + column, value, live & (column < COLUMNS))


@triton.jit
def _step(raw: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Softplus, or 0 past the end, which leaves the state alone. The series keeps tiny steps accurate."""
    small = tl.exp(-tl.abs(raw))
    ratio = small / (2.0 + small)
    square = ratio * ratio
    series = 1 / 7 + square * (1 / 9 + square * (1 / 11 + square * (1 / 13)))
    log1p = 2.0 * ratio * (1.0 + square * (1 / 3 + square * (1 / 5 + square * series)))
    return tl.where(live, tl.maximum(raw, 0.0) + log1p, 0.0)


@triton.jit
def _summary_row(lanes: tl.tuple, direction: tl.tensor, slot: tl.tensor, CHANNELS: tl.constexpr) -> tl.tuple:
    """Rows of the summaries, [batch, 4, chunks, channels, states], at place `slot`, and which exist."""
    image, chunks, chunk, channel, _ = lanes
    row = ((image * 4 + direction) * chunks + slot) * CHANNELS + channel
    return row, (slot >= 0) & (chunk < chunks) & (channel < CHANNELS)


@triton.jit
def _summarise_kernel(
    decays: tl.tensor,
    states: tl.tensor,
    x: tl.tensor,
    dt: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    ADJOINT: tl.constexpr,
    CHANNELS: tl.constexpr,
    STATES: tl.constexpr,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    """Each chunk's decay and last state, from a state of 0.

    With ADJOINT, `x` is the output's gradient, `B` is C, and both steps and chunks are taken in reverse.
    """
    lanes = _lanes(height, width, CHANNELS, CHUNK, ROWS, BLOCK, STATE_BLOCK)
    image, chunks, chunk, channel, n = lanes
    direction = tl.program_id(2)
    rates = _load(A, direction * CHANNELS + channel, channel < CHANNELS, n, STATES)
    h, elapsed = tl.zeros((ROWS, BLOCK, STATE_BLOCK), tl.float32), tl.zeros((ROWS, BLOCK, 1), tl.float32)
    for i in range(CHUNK):
        pixel, live = _pixel(
            chunk * CHUNK + (CHUNK - 1 - i if ADJOINT else i), image, direction, height, width
        )
        step = _step(_load(dt, pixel * 4 + direction, live, channel, CHANNELS), live)
        drive = _load(x, pixel, live, channel, CHANNELS) * _load(B, pixel * 4 + direction, live, n, STATES)
        decay = tl.exp(step * rates)
        h = decay * (h + drive) if ADJOINT else decay * h + step * drive
        elapsed += step
    row, exists = _summary_row(lanes, direction, chunks - 1 - chunk if ADJOINT else chunk, CHANNELS)
    _store(decays, row, exists, n, STATES, tl.exp(elapsed * rates))
    _store(states, row, exists, n, STATES, h)


@triton.jit
def _compose(first_decay: tl.tensor, first_state: tl.tensor, decay: tl.tensor, state: tl.tensor) -> tl.tuple:
    return first_decay * decay, first_state * decay + state


@triton.jit
def _carry_kernel(
    ends: tl.tensor,
    decays: tl.tensor,
    states: tl.tensor,
    chunks: tl.tensor,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Scan the summaries, [sequences, chunks, SIZE], into the true state at each chunk's end."""
    rows = tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    carried, first = tl.zeros((1, BLOCK), tl.float32), tl.zeros((), tl.int32)
    while first < chunks:
        row, live = tl.program_id(0).to(tl.int64) * chunks + first + rows, first + rows < chunks
        summary = _load(decays, row, live, column, SIZE), _load(states, row, live, column, SIZE)
        decay, state = tl.associative_scan(summary, 0, _compose)
        state += decay * carried
        _store(ends, row, live, column, SIZE, state)
        carried = tl.sum(tl.where(rows == ROWS - 1, state, 0.0), 0, keep_dims=True)
        first += ROWS


@triton.jit
def _forward_kernel(
    outs: tl.tensor,
    ends: tl.tensor,
    x: tl.tensor,
    dt: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    D: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    STATES: tl.constexpr,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    """Each direction writes its own copy of the output; the first includes the skip connection."""
    lanes = _lanes(height, width, CHANNELS, CHUNK, ROWS, BLOCK, STATE_BLOCK)
    image, _, chunk, channel, n = lanes
    direction = tl.program_id(2)
    rates = _load(A, direction * CHANNELS + channel, channel < CHANNELS, n, STATES)
    skip = _load(D, 0, direction == 0, channel, CHANNELS)
    row, exists = _summary_row(lanes, direction, chunk - 1, CHANNELS)
    h = _load(ends, row, exists, n, STATES)
    for i in range(CHUNK):
        pixel, live = _pixel(chunk * CHUNK + i, image, direction, height, width)
        step = _step(_load(dt, pixel * 4 + direction, live, channel, CHANNELS), live)
        value = _load(x, pixel, live, channel, CHANNELS)
        h = tl.exp(step * rates) * h + step * value * _load(B, pixel * 4 + direction, live, n, STATES)
        y = tl.sum(h * _load(C, pixel * 4 + direction, live, n, STATES), 2, keep_dims=True)
        _store(outs, direction.to(tl.int64) * pixels + pixel, live, channel, CHANNELS, y + skip * value)


@triton.jit(do_not_specialize=["direction"])
def _backward_kernel(
    x_grad: tl.tensor,
    dt_grad: tl.tensor,
    A_grads: tl.tensor,
    B_grads: tl.tensor,
    C_grads: tl.tensor,
    history: tl.tensor,
    ends: tl.tensor,
    adjoint_ends: tl.tensor,
    out_grad: tl.tensor,
    x: tl.tensor,
    dt: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    direction: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    STATES: tl.constexpr,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    """One direction, which adds to `x_grad`. `history` receives the state before each pixel.

    `A_grads` is laid out as the summaries; `B_grads` and `C_grads` have a copy for each block of channels.
    """
    lanes = _lanes(height, width, CHANNELS, CHUNK, ROWS, BLOCK, STATE_BLOCK)
    image, chunks, chunk, channel, n = lanes
    rates = _load(A, direction * CHANNELS + channel, channel < CHANNELS, n, STATES)
    row, exists = _summary_row(lanes, direction, chunk - 1, CHANNELS)
    h = _load(ends, row, exists, n, STATES)
    copy = tl.program_id(1).to(tl.int64) * pixels * 4 * STATES
    for i in range(CHUNK):
        pixel, live = _pixel(chunk * CHUNK + i, image, direction, height, width)
        at = pixel * 4 + direction
        _store(history, pixel * CHANNELS + channel, live & (channel < CHANNELS), n, STATES, h)
        step = _step(_load(dt, at, live, channel, CHANNELS), live)
        h = tl.exp(step * rates) * h + step * _load(x, pixel, live, channel, CHANNELS) * _load(
            B, at, live, n, STATES
        )
        y_grad = _load(out_grad, pixel, live, channel, CHANNELS)
        _store(C_grads + copy, at, live, n, STATES, tl.sum(y_grad * h, 1, keep_dims=True))
    tl.debug_barrier()  # Another thread may read a state back than wrote it.

    row, exists = _summary_row(lanes, direction, chunks - 2 - chunk, CHANNELS)
    adjoint = _load(adjoint_ends, row, exists, n, STATES)
    rates_grad = tl.zeros((ROWS, BLOCK, STATE_BLOCK), tl.float32)
    for i in range(CHUNK):
        pixel, live = _pixel(chunk * CHUNK + CHUNK - 1 - i, image, direction, height, width)
        at = pixel * 4 + direction
        raw, value = _load(dt, at, live, channel, CHANNELS), _load(x, pixel, live, channel, CHANNELS)
        step = _step(raw, live)
        h_grad = adjoint + _load(out_grad, pixel, live, channel, CHANNELS) * _load(C, at, live, n, STATES)
        _store(B_grads + copy, at, live, n, STATES, tl.sum(h_grad * step * value, 1, keep_dims=True))
        drive_grad = tl.sum(h_grad * _load(B, at, live, n, STATES), 2, keep_dims=True)
        adjoint = h_grad * tl.exp(step * rates)
        power_grad = adjoint * _load(
            history, pixel * CHANNELS + channel, live & (channel < CHANNELS), n, STATES
        )
        rates_grad += power_grad * step
        step_grad = tl.sum(power_grad * rates, 2, keep_dims=True) + drive_grad * value
        _store(dt_grad, at, live, channel, CHANNELS, step_grad * tl.exp(raw - step))
        # One addition per address and launch, so the order of summation is fixed.
        tl.atomic_add(
            x_grad + pixel * CHANNELS + channel, drive_grad * step, live & (channel < CHANNELS), sem="relaxed"
        )
    row, exists = _summary_row(lanes, direction, chunk, CHANNELS)
    _store(A_grads, row, exists, n, STATES, rates_grad)


class _Launch:
    """What the kernels share."""

    def __init__(self, x: Tensor, dt: Tensor, A: Tensor) -> None:
        batch, height, width, channels = x.shape
        # Small maps get short chunks, or they would leave most of a GPU idle.
        chunk = min(max(triton.next_power_of_2(height * width) // _CARRY_ROWS, 4), 32)
        states, chunks = A.shape[2], math.ceil(height * width / chunk)
        state_block, block = triton.next_power_of_2(states), min(triton.next_power_of_2(channels), 32)
        rows = _TILE // (block * state_block)
        self._dt, self._A = dt, A
        self.summary_shape = (batch, 4, chunks, channels, states)
        self.programs = (batch * math.ceil(chunks / rows), math.ceil(channels / block))
        self.pixels = batch * height * width
        self.arguments = {
            "height": height,
            "width": width,
            "CHANNELS": channels,
            "STATES": states,
            "CHUNK": chunk,
            "ROWS": rows,
            "BLOCK": block,
            "STATE_BLOCK": state_block,
        }

    def empty(self, *shape: int) -> Tensor:
        return self._dt.new_empty(shape, dtype=torch.float32)

    def chunk_ends(self, x: Tensor, B: Tensor, adjoint: bool) -> Tensor:
        """The state, or the adjoint state, at the end of each chunk."""
        batch, _, chunks, channels, states = self.summary_shape
        decays, partial, ends = (self.empty(*self.summary_shape) for _ in range(3))
        _summarise_kernel[(*self.programs, 4)](
            decays, partial, x, self._dt, self._A, B, ADJOINT=adjoint, **self.arguments
        )
        size = channels * states
        rows, block = min(triton.next_power_of_2(chunks), _CARRY_ROWS), min(triton.next_power_of_2(size), 16)
        _carry_kernel[batch * 4, math.ceil(size / block)](
            ends, decays, partial, chunks, SIZE=size, ROWS=rows, BLOCK=block
        )
        return ends


def forward(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> list[Tensor]:
    """The output."""
    launch = _Launch(x, dt, A)
    ends, outs = launch.chunk_ends(x, B, adjoint=False), launch.empty(4, *x.shape)
    _forward_kernel[(*launch.programs, 4)](outs, ends, x, dt, A, B, C, D, launch.pixels, **launch.arguments)
    return [outs.sum(0)]


def backward(
    out_grad: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
) -> list[Tensor]:
    """The gradients of all six tensors."""
    launch = _Launch(x, dt, A)
    ends = launch.chunk_ends(x, B, adjoint=False), launch.chunk_ends(out_grad, C, adjoint=True)
    y_grad = out_grad.float()
    x_grad, dt_grad, A_grads = y_grad * D, torch.empty_like(dt), launch.empty(*launch.summary_shape)
    B_grads, C_grads = (launch.empty(launch.programs[1], *B.shape) for _ in range(2))
    history = launch.empty(*x.shape, A.shape[2])
    tensors = (x_grad, dt_grad, A_grads, B_grads, C_grads, history, *ends, out_grad, x, dt, A, B, C)
    for direction in range(4):
        _backward_kernel[launch.programs](*tensors, direction, launch.pixels, **launch.arguments)
    return [x_grad, dt_grad, A_grads.sum((0, 2)), B_grads.sum(0), C_grads.sum(0), (y_grad * x).sum((0, 1, 2))]
