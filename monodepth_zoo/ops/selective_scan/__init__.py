"""Mamba's selective scan over a channels-last map, in four directions."""

from torch import Tensor

from ..checks import check_tensor
from ..dispatch import Operator
from . import reference

MAX_STATES = 16

_OPERATOR = Operator(__name__, reference.selective_scan, lambda x, *rest: [x.shape])


def selective_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    """Scan a map in four directions and add the results, as VMamba does.

    Each direction reads the whole map as one sequence: 0 row by row, 1 column by column, and 2 and 3 the
    same two backwards. Along it, from `h = 0` and for each channel,

        step = softplus(dt)
        h = exp(step * A) * h + step * B * x
        y = sum(C * h)

    The state `h` is kept in float32 whatever the dtypes, which may be mixed. Every tensor is indexed by
    pixel, not by place in a sequence, so nothing needs reordering.

    Args:
        x: [batch, H, W, channels].
        dt: [batch, H, W, 4, channels] step sizes before softplus, their bias included.
        A: [4, channels, states] decay rates, negative: usually `-exp(log_A)`. From 1 to 16 states.
        B: [batch, H, W, 4, states] weights of the input.
        C: [batch, H, W, 4, states] weights of the state.
        D: [channels] weights of the skip connection.

    Returns:
        [batch, H, W, channels]: `D * x` plus the four `y`, in the dtype of `x`.
    """
    check_tensor("x", x, ("batch", "H", "W", "channels"))
    batch, height, width, channels = x.shape
    check_tensor("dt", dt, (batch, height, width, 4, channels), like=x)
    check_tensor("A", A, (4, channels, "states"), like=x)
    states = int(A.shape[2])
    if states > MAX_STATES:
        raise ValueError(f"A must have from 1 to {MAX_STATES} states on its last axis, got {states}")
    check_tensor("B", B, (batch, height, width, 4, states), like=x)
    check_tensor("C", C, (batch, height, width, 4, states), like=x)
    check_tensor("D", D, (channels,), like=x)
    return _OPERATOR([x, dt, A, B, C, D], [])[0]
