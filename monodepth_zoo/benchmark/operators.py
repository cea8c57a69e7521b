"""The operators' cases. Each list starts with the models' own shapes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from monodepth_zoo import ops
from monodepth_zoo.benchmark import operator_peers as peers
from monodepth_zoo.benchmark.timing import Case, Contender
from monodepth_zoo.errors import require

# Batch, height, width, heads, head width.
ATTENTION = [
    (1, 192, 640, 1, 4),
    (1, 96, 320, 1, 16),
    (1, 12, 40, 4, 32),
    (8, 56, 56, 3, 32),
    (2, 30, 45, 5, 24),
]
# Batch, height, width, channels, states.
SCAN = [(1, 48, 160, 48, 1), (1, 12, 40, 160, 1), (1, 88, 304, 96, 1), (2, 30, 45, 64, 16)]
# Batch, height, width, channels, planes, sources.
SWEEP = [(1, 24, 80, 16, 128, 2), (1, 48, 160, 16, 12, 2), (2, 30, 45, 32, 48, 4)]
Function = Callable[..., Any]


def _cases(
    what: str, shape: str, inputs: Sequence[Tensor], ours: Function, others: dict[str, Function]
) -> Iterator[Case]:
    """One case for the forward pass, and one with the backward pass."""

    def outputs(function: Function) -> list[Tensor]:
        result = function(*inputs)
        return [result] if isinstance(result, Tensor) else list(result[:2])

    def forward(function: Function) -> Contender:
        return torch.inference_mode()(partial(outputs, function))

    yield Case(
        f"{what}, forward", shape, forward(ours), {name: forward(peer) for name, peer in others.items()}
    )
    inputs = [tensor.requires_grad_() for tensor in inputs]
    upstream = [torch.randn_like(output) for output in outputs(ours)]

    def both(function: Function) -> Contender:
        return lambda: torch.autograd.grad(outputs(function), inputs, upstream)

    yield Case(
        f"{what}, with backward", shape, both(ours), {name: both(peer) for name, peer in others.items()}
    )


def _random(device: torch.device, *shape: int) -> Tensor:
    return torch.randn(shape, device=device, dtype=torch.float32 if device.type == "cpu" else torch.bfloat16)


def attention_cases(device: torch.device, small: bool) -> Iterator[Case]:
    for batch, height, width, heads, dim in [(2, 9, 16, 2, 8)] if small else ATTENTION:
        inputs = [_random(device, batch, height, width, 3, heads, dim), _random(device, heads, 49, 49)]
        swin = partial(peers.swin_attention, mask=peers.window_mask(height, width, 3, inputs[0]), shift=3)
        others: dict[str, Function] = {
            "Swin eager": partial(swin, form="eager"),
            "SDPA": partial(swin, form="sdpa"),
        }
        if not small:
            torch.compiler.reset()
            others["torch.compile"] = torch.compile(partial(swin, form="eager"), dynamic=False)
            if device.type == "cuda":
                others["FlexAttention"] = torch.compile(partial(swin, form="flex"), dynamic=False)
        shape = f"{batch}×{height}×{width}, {heads}×{dim} channels"
        yield from _cases("window attention", shape, inputs, partial(ops.window_attention, shift=3), others)


def scan_cases(device: torch.device, small: bool) -> Iterator[Case]:
    others: dict[str, Function] = {
        "mambapy": partial(peers.cross_scan, require("mambapy.pscan", "benchmark").pscan)
    }
    if device.type == "cpu":
        others["PyTorch loop"] = partial(peers.cross_scan, peers.loop_recurrence)
    elif find_spec("mamba_ssm"):
        others["mamba_ssm"] = peers.mamba_ssm_scan
    for batch, height, width, channels, states in [(2, 5, 6, 8, 2)] if small else SCAN:
        pixels = partial(_random, device, batch, height, width)
        decay = -torch.rand(4, channels, states, device=device) - 0.5
        inputs = [
            pixels(channels),
            pixels(4, channels) - 3,
            decay,
            pixels(4, states),
            pixels(4, states),
            _random(device, channels),
        ]
        shape = f"{batch}×{height}×{width}×{channels}, {states} states"
        yield from _cases("selective scan", shape, inputs, ops.selective_scan, others)


def _sweep(function: Function, projections: Tensor, depths: Tensor, target: Tensor, *sources: Tensor) -> Any:
    return function(target, list(sources), projections, depths, 4)


def sweep_cases(device: torch.device, small: bool) -> Iterator[Case]:
    for batch, height, width, channels, planes, sources in [(2, 6, 9, 8, 5, 2)] if small else SWEEP:
        # Cameras that move along the optical axis, as on a road.
        projections = torch.eye(3, 4, device=device).repeat(batch, sources, 1, 1)
        steps = torch.linspace(-0.83, 0.91, sources, device=device)[:, None]
        projections[..., 3] = steps * torch.tensor([0.513 * width, 0.471 * height, 1], device=device)
        fixed = projections, torch.logspace(0.1, 2, planes, device=device).expand(batch, -1)
        inputs = [_random(device, batch, height, width, channels) for _ in range(1 + sources)]
        shape = f"{batch}×{height}×{width}×{channels}, {planes} planes, {sources} sources"
        others: dict[str, Function] = {"grid_sample": partial(_sweep, peers.grid_sample_sweep, *fixed)}
        yield from _cases("plane sweep", shape, inputs, partial(_sweep, ops.plane_sweep, *fixed), others)
