"""Choosing a recipe's objective, after checking that its data can serve it."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from monodepth_zoo.errors import InputError
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.training.corpus import Item, hint_channels
from monodepth_zoo.training.examples import source_poses
from monodepth_zoo.training.recipe import Recipe, Supervised
from monodepth_zoo.training.self_supervised import SelfSupervisedObjective
from monodepth_zoo.training.supervised import SupervisedObjective


def build_objective(model: DepthModel, recipe: Recipe, items: Sequence[Item]) -> nn.Module:
    """The objective. The model stops claiming metres if nothing in the data teaches them."""
    poses = [source_poses(item) for item in items]
    if isinstance(recipe.objective, Supervised):
        if bare := [item.sample.name for item in items if not (item.sample.depth or item.label)]:
            raise InputError(
                f"{len(bare)} samples, such as {bare[0]}, have no depth to learn from. Set only or dense."
            )
        matching = model.multi_view and not recipe.objective.single_view_only
        if matching and not any(pose is not None for each in poses for pose in each):
            raise InputError("A fusion model needs source views: set neighbours and poses, or stereo.")
        if recipe.objective.hints and not hint_channels(items):
            raise InputError('Hints come from a teacher, so some source needs dense = "teacher".')
        metric = any(item.depth_metric or (item.label and item.label_metric) for item in items)
        objective: nn.Module = SupervisedObjective(model, recipe.objective, hint_channels(items))
    else:
        if model.multi_view or not poses[0]:
            raise InputError(
                "Self-supervision needs a single-image model, and data with neighbours or stereo."
            )
        if recipe.objective.anchor and not any(item.label for item in items):
            raise InputError('anchor holds depth near a teacher\'s, so some source needs dense = "teacher".')
        unposed = sorted({index for each in poses for index, pose in enumerate(each) if pose is None})
        offsets = {source.neighbours for source in recipe.data}
        if unposed and len(offsets) > 1:
            raise InputError("Where poses are estimated, all sources of data need the same neighbours.")
        # A stereo partner without a baseline counts as a later frame.
        times = dict(enumerate(offsets.pop()))
        metric = all(
            item.sample.view.intrinsics is not None and any(pose is not None for pose in each)
            for item, each in zip(items, poses, strict=True)
        )
        objective = SelfSupervisedObjective(
            model, recipe.objective, {index: times.get(index, 1) for index in unposed}
        )
    model.spec = replace(model.spec, metric=model.spec.metric and metric)
    return objective
