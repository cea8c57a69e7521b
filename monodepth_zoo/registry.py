"""Model names and their builders."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any, TypeVar

from monodepth_zoo.errors import InputError, unknown_name
from monodepth_zoo.weights.manifest import ModelInfo, find_entry, load_manifest

Builder = Callable[..., Any]
B = TypeVar("B", bound=Builder)

# Where each built-in builder lives, so that names can be listed without importing torch.
BUILT_IN = {
    "ift-bilateral-kitti": "ift",
    "hrnet18-bilateral-kitti": "hrnet",
    "dinov2-bilateral-kitti": "dinov2",
    "dinov2-bilateral-general": "dinov2",
    "depthmamba-fusion-kitti": "depth_mamba",
    "depthmamba-fusion-ddad": "depth_mamba",
}
_builders: dict[str, Builder] = {}


def normalise(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def register_model(builder: B) -> B:
    """Add a function that returns a `DepthModel`. `def my_net(**options)` becomes the model `my-net`."""
    name = normalise(builder.__name__)
    if name in BUILT_IN and builder.__module__ != f"monodepth_zoo.models.{BUILT_IN[name]}":
        raise InputError(f"{name!r} is a built-in model. Give your builder another name.")
    _builders[name] = builder
    return builder


def list_models(pattern: str = "*", pretrained: bool = False) -> list[str]:
    """Sorted names that match a shell-style pattern; with `pretrained`, only those that have weights."""
    names = load_manifest() if pretrained else {*BUILT_IN, *_builders}
    return sorted(name for name in names if fnmatchcase(name, normalise(pattern)))


def resolve_name(name: str) -> str:
    """The registered spelling of `name`."""
    if normalise(name) not in list_models():
        raise unknown_name("model", normalise(name), list_models())
    return normalise(name)


def model_info(name: str) -> ModelInfo:
    """The manifest entry of a model's checkpoint. Loads no weights."""
    return find_entry(resolve_name(name))


def find_builder(name: str) -> Builder:
    name = resolve_name(name)
    if name in BUILT_IN:
        import_module(f"monodepth_zoo.models.{BUILT_IN[name]}")
    return _builders[name]
