"""How the operators are computed without our kernels, each in its best form."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

WINDOW, AREA = 7, 49


def _to_windows(x: Tensor, shift: int) -> Tensor:
    """[B, H, W, C] padded, rolled and cut into [B, windows, 49, C], as in Swin."""
    x = F.pad(x, (0, 0, 0, -x.shape[2] % WINDOW, 0, -x.shape[1] % WINDOW))
    x = x.roll((-shift, -shift), (1, 2)) if shift else x
    return x.unflatten(2, (-1, WINDOW)).unflatten(1, (-1, WINDOW)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _from_windows(x: Tensor, height: int, width: int, shift: int) -> Tensor:
    x = (
        x.unflatten(2, (WINDOW, WINDOW))
        .unflatten(1, (-(-height // WINDOW), -1))
        .transpose(2, 3)
        .flatten(3, 4)
        .flatten(1, 2)
    )
    return (x.roll((shift, shift), (1, 2)) if shift else x)[:, :height, :width].contiguous()


def window_mask(height: int, width: int, shift: int, like: Tensor) -> Tensor:
    """[windows, 1, 49, 49], to add to the scores. It is computed once, outside the timing."""
    rows, columns = (
        (torch.arange(side, device=like.device) - shift) // WINDOW + 2 for side in (height, width)
    )
    region = _to_windows((rows[:, None] * (width + 2) + columns)[None, :, :, None], shift)[0]
    return torch.where(region == region.transpose(1, 2), 0, -1e4)[:, None].to(like.dtype)


def swin_attention(qkv: Tensor, bias: Tensor, mask: Tensor, shift: int, form: str) -> Tensor:
    """`form` is `eager`, `sdpa` or `flex`."""
    batch, height, width, _, heads, dim = qkv.shape
    q, k, v = _to_windows(qkv.flatten(3), shift).unflatten(3, (3, heads, dim)).permute(3, 0, 1, 4, 2, 5)
    if form == "eager":
        out = ((q * dim**-0.5) @ k.transpose(-1, -2) + bias + mask).softmax(-1) @ v
    elif form == "sdpa":  # Windows and heads share an axis, so that one mask serves the whole batch.
        q, k, v = (t.flatten(1, 2) for t in (q, k, v))
        out = F.scaled_dot_product_attention(q, k, v, (bias + mask).flatten(0, 1)[None])
    else:
        from torch.nn.attention.flex_attention import flex_attention

        def modify(score: Tensor, window: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return score + bias[head, query, key] + mask[window % len(mask), 0, query, key]

        wide = (F.pad(t.flatten(0, 1), (0, max(0, 16 - dim))) for t in (q, k, v))
        out = flex_attention(*wide, score_mod=modify, scale=dim**-0.5)[..., :dim]  # type: ignore[call-overload,arg-type]
    return _from_windows(
        out.reshape(batch, -1, heads, AREA, dim).transpose(2, 3).flatten(3), height, width, shift
    )


Recurrence = Callable[[Tensor, Tensor], Tensor]


def loop_recurrence(decay: Tensor, drive: Tensor) -> Tensor:
    state, states = torch.zeros_like(drive[:, 0]), []
    for one_decay, one_drive in zip(decay.unbind(1), drive.unbind(1), strict=True):
        states.append(state := torch.addcmul(one_drive, one_decay, state))
    return torch.stack(states, 1)


def _reordered(x: Tensor) -> Tensor:
    """[B, H, W, 4, C] as four sequences [B, 4, H × W, C]: the copies that VMamba makes."""
    rows, columns = x[:, :, :, 0::2].flatten(1, 2), x[:, :, :, 1::2].transpose(1, 2).flatten(1, 2)
    return torch.stack([rows[:, :, 0], columns[:, :, 0], rows[:, :, 1].flip(1), columns[:, :, 1].flip(1)], 1)


def _merged(y: Tensor, height: int) -> Tensor:
    rows, columns = (y[:, :2] + y[:, 2:].flip(2)).unbind(1)
    return rows.unflatten(1, (height, -1)) + columns.unflatten(1, (-1, height)).transpose(1, 2)


def cross_scan(
    recur: Recurrence, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
) -> Tensor:
    """All four directions as one batch of sequences, through `recur`."""
    step, inputs = _reordered(F.softplus(dt.float())), _reordered(x[:, :, :, None].expand_as(dt))
    decay = torch.exp(step[..., None] * A[:, None])
    drive = (step * inputs)[..., None] * _reordered(B)[:, :, :, None]
    states = recur(decay.flatten(0, 1), drive.flatten(0, 1)).reshape(drive.shape)
    return (_merged((states * _reordered(C)[:, :, :, None]).sum(-1), x.shape[1]) + D * x).to(x.dtype)


def mamba_ssm_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    inputs, step, into, out_of = (
        _reordered(t).transpose(2, 3) for t in (x[:, :, :, None].expand_as(dt), dt, B, C)
    )
    y = selective_scan_fn(
        inputs.flatten(1, 2), step.flatten(1, 2), A.flatten(0, 1).float(), into, out_of, delta_softplus=True
    )
    return _merged(y.unflatten(1, (4, -1)).transpose(2, 3), x.shape[1]) + D * x


@cache
def _pixels(height: int, width: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        return torch.stack([columns, rows, torch.ones_like(rows)]).flatten(1).float().to(device)


def grid_sample_sweep(
    target: Tensor, sources: list[Tensor], projections: Tensor, depths: Tensor, groups: int
) -> tuple[Tensor, Tensor]:
    """Correlation and variance as multi-view stereo networks compute them, channels first."""
    batch, height, width, channels = target.shape
    target = target.permute(0, 3, 1, 2).flatten(2)[:, :, None].contiguous()
    total: Tensor | int = 0
    squares, count = target**2, target.new_zeros(())
    for source, projection in zip(sources, projections.unbind(1), strict=True):
        points = (projection[..., :3] @ _pixels(height, width, target.device))[:, :, None] * depths[
            :, None, :, None
        ]
        x, y, z = (points + projection[..., 3, None, None]).unbind(1)
        grid = torch.stack([(2 * x / z + 1) / source.shape[2] - 1, (2 * y / z + 1) / source.shape[1] - 1], -1)
        seen = ((grid.abs() <= 1).all(-1) & (z > 0))[:, None].to(target.dtype)
        warped = F.grid_sample(
            source.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
        )
        warped = warped.to(target.dtype) * seen
        total, squares, count = total + warped, torch.addcmul(squares, warped, warped), count + seen
    correlation = (target * total).unflatten(1, (groups, -1)).mean(2) / count.clamp(min=1)
    variance = squares / (count + 1) - ((target + total) / (count + 1)) ** 2
    return correlation.unflatten(3, (height, width)).movedim(1, -1), variance.unflatten(
        3, (height, width)
    ).movedim(1, -1)
