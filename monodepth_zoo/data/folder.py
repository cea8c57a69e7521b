"""A user's own folder of pictures, described by `metadata.csv`."""

import csv
import io
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from monodepth_zoo.data.sample import Sample, View, existing, image_loader, read_depth_map
from monodepth_zoo.errors import InputError
from monodepth_zoo.files import read_text
from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.poses import rigid

Row = dict[str, str]
COLUMNS = (
    "file_name",
    "depth_file_name",
    "depth_scale",
    "right_file_name",
    "baseline_m",
    "fx",
    "fy",
    "cx",
    "cy",
)
EMPTY = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})


def read_folder(root: Path, table: Path | None = None) -> list[Sample]:
    """One sample for each row of `table`, by default `metadata.csv`. File names are relative to `root`."""
    table = table or root / "metadata.csv"
    samples = []
    for number, row in _rows(table):
        try:
            samples.append(_sample(root, row))
        except InputError as error:
            raise InputError(f"{table}, line {number}: {error}") from error
    return samples


def _column(heading: str) -> str:
    return "_".join(heading.strip().lower().replace("-", " ").split())


def _rows(table: Path) -> Iterator[tuple[int, Row]]:
    """Numbered rows with their non-empty known cells. The header is the first line that names `file_name`."""
    lines = list(io.StringIO(read_text(table)))
    try:
        start, delimiter, header = _find_header(table, lines)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith("# ") or [_column(cell) for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise InputError(
                    f"{table}, line {start + reader.line_num}: "
                    f"{len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around a value that holds {delimiter!r}."
                )
            pairs = zip(header, cells, strict=False)
            yield start + reader.line_num, {k: v for k, v in pairs if k in COLUMNS and v.lower() not in EMPTY}
    except csv.Error as error:
        raise InputError(f"{table} is not valid CSV: {error}.") from error


def _find_header(table: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:50], start=1):
        for delimiter in ",;\t|":
            header = [
                _column(cell)
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if "file_name" in header:
                if twice := [column for column in COLUMNS if header.count(column) > 1]:
                    raise InputError(f"{table} has two columns named {twice[0]}.")
                return number, delimiter, header
    raise InputError(f"{table} has no file_name column.")


def _number(row: Row, column: str, positive: bool = True) -> float:
    if column not in row:
        raise InputError(f"{column} is needed, but empty.")
    text = row[column]
    # A mark before three digits may set off thousands, where that gives a value that the column could hold.
    if re.fullmatch(r"[1-9]\d?(,\d{3}|\.000)" if column == "depth_scale" else r"[1-9],\d{3}", text):
        whole, fraction = re.split("[.,]", text)
        raise InputError(
            f"{column} is {text!r}, which may mean {whole}{fraction} or {float(f'{whole}.{fraction}'):g}."
        )
    fraction = text.partition(",")[2]
    try:
        value = float(text.replace(",", "") if "." in fraction else text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or (positive and value <= 0):
        raise InputError(f"{column} must be a {'positive ' * positive}number, not {text!r}.")
    return value


def _sample(root: Path, row: Row) -> Sample:
    def path(column: str) -> Path:
        return root / row[column].replace("\\", "/")

    if "file_name" not in row:
        raise InputError("file_name is empty.")
    load = image_loader(path("file_name"))
    intrinsics = None
    if row.keys() & {"fx", "fy", "cx", "cy"}:
        fx = _number(row, "fx")
        fy = _number(row, "fy") if "fy" in row else fx
        if row.keys() & {"cx", "cy"}:
            centre = _number(row, "cx", positive=False), _number(row, "cy", positive=False)
        else:
            width, height = load().size
            centre = (width - 1) / 2, (height - 1) / 2
        intrinsics = cameras.pinhole(fx, fy, *centre)
    depth, metric = None, row.get("depth_scale", "").lower() != "relative"
    if "depth_file_name" in row:
        file = existing(path("depth_file_name"), "depth map")
        unscaled = not metric or ("depth_scale" not in row and file.suffix.lower() == ".npy")
        depth = partial(read_depth_map, file, 1.0 if unscaled else _number(row, "depth_scale"))
    partner = None
    if "right_file_name" in row:
        pose = rigid(translation=(_number(row, "baseline_m"), 0, 0)) if "baseline_m" in row else None
        partner = View(image_loader(path("right_file_name")), intrinsics, pose)
    return Sample(
        row["file_name"].replace("\\", "/"), View(load, intrinsics, np.eye(4)), depth, metric, partner=partner
    )
