"""What the commands print, and the options that they share."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import typer

from monodepth_zoo.errors import InputError

T = TypeVar("T")
DEFAULT_MODEL = "dinov2-bilateral-general"
MODEL_HELP = "A name from `list`, local-dir:FOLDER or hf-hub:ORG/REPO."
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1. By default a GPU if there is one.")]


def complain(problem: object) -> None:
    print("Error:", " ".join(str(problem).split()), file=sys.stderr)


def pick_device(device: str | None) -> str:
    import torch

    return device or ("cuda" if torch.cuda.is_available() else "cpu")


def comma_list(text: str | None, convert: Callable[[str], T], option: str) -> tuple[T, ...]:
    try:
        return tuple(convert(part) for part in (text or "").replace(",", " ").split())
    except ValueError as error:
        raise InputError(f"{option} must be numbers with commas between them, not {text!r}.") from error


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    headings = list({heading: None for row in rows for heading in row})
    cells = [headings, *([_cell(row.get(heading)) for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value < 1 else f"{value:.2f}"
    return "-" if value is None else str(value)
