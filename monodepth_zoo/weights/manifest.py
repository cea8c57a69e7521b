"""`weights_manifest.json`: the one record of each checkpoint."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from monodepth_zoo.errors import CheckpointError
from monodepth_zoo.files import write_text
from monodepth_zoo.inference.spec import ModelSpec

FORMAT_VERSION = 1
PACKAGED_FILES = Path(__file__).with_name("files")
_IN_WHEEL = Path(__file__).with_name("weights_manifest.json")
MANIFEST_PATH = _IN_WHEEL if _IN_WHEEL.exists() else Path(__file__).parents[2] / _IN_WHEEL.name


@dataclass(frozen=True)
class Backbone:
    """A pinned `model.safetensors` on the Hugging Face Hub, whose tensors go under `prefix` in a model."""

    repo: str
    revision: str
    sha256: str
    prefix: str = ""


@dataclass(frozen=True)
class Training:
    data: str
    frames: int
    supervision: str
    start: str
    teacher: str | None
    steps: int
    hardware: str
    commands: list[str]


@dataclass(frozen=True)
class Measurement:
    """Scores on one split. `root` and `split` lie in the folder of sample data."""

    dataset: str
    root: str
    split: str | None
    protocol: str
    frames: int
    scores: dict[str, float]


@dataclass(frozen=True)
class ModelInfo:
    """A checkpoint: its file, what it can do, and how it was made."""

    name: str
    summary: str
    file: str
    size: int
    sha256: str
    format_version: int
    sources: list[str]
    backbone: Backbone | None
    licence: str
    parameters: int
    options: dict[str, Any]
    spec: ModelSpec
    training: Training
    metrics: list[Measurement]
    predict_ms: int  # From `benchmark checkpoints`, on the CPU that docs/speed.md names.

    @property
    def input_size(self) -> tuple[int, int]:
        return self.spec.input_size

    @property
    def depth_range(self) -> tuple[float, float]:
        return self.spec.depth_range

    @property
    def metric(self) -> bool:
        return self.spec.metric


def _parse(name: str, entry: dict[str, Any]) -> ModelInfo:
    nested = {
        "backbone": entry["backbone"] and Backbone(**entry["backbone"]),
        "spec": ModelSpec(**entry["spec"]),
        "training": Training(**entry["training"]),
        "metrics": [Measurement(**measurement) for measurement in entry["metrics"]],
    }
    return ModelInfo(name=name, **{**entry, **nested})


@cache
def _manifest_text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def load_manifest() -> dict[str, ModelInfo]:
    """Entries by model name. They are parsed anew, so a caller's changes reach nobody else."""
    entries = json.loads(_manifest_text(MANIFEST_PATH))["checkpoints"]
    return {name: _parse(name, entry) for name, entry in entries.items()}


def find_entry(name: str) -> ModelInfo:
    entries = load_manifest()
    if name not in entries:
        raise CheckpointError(f"{name} has no pretrained weights. These do: {', '.join(sorted(entries))}.")
    return entries[name]


def record_entry(info: ModelInfo) -> None:
    """Add or replace one entry in the manifest's file."""
    entries = {name: asdict(entry) for name, entry in sorted({**load_manifest(), info.name: info}.items())}
    for entry in entries.values():
        del entry["name"]
    document = {"format_version": FORMAT_VERSION, "checkpoints": entries}
    write_text(MANIFEST_PATH, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    _manifest_text.cache_clear()
