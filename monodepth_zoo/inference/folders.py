"""Finding a user's inputs, and giving each an output name of its own."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from monodepth_zoo.errors import InputError
from monodepth_zoo.files import is_url, user_path
from monodepth_zoo.inference.images import SUFFIXES
from monodepth_zoo.inference.result import is_result

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv"})


@dataclass(frozen=True)
class Job:
    source: Path | str  # A file or a URL.
    stem: Path  # Its outputs are this, with their suffixes appended.

    @property
    def is_video(self) -> bool:
        return isinstance(self.source, Path) and self.source.suffix.lower() in VIDEO_SUFFIXES

    def output(self, suffix: str) -> Path:
        """A picture's file in a format. For a video, the colour video or the folder of frames."""
        if self.is_video:
            suffix = "mp4" if suffix == "jpg" else f"{suffix}-frames"
        return self.stem.with_name(f"{self.stem.name}.{suffix}")

    def last_output(self, suffix: str) -> Path:
        """The file that is written last, and so shows that a format is complete."""
        return self.output(suffix) / "times.txt" if self.is_video and suffix != "jpg" else self.output(suffix)

    def is_done(self, formats: Sequence[str]) -> bool:
        return all(os.path.exists(self.last_output(suffix)) for suffix in formats)  # noqa: PTH110


def natural_order(path: Path) -> list[tuple[str, float]]:
    """A sort key that puts `9.png` before `10.png`, and reads `1305031102.2.png` as a time."""
    return [(text, float(number or -1)) for text, number in re.findall(r"(\D*)(\d+(?:\.\d+)?)?", str(path))]


def list_images(folder: Path) -> list[Path]:
    """The pictures directly in a folder, in natural order."""
    return _wanted(folder, [file.name for file in folder.iterdir() if not file.is_dir()], SUFFIXES)


def _wanted(folder: Path, names: list[str], suffixes: frozenset[str]) -> list[Path]:
    """Hidden files, such as the `._a.jpg` that macOS leaves beside `a.jpg`, are not pictures."""
    files = (folder / name for name in sorted(names) if not name.startswith("."))
    return sorted((file for file in files if file.suffix.lower() in suffixes), key=natural_order)


def _walk(folder: Path, out: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    found, visited = [], {out.resolve()}
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(Path(parent).resolve())
        subfolders[:] = sorted(
            s for s in subfolders if not s.startswith(".") and Path(parent, s).resolve() not in visited
        )
        files = _wanted(Path(parent), names, SUFFIXES | VIDEO_SUFFIXES)
        found += [file for file in files if not is_result(file)]
    if not found:
        raise InputError(f"{folder} holds no pictures or videos.")
    return found


def plan_jobs(inputs: Sequence[str], out: Path) -> list[Job]:
    """One job for each file or URL. Outputs mirror the inputs' folders below their common parent.

    `a.jpg` gives `a.npy`, unless it has a sibling such as `a.png`: then it gives `a.jpg.npy`.
    """
    if not all(inputs):
        raise InputError("An input's name is empty.")
    paths = [Path(os.path.abspath(user_path(text))) for text in inputs if not is_url(text)]  # noqa: PTH100
    files = [file for path in paths for file in (_walk(path, out) if path.is_dir() else [path])]
    stems: dict[Path | str, Path] = {}
    if files:
        root = os.path.commonpath([path if path.is_dir() else path.parent for path in paths])
        siblings = cache(lambda folder: _count_stems(folder, out))
        for file in files:
            shared = siblings(file.parent)[file.stem.casefold()] > 1
            stems[file] = (file if shared else file.with_suffix("")).relative_to(root)
    for url in filter(is_url, inputs):
        stems[url] = Path(
            re.sub(r"[^\w-]", "_", PurePosixPath(re.split("[?#]", url)[0]).stem)[:100] or "image"
        )
    jobs, taken = [], set()
    for source, stem in stems.items():
        name, copy = str(stem), 1
        while name.casefold() in taken:  # Some file systems ignore case.
            copy += 1
            name = f"{stem}-{copy}"
        taken.add(name.casefold())
        jobs.append(Job(source, out / name))
    return jobs


def _count_stems(folder: Path, out: Path) -> Counter[str]:
    files = _wanted(folder, [file.name for file in folder.glob("*")], SUFFIXES | VIDEO_SUFFIXES)
    if folder.resolve() == out.resolve():  # Earlier outputs are no siblings.
        files = [file for file in files if not is_result(file)]
    return Counter(file.stem.casefold() for file in files)


def check_replaceable(path: Path) -> None:
    if path.suffix.lower() not in VIDEO_SUFFIXES and os.path.isfile(path) and not is_result(path):  # noqa: PTH113
        raise InputError(
            f"The output {path} would replace a file that is not a result. Choose another --out."
        )


def check_outputs(jobs: Sequence[Job], formats: Sequence[str]) -> None:
    """Refuse, before anything is written, to replace an input or any other file that is not a result."""
    inputs = {job.source.resolve() for job in jobs if isinstance(job.source, Path)}
    for path in (job.output(suffix) for job in jobs for suffix in formats):
        if Path(os.path.realpath(path)) in inputs:
            raise InputError(f"The output {path} would replace an input. Choose another --out.")
        check_replaceable(path)
