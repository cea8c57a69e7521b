"""Learning from measured depth and dense labels."""

from torch import Tensor, nn

from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.training.examples import Batch
from monodepth_zoo.training.losses import edge_loss, log_error, masked_mean
from monodepth_zoo.training.recipe import Supervised


class SupervisedObjective(nn.Module):
    """Maps a batch to its named losses, each [B], and the predicted depth."""

    def __init__(self, model: DepthModel, settings: Supervised) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        depth = self.model(batch.images[:, 0])["depth"] * batch.focal_factor
        return self._losses(depth, batch), depth

    def _losses(self, depth: Tensor, batch: Batch) -> dict[str, Tensor]:
        far = self.model.spec.depth_range[1] * batch.focal_factor
        measured = log_error(depth, batch.depth, batch.depth_metric, far)
        dense = log_error(depth, batch.dense, batch.dense_metric, far)
        losses = {
            "measured": masked_mean(self._size(measured, depth), batch.depth > 0),
            # A mean over all pixels, so that a label of nothing but sky weighs no more than its area.
            "dense": self.settings.dense * self._size(dense, depth).mean((1, 2, 3)),
        }
        if self.settings.edges:
            losses["edges"] = self.settings.edges * edge_loss(dense, batch.dense > 0)
        return losses

    def _size(self, log_ratio: Tensor, depth: Tensor) -> Tensor:
        return log_ratio.abs() if self.settings.error == "log" else (depth * (-log_ratio).expm1()).abs()
