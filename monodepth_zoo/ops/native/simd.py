"""Explicit vectors for Numba kernels.

A tile is a small float32 matrix of constant shape that lives in registers. `+ - * /` work between tiles and
numbers and broadcast as in NumPy, so `total += load(a, s, 4, 1) * load(b, 0, 1, 24)` is a register-blocked
outer product. The same source serves AVX2, AVX-512 and NEON. Pointers advance with `+`, in elements.

The functions here are Numba intrinsics: kernels call them without the leading `builder`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .target import CACHE_LINE_FLOATS
from .tiles import INT, Tile, vector_types

_WORD = ir.IntType(64)


class Floats(Protocol):
    """Annotates a kernel's pointer to float32."""

    def __add__(self, offset: int) -> "Floats": ...
    def __getitem__(self, index: int) -> float: ...
    def __setitem__(self, index: int, value: float) -> None: ...


class Integers(Protocol):
    """Annotates a kernel's pointer to int64."""

    def __add__(self, offset: int) -> "Integers": ...
    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...


class _PointerType(types.CPointer):
    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"Pointer({dtype})"


class _TileType(types.Type):
    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self.columns = rows, columns
        super().__init__(f"Tile({rows}, {columns})")


register_model(_PointerType)(models.PointerModel)
FLOATS, INTEGERS = _PointerType(types.float32), _PointerType(types.int64)


@register_model(_TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _TileType) -> None:
        super().__init__(manager, kind, ir.LiteralStructType(vector_types(kind.columns) * kind.rows))


def _unwrap(context: Any, builder: ir.IRBuilder, value: ir.Value, kind: types.Type) -> Any:
    """A Numba value as emitters take it: a `Tile`, a Python int if constant, or an LLVM value."""
    if isinstance(kind, _TileType):
        vectors, step = cgutils.unpack_tuple(builder, value), len(vector_types(kind.columns))
        return Tile(builder, [vectors[at : at + step] for at in range(0, len(vectors), step)])
    if isinstance(kind, types.Float):
        return Tile.from_scalar(builder, context.cast(builder, value, kind, types.float32))
    if isinstance(kind, types.IntegerLiteral):
        return kind.literal_value
    return context.cast(builder, value, kind, types.int64) if isinstance(kind, types.Integer) else value


def _generator(emit: Callable[..., Any]) -> Callable[..., ir.Value]:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        pairs = zip(values, signature.args, strict=True)
        result = emit(builder, *(_unwrap(context, builder, value, kind) for value, kind in pairs))
        if isinstance(result, Tile):
            return cgutils.make_anonymous_struct(builder, [vector for row in result.rows for vector in row])
        return context.get_dummy_value() if result is None else result

    return generate


