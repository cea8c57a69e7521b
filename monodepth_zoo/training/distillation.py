"""Self-distillation's altered copies of an image, and how each one's depth is mapped back.

Each function takes images [B, 3, H, W] and uniform draws [B, 3]. It returns the altered images and an
`undo`, which turns their depth into the original's, with a mask of the pixels that it covers.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Undo = Callable[[Tensor], tuple[Tensor, Tensor]]
ZOOMS, CUTS = (1.2, 2.0), (0.1, 0.9)


def _everywhere(depth: Tensor) -> tuple[Tensor, Tensor]:
    return depth, torch.ones_like(depth, dtype=torch.bool)


def mirror(images: Tensor, draws: Tensor) -> tuple[Tensor, Undo]:
    return images.flip(-1), lambda depth: _everywhere(depth.flip(-1))


def crop_shuffle(images: Tensor, draws: Tensor) -> tuple[Tensor, Undo]:
    """Cut at a random point and swap the quadrants diagonally, which is a cyclic roll."""
    cuts = ((CUTS[0] + (CUTS[1] - CUTS[0]) * draws[:, :2]) * draws.new_tensor(images.shape[-2:])).long()

    def roll(x: Tensor, shifts: Tensor) -> Tensor:
        return torch.stack([one.roll(shift, (1, 2)) for one, shift in zip(x, shifts.tolist(), strict=True)])

    return roll(images, -cuts), lambda depth: _everywhere(roll(depth, cuts))


def crop_resize(images: Tensor, draws: Tensor) -> tuple[Tensor, Undo]:
    """Zoom into a random part. Zoomed things look nearer by that factor, so `undo` multiplies by it."""
    zoom = (ZOOMS[0] + (ZOOMS[1] - ZOOMS[0]) * draws[:, 0]).view(-1, 1, 1, 1)
    centre = (2 * draws[:, None, None, 1:3] - 1) * (1 - 1 / zoom)
    ys, xs = ((2 * torch.arange(side, device=images.device) + 1) / side - 1 for side in images.shape[-2:])
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)

    def sample(x: Tensor, at: Tensor) -> Tensor:
        return F.grid_sample(x, at, padding_mode="border", align_corners=False)

    def undo(depth: Tensor) -> tuple[Tensor, Tensor]:
        back = (grid - centre) * zoom
        return sample(depth, back) * zoom, (back.abs() <= 1).all(-1)[:, None]

    return sample(images, centre + grid / zoom), undo
