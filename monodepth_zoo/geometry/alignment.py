"""Direct image alignment: the turn of a camera under which one picture best draws another."""

import torch
import torch.nn.functional as F
from torch import Tensor

from monodepth_zoo.geometry.warping import pose_from_vector, projection, scaled_intrinsics, warp

HEIGHTS = (12, 24, 48)  # Of the pyramid's levels. Coarse ones reach far, and fine ones are exact.
NOISE = 0.04  # A difference in brightness well past this counts as an outlier.
DAMPING = 1e-3


@torch.no_grad()
def missing_turn(
    target: Tensor, source: Tensor, depth: Tensor, cameras: Tensor, start: Tensor, steps: int
) -> Tensor:
    """The rotation [B, 4, 4] that makes `start @ turn` a better `source_from_target`, by robust Gauss-Newton.

    Pictures are [B, 3, H, W], `depth` [B, 1, H, W] is the target's, and `cameras` [B, 2, 3, 3] holds the
    intrinsics of target and source. Translation is left alone: while depth is flat, a sideways or upward
    one would explain the road better than the truth does.
    """
    turn, (height, width) = torch.eye(4).to(start).expand_as(start), target.shape[-2:]
    for rows in HEIGHTS:
        size = rows, max(2, round(width * rows / height))
        grey, other, inverse = (
            F.interpolate(x.mean(1, keepdim=True), size, mode="bilinear", antialias=True)
            for x in (target, source, 1 / depth)
        )
        small = scaled_intrinsics(cameras, rows / height, size[1] / width)
        jacobian = motion_jacobian(grey[:, 0], small[:, 0])[:, :3].flatten(2)
        for _ in range(steps):
            drawn, seen = warp(other, 1 / inverse, projection(small[:, 0], small[:, 1], start @ turn))
            residual = (drawn - grey).flatten(1)[..., None]
            weighted = jacobian * seen.flatten(1)[:, None] / (1 + (residual.mT / NOISE) ** 2)
            hessian = weighted @ jacobian.mT
            hessian += torch.diag_embed(DAMPING * hessian.diagonal(dim1=1, dim2=2) + 1e-6)
            step = -torch.linalg.solve(hessian, weighted @ residual)[..., 0]
            turn = turn @ pose_from_vector(F.pad(step, (0, 3)))
    return turn


def motion_jacobian(grey: Tensor, intrinsics: Tensor) -> Tensor:
    """[B, 6, H, W]: how each pixel's brightness changes as its point turns a little about each axis, and as
    it moves along each, for a point at depth 1.
    """
    fx, fy, cx, cy = (
        intrinsics[:, row, column, None, None] for row, column in ((0, 0), (1, 1), (0, 2), (1, 2))
    )
    x = (torch.arange(grey.shape[2], device=grey.device) - cx) / fx
    y = (torch.arange(grey.shape[1], device=grey.device)[:, None] - cy) / fy
    down, across = torch.gradient(grey, dim=(1, 2))
    gx, gy = across * fx, down * fy
    gz = -(gx * x + gy * y)
    return torch.stack([y * gz - gy, gx - x * gz, x * gy - y * gx, gx, gy, gz], dim=1)
