"""The Internal Fusion Transformer: six stages of Swin blocks that show the decoder all their insides."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monodepth_zoo import ops
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models.base import whole_numbers
from monodepth_zoo.models.bilateral import BilateralModel
from monodepth_zoo.ops.pixelwise import mlp
from monodepth_zoo.registry import register_model

WINDOW, MAX_HEAD_WIDTH, STAGES = 7, 32, 6
FIRST_NORMED_MERGE = 3  # Normalising the few channels of the earlier stages would discard brightness.


def _offset_index() -> Tensor:
    """[49 × 49]: for each pair of positions in a window, which of the 13×13 offsets lies between them."""
    position = torch.arange(WINDOW * WINDOW, device="cpu")
    code = position // WINDOW * (2 * WINDOW - 1) + position % WINDOW
    return (code[:, None] - code + 2 * WINDOW * (WINDOW - 1)).flatten()


class Block(nn.Module):
    """A pre-norm Swin block on [B, H, W, C]. It starts as the identity."""

    offset_index: Tensor

    def __init__(self, width: int, heads: int, hidden: int, shifted: bool) -> None:
        super().__init__()
        self.heads, self.shift = heads, WINDOW // 2 * shifted
        inner = heads * min(width, MAX_HEAD_WIDTH)
        self.norm1, self.qkv, self.proj = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * inner),
            nn.Linear(inner, width),
        )
        self.norm2, self.fc1, self.fc2 = (
            nn.LayerNorm(width),
            nn.Linear(width, hidden),
            nn.Linear(hidden, width),
        )
        self.offset_bias = nn.Parameter(torch.zeros(heads, (2 * WINDOW - 1) ** 2))
        self.register_buffer("offset_index", _offset_index(), persistent=False)
        for parameter in (*self.proj.parameters(), *self.fc2.parameters()):
            nn.init.zeros_(parameter)

    def attend(self, qkv: Tensor) -> Tensor:
        bias = self.offset_bias.index_select(1, self.offset_index).unflatten(1, (WINDOW * WINDOW, -1))
        return ops.window_attention(qkv.unflatten(-1, (3, self.heads, -1)), bias, WINDOW, self.shift)

    def forward(self, x: Tensor) -> Tensor:
        x = mlp(self.attend(mlp(x, self.qkv, norm=self.norm1)), self.proj, residual=x)
        return mlp(x, self.fc1, self.fc2, norm=self.norm2, residual=x)


class Merge(nn.Module):
    """Halves a map [B, H, W, C] by joining 2×2 pixels. An odd side repeats its last row or column."""

    def __init__(self, width_in: int, width_out: int, normed: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width_in) if normed else nn.Identity()
        self.linear = nn.Linear(4 * width_in, width_out)

    def gather(self, x: Tensor) -> Tensor:
        if x.shape[1] % 2:
            x = torch.cat([x, x[:, -1:]], dim=1)
        if x.shape[2] % 2:
            x = torch.cat([x, x[:, :, -1:]], dim=2)
        return self.norm(x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3))

    def forward(self, x: Tensor) -> Tensor:
        return mlp(self.gather(x), self.linear)


class InternalFusionEncoder(nn.Module):
    """A pyramid from full size to 1/32. Each map is a stage's input and every block's output, joined."""

    def __init__(
        self, widths: Sequence[int], depths: Sequence[int], heads: Sequence[int], mlp_ratio: int
    ) -> None:
        super().__init__()
        self.channels = [width * (depth + 1) for width, depth in zip(widths, depths, strict=True)]
        self.entries = nn.ModuleList([nn.Linear(3, widths[0])])
        self.entries.extend(
            Merge(widths[i - 1], widths[i], i >= FIRST_NORMED_MERGE) for i in range(1, STAGES)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(*(Block(width, count, mlp_ratio * width, index % 2 == 1) for index in range(depth)))
            for width, depth, count in zip(widths, depths, heads, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x, pyramid = images.permute(0, 2, 3, 1), []
        for entry, stage in zip(self.entries, self.stages, strict=True):
            outputs = [x := entry(x)]
            for block in stage.children():
                outputs.append(x := block(x))
            pyramid.append(torch.cat(outputs, dim=-1).permute(0, 3, 1, 2))
        return pyramid


@register_model
def ift_bilateral_kitti(
    widths: Sequence[int] = (4, 16, 48, 96, 192, 288),
    depths: Sequence[int] = (2, 2, 2, 2, 6, 2),
    heads: Sequence[int] = (1, 1, 1, 2, 4, 8),
    mlp_ratio: int = 2,
    decoder_widths: Sequence[int] = (4, 8, 24, 48, 96, 128),
) -> BilateralModel:
    """Each list has one number per stage, from full size to 1/32. A head is at most 32 channels wide."""
    encoder = InternalFusionEncoder(
        whole_numbers("widths", widths, STAGES, 2048),
        whole_numbers("depths", depths, STAGES, 32, smallest=0),
        whole_numbers("heads", heads, STAGES, 64),
        whole_numbers("mlp_ratio", [mlp_ratio], 1, 8)[0],
    )
    decoder_widths = whole_numbers("decoder_widths", decoder_widths, STAGES, 1024)
    return BilateralModel(encoder, encoder.channels, decoder_widths, ModelSpec())
