"""The pixelwise layers in plain PyTorch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mlp(x: Tensor, layers: Sequence[nn.Linear], norm: nn.LayerNorm | None, residual: Tensor | None) -> Tensor:
    x = layers[0](x if norm is None else norm(x))
    for layer in layers[1:]:
        x = layer(F.gelu(x))
    return x if residual is None else residual + x


def bilateral_join(high: Tensor, low: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    key_high, value_high = (half.contiguous() for half in high.chunk(2, dim=-1))
    key_low, value_low = (F.linear(low, *half) for half in zip(weight.chunk(2), bias.chunk(2), strict=True))
    return torch.tanh(key_high) * value_high + torch.sigmoid(key_low) * value_low
