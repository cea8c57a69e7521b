"""Keeping what is costly and cannot change: labels on disk, and decoded pictures in memory."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from monodepth_zoo.data.sample import Sample, View
from monodepth_zoo.files import atomic_path, cache_folder


def digest(*parts: Any) -> str:
    """A name for some text, arrays and tensors, by content."""
    hasher = hashlib.sha256()
    for part in parts:
        part = part.detach().cpu().numpy() if isinstance(part, Tensor) else part
        hasher.update(str(getattr(part, "shape", "")).encode())
        hasher.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return hasher.hexdigest()[:32]


def stored(kind: str, key: str, compute: Callable[[], np.ndarray]) -> Path:
    """The cache's fp16 file for `key`, computed if it is not there."""
    path = cache_folder() / kind / f"{key}.npy"
    if not path.is_file():
        with atomic_path(path) as unfinished:
            np.save(unfinished, compute().astype(np.float16))
    return path


class MemoryCache:
    """Keeps the first decoded pictures and depth maps that fit `room` bytes. Users must not change them."""

    def __init__(self, room: int) -> None:
        self.room = room
        self._kept: dict[Callable[[], Any], Any] = {}

    def wrap(self, sample: Sample) -> Sample:
        def view(view: View) -> View:
            return replace(view, load=partial(self._load, view.load))

        return replace(
            sample,
            view=view(sample.view),
            depth=partial(self._load, sample.depth) if sample.depth else None,
            neighbours=tuple(map(view, sample.neighbours)),
            partner=view(sample.partner) if sample.partner else None,
        )

    def _load(self, load: Callable[[], Any]) -> Any:
        if load in self._kept:
            return self._kept[load]
        value = load()
        size = value.nbytes if isinstance(value, np.ndarray) else 4 * value.width * value.height
        if size <= self.room:
            self._kept[load], self.room = value, self.room - size
        return value
