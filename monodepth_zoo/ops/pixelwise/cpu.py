"""Launch the pixelwise layers' CPU kernels."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from ..native.kernel import load_kernel
from ..native.target import LANES

BLOCK = 3 * LANES  # Pixels that are worked on at once.
_MAX_TASKS = 64


def _launch(
    builder: str, x: Tensor, outputs: int, scratch_rows: int, *arguments: Tensor | int | float
) -> Tensor:
    out, pixels = x.new_empty(*x.shape[:-1], outputs), x.numel() // x.shape[-1]
    per_task = BLOCK * math.ceil(pixels / BLOCK / _MAX_TASKS)
    packed = [value.contiguous() if isinstance(value, Tensor) else value for value in (x, *arguments)]
    kernel = load_kernel("pixelwise", builder)
    kernel(
        math.ceil(pixels / per_task),
        BLOCK * scratch_rows,
        pixels,
        per_task,
        x.shape[-1],
        outputs,
        out,
        *packed,
    )
    return out


def mlp(x: Tensor, layers: Sequence[nn.Linear], norm: nn.LayerNorm | None, residual: Tensor | None) -> Tensor:
    first, last = layers[0], layers[-1]
    hidden, outputs = first.out_features * (len(layers) - 1), last.out_features
    normalising = (0, x, x, 0.0) if norm is None else (1, norm.weight, norm.bias, norm.eps)
    adding = (0, x) if residual is None else (1, residual.float().expand(*x.shape[:-1], outputs))
    weights = hidden, first.weight, first.bias, last.weight, last.bias
    return _launch("mlp", x, outputs, x.shape[-1] + hidden + outputs, *weights, *normalising, *adding)


def bilateral_join(high: Tensor, low: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    high = high.float().expand(*low.shape[:-1], len(weight))
    return _launch(
        "bilateral_join", low, len(weight) // 2, low.shape[-1] + 2 * len(weight), high, weight, bias
    )
