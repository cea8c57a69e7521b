"""Pure losses. Each returns a map, or one number per example, so that a batch's loss is their plain mean."""

import torch
import torch.nn.functional as F
from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """[B]: the mean over each example's masked pixels, or 0 if it has none."""
    return values.where(mask, 0).sum((1, 2, 3)) / mask.sum((1, 2, 3)).clamp(min=1)


def log_error(depth: Tensor, truth: Tensor, metric: Tensor, far: Tensor) -> Tensor:
    """log(depth / truth), 0 where the truth is unknown. A truth beyond `far` counts as `far`.

    Where `metric` [B] is False the truth is first scaled to fit, so that only its shape matters.
    """
    known = truth > 0
    log_depth, log_truth = depth.log(), truth.where(known, 1).log()
    measurable = known & (truth < 0.999 * truth.amax((1, 2, 3), keepdim=True))  # Sky has no scale.
    offset = masked_mean(log_depth - log_truth, measurable).where(~metric, 0).view(-1, 1, 1, 1)
    return (log_depth - torch.minimum(log_truth + offset, far.log())).where(known, 0)


def edge_loss(error: Tensor, known: Tensor, scales: int = 3) -> Tensor:
    """[B]: how much an error map changes between neighbours. It rewards edges in the right places."""
    total = error.new_zeros(len(error))
    for step in (4**scale for scale in range(scales)):
        e, k = error[..., ::step, ::step], known[..., ::step, ::step]
        total = total + masked_mean(e.diff(dim=2).abs(), k[:, :, 1:] & k[:, :, :-1])
        total = total + masked_mean(e.diff(dim=3).abs(), k[..., 1:] & k[..., :-1])
    return total / scales


def _mean_3x3(x: Tensor) -> Tensor:
    x = F.pad(x, (1, 1, 1, 1), mode="reflect")
    x = x[..., :-2] + x[..., 1:-1] + x[..., 2:]
    return (x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]) / 9


def photometric_error(image: Tensor, target: Tensor, ssim_weight: float = 0.85) -> Tensor:
    """[B, 1, H, W]: a blend of 3×3 structural dissimilarity and absolute difference."""
    mean_a, mean_b = _mean_3x3(image), _mean_3x3(target)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    covariance, variances = _mean_3x3(image * target) - product, _mean_3x3(image**2 + target**2) - squares
    ssim = (
        (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))
    )
    return torch.lerp((image - target).abs(), ((1 - ssim) / 2).clamp(0, 1), ssim_weight).mean(1, keepdim=True)


def smoothness(depth: Tensor, image: Tensor) -> Tensor:
    """[B]: the slope of mean-normalised inverse depth, forgiven at the image's edges."""
    inverse = 1 / depth
    inverse = inverse / inverse.mean((2, 3), keepdim=True)
    slopes = [
        (inverse.diff(dim=dim).abs() * torch.exp(-image.diff(dim=dim).abs().mean(1, keepdim=True))).mean(
            (1, 2, 3)
        )
        for dim in (2, 3)
    ]
    return slopes[0] + slopes[1]
