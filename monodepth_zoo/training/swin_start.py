"""Starting the IFT's last four stages as a narrow imitation of timm's pretrained Swin-T.

Cutting Swin's matrices down to size would destroy what they compute. Instead, pictures run through both
networks side by side. Each narrow stage carries the principal components of Swin's stream, keeps the heads
and hidden units that add most to them, and has every linear layer fitted by least squares, in order, so that
each also corrects the errors before it. No labels and no gradients are needed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monodepth_zoo.errors import InputError
from monodepth_zoo.models.base import DepthModel
from monodepth_zoo.models.bilateral import normalise
from monodepth_zoo.models.ift import MAX_HEAD_WIDTH, Block, InternalFusionEncoder, Merge
from monodepth_zoo.weights.manifest import Backbone
from monodepth_zoo.weights.sources import backbone_tensors

SWIN_TINY = Backbone(
    repo="timm/swin_tiny_patch4_window7_224.ms_in1k",
    revision="4cc3a7275b50b53a7bec45f32c236ebe64227cff",
    sha256="fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
)
SWIN_WIDTHS, SWIN_DEPTHS = (96, 192, 384, 768), (2, 2, 6, 2)
CALIBRATION_PIXELS = 5_000_000
RIDGE = 3e-3
Maps = list[Tensor]  # One [B, H, W, C] for each calibration batch.


def _each(function: Callable[..., Tensor], *maps: Maps) -> Maps:
    return list(map(function, *maps))


def _rows(maps: Maps, most: int = 40_000) -> Tensor:
    """The maps' pixels as rows, thinned to about `most`. The same pixels for any maps of these sizes."""
    step = max(1, sum(x[..., 0].numel() for x in maps) // most) | 1
    return torch.cat([x.flatten(0, 2)[::step] for x in maps])


def _fit(layer: nn.Linear, inputs: Tensor, targets: Tensor, weights: Tensor) -> None:
    """Weighted ridge regression of rows of targets on rows of inputs."""
    weights = weights / weights.sum()
    input_mean, target_mean = (inputs * weights).sum(0), (targets * weights).sum(0)
    centred = inputs - input_mean
    gram, cross = ((centred * weights).T @ other for other in (centred, targets - target_mean))
    gram += torch.diag(RIDGE * gram.diag() + 1e-6 * gram.diag().mean())
    solution = torch.linalg.solve(gram.double(), cross.double()).float()
    layer.weight.copy_(solution.T)
    layer.bias.copy_(target_mean - input_mean @ solution)


def _swin_block(tensors: dict[str, Tensor], stage: int, index: int) -> Block:
    width, prefix = SWIN_WIDTHS[stage], f"layers.{stage}.blocks.{index}."
    block = Block(width, width // MAX_HEAD_WIDTH, 4 * width, index % 2 == 1)
    found = {
        n.removeprefix(prefix).removeprefix("attn.").removeprefix("mlp."): t
        for n, t in tensors.items()
        if n.startswith(prefix)
    }
    found["offset_bias"] = found["relative_position_bias_table"].T
    block.load_state_dict({name: found[name] for name in block.state_dict()})
    return block


def _swin_entry(tensors: dict[str, Tensor], stage: int, x: Tensor) -> Tensor:
    if stage == 0:
        x = F.conv2d(
            x.permute(0, 3, 1, 2), tensors["patch_embed.proj.weight"], tensors["patch_embed.proj.bias"], 4
        )
        norm = tensors["patch_embed.norm.weight"], tensors["patch_embed.norm.bias"]
        return F.layer_norm(x.permute(0, 2, 3, 1), (SWIN_WIDTHS[0],), *norm)
    prefix = f"layers.{stage}.downsample."
    # Swin lists a 2×2 cell by columns, and the IFT by rows.
    x = Merge(1, 1, normed=False).gather(x).unflatten(-1, (2, 2, -1)).transpose(3, 4).flatten(3)
    x = F.layer_norm(x, x.shape[-1:], tensors[prefix + "norm.weight"], tensors[prefix + "norm.bias"])
    return F.linear(x, tensors[prefix + "reduction.weight"])


def _basis(streams: Sequence[Tensor], width: int) -> Tensor:
    """[Swin's width, width]: a stage's main directions, turned so that layer norm loses none."""
    rows = torch.cat([F.normalize(stream) for stream in streams])
    spread = rows.std(0)  # A few loud channels would otherwise take all the directions.
    rows = rows / spread
    variances, directions = (part.flip(-1)[..., : width - 1] for part in torch.linalg.eigh(rows.T @ rows))
    zero_mean = torch.linalg.qr(torch.cat([torch.ones(width, 1), torch.randn(width, width - 1)], 1))[0][:, 1:]
    basis = (directions / spread[:, None] * variances**-0.25) @ zero_mean.T
    return basis / (streams[len(streams) // 2] @ basis).std(1).median()


def _strongest(activations: Tensor, output: nn.Linear, basis: Tensor, count: int, group: int) -> Tensor:
    """Indices of the `count` groups of channels that add most to the narrow stream."""
    effect = activations.var(0) * (output.weight.T @ basis).square().sum(1)
    return effect.view(-1, group).sum(1).topk(count).indices


def _imitate(block: Block, wide: Block, basis: Tensor, x: Maps, stream: Maps) -> tuple[Maps, Maps]:
    """Fit `block` to `wide`. Returns both networks' streams after it."""
    weights = 1 / _rows(stream).var(1, keepdim=True)  # Swin has a few huge tokens.
    even = torch.ones_like(weights)
    attended = _each(lambda s: wide.attend(wide.qkv(wide.norm1(s))), stream)
    heads = _strongest(_rows(attended), wide.proj, basis, block.heads, MAX_HEAD_WIDTH)
    qkv = wide.qkv(wide.norm1(_rows(stream))).unflatten(1, (3, wide.heads, -1))[:, :, heads].flatten(1)
    _fit(block.qkv, block.norm1(_rows(x)), qkv, even)
    block.offset_bias.copy_(wide.offset_bias[heads])
    stream = _each(lambda s, a: s + wide.proj(a), stream, attended)
    attended = _each(lambda s: block.attend(block.qkv(block.norm1(s))), x)
    _fit(block.proj, _rows(attended), _rows(stream) @ basis - _rows(x), weights)
    x = _each(lambda s, a: s + block.proj(a), x, attended)

    hidden = wide.fc1(wide.norm2(_rows(stream)))
    units = _strongest(F.gelu(hidden), wide.fc2, basis, block.fc1.out_features, 1)
    _fit(block.fc1, block.norm2(_rows(x)), hidden[:, units], even)
    stream = _each(lambda s: s + wide.fc2(F.gelu(wide.fc1(wide.norm2(s)))), stream)
    _fit(block.fc2, F.gelu(block.fc1(block.norm2(_rows(x)))), _rows(stream) @ basis - _rows(x), weights)
    return _each(lambda s: s + block.fc2(F.gelu(block.fc1(block.norm2(s)))), x), stream


def _check(encoder: Any) -> None:
    stages: Any = encoder.stages[2:] if isinstance(encoder, InternalFusionEncoder) else []
    fits = [
        len(stage) <= depth and MAX_HEAD_WIDTH <= block.fc1.in_features <= width
        and block.proj.in_features <= width and block.fc1.out_features <= 4 * width
        for stage, width, depth in zip(stages, SWIN_WIDTHS, SWIN_DEPTHS, strict=False)
        for block in stage
    ]  # fmt: skip
    if not fits or not all(fits):
        raise InputError(
            'start = "swin" needs an IFT whose last four stages are at least 32 wide and fit inside Swin-T.'
        )


@torch.no_grad()
def start_from_swin(model: DepthModel, images: Maps) -> None:
    """`images` are batches [B, 3, H, W] from 0 to 1, with sides that 4 divides."""
    encoder: Any = getattr(model, "encoder", None)
    _check(encoder)
    tensors = backbone_tensors(SWIN_TINY)
    # The first two stages pass the pixels on unharmed. Their blocks start as the identity.
    for layer in (encoder.entries[0], encoder.entries[1].linear):
        nn.init.orthogonal_(layer.weight)
    stream = [normalise(batch).permute(0, 2, 3, 1) for batch in images]
    x = _each(
        nn.Sequential(encoder.entries[0], encoder.stages[0], encoder.entries[1], encoder.stages[1]), stream
    )
    for stage, (entry, blocks) in enumerate(zip(encoder.entries[2:], encoder.stages[2:], strict=True)):
        stream = [_swin_entry(tensors, stage, s) for s in stream]
        wide = [_swin_block(tensors, stage, index) for index in range(len(blocks))]
        streams, ahead = [_rows(stream, 8000)], stream
        for block in wide:
            ahead = _each(block, ahead)
            streams.append(_rows(ahead, 8000))
        basis = _basis(streams, entry.linear.out_features)
        targets = _rows(stream)
        _fit(entry.linear, _rows(_each(entry.gather, x)), targets @ basis, 1 / targets.var(1, keepdim=True))
        x = _each(entry, x)
        for block, teacher in zip(blocks, wide, strict=True):
            x, stream = _imitate(block, teacher, basis, x, stream)
