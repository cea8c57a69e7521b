"""DDAD in Toyota's DGP format: `ddad.json`, and a folder for each scene."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from monodepth_zoo.data.sample import Sample, View, existing, image_loader
from monodepth_zoo.errors import InputError, unknown_name
from monodepth_zoo.files import read_text
from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.cameras import Size
from monodepth_zoo.geometry.poses import relative, rigid, rotation_from_quaternion

SPLITS = {"train": "0", "val": "1", "test": "2"}


def read_ddad(
    root: Path, split: str, neighbours: Sequence[int] = (), names: Sequence[str] = ()
) -> list[Sample]:
    """Every camera, or those in `names`, at every time that has all the `neighbours` offsets."""
    index = root if root.is_file() else root / "ddad.json"
    try:
        splits = json.loads(read_text(index))["scene_splits"]
        if SPLITS.get(split, split) not in splits:
            raise unknown_name("DDAD split", split, [*splits, *(k for k, v in SPLITS.items() if v in splits)])
        scenes = [index.parent / name for name in splits[SPLITS.get(split, split)]["filenames"]]
        return [sample for scene in scenes for sample in _read_scene(scene, neighbours, names)]
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{index} or one of its scenes is not in the DGP format: {error!r}") from error


def _pose(record: dict[str, Any]) -> np.ndarray:
    """Sensor to world. The format leaves out fields that are zero."""
    rotation = rotation_from_quaternion(*(record["rotation"].get(key, 0) for key in ("qw", "qx", "qy", "qz")))
    return rigid(rotation, [record["translation"].get(axis, 0) for axis in "xyz"])


def _read_scene(path: Path, neighbours: Sequence[int], names: Sequence[str]) -> list[Sample]:
    scene, folder = json.loads(read_text(path)), path.parent
    data = {datum["key"]: datum for datum in scene["data"]}
    # Samples name their data by key; the order of `data` means nothing.
    times = [
        {data[key]["id"]["name"].upper(): data[key]["datum"] for key in s["datum_keys"]}
        for s in scene["samples"]
    ]
    calibrations = {
        key: json.loads(read_text(folder / "calibration" / f"{key}.json"))
        for key in {sample["calibration_key"] for sample in scene["samples"]}
    }

    def view(time: int, name: str) -> View:
        calibration, image = (
            calibrations[scene["samples"][time]["calibration_key"]],
            times[time][name]["image"],
        )
        lens = dict(zip(map(str.upper, calibration["names"]), calibration["intrinsics"], strict=True))[name]
        intrinsics = cameras.pinhole(*(lens[key] for key in ("fx", "fy", "cx", "cy")))
        return View(image_loader(folder / image["filename"]), intrinsics, _pose(image["pose"]))

    samples = []
    for time, sensors in enumerate(times):
        if not all(0 <= time + offset < len(times) for offset in neighbours):
            continue
        present = sorted(name for name, datum in sensors.items() if "image" in datum)
        for name in [name.upper() for name in names] or present:
            if name not in present:
                raise unknown_name(f"camera in {folder.name}", name, present)
            image, cloud, target = sensors[name]["image"], sensors["LIDAR"]["point_cloud"], view(time, name)
            projection = target.intrinsics @ relative(_pose(image["pose"]), _pose(cloud["pose"]))[:3]
            file = existing(folder / cloud["filename"], "point cloud")
            depth = partial(_cloud_depth, file, projection, (image["height"], image["width"]))
            others = tuple(view(time + offset, name) for offset in neighbours)
            samples.append(Sample(f"{folder.name}/{image['filename']}", target, depth, neighbours=others))
    return samples


def _cloud_depth(path: Path, projection: np.ndarray, size: Size) -> np.ndarray:
    try:
        with np.load(path, allow_pickle=False) as archive:
            points = archive["data"][:, :3]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"Cannot read the point cloud {path}: {error}") from error
    return cameras.rasterise(*cameras.project(points, projection), size)
