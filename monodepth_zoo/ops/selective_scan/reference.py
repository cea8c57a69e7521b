"""The selective scan in plain PyTorch: the kernels' specification."""

import torch
import torch.nn.functional as F
from torch import Tensor


def selective_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    """See `monodepth_zoo.ops.selective_scan`."""
    out = D * x
    for direction in range(4):
        step = F.softplus(dt[:, :, :, direction])
        decay = torch.exp(step[..., None] * A[direction])
        drive = (step * x)[..., None] * B[:, :, :, direction, None]
        decay, drive = _orient(decay, direction), _orient(drive, direction)
        states = _recur(decay.flatten(1, 2), drive.flatten(1, 2)).reshape(drive.shape)
        out = out + (_orient(states, direction) * C[:, :, :, direction, None]).sum(-1)
    return out


def _orient(x: Tensor, direction: int) -> Tensor:
    """Turn a map so that `direction` reads it row by row. Doing so twice restores it."""
    x = x.transpose(1, 2) if direction % 2 else x
    return x.flip(1, 2) if direction >= 2 else x


def _recur(decay: Tensor, drive: Tensor) -> Tensor:
    """Every `h[t] = decay[t] * h[t - 1] + drive[t]` of [batch, length, channels, states].

    Merging steps in pairs takes a logarithmic number of operations, which keeps exported graphs small.
    """
    length = int(drive.shape[1])
    if length == 1:
        return decay * 0.0 + drive  # The state starts at 0.
    decay, drive = (F.pad(x, (0, 0, 0, 0, 0, length % 2)) for x in (decay, drive))
    odd = _recur(decay[:, 1::2] * decay[:, ::2], decay[:, 1::2] * drive[:, ::2] + drive[:, 1::2])
    even = decay[:, ::2] * F.pad(odd, (0, 0, 0, 0, 1, 0))[:, :-1] + drive[:, ::2]
    return torch.stack([even, odd], 2).flatten(1, 2)[:, :length]
