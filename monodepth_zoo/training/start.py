"""The model that a run starts from."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from monodepth_zoo.errors import InputError
from monodepth_zoo.factory import create_model
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.models.bilateral import BilateralModel
from monodepth_zoo.registry import find_builder, resolve_name
from monodepth_zoo.training.batches import Batches
from monodepth_zoo.training.recipe import Recipe
from monodepth_zoo.training.swin_start import CALIBRATION_PIXELS, start_from_swin
from monodepth_zoo.weights import checkpoint
from monodepth_zoo.weights.sources import backbone_tensors


def _trained_start(recipe: Recipe) -> DepthModel | None:
    if recipe.start in ("random", "swin", "backbone"):
        return None
    earlier = create_model(recipe.model if recipe.start == "pretrained" else recipe.start, pretrained=True)
    if find_builder(earlier.name).__module__ != find_builder(recipe.model).__module__:
        raise InputError(f"start names a {earlier.name}, which is of another family than {recipe.model}.")
    return earlier


def _inherited(recipe: Recipe, run: Path) -> tuple[dict[str, Any], ModelSpec | None]:
    """Options and spec to keep: those of the run so far, or else of the trained model that it starts from."""
    if (run / checkpoint.CONFIG_FILE).is_file():
        config = checkpoint.read_config(run)
        return config.options, config.spec
    earlier = _trained_start(recipe)
    if earlier is None:
        return {}, None
    own = inspect.signature(find_builder(recipe.model)).parameters
    options = {name: value for name, value in earlier.options.items() if name in own}
    return options, earlier.spec if earlier.name == resolve_name(recipe.model) else None


def build_model(recipe: Recipe, run: Path) -> DepthModel:
    """The network for the folder `run`, with random weights, frozen where the recipe says."""
    options, spec = _inherited(recipe, run)
    torch.manual_seed(recipe.seed)
    model = create_model(recipe.model, **{**options, **recipe.options})
    if spec:
        model.spec = replace(spec, metric=model.spec.metric)  # This run's data decides on metres.
    try:
        model.spec = replace(model.spec, **recipe.spec)
    except (TypeError, ValueError) as error:
        raise InputError(f"The recipe's spec is not valid: {error}") from error
    frozen = list(recipe.frozen)
    if isinstance(model, BilateralModel):
        model.finest_level = min(recipe.finest_level, len(model.decoder.levels))
        frozen += [
            f"decoder.{part}.{level}" for part in ("levels", "heads") for level in range(model.finest_level)
        ]
    for name in frozen:
        try:
            model.get_submodule(name).requires_grad_(False)
        except AttributeError as error:
            raise InputError(f"frozen names {name!r}, which is no part of {model.name}.") from error
    return model


def load_start(model: DepthModel, recipe: Recipe, batches: Batches) -> None:
    """Give `model` the weights that `recipe.start` names."""
    if recipe.start == "random":
        return
    if recipe.start == "swin":
        images: list[torch.Tensor] = []
        pixels = 0
        while pixels < CALIBRATION_PIXELS and len(images) < len(batches):
            images.append(batches[len(images)].images[:, 0])
            pixels += images[-1][:, 0].numel()
        start_from_swin(model, images)
        return
    if earlier := _trained_start(recipe):
        tensors, model.licence = earlier.state_dict(), earlier.licence
    elif model.backbone:
        tensors = backbone_tensors(model.backbone)
    else:
        raise InputError(f'{model.name} has no pretrained backbone, so start cannot be "backbone".')
    own = model.state_dict()
    fitting = {
        name: tensor for name, tensor in tensors.items() if name in own and own[name].shape == tensor.shape
    }
    model.load_state_dict(fitting, strict=False)
    print(f"Starting with {len(fitting)} of {len(own)} tensors from {recipe.start}.")
