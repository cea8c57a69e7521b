"""Depth estimation models: name one, get depth.

import monodepth_zoo as zoo
model = zoo.create_model("ift-bilateral-kitti", pretrained=True)
model.predict("street.jpg").save("depth.jpg")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monodepth_zoo.errors import CheckpointError, InputError, ZooError
from monodepth_zoo.registry import list_models, model_info, register_model

if TYPE_CHECKING:
    from monodepth_zoo import ops
    from monodepth_zoo.factory import create_model
    from monodepth_zoo.inference.result import DepthResult
    from monodepth_zoo.inference.spec import ModelSpec
    from monodepth_zoo.models.base import DepthModel

__version__ = "0.2.0"
__all__ = [
    "CheckpointError",
    "DepthModel",
    "DepthResult",
    "InputError",
    "ModelSpec",
    "ZooError",
    "create_model",
    "list_models",
    "model_info",
    "ops",
    "register_model",
]

# Loaded on first use, so that listing models does not wait for torch.
_LAZY = {
    "create_model": "factory",
    "DepthModel": "models.base",
    "DepthResult": "inference.result",
    "ModelSpec": "inference.spec",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module(f"{__name__}.ops")
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
