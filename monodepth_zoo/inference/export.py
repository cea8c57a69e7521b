"""Exporting a single-image model to ONNX."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monodepth_zoo.errors import InputError, require
from monodepth_zoo.files import atomic_path
from monodepth_zoo.inference.spec import MAX_INPUT_PIXELS


class _DepthOnly(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        return self.model(image)["depth"]


def export_onnx(model: Any, path: Path, size: tuple[int, int] | None = None) -> None:
    """Write one file that maps `image` [1, 3, H, W], RGB from 0 to 1, to `depth` [1, 1, H, W]."""
    if model.multi_view:
        raise InputError(f"{model.name} is a fusion model; only single-image models can be exported.")
    height, width = size or model.spec.input_size
    if min(height, width) < 32 or height * width > MAX_INPUT_PIXELS:
        raise InputError(f"The size must be at least 32×32 and at most {MAX_INPUT_PIXELS:,} pixels.")
    require("onnxscript", "export")
    network = _DepthOnly(copy.deepcopy(model)).cpu().float().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network,
            (torch.rand(1, 3, height, width),),
            input_names=["image"],
            output_names=["depth"],
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the exporting machine.
    program.model.metadata_props.update(
        model=model.name,
        focal_px=str(model.spec.focal_px),
        metric=str(model.spec.metric).lower(),
        note="depth is in metres once multiplied by (the input's focal length in pixels / focal_px)"
        if model.spec.metric
        else "depth is up to scale (relative), not metres",
    )
    with atomic_path(path) as partial:
        program.save(partial, external_data=False)
