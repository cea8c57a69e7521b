"""Depth-Mamba's multi-view branch: from cost volumes to a distribution over depth planes.

Volumes are [B, C, planes, H, W], and logits [B, planes, H, W].
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo import ops

FUSIONS = ("attention", "concat", "cross-attention")
MATCH_CHANNELS, GROUPS, WIDTH = 16, 4, 8
CUES = GROUPS + 2
PRIOR_SPREAD = 0.25  # How far, in log depth, the single-view estimate is expected to be off.


class Volumes(NamedTuple):
    """`cues` joins the group-wise correlation, whether a cell was seen, and its nearness to the prior."""

    cues: Tensor
    variance: Tensor
    similarity: Tensor  # [B, planes, H, W]: the cosine of target and source features.
    prior: Tensor  # [B, planes, H, W]: log probability under the single-view estimate, heavy-tailed.


def sweep(
    target: Tensor, sources: list[Tensor], projections: Tensor, log_planes: Tensor, log_prior: Tensor
) -> Volumes:
    """Features are [B, H, W, C] of unit variance; `log_planes` is [B, planes, H or 1, W or 1]."""
    planes = log_planes.exp()
    correlation, variance, seen = ops.plane_sweep(
        target, sources, projections, planes[..., 0, 0] if planes.shape[2:] == (1, 1) else planes, GROUPS
    )
    prior = -torch.log1p(((log_planes - log_prior) / PRIOR_SPREAD) ** 2)
    cues = torch.cat(
        [correlation, seen.clamp(max=1)[..., None], prior.exp().to(seen.dtype)[..., None]], dim=-1
    )
    return Volumes(cues.permute(0, 4, 1, 2, 3), variance.permute(0, 4, 1, 2, 3), correlation.mean(-1), prior)


def expectation(logits: Tensor, log_planes: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and standard deviation of log depth, each [B, 1, H, W]."""
    weights = logits.float().softmax(1)
    mean = (weights * log_planes).sum(1, keepdim=True)
    return mean, ((weights * (log_planes - mean) ** 2).sum(1, keepdim=True) + 1e-6).sqrt()


class VolumeConv(nn.Conv3d):
    """3×3×3. For a single volume on a CPU, PyTorch would pick an algorithm that is ten times slower."""

    def __init__(self, channels_in: int, channels_out: int, stride: int = 1) -> None:
        super().__init__(channels_in, channels_out, 3, stride, 1)

    def forward(self, input: Tensor) -> Tensor:
        x = input.contiguous(memory_format=torch.channels_last_3d)
        plain = torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
        if x.is_cpu and x.dtype == torch.float32 and not plain and torch.backends.mkldnn.is_available():
            return torch.mkldnn_convolution(x, self.weight, self.bias, (1, 1, 1), self.stride, (1, 1, 1), 1)
        return super().forward(x)