def primitive(result_type: Callable[..., types.Type]) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *arguments)` an intrinsic; `result_type` types it from its arguments."""

    def decorate(emit: Callable[..., Any]) -> Any:
        @functools.wraps(emit)
        def typer(context: Any, *kinds: types.Type) -> Any:
            return result_type(*kinds)(*kinds), _generator(emit)

        return intrinsic(prefer_literal=True)(typer)

    return decorate


def _broadcast(*kinds: types.Type) -> _TileType:
    tiles = [kind for kind in kinds if isinstance(kind, _TileType)]
    rows, columns = max(tile.rows for tile in tiles), max(tile.columns for tile in tiles)
    if any(tile.rows not in (1, rows) or tile.columns not in (1, columns) for tile in tiles):
        raise TypeError(f"cannot broadcast {tiles}")
    return _TileType(rows, columns)


def _shaped(*kinds: Any) -> _TileType:
    return _TileType(kinds[-2].literal_value, kinds[-1].literal_value)


def _nothing(*kinds: types.Type) -> types.Type:
    return types.none


def _word(value: ir.Value | int) -> ir.Value:
    return _WORD(value) if isinstance(value, int) else value


def _register_arithmetic(plain: Callable[..., Any], in_place: Callable[..., Any]) -> None:
    def typer(left: types.Type, right: types.Type) -> types.Type | None:
        tiles = [kind for kind in (left, right) if not isinstance(kind, types.Float)]
        return _broadcast(*tiles) if tiles and all(isinstance(kind, _TileType) for kind in tiles) else None

    for function in (plain, in_place):
        type_callable(function)(lambda context: typer)
        for pair in ((_TileType, _TileType), (_TileType, types.Float), (types.Float, _TileType)):
            lower_builtin(function, *pair)(_generator(lambda builder, left, right: plain(left, right)))


def _register_pointer_addition(function: Callable[..., Any]) -> None:
    def typer(pointer: types.Type, offset: types.Type) -> types.Type | None:
        return pointer if isinstance(pointer, _PointerType) and isinstance(offset, types.Integer) else None

    type_callable(function)(lambda context: typer)
    advance = _generator(lambda builder, pointer, offset: builder.gep(pointer, [_word(offset)]))
    lower_builtin(function, _PointerType, types.Integer)(advance)


for _name in ("add", "sub", "mul", "truediv"):
    _register_arithmetic(getattr(operator, _name), getattr(operator, f"i{_name}"))
_register_pointer_addition(operator.add)
_register_pointer_addition(operator.iadd)


# Memory


def _strided(builder: ir.IRBuilder, pointer: ir.Value, stride: ir.Value | int, rows: int) -> list[ir.Value]:
    return [builder.gep(pointer, [builder.mul(_word(stride), _WORD(row))]) for row in range(rows)]


def _indexed(builder: ir.IRBuilder, pointer: ir.Value, offsets: ir.Value, rows: int) -> list[ir.Value]:
    return [builder.gep(pointer, [builder.load(entry)]) for entry in _strided(builder, offsets, 1, rows)]


def _addresses(builder: ir.IRBuilder, start: ir.Value, columns: int) -> list[ir.Value]:
    kinds = vector_types(columns)
    starts = _strided(builder, start, kinds[0].count, len(kinds))
    return [builder.bitcast(at, kind.as_pointer()) for at, kind in zip(starts, kinds, strict=True)]


def _load_rows(builder: ir.IRBuilder, starts: list[ir.Value], columns: int) -> Tile:
    rows = [[builder.load(at, align=4) for at in _addresses(builder, start, columns)] for start in starts]
    return Tile(builder, rows)


def _store_rows(builder: ir.IRBuilder, starts: list[ir.Value], tile: Tile) -> None:
    for start, row in zip(starts, tile.rows, strict=True):
        for at, vector in zip(_addresses(builder, start, tile.columns), row, strict=True):
            builder.store(vector, at, align=4)


@primitive(_shaped)
def load(builder: ir.IRBuilder, pointer: ir.Value, stride: ir.Value, rows: int, columns: int) -> Tile:
    """Rows that start `stride` floats apart."""
    return _load_rows(builder, _strided(builder, pointer, stride, rows), columns)


@primitive(_nothing)
def store(builder: ir.IRBuilder, pointer: ir.Value, stride: ir.Value, tile: Tile) -> None:
    """Write rows `stride` floats apart."""
    _store_rows(builder, _strided(builder, pointer, stride, len(tile.rows)), tile)


@primitive(_nothing)
def accumulate(builder: ir.IRBuilder, pointer: ir.Value, stride: ir.Value, tile: Tile) -> None:
    """Add to rows that start `stride` floats apart."""
    starts = _strided(builder, pointer, stride, len(tile.rows))
    _store_rows(builder, starts, _load_rows(builder, starts, tile.columns) + tile)


@primitive(_shaped)
def gather(builder: ir.IRBuilder, pointer: ir.Value, offsets: ir.Value, rows: int, columns: int) -> Tile:
    """Rows that start at `pointer + offsets[row]`."""
    return _load_rows(builder, _indexed(builder, pointer, offsets, rows), columns)


@primitive(_nothing)
def scatter(builder: ir.IRBuilder, pointer: ir.Value, offsets: ir.Value, tile: Tile) -> None:
    """Write rows at `pointer + offsets[row]`."""
    _store_rows(builder, _indexed(builder, pointer, offsets, len(tile.rows)), tile)


@primitive(_nothing)
def prefetch(builder: ir.IRBuilder, pointer: ir.Value, count: int) -> None:
    """Start loading `count` floats into the cache."""
    byte_pointer = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [byte_pointer, INT, INT, INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for line in _strided(builder, pointer, CACHE_LINE_FLOATS, math.ceil(count / CACHE_LINE_FLOATS)):
        builder.call(function, [builder.bitcast(line, byte_pointer), INT(0), INT(3), INT(1)])


@primitive(lambda pointer: INTEGERS)
def as_integers(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """The same memory as int64, each taking the place of two floats."""
    return builder.bitcast(pointer, _WORD.as_pointer())


# Shapes


@primitive(_shaped)
def zeros(builder: ir.IRBuilder, rows: int, columns: int) -> Tile:
    """A tile of zeros."""
    return Tile(builder, [[kind(None) for kind in vector_types(columns)]] * rows)


@primitive(lambda tile: _TileType(tile.columns, tile.rows))
def transpose(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """Swap rows and columns."""
    return tile.gather([[(row, column) for row in range(len(tile.rows))] for column in range(tile.columns)])


def _fold_rows(tile: Tile, combine: Callable[[Tile, Tile], Tile]) -> Tile:
    rows = [tile.row(index) for index in range(len(tile.rows))]
    while len(rows) > 1:
        rows = [*rows[2:], combine(rows[0], rows[1])]
    return rows[0]


@primitive(lambda tile: _TileType(1, tile.columns))
def sum_rows(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """The sum of the rows."""
    return _fold_rows(tile, operator.add)


@primitive(lambda tile: _TileType(1, tile.columns))
def max_rows(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """The largest element of each column."""
    return _fold_rows(tile, Tile.at_least)


@primitive(lambda tile, groups: _TileType(tile.rows, groups.literal_value))
def sum_groups(builder: ir.IRBuilder, tile: Tile, groups: int) -> Tile:
    """Cut each row into `groups` equal runs, and sum each run."""
    while (size := tile.columns // groups) > 1:
        parts = next(factor for factor in range(2, size + 1) if size % factor == 0)
        run = size // parts
        heads = [group * size + at for group in range(groups) for at in range(run)]
        terms = [tile.take_columns([head + part * run for head in heads]) for part in range(parts)]
        tile = functools.reduce(operator.add, terms)
    return tile


@primitive(lambda tile, times: _TileType(tile.rows, tile.columns * times.literal_value))
def repeat_columns(builder: ir.IRBuilder, tile: Tile, times: int) -> Tile:
    """Turn each element into a run of `times` copies: the transpose of `sum_groups`."""
    return tile.take_columns([column // times for column in range(tile.columns * times)])


# Elementwise functions


@primitive(_broadcast)
def maximum(builder: ir.IRBuilder, tile: Tile, low: Tile) -> Tile:
    """The larger of the two; a NaN in `tile` stays."""
    return tile.at_least(low)


@primitive(_broadcast)
def minimum(builder: ir.IRBuilder, tile: Tile, high: Tile) -> Tile:
    """The smaller of the two; a NaN in `tile` stays."""
    return tile.at_most(high)


@primitive(_broadcast)
def where_at_most(builder: ir.IRBuilder, tile: Tile, limit: Tile, then: Tile, otherwise: Tile) -> Tile:
    """`then` where `tile <= limit`, else `otherwise`, which a NaN also gets."""
    return tile.choose("<=", limit, then, otherwise)


# Minimax fits: 2**x on [-0.5, 0.5], and log(1 + x) / x on [0, 1].
_LOG1P = (1.0, -0.499981802, 0.332840611, -0.24536849, 0.178471578, -0.109022156, 0.044986085, -0.008778794)
_EXP2 = (1.0, 0.6931470037, 0.2402224243, 0.0555073358, 0.0096715130, 0.0013264727)
# And log2 of the normal distribution's tail beyond x, on [0, 6].
_TAIL = (-0.999993057, -1.15120173, -0.458770881, -0.053412222, 0.0080807902, -0.000769241576, 3.30952652e-05)
# Adding 1.5 * 2**23 rounds to an integer and leaves it in the low bits; 127 more makes it a float's exponent.
_ROUNDER = 1.5 * 2**23 + 127


def _exp2(power: Tile) -> Tile:
    builder = power.builder

    def to_exponent(vector: ir.Value) -> ir.Value:
        bits = ir.VectorType(INT, vector.type.count)
        return builder.bitcast(
            builder.shl(builder.bitcast(vector, bits), bits([23] * bits.count)), vector.type
        )

    power = power.at_least(-64.0)  # Far enough from subnormal numbers, which are slow, that products are too.
    rounded = power + _ROUNDER
    return (power - (rounded - _ROUNDER)).polynomial(_EXP2) * rounded.map(to_exponent)


@primitive(_broadcast)
def exp2(builder: ir.IRBuilder, power: Tile) -> Tile:
    """`2 ** power` for powers up to 127, within 2e-7 of its value, and never less than `2 ** -64`."""
    return _exp2(power)


@primitive(_broadcast)
def softplus(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """`log(1 + exp(tile))`, with a small relative error also where it is tiny."""
    positive = tile.at_least(0.0)
    small = _exp2((tile.at_most(0.0) - positive) * math.log2(math.e))
    return small * small.polynomial(_LOG1P) + positive


@primitive(_broadcast)
def gelu(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """The exact form, `x * P(normal < x)`, within 1e-6."""
    positive = tile.at_least(0.0)
    size = (positive - tile.at_most(0.0)).at_most(6.0)
    return positive - size * _exp2(size.polynomial(_TAIL))


@primitive(_broadcast)
def sigmoid(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """`1 / (1 + exp(-tile))`."""
    denominator = _exp2((tile * -math.log2(math.e)).at_most(64.0)) + 1.0
    return denominator.map(lambda vector, one: builder.fdiv(one, vector), 1.0)


@primitive(_broadcast)
def sqrt(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """The square root."""

    def emit(vector: ir.Value) -> ir.Value:
        kind, name = ir.FunctionType(vector.type, [vector.type]), f"llvm.sqrt.v{vector.type.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [vector])

    return tile.map(emit)


@primitive(_broadcast)
def nearest(builder: ir.IRBuilder, tile: Tile) -> Tile:
    """The nearest integer, for magnitudes below 2**21."""
    return (tile + _ROUNDER) - _ROUNDER
