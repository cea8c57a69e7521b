"""Small float32 matrices held in vector registers, as LLVM instructions. `simd` exposes them to Numba."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llvmlite import ir

from . import target

FLOAT, INT = ir.FloatType(), ir.IntType(32)


def vector_types(columns: int) -> list[ir.VectorType]:
    """The vectors that hold one row: whole ones, then a narrower one for what is left."""
    return [ir.VectorType(FLOAT, min(target.LANES, columns - at)) for at in range(0, columns, target.LANES)]


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """The given lanes of two vectors of one type, laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(list(lanes)))


@dataclass
class Tile:
    """Rows of LLVM vectors. Arithmetic emits instructions, and broadcasts as NumPy does."""

    builder: ir.IRBuilder
    rows: list[list[ir.Value]]

    @classmethod
    def from_scalar(cls, builder: ir.IRBuilder, value: ir.Value) -> Tile:
        """A 1×1 tile."""
        return cls(builder, [[builder.insert_element(ir.VectorType(FLOAT, 1)(None), value, INT(0))]])

    @property
    def columns(self) -> int:
        return sum(vector.type.count for vector in self.rows[0])

    def row(self, index: int) -> Tile:
        return Tile(self.builder, [self.rows[index]])

    def map(self, emit: Callable[..., ir.Value], *others: Tile | float) -> Tile:
        """Call `emit` on corresponding vectors of this tile and of `others`."""
        tiles = [self, *(other if isinstance(other, Tile) else self._constant(other) for other in others)]
        height, kinds = max(len(tile.rows) for tile in tiles), vector_types(max(t.columns for t in tiles))
        rows = [
            [emit(*(tile._vector(row, index, kind) for tile in tiles)) for index, kind in enumerate(kinds)]
            for row in range(height)
        ]
        return Tile(self.builder, rows)

    def _constant(self, value: float) -> Tile:
        return Tile(self.builder, [[kind([value] * kind.count) for kind in vector_types(self.columns)]])

    def _vector(self, row: int, index: int, kind: ir.VectorType) -> ir.Value:
        vectors = self.rows[row if len(self.rows) > 1 else 0]
        if self.columns == 1:
            return shuffle(self.builder, vectors[0], vectors[0], [0] * kind.count)
        return vectors[index]

    def _arithmetic(self, instruction: str, other: Tile | float) -> Tile:
        # "contract" allows fused multiply-adds, and nothing that would drop a NaN or reorder a sum.
        return self.map(lambda a, b: getattr(self.builder, instruction)(a, b, flags=("contract",)), other)

    def __add__(self, other: Tile | float) -> Tile:
        return self._arithmetic("fadd", other)

    def __sub__(self, other: Tile | float) -> Tile:
        return self._arithmetic("fsub", other)

    def __mul__(self, other: Tile | float) -> Tile:
        return self._arithmetic("fmul", other)

    def __truediv__(self, other: Tile | float) -> Tile:
        return self._arithmetic("fdiv", other)

    def choose(
        self, comparison: str, other: Tile | float, then: Tile | float, otherwise: Tile | float
    ) -> Tile:
        """`then` where `self <comparison> other` holds, else `otherwise`, which a NaN also gets."""
        builder = self.builder
        return self.map(
            lambda a, b, yes, no: builder.select(builder.fcmp_ordered(comparison, a, b), yes, no),
            other,
            then,
            otherwise,
        )

    def at_least(self, low: Tile | float) -> Tile:
        """The maximum; a NaN in this tile stays."""
        return self.choose("<", low, low, self)

    def at_most(self, high: Tile | float) -> Tile:
        """The minimum; a NaN in this tile stays."""
        return self.choose(">", high, high, self)

    def polynomial(self, coefficients: Sequence[float]) -> Tile:
        """Horner's rule, with the constant coefficient first."""
        result = self * coefficients[-1] + coefficients[-2]
        for coefficient in reversed(coefficients[:-2]):
            result = result * self + coefficient
        return result

    def gather(self, places: Sequence[Sequence[tuple[int, int]]]) -> Tile:
        """A tile whose element (r, c) is this one's element `places[r][c]`. LLVM picks the shuffles."""
        lanes, rows = target.LANES, []
        for wanted in places:
            vectors = [kind(None) for kind in vector_types(len(wanted))]
            for at, (row, column) in enumerate(wanted):
                element = self.builder.extract_element(self.rows[row][column // lanes], INT(column % lanes))
                vectors[at // lanes] = self.builder.insert_element(
                    vectors[at // lanes], element, INT(at % lanes)
                )
            rows.append(vectors)
        return Tile(self.builder, rows)

    def take_columns(self, columns: Sequence[int]) -> Tile:
        return self.gather([[(row, column) for column in columns] for row in range(len(self.rows))])