def _conv(channels_in: int, channels_out: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(VolumeConv(channels_in, channels_out, stride), nn.ReLU())


def _score(channels: int) -> nn.Module:
    """Zero at first, so that training starts from plain matching."""
    layer = nn.Conv3d(channels, 1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


class Patch(nn.Conv2d):
    """A dilated 3×3 filter for each channel.

    It runs as a full convolution with diagonal weights: in bf16 on a CPU, the grouped one's weight gradient
    reads uninitialised memory, and now and then becomes NaN.
    """

    def __init__(self, dilation: int) -> None:
        super().__init__(WIDTH, WIDTH, 3, padding=dilation, dilation=dilation, groups=WIDTH)

    def forward(self, input: Tensor) -> Tensor:
        diagonal = (
            self.weight * torch.eye(WIDTH, device=input.device, dtype=self.weight.dtype)[..., None, None]
        )
        return F.conv2d(input, diagonal, self.bias, 1, self.padding, self.dilation)


class MultiScaleAttention(nn.Module):
    """Pools each plane's cues over patches of three sizes, and lets each cell weigh them."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv3d(CUES, WIDTH, 1)
        self.patches = nn.ModuleList(map(Patch, (1, 2, 3)))
        self.choose = nn.Conv2d(WIDTH, len(self.patches), 1)

    def forward(self, cues: Tensor) -> Tensor:
        x = self.embed(cues).transpose(1, 2).flatten(0, 1)
        weights = self.choose(x).sigmoid().split(1, dim=1)
        x = x + sum(weight * patch(x) for weight, patch in zip(weights, self.patches, strict=True))
        return x.unflatten(0, (len(cues), -1)).transpose(1, 2)


class Hourglass(nn.Module):
    """A 3D encoder and decoder over two halvings, added to its input."""

    def __init__(self) -> None:
        super().__init__()
        widths = (WIDTH, 2 * WIDTH, 4 * WIDTH)
        self.down = nn.ModuleList(
            nn.Sequential(_conv(a, b, 2), _conv(b, b)) for a, b in zip(widths, widths[1:], strict=False)
        )
        self.up = nn.ModuleList(VolumeConv(b, a) for a, b in zip(widths, widths[1:], strict=False))

    def forward(self, x: Tensor) -> Tensor:
        x, skips = x.contiguous(memory_format=torch.channels_last_3d), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up in reversed(self.up):
            skip = skips.pop()
            x = F.relu(skip + F.interpolate(up(x), skip.shape[2:], mode="trilinear"))
        return x


class CrossAttention(nn.Module):
    """Along each pixel's ray, the variance volume asks and the correlation volume answers."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, variance: Tensor, correlation: Tensor) -> Tensor:
        asking, answering = (x.permute(0, 3, 4, 2, 1).flatten(1, 2) for x in (variance, correlation))
        answer = F.scaled_dot_product_attention(
            self.query(asking), *self.key_value(answering).chunk(2, dim=-1)
        )
        return variance + answer.unflatten(1, variance.shape[3:]).permute(0, 4, 3, 1, 2)


class CoarseMatcher(nn.Module):
    """Correlation gives attention weights, which filter the variance volume. `fusion` picks ablations."""

    def __init__(self, fusion: str) -> None:
        super().__init__()
        self.fusion = fusion
        self.attend = nn.Sequential(MultiScaleAttention(), Hourglass())
        self.attention_score = _score(WIDTH)
        self.trust = nn.Parameter(torch.tensor([8.0, 2.0]))  # In the raw similarity, and in the prior.
        self.embed = nn.Conv3d(MATCH_CHANNELS, WIDTH, 1)
        if fusion == "concat":
            self.join: nn.Module = nn.Conv3d(2 * WIDTH, WIDTH, 1)
        elif fusion == "cross-attention":
            self.join = CrossAttention()
        self.regularise = nn.Sequential(Hourglass(), _score(WIDTH))

    def forward(self, volumes: Volumes) -> tuple[Tensor, Tensor]:
        """The final logits, and those of the attention weights."""
        correlation, variance = self.attend(volumes.cues), self.embed(volumes.variance)
        attention = (
            self.attention_score(correlation)[:, 0]
            + self.trust[0] * volumes.similarity
            + self.trust[1] * volumes.prior
        )
        if self.fusion == "attention":
            weights = torch.exp(attention - attention.amax(1, keepdim=True)).to(variance.dtype)
            joined = variance * weights[:, None]
        elif self.fusion == "concat":
            joined = self.join(torch.cat([variance, correlation], dim=1))
        else:
            joined = self.join(variance, correlation)
        return attention + self.regularise(joined)[:, 0], attention


class FineMatcher(nn.Module):
    """Scores a few planes of each pixel's own, around the coarse estimate."""

    def __init__(self) -> None:
        super().__init__()
        self.trust = nn.Parameter(torch.tensor(8.0))
        self.regularise = nn.Sequential(
            nn.Conv3d(CUES + MATCH_CHANNELS, WIDTH, 1), Hourglass(), _score(WIDTH)
        )

    def forward(self, volumes: Volumes) -> Tensor:
        learned = self.regularise(torch.cat([volumes.cues, volumes.variance], dim=1))[:, 0]
        return learned + self.trust * F.avg_pool2d(volumes.similarity, 3, 1, 1, count_include_pad=False)
