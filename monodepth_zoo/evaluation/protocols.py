"""Which pixels count, and how a prediction is scaled, in each benchmark."""

from dataclasses import dataclass

import numpy as np
import torch

from monodepth_zoo.errors import InputError
from monodepth_zoo.evaluation.metrics import Scores, depth_metrics
from monodepth_zoo.inference.predict import resize_depth

MIN_DEPTH = 1e-3
GARG_CROP = (0.40810811, 0.99189189, 0.03594771, 0.96405229)


@dataclass(frozen=True)
class Protocol:
    """Attributes:
    crop: Top, bottom, left and right as shares of the truth's size; each is truncated to a pixel.
    median_scaled: Whether the headline scores scale each prediction by the ratio of medians.
    neighbours: Frame offsets of the source views.
    window: (height, width) of the bottom, centred part that is kept of images and truth.
    """

    name: str
    max_depth: float
    crop: tuple[float, float, float, float] = (0, 1, 0, 1)
    median_scaled: bool = True
    neighbours: tuple[int, ...] = ()
    window: tuple[int, int] | None = None

    def mask(self, truth: np.ndarray) -> np.ndarray:
        top, bottom, left, right = (np.array(self.crop) * np.repeat(truth.shape, 2)).astype(int)
        inside = np.zeros(truth.shape, bool)
        inside[top:bottom, left:right] = True
        return inside & (truth > MIN_DEPTH) & (truth < self.max_depth)

    def pairs(self, depth: np.ndarray, truth: np.ndarray, scaled: bool) -> tuple[np.ndarray, np.ndarray]:
        """Predicted and true depths of the pixels that count."""
        if depth.shape != truth.shape:
            depth = resize_depth(torch.from_numpy(depth)[None, None], truth.shape)[0, 0].numpy()
        mask = self.mask(truth)
        if not mask.any():
            raise InputError(f"Its truth has no pixel that the {self.name} protocol scores.")
        depth, truth = depth[mask], truth[mask]
        if scaled:
            depth = depth * (np.median(truth) / np.median(depth))
        return depth.clip(MIN_DEPTH, self.max_depth), truth

    def score(self, depth: np.ndarray, truth: np.ndarray, scaled: bool) -> Scores:
        return depth_metrics(*self.pairs(depth, truth, scaled))


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("kitti", 80, GARG_CROP),
        Protocol("kitti-multiview", 80, GARG_CROP, median_scaled=False, neighbours=(-2, 2)),
        Protocol("kitti-magnet", 80, GARG_CROP, median_scaled=False, neighbours=(-2, 2), window=(352, 1216)),
        Protocol("ddad", 200),
        Protocol("ddad-multiview", 200, median_scaled=False, neighbours=(-1, 1)),
        # Half a pixel more, so that truncation gives rows 44 to 471 and columns 40 to 601 of 640×480.
        Protocol("nyu", 10, (44.5 / 480, 471.5 / 480, 40.5 / 640, 601.5 / 640)),
        Protocol("make3d", 70),
        Protocol("plain", np.inf),
        Protocol("plain-multiview", np.inf, median_scaled=False, neighbours=(-1, 1)),
    )
}


def default_protocol(dataset: str, truth: str, multi_view: bool) -> Protocol:
    name = dataset if dataset in PROTOCOLS else "plain"
    if multi_view and dataset in ("kitti", "ddad", "rendered"):
        name = "kitti-magnet" if (dataset, truth) == ("kitti", "improved") else f"{name}-multiview"
    return PROTOCOLS[name]
