"""Shifted-window attention over a channels-last map."""

import torch
from torch import Tensor

from ..checks import check_integer, check_tensor
from ..dispatch import Operator, is_autocasting
from . import reference


def _output_shapes(qkv: Tensor, bias: Tensor, window: int, shift: int) -> list[tuple[int, ...]]:
    batch, height, width, _, heads, dim = qkv.shape
    return [(batch, height, width, heads * dim)]


_OPERATOR = Operator(__name__, reference.window_attention, _output_shapes)


def window_attention(qkv: Tensor, bias: Tensor, window: int = 7, shift: int = 0) -> Tensor:
    """Let every pixel attend to the pixels of its window, as in Swin.

    Window edges lie at `shift + k * window` on both axes. A window that the map's border cuts holds only its
    real pixels: nothing wraps around, and padding is never attended to.

    Args:
        qkv: [batch, H, W, 3, heads, dim] queries, keys and values. Scores are scaled by `dim ** -0.5`.
        bias: [heads, window², window²], added to the scaled scores and indexed by the row-major positions
            of the query and of the key in their window.
        window: Side of a window, in pixels.
        shift: Offset of the window grid, from 0 to `window - 1` pixels.

    Returns:
        [batch, H, W, heads * dim], in the dtype of `qkv`, or in autocast's where that is on.
    """
    check_integer("window", window, 1)
    check_integer("shift", shift, 0, window - 1)
    check_tensor("qkv", qkv, ("batch", "H", "W", 3, "heads", "dim"))
    check_tensor("bias", bias, (qkv.shape[4], window * window, window * window), like=qkv)
    if is_autocasting(qkv) and qkv.dtype != torch.float64:
        qkv = qkv.to(torch.get_autocast_dtype(qkv.device.type))
    return _OPERATOR([qkv, bias], [window, shift])[0]
