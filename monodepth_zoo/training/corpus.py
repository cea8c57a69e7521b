"""A recipe's samples, with their dense labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from tqdm import tqdm

from monodepth_zoo.data.datasets import read_samples
from monodepth_zoo.data.sample import Sample, View
from monodepth_zoo.errors import InputError
from monodepth_zoo.factory import create_model
from monodepth_zoo.training import labels
from monodepth_zoo.training.caching import MemoryCache, digest, stored
from monodepth_zoo.training.recipe import Recipe, Source

MAX_CACHE_BYTES = 3 << 30


@dataclass(frozen=True)
class Item:
    sample: Sample
    source: Source
    label: Path | None = None  # Dense depth, in metres if `label_metric`.
    label_metric: bool = True
    hints: Path | None = None  # A teacher's features.

    @property
    def depth_metric(self) -> bool:
        """Whether its measured depth can teach metres, which takes a known focal length too."""
        return bool(self.sample.depth and self.sample.metric and self.sample.view.intrinsics is not None)


def hint_channels(items: Sequence[Item]) -> int:
    return next((len(np.load(item.hints, mmap_mode="r")) for item in items if item.hints), 0)


def select(source: Source, base: Path) -> list[Sample]:
    samples = read_samples(source, base)
    if source.only.endswith("calibrated"):
        samples = [s for s in samples if (s.view.intrinsics is not None) == (source.only == "calibrated")]
    elif source.only != "all":
        samples = [s for s in samples if bool(s.depth or s.partner) == (source.only == "labelled")]
    return samples[:: source.every]


def gather(recipe: Recipe, base: Path, device: torch.device, sharers: int = 1) -> list[Item]:
    """Read every source, and label what needs it. `sharers` processes will each keep pictures in memory."""
    cache = MemoryCache(min(MAX_CACHE_BYTES, psutil.virtual_memory().total // 6) // sharers)
    selected = [(source, cache.wrap(sample)) for source in recipe.data for sample in select(source, base)]
    if not selected:
        raise InputError("The recipe's data holds no samples.")
    teacher, identity, with_hints = None, "", bool(getattr(recipe.objective, "hints", 0))
    if any(source.dense == "teacher" for source in recipe.data):
        if recipe.teacher is None:
            raise InputError('A source has dense = "teacher", but the recipe names no teacher.')
        model = create_model(recipe.teacher, pretrained=True, device=device)
        teacher, identity = (
            labels.Teacher(model, with_hints),
            digest(model.spec, *model.state_dict().values()),
        )

    items = []
    for source, sample in tqdm(selected, "Labelling", unit="picture", leave=False, disable=None):
        if source.dense == "stereo":
            key = digest(
                "stereo", bool(sample.depth), _content(sample.view), _content(sample.partner), _poses(sample)
            )
            label = stored("labels", key, partial(labels.stereo_label, sample))
            items.append(Item(sample, source, label, sample.view.intrinsics is not None))
        elif source.dense == "teacher" and teacher:
            # Without intrinsics, teacher and student assume the same focal length, so the scale still holds.
            key = digest(identity, _content(sample.view))
            label = stored("labels", key, partial(teacher.depth, sample))
            hints = stored("hints", key, partial(teacher.hints, sample)) if with_hints else None
            items.append(Item(sample, source, label, teacher.model.spec.metric, hints))
        else:
            items.append(Item(sample, source))
    return items


def _poses(sample: Sample) -> str:
    return digest(*(view.world_from_camera for view in (sample.view, sample.partner) if view))


def _content(view: View | None) -> str:
    return digest(np.asarray(view.load()), view.intrinsics) if view else ""
