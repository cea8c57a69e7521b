"""Any data set by name."""

from dataclasses import dataclass
from pathlib import Path

from monodepth_zoo.data.ddad import read_ddad
from monodepth_zoo.data.folder import read_folder
from monodepth_zoo.data.frames import read_frames
from monodepth_zoo.data.kitti import TRUTHS, read_kitti
from monodepth_zoo.data.make3d import read_make3d
from monodepth_zoo.data.nyu import read_nyu
from monodepth_zoo.data.rendered import read_rendered
from monodepth_zoo.data.sample import Sample
from monodepth_zoo.errors import InputError, unknown_name
from monodepth_zoo.files import user_path

DATASETS = ("kitti", "ddad", "nyu", "make3d", "folder", "frames", "rendered")
MAX_RENDERED_SIDE = 4096


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which samples to read, and what to read with them. A reader ignores what it cannot use.

    Attributes:
        root: The data set's folder.
        split: A list file for `kitti`, a table for `folder`, a split's number or name for `ddad` and
            `nyu`, a pose file for `frames`, and a range of seeds such as `0-99` for `rendered`.
        truth: KITTI's `raw` or `improved` truth, or `none`.
        neighbours: Frame offsets to read beside each frame.
        poses: Whether to read the data set's poses.
        stereo: Whether to read KITTI's other camera.
        cameras: DDAD's cameras by name: all by default for `ddad`, and none for `rendered`.
        traffic: Whether cars move in rendered scenes.
        suburb: Whether rendered scenes are open, with distant houses and trees.
        size: Height and width of rendered pictures.
        intrinsics: fx, fy, cx, cy of `frames`, or only its focal length.
    """

    dataset: str
    root: str = "."
    split: str | None = None
    truth: str = "raw"
    neighbours: tuple[int, ...] = ()
    poses: bool = False
    stereo: bool = False
    cameras: tuple[str, ...] = ()
    traffic: bool = False
    suburb: bool = False
    size: tuple[int, int] | None = None
    intrinsics: tuple[float, ...] = ()


def read_samples(selection: Selection, base: Path = Path()) -> list[Sample]:
    """The selected samples. A relative root starts at `base`. A missing file is an error."""
    if selection.dataset not in DATASETS:
        raise unknown_name("data set", selection.dataset, DATASETS)
    if selection.truth not in TRUTHS:
        raise unknown_name("truth", selection.truth, TRUTHS)
    root = base / user_path(selection.root)
    if selection.dataset != "rendered" and not root.exists():
        raise InputError(f"The data folder {root} is missing.")
    samples = _read(selection, root)
    if not samples:
        raise InputError(f"{root} holds no {selection.dataset} samples for the split {selection.split!r}.")
    return samples


def _read(s: Selection, root: Path) -> list[Sample]:
    file = None
    if s.split:
        file = user_path(s.split)
        file = file if file.is_file() else root / file
    match s.dataset:
        case "kitti":
            if file is None:
                raise InputError("KITTI needs a split: a list file with 'drive frame l|r' on each line.")
            return read_kitti(
                root, file, truth=s.truth, neighbours=s.neighbours, poses=s.poses, stereo=s.stereo
            )
        case "ddad":
            return read_ddad(root, s.split or "val", s.neighbours, s.cameras)
        case "nyu":
            return read_nyu(root, s.split or "test")
        case "make3d":
            return read_make3d(root)
        case "folder":
            return read_folder(root, file)
        case "frames":
            return read_frames(root, s.neighbours, s.intrinsics, file)
        case _:
            first, _, last = (s.split or "0-7").partition("-")
            if not (first.isdecimal() and last.isdecimal()):
                raise InputError(
                    f"The split of rendered scenes is a range of seeds such as 0-99, not {s.split!r}."
                )
            if s.size and not 8 <= min(s.size) <= max(s.size) <= MAX_RENDERED_SIDE:
                raise InputError(
                    f"The sides of rendered pictures are from 8 to {MAX_RENDERED_SIDE}, not {s.size}."
                )
            seeds = range(int(first), int(last) + 1)
            return read_rendered(seeds, s.neighbours, s.size, s.cameras, s.traffic, s.suburb)
