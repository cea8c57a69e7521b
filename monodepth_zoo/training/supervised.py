"""Learning from measured depth and dense labels."""

import math

import torch
from torch import Tensor, nn

from monodepth_zoo.geometry.warping import pose_from_vector
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.training.examples import Batch
from monodepth_zoo.training.hints import HintLoss
from monodepth_zoo.training.losses import edge_loss, log_error, masked_mean
from monodepth_zoo.training.recipe import Supervised

MATCHING_WEIGHTS = {"multi": 0.5, "coarse": 0.5, "attention": 0.5}
CONFIDENCE_WEIGHT = 0.05
TURNS_DEGREES, STRETCH = (0.1, 8.0), 0.1  # The range of a disturbed pose's errors.


class SupervisedObjective(nn.Module):
    """Maps a batch to its named losses, each [B], and the predicted depth."""

    def __init__(self, model: DepthModel, settings: Supervised, hint_channels: int = 0) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.hints = HintLoss(model, hint_channels) if settings.hints else None
        for part in getattr(model, "matching_parts", ()) if settings.single_view_only else ():
            model.get_submodule(part).requires_grad_(False)

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        if self.model.multi_view and not self.settings.single_view_only:
            losses, depth = self._fused(batch)
        else:
            output = self.model(batch.images[:, 0])
            depth = output["depth_single" if self.model.multi_view else "depth"] * batch.focal_factor
            losses = self._losses(depth, batch)
        if self.hints:
            losses["hints"] = self.settings.hints * self.hints(batch.hints)
        return losses, depth

    def _fused(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        def total(branch: str, main: bool) -> Tensor:
            return torch.stack([*self._losses(output[f"depth_{branch}"], batch, main).values()]).sum(0)

        poses, present, sound = disturb(batch, self.settings)
        target, *sources = batch.images.unbind(1)
        # The single view is far better on training pictures than on new ones, and would be trusted too much.
        noise = self.settings.single_view_noise * (2 * batch.draws[:, -13:, None, None] - 1)
        single_error = noise[:, :1] + noise[:, 1:].view(-1, 1, 3, 4)
        output = self.model(target, sources, batch.intrinsics, poses, present, single_error)
        losses = self._losses(output["depth"], batch)
        losses["single"] = total("single", main=True)
        for name, weight in MATCHING_WEIGHTS.items():  # Matching is not blamed for poses that were spoiled.
            losses[name] = weight * sound * total(name, main=False)
        losses["confidence"] = CONFIDENCE_WEIGHT * self._confidence_loss(output, batch)
        return losses, output["depth"]

    def _errors(self, depth: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        far = self.model.spec.depth_range[1] * batch.focal_factor
        return log_error(depth, batch.depth, batch.depth_metric, far), log_error(
            depth, batch.dense, batch.dense_metric, far
        )

    def _losses(self, depth: Tensor, batch: Batch, main: bool = True) -> dict[str, Tensor]:
        measured, dense = self._errors(depth, batch)
        losses = {
            "measured": masked_mean(self._size(measured, depth), batch.depth > 0),
            # A mean over all pixels, so that a label of nothing but sky weighs no more than its area.
            "dense": self.settings.dense * self._size(dense, depth).mean((1, 2, 3)),
        }
        if self.settings.shape and main:
            known = batch.depth > 0
            unscaled = measured - masked_mean(measured, known).view(-1, 1, 1, 1)
            losses["shape"] = self.settings.shape * masked_mean(self._size(unscaled, depth), known)
        if self.settings.edges and main:
            losses["edges"] = self.settings.edges * edge_loss(dense, batch.dense > 0)
        return losses

    def _size(self, log_ratio: Tensor, depth: Tensor) -> Tensor:
        if self.settings.error == "metres":
            return (depth * (-log_ratio).expm1()).abs()
        if self.settings.error == "relative":  # Like AbsRel, it minds too far more than too near.
            return log_ratio.abs() + log_ratio.relu().square()
        return log_ratio.abs()

    def _confidence_loss(self, output: dict[str, Tensor], batch: Batch) -> Tensor:
        """The negative log-likelihood of the error, under a Laplace distribution of the predicted size."""
        measured, dense = self._errors(output["depth"].detach(), batch)
        error = measured.where(batch.depth > 0, dense).abs() + 0.005
        return masked_mean(
            error * (-output["log_error"]).exp() + output["log_error"], (batch.depth > 0) | (batch.dense > 0)
        )


def disturb(batch: Batch, settings: Supervised) -> tuple[Tensor, Tensor, Tensor]:
    """Spoil some poses and drop some views, so that a fusion model learns when not to match.

    Returns `source_from_target`, which sources are present [B, S], and which examples are still sound [B].
    """
    poses, count = batch.source_from_target, batch.posed.shape[1]
    fate, size = batch.draws[:, 0], batch.draws[:, 1, None, None]
    draws = batch.draws[:, 2 : 2 + 5 * count].unflatten(1, (count, 5))
    noisy, zeroed = fate < settings.noisy_poses, fate > 1 - settings.identity_poses
    angle = math.radians(TURNS_DEGREES[0]) * (TURNS_DEGREES[1] / TURNS_DEGREES[0]) ** size
    turn = torch.nn.functional.normalize(draws[..., :3] - 0.5, dim=-1) * angle
    with torch.autocast(poses.device.type, enabled=False):
        spoiled = (
            pose_from_vector(torch.cat([turn, torch.zeros_like(turn)], dim=-1).flatten(0, 1)).view_as(poses)
            @ poses
        )
    spoiled[..., :3, 3] *= 1 + STRETCH * size * (2 * draws[..., 3:4] - 1)
    poses = spoiled.where(noisy.view(-1, 1, 1, 1), poses)
    poses = torch.eye(4, device=poses.device).where(zeroed.view(-1, 1, 1, 1), poses)
    present = batch.posed & (draws[..., 4] >= settings.missing_views)
    return poses, present, ~noisy & ~zeroed & present.any(1)
