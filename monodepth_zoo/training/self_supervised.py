"""Learning from video or stereo alone: depth is right if it lets one view be drawn from another."""

import math
from collections.abc import Sequence

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo.geometry.alignment import missing_turn
from monodepth_zoo.geometry.warping import pose_from_vector, projection, warp
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.models.bilateral import normalise, upsample
from monodepth_zoo.training import distillation
from monodepth_zoo.training.examples import Batch
from monodepth_zoo.training.losses import log_error, masked_mean, photometric_error, smoothness
from monodepth_zoo.training.recipe import SelfSupervised


class PoseNetwork(nn.Module):
    """A ResNet-18 that reads the camera's motion from two frames. It is used only in training."""

    def __init__(self, pretrained: bool, typical_depth: float) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            "resnet18.a1_in1k", pretrained=pretrained, in_chans=6, features_only=True, out_indices=[4]
        )
        self.head = nn.Sequential(
            nn.Conv2d(512, 256, 1),
            nn.ReLU(),
            nn.Conv2d(256, 256, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(256, 6, 1),
        )
        # Monodepth2 scales by 0.01 where depth starts near 0.2. Translation keeps that ratio to depth.
        self.units = [0.01] * 3 + [0.05 * typical_depth] * 3

    def forward(self, earlier: Tensor, later: Tensor) -> Tensor:
        """`later_from_earlier` [B, 4, 4]."""
        vector = (
            self.head(self.encoder(torch.cat([normalise(earlier), normalise(later)], dim=1))[0])
            .float()
            .mean((2, 3))
        )
        with torch.autocast(vector.device.type, enabled=False):
            return pose_from_vector(vector * vector.new_tensor(self.units))


class SelfSupervisedObjective(nn.Module):
    """Maps a batch to its named losses, each [B], and the predicted depth.

    `unposed` holds the frame offset of each source whose pose is estimated, by its place among them.
    """

    def __init__(self, model: DepthModel, settings: SelfSupervised, unposed: dict[int, int]) -> None:
        super().__init__()
        self.model, self.settings, self.unposed = model, settings, unposed
        if unposed:
            self.pose = PoseNetwork(settings.pose_pretrained, math.sqrt(math.prod(model.spec.depth_range)))

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        settings, images = self.settings, batch.images[:, 0]
        weights = {name: getattr(settings, name) for name in ("crop_resize", "crop_shuffle", "mirror")}
        weights = {name: weight for name, weight in weights.items() if weight and settings.distillation}
        copies = [
            getattr(distillation, name)(images, draws)
            for name, draws in zip(weights, batch.draws.split(3, 1), strict=False)
        ]
        output = self.model(torch.cat([images, *(altered for altered, _ in copies)]))
        depth, *altered_depths = output["depth"].split(len(images))
        poses = self._poses(batch, depth * batch.focal_factor)

        with torch.autocast(images.device.type, enabled=False):
            target, *sources = batch.plain_images.unbind(1)
            to_sources = projection(batch.intrinsics[:, :1], batch.intrinsics[:, 1:], poses).unbind(1)
            # Pixels that match better unwarped move with the camera, or the camera stands still.
            unwarped = torch.stack(
                [photometric_error(source, target, settings.ssim) for source in sources]
            ).amin(0)

            def reprojection(depth: Tensor) -> Tensor:
                return reprojection_error(
                    depth * batch.focal_factor, target, sources, to_sources, unwarped, settings.ssim
                )

            levels = [
                depth,
                *(
                    output[key][: len(images)]
                    for k in range(1, settings.scales)
                    if (key := f"depth_{k}") in output
                ),
            ]
            photometric = [
                reprojection(upsample(level, target.shape[-2:])).mean((1, 2, 3)) for level in levels
            ]
            smooth = [
                smoothness(level, F.adaptive_avg_pool2d(target, level.shape[-2:])) / 2**k
                for k, level in enumerate(levels)
            ]
            losses = {
                "photometric": torch.stack(photometric).mean(0),
                "smoothness": settings.smoothness * torch.stack(smooth).mean(0),
            }
            if settings.anchor:
                far = self.model.spec.depth_range[1] * batch.focal_factor
                drift = log_error(depth * batch.focal_factor, batch.dense, batch.dense_metric, far)
                losses["anchor"] = settings.anchor * drift.square().mean((1, 2, 3))
            for (name, weight), (_, undo), altered in zip(
                weights.items(), copies, altered_depths, strict=True
            ):
                restored, covered = undo(altered)
                gap = (restored.log() - depth.detach().log()) ** 2
                losses[name] = masked_mean(
                    reprojection(restored) + settings.distillation * weight * gap, covered
                )
        return losses, depth * batch.focal_factor

    def _poses(self, batch: Batch, depth: Tensor) -> Tensor:
        if not self.unposed:
            return batch.source_from_target
        views = F.avg_pool3d(batch.images, (1, self.settings.pose_shrink, self.settings.pose_shrink)).unbind(
            1
        )
        # The network always sees a pair in the order of time.
        pairs = [
            (views[0], views[1 + index])[:: 1 if offset > 0 else -1] for index, offset in self.unposed.items()
        ]
        estimates = self.pose(*map(torch.cat, zip(*pairs, strict=True))).split(len(batch.images))
        poses = list(batch.source_from_target.unbind(1))
        for (index, offset), estimate in zip(self.unposed.items(), estimates, strict=True):
            estimate = estimate if offset > 0 else torch.linalg.inv(estimate)
            if steps := self.settings.alignment_steps:
                pair, cameras = batch.plain_images[:, [0, 1 + index]], batch.intrinsics[:, [0, 1 + index]]
                with torch.autocast(depth.device.type, enabled=False):
                    estimate = estimate @ missing_turn(
                        pair[:, 0], pair[:, 1], depth, cameras, estimate, steps
                    )
            poses[index] = poses[index].where(batch.posed[:, index, None, None], estimate)
        return torch.stack(poses, dim=1)


def reprojection_error(
    depth: Tensor,
    target: Tensor,
    sources: Sequence[Tensor],
    to_sources: Sequence[Tensor],
    unwarped: Tensor,
    ssim: float,
) -> Tensor:
    """[B, 1, H, W]: each pixel's least error among the warped sources that see it, and `unwarped`."""
    least = unwarped
    for source, to_source in zip(sources, to_sources, strict=True):
        warped, seen = warp(source, depth, to_source)
        error = photometric_error(warped, target, ssim)
        least = error.where(seen & (error <= least), least)
    return least
