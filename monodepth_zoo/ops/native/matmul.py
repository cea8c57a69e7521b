"""A register-blocked matrix product for operands that fit the first-level cache."""

from typing import Any

from .compiler import subroutine
from .simd import Floats, load, store, zeros
from .target import LANES


def _panel(tall: int, wide: int) -> Any:
    """`matmul` for `wide` columns, `tall` rows at a time."""

    @subroutine
    def panel(
        out: Floats,
        start: Floats,
        add: int,
        left: Floats,
        left_row: int,
        left_column: int,
        right: Floats,
        stride: int,
        rows: int,
        depth: int,
    ) -> None:
        row = 0
        while row + tall <= rows:
            block = load(start + row * stride, stride, tall, wide) if add else zeros(tall, wide)
            for k in range(depth):
                factors = load(left + (row * left_row + k * left_column), left_row, tall, 1)
                block += factors * load(right + k * stride, 0, 1, wide)
            store(out + row * stride, stride, block)
            row += tall
        while row < rows:
            line = load(start + row * stride, 0, 1, wide) if add else zeros(1, wide)
            for k in range(depth):
                line += left[row * left_row + k * left_column] * load(right + k * stride, 0, 1, wide)
            store(out + row * stride, 0, line)
            row += 1

    return panel


_three_vectors, _two_vectors = _panel(4, 3 * LANES), _panel(4, 2 * LANES)
_one_vector, _eight_floats, _four_floats = _panel(8, LANES), _panel(8, 8), _panel(8, 4)


@subroutine
def matmul(
    out: Floats,
    start: Floats,
    add: int,
    left: Floats,
    left_row: int,
    left_column: int,
    right: Floats,
    stride: int,
    rows: int,
    columns: int,
    depth: int,
) -> None:
    """`out = left @ right`, plus `start` if `add`.

    `left` is [rows, depth] with the strides `left_row` and `left_column`. The rows of `out`, `start` and
    `right` lie `stride` apart, and `columns` is a multiple of 4.
    """
    at = 0
    while at < columns:
        rest = columns - at
        arguments = (out + at, start + at, add, left, left_row, left_column, right + at, stride, rows, depth)
        if rest >= 3 * LANES and rest != 4 * LANES:
            _three_vectors(*arguments)
            at += 3 * LANES
        elif rest >= 2 * LANES:
            _two_vectors(*arguments)
            at += 2 * LANES
        elif LANES > 8 and rest >= LANES:
            _one_vector(*arguments)
            at += LANES
        elif rest >= 8:
            _eight_floats(*arguments)
            at += 8
        else:
            _four_floats(*arguments)
            at += 4
