"""Finding a manifest entry's file: the user's source, then the package, then the manifest's own."""

import os
from collections.abc import Collection
from pathlib import Path

from torch import Tensor

from monodepth_zoo.errors import CheckpointError
from monodepth_zoo.files import PathLike, atomic_path, cache_folder, download, is_url, sha256, user_path
from monodepth_zoo.weights import hub, manifest
from monodepth_zoo.weights.checkpoint import WEIGHTS_FILE, read_tensors
from monodepth_zoo.weights.manifest import Backbone, ModelInfo

ENVIRONMENT_VARIABLE = "MONODEPTH_ZOO_WEIGHTS"


def pretrained_tensors(
    info: ModelInfo, wanted: Collection[str], user_source: PathLike | None = None
) -> dict[str, Tensor]:
    """Every tensor of a checkpoint, over those of its backbone that are `wanted`."""
    tensors = read_tensors(locate(info, user_source), info.sha256, info.size)
    backbone = backbone_tensors(info.backbone) if info.backbone else {}
    return {name: tensor for name, tensor in backbone.items() if name in wanted} | tensors


def backbone_tensors(backbone: Backbone) -> dict[str, Tensor]:
    file = hub.download_weights(backbone.repo, WEIGHTS_FILE, backbone.revision, backbone.sha256)
    return {backbone.prefix + name: tensor for name, tensor in read_tensors(file, None).items()}


def locate(info: ModelInfo, user_source: PathLike | None = None) -> Path:
    """The file from the first source that has one. A source that is broken is an error, not a miss."""
    named = user_source or os.environ.get(ENVIRONMENT_VARIABLE)
    places = [os.fspath(place) for place in (named, manifest.PACKAGED_FILES, *info.sources) if place]
    if named and not is_url(named) and not places[0].startswith(hub.PREFIX) and not user_path(named).exists():
        raise CheckpointError(f"The weights folder {named} is missing.")
    for place in places:
        if path := _look_in(place, info):
            return path
    raise CheckpointError(f"{info.file} is missing. Looked in: {', '.join(places)}.")


def _look_in(place: str, info: ModelInfo) -> Path | None:
    if is_url(place):
        address, mark, query = place.partition("?")
        address = address if address.endswith(".safetensors") else f"{address.rstrip('/')}/{info.file}"
        return _download(address + mark + query, info)
    if place.startswith(hub.PREFIX):
        repo, revision = hub.split_name(place)
        return hub.download_weights(repo, info.file, revision, info.sha256)
    path = user_path(place)
    if (path / WEIGHTS_FILE).is_file() and not (path / info.file).exists():
        raise CheckpointError(f'{place} holds a saved model. Load it by the name "local-dir:{place}".')
    path = path / info.file if path.is_dir() else path
    return path if path.is_file() else None


def _download(url: str, info: ModelInfo) -> Path:
    cached = cache_folder() / "weights" / f"{info.sha256}.safetensors"
    if cached.is_file() and sha256(cached) == info.sha256:
        return cached
    with atomic_path(cached) as partial:
        try:
            with partial.open("wb") as file:
                download(url, file, info.size)
        except OSError as error:
            raise CheckpointError(f"Cannot download {url}: {error}.") from None
        if sha256(partial) != info.sha256:
            raise CheckpointError(f"{url} is cut off or altered: its SHA-256 is not the manifest's.")
    return cached
