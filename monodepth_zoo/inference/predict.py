"""Running a network on prepared inputs, one or many."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from monodepth_zoo.errors import ZooError
from monodepth_zoo.geometry import cameras
from monodepth_zoo.inference.inputs import Prepared, Request, prepare
from monodepth_zoo.inference.result import DepthResult

T = TypeVar("T")
R = TypeVar("R")
ErrorHandler = Callable[[Request, ZooError], None]
GPU_BATCH_SIZE = 8
MAX_BATCH_PIXELS = 50_000_000  # Of the images as given, which wait in memory beside their results.


def to_tensor(pixels: Sequence[np.ndarray], device: torch.device | None = None) -> Tensor:
    """uint8 images [H, W, 3] as a float batch [B, 3, H, W] from 0 to 1."""
    return torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).float().div_(255)


def resize_depth(depth: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize [B, 1, H, W] bilinearly in inverse depth, which keeps planes flat."""
    return F.interpolate(depth.reciprocal(), size, mode="bilinear").reciprocal_()


def run_batch(model: Any, batch: Sequence[Prepared]) -> list[DepthResult]:
    """Predict for inputs of one layout (see `_layout`)."""
    parameter = next(model.parameters())

    def images(pixels: list[np.ndarray]) -> Tensor:
        return to_tensor(pixels, parameter.device).to(parameter.dtype)

    def matrices(values: list[Any]) -> Tensor:
        return torch.tensor(np.array(values), dtype=torch.float32, device=parameter.device)

    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with torch.inference_mode():
            views = {}
            if batch[0].sources:
                by_source = zip(*(item.sources for item in batch), strict=True)
                views = {
                    "sources": [images([view.pixels for view in source]) for source in by_source],
                    "intrinsics": matrices([[v.intrinsics for v in (i.target, *i.sources)] for i in batch]),
                    "source_from_target": matrices([item.source_from_target for item in batch]),
                }
            output = model(images([item.target.pixels for item in batch]), **views)
            return [_result(model, item, output, index) for index, item in enumerate(batch)]
    finally:
        for module in training:
            module.training = True


def _result(model: Any, item: Prepared, output: dict[str, Tensor], index: int) -> DepthResult:
    size, focal_px = item.picture.size, item.picture.exif_focal_px
    known = item.target.intrinsics is not None
    # The network answers for its own focal length. A longer one puts the same picture farther away.
    factor = 1.0
    if item.target.intrinsics is not None:
        factor = cameras.focal_length(item.target.intrinsics) / model.spec.focal_px
    # Given sources, it was given the cameras too, and has made that correction itself.
    depth = resize_depth(output["depth"][index, None].float() * (1.0 if item.sources else factor), size)
    confidence = None
    if "confidence" in output:
        resized = F.interpolate(output["confidence"][index, None].float(), size, mode="bilinear")
        confidence = resized[0, 0].clamp_(0, 1).cpu().numpy()
    return DepthResult(
        depth=depth[0, 0].cpu().numpy(),
        confidence=confidence,
        metric=known and model.spec.metric,
        image=item.picture.image,
        intrinsics=item.intrinsics if known or focal_px is None else cameras.centred(focal_px, size),
        sky_depth=model.spec.sky_depth * factor,
        source=item.picture.origin,
    )


def run_many(
    model: Any,
    requests: Iterable[Request],
    batch_size: int | None = None,
    on_error: ErrorHandler | None = None,
) -> Iterator[DepthResult]:
    """Results in the order of `requests`. A bad request raises in its turn, or goes to `on_error`."""
    # A CPU gains nothing from batches: one image's maps fit its caches better.
    batch_size = batch_size or (1 if next(model.parameters()).device.type == "cpu" else GPU_BATCH_SIZE)
    batch: list[Prepared] = []
    for_model = partial(prepare, spec=model.spec, multi_view=model.multi_view)
    for request, future in in_background(for_model, requests, ahead=1 + batch_size // 2):
        error = future.exception()
        if batch and (error or _layout(future.result()) != _layout(batch[0])):
            yield from run_batch(model, batch)
            batch = []
        if on_error and isinstance(error, ZooError):
            on_error(request, error)
            continue
        batch.append(future.result())
        if len(batch) == batch_size or sum(np.prod(item.picture.size) for item in batch) > MAX_BATCH_PIXELS:
            yield from run_batch(model, batch)
            batch = []
    if batch:
        yield from run_batch(model, batch)


def _layout(item: Prepared) -> list[tuple[int, ...]]:
    return [view.pixels.shape for view in (item.target, *item.sources)]


def in_background(
    function: Callable[[T], R], items: Iterable[T], ahead: int
) -> Iterator[tuple[T, Future[R]]]:
    """Each item with the future of `function(item)`. Threads work on the next `ahead` items meanwhile."""
    with ThreadPoolExecutor(min(ahead, 4)) as pool:
        started = ((item, pool.submit(function, item)) for item in items)
        waiting = deque(islice(started, ahead))
        while waiting:
            waiting.extend(islice(started, 1))
            yield waiting.popleft()
