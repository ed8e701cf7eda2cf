"""Loads and stores of some lanes or some rows only, and of tiles whose rows lie anywhere."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.host import BOUNDS_CHECKED, VECTORS
from fastconv.cpu.runtime.numba_internals import alloca_once, pack_array, unpack_tuple
from fastconv.cpu.runtime.pointer import (
    WORD,
    Intrinsic,
    PointerType,
    emit_access,
    emit_address,
    emit_advance,
    emit_call,
    emit_settled,
)
from fastconv.cpu.simd import I32, emit_each, emit_load, emit_muladd, emit_prefetch, emit_splat

AHEAD = 256 // VECTORS.bytes  # vectors: how far to prefetch along several rows at once
QUICK_MASKS = VECTORS.name == "avx512"  # elsewhere a masked store may take as long as a dozen


def emit_at(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    """Where to load or store a scalar or a vector of `kind`, `index` scalars past `pointer`."""
    scalar, count = (kind.element, kind.count) if isinstance(kind, ir.VectorType) else (kind, 1)
    nbytes = 4 if isinstance(scalar, ir.FloatType) else getattr(scalar, "width", 64) // 8
    place = emit_advance(builder, pointer, builder.mul(index, WORD(nbytes)))
    return emit_access(builder, place, kind, count * nbytes)


def emit_item(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(emit_at(builder, pointer, index, kind), align=1, typ=kind)


def emit_least(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def emit_lanes(
    builder: ir.IRBuilder, kind: ir.VectorType, first: ir.Value, stop: ir.Value, start: int = 0
) -> ir.Value:
    """A mask of the lanes, numbered from `start`, from `first` to `stop`; both fit 32 bits."""
    low, high = (emit_splat(builder, builder.trunc(end, I32), kind.count) for end in (first, stop))
    numbers = low.type(list(range(start, start + kind.count)))
    return builder.and_(
        builder.icmp_signed(">=", numbers, low), builder.icmp_signed("<", numbers, high)
    )


def emit_masked(builder: ir.IRBuilder, address: ir.Value, mask: ir.Value, what: Any) -> ir.Value:
    """Store a vector's lanes in the mask. Given a type instead, load those, with zeros beside."""
    is_load = isinstance(what, ir.VectorType)
    kind = what if is_load else what.type
    name = f"v{kind.count}{kind.element.intrinsic_name}.p0"
    arguments = builder.bitcast(address, kind.as_pointer()), I32(1), mask
    if is_load:
        return emit_call(builder, f"llvm.masked.load.{name}", kind, *arguments, kind(None))
    return emit_call(builder, f"llvm.masked.store.{name}", ir.VoidType(), what, *arguments)


