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
    """A benchmark's rules.

    Attributes:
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

    def score(
        self, depth: np.ndarray, truth: np.ndarray, scaled: bool, confidence: np.ndarray | None = None
    ) -> Scores:
        """One image's scores. With `confidence`, also AbsRel for its more and less confident half."""
        mask = self.mask(truth)
        if not mask.any():
            raise InputError(f"Its truth has no pixel that the {self.name} protocol scores.")

        def counted(values: np.ndarray) -> np.ndarray:
            if values.shape != mask.shape:
                values = resize_depth(torch.from_numpy(values)[None, None], mask.shape)[0, 0].numpy()
            return values[mask]

        depth, truth = counted(depth), truth[mask]
        if scaled:
            depth = depth * (np.median(truth) / np.median(depth))
        depth = depth.clip(MIN_DEPTH, self.max_depth)
        scores = depth_metrics(depth, truth)
        if confidence is not None:
            errors = (np.abs(depth - truth) / truth)[np.argsort(counted(confidence.clip(1e-6)))]
            scores["abs_rel_confident"] = float(errors[len(errors) // 2 :].mean())
            scores["abs_rel_unconfident"] = float(errors[: (len(errors) + 1) // 2].mean())
        return scores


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
