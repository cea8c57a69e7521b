"""DINOv2, through timm, under the Bilateral Attention decoder."""

from collections.abc import Iterable, Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo.errors import unknown_name
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models.base import whole_numbers
from monodepth_zoo.models.bilateral import BilateralModel, upsample
from monodepth_zoo.registry import register_model
from monodepth_zoo.weights.manifest import Backbone

PATCH, BLOCKS, TAPS = 14, 12, (2, 5, 8, 11)
UPDATE_SCALE = 0.2  # Updates that learn as fast as the decoder undo what pretraining taught.
LINEARS = {"qkv": (1, 3), "proj": (1, 1), "fc1": (1, 4), "fc2": (4, 1)}  # In and out, in the trunk's widths.
TRUNKS = {
    "small": Backbone(
        repo="timm/vit_small_patch14_dinov2.lvd142m",
        revision="4610ca143709d58a633b6397a74412c2c3842454",
        sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
        prefix="encoder.trunk.vit.",
    ),
    "base": Backbone(
        repo="timm/vit_base_patch14_dinov2.lvd142m",
        revision="4685c99dabffe5affac90bd99dbffd25801ae58d",
        sha256="55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
        prefix="encoder.trunk.vit.",
    ),
}


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16:  # PyTorch's fused CPU kernel computes at fp32's speed.
        return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


def _run_block(block: Any, x: Tensor, updates: Any) -> Tensor:
    """One of timm's blocks, with a `LowRank` update to each of its linear layers if `updates` has them."""

    def linear(part: Any, name: str, x: Tensor) -> Tensor:
        return updates[name](getattr(part, name), x) if updates else getattr(part, name)(x)

    qkv = linear(block.attn, "qkv", block.norm1(x)).unflatten(2, (3, block.attn.num_heads, -1))
    attended = _attend(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
    x = x + block.ls1(linear(block.attn, "proj", attended))
    return x + block.ls2(linear(block.mlp, "fc2", F.gelu(linear(block.mlp, "fc1", block.norm2(x)))))


class Trunk(nn.Module):
    """The frozen transformer."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.vit: Any = timm.create_model(backbone.repo.removeprefix("timm/"), pretrained=False)
        self.requires_grad_(False)

    def forward(self, images: Tensor, adapters: Iterable[nn.Module]) -> Tensor:
        """Normalised tokens of four blocks, [B, 4 × width, H/14, W/14]. `adapters` update the last blocks."""
        vit, updates = self.vit, list(adapters)
        rows, columns = (max(1, round(side / PATCH)) for side in images.shape[-2:])
        patches = vit.patch_embed.proj(upsample(images, (rows * PATCH, columns * PATCH)))
        grid = vit.pos_embed[:, 1:].unflatten(1, vit.patch_embed.grid_size).permute(0, 3, 1, 2)
        patches = patches + F.interpolate(grid, (rows, columns), mode="bicubic")
        summary = (vit.cls_token + vit.pos_embed[:, :1]).expand(images.shape[0], -1, -1)
        x = torch.cat([summary, patches.flatten(2).transpose(1, 2)], dim=1)
        taps = []
        for index, update in enumerate([*[None] * (BLOCKS - len(updates)), *updates]):
            x = _run_block(vit.blocks[index], x, update)
            if index in TAPS:
                taps.append(F.layer_norm(x[:, 1:], x.shape[2:]))
        return torch.cat(taps, dim=2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


class LowRank(nn.Module):
    """A learned, low-rank change to a frozen linear layer. It starts at zero."""

    def __init__(self, width_in: int, width_out: int, rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width_in, rank, bias=False), nn.Linear(rank, width_out, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, layer: nn.Linear, x: Tensor) -> Tensor:
        return layer(x) + self.up(UPDATE_SCALE * self.down(x))


class Dinov2Encoder(nn.Module):
    """A pyramid at 1/2, 1/4, 1/7, 1/14 and 1/28. Convolutions supply the edges that patches lack."""

    channels = (8, 24, 48, 192, 192)

    def __init__(self, backbone: Backbone, adapted_blocks: int, rank: int) -> None:
        super().__init__()
        half, quarter, seventh, patch, _ = self.channels
        self.trunk = Trunk(backbone)
        width = self.trunk.vit.embed_dim
        self.adapters = nn.ModuleList(
            nn.ModuleDict({name: LowRank(a * width, b * width, rank) for name, (a, b) in LINEARS.items()})
            for _ in range(adapted_blocks)
        )
        self.to_half = nn.Conv2d(3, half, 4, stride=2, padding=1)
        self.to_quarter = nn.Conv2d(half, quarter, 4, stride=2, padding=1)
        self.to_seventh = nn.Conv2d(2 * width, 4 * seventh, 1)
        self.to_patch = nn.Conv2d(len(TAPS) * width, patch, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        tokens = self.trunk(images, self.adapters)
        width = self.trunk.vit.embed_dim
        half = F.relu(self.to_half(images))
        quarter = F.relu(self.to_quarter(half))
        seventh = F.pixel_shuffle(self.to_seventh(tokens.narrow(1, width, 2 * width)), 2)
        patch = F.gelu(self.to_patch(tokens))
        return [half, quarter, seventh, patch, F.avg_pool2d(patch, 2, ceil_mode=True)]


def _build(
    spec: ModelSpec, decoder_widths: Sequence[int], adapted_blocks: int, rank: int, trunk: str
) -> BilateralModel:
    if trunk not in tuple(TRUNKS):
        raise unknown_name("trunk", str(trunk), TRUNKS)
    encoder = Dinov2Encoder(
        TRUNKS[trunk],
        *whole_numbers("adapted_blocks", [adapted_blocks], 1, BLOCKS - 1, smallest=0),
        *whole_numbers("rank", [rank], 1, 384),
    )
    widths = whole_numbers("decoder_widths", decoder_widths, 5, 1024)
    model = BilateralModel(encoder, encoder.channels, widths, spec)
    model.backbone = TRUNKS[trunk]
    return model


DECODER_WIDTHS = (8, 24, 48, 96, 128)


@register_model
def dinov2_bilateral_kitti(
    decoder_widths: Sequence[int] = DECODER_WIDTHS,
    adapted_blocks: int = 4,
    rank: int = 16,
    trunk: str = "small",
) -> BilateralModel:
    """`decoder_widths` run from the finest level. The last `adapted_blocks` get updates of `rank`.

    `trunk` is DINOv2's size. "base" costs four times as much, and serves as a teacher.
    """
    spec = ModelSpec(input_size=(196, 644), size_multiple=PATCH, focal_px=375.0)
    return _build(spec, decoder_widths, adapted_blocks, rank, trunk)


@register_model
def dinov2_bilateral_general(
    decoder_widths: Sequence[int] = DECODER_WIDTHS,
    adapted_blocks: int = 4,
    rank: int = 16,
    trunk: str = "small",
) -> BilateralModel:
    """The same network for any photo. Its depth is right up to scale."""
    spec = ModelSpec(input_size=(196, 644), size_multiple=PATCH, focal_px=375.0, metric=False)
    return _build(spec, decoder_widths, adapted_blocks, rank, trunk)
