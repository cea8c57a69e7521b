"""Dense labels, where LiDAR gives few: from stereo matching and a sky rule, or from a teacher model."""

from functools import lru_cache

import numpy as np

from monodepth_zoo.data.sample import Sample
from monodepth_zoo.errors import require
from monodepth_zoo.geometry.poses import relative
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.training.hints import FeatureTap

NEAREST_STEREO_M = 3.0
SMALLEST_DISPARITY = 4.0  # Below this, a quarter pixel of noise is over 6% of the depth.


def stereo_label(sample: Sample) -> np.ndarray:
    """Depth [H, W] from semi-global matching if there is a partner, and infinity for sky; else 0."""
    pixels = np.asarray(sample.view.load())
    depth = _match(sample, pixels)
    depth[sky_mask(pixels, sample.depth() if sample.depth else None)] = np.inf
    return depth


def _match(sample: Sample, pixels: np.ndarray) -> np.ndarray:
    cv2 = require("cv2", "train")
    view, partner = sample.view, sample.partner
    if (
        partner is None
        or partner.world_from_camera is None
        or view.world_from_camera is None
        or view.intrinsics is None
    ):
        return np.zeros(pixels.shape[:2], np.float32)
    baseline = relative(view.world_from_camera, partner.world_from_camera)[0, 3]
    unit_disparity = view.intrinsics[0, 0] * abs(baseline)
    reach = 16 * int(np.ceil(min(unit_disparity / NEAREST_STEREO_M, pixels.shape[1] / 2) / 16))
    order = slice(None, None, 1 if baseline > 0 else -1)  # The matcher wants the partner on the right.
    # The matcher skips the first `reach` columns, so they are made of padding.
    pair = [
        np.pad(np.asarray(image)[:, order], ((0, 0), (reach, 0), (0, 0)))
        for image in (pixels, partner.load())
    ]
    matcher = cv2.StereoSGBM.create(
        0, reach, 5, P1=600, P2=2400, disp12MaxDiff=1, preFilterCap=63, uniquenessRatio=12,
        speckleWindowSize=200, speckleRange=1, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )  # fmt: skip
    disparity = matcher.compute(*pair)[:, reach:] / np.float32(16)
    trusted = (disparity >= SMALLEST_DISPARITY) & (disparity < np.arange(disparity.shape[1]) - 2)
    depth = np.where(trusted, unit_disparity / disparity.clip(1), 0)[:, order].astype(np.float32)
    depth[_sky_coloured(pixels) & (_contrast(pixels, 9) < 40)] = 0  # Nothing there to match.
    return depth


def _contrast(pixels: np.ndarray, side: int) -> np.ndarray:
    cv2 = require("cv2", "train")
    return cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)).max(axis=2)


def _sky_coloured(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = pixels.astype(int).transpose(2, 0, 1)
    return (blue > 190) & (blue >= red - 4) & (blue >= green - 8)


def sky_mask(pixels: np.ndarray, measured: np.ndarray | None) -> np.ndarray:
    """Smooth, bright, blue or white regions that hang from the top edge and that the LiDAR did not hit."""
    cv2 = require("cv2", "train")
    height, width = pixels.shape[:2]
    coloured = _sky_coloured(pixels)
    count, regions, boxes, _ = cv2.connectedComponentsWithStats(
        (coloured & (_contrast(pixels, 3) < 16)).astype(np.uint8), connectivity=4
    )
    _, top, _, tall, area = boxes.T
    hits = np.zeros(count)
    if measured is not None:
        rows, columns = np.nonzero((measured > 0) & np.isfinite(measured))
        hit = regions[rows * height // measured.shape[0], columns * width // measured.shape[1]]
        hits = np.bincount(hit, minlength=count)
    is_sky = (
        (top <= 0.02 * height)
        & (top + tall < 0.6 * height)
        & (area > 0.002 * height * width)
        & (hits < 2 + area / 2000)
    )
    is_sky[0] = False
    return cv2.dilate(is_sky[regions].astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool) & coloured


class Teacher:
    """A trained model's labels. It runs once for a sample's depth and hints together."""

    def __init__(self, model: DepthModel, with_hints: bool) -> None:
        self.model, self._tap = model, FeatureTap(model) if with_hints else None
        self._predict = lru_cache(maxsize=1)(self._run)

    def _run(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        result = self.model.predict(sample.view.load(), intrinsics=sample.view.intrinsics)
        depth = np.where(result.depth >= result.sky_depth, np.float32(np.inf), result.depth)
        return depth, self._tap.take()[0].float().cpu().numpy() if self._tap else np.empty(0)

    def depth(self, sample: Sample) -> np.ndarray:
        """[H, W], with infinity for what the teacher takes to be sky."""
        return self._predict(sample)[0]

    def hints(self, sample: Sample) -> np.ndarray:
        """[C, h, w]: its encoder's features."""
        return self._predict(sample)[1]
