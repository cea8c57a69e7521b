"""Recipes: everything that decides a training run's result, as data."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from monodepth_zoo.data.datasets import Selection
from monodepth_zoo.errors import InputError, unknown_name
from monodepth_zoo.files import read_text

RECIPES = Path(__file__).with_name("recipes")
Share = Annotated[float, Field(ge=0, le=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


@dataclass(frozen=True, kw_only=True)
class Source(Selection):
    """Samples to train on.

    Attributes:
        only: `labelled` samples have depth or a stereo partner, and `calibrated` ones have intrinsics.
        every: Keep every nth of those.
        repeat: How often each is seen in an epoch.
        dense: Where dense labels come from. `measured` says that the sample's own depth is dense.
    """

    only: Literal["all", "labelled", "unlabelled", "calibrated", "uncalibrated"] = "all"
    every: PositiveInt = 1
    repeat: PositiveInt = 1
    dense: Literal["none", "measured", "stereo", "teacher"] = "none"


class Crop(_Section):
    """One way to cut and alter a batch. Zoom 1 shows things at the model's own focal length."""

    size: tuple[PositiveInt, PositiveInt]
    zoom: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    mirror: Share = 0.5
    colour: Share = 0.5
    weight: PositiveFloat = 1


class Supervised(_Section):
    kind: Literal["supervised"] = "supervised"
    error: Literal["log", "relative", "metres"] = "log"
    shape: NonNegativeFloat = 0.0
    dense: NonNegativeFloat = 1.0
    edges: NonNegativeFloat = 0.0
    hints: NonNegativeFloat = 0.0
    single_view_only: bool = False
    single_view_noise: NonNegativeFloat = 0.0
    # For fusion models: the shares of samples whose poses are disturbed or zeroed, and of views left out.
    noisy_poses: Share = 0.0
    identity_poses: Share = 0.0
    missing_views: Share = 0.0


class SelfSupervised(_Section):
    kind: Literal["self-supervised"]
    ssim: Share = 0.85
    smoothness: NonNegativeFloat = 1e-3
    scales: PositiveInt = 4
    distillation: NonNegativeFloat = 0.07
    crop_resize: NonNegativeFloat = 1.0
    crop_shuffle: NonNegativeFloat = 1.0
    mirror: NonNegativeFloat = 1.0
    anchor: NonNegativeFloat = 0.0
    pose_pretrained: bool = True
    alignment_steps: Annotated[int, Field(ge=0)] = 0
    pose_shrink: PositiveInt = 1


class Recipe(_Section):
    """See docs/training.md for each field."""

    model: str
    options: dict[str, Any] = {}
    spec: dict[str, Any] = {}
    start: str = "random"
    teacher: str | None = None
    frozen: tuple[str, ...] = ()
    finest_level: Annotated[int, Field(ge=0)] = 0
    data: Annotated[tuple[Source, ...], Field(min_length=1)]
    validation: Selection | None = None
    crops: Annotated[tuple[Crop, ...], Field(min_length=1)]
    objective: Annotated[Supervised | SelfSupervised, Field(discriminator="kind")] = Supervised()
    steps: PositiveInt | None = None
    epochs: PositiveFloat = 1
    batch_size: PositiveInt = 4
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-4
    encoder_rate: PositiveFloat = 1.0
    pose_rate: PositiveFloat = 1.0
    pose_head_start: Annotated[float, Field(ge=0, lt=1)] = 0.0
    schedule: Literal["one-cycle", "step", "plateau-decay"] = "one-cycle"
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = None
    average: Annotated[float, Field(ge=0, lt=1)] = 0.0
    seed: Annotated[int, Field(ge=0)] = 0


def list_recipes() -> list[str]:
    return sorted(file.stem for file in RECIPES.glob("*.toml"))


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """A built-in recipe or a TOML file, changed by overrides such as `objective.mirror=0`."""
    fields = _read(name, ())
    for override in overrides:
        _apply(fields, override)
    return parse_recipe(fields, name)


def parse_recipe(fields: dict[str, Any], origin: object) -> Recipe:
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"The recipe {origin} is not valid. {faults}.") from error


def _read(name: str, seen: tuple[str, ...]) -> dict[str, Any]:
    """A recipe's fields, over those of the recipe that it `extends`."""
    if not name.endswith(".toml") and name not in list_recipes():
        raise unknown_name("recipe", name, list_recipes())
    if name in seen:
        raise InputError(f"The recipe {name} extends itself.")
    path = Path(name) if name.endswith(".toml") else RECIPES / f"{name}.toml"
    try:
        fields = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    parent = _read(str(fields.pop("extends")), (*seen, name)) if "extends" in fields else {}
    if isinstance(fields.get("objective"), dict) and "kind" not in fields["objective"]:
        fields["objective"] = {"kind": "supervised", **parent.get("objective", {}), **fields["objective"]}
    return {**parent, **fields}


def _apply(fields: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"An override is KEY=VALUE, not {override!r}.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = None if text == "none" and not key.endswith(("truth", "dense")) else text
    *path, last = (int(part) if part.isdecimal() else part for part in key.strip().split("."))
    section: Any = fields
    try:
        for part in path:
            section = section[part] if isinstance(part, int) else section.setdefault(part, {})
        section[last] = value
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The recipe has no place for {key}. Lists are indexed as in data.0.split."
        ) from error
