"""Hints: a teacher's features as targets. They tell a student what things are, which depth alone does not."""

import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo.errors import InputError
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.models.bilateral import BilateralDecoder, upsample


class FeatureTap:
    """Catches the encoder's map at about 1/16 size on its way into the decoder."""

    def __init__(self, model: DepthModel) -> None:
        decoders = [module for module in model.modules() if isinstance(module, BilateralDecoder)]
        if not decoders:
            raise InputError(f"Hints need the Bilateral Attention decoder, which {model.name} lacks.")
        level = decoders[0].levels[-1]
        self.channels = level.get_parameter("low.weight").shape[1]
        self._caught: list[Tensor] = []
        level.register_forward_pre_hook(self._catch)

    def _catch(self, level: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._caught[:] = inputs[1:]

    def take(self) -> Tensor:
        """[B, C, h, w], from the last forward pass."""
        return self._caught.pop()


class HintLoss(nn.Module):
    """How far a linear map of the student's features is from the teacher's. It is used only in training."""

    def __init__(self, student: DepthModel, channels: int) -> None:
        super().__init__()
        self.tap = FeatureTap(student)
        self.read_out = nn.Conv2d(self.tap.channels, channels, 1)

    def forward(self, hints: Tensor) -> Tensor:
        """[B]: the mean cosine distance to `hints` [B, C, h, w], or 0 where the hints are zeros."""
        guess = upsample(self.read_out(self.tap.take()).float(), hints.shape[-2:])
        return (1 - F.cosine_similarity(guess, hints)).mean((1, 2)) * hints.flatten(1).any(1)
