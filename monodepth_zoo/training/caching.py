"""Keeping on disk what is costly and cannot change: labels, and the features of a frozen trunk."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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
        with atomic_path(path) as partial:
            np.save(partial, compute().astype(np.float16))
    return path


@contextmanager
def cached_trunk(model: nn.Module) -> Iterator[None]:
    """While inside, a frozen `model.encoder.trunk` computes each distinct image only once, ever."""
    trunk = getattr(getattr(model, "encoder", None), "trunk", None)
    if trunk is None or any(parameter.requires_grad for parameter in trunk.parameters()):
        yield
        return
    compute, weights = trunk.forward, digest(*trunk.state_dict().values())

    def features(image: Tensor) -> Tensor:
        path = stored(
            "features",
            digest(weights, image),
            lambda: compute(image[None])[0].permute(1, 2, 0).float().cpu().numpy(),
        )
        return torch.from_numpy(np.load(path))

    trunk.forward = lambda images: (
        torch.stack([features(image) for image in images]).to(images).permute(0, 3, 1, 2)
    )
    try:
        yield
    finally:
        del trunk.forward
