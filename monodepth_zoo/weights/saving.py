"""Writing a model's folder: every tensor, a config and a card."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from monodepth_zoo.errors import CheckpointError, InputError
from monodepth_zoo.files import write_text
from monodepth_zoo.weights import checkpoint
from monodepth_zoo.weights.cards import CARD_MARK, model_card
from monodepth_zoo.weights.sources import pretrained_tensors

WRITER = {"writer": "monodepth-zoo"}


def save_model(model: Any, folder: Path, source: str = "local-dir:path/to/this/folder") -> None:
    """`source` is the name by which the card tells its reader to load the model."""
    if not model.name or not checkpoint.is_plain(list(model.options.values())):
        raise InputError(
            "Only a model from create_model, with numbers, text or lists as options, can be saved."
        )
    config, card = folder / checkpoint.CONFIG_FILE, folder / checkpoint.CARD_FILE
    if config.exists() and b'"format_version"' not in config.read_bytes():
        raise InputError(f"{config} belongs to something else. Save into another folder.")
    if (weights := folder / checkpoint.WEIGHTS_FILE).exists() and not (config.exists() or _is_ours(weights)):
        raise InputError(f"{weights} belongs to something else. Save into another folder.")
    info = model.info if _is_as_released(model) else None
    digest = checkpoint.write_tensors(weights, model.state_dict(), WRITER)
    checkpoint.write_config(
        folder, checkpoint.Config(model.name, model.options, model.spec, digest, model.licence)
    )
    if not card.exists() or CARD_MARK.encode() in card.read_bytes():
        write_text(card, model_card(model.name, model.spec, model.licence, info, source))


def _is_ours(weights: Path) -> bool:
    """A save that was killed leaves weights without their config."""
    try:
        with safe_open(weights, "pt") as file:
            return file.metadata() == WRITER
    except SafetensorError:
        return False


def _is_as_released(model: Any) -> bool:
    """False once a pretrained model has been changed, when its manifest entry no longer describes it."""
    if model.info is None or model.info.spec != model.spec:
        return False
    own = model.state_dict()
    try:
        released = pretrained_tensors(model.info, own.keys())
    except CheckpointError:
        return False
    return own.keys() == released.keys() and all(
        torch.equal(t.cpu(), released[n].to(t.dtype)) for n, t in own.items()
    )
