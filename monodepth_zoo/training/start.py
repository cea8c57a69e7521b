"""The model that a run starts from."""

from dataclasses import replace

import torch

from monodepth_zoo.errors import InputError
from monodepth_zoo.factory import create_model
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.models.bilateral import BilateralModel
from monodepth_zoo.registry import find_builder
from monodepth_zoo.training.batches import Batches
from monodepth_zoo.training.recipe import Recipe
from monodepth_zoo.training.swin_start import CALIBRATION_PIXELS, start_from_swin
from monodepth_zoo.weights.sources import backbone_tensors


def build_model(recipe: Recipe) -> DepthModel:
    """The recipe's network with random weights, frozen where the recipe says."""
    torch.manual_seed(recipe.seed)
    model = create_model(recipe.model, **recipe.options)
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
    if recipe.start == "backbone":
        if model.backbone is None:
            raise InputError(f'{model.name} has no pretrained backbone, so start cannot be "backbone".')
        tensors = backbone_tensors(model.backbone)
    else:
        name = model.name if recipe.start == "pretrained" else recipe.start
        earlier = create_model(name, pretrained=True)
        if find_builder(earlier.name).__module__ != find_builder(model.name).__module__:
            raise InputError(f"start names a {earlier.name}, which is of another family than {model.name}.")
        tensors, model.licence = earlier.state_dict(), earlier.licence
    own = model.state_dict()
    fitting = {
        name: tensor for name, tensor in tensors.items() if name in own and own[name].shape == tensor.shape
    }
    model.load_state_dict(fitting, strict=False)
    print(f"Starting with {len(fitting)} of {len(own)} tensors from {recipe.start}.")
