"""Checkpoint files: safetensors, and the `config.json` beside a saved model."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from monodepth_zoo.errors import CheckpointError, InputError
from monodepth_zoo.files import PathLike, atomic_path, sha256, write_text
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.weights.manifest import FORMAT_VERSION

WEIGHTS_FILE, CONFIG_FILE, CARD_FILE = "model.safetensors", "config.json", "README.md"
MAX_WEIGHTS_BYTES = 2 << 30
MAX_CONFIG_BYTES = 1 << 20


@dataclass(frozen=True)
class Config:
    """How to rebuild a saved model. It names a registered builder, never code or a file."""

    model: str
    options: dict[str, Any]
    spec: ModelSpec
    sha256: str
    licence: str | None = None


def is_plain(value: Any) -> bool:
    """Whether `value` can stand in a config."""
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def write_config(folder: Path, config: Config) -> None:
    write_text(
        folder / CONFIG_FILE, json.dumps({"format_version": FORMAT_VERSION, **asdict(config)}, indent=2)
    )


def read_config(folder: Path) -> Config:
    path = folder / CONFIG_FILE
    _check_file(path, MAX_CONFIG_BYTES)
    try:
        fields = json.loads(path.read_bytes())
        check_version(fields.pop("format_version"), path)
        config = Config(**{**fields, "spec": ModelSpec(**fields["spec"]), "options": dict(fields["options"])})
        if not all(isinstance(text, str) for text in (config.model, config.sha256, config.licence or "")):
            raise InputError("model, sha256 and licence must be text.")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{path} is not a monodepth-zoo config: {reason}") from error
    return config


def check_version(version: int, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version!r}, and this release reads {FORMAT_VERSION}. "
            "Upgrade monodepth-zoo."
        )


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> str:
    """Write atomically and durably. Returns the file's SHA-256."""
    content = safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}, metadata
    )
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return hashlib.sha256(content).hexdigest()


def verify(path: Path, expected_sha256: str, expected_size: int | None = None) -> None:
    _check_file(path, MAX_WEIGHTS_BYTES)
    size = path.stat().st_size
    if expected_size is not None and size < expected_size:
        raise CheckpointError(
            f"{path} is cut off: it has {size:,} of {expected_size:,} bytes. Fetch it again."
        )
    if sha256(path) != expected_sha256:
        raise CheckpointError(
            f"{path} is cut off or altered: its SHA-256 is not the recorded {expected_sha256[:12]}... "
            "Fetch it again."
        )


def read_tensors(
    path: Path, expected_sha256: str | None, expected_size: int | None = None
) -> dict[str, Tensor]:
    if expected_sha256 is not None:
        verify(path, expected_sha256, expected_size)
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"{path} is not a whole safetensors file: {error}") from error


def check_fit(model: nn.Module, tensors: Mapping[str, Tensor], origin: PathLike) -> None:
    """Raise unless `tensors` are exactly the model's, by name and shape."""
    wanted = model.state_dict()
    faults = {
        "missing": wanted.keys() - tensors.keys(),
        "unexpected": tensors.keys() - wanted.keys(),
        "of another shape": {
            n for n in wanted.keys() & tensors.keys() if wanted[n].shape != tensors[n].shape
        },
    }
    found = [
        f"{len(names)} tensor(s) {fault}, such as {min(names)!r}" for fault, names in faults.items() if names
    ]
    if found:
        raise CheckpointError(f"{origin} does not fit this model and its options: {'; '.join(found)}.")


def load_tensors(model: nn.Module, tensors: Mapping[str, Tensor], origin: PathLike) -> None:
    check_fit(model, tensors, origin)
    model.load_state_dict(tensors)


def _check_file(path: Path, max_bytes: int) -> None:
    if not path.is_file():
        raise CheckpointError(f"{path} is missing.")
    if path.stat().st_size > max_bytes:
        raise CheckpointError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
