"""From a name to a built, loaded model."""

import inspect
from pathlib import Path
from typing import Any

import torch

from monodepth_zoo.errors import CheckpointError, InputError, unknown_name
from monodepth_zoo.files import PathLike, user_path
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.registry import find_builder, model_info, resolve_name
from monodepth_zoo.weights import checkpoint, hub, sources

LOCAL_DIR = "local-dir:"


def create_model(
    name: str,
    pretrained: bool = False,
    *,
    device: str | torch.device | None = None,
    weights: PathLike | None = None,
    **options: Any,
) -> DepthModel:
    """Build a model, and load its weights if `pretrained`.

    Args:
        name: A registered name, `local-dir:path` or `hf-hub:org/repo[@revision]`. The last two name
            a saved model, so they always load its weights.
        pretrained: Load every tensor, or raise. A loaded model is in eval mode.
        device: Where the model goes; the CPU by default.
        weights: A folder, URL or `hf-hub:org/repo` to look in first for the manifest's file.
        options: Arguments of the model's builder, such as `widths`.
    """
    if not isinstance(name, str):
        raise InputError(f'name must be text, not {name!r}. A saved model is "{LOCAL_DIR}FOLDER".')
    target = None if device is None else usable_device(device)
    if weights is not None and not pretrained:
        raise InputError("weights says where to find pretrained weights, so it needs pretrained=True.")
    if name.startswith(LOCAL_DIR):
        model = _load_saved(user_path(name.removeprefix(LOCAL_DIR)), options)
    elif name.startswith(hub.PREFIX):
        model = _load_saved(hub.download_model(name), options)
    elif pretrained:
        info = model_info(name)
        model = _build(name, {**info.options, **options})
        model.spec = info.spec
        checkpoint.load_tensors(
            model, sources.pretrained_tensors(info, model.state_dict().keys(), weights), info.file
        )
        model.info, model.licence = info, info.licence
        model.eval()
    else:
        model = _build(name, options)
    return model if target is None else model.to(target)


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}") from error


def _build(name: str, options: dict[str, Any]) -> DepthModel:
    builder = find_builder(name)
    parameters = inspect.signature(builder).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for option in options.keys() - parameters.keys():
            raise unknown_name("option", option, parameters)
    model = builder(**options)
    # Defaults are recorded too, so that a saved model still opens after a default has changed.
    defaults = {key: p.default for key, p in parameters.items() if checkpoint.is_plain(p.default)}
    model.name, model.options = resolve_name(name), {**defaults, **options}
    return model


def _load_saved(folder: Path, options: dict[str, Any]) -> DepthModel:
    config = checkpoint.read_config(folder)
    options = {**config.options, **options}
    file = folder / checkpoint.WEIGHTS_FILE
    tensors = checkpoint.read_tensors(file, config.sha256)
    # The config may be a stranger's. Nothing is allocated until it is known to describe this very file.
    try:
        with torch.device("meta"):
            outline = _build(config.model, options)
    except (InputError, TypeError) as error:
        raise CheckpointError(f"{folder / checkpoint.CONFIG_FILE} cannot be built: {error}") from error
    checkpoint.check_fit(outline, tensors, file)
    model = _build(config.model, options)
    model.spec, model.licence = config.spec, config.licence
    checkpoint.load_tensors(model, tensors, file)
    return model.eval()
