"""Depth-Mamba's backbone: four-direction scans with local feature blocks. Maps are [B, H, W, C]."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo import ops
from monodepth_zoo.models.ift import Merge
from monodepth_zoo.ops.pixelwise import mlp

BACKBONES = ("depth-mamba", "vmamba", "convnext")
DIRECTIONS, MLP_RATIO = 4, 2


class ChannelsLastConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class Scan(nn.Module):
    """VMamba's selective scan, with steps, input and output weights that each pixel chooses."""

    def __init__(self, width: int, states: int) -> None:
        super().__init__()
        self.sizes = [math.ceil(width / 16), states, states]
        self.select = nn.Linear(width, DIRECTIONS * sum(self.sizes), bias=False)
        self.step_weight = nn.Parameter(
            torch.empty(DIRECTIONS, self.sizes[0], width).uniform_(-1, 1) * self.sizes[0] ** -0.5
        )
        steps = torch.empty(DIRECTIONS, width).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step_bias = nn.Parameter(steps.expm1().log())
        self.log_decay = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(DIRECTIONS, width, 1))
        self.skip = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        step, into_state, out_of_state = (
            self.select(x).unflatten(-1, (DIRECTIONS, -1)).split(self.sizes, dim=-1)
        )
        # One block-diagonal product writes all four directions' steps in the layout that the scan reads.
        step = F.linear(step.flatten(3), torch.block_diag(*self.step_weight).T, self.step_bias.flatten())
        step = step.unflatten(-1, (DIRECTIONS, -1))
        return ops.selective_scan(x, step, -self.log_decay.float().exp(), into_state, out_of_state, self.skip)


def _depthwise(width: int, kernel: int) -> nn.Module:
    return ChannelsLastConv(width, width, kernel, padding=kernel // 2, groups=width)


class Mlp(nn.Module):
    """Layer norm, then linear layers between `widths` with a GELU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.norm, self.layers = nn.LayerNorm(widths[0]), nn.ModuleList(map(nn.Linear, widths, widths[1:]))

    def forward(self, x: Tensor) -> Tensor:
        return mlp(x, *self.layers, norm=self.norm)  # type: ignore[arg-type]


def _block(kind: str, width: int, states: int) -> nn.Module:
    if kind == "convnext":
        return Residual(_depthwise(width, 7), Mlp(width, 2 * MLP_RATIO * width, width))
    scan = Residual(
        Mlp(width, width), _depthwise(width, 3), nn.SiLU(), Scan(width, states), Mlp(width, width)
    )
    local = (
        [Residual(_depthwise(width, 3), nn.GELU(), nn.Linear(width, width))] if kind == "depth-mamba" else []
    )
    return nn.Sequential(scan, *local, Residual(Mlp(width, MLP_RATIO * width, width)))


class MambaPyramid(nn.Module):
    """A convolutional stem at 1/2, then four stages from 1/4 to 1/32."""

    def __init__(self, kind: str, widths: Sequence[int], depths: Sequence[int], states: int) -> None:
        super().__init__()
        stem = nn.Sequential(
            Merge(3, widths[0], normed=False),
            Residual(nn.GELU(), ChannelsLastConv(widths[0], widths[0], 3, padding=1)),
        )
        self.stages = nn.ModuleList([stem])
        for index, (width, depth) in enumerate(zip(widths[1:], depths, strict=True)):
            blocks = (_block(kind, width, states) for _ in range(depth))
            self.stages.append(nn.Sequential(Merge(widths[index], width, normed=index > 0), *blocks))

    def forward(self, images: Tensor, levels: int | None = None) -> list[Tensor]:
        """The first `levels` maps of normalised images [B, 3, H, W], finest first."""
        x = images.permute(0, 2, 3, 1)
        return [x := stage(x) for stage in list(self.stages)[:levels]]
