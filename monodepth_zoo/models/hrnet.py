"""HRNet-18, through timm, under the Bilateral Attention decoder."""

from collections.abc import Sequence

import timm
from torch import Tensor, nn

from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models.base import whole_numbers
from monodepth_zoo.models.bilateral import BilateralModel, upsample
from monodepth_zoo.registry import register_model
from monodepth_zoo.weights.manifest import Backbone

STRIDE = 32
HRNET_18 = Backbone(
    repo="timm/hrnet_w18.ms_aug_in1k",
    revision="7e2c5583769f54514fd87e3ba9de408e33eaba0f",
    sha256="f9e3c451448c037d4dd549c96f3013d2926b492f69f27c74bbcc909e053e677c",
    prefix="encoder.hrnet.",
)


class HrnetEncoder(nn.Module):
    """The stem at 1/2, and the four branches from 1/4 to 1/32."""

    channels = (64, 18, 36, 72, 144)

    def __init__(self) -> None:
        super().__init__()
        self.hrnet = timm.create_model(
            "hrnet_w18.ms_aug_in1k", pretrained=False, features_only=True, feature_location=""
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.hrnet(
            upsample(images, [max(1, round(side / STRIDE)) * STRIDE for side in images.shape[-2:]])
        )


@register_model
def hrnet18_bilateral_kitti(decoder_widths: Sequence[int] = (16, 32, 64, 96, 128)) -> BilateralModel:
    """`decoder_widths` run from the finest level to the coarsest."""
    widths = whole_numbers("decoder_widths", decoder_widths, 5, 1024)
    model = BilateralModel(HrnetEncoder(), HrnetEncoder.channels, widths, ModelSpec(size_multiple=STRIDE))
    model.backbone = HRNET_18
    return model
