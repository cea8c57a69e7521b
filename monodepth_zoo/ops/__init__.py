"""Fused operators, each with a PyTorch reference, a Triton kernel and a Numba CPU kernel."""

from .dispatch import use_backend
from .window_attention import window_attention

__all__ = ["use_backend", "window_attention"]
