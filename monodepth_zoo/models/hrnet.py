"""HRNet-18, through timm, under the Bilateral Attention decoder."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn

from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models.base import whole_numbers
from monodepth_zoo.models.bilateral import BilateralModel, upsample
from monodepth_zoo.registry import register_model
from monodepth_zoo.weights.manifest import Backbone

STRIDE, UPDATE_SCALE, NARROWEST_ADAPTED = 32, 0.5, 36
HRNET_18 = Backbone(
    repo="timm/hrnet_w18.ms_aug_in1k",
    revision="7e2c5583769f54514fd87e3ba9de408e33eaba0f",
    sha256="f9e3c451448c037d4dd549c96f3013d2926b492f69f27c74bbcc909e053e677c",
    prefix="encoder.hrnet.",
)


class AdaptedConv(nn.Conv2d):
    """A frozen convolution with a learned, low-rank change to its weights. The change starts at zero."""

    def __init__(self, frozen: nn.Conv2d, rank: int) -> None:
        super().__init__(frozen.in_channels, frozen.out_channels, 3, frozen.stride[0], 1, bias=False)
        self.weight.requires_grad_(False)
        self.down = nn.Linear(9 * self.in_channels, rank, bias=False)
        self.up = nn.Linear(rank, self.out_channels, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, input: Tensor) -> Tensor:
        weight = torch.addmm(self.weight.flatten(1), self.up.weight, self.down.weight, alpha=UPDATE_SCALE)
        return self._conv_forward(input, weight.view_as(self.weight), None)


class HrnetEncoder(nn.Module):
    """The stem at 1/2, and the four branches from 1/4 to 1/32."""

    channels = (64, 18, 36, 72, 144)

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.hrnet = timm.create_model(
            "hrnet_w18.ms_aug_in1k", pretrained=False, features_only=True, feature_location=""
        )
        if rank:
            self.hrnet.requires_grad_(False)
            for name, module in list(self.hrnet.named_modules()):
                late = name.startswith(("stage3", "stage4")) and isinstance(module, nn.Conv2d)
                if late and module.kernel_size == (3, 3) and module.out_channels >= NARROWEST_ADAPTED:
                    self.hrnet.set_submodule(name, AdaptedConv(module, rank))

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.hrnet(
            upsample(images, [max(1, round(side / STRIDE)) * STRIDE for side in images.shape[-2:]])
        )


@register_model
def hrnet18_bilateral_kitti(
    decoder_widths: Sequence[int] = (16, 32, 64, 96, 128), rank: int = 0
) -> BilateralModel:
    """`decoder_widths` run from the finest level to the coarsest.

    With a `rank`, the backbone is frozen, and its last two stages get updates of that rank.
    """
    widths = whole_numbers("decoder_widths", decoder_widths, 5, 1024)
    encoder = HrnetEncoder(*whole_numbers("rank", [rank], 1, NARROWEST_ADAPTED, smallest=0))
    model = BilateralModel(encoder, encoder.channels, widths, ModelSpec(size_multiple=STRIDE))
    model.backbone = HRNET_18
    return model
