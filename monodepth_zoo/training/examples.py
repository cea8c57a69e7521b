"""From a sample to one training example: crop, zoom, mirror and colour, with cameras kept true."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from monodepth_zoo.data.sample import View
from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.cameras import Size
from monodepth_zoo.geometry.poses import relative
from monodepth_zoo.inference.images import resize
from monodepth_zoo.inference.predict import to_tensor
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.training.corpus import Item
from monodepth_zoo.training.recipe import Crop

DRAWS, HINT_STRIDE = 64, 16
MIRROR = np.diag([-1.0, 1, 1, 1])
SKY_STAND_IN = 1e4  # Finite, so that it can be averaged; any loss clamps it to the model's far limit.
Box = tuple[float, float, float, float]  # Left, top, right and bottom, as shares of the image.


@dataclass(frozen=True)
class Batch:
    """B examples of V views each; view 0 is the target. Depths are 0 where unknown.

    Attributes:
        images, plain_images: [B, V, 3, H, W], with and without the change of colours.
        intrinsics: [B, V, 3, 3].
        source_from_target: [B, V - 1, 4, 4], with `posed` [B, V - 1] saying which are known.
        focal_factor: [B, 1, 1, 1]; times a one-image network's output, it gives metres.
        depth, dense: [B, 1, H, W], measured and labelled, with `depth_metric` and `dense_metric` [B].
        hints: [B, C, H/16, W/16], a teacher's features; zeros, or no channels, where there are none.
        draws: [B, 64] uniform numbers for an objective's own random choices. They belong to the example,
            so a run's result does not depend on how batches are shared among processes.
    """

    images: Tensor
    plain_images: Tensor
    intrinsics: Tensor
    source_from_target: Tensor
    posed: Tensor
    focal_factor: Tensor
    depth: Tensor
    depth_metric: Tensor
    dense: Tensor
    dense_metric: Tensor
    hints: Tensor
    draws: Tensor

    @classmethod
    def join(cls, batches: list[Self]) -> Self:
        return cls(*(torch.cat([getattr(batch, field.name) for batch in batches]) for field in fields(cls)))

    def to(self, device: torch.device) -> Self:
        return type(self)(
            *(getattr(self, field.name).to(device, non_blocking=True) for field in fields(self))
        )


def source_views(item: Item) -> list[View]:
    """A stereo partner is a source too, unless it only serves to make labels."""
    partner = item.sample.partner if item.source.stereo and item.source.dense != "stereo" else None
    return [*item.sample.neighbours, *([partner] if partner else [])]


def source_poses(item: Item) -> list[np.ndarray | None]:
    """`source_from_target` of each source view, or None where it is unknown or not asked for."""
    origin = item.sample.view.world_from_camera
    return [
        relative(view.world_from_camera, origin)
        if origin is not None
        and view.world_from_camera is not None
        and (item.source.poses or view is item.sample.partner)
        else None
        for view in source_views(item)
    ]


def make_example(item: Item, crop: Crop, spec: ModelSpec, rng: np.random.Generator) -> Batch:
    """A batch of one."""
    sample, target = item.sample, item.sample.view
    views = [target, *source_views(item)]
    images = [view.load() for view in views]
    sizes = [(image.height, image.width) for image in images]
    # An unknown focal length is taken to be the one that `predict` implies.
    assumed = cameras.centred(spec.focal_px / spec.scale_for(sizes[0], None), sizes[0])
    matrices = [assumed if view.intrinsics is None else view.intrinsics for view in views]
    scale = np.exp(rng.uniform(*np.log(crop.zoom))) * spec.focal_px / cameras.focal_length(matrices[0])
    box, mirror = _choose_box(sizes[0], crop.size, scale, rng), rng.random() < crop.mirror

    plain = to_tensor(
        [resize(image, crop.size, _in_pixels(box, image.size)) for image in images]
    ).contiguous()
    intrinsics = np.array(
        [_cut_camera(*camera, box, crop.size) for camera in zip(matrices, sizes, strict=True)]
    )
    depth = _cut_depth(sample.depth() if sample.depth else None, box, crop.size)
    dense = _cut_depth(np.load(item.label, mmap_mode="r") if item.label else None, box, crop.size)
    dense, dense_metric = (
        (depth, item.depth_metric) if item.source.dense == "measured" else (dense, item.label_metric)
    )
    hints = _cut_hints(item.hints, box, crop.size)
    known = source_poses(item)
    poses = np.array([np.eye(4) if pose is None else pose for pose in known]).reshape(-1, 4, 4)
    if mirror:
        plain, depth, dense, hints = (values.flip(-1) for values in (plain, depth, dense, hints))
        intrinsics, poses = cameras.mirrored(intrinsics, crop.size[1]), MIRROR @ poses @ MIRROR
    return Batch(
        images=(recolour(plain, rng) if rng.random() < crop.colour else plain)[None],
        plain_images=plain[None],
        intrinsics=torch.from_numpy(intrinsics).float()[None],
        source_from_target=torch.from_numpy(poses).float()[None],
        posed=torch.tensor([[pose is not None for pose in known]], dtype=torch.bool),
        focal_factor=torch.full((1, 1, 1, 1), cameras.focal_length(intrinsics[0]) / spec.focal_px),
        depth=depth,
        depth_metric=torch.tensor([item.depth_metric]),
        dense=dense,
        dense_metric=torch.tensor([dense_metric]),
        hints=hints,
        draws=torch.from_numpy(rng.random((1, DRAWS), np.float32)),
    )


def _choose_box(image: Size, crop: Size, scale: float, rng: np.random.Generator) -> Box:
    shares = np.array(crop) / np.array(image) / scale
    shares /= max(1, shares.max())  # An image too small for the crop is zoomed further.
    if shares.min() > 0.98:  # As `predict` would see it.
        return 0, 0, 1, 1
    # Height in the image is a cue to depth, so crops stay near the middle rows.
    top, left = (1 - shares) * (rng.triangular(0, 0.5, 1), rng.random())
    return left, top, min(1, left + shares[1]), min(1, top + shares[0])


def _in_pixels(box: Box, width_height: tuple[int, int]) -> Box:
    width, height = width_height
    return box[0] * width, box[1] * height, box[2] * width, box[3] * height


def _cut_camera(intrinsics: np.ndarray, image: Size, box: Box, size: Size) -> np.ndarray:
    left, top, right, bottom = _in_pixels(box, image[::-1])
    return cameras.resized(cameras.cropped(intrinsics, top, left), (bottom - top, right - left), size)


def _cut_depth(depth: np.ndarray | None, box: Box, size: Size) -> Tensor:
    """[1, 1, H, W]. Each pixel averages the known log depths under it, so sparse maps keep their points."""
    if depth is None:
        return torch.zeros(1, 1, *size)
    left, top, right, bottom = _in_pixels(box, (depth.shape[1], depth.shape[0]))
    row, column = int(top), int(left)
    part = np.array(depth[row : math.ceil(bottom), column : math.ceil(right)])
    depth = torch.from_numpy(part).float().numpy()  # Far quicker from fp16 than NumPy is.
    inner = left - column, top - row, right - column, bottom - row

    def average(values: np.ndarray) -> Tensor:
        return torch.from_numpy(
            np.array(Image.fromarray(values).resize(size[::-1], Image.Resampling.BOX, inner))
        )

    finite, sky = (depth > 0) & (depth < np.inf), depth == np.inf
    weight = average(finite.astype(np.float32))
    mean = (average(np.log(np.where(finite, depth, np.float32(1)))) / weight).exp().where(weight > 0, 0)
    if sky.any():
        mean[average(sky.astype(np.float32)) > weight] = SKY_STAND_IN
    return mean[None, None]


def _cut_hints(file: Path | None, box: Box, size: Size) -> Tensor:
    rows, columns = (math.ceil(side / HINT_STRIDE) for side in size)
    if file is None:
        return torch.zeros(1, 0, rows, columns)
    left, top, right, bottom = box
    to_box = torch.tensor(
        [[[right - left, 0, left + right - 1], [0, bottom - top, top + bottom - 1]]]
    ).float()
    grid = F.affine_grid(to_box, [1, 1, rows, columns], align_corners=False)
    features = torch.from_numpy(np.load(file)).float()[None]
    return F.grid_sample(features, grid, padding_mode="border", align_corners=False)


def padded(batch: Batch, sources: int, hint_channels: int) -> Batch:
    """A batch filled up with unposed copies of its target and with empty hints, to join others."""
    missing = sources - batch.posed.shape[1]
    views = [*range(batch.images.shape[1]), *[0] * missing] if missing else slice(None)
    return replace(
        batch,
        images=batch.images[:, views],
        plain_images=batch.plain_images[:, views],
        intrinsics=batch.intrinsics[:, views],
        source_from_target=F.pad(batch.source_from_target, (0, 0, 0, 0, 0, missing)),
        posed=F.pad(batch.posed, (0, missing)),
        hints=F.pad(batch.hints, (0, 0, 0, 0, 0, hint_channels - batch.hints.shape[1])),
    )


def recolour(images: Tensor, rng: np.random.Generator) -> Tensor:
    """One random change of gamma, brightness, white balance, contrast and saturation for [V, 3, H, W]."""
    gamma, brightness, contrast, saturation = np.exp(rng.uniform(-1, 1, 4) * [0.35, 0.25, 0.2, 0.4])
    balance = torch.from_numpy(rng.uniform(0.93, 1.07, (3, 1, 1))).float()
    images = images.log().mul_(gamma).exp_().mul_(brightness * balance)
    images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
    return torch.lerp(images.mean(), images, contrast).clamp_(0, 1)
