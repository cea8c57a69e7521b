"""Turning a run into a shipped checkpoint, and shipped checkpoints into Hub repositories."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from monodepth_zoo.data.datasets import Selection
from monodepth_zoo.errors import InputError
from monodepth_zoo.evaluation.evaluate import evaluate, samples_for
from monodepth_zoo.evaluation.protocols import PROTOCOLS
from monodepth_zoo.factory import create_model
from monodepth_zoo.files import read_text, write_text
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.weights import cards, checkpoint, hub, manifest, sources
from monodepth_zoo.weights.manifest import Measurement, ModelInfo
from monodepth_zoo.weights.saving import save_model

MAX_FILE_BYTES = 12 << 20
GENERATED_PAGES = ("README.md", "docs/models.md")


def measure(model: DepthModel, plan: Measurement, data_root: Path) -> Measurement:
    """Take again the measurement that `plan` describes."""
    protocol = PROTOCOLS[plan.protocol]
    selection = Selection(dataset=plan.dataset, root=str(data_root / plan.root), split=plan.split)
    report = evaluate(model, samples_for(selection, protocol, model.multi_view), protocol)
    scores = report.scores | ({"unscaled_abs_rel": report.unscaled["abs_rel"]} if report.unscaled else {})
    return replace(
        plan, frames=report.frames, scores={name: round(value, 4) for name, value in scores.items()}
    )


def release_run(run: Path, data_root: Path) -> ModelInfo:
    """Write a run's fp16 file into the package, and bring its manifest entry up to date.

    The entry must exist: it says what to measure, and holds the words that describe the training.
    """
    model = create_model(f"local-dir:{run}")
    entry = manifest.find_entry(model.name)
    backbone = sources.backbone_tensors(model.backbone) if model.backbone else {}
    tensors = {
        name: tensor.half() if tensor.is_floating_point() else tensor
        for name, tensor in model.state_dict().items()
        if name not in backbone or not torch.equal(tensor, backbone[name])
    }
    if sum(tensor.nbytes for tensor in tensors.values()) > MAX_FILE_BYTES:
        raise InputError(
            f"The checkpoint would be larger than {MAX_FILE_BYTES >> 20} MiB. Freeze more of its backbone."
        )
    model.load_state_dict(tensors, strict=False)  # What is measured is what is shipped.
    metrics = [measure(model, plan, data_root) for plan in entry.metrics]
    file = manifest.PACKAGED_FILES / entry.file
    digest = checkpoint.write_tensors(file, tensors)
    info = replace(
        entry,
        size=file.stat().st_size,
        sha256=digest,
        sources=[],
        backbone=model.backbone,
        options=model.options,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        spec=model.spec,
        metrics=metrics,
    )
    manifest.record_entry(info)
    for page in GENERATED_PAGES:
        path = manifest.MANIFEST_PATH.parent / page
        write_text(path, with_generated_parts(read_text(path)))
    return info


def with_generated_parts(page: str) -> str:
    """A page in which whatever stands between `<!-- manifest: PART -->` and `<!-- end -->` is up to date."""
    entries = manifest.load_manifest().values()
    parts = {
        "overview": cards.overview(entries),
        "details": "\n\n".join(f"### {info.name}\n\n{cards.details(info)}" for info in entries),
    }
    return re.sub(
        r"(?s)(<!-- manifest: (\w+) -->).*?(<!-- end -->)", lambda m: f"{m[1]}\n{parts[m[2]]}\n{m[3]}", page
    )


def publish_all(owner: str) -> Iterator[str]:
    """Push each checkpoint to `owner/name`, and record that commit as a source. Yields the sources."""
    for name, info in manifest.load_manifest().items():
        repo = f"{owner}/{name}"
        with TemporaryDirectory() as folder:
            save_model(create_model(name, pretrained=True), Path(folder), hub.PREFIX + repo)
            shutil.copy(sources.locate(info), Path(folder, info.file))
            source = hub.upload_folder(Path(folder), repo, private=False, revision=None, token=None)
        others = [other for other in info.sources if hub.split_name(other)[0] != repo]
        manifest.record_entry(replace(info, sources=[source, *others]))
        yield source
