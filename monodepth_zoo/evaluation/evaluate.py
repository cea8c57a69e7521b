"""Scoring a model on samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from monodepth_zoo.data.datasets import Selection, read_samples
from monodepth_zoo.data.sample import DepthLoader, Sample, View
from monodepth_zoo.errors import InputError
from monodepth_zoo.evaluation.metrics import Scores, mean_scores
from monodepth_zoo.evaluation.protocols import Protocol
from monodepth_zoo.geometry import cameras
from monodepth_zoo.inference.inputs import Request
from monodepth_zoo.inference.predict import in_background, run_many
from monodepth_zoo.inference.result import DepthResult
from monodepth_zoo.models.base import DepthModel


@dataclass(frozen=True)
class Report:
    """`scores` follow the protocol. `unscaled` is there if they are median-scaled and metres are known."""

    protocol: Protocol
    frames: int
    scores: Scores
    unscaled: Scores | None

    def flat(self) -> dict[str, Any]:
        about = {
            "protocol": self.protocol.name,
            "frames": self.frames,
            "median_scaled": self.protocol.median_scaled,
        }
        return {**about, **self.scores, **({"unscaled": self.unscaled} if self.unscaled else {})}


def samples_for(
    selection: Selection, protocol: Protocol, with_sources: bool, base: Path = Path()
) -> list[Sample]:
    """The samples that `protocol` scores. Without sources they are the same frames, so the two compare."""
    samples = read_samples(
        replace(selection, neighbours=protocol.neighbours, poses=with_sources and bool(protocol.neighbours)),
        base,
    )
    return samples if with_sources else [replace(sample, neighbours=()) for sample in samples]


def request_for(sample: Sample) -> Request:
    views = [sample.view, *sample.neighbours]
    if len(views) == 1:
        return Request(sample.view.load(), intrinsics=sample.view.intrinsics)
    if any(view.world_from_camera is None or view.intrinsics is None for view in views):
        raise InputError(f"{sample.name} lacks the poses or intrinsics that its sources need.")
    image, *sources = (view.load() for view in views)
    return Request(image, None, [v.intrinsics for v in views], sources, [v.world_from_camera for v in views])


def evaluate(model: DepthModel, samples: Sequence[Sample], protocol: Protocol) -> Report:
    """Score each sample, and average. Every sample must have a truth."""
    if lacking := [sample.name for sample in samples if sample.depth is None]:
        raise InputError(
            f"{len(lacking)} of {len(samples)} samples have no depth to score against: {lacking[0]}, ..."
        )
    if protocol.window:
        samples = [_windowed(sample, protocol.window) for sample in samples]
    results = run_many(model, (future.result() for _, future in in_background(request_for, samples, 1)))
    scoring = in_background(lambda pair: _score(*pair, protocol), zip(samples, results, strict=True), 1)
    bar = tqdm(scoring, "Evaluating", len(samples), unit="frame", leave=False, disable=None)
    scores = [future.result() for _, future in bar]
    scaled, unscaled = ([each for each in kind if each] for kind in zip(*scores, strict=True))
    in_metres = mean_scores(unscaled) if scaled and len(unscaled) == len(samples) else None
    return Report(protocol, len(samples), mean_scores(scaled or unscaled), in_metres)


def _score(sample: Sample, result: DepthResult, protocol: Protocol) -> tuple[Scores, Scores]:
    """The median-scaled and the unscaled scores; either is empty where it does not apply."""
    assert sample.depth
    scaled, unscaled = {}, {}
    try:
        if result.metric and sample.metric:
            unscaled = protocol.score(result.depth, sample.depth(), False, result.confidence)
        elif not protocol.median_scaled:
            raise InputError(f"The {protocol.name} protocol needs metres, from the model and in the truth.")
        if protocol.median_scaled:
            truth = (sample.published_depth or sample.depth)()
            scaled = protocol.score(result.depth, truth, True, result.confidence)
    except InputError as error:
        raise InputError(f"{sample.name}: {error}") from error
    return scaled, unscaled


def _windowed(sample: Sample, window: tuple[int, int]) -> Sample:
    assert sample.depth
    height, width = sample.depth().shape
    top, left = height - window[0], (width - window[1]) // 2
    if min(top, left) < 0 or sample.view.load().size != (width, height):
        raise InputError(
            f"{sample.name}: this protocol cuts {window[1]}×{window[0]} from frames of the original size."
        )
    box = (left, top, left + window[1], height)

    def cut(view: View) -> View:
        assert view.intrinsics is not None
        return replace(
            view,
            load=partial(_cut_image, view.load, box),
            intrinsics=cameras.cropped(view.intrinsics, top, left),
        )

    depth = partial(_cut_depth, sample.depth, box)
    return Sample(sample.name, cut(sample.view), depth, neighbours=tuple(map(cut, sample.neighbours)))


def _cut_image(load: Callable[[], Image.Image], box: tuple[int, int, int, int]) -> Image.Image:
    return load().crop(box)


def _cut_depth(load: DepthLoader, box: tuple[int, int, int, int]) -> np.ndarray:
    return load()[box[1] : box[3], box[0] : box[2]]
