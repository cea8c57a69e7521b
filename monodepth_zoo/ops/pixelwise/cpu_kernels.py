"""The pixelwise layers' Numba kernels.

A block of pixels is turned into [channel, pixel] in scratch. Vectors then run over pixels, so every lane is
busy however narrow the layer, and weights are read as they lie. Channel counts are multiples of 4. The last
block steps back to end at the last pixel, and writes the same values again where it overlaps.
"""

from collections.abc import Callable

from ..native.compiler import subroutine
from ..native.matmul import matmul
from ..native.simd import Floats, gelu, load, sigmoid, sqrt, store, transpose, zeros
from .cpu import BLOCK


@subroutine
def _read(block: Floats, source: Floats, channels: int) -> None:
    for pixel in range(0, BLOCK, 4):
        for channel in range(0, channels, 4):
            tile = load(source + (pixel * channels + channel), channels, 4, 4)
            store(block + (channel * BLOCK + pixel), BLOCK, transpose(tile))


@subroutine
def _write(target: Floats, block: Floats, channels: int, add: int, residual: Floats) -> None:
    for pixel in range(0, BLOCK, 4):
        for channel in range(0, channels, 4):
            at = pixel * channels + channel
            tile = transpose(load(block + (channel * BLOCK + pixel), BLOCK, 4, 4))
            store(target + at, channels, tile + load(residual + at, channels, 4, 4) if add else tile)


@subroutine
def _linear(out: Floats, block: Floats, weight: Floats, bias: Floats, inputs: int, outputs: int) -> None:
    for channel in range(outputs):
        store(out + channel * BLOCK, 0, zeros(1, BLOCK) + bias[channel])
    matmul(out, out, 1, weight, inputs, 1, block, BLOCK, outputs, BLOCK, inputs)


@subroutine
def _normalise(block: Floats, gain: Floats, offset: Floats, channels: int, epsilon: float) -> None:
    mean, variance, share = zeros(1, BLOCK), zeros(1, BLOCK), 1.0 / channels
    for channel in range(channels):
        mean += load(block + channel * BLOCK, 0, 1, BLOCK)
    mean *= share
    for channel in range(channels):
        centred = load(block + channel * BLOCK, 0, 1, BLOCK) - mean
        variance += centred * centred
    scale = 1.0 / sqrt(variance * share + epsilon)
    for channel in range(channels):
        row = block + channel * BLOCK
        store(row, 0, (load(row, 0, 1, BLOCK) - mean) * scale * gain[channel] + offset[channel])


def mlp() -> Callable[..., None]:
    """A task is `per_task` pixels. Without `hidden` channels, only the last layer runs."""

    def kernel(
        task: int,
        scratch: Floats,
        pixels: int,
        per_task: int,
        inputs: int,
        outputs: int,
        out: Floats,
        x: Floats,
        hidden: int,
        first_weight: Floats,
        first_bias: Floats,
        last_weight: Floats,
        last_bias: Floats,
        normed: int,
        gain: Floats,
        offset: Floats,
        epsilon: float,
        add: int,
        residual: Floats,
    ) -> None:
        middle, result = scratch + inputs * BLOCK, scratch + (inputs + hidden) * BLOCK
        for start in range(task * per_task, min((task + 1) * per_task, pixels), BLOCK):
            pixel = min(start, pixels - BLOCK)
            _read(scratch, x + pixel * inputs, inputs)
            if normed:
                _normalise(scratch, gain, offset, inputs, epsilon)
            if hidden:
                _linear(middle, scratch, first_weight, first_bias, inputs, hidden)
                for at in range(0, hidden * BLOCK, BLOCK):
                    store(middle + at, 0, gelu(load(middle + at, 0, 1, BLOCK)))
                _linear(result, middle, last_weight, last_bias, hidden, outputs)
            else:
                _linear(result, scratch, last_weight, last_bias, inputs, outputs)
            _write(out + pixel * outputs, result, outputs, add, residual + pixel * outputs)

    return kernel


def bilateral_join() -> Callable[..., None]:
    """Tasks as in `mlp`."""

    def kernel(
        task: int,
        scratch: Floats,
        pixels: int,
        per_task: int,
        inputs: int,
        outputs: int,
        out: Floats,
        low: Floats,
        high: Floats,
        weight: Floats,
        bias: Floats,
    ) -> None:
        half = outputs * BLOCK
        lows = scratch + inputs * BLOCK
        highs = lows + 2 * half
        for start in range(task * per_task, min((task + 1) * per_task, pixels), BLOCK):
            pixel = min(start, pixels - BLOCK)
            _read(scratch, low + pixel * inputs, inputs)
            _linear(lows, scratch, weight, bias, inputs, 2 * outputs)
            _read(highs, high + 2 * pixel * outputs, 2 * outputs)
            for at in range(0, half, BLOCK):
                tanh = 2.0 * sigmoid(2.0 * load(highs + at, 0, 1, BLOCK)) - 1.0
                gated = sigmoid(load(lows + at, 0, 1, BLOCK)) * load(lows + (half + at), 0, 1, BLOCK)
                store(lows + at, 0, tanh * load(highs + (half + at), 0, 1, BLOCK) + gated)
            _write(out + pixel * outputs, lows, outputs, 0, out)

    return kernel
