"""The selective scan's Numba kernels.

Vectors run over a block of channels, and the map is read in place. `A` is [4, states, channels].

A task takes one block of one image through half of one direction. Opposite directions run side by side and
cross in the middle, so they never touch the same pixel at once and need no copies of the result. That makes
four phases: two halves along the rows, then two along the columns. `carried` takes a task's state across.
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
def _locate(task: int, batch: int, blocks: int, length: int) -> tuple[int, int, int, int, int, int]:
    """A task's phase, its number in the phase, its image, block and direction, and where that is halved."""
    phase, slot = task // (2 * batch * blocks), task % (2 * batch * blocks)
    backwards = slot % 2
    return (
        phase,
        slot,
        slot // 2 // blocks,
        slot // 2 % blocks,
        phase // 2 + 2 * backwards,
        (length + backwards) // 2,
    )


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


def _copier(states: int, block: int) -> Any:
    @subroutine
    def copy_state(target: Floats, source: Floats) -> None:
        for n in range(states):
            store(target + n * block, 0, load(source + n * block, 0, 1, block))

    return copy_state


def forward(states: int, block: int) -> Callable[..., None]:
    """The kernel for `states` states and `block` channels per task."""
    fetch, copy_state, size = _fetcher(states, block), _copier(states, block), states * block

    def kernel(
        task: int,
        scratch: Floats,
        out: Floats,
        carried: Floats,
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
    ) -> None:
        length = height * width
        phase, slot, image, part, direction, middle = _locate(task, batch, channels // block, length)
        start, stop = (middle, length) if phase % 2 else (0, middle)
        channel, state, order = part * block, scratch, as_integers(scratch + size)
        x, out, steps = x + channel, out + channel, dt + (direction * channels + channel)
        rates = A + (direction * states * channels + channel)
        inputs, outputs = B + direction * states, C + direction * states
        _list_pixels(order, image, direction, height, width)
        for n in range(states):
            kept = carried + (slot * size + n * block)
            store(state + n * block, 0, load(kept, 0, 1, block) if phase % 2 else zeros(1, block))
        for t in range(start, stop):
            pixel, ahead = order[t], order[min(t + _LOOKAHEAD, stop - 1)]
            fetch(x, steps, inputs, ahead, channels)
            prefetch(outputs + ahead * 4 * states, states)
            prefetch(out + ahead * channels, block)
            step = softplus(load(steps + pixel * 4 * channels, 0, 1, block))
            value = load(x + pixel * channels, 0, 1, block)
            y = load(out + pixel * channels, 0, 1, block) if phase else value * load(D + channel, 0, 1, block)
            drive, power = step * value, step * _LOG2_E
            for n in range(states):
                decay = exp2(power * load(rates + n * channels, 0, 1, block))
                h = decay * load(state + n * block, 0, 1, block) + drive * inputs[pixel * 4 * states + n]
                store(state + n * block, 0, h)
                y += h * outputs[pixel * 4 * states + n]
            store(out + pixel * channels, 0, y)
        copy_state(carried + slot * size, state)

    return kernel


def backward(states: int, block: int, chunk: int) -> Callable[..., None]:
    """The backward kernel, which keeps the state at every `chunk`-th step and recomputes those between.

    `A_grad` is [batch, 4, states, channels], `D_grad` [batch, channels], and `B_grad` and `C_grad` have a
    leading axis of channel blocks: the caller sums over those first axes.
    """
    fetch, copy_state, size = _fetcher(states, block), _copier(states, block), states * block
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

    def kernel(
        task: int,
        scratch: Floats,
        x_grad: Floats,
        dt_grad: Floats,
        A_grad: Floats,
        B_grad: Floats,
        C_grad: Floats,
        D_grad: Floats,
        carried: Floats,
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
    ) -> None:
        length = height * width
        phase, slot, image, part, direction, middle = _locate(task, batch, channels // block, length)
        # Gradients flow against the scan, so the second half comes first.
        first, last = (0, middle) if phase % 2 else (middle, length)
        channel, adjoint, rate_sums, history = part * block, scratch, scratch + size, scratch + 2 * size
        order = as_integers(history + (chunk * record + size))
        carried += slot * (3 + (length + chunk - 1) // chunk) * size
        checkpoints = carried + size
        x, x_grad, out_grad = x + channel, x_grad + channel, out_grad + channel
        steps, steps_grad = dt + (direction * channels + channel), dt_grad + (direction * channels + channel)
        rates = A + (direction * states * channels + channel)
        rates_grad = A_grad + ((image * 4 + direction) * states * channels + channel)
        inputs, outputs = B + direction * states, C + direction * states
        partial = (part * batch * length * 4 + direction) * states
        inputs_grad, outputs_grad = B_grad + partial, C_grad + partial
        _list_pixels(order, image, direction, height, width)
        for n in range(states):
            store(rate_sums + n * block, 0, zeros(1, block))
        copy_state(adjoint, carried if phase % 2 else rate_sums)

        if phase % 2 == 0:
            copy_state(history, rate_sums)
            start = 0
            while start < length:
                stop = min(start + chunk, middle if start < middle else length)
                copy_state(checkpoints, history)
                replay(history, order, start, stop, length, x, steps, rates, inputs, channels)
                copy_state(history, history + (stop - start) * record)
                start, checkpoints = stop, checkpoints + size
            checkpoints = carried + (1 + (middle + chunk - 1) // chunk) * size

        for index in range((last - first + chunk - 1) // chunk - 1, -1, -1):
            start, stop = first + index * chunk, min(first + (index + 1) * chunk, last)
            copy_state(history, checkpoints + index * size)
            replay(history, order, start, stop, length, x, steps, rates, inputs, channels)
            skip_sum = zeros(1, block)
            for t in range(stop - 1, start - 1, -1):
                fetch(x, steps, inputs, order[max(t - chunk, 0)], channels)
                ahead = order[max(t - _LOOKAHEAD, first)]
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
                    store(outputs_grad + weight, 0, sum_groups(y_grad * load(at + record, 0, 1, block), 1))
                    store(inputs_grad + weight, 0, sum_groups(h_grad * drive, 1))
                    drive_grad += h_grad * inputs[weight]
                    passed = h_grad * load(at + (size + block), 0, 1, block)
                    store(adjoint + n * block, 0, passed)
                    power_grad = passed * load(at, 0, 1, block)
                    step_grad += power_grad * load(rates + n * channels, 0, 1, block)
                    accumulate(rate_sums + n * block, 0, power_grad * step)
                sigmoid = exp2((load(steps + pixel * 4 * channels, 0, 1, block) - step) * _LOG2_E)
                store(steps_grad + pixel * 4 * channels, 0, (step_grad + drive_grad * value) * sigmoid)
                place = x_grad + pixel * channels
                earlier = load(place, 0, 1, block) if phase else y_grad * load(D + channel, 0, 1, block)
                store(place, 0, earlier + drive_grad * step)
                skip_sum += y_grad * value

            # Summing by chunks keeps these long sums accurate.
            if direction == 0:
                accumulate(D_grad + (image * channels + channel), 0, skip_sum)
            for n in range(states):
                accumulate(rates_grad + n * channels, 0, load(rate_sums + n * block, 0, 1, block))
                store(rate_sums + n * block, 0, zeros(1, block))
        copy_state(carried, adjoint)

    return kernel
