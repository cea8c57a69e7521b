"""A run's folder: its recipe, the state that resumes it, and the model so far."""

import json
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from monodepth_zoo.errors import InputError
from monodepth_zoo.files import read_text, write_text
from monodepth_zoo.training.recipe import Recipe, parse_recipe
from monodepth_zoo.weights import checkpoint
from monodepth_zoo.weights.manifest import FORMAT_VERSION

RECIPE_FILE, STATE_FILE = "run.json", "state.safetensors"
PARTIAL_FILES = ".partial-*"


def check_usable(folder: Path, recipe: Recipe, resume: bool) -> None:
    """Raise unless `folder` is empty or, with `resume`, holds a run of this very recipe."""
    if not folder.exists() or set(folder.iterdir()) <= set(folder.glob(PARTIAL_FILES)):
        return
    if not resume or not (folder / RECIPE_FILE).is_file():
        raise InputError(f"{folder} is not empty. Choose a new folder, or go on with its run by --resume.")
    earlier = read_recipe(folder)
    if changed := [
        name for name in Recipe.model_fields if getattr(earlier, name) != getattr(_as_stored(recipe), name)
    ]:
        raise InputError(
            f"The run in {folder} was started with another {', '.join(changed)}, so it cannot go on. "
            "With no recipe named, --resume uses the run's own."
        )


def _as_stored(recipe: Recipe) -> Recipe:
    return Recipe.model_validate(recipe.model_dump(mode="json"))


def begin(folder: Path, recipe: Recipe) -> None:
    for leftover in folder.glob(PARTIAL_FILES):
        leftover.unlink()
    document = {"format_version": FORMAT_VERSION, "recipe": recipe.model_dump(mode="json")}
    write_text(folder / RECIPE_FILE, json.dumps(document, indent=2))


def read_recipe(folder: Path) -> Recipe:
    path = folder / RECIPE_FILE
    try:
        document = json.loads(read_text(path))
        checkpoint.check_version(document["format_version"], path)
        return parse_recipe(document["recipe"], path)
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error


def write_state(folder: Path, sections: Mapping[str, Mapping[str, Tensor]]) -> None:
    """One file, replaced atomically, so that a kill leaves either the old state or the new."""
    flat = {
        f"{section}/{name}": tensor
        for section, tensors in sections.items()
        for name, tensor in tensors.items()
    }
    checkpoint.write_tensors(folder / STATE_FILE, flat)


def read_state(folder: Path) -> dict[str, dict[str, Tensor]]:
    """The sections of the last saved state; none if there is no state yet."""
    sections: dict[str, dict[str, Tensor]] = {}
    if (folder / STATE_FILE).is_file():
        for key, tensor in checkpoint.read_tensors(folder / STATE_FILE, None).items():
            section, _, name = key.partition("/")
            sections.setdefault(section, {})[name] = tensor.clone()
    return sections
