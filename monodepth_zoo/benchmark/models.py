"""Whole models beside the networks that people use today. Random weights time the same as trained ones."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo import ops
from monodepth_zoo.benchmark.timing import Case, Contender
from monodepth_zoo.errors import require
from monodepth_zoo.factory import create_model
from monodepth_zoo.geometry.cameras import centred
from monodepth_zoo.geometry.poses import rigid
from monodepth_zoo.registry import list_models

KITTI_SIZE, KITTI_FOCAL_PX = (375, 1242), 721.5
POSES = [rigid(translation=(0.02 * z, 0, z)) for z in (0, -1.9, 2.1)]


class Monodepth2(nn.Module):
    """The layers that Monodepth2 runs for its finest output: a ResNet-18 and a U-Net decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = timm.create_model("resnet18", features_only=True)
        widths, skips = (256, 128, 64, 32, 16), (256, 128, 64, 64, 0)
        conv = partial(nn.Conv2d, kernel_size=3, padding=1, padding_mode="reflect")
        self.before = nn.ModuleList(map(conv, (512, *widths), widths))
        self.after = nn.ModuleList(
            conv(width + skip, width) for width, skip in zip(widths, skips, strict=True)
        )
        self.head = conv(widths[-1], 1)

    def forward(self, images: Tensor) -> Tensor:
        *skips, x = self.encoder(images)
        for before, after in zip(self.before, self.after, strict=True):
            x = F.interpolate(F.elu(before(x), inplace=True), scale_factor=2)
            x = F.elu(after(torch.cat([x, skips.pop()], 1) if skips else x), inplace=True)
        return self.head(x).sigmoid()


def _forward(network: nn.Module, device: torch.device, *shape: int) -> Contender:
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    images = torch.rand(shape, device=device, dtype=dtype).contiguous(memory_format=torch.channels_last)
    network = network.eval().to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return torch.inference_mode()(lambda: [network(images)])


def _depth_anything() -> nn.Module:
    transformers = require("transformers", "benchmark")
    return transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())


def _write_frame(folder: str) -> Path:
    """A JPEG of a KITTI frame's size, which takes at least as long to decode."""
    from PIL import Image

    path = Path(folder, "frame.jpg")
    Image.merge("RGB", [Image.effect_noise(KITTI_SIZE[::-1], 20) for _ in range(3)]).save(path, quality=90)
    return path


def _predict(model: Any, *arguments: Any, **options: Any) -> list[Tensor]:
    return [torch.from_numpy(model.predict(*arguments, **options).depth)]


def _on_frames(model: Any, frame: Path) -> Contender:
    views = {"sources": [frame, frame], "poses": POSES} if model.multi_view else {}
    return partial(_predict, model, frame, focal_px=KITTI_FOCAL_PX, **views)


def model_cases(device: torch.device, small: bool) -> Iterator[Case]:
    ift, depth_anything = (
        create_model("ift-bilateral-kitti", pretrained=True, device=device),
        _depth_anything(),
    )
    height, width = (28, 56) if small else (196, 644)
    label = f"Depth Anything V2 Small, {width}×{height}"
    if device.type == "cpu":
        size = (64, 64) if small else (192, 640)
        peers = {
            label: _forward(depth_anything, device, 1, 3, height, width),
            f"Monodepth2, {size[1]}×{size[0]}": _forward(Monodepth2(), device, 1, 3, *size),
        }
        with TemporaryDirectory() as folder:
            ours = partial(_predict, ift, _write_frame(folder))
            for name, peer in peers.items():
                yield Case("IFT, whole predict", "1242×375 JPEG", ours, {name: peer}, comparable=False)
    for batch in (1, 2 if small else 16) if small or device.type != "cpu" else ():
        peer = _forward(depth_anything, device, batch, 3, height, width)
        yield Case(
            "IFT, forward",
            f"batch {batch}",
            _forward(ift, device, batch, 3, height - 4, width - 4),
            {label: peer},
            False,
        )


def fusion_cases(device: torch.device, small: bool) -> Iterator[Case]:
    model = create_model(
        "depthmamba-fusion-kitti", pretrained=True, device=device, planes=8 if small else 128
    )
    precision = partial(torch.autocast, device.type, torch.bfloat16, enabled=device.type != "cpu")

    def on(backend: str, contender: Contender) -> Contender:
        def run() -> Any:
            with ops.use_backend(backend), precision():
                return contender()

        return run

    def against_reference(what: str, shape: str, contender: Contender) -> Case:
        return Case(what, shape, on("auto", contender), {"reference operators": on("reference", contender)})

    size = (32, 64) if small else (192, 640)
    images = torch.rand(3, 1, 3, *size, device=device)
    intrinsics = torch.tensor(centred(model.spec.focal_px, size), device=device).float().expand(1, 3, 3, 3)
    motion = torch.stack([torch.from_numpy(pose) for pose in POSES[1:]])[None].float().to(device)

    def step() -> list[Tensor]:
        model.train().zero_grad()
        output = model(images[0], images[1:], intrinsics, motion)
        torch.stack([value.mean() for value in output.values()]).sum().backward()
        return [output["depth"].detach()]

    yield against_reference("fusion, forward and backward", f"3 views, {size[1]}×{size[0]}", step)
    if small:
        return
    with TemporaryDirectory() as folder:
        predict = _on_frames(model.eval(), _write_frame(folder))
        yield against_reference("fusion, whole predict", "3 JPEGs, 1242×375", predict)


def checkpoint_cases(device: torch.device, small: bool) -> Iterator[Case]:
    peer = {"Depth Anything V2 Small, 644×196": _forward(_depth_anything(), device, 1, 3, 196, 644)}
    with TemporaryDirectory() as folder:
        frame = _write_frame(folder)
        for name in list_models("ift-*" if small else "*", pretrained=True):
            model = create_model(name, pretrained=True, device=device)
            shape = "3 JPEGs, 1242×375" if model.multi_view else "1242×375 JPEG"
            yield Case(f"{name}, whole predict", shape, _on_frames(model, frame), peer, comparable=False)
