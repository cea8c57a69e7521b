"""A recipe's samples, with their dense labels."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from monodepth_zoo.data.datasets import read_samples
from monodepth_zoo.data.sample import Sample
from monodepth_zoo.errors import InputError
from monodepth_zoo.factory import create_model
from monodepth_zoo.training import labels
from monodepth_zoo.training.caching import cached_trunk, digest, stored
from monodepth_zoo.training.recipe import Recipe, Source


@dataclass(frozen=True)
class Item:
    sample: Sample
    source: Source
    label: Path | None = None  # Dense depth, in metres if `label_metric`.
    label_metric: bool = True

    @property
    def depth_metric(self) -> bool:
        """Whether its measured depth can teach metres, which takes a known focal length too."""
        return bool(self.sample.depth and self.sample.metric and self.sample.view.intrinsics is not None)


def select(source: Source, base: Path) -> list[Sample]:
    samples = read_samples(source, base)
    if source.only != "all":
        samples = [s for s in samples if bool(s.depth or s.partner) == (source.only == "labelled")]
    return samples[:: source.every]


def gather(recipe: Recipe, base: Path, device: torch.device) -> list[Item]:
    """Read every source, and label what needs it. Labels are cached by content."""
    selected = [(source, sample) for source in recipe.data for sample in select(source, base)]
    if not selected:
        raise InputError("The recipe's data holds no samples.")
    makers: dict[str, tuple[str, Callable[[Sample], np.ndarray]]] = {
        "stereo": ("stereo", labels.stereo_label)
    }
    items = []
    with ExitStack() as stack:
        teacher = None
        if any(source.dense == "teacher" for source in recipe.data):
            if recipe.teacher is None:
                raise InputError('A source has dense = "teacher", but the recipe names no teacher.')
            teacher = create_model(recipe.teacher, pretrained=True, device=device)
            stack.enter_context(cached_trunk(teacher))
            makers["teacher"] = (
                digest(teacher.spec, *teacher.state_dict().values()),
                partial(labels.teacher_label, teacher=teacher),
            )
        for source, sample in tqdm(selected, "Labelling", unit="picture", leave=False, disable=None):
            if source.dense == "none":
                items.append(Item(sample, source))
                continue
            maker, make = makers[source.dense]
            views = [sample.view, *([sample.partner] if sample.partner and source.dense == "stereo" else [])]
            content = [
                part for v in views for part in (np.asarray(v.load()), v.intrinsics, v.world_from_camera)
            ]
            label = stored("labels", digest(maker, bool(sample.depth), *content), partial(make, sample))
            metric = sample.view.intrinsics is not None and (
                source.dense == "stereo" or bool(teacher and teacher.spec.metric)
            )
            items.append(Item(sample, source, label, metric))
    return items
