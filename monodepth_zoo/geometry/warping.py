"""Differentiable view synthesis."""

import torch
import torch.nn.functional as F
from torch import Tensor


def projection(target_intrinsics: Tensor, source_intrinsics: Tensor, source_from_target: Tensor) -> Tensor:
    """[..., 3, 4]: maps a target pixel's (u·d, v·d, d, 1) to its homogeneous position in the source."""
    with torch.autocast(source_from_target.device.type, enabled=False):
        rotation, translation = (source_intrinsics @ source_from_target[..., :3, :]).split([3, 1], dim=-1)
        return torch.cat([rotation @ torch.linalg.inv(target_intrinsics), translation], dim=-1)


def scaled_intrinsics(intrinsics: Tensor, down: float, across: float) -> Tensor:
    """Intrinsics [..., 3, 3] of a map whose height and width are scaled by these factors."""
    scaling = intrinsics.new_tensor([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    with torch.autocast(intrinsics.device.type, enabled=False):
        return scaling @ intrinsics


def _rays_times_depth(depth: Tensor, to_sources: Tensor) -> Tensor:
    """[B, S, 3, H, W]: where target pixels land in each source, homogeneous, before its translation."""
    rows = torch.arange(depth.shape[2], device=depth.device).view(-1, 1)
    columns = torch.arange(depth.shape[3], device=depth.device)
    per_column, per_row, constant, _ = to_sources[..., None, None].unbind(3)
    return (per_column * columns + per_row * rows + constant) * depth[:, None]


def parallax(depth: Tensor, to_sources: Tensor) -> Tensor:
    """[B, S, H, W]: source pixels that a match moves per unit of log depth. Zero without translation."""
    offset = to_sources[..., 3, None, None]
    point = _rays_times_depth(depth, to_sources) + offset
    z = point[:, :, 2:].clamp(min=1e-2)
    dx, dy = ((point[:, :, :2] / z * offset[:, :, 2:] - offset[:, :, :2]) / z).unbind(2)
    return torch.hypot(dx, dy).clamp(max=100).where(point[:, :, 2] > 1e-2, 0)


def warp(source: Tensor, depth: Tensor, to_source: Tensor) -> tuple[Tensor, Tensor]:
    """Draw `source` [B, C, h, w] as the target camera would see it.

    `depth` [B, 1, H, W] is the target's and `to_source` [B, 3, 4] comes from `projection`. Returns the
    picture [B, C, H, W] and a mask [B, 1, H, W] of the pixels that land inside the source, in front of it.
    """
    x, y, z = (_rays_times_depth(depth, to_source[:, None]) + to_source[:, None, :, 3, None, None])[
        :, 0
    ].unbind(1)
    front = z.clamp(min=1e-4)
    grid = torch.stack(
        [(2 * x / front + 1) / source.shape[3] - 1, (2 * y / front + 1) / source.shape[2] - 1], -1
    )
    seen = (grid.abs() <= 1).all(-1) & (z > 1e-4)
    return F.grid_sample(source, grid.nan_to_num(), padding_mode="border", align_corners=False), seen[:, None]


def pose_from_vector(vector: Tensor) -> Tensor:
    """Rigid transforms [B, 4, 4] from [B, 6]: an axis times an angle, then a translation."""
    x, y, z, zero = *vector[:, :3].unbind(1), torch.zeros_like(vector[:, 0])
    rotation = torch.matrix_exp(torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], 1).view(-1, 3, 3))
    last_row = vector.new_tensor([0, 0, 0, 1]).expand(len(vector), 1, 4)
    return torch.cat([torch.cat([rotation, vector[:, 3:, None]], 2), last_row], 1)
