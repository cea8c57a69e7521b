"""What every model in the zoo can do."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from monodepth_zoo.errors import InputError
from monodepth_zoo.files import PathLike, user_path
from monodepth_zoo.inference import video
from monodepth_zoo.inference.export import export_onnx
from monodepth_zoo.inference.images import ImageInput, load_picture
from monodepth_zoo.inference.inputs import Request, prepare
from monodepth_zoo.inference.predict import run_batch, run_many
from monodepth_zoo.inference.result import DepthResult
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.weights import hub
from monodepth_zoo.weights.manifest import Backbone, ModelInfo
from monodepth_zoo.weights.saving import save_model


class DepthModel(nn.Module):
    """Base class of the zoo's models and of yours.

    `forward` takes RGB images [B, 3, H, W] from 0 to 1 and returns a dict whose `depth` is [B, 1, H, W],
    true for a camera with the focal length `spec.focal_px`.
    """

    spec = ModelSpec()
    multi_view = False
    backbone: Backbone | None = None  # Pretrained weights that training may start from.
    # Set by `create_model`.
    name = ""
    options: dict[str, Any]
    info: ModelInfo | None = None
    licence: str | None = None

    def predict(
        self,
        image: ImageInput,
        *,
        focal_px: float | None = None,
        intrinsics: Any = None,
        sources: Sequence[ImageInput] = (),
        poses: Any = None,
    ) -> DepthResult:
        """Depth of one image.

        Args:
            image: A path, URL, PIL image, RGB array [H, W, 3] or tensor [3, H, W].
            focal_px: The focal length in pixels of `image`. With it, a metric model gives metres.
            intrinsics: Instead of `focal_px`: 3×3 in pixels, or one for each of `[image, *sources]`.
            sources: For fusion models, up to eight other views of the scene.
            poses: One 4×4 camera-to-world matrix for each of `[image, *sources]`, in metres,
                with x right, y down and z forward.
        """
        request = Request(image, focal_px, intrinsics, sources, poses)
        return run_batch(self, [prepare(request, self.spec, self.multi_view)])[0]

    def predict_many(
        self,
        images: Iterable[ImageInput],
        *,
        focal_px: float | None = None,
        intrinsics: Any = None,
        batch_size: int | None = None,
    ) -> Iterator[DepthResult]:
        """Results in the order of `images`: batched, decoding ahead, in constant memory.

        `batch_size` is 1 on a CPU and 8 elsewhere by default.
        """
        if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) != 4:
            raise InputError("images must be a list or iterator of images. For one image, use predict.")
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        return run_many(
            self, (Request(_snapshot(image), focal_px, intrinsics) for image in images), batch_size
        )

    def predict_video(
        self, path: PathLike, *, focal_px: float | None = None, intrinsics: Any = None
    ) -> Iterator[DepthResult]:
        """Steady depth for each frame of a video file, streamed. Frames are turned upright first."""
        return (result for result, _ in video.predict_frames(self, user_path(path), focal_px, intrinsics))

    def save_video(
        self, path: PathLike, out: PathLike, *, focal_px: float | None = None, intrinsics: Any = None
    ) -> Path:
        """Write `predict_video`'s depth as a colour video with the input's timing and one colour range."""
        path, out = user_path(path), user_path(out)
        if out.resolve() == path.resolve():
            raise InputError(f"Cannot save {out}: that is the input video.")
        arguments = self, path, focal_px, intrinsics
        video.write_video(out, video.predict_frames(*arguments), video.probe_range(*arguments))
        return out

    def export_onnx(self, path: PathLike, size: tuple[int, int] | None = None) -> Path:
        """Write a single-image model as ONNX, for inputs of `size` (height, width) or `spec.input_size`."""
        path = user_path(path)
        export_onnx(self, path, size)
        return path

    def save_pretrained(self, folder: PathLike) -> Path:
        """Write every tensor, a config and a model card. `create_model("local-dir:...")` loads them."""
        folder = user_path(folder)
        save_model(self, folder)
        return folder

    def push_to_hub(
        self, repo: str, *, private: bool = True, revision: str | None = None, token: str | None = None
    ) -> str:
        """Upload what `save_pretrained` writes. Returns the `hf-hub:` name of that very commit.

        A repository that this call creates is private unless you say otherwise.
        """
        with TemporaryDirectory() as folder:
            save_model(self, Path(folder), hub.PREFIX + repo.removeprefix(hub.PREFIX))
            return hub.upload_folder(Path(folder), repo, private=private, revision=revision, token=token)


def _snapshot(image: ImageInput) -> ImageInput:
    """A camera's loop may refill its buffer while this image still waits to be prepared."""
    if isinstance(image, Tensor):
        return image.detach().clone()
    if isinstance(image, Image.Image):
        return load_picture(image)
    return image.copy() if isinstance(image, np.ndarray) else image


def whole_numbers(name: str, values: Any, count: int, largest: int, smallest: int = 1) -> tuple[int, ...]:
    """Check an option that holds `count` whole numbers from `smallest` to `largest`."""
    if not isinstance(values, list | tuple) or len(values) != count:
        raise InputError(f"{name} must be a list of {count} numbers, not {values!r:.80}.")
    if not all(type(value) is int and smallest <= value <= largest for value in values):
        raise InputError(f"{name} must be whole numbers from {smallest} to {largest}, not {values!r:.80}.")
    return tuple(values)
