"""Layers that treat each pixel of a channels-last map alone, fused for inference on a CPU.

PyTorch spends most of a narrow layer's time on passes over memory and on loops of a few channels. These
are not public operators: wherever a gradient is needed, and on other devices, they are plain PyTorch.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from ..dispatch import is_autocasting, select_backend
from . import reference

MIN_PIXELS = 48  # The kernels' block at the widest vectors, stated here so that Numba need not be installed.


def _implementation(x: Tensor, weights: Sequence[Any], multiple: int = 4) -> Any:
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not x.is_cpu or select_backend(x) != "cpu":
        return reference
    plain = all(
        type(t) in (Tensor, nn.Parameter) and t.dtype == torch.float32 and t.is_cpu for t in (x, *weights)
    )
    if not plain or is_autocasting(x) or x.numel() < MIN_PIXELS * x.shape[-1]:
        return reference
    widths = [x.shape[-1], *(weight.shape[0] for weight in weights)]
    chained = [weight.shape[1] for weight in weights] == widths[:-1]
    whole_vectors = not any(width % 4 for width in widths[:-1]) and widths[-1] % multiple == 0
    return import_module(f"{__name__}.cpu") if chained and whole_vectors else reference


def mlp(
    x: Tensor, *layers: nn.Linear, norm: nn.LayerNorm | None = None, residual: Tensor | None = None
) -> Tensor:
    """`residual + layers(norm(x))` on [..., C], for one linear layer or two with a GELU between them."""
    return _implementation(x, [layer.weight for layer in layers]).mlp(x, layers, norm, residual)


def bilateral_join(high: Tensor, low: Tensor, weight: Tensor, bias: Any) -> Tensor:
    """`tanh(key_high) * value_high + sigmoid(key_low) * value_low`, as [..., W].

    `high` [..., 2W] holds its keys, then its values. Those of `low` [..., C] come from a linear layer.
    """
    return _implementation(low, [weight], multiple=8).bilateral_join(high, low, weight, bias)
