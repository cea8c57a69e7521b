"""Window attention in plain PyTorch: the kernels' specification."""

import torch.nn.functional as F
from torch import Tensor

from .grid import window_grid


def window_attention(qkv: Tensor, bias: Tensor, window: int, shift: int) -> Tensor:
    """See `monodepth_zoo.ops.window_attention`."""
    batch, height, width, _, heads, dim = qkv.shape
    overhang, down, across = window_grid(height, width, window, shift)
    padding = (
        0,
        0,
        overhang,
        across * window - width - overhang,
        overhang,
        down * window - height - overhang,
    )

    def partition(x: Tensor) -> Tensor:
        """[batch, H, W, channels] to [batch, windows, window², channels]."""
        x = F.pad(x, padding).reshape(x.shape[0], down, window, across, window, x.shape[3])
        return x.transpose(2, 3).reshape(x.shape[0], down * across, window * window, x.shape[5])

    tokens = partition(qkv.flatten(3)).reshape(batch, down * across, window * window, 3, heads, dim)
    query, key, value = tokens.permute(3, 0, 1, 4, 2, 5).unbind(0)
    is_padding = partition(qkv.new_ones(1, height, width, 1))[:, :, None, None, :, 0] == 0
    scores = (query * dim**-0.5) @ key.transpose(3, 4) + bias
    # A padded query sees every key, so that no bias can leave its discarded row without a finite score.
    is_padded_query = is_padding.transpose(3, 4)
    scores = scores.masked_fill(is_padding, float("-inf")).masked_fill(is_padded_query, 0.0)
    out = (
        (scores.softmax(-1) @ value).transpose(2, 3).reshape(batch, down, across, window, window, heads * dim)
    )
    out = out.transpose(2, 3).reshape(batch, down * window, across * window, heads * dim)
    return out[:, overhang : overhang + height, overhang : overhang + width].contiguous()
