"""Loads and stores that touch a row of any width exactly, without a loop for its tail.

A row is a tile with a strip for each head, and the heads start `pitch` elements apart. A strip's
last vector lies at `last`, where it may overlap the one before. A head narrower than a vector has
only `filled` lanes, a constant; the others load as zeros.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime import encodings
from fastconv.cpu.runtime.host import CACHE_LINE, VECTORS
from fastconv.cpu.runtime.numba_internals import pack_array
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_access, emit_advance
from fastconv.cpu.simd import emit_load_bits, emit_prefetch, emit_shuffle, emit_splat
from fastconv.cpu.simd.masked import QUICK_MASKS, emit_masked


def _places(builder: ir.IRBuilder, args: Any, filled: int) -> Iterator[list[ir.Value]]:
    """The addresses of each strip's vectors."""
    start, pitch, last, _, tile = args
    strip = tile.type.element
    size, kind = VECTORS.bytes // strip.element.count, ir.VectorType(strip.element.element, filled)
    offsets = [*(WORD(i * strip.element.count) for i in range(strip.count - 1)), last]
    for i in range(tile.type.count):
        head = emit_advance(builder, start, builder.mul(pitch, WORD(i * size)))
        places = (emit_advance(builder, head, builder.mul(at, WORD(size))) for at in offsets)
        yield [emit_access(builder, place, kind, filled * size) for place in places]


def _resized(builder: ir.IRBuilder, vector: ir.Value, count: int) -> ir.Value:
    own = vector.type.count
    if count == own:
        return vector
    return emit_shuffle(builder, vector, vector.type(None), [min(i, own) for i in range(count)])


def _mask(count: int) -> ir.Constant | None:
    """For so many lanes, if a mask is quicker than the several pieces that they would take."""
    if not QUICK_MASKS or count.bit_count() == 1:
        return None
    lanes = 1 << count.bit_length()
    return ir.VectorType(ir.IntType(1), lanes)([int(i < count) for i in range(lanes)])


@intrinsic(prefer_literal=True)
def load_row(
    _: Any, start: PointerType, pitch: Any, last: Any, filled: Any, like: Any
) -> Intrinsic:
    count, lanes = filled.literal_value, like.dtype.dtype.lanes

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        element, mask = args[4].type.element.element.element, _mask(count)

        def load(place: ir.Value) -> ir.Value:
            if mask is None:
                return builder.load(place, align=1, typ=ir.VectorType(element, count))
            return emit_masked(builder, place, mask, ir.VectorType(element, mask.type.count))

        strips = [
            [_resized(builder, load(place), lanes) for place in places]
            for places in _places(builder, args, count)
        ]
        return pack_array(builder, [pack_array(builder, s) for s in strips])

    return like(start, types.int64, types.int64, filled, like), emit


@intrinsic(prefer_literal=True)
def store_row(
    _: Any, start: PointerType, pitch: Any, last: Any, filled: Any, tile: Any
) -> Intrinsic:
    count, mask = filled.literal_value, _mask(filled.literal_value)

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        for i, places in enumerate(_places(builder, args, count)):
            for j, place in enumerate(places):
                vector = builder.extract_value(args[4], [i, j])
                if mask is None:
                    builder.store(_resized(builder, vector, count), place, align=1)
                else:
                    emit_masked(builder, place, mask, _resized(builder, vector, mask.type.count))

    return types.none(start, types.int64, types.int64, filled, tile), emit


@intrinsic
def splat_each(_: Any, values: PointerType, like: Any) -> Intrinsic:
    """A tile that has values[i], cast, in every lane of strip i."""
    vector, dtype = like.dtype.dtype, values.dtype
    if dtype is None:
        return None

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind, size, strips = context.get_value_type(values.element), dtype.itemsize, []
        for i in range(like.count):
            place = emit_advance(builder, args[0], WORD(i * size))
            bits = emit_load_bits(builder, place, size)
            value = encodings.decode(builder, dtype, bits, kind)
            cast = context.cast(builder, value, values.element, vector.element)
            strip = [emit_splat(builder, cast, vector.lanes)] * like.dtype.count
            strips.append(pack_array(builder, strip))
        return pack_array(builder, strips)

    return like(values, like), emit


@intrinsic
def prefetch_row(_: Any, start: PointerType, like: Any) -> Intrinsic:
    """Ask for as many bytes as a tile holds."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        for offset in range(0, like.count * like.dtype.count * VECTORS.bytes, CACHE_LINE):
            emit_prefetch(builder, emit_advance(builder, args[0], WORD(offset)))

    return types.none(start, like), emit
