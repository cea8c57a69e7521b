"""`list`, `export` and `publish`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from monodepth_zoo.cli.output import MODEL_HELP, AsJson, print_json, print_table
from monodepth_zoo.errors import InputError
from monodepth_zoo.registry import list_models
from monodepth_zoo.weights.manifest import ModelInfo, load_manifest


def list_command(
    pattern: Annotated[str, typer.Argument(help="Such as '*kitti'.")] = "*",
    pretrained: Annotated[bool, typer.Option("--pretrained", help="Only models that have weights.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the models."""
    entries, names = load_manifest(), list_models(pattern, pretrained)
    if as_json:
        print_json(
            [
                {"name": n, "pretrained": n in entries, **(asdict(entries[n]) if n in entries else {})}
                for n in names
            ]
        )
    elif names:
        print_table([{"name": name, **_about(entries.get(name))} for name in names])
    else:
        raise InputError(f"No model matches {pattern!r}.")


def _about(info: ModelInfo | None) -> dict[str, Any]:
    if info is None:
        return {"parameters": None, "abs_rel": None, "summary": "No weights; it can be trained."}
    return {
        "parameters": f"{info.parameters / 1e6:.1f}M",
        "abs_rel": info.metrics[0].scores["abs_rel"],
        "summary": info.summary,
    }


def export(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("depth.onnx"),
    size: Annotated[
        str | None, typer.Option(help="WIDTHxHEIGHT of the input; by default the model's own.")
    ] = None,
) -> None:
    """Write a single-image model as ONNX."""
    match = re.fullmatch(r"(\d+)[x×](\d+)", size or "", re.IGNORECASE)
    if size and not match:
        raise InputError(f"--size must be WIDTHxHEIGHT, such as 640x192, not {size!r}.")
    from monodepth_zoo.factory import create_model

    print(
        create_model(model, pretrained=True).export_onnx(
            out, (int(match[2]), int(match[1])) if match else None
        )
    )


def publish(
    owner: Annotated[str, typer.Argument(help="A user or organisation on the Hugging Face Hub.")],
) -> None:
    """Publish every checkpoint in public repositories, and record them in the manifest."""
    from monodepth_zoo.training.release import publish_all

    for source in publish_all(owner):
        print(source)
