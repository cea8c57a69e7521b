"""The plane sweep in plain PyTorch: the kernels' specification."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .layout import NEAR, source_table


def plane_sweep(
    target: Tensor, sources: Tensor, projections: Tensor, depths: Tensor, groups: int, *sizes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """See `monodepth_zoo.ops.plane_sweep`. `depths` is [batch, planes, H or 1, W or 1]."""
    batch, height, width, channels = target.shape
    y = torch.arange(height, device=target.device, dtype=target.dtype)[:, None]
    x = torch.arange(width, device=target.device, dtype=target.dtype)
    target = target[:, None]
    # Moments are taken about the target, which spares the variance any cancellation.
    total = squares = seen = target.new_zeros(())
    for index, (start, h, w) in enumerate(source_table(sizes)):
        rows = projections[:, index, :, :, None, None, None].unbind(1)
        uz, vz, z = ((p[:, 0] * x + p[:, 1] * y + p[:, 2]) * depths + p[:, 3] for p in rows)
        grid = torch.stack([(2 * uz / z + 1) / w - 1, (2 * vz / z + 1) / h - 1], -1)
        visible = ((z >= NEAR) & (grid[..., 0].abs() <= 1) & (grid[..., 1].abs() <= 1))[..., None]
        source = sources[:, start : start + h * w].reshape(batch, h, w, channels).permute(0, 3, 1, 2)
        grid = torch.where(visible, grid, 0.0).flatten(1, 2)
        warped = F.grid_sample(source, grid, padding_mode="border", align_corners=False)
        warped = warped.permute(0, 2, 3, 1).reshape(batch, depths.shape[1], height, width, channels)
        difference = torch.where(visible, warped - target, 0.0)
        total, squares, seen = total + difference, squares + difference**2, seen + visible.to(target.dtype)
    products = target * (total + seen * target) / seen.clamp(min=1)
    correlation = products.reshape(*products.shape[:4], groups, channels // groups).mean(-1)
    return correlation, squares / (seen + 1) - (total / (seen + 1)) ** 2, seen[..., 0]
