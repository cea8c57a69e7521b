"""DINOv2-Small, through timm, under the Bilateral Attention decoder."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models.base import whole_numbers
from monodepth_zoo.models.bilateral import BilateralModel, upsample
from monodepth_zoo.registry import register_model
from monodepth_zoo.weights.manifest import Backbone

PATCH, WIDTH, TAPS = 14, 384, (2, 5, 8, 11)
DINOV2_SMALL = Backbone(
    repo="timm/vit_small_patch14_dinov2.lvd142m",
    revision="4610ca143709d58a633b6397a74412c2c3842454",
    sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    prefix="encoder.trunk.vit.",
)


class Trunk(nn.Module):
    """The frozen transformer: images to the normalised tokens of four blocks, [B, 4 × 384, H/14, W/14]."""

    def __init__(self) -> None:
        super().__init__()
        self.vit: Any = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=False)
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        vit = self.vit
        rows, columns = (max(1, round(side / PATCH)) for side in images.shape[-2:])
        patches = vit.patch_embed.proj(upsample(images, (rows * PATCH, columns * PATCH)))
        grid = vit.pos_embed[:, 1:].unflatten(1, vit.patch_embed.grid_size).permute(0, 3, 1, 2)
        patches = patches + F.interpolate(grid, (rows, columns), mode="bicubic")
        summary = (vit.cls_token + vit.pos_embed[:, :1]).expand(images.shape[0], -1, -1)
        x = torch.cat([summary, patches.flatten(2).transpose(1, 2)], dim=1)
        taps = []
        for index, block in enumerate(vit.blocks):
            x = block(x)
            if index in TAPS:
                taps.append(F.layer_norm(x[:, 1:], (WIDTH,)))
        return torch.cat(taps, dim=2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


class Dinov2Encoder(nn.Module):
    """A pyramid at 1/2, 1/4, 1/7, 1/14 and 1/28. Convolutions supply the edges that patches lack."""

    channels = (8, 24, 48, 192, 192)

    def __init__(self) -> None:
        super().__init__()
        half, quarter, seventh, patch, _ = self.channels
        self.trunk = Trunk()
        self.to_half = nn.Conv2d(3, half, 4, stride=2, padding=1)
        self.to_quarter = nn.Conv2d(half, quarter, 4, stride=2, padding=1)
        self.to_seventh = nn.Conv2d(WIDTH, 4 * seventh, 1)
        self.to_patch = nn.Conv2d(len(TAPS) * WIDTH, patch, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        tokens = self.trunk(images)
        half = F.relu(self.to_half(images))
        quarter = F.relu(self.to_quarter(half))
        seventh = F.pixel_shuffle(self.to_seventh(tokens[:, :WIDTH]), 2)
        patch = F.gelu(self.to_patch(tokens))
        return [half, quarter, seventh, patch, F.avg_pool2d(patch, 2, ceil_mode=True)]


@register_model
def dinov2_bilateral_kitti(decoder_widths: Sequence[int] = (8, 24, 48, 96, 128)) -> BilateralModel:
    """`decoder_widths` run from the finest level to the coarsest."""
    widths = whole_numbers("decoder_widths", decoder_widths, 5, 1024)
    spec = ModelSpec(input_size=(196, 644), size_multiple=PATCH, focal_px=375.0)
    model = BilateralModel(Dinov2Encoder(), Dinov2Encoder.channels, widths, spec)
    model.backbone = DINOV2_SMALL
    return model
