"""A user's images and cameras, checked and resized for a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monodepth_zoo.errors import InputError
from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.poses import checked_poses, relative
from monodepth_zoo.inference.images import ImageInput, Picture, load_picture, resize
from monodepth_zoo.inference.spec import ModelSpec

MAX_SOURCES = 8


@dataclass(frozen=True)
class Request:
    """The arguments of one `predict` call."""

    image: ImageInput
    focal_px: float | None = None
    intrinsics: Any = None
    sources: Sequence[ImageInput] = ()
    poses: Any = None


@dataclass(frozen=True)
class NetworkView:
    """uint8 pixels [H, W, 3] at the network's size, with their intrinsics if known."""

    pixels: np.ndarray
    intrinsics: np.ndarray | None


@dataclass(frozen=True)
class Prepared:
    picture: Picture
    intrinsics: np.ndarray | None  # In pixels of `picture`.
    target: NetworkView
    sources: list[NetworkView]
    source_from_target: list[np.ndarray]


def prepare(request: Request, spec: ModelSpec, multi_view: bool) -> Prepared:
    views = _count_views(request, multi_view)
    check_camera_arguments(request.focal_px, request.intrinsics, request.poses is not None)
    poses: Any = [] if request.poses is None else checked_poses(request.poses, views)
    pictures = [load_picture(image) for image in (request.image, *request.sources)]
    matrices = _intrinsics(request, pictures)
    target, *sources = (_for_network(*view, spec) for view in zip(pictures, matrices, strict=True))
    return Prepared(
        pictures[0], matrices[0], target, sources, [relative(pose, poses[0]) for pose in poses[1:]]
    )


def check_camera_arguments(focal_px: Any, intrinsics: Any, has_poses: bool) -> None:
    if focal_px is not None and intrinsics is not None:
        raise InputError("Give focal_px or intrinsics, not both.")
    if has_poses and focal_px is None and intrinsics is None:
        raise InputError("poses need intrinsics or focal_px.")
    try:
        usable = focal_px is None or 0 < float(focal_px) < math.inf
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise InputError(f"focal_px must be a positive number, not {focal_px!r}.")


def _count_views(request: Request, multi_view: bool) -> int:
    if not isinstance(request.sources, list | tuple) and getattr(request.sources, "ndim", 0) != 4:
        raise InputError("sources must be a list of images, even if it holds only one.")
    count = len(request.sources)
    if count and not multi_view:
        raise InputError("This model sees one image, so it takes no sources. Use a depthmamba-fusion model.")
    if count > MAX_SOURCES:
        raise InputError(f"sources holds {count} images; the limit is {MAX_SOURCES}.")
    if count and request.poses is None:
        raise InputError("sources need poses: one 4×4 camera-to-world matrix for each of [image, *sources].")
    return 1 + count


def _intrinsics(request: Request, pictures: list[Picture]) -> list[np.ndarray | None]:
    if request.intrinsics is not None:
        name, shared = "intrinsics", len(cameras.as_matrices(request.intrinsics, 3, "intrinsics")) == 1
        matrices = list(cameras.checked_intrinsics(request.intrinsics, len(pictures)))
    elif request.focal_px is not None:
        name, shared = "focal_px", True
        matrices = [cameras.centred(float(request.focal_px), picture.size) for picture in pictures]
    else:
        return [None] * len(pictures)
    if shared and len({picture.size for picture in pictures}) > 1:
        raise InputError(
            f"The views differ in size, so one {name} cannot fit them. Give intrinsics for each."
        )
    for matrix, picture in zip(matrices, pictures, strict=True):
        check_focal_length(matrix, picture.size, name)
    return list(matrices)


def check_focal_length(intrinsics: np.ndarray, size: tuple[int, int], name: str) -> None:
    """Refuse a field of view beyond 157°: the focal length is then in millimetres, or normalised."""
    for focal, side in ((intrinsics[1, 1], size[0]), (intrinsics[0, 0], size[1])):
        if not side / 10 <= focal < math.inf:
            raise InputError(
                f"{name} gives a focal length of {focal:g} for a {size[1]}×{size[0]} image. "
                "It must be in pixels of that image, not in millimetres or normalised."
            )


def _for_network(picture: Picture, intrinsics: np.ndarray | None, spec: ModelSpec) -> NetworkView:
    size = spec.size_for(picture.size, None if intrinsics is None else cameras.focal_length(intrinsics))
    scaled = None if intrinsics is None else cameras.resized(intrinsics, picture.size, size)
    return NetworkView(resize(picture.image, size), scaled)
