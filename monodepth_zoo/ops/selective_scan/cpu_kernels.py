"""The selective scan's Numba kernels.

Vectors run over a block of channels, and the map is read in place. A task is one block of one image, in
`4 // splits` directions, and adds to its own copy of the result among `splits`. `A` is [4, states, channels].
"""

import math
from collections.abc import Callable
from typing import Any

from ..native.compiler import subroutine
from ..native.simd import (
    Floats,
    Integers,
    accumulate,
    as_integers,
    exp2,
    load,
    prefetch,
    softplus,
    store,
    sum_groups,
    zeros,
)

_LOG2_E = math.log2(math.e)
_LOOKAHEAD = 8  # Steps between asking for a pixel and using it.


@subroutine
def _list_pixels(order: Integers, image: int, direction: int, height: int, width: int) -> None:
    """The index in the batch of each pixel that `direction` visits."""
    lines, run, line_stride, stride = (
        (width, height, 1, width) if direction & 1 else (height, width, width, 1)
    )
    first, sign = ((image + 1) * height * width - 1, -1) if direction & 2 else (image * height * width, 1)
    for line in range(lines):
        for at in range(run):
            order[line * run + at] = first + sign * (line * line_stride + at * stride)


def _fetcher(states: int, block: int) -> Any:
    @subroutine
    def fetch(x: Floats, dt: Floats, B: Floats, pixel: int, channels: int) -> None:
        prefetch(x + pixel * channels, block)
        prefetch(dt + pixel * 4 * channels, block)
        prefetch(B + pixel * 4 * states, states)

    return fetch


