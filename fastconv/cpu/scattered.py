"""Register tiles whose rows lie anywhere in memory, each behind a pointer of its own."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastconv.cpu.native.pointer import WORD, Intrinsic, PointerType, emit_access, emit_advance
from fastconv.cpu.simd import _emit_store, emit_each, emit_load, emit_muladd


def _emit_item(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, kind: Any) -> ir.Value:
    nbytes = 4 if isinstance(kind, ir.FloatType) else 8
    place = emit_advance(builder, pointer, builder.mul(index, WORD(nbytes)))
    return builder.load(emit_access(builder, place, kind, nbytes), align=1)


@intrinsic(prefer_literal=True)
def row_pointers(
    _: Any, base: PointerType, table: PointerType, first: Any, last: Any, count: Any
) -> Intrinsic:
    """base + table[i] for `count` rows from `first` on, repeating row `last` beyond it."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        pointers = []
        for i in range(count.literal_value):
            row = builder.add(args[2], WORD(i))
            row = builder.select(builder.icmp_signed("<", row, args[3]), row, args[3])
            offset = _emit_item(builder, args[1], row, WORD)
            nbytes = builder.mul(offset, WORD(base.itemsize(context)))
            pointers.append(emit_advance(builder, args[0], nbytes))
        return cgutils.pack_array(builder, pointers)

    rows = types.UniTuple(base, count.literal_value)
    return rows(base, table, types.int64, types.int64, count), emit


@intrinsic
def add_products(_: Any, tile: Any, rows: Any, index: Any, weights: PointerType) -> Intrinsic:
    """tile[i] += rows[i][index] · the strip at `weights`."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        strip = emit_load(builder, args[3], args[0].type.element)
        sums = []
        for row, pointer in zip(*(cgutils.unpack_tuple(builder, a) for a in args[:2]), strict=True):
            sample = _emit_item(builder, pointer, args[2], strip.type.element.element)
            sums.append(emit_each(builder, emit_muladd, strip, sample, row))
        return cgutils.pack_array(builder, sums)

    return tile(tile, rows, types.int64, weights), emit


@intrinsic
def load_each(_: Any, rows: Any, like: Any) -> Intrinsic:
    """A tile shaped as `like`, with a row from each pointer."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        pointers, kind = cgutils.unpack_tuple(builder, args[0]), args[1].type.element
        return cgutils.pack_array(builder, [emit_load(builder, at, kind) for at in pointers])

    return like(rows, like), emit


@intrinsic
def store_each(_: Any, rows: Any, tile: Any) -> Intrinsic:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        for pointer, row in zip(*(cgutils.unpack_tuple(builder, a) for a in args), strict=True):
            _emit_store(builder, pointer, row)

    return types.none(rows, tile), emit
