"""Sweep source views over depth planes, and reduce them to cost volumes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..checks import check_integer, check_tensor
from ..dispatch import Operator
from . import reference
from .layout import volume_shapes


class CostVolumes(NamedTuple):
    """What `plane_sweep` returns. `permute(0, 4, 1, 2, 3)` gives `Conv3d` its channels-last input for free.

    Attributes:
        correlation: [batch, planes, H, W, groups] product of target and warped source features, averaged over
            each group of consecutive channels and over the sources that saw the cell.
        variance: [batch, planes, H, W, channels] population variance over the target and those sources.
        seen: [batch, planes, H, W] how many sources saw the cell. Where none did, both volumes are 0.
    """

    correlation: Tensor
    variance: Tensor
    seen: Tensor


_OPERATOR = Operator(__name__, reference.plane_sweep, volume_shapes, constant_inputs=2, constant_outputs=1)


def plane_sweep(
    target: Tensor, sources: Sequence[Tensor], projections: Tensor, depths: Tensor, groups: int = 1
) -> CostVolumes:
    """Warp each source onto the target at each depth and compare features, storing no warped map.

    Pixel centres lie at integer coordinates, x right and y down. A source sees a cell if the point is in
    front of it and falls within its image, from -0.5 to its size - 0.5. Sampling is bilinear, and repeats the
    edge in the outermost half pixel. Sources count equally, so their order changes nothing but rounding.

    Gradients flow to the features. `projections` and `depths` are constants; keep them in float32 under
    autocast, since a half-precision coordinate is off by whole pixels.

    Args:
        target: [batch, H, W, channels] features of the view whose depth is sought.
        sources: One or more feature maps [batch, h, w, channels], each of its own size.
        projections: [batch, sources, 3, 4]. Each takes `(x * depth, y * depth, depth, 1)`, for a pixel of
            `target`, to `(u * z, v * z, z)` for a pixel of that source. With intrinsics in pixels of the
            feature maps and `[R | t] = source_from_target`, it is `K_source @ [R @ inv(K_target) | t]`.
            A matrix of zeros masks its source for that image, so a batch may mix numbers of views.
        depths: [batch, planes] for planes that all pixels share, or [batch, planes, H, W]; along the target's
            optical axis, in the unit of `t`.
        groups: Into how many equal groups the correlation cuts the channels.

    Returns:
        The volumes, in the dtype of `target`.
    """
    check_tensor("target", target, ("batch", "H", "W", "channels"))
    batch, height, width, channels = target.shape
    if not isinstance(sources, (list, tuple)):
        raise TypeError(f"sources must be a list or tuple of tensors, got {type(sources).__name__}")
    if not sources:
        raise ValueError("sources must hold at least one feature map")
    for index, source in enumerate(sources):
        check_tensor(f"sources[{index}]", source, (batch, "h", "w", channels), like=target)
    check_tensor("projections", projections, (batch, len(sources), 3, 4), like=target)
    shared = not isinstance(depths, Tensor) or depths.ndim <= 2
    check_tensor(
        "depths", depths, (batch, "planes") if shared else (batch, "planes", height, width), like=target
    )
    check_integer("groups", groups, 1)
    if int(channels) % groups:
        raise ValueError(f"groups must divide the {channels} channels, got {groups}")
    for name, constant in (("projections", projections), ("depths", depths)):
        if constant.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires a gradient, but the sweep gives it none: pass {name}.detach()")

    packed = torch.cat([source.flatten(1, 2) for source in sources], 1)
    sizes = [size for source in sources for size in source.shape[1:3]]
    depths = depths[:, :, None, None] if shared else depths
    return CostVolumes(*_OPERATOR([target, packed, projections, depths], [groups, *sizes]))
