"""Argument checks whose errors name the argument."""

from collections.abc import Sequence

import torch
from torch import Tensor

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def check_tensor(name: str, value: Tensor, shape: Sequence[int | str], like: Tensor | None = None) -> None:
    """Require a floating-point tensor of `shape` on the device of `like`.

    A string in `shape` names an axis of any size but zero; only "batch" may be empty.
    """
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.dtype not in _DTYPES:
        raise TypeError(f"{name} must be float32, float16, bfloat16 or float64, got {value.dtype}")
    if like is not None and value.device != like.device:
        raise ValueError(f"{name} is on {value.device}, but the first argument is on {like.device}")
    if torch.jit.is_tracing():  # Sizes are traced tensors there, and comparing them warns.
        return
    if value.ndim != len(shape) or not all(_fits(size, shape[axis]) for axis, size in enumerate(value.shape)):
        raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], got {list(value.shape)}")


def check_integer(name: str, value: int, low: int, high: int | None = None) -> None:
    """Require an integer from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    if value < low or (high is not None and value > high):
        bounds = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {bounds}, got {value}")


def _fits(size: int, wanted: int | str) -> bool:
    if isinstance(wanted, str):
        return wanted == "batch" or size > 0
    return size == wanted
