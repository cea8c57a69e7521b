"""Launch the selective scan's CPU kernels."""

import math

from torch import Tensor

from ..native.kernel import load_kernel
from ..native.threads import thread_count

_MAX_BLOCK = 40  # Channels per task: about as many as stay in registers.
_CHUNK = 32


def _plan(x: Tensor) -> tuple[int, int, int]:
    """Channels per task, the groups that the directions are split into, and the number of tasks."""
    batch, _, _, channels = x.shape
    divisors = [block for block in range(1, _MAX_BLOCK + 1) if channels % block == 0]
    block = max(divisors, key=lambda block: (block % 8 == 0, block == 32, block))
    tasks = batch * channels // block
    threads = thread_count()
    splits = 4 if tasks % threads and tasks < 3 * threads else 1
    return block, splits, tasks * splits


def _merge(copies: Tensor) -> Tensor:
    """Sum the directions in the order that one task would, so that splitting them changes no bit."""
    return copies[0] if len(copies) == 1 else (copies[0] + copies[1]).add_(copies[2]).add_(copies[3])


def forward(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> list[Tensor]:
    """The output."""
    block, splits, tasks = _plan(x)
    states, length = A.shape[2], x.shape[1] * x.shape[2]
    out = x.new_empty(splits, *x.shape)
    kernel = load_kernel("selective_scan", "forward", states, block)
    kernel(tasks, states * block + 2 * length, out, x, dt, A.mT.contiguous(), B, C, D, *x.shape, splits)
    return [_merge(out)]


def backward(
    out_grad: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
) -> list[Tensor]:
    """The gradients of all six tensors."""
    block, splits, tasks = _plan(x)
    (batch, height, width, channels), states = x.shape, A.shape[2]
    x_grad, dt_grad = x.new_empty(splits, *x.shape), x.new_empty(dt.shape)
    A_grad, D_grad = x.new_zeros(batch, 4, states, channels), x.new_zeros(batch, channels)
    B_grad, C_grad = (x.new_empty(channels // block, *B.shape) for _ in range(2))
    length = height * width
    scratch = block * (states * (3 + math.ceil(length / _CHUNK)) + _CHUNK * (2 * states + 1)) + 2 * length
    grads = (x_grad, dt_grad, A_grad, B_grad, C_grad, D_grad)
    kernel = load_kernel("selective_scan", "backward", states, block, _CHUNK)
    kernel(tasks, scratch, *grads, out_grad, x, dt, A.mT.contiguous(), B, C, D, *x.shape, splits)
    return [_merge(x_grad), dt_grad, A_grad.sum(0).mT, B_grad.sum(0), C_grad.sum(0), D_grad.sum(0)]
