"""Launch window attention's CPU kernels."""

import math

import torch.nn.functional as F
from torch import Tensor

from ..native.kernel import load_kernel
from ..native.target import LANES, round_up
from .grid import window_grid

# The split into tasks depends on the shape alone, so the bias gradient is summed in one fixed order.
_MAX_TASKS = 128
_MIN_WINDOWS_PER_TASK = 4


class _Launch:
    """What the two kernels share."""

    def __init__(self, qkv: Tensor, bias: Tensor, window: int, shift: int) -> None:
        batch, height, width, _, heads, self.dim = qkv.shape
        overhang, down, across = window_grid(height, width, window, shift)
        windows, area = batch * down * across, window * window
        per_task = max(math.ceil(windows * heads / _MAX_TASKS), _MIN_WINDOWS_PER_TASK)
        stride = round_up(area, LANES)
        self.qkv = self.pad(qkv)
        self.bias = F.pad(
            bias.transpose(1, 2) * math.log2(math.e), (0, stride - area), "replicate"
        ).contiguous()
        self._tasks = math.ceil(windows / per_task) * heads
        self.parts = self._tasks // heads
        dim = self.qkv.shape[-1]
        self._scratch = (7 + 3 * dim + 2 * area) * stride
        self._sizes = (height, width, heads, dim, window, overhang, down, across, stride, windows, per_task)

    def pad(self, x: Tensor) -> Tensor:
        """Extend the last axis to a multiple of 4."""
        return F.pad(x, (0, -self.dim % 4)).contiguous() if self.dim % 4 else x

    def run(self, builder: str, *tensors: Tensor) -> None:
        kernel = load_kernel("window_attention", builder)
        kernel(self._tasks, self._scratch, *tensors, self.qkv, self.bias, self.dim**-0.5, *self._sizes)


def forward(qkv: Tensor, bias: Tensor, window: int, shift: int) -> list[Tensor]:
    """The output."""
    launch = _Launch(qkv, bias, window, shift)
    out = qkv.new_empty(launch.qkv[:, :, :, 0].shape)
    launch.run("forward", out)
    return [out[..., : launch.dim].contiguous().flatten(3)]


def backward(out_grad: Tensor, qkv: Tensor, bias: Tensor, window: int, shift: int) -> list[Tensor]:
    """The gradients of `qkv` and `bias`."""
    launch = _Launch(qkv, bias, window, shift)
    qkv_grad = qkv.new_empty(launch.qkv.shape)
    bias_grads = bias.new_zeros(launch.parts, *launch.bias.shape)
    launch.run("backward", qkv_grad, bias_grads, launch.pad(out_grad.unflatten(3, (-1, launch.dim))))
    return [qkv_grad[..., : launch.dim], bias_grads.sum(0)[..., : window * window].transpose(1, 2)]
