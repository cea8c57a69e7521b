"""Launch the selective scan's CPU kernels."""

import functools
import math

from torch import Tensor

from ..native.kernel import load_kernel
from ..native.target import LANES
from ..native.threads import thread_count

_MAX_BLOCK = 6 * LANES  # Channels per task. Longer runs of memory are read faster, but spill registers.
_CHUNK, _PHASES = 32, 4


@functools.cache
def _block(channels: int, least_blocks: int = 1) -> int:
    limit = min(_MAX_BLOCK, max(LANES, channels // least_blocks))
    divisors = [block for block in range(1, limit + 1) if channels % block == 0]
    return max(divisors, key=lambda block: (block % LANES == 0, block))


def forward(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> list[Tensor]:
    """The output."""
    (batch, height, width, channels), states = x.shape, A.shape[2]
    block = _block(channels, math.ceil(thread_count() / (2 * batch)))
    tasks = 2 * batch * channels // block
    out, carried = x.new_empty(x.shape), x.new_empty(tasks, states, block)
    kernel = load_kernel("selective_scan", "forward", states, block)
    arguments = (out, carried, x, dt, A.mT.contiguous(), B, C, D, *x.shape)
    kernel(tasks, states * block + 2 * height * width, *arguments, phases=_PHASES)
    return [out]


def backward(
    out_grad: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
) -> list[Tensor]:
    """The gradients of all six tensors."""
    (batch, height, width, channels), states = x.shape, A.shape[2]
    # These blocks fix the order of a sum, so they do not follow the number of threads.
    block, length = _block(channels), height * width
    blocks = channels // block
    x_grad, dt_grad = x.new_empty(x.shape), x.new_empty(dt.shape)
    A_grad, D_grad = x.new_zeros(batch, 4, states, channels), x.new_zeros(batch, channels)
    B_grad, C_grad = x.new_empty(blocks, *B.shape), x.new_empty(blocks, *C.shape)
    carried = x.new_empty(2 * batch * blocks, 3 + math.ceil(length / _CHUNK), states, block)
    scratch = block * (3 * states + _CHUNK * (2 * states + 1)) + 2 * length
    grads = (x_grad, dt_grad, A_grad, B_grad, C_grad, D_grad)
    kernel = load_kernel("selective_scan", "backward", states, block, _CHUNK)
    arguments = (*grads, carried, out_grad, x, dt, A.mT.contiguous(), B, C, D, *x.shape)
    kernel(len(carried), scratch, *arguments, phases=_PHASES)
    return [x_grad, dt_grad, _total(A_grad).mT, _total(B_grad), _total(C_grad), _total(D_grad)]


def _total(parts: Tensor) -> Tensor:
    return parts[0] if len(parts) == 1 else parts.sum(0)
