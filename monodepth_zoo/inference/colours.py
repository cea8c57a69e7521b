"""Depth as a colour picture: near is bright and warm, far is dark."""

import numpy as np
from PIL import Image

ColourRange = tuple[float, float]

_ANCHORS = np.array(
    [
        (6, 6, 24),
        (48, 22, 104),
        (122, 36, 128),
        (196, 62, 108),
        (244, 120, 82),
        (252, 190, 112),
        (252, 250, 200),
    ]
)
_PALETTE = np.stack(
    [np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(_ANCHORS)), channel) for channel in _ANCHORS.T],
    1,
).astype(np.uint8)


def colour_range(depth: np.ndarray) -> ColourRange:
    """(near, far) depths that spread the colours over all but the outliers."""
    step = max(1, round((depth.size / 50_000) ** 0.5))
    sample = depth[::step, ::step]
    known = sample[np.isfinite(sample) & (sample > 0)]
    near, far = np.percentile(known, [1, 99]) if known.size else (1, 1)
    return float(near), float(max(far, near * 1.01))


def colourise(depth: np.ndarray, depth_range: ColourRange | None = None) -> Image.Image:
    """Colours even in log depth between the ends of `depth_range`."""
    near, far = depth_range or colour_range(depth)
    levels = np.log(np.clip(depth, near, far, dtype=np.float32))
    levels -= np.log(far)
    levels *= 255 / np.log(near / far)
    picture = Image.fromarray(levels.astype(np.uint8))
    picture.putpalette(_PALETTE.tobytes())
    return picture.convert("RGB")
