"""The layout that all implementations share. Sources arrive end to end, as [batch, pixels, channels]."""

from collections.abc import Sequence

from torch import Tensor

#: A point nearer to a source's image plane than this, in the unit of the depths, counts as behind it.
NEAR = 1e-6


def source_table(sizes: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each source's first pixel, height and width, from the heights and widths in turn."""
    table, start = [], 0
    for height, width in zip(sizes[::2], sizes[1::2], strict=True):
        table.append((start, height, width))
        start = start + height * width
    return table


def volume_shapes(
    target: Tensor, sources: Tensor, projections: Tensor, depths: Tensor, groups: int, *sizes: int
) -> list[tuple[int, ...]]:
    """The shapes of the correlation, the variance and the count of views."""
    batch, height, width, channels = target.shape
    cells = (batch, depths.shape[1], height, width)
    return [(*cells, groups), (*cells, channels), cells]
