"""Depth-Mamba fusion: a single-view estimate, corrected by matching wherever matching can be trusted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo.errors import InputError, unknown_name
from monodepth_zoo.geometry.adjustment import adjusted_poses
from monodepth_zoo.geometry.warping import parallax, projection, scaled_intrinsics
from monodepth_zoo.inference.spec import ModelSpec
from monodepth_zoo.models import cost_volumes
from monodepth_zoo.models.base import DepthModel, whole_numbers
from monodepth_zoo.models.bilateral import BilateralDecoder, depth_from_logit, normalise, upsample
from monodepth_zoo.models.cost_volumes import FUSIONS, MATCH_CHANNELS, expectation, sweep
from monodepth_zoo.models.mamba_pyramid import BACKBONES, ChannelsLastConv, MambaPyramid
from monodepth_zoo.registry import register_model

FINE, COARSE = 1, 2  # The pyramid levels that are matched: 1/4 and 1/8.
FINE_PLANES, EVIDENCE, CONTEXT = 12, 7, 32
HALF_CONFIDENCE_ERROR = 0.15  # The expected error in log depth at which confidence is 0.5.


class Match(NamedTuple):
    """The multi-view branch's answer at 1/4 size. Depths are logarithms, at the model's own focal length."""

    depth: Tensor
    coarse_depth: Tensor
    attention_depth: Tensor
    evidence: Tensor  # What says whether to believe it; all zero where nothing could be matched.
    usable: Tensor  # From 0, where no source sees a pixel or none has moved, to 1.


class DepthMamba(DepthModel):
    multi_view = True
    matching_parts = ("describe", "coarse", "fine", "context", "judge")

    def __init__(
        self,
        spec: ModelSpec,
        backbone: str,
        fusion: str,
        widths: Sequence[int],
        depths: Sequence[int],
        states: int,
        planes: int,
        adjust_poses: bool,
    ) -> None:
        super().__init__()
        for kind, name, known in (("backbone", backbone, BACKBONES), ("fusion", fusion, FUSIONS)):
            if name not in known:
                raise unknown_name(kind, str(name), known)
        if not isinstance(adjust_poses, bool):
            raise InputError(f"adjust_poses must be True or False, not {adjust_poses!r:.80}.")
        self.adjust_poses = adjust_poses
        widths = whole_numbers("widths", widths, 5, 2048)
        self.spec, self.planes = spec, whole_numbers("planes", [planes], 1, 256, smallest=8)[0]
        self.encoder = MambaPyramid(
            backbone,
            widths,
            whole_numbers("depths", depths, 4, 32),
            *whole_numbers("states", [states], 1, 16),
        )
        self.single_view = BilateralDecoder(widths, (8, 24, 48, 96, 128))
        self.describe = nn.ModuleList(
            ChannelsLastConv(widths[level], MATCH_CHANNELS, 3, padding=1) for level in (FINE, COARSE)
        )
        self.coarse, self.fine = cost_volumes.CoarseMatcher(fusion), cost_volumes.FineMatcher()
        self.context = nn.ModuleList(nn.Conv2d(widths[level], CONTEXT, 1) for level in (FINE, COARSE + 1))
        # Each pixel sees its own evidence, and the whole image's: a wrong pose spoils matches everywhere.
        self.judge = nn.Sequential(
            nn.Conv2d(CONTEXT + 2 * EVIDENCE + 1, CONTEXT, 1), nn.ReLU(),
            nn.Conv2d(CONTEXT, CONTEXT, 3, padding=1), nn.ReLU(),
            nn.Conv2d(CONTEXT, CONTEXT, 3, padding=3, dilation=3), nn.ReLU(),
            nn.Conv2d(CONTEXT, 3, 1),
        )  # fmt: skip

    def forward(
        self,
        images: Tensor,
        sources: Sequence[Tensor] = (),
        intrinsics: Tensor | None = None,
        source_from_target: Tensor | None = None,
        present: Tensor | None = None,
        single_error: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """`depth` and `confidence`, each [B, 1, H, W]. In training mode the branches' own depths come too.

        Args:
            images: RGB [B, 3, H, W] from 0 to 1.
            sources: S other views, each [B, 3, h, w] of its own size.
            intrinsics: [B, 1 + S, 3, 3] for `[images, *sources]`. With them, depth is in metres for these
                cameras; without, it is for the focal length `spec.focal_px`.
            source_from_target: [B, S, 4, 4] in metres.
            present: bool [B, S]; False leaves a source out.
            single_error: For training, [B, 1, h, w] to add to the single-view log depth before fusion.
        """
        pyramid = self.encoder(normalise(images))
        maps = [level.permute(0, 3, 1, 2) for level in pyramid]
        single = depth_from_logit(self.single_view(maps, images.shape[2])[-1], self.spec.depth_range).log()
        size = maps[FINE].shape[-2:]
        start = single if single_error is None else single + upsample(single_error, single.shape[-2:])
        prior = upsample(start.detach(), size)
        factor = single.new_ones(len(images), 1, 1, 1)
        if intrinsics is not None:
            factor = (intrinsics[:, 0, 0, 0] * intrinsics[:, 0, 1, 1]).sqrt().view(
                -1, 1, 1, 1
            ) / self.spec.focal_px
        if len(sources) == 0:
            match = Match(
                prior, prior, prior, prior.new_zeros(len(images), EVIDENCE, *size), torch.zeros_like(prior)
            )
        elif intrinsics is None or source_from_target is None:
            raise InputError("sources need intrinsics and source_from_target.")
        else:
            poses = source_from_target if present is None else source_from_target * present[..., None, None]
            if self.adjust_poses:
                poses = adjusted_poses(images, sources, factor * prior.exp(), intrinsics, poses)
            # Scaling the planes' depths lets the sweep work at the model's own focal length.
            scale = torch.cat([factor.expand(-1, 1, 1, 3), torch.ones_like(factor)], dim=3)
            match = self._match(pyramid, sources, intrinsics, poses * scale, prior)

        context = self.context[0](maps[FINE]) + upsample(self.context[1](maps[COARSE + 1]), size)
        overall = match.evidence.mean((2, 3), keepdim=True).expand_as(match.evidence)
        residual, choice, log_error = (
            self.judge(torch.cat([context, match.evidence, overall, prior - 3], dim=1))
            .float()
            .split(1, dim=1)
        )
        multi = match.depth + 0.1 * residual
        correction = match.usable * choice.sigmoid() * (multi - prior)

        def metres(log_depth: Tensor) -> Tensor:
            return factor * upsample(log_depth, images.shape[-2:]).exp()

        near, far = map(math.log, self.spec.depth_range)
        log_error = upsample(log_error, images.shape[-2:]) + math.log(HALF_CONFIDENCE_ERROR)
        output = {
            "depth": metres((start + upsample(correction, single.shape[-2:])).clamp(near, far)),
            "confidence": torch.sigmoid(math.log(HALF_CONFIDENCE_ERROR) - log_error),
        }
        if self.training:
            branches = {
                "single": single,
                "multi": multi,
                "coarse": match.coarse_depth,
                "attention": match.attention_depth,
            }
            output |= {
                "log_error": log_error,
                **{f"depth_{name}": metres(depth) for name, depth in branches.items()},
            }
        return output

    def _match(
        self,
        pyramid: list[Tensor],
        sources: Sequence[Tensor],
        intrinsics: Tensor,
        source_from_target: Tensor,
        prior: Tensor,
    ) -> Match:
        views = [pyramid, *(self.encoder(normalise(source), COARSE + 1) for source in sources)]

        def at(level: int) -> tuple[Tensor, list[Tensor], Tensor]:
            target, *others = (
                F.layer_norm(self.describe[level - FINE](view[level]), (MATCH_CHANNELS,)) for view in views
            )
            scale = 0.5 ** (level + 1)
            shrunk = scaled_intrinsics(intrinsics, scale, scale)
            return target, others, projection(shrunk[:, :1], shrunk[:, 1:], source_from_target)

        near, far = map(math.log, self.spec.depth_range)
        planes = (
            torch.linspace(near, far, self.planes, device=prior.device)
            .view(1, -1, 1, 1)
            .expand(len(prior), -1, 1, 1)
        )
        volumes = sweep(*at(COARSE), planes, upsample(prior, pyramid[COARSE].shape[1:3]))
        logits, attention = self.coarse(volumes)
        coarse, spread = (upsample(x, prior.shape[-2:]) for x in expectation(logits, planes))
        attention_depth = upsample(expectation(attention, planes)[0], prior.shape[-2:])

        steps = torch.linspace(-1, 1, FINE_PLANES, device=prior.device).view(1, -1, 1, 1)
        planes = (coarse + steps * (2 * spread).clamp(0.08, 0.4)).detach()
        target, others, projections = at(FINE)
        volumes = sweep(target, others, projections, planes, prior)
        logits = self.fine(volumes)
        depth, fine_spread = expectation(logits, planes)

        weights = logits.detach().float().softmax(1)
        similarity = (weights * volumes.similarity).sum(1, keepdim=True)
        contrast = similarity - volumes.similarity.mean(1, keepdim=True)
        motion = parallax(prior.exp(), projections).amax(1, keepdim=True)
        usable = (weights * volumes.cues[:, cost_volumes.GROUPS]).sum(1, keepdim=True) * torch.tanh(
            4 * motion
        )
        gap = depth - prior
        evidence = torch.cat(
            [similarity, 4 * contrast, 3 * spread, 8 * fine_spread, 3 * gap, 3 * gap.abs(), motion.log1p()],
            dim=1,
        )
        return Match(depth, coarse, attention_depth, (usable * evidence).detach(), usable.detach())


WIDTHS, DEPTHS = (16, 48, 96, 160, 320), (1, 2, 4, 2)


@register_model
def depthmamba_fusion_kitti(
    backbone: str = "depth-mamba",
    fusion: str = "attention",
    widths: Sequence[int] = WIDTHS,
    depths: Sequence[int] = DEPTHS,
    states: int = 1,
    planes: int = 128,
    adjust_poses: bool = False,
) -> DepthMamba:
    """To 80 m. `widths` run from 1/2 to 1/32, and `depths` from 1/4.

    With `adjust_poses`, the pictures correct small errors in the poses before they are matched.
    """
    return DepthMamba(
        ModelSpec(depth_range=(1.0, 100.0)), backbone, fusion, widths, depths, states, planes, adjust_poses
    )


@register_model
def depthmamba_fusion_ddad(
    backbone: str = "depth-mamba",
    fusion: str = "attention",
    widths: Sequence[int] = WIDTHS,
    depths: Sequence[int] = DEPTHS,
    states: int = 1,
    planes: int = 128,
    adjust_poses: bool = False,
) -> DepthMamba:
    """To 200 m, for DDAD's cameras."""
    spec = ModelSpec(input_size=(384, 640), focal_px=350.0, depth_range=(1.0, 250.0))
    return DepthMamba(spec, backbone, fusion, widths, depths, states, planes, adjust_poses)
