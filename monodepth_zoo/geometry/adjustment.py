"""Photometric bundle adjustment of a few views, which mends the small errors of odometry before matching.

Each patch of the target has an unknown factor on its depth, shared by all sources. A wrong depth is thus
taken up by that factor, and does not bend the poses.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from monodepth_zoo.geometry.alignment import motion_jacobian
from monodepth_zoo.geometry.warping import pose_from_vector, projection, scaled_intrinsics, warp

# How far the pictures are shrunk, and the Gauss-Newton steps there.
LEVELS = ((16, 2), (8, 2), (4, 3), (2, 1))
PATCH = 8
NOISE = 0.03  # A difference in brightness well past this counts as an outlier.
# How far each unknown is expected to be off: in log depth, in radians, and as a share of the distance moved.
DEPTH_SPREAD, TURN_SPREAD, SHIFT_SPREAD = 0.2, 0.01, 0.025


@torch.no_grad()
def adjusted_poses(
    target: Tensor, sources: Sequence[Tensor], depth: Tensor, intrinsics: Tensor, source_from_target: Tensor
) -> Tensor:
    """A better `source_from_target` [B, S, 4, 4]. Pictures cannot tell scale, so the total distance is kept.

    Pictures are [B, 3, H, W], `depth` [B, 1, h, w] is a guess at the target's, and `intrinsics` is
    [B, 1 + S, 3, 3]. A source whose matrix is all zeros is ignored.
    """
    with torch.autocast(depth.device.type, enabled=False):
        poses, given = source_from_target, _shifts(source_from_target)
        greys = [image.to(depth.dtype).mean(1, keepdim=True) for image in (target, *sources)]
        offsets = torch.zeros_like(depth[..., :1, :1])
        for shrink, steps in LEVELS:
            if min(side for grey in greys for side in grey.shape[2:]) < 4 * shrink:
                continue
            level = _Level(greys, depth, intrinsics, shrink)
            offsets = F.interpolate(offsets, [-(-side // PATCH) for side in level.target.shape[2:]])
            for _ in range(steps):
                poses, offsets = level.step(poses, offsets, given)
        before, after = (shifts.norm(dim=2).sum(1) for shifts in (given, _shifts(poses)))
        poses = poses.clone()
        poses[..., :3, 3] *= (before / after.clamp(min=1e-9))[:, None, None]
        return poses


def _shifts(poses: Tensor) -> Tensor:
    """[B, S, 3]: the translations, along the target's axes."""
    return (poses[..., :3, :3] * poses[..., :3, 3:]).sum(2)


def _detail(grey: Tensor) -> Tensor:
    """A picture less its blur, which a change of exposure hardly touches."""
    blur = F.avg_pool2d(F.avg_pool2d(F.pad(grey, (3, 3, 3, 3), "replicate"), (1, 7), 1), (7, 1), 1)
    return grey - blur


def _patch_sums(values: Tensor) -> Tensor:
    """[B, C, patches]."""
    return F.avg_pool2d(values, PATCH, ceil_mode=True, divisor_override=1).flatten(2)


class _Level:
    """The views at one size."""

    def __init__(self, greys: Sequence[Tensor], depth: Tensor, intrinsics: Tensor, shrink: int) -> None:
        self.target, *self.sources = (_detail(F.avg_pool2d(grey, shrink)) for grey in greys)
        self.depth = F.interpolate(depth, self.target.shape[2:], mode="bilinear")
        self.intrinsics = scaled_intrinsics(intrinsics, 1 / shrink, 1 / shrink)
        self.per_turn, self.per_shift = motion_jacobian(self.target[:, 0], self.intrinsics[:, 0]).split(3, 1)

    def step(self, poses: Tensor, offsets: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        """New poses, and new offsets [B, 1, rows, columns] of each patch's log inverse depth.

        `given` [B, S, 3] holds the translations that the poses began with, which they are drawn back to.
        """
        height, width = self.target.shape[2:]
        depth = self.depth * F.interpolate((-offsets).exp(), scale_factor=PATCH)[..., :height, :width]
        per_pose, shifts = torch.cat([self.per_turn, self.per_shift / depth], dim=1), _shifts(poses)
        to_sources = projection(self.intrinsics[:, :1], self.intrinsics[:, 1:], poses)

        # The normal equations: a block for each pose, a number for each patch, and what couples the two.
        blocks, slopes, couplings = [], [], []
        stiffness = torch.full_like(offsets, DEPTH_SPREAD**-2).flatten(2)
        pull = stiffness * offsets.flatten(2)
        for index, source in enumerate(self.sources):
            drawn, seen = warp(source, depth, to_sources[:, index])
            residual = drawn - self.target
            weighted = per_pose * (seen / (NOISE**2 + residual**2))
            # Coming nearer looks like a longer move of the camera.
            per_offset = (per_pose[:, 3:] * shifts[:, index, :, None, None]).sum(1, keepdim=True)
            coupling, slope = _patch_sums(weighted * per_offset), _patch_sums(weighted * residual)
            stiffness = stiffness + shifts[:, index, None] @ coupling[:, 3:]
            pull = pull + shifts[:, index, None] @ slope[:, 3:]
            blocks.append(weighted.flatten(2) @ per_pose.flatten(2).mT)
            slopes.append(slope.sum(2))
            couplings.append(coupling)

        reach = SHIFT_SPREAD * given.norm(dim=2, keepdim=True).expand_as(shifts) + 1e-4
        prior = torch.cat([torch.full_like(reach, TURN_SPREAD), reach], dim=2).flatten(1) ** -2
        strayed = F.pad(shifts - given, (3, 0)).flatten(1)
        hessian = torch.diag_embed(torch.stack(blocks, dim=3), dim1=1, dim2=3).flatten(3).flatten(1, 2)
        coupling = torch.cat(couplings, dim=1)
        # The patches are eliminated first, which leaves six unknowns for each source.
        hessian = hessian + torch.diag_embed(prior) - (coupling / stiffness) @ coupling.mT
        slope = torch.cat(slopes, dim=1) + prior * strayed - (coupling * pull / stiffness).sum(2)
        change = -torch.linalg.solve_ex(hessian, slope).result.nan_to_num(0, 0, 0)
        moved = ((pull + change[:, None] @ coupling) / stiffness).clamp(-DEPTH_SPREAD, DEPTH_SPREAD)
        poses = poses @ pose_from_vector(change.reshape(-1, 6)).view_as(poses)
        return poses, offsets - moved.view_as(offsets)
