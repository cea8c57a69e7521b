"""The usual depth metrics, for one image."""

from collections.abc import Sequence

import numpy as np

Scores = dict[str, float]


def depth_metrics(depth: np.ndarray, truth: np.ndarray) -> Scores:
    """Scores of positive depths against their truths, pixel by pixel."""
    depth, truth = depth.astype(np.float64), truth.astype(np.float64)
    error, log_error = depth - truth, np.log(depth / truth)
    scores = {
        "abs_rel": np.mean(np.abs(error) / truth),
        "sq_rel": np.mean(error**2 / truth),
        "rmse": np.sqrt(np.mean(error**2)),
        "rmse_log": np.sqrt(np.mean(log_error**2)),
        "log10": np.mean(np.abs(log_error)) / np.log(10),
        "silog": 100 * np.std(log_error),
        **{f"delta{k}": np.mean(np.maximum(depth / truth, truth / depth) < 1.25**k) for k in (1, 2, 3)},
    }
    return {name: float(value) for name, value in scores.items()}


def mean_scores(per_image: Sequence[Scores]) -> Scores:
    return {name: float(np.mean([scores[name] for scores in per_image])) for name in per_image[0]}
