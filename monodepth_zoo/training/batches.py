"""The batch of each step, as a pure function of the recipe. That is what makes resuming exact."""

import math
from collections.abc import Sequence

import numpy as np
from torch.utils.data import Dataset

from monodepth_zoo.errors import InputError
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.training.corpus import Item, hint_channels
from monodepth_zoo.training.examples import Batch, make_example, padded, source_views
from monodepth_zoo.training.recipe import Recipe

_ORDER, _CROP, _EXAMPLE = range(3)  # Independent random streams.


class Batches(Dataset[Batch]):
    """Indexed by step. Process `rank` of `processes` gets its share of each global batch."""

    def __init__(
        self, items: Sequence[Item], recipe: Recipe, spec: ModelSpec, rank: int = 0, processes: int = 1
    ) -> None:
        if recipe.batch_size % processes:
            raise InputError(
                f"batch_size {recipe.batch_size} cannot be shared evenly among {processes} processes."
            )
        counts = {len(source_views(item)) for item in items}
        if len(counts) > 1 and recipe.objective.kind == "self-supervised":
            raise InputError(
                "The samples differ in their number of source views. Does each have its stereo partner?"
            )
        self.items, self.recipe, self.spec = items, recipe, spec
        self.sources, self.hint_channels = max(counts), hint_channels(items)
        self.share = range(rank, recipe.batch_size, processes)
        self.pool = np.repeat(np.arange(len(items)), [item.source.repeat for item in items])
        self._epoch, self._order = -1, self.pool

    def __len__(self) -> int:
        return self.recipe.steps or math.ceil(self.recipe.epochs * len(self.pool) / self.recipe.batch_size)

    def __getitem__(self, step: int) -> Batch:
        recipe = self.recipe
        weights = np.array([crop.weight for crop in recipe.crops])
        crop = int(self._rng(_CROP, step).choice(len(weights), p=weights / weights.sum()))
        examples = []
        for position in (step * recipe.batch_size + slot for slot in self.share):
            item, rng = self.items[self._index_at(position)], self._rng(_EXAMPLE, position)
            example = make_example(item, recipe.crops[crop], self.spec, rng)
            examples.append(padded(example, self.sources, self.hint_channels))
        return Batch.join(examples)

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, *key])

    def _index_at(self, position: int) -> int:
        epoch, place = divmod(position, len(self.pool))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._rng(_ORDER, epoch).permutation(self.pool)
        return int(self._order[place])