def forward(states: int, block: int) -> Callable[..., None]:
    """The kernel for `states` states and `block` channels per task."""
    fetch = _fetcher(states, block)

    def kernel(
        task: int,
        scratch: Floats,
        out: Floats,
        x: Floats,
        dt: Floats,
        A: Floats,
        B: Floats,
        C: Floats,
        D: Floats,
        batch: int,
        height: int,
        width: int,
        channels: int,
        splits: int,
    ) -> None:
        length, blocks = height * width, channels // block
        channel, image, split = task % blocks * block, task // blocks % batch, task // (blocks * batch)
        state, order = scratch, as_integers(scratch + states * block)
        x, out = x + channel, out + (split * batch * length * channels + channel)
        first = split * 4 // splits
        for direction in range(first, first + 4 // splits):
            _list_pixels(order, image, direction, height, width)
            steps, rates = (
                dt + (direction * channels + channel),
                A + (direction * states * channels + channel),
            )
            inputs, outputs = B + direction * states, C + direction * states
            for n in range(states):
                store(state + n * block, 0, zeros(1, block))
            for t in range(length):
                pixel, ahead = order[t], order[min(t + _LOOKAHEAD, length - 1)]
                fetch(x, steps, inputs, ahead, channels)
                prefetch(outputs + ahead * 4 * states, states)
                prefetch(out + ahead * channels, block)
                step = softplus(load(steps + pixel * 4 * channels, 0, 1, block))
                value = load(x + pixel * channels, 0, 1, block)
                y = value * load(D + channel, 0, 1, block) if direction == 0 else zeros(1, block)
                drive, power = step * value, step * _LOG2_E
                for n in range(states):
                    decay = exp2(power * load(rates + n * channels, 0, 1, block))
                    h = decay * load(state + n * block, 0, 1, block) + drive * inputs[pixel * 4 * states + n]
                    store(state + n * block, 0, h)
                    y += h * outputs[pixel * 4 * states + n]
                if direction == first:
                    store(out + pixel * channels, 0, y)
                else:
                    accumulate(out + pixel * channels, 0, y)

    return kernel


def backward(states: int, block: int, chunk: int) -> Callable[..., None]:
    """The backward kernel, which keeps the state at every `chunk`-th step and recomputes those between.

    `A_grad` is [batch, 4, states, channels], `D_grad` [batch, channels], and `B_grad` and `C_grad` have a
    leading axis of channel blocks: the caller sums over those first axes.
    """
    fetch, size = _fetcher(states, block), states * block
    record = 2 * size + block

    @subroutine
    def replay(
        history: Floats,
        order: Integers,
        start: int,
        stop: int,
        length: int,
        x: Floats,
        dt: Floats,
        A: Floats,
        B: Floats,
        channels: int,
    ) -> None:
        """From the state that heads `history`, append each step's size, decays and new state."""
        for t in range(start, stop):
            fetch(x, dt, B, order[min(t + _LOOKAHEAD, length - 1)], channels)
            pixel = order[t]
            step = softplus(load(dt + pixel * 4 * channels, 0, 1, block))
            store(history + size, 0, step)
            drive, power = step * load(x + pixel * channels, 0, 1, block), step * _LOG2_E
            for n in range(states):
                at = history + n * block
                decay = exp2(power * load(A + n * channels, 0, 1, block))
                store(at + (size + block), 0, decay)
                store(at + record, 0, decay * load(at, 0, 1, block) + drive * B[pixel * 4 * states + n])
            history += record

    @subroutine
    def copy_state(target: Floats, source: Floats) -> None:
        for n in range(states):
            store(target + n * block, 0, load(source + n * block, 0, 1, block))

    def kernel(
        task: int,
        scratch: Floats,
        x_grad: Floats,
        dt_grad: Floats,
        A_grad: Floats,
        B_grad: Floats,
        C_grad: Floats,
        D_grad: Floats,
        out_grad: Floats,
        x: Floats,
        dt: Floats,
        A: Floats,
        B: Floats,
        C: Floats,
        D: Floats,
        batch: int,
        height: int,
        width: int,
        channels: int,
        splits: int,
    ) -> None:
        length, blocks = height * width, channels // block
        channel, image, split = task % blocks * block, task // blocks % batch, task // (blocks * batch)
        chunks = (length + chunk - 1) // chunk
        adjoint, rate_sums, history = scratch, scratch + size, scratch + 2 * size
        checkpoints = history + (chunk * record + size)
        order = as_integers(checkpoints + chunks * size)
        x, out_grad, D_grad = x + channel, out_grad + channel, D_grad + (image * channels + channel)
        x_grad += split * batch * length * channels + channel
        partial = task % blocks * batch * length * 4 * states
        first = split * 4 // splits
        for direction in range(first, first + 4 // splits):
            _list_pixels(order, image, direction, height, width)
            steps, steps_grad = (
                dt + (direction * channels + channel),
                dt_grad + (direction * channels + channel),
            )
            rates = A + (direction * states * channels + channel)
            rates_grad = A_grad + ((image * 4 + direction) * states * channels + channel)
            inputs, outputs = B + direction * states, C + direction * states
            inputs_grad, outputs_grad = (
                B_grad + (partial + direction * states),
                C_grad + (partial + direction * states),
            )
            for n in range(states):
                store(adjoint + n * block, 0, zeros(1, block))
                store(rate_sums + n * block, 0, zeros(1, block))
            copy_state(checkpoints, adjoint)
            for index in range(chunks - 1):
                copy_state(history, checkpoints + index * size)
                replay(
                    history,
                    order,
                    index * chunk,
                    (index + 1) * chunk,
                    length,
                    x,
                    steps,
                    rates,
                    inputs,
                    channels,
                )
                copy_state(checkpoints + (index + 1) * size, history + chunk * record)

            for index in range(chunks - 1, -1, -1):
                start, stop = index * chunk, min((index + 1) * chunk, length)
                copy_state(history, checkpoints + index * size)
                replay(history, order, start, stop, length, x, steps, rates, inputs, channels)
                skip_sum = zeros(1, block)
                for t in range(stop - 1, start - 1, -1):
                    fetch(x, steps, inputs, order[max(t - chunk, 0)], channels)
                    ahead = order[max(t - _LOOKAHEAD, 0)]
                    fetch(x_grad, steps_grad, inputs_grad, ahead, channels)
                    prefetch(out_grad + ahead * channels, block)
                    prefetch(outputs + ahead * 4 * states, states)
                    prefetch(outputs_grad + ahead * 4 * states, states)

                    pixel, saved = order[t], history + (t - start) * record
                    y_grad = load(out_grad + pixel * channels, 0, 1, block)
                    value, step = load(x + pixel * channels, 0, 1, block), load(saved + size, 0, 1, block)
                    drive, drive_grad, step_grad = step * value, zeros(1, block), zeros(1, block)
                    for n in range(states):
                        at, weight = saved + n * block, pixel * 4 * states + n
                        h_grad = load(adjoint + n * block, 0, 1, block) + y_grad * outputs[weight]
                        store(
                            outputs_grad + weight, 0, sum_groups(y_grad * load(at + record, 0, 1, block), 1)
                        )
                        store(inputs_grad + weight, 0, sum_groups(h_grad * drive, 1))
                        drive_grad += h_grad * inputs[weight]
                        passed = h_grad * load(at + (size + block), 0, 1, block)
                        store(adjoint + n * block, 0, passed)
                        power_grad = passed * load(at, 0, 1, block)
                        step_grad += power_grad * load(rates + n * channels, 0, 1, block)
                        accumulate(rate_sums + n * block, 0, power_grad * step)
                    sigmoid = exp2((load(steps + pixel * 4 * channels, 0, 1, block) - step) * _LOG2_E)
                    store(steps_grad + pixel * 4 * channels, 0, (step_grad + drive_grad * value) * sigmoid)
                    skip = y_grad * load(D + channel, 0, 1, block) if direction == 0 else zeros(1, block)
                    skip_sum += y_grad * value
                    if direction == first:
                        store(x_grad + pixel * channels, 0, drive_grad * step + skip)
                    else:
                        accumulate(x_grad + pixel * channels, 0, drive_grad * step + skip)

                # Summing by chunks keeps these long sums accurate.
                if direction == 0:
                    accumulate(D_grad, 0, skip_sum)
                for n in range(states):
                    accumulate(rates_grad + n * channels, 0, load(rate_sums + n * block, 0, 1, block))
                    store(rate_sums + n * block, 0, zeros(1, block))

    return kernel
