"""The Bilateral Attention decoder, and the single-image model that puts it on an encoder."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.ops.pixelwise import bilateral_join

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ROW_UNIT = 96.0  # Input rows from the image's middle at which the row channel reaches 1.


def normalise(images: Tensor) -> Tensor:
    """RGB from 0 to 1 as pretrained encoders expect it, channels last in memory."""
    mean, std = (images.new_tensor(values).view(1, 3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return ((images - mean) / std).contiguous(memory_format=torch.channels_last)


def upsample(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if tuple(x.shape[-2:]) == tuple(size) else F.interpolate(x, tuple(size), mode="bilinear")


def depth_from_logit(logit: Tensor, depth_range: tuple[float, float]) -> Tensor:
    """Depth that a sigmoid spreads evenly over the range's logarithm, in fp32."""
    near, far = depth_range
    return near * torch.exp(math.log(far / near) * torch.sigmoid(logit.float()))


class BilateralAttention(nn.Module):
    """Joins a coarse, high-level map with the encoder's finer, low-level one."""

    def __init__(self, high_channels: int, low_channels: int, width: int) -> None:
        super().__init__()
        self.high = nn.Conv2d(high_channels, 2 * width, 1)
        self.low = nn.Conv2d(low_channels, 2 * width, 1)
        self.refine = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, high: Tensor, low: Tensor) -> Tensor:
        # A 1×1 convolution commutes with bilinear upsampling, and costs a quarter as much before it.
        high = upsample(self.high(high), low.shape[-2:]).permute(0, 2, 3, 1)
        joined = bilateral_join(high, low.permute(0, 2, 3, 1), self.low.weight.flatten(1), self.low.bias)
        joined = joined.permute(0, 3, 1, 2)
        return joined + F.relu(self.refine(joined))


class BilateralDecoder(nn.Module):
    """Turns a pyramid, finest map first, into depth logits. Each level corrects the one before it."""

    def __init__(self, channels: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.top = nn.Conv2d(channels[-1], widths[-1], 1)
        self.row = nn.Conv2d(1, widths[-1], 1)
        self.context = nn.Conv2d(widths[-1], widths[-1], 3, padding=1)
        self.levels = nn.ModuleList(map(BilateralAttention, widths[1:], channels, widths))
        self.heads = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in widths)
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)
        for level in self.levels:  # Open gates let the coarse levels learn from the first step.
            nn.init.ones_(level.get_parameter("high.bias")[: level.get_parameter("refine.bias").numel()])

    def forward(self, pyramid: Sequence[Tensor], height: int, finest: int = 0) -> list[Tensor]:
        """Logits [B, 1, h, w] of each level from the coarsest down to `finest`, for an input of `height`."""
        x = self.top(pyramid[-1])
        # Windows and convolutions cannot tell where they are, and height in the image says much about depth.
        rows = (torch.arange(x.shape[2], device=x.device) + 0.5) / x.shape[2] - 0.5
        x = x + self.row((rows * (height / ROW_UNIT)).to(x.dtype).view(1, 1, -1, 1))
        x = x + F.relu(self.context(x))
        logits = [self.heads[-1](x).float()]  # Half precision would leave bands in the depth.
        for index in reversed(range(finest, len(self.levels))):
            x = self.levels[index](x, pyramid[index])
            logits.append(upsample(logits[-1], x.shape[-2:]) + self.heads[index](x))
        return logits


class BilateralModel(DepthModel):
    """An encoder that returns a pyramid with `channels`, and the Bilateral Attention decoder."""

    def __init__(
        self, encoder: nn.Module, channels: Sequence[int], widths: Sequence[int], spec: ModelSpec
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = BilateralDecoder(channels, widths)
        self.spec = spec
        self.finest_level = 0  # Early training may leave out the costly fine levels.

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """RGB [B, 3, H, W] from 0 to 1, of any size, to `depth` [B, 1, H, W].

        In training mode `depth_1`, `depth_2`, ... hold the coarser levels' own, smaller estimates.
        """
        logits = self.decoder(self.encoder(normalise(images)), images.shape[2], self.finest_level)
        output = {"depth": depth_from_logit(upsample(logits[-1], images.shape[-2:]), self.spec.depth_range)}
        if self.training:
            for level, logit in enumerate(reversed(logits[:-1]), start=1):
                output[f"depth_{level}"] = depth_from_logit(logit, self.spec.depth_range)
        return output
