"""Fused operators, each with a PyTorch reference, a Triton kernel and a Numba CPU kernel."""

from .dispatch import use_backend
from .plane_sweep import CostVolumes, plane_sweep
from .selective_scan import selective_scan
from .window_attention import window_attention

__all__ = ["CostVolumes", "plane_sweep", "selective_scan", "use_backend", "window_attention"]