def emit_load_lanes(
    builder: ir.IRBuilder, pointer: ir.Value, kind: ir.VectorType, mask: ir.Value | None
) -> ir.Value:
    """A vector with zeros outside the mask, where memory is not touched."""
    if mask is None:
        return emit_item(builder, pointer, WORD(0), kind)
    if BOUNDS_CHECKED:
        bits = builder.zext(builder.bitcast(mask, ir.IntType(kind.count)), WORD)
        skipped, nbytes = builder.cttz(bits, ir.IntType(1)(0)), WORD(VECTORS.bytes // kind.count)
        first = emit_advance(builder, pointer, builder.mul(skipped, nbytes))
        emit_access(builder, first, kind, builder.mul(builder.ctpop(bits), nbytes))
    return emit_masked(builder, emit_address(builder, pointer), mask, kind)


def _storing(builder: ir.IRBuilder, kind: ir.VectorType, filled: Any = None) -> Callable:
    """`store(pointer, vector)`, for all the lanes or for the first `filled`."""
    if filled is None:
        return lambda at, vector: builder.store(
            vector, emit_at(builder, at, WORD(0), kind), align=1
        )
    mask = emit_lanes(builder, kind, WORD(0), filled)
    nbytes = builder.mul(filled, WORD(VECTORS.bytes // kind.count))
    return lambda at, v: emit_masked(builder, emit_access(builder, at, kind, nbytes), mask, v)


def emit_store_first_rows(
    builder: ir.IRBuilder,
    pointer: ir.Value,
    pitch: ir.Value,
    vectors: Sequence[ir.Value],
    count: ir.Value,
    filled: ir.Value | None = None,
) -> None:
    """Store the first `count` vectors. The others go to the last one's place before it does."""
    store = _storing(builder, vectors[0].type, filled)
    whole = builder.icmp_signed(">=", count, WORD(len(vectors)))
    step = builder.mul(pitch, WORD(VECTORS.bytes // vectors[0].type.count))
    with builder.if_else(whole, likely=True) as (all_of_them, some):
        with all_of_them:
            place = pointer
            for vector in vectors:
                store(place, vector)
                place = emit_settled(builder, emit_advance(builder, place, step))
        with some:
            for i, vector in reversed(list(enumerate(vectors))):
                row = emit_least(builder, WORD(i), builder.sub(count, WORD(1))) if i else WORD(0)
                store(emit_advance(builder, pointer, builder.mul(row, step)), vector)


@intrinsic(prefer_literal=True)
def row_pointers(
    _: Any, base: PointerType, table: PointerType, first: Any, last: Any, count: Any
) -> Intrinsic:
    """base + table[i] for `count` rows from `first` on, repeating row `last` beyond it."""
    kind = types.UniTuple(base, count.literal_value)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        pointers = alloca_once(builder, context.get_value_type(kind))
        rows = [builder.add(args[2], WORD(i)) for i in range(kind.count)]

        def find(row: ir.Value) -> ir.Value:
            offset = emit_item(builder, args[1], row, WORD)
            nbytes = builder.mul(offset, WORD(base.itemsize(context)))
            return emit_settled(builder, emit_advance(builder, args[0], nbytes))

        with builder.if_else(builder.icmp_signed("<=", rows[-1], args[3]), True) as (whole, ragged):
            with whole:
                builder.store(pack_array(builder, list(map(find, rows))), pointers)
            with ragged:
                found = [find(emit_least(builder, row, args[3])) for row in rows]
                builder.store(pack_array(builder, found), pointers)
        return builder.load(pointers, typ=context.get_value_type(kind))

    return kind(base, table, types.int64, types.int64, count), emit


@intrinsic(prefer_literal=True)
def prefetch_rows(_: Any, pointer: PointerType, pitch: Any, count: Any) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        place, step = args[0], builder.mul(args[1], WORD(pointer.itemsize(context)))
        for _ in range(count.literal_value):
            emit_prefetch(builder, place)
            place = emit_settled(builder, emit_advance(builder, place, step))

    return types.none(pointer, types.int64, count), emit


@intrinsic
def add_products(_: Any, tile: Any, rows: Any, index: Any, weights: PointerType) -> Intrinsic:
    """tile[i] += rows[i][index] · the strip at `weights`."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        strip, sums = emit_load(builder, args[3], args[0].type.element), []
        for row, pointer in zip(*(unpack_tuple(builder, a) for a in args[:2]), strict=True):
            sample = emit_item(builder, pointer, args[2], strip.type.element.element)
            sums.append(emit_each(builder, emit_muladd, strip, sample, row))
        return pack_array(builder, sums)

    return tile(tile, rows, types.int64, weights), emit


@intrinsic
def load_each(_: Any, rows: Any, like: Any) -> Intrinsic:
    """A tile shaped as `like`, with a row from each pointer."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        pointers, kind = unpack_tuple(builder, args[0]), args[1].type.element
        return pack_array(builder, [emit_load(builder, at, kind) for at in pointers])

    return like(rows, like), emit


def _emit_store_each(builder: ir.IRBuilder, rows: Any, tile: Any, filled: Any = None) -> None:
    """With `filled`, only so many lanes of each row's last vector."""
    kind, last = tile.type.element.element, tile.type.element.count - 1
    stores = [_storing(builder, kind)] * last + [_storing(builder, kind, filled)]
    for pointer, row in zip(unpack_tuple(builder, rows), unpack_tuple(builder, tile), strict=True):
        for i, vector in enumerate(unpack_tuple(builder, row)):
            stores[i](emit_advance(builder, pointer, WORD(i * VECTORS.bytes)), vector)


@intrinsic
def store_each(_: Any, rows: Any, tile: Any) -> Intrinsic:
    return types.none(rows, tile), lambda _, builder, __, args: _emit_store_each(builder, *args)


@intrinsic
def store_each_ragged(_: Any, rows: Any, tile: Any, filled: Any) -> Intrinsic:
    """`store_each` for rows that end after `filled` lanes of their last vector."""
    signature = types.none(rows, tile, types.int64)
    return signature, lambda _, builder, __, args: _emit_store_each(builder, *args)


@intrinsic
def store_first_rows(_: Any, pointer: PointerType, pitch: Any, strip: Any, count: Any) -> Intrinsic:
    """Write the first `count` vectors of a tuple, at least one, `pitch` elements apart."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        emit_store_first_rows(builder, args[0], args[1], unpack_tuple(builder, args[2]), args[3])

    return types.none(pointer, types.int64, strip, types.int64), emit
