"""Adds taps to a tile of sums in registers, so that each load of samples serves several sums."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.numba_internals import (
    alloca_once_value,
    for_range,
    gep_inbounds,
    pack_array,
    unpack_tuple,
)
from fastconv.cpu.runtime.pointer import (
    WORD,
    Intrinsic,
    emit_access,
    emit_advance,
    emit_volatile_load,
)
from fastconv.cpu.simd import (
    emit_load,
    emit_muladd,
    emit_splat,
)

MOST_UNROLLED = 5  # columns of taps


@intrinsic(prefer_literal=True)
def add_rows(_: Any, tile: Any, rows: Any, weights: Any, taps: Any, split: Any) -> Intrinsic:
    """Add rows[0] to the tile's first `split` strips and rows[1] to the others.

    weights[0] and weights[1] are the kernel rows that they would meet in strip 0; each strip
    below meets the kernel row above. `taps` are how many columns are unrolled, how many there are,
    and the steps of the samples along a row and of the weights down and across.
    """
    pointer, height, width = rows.dtype, tile.count, tile.dtype.count
    parts = range(split.literal_value), range(split.literal_value, height)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        unrolled, columns, *steps = unpack_tuple(builder, args[3])
        scalar, nbytes = context.get_value_type(pointer.element), pointer.itemsize(context)
        sample_step, row_step, column_step = (builder.mul(step, WORD(nbytes)) for step in steps)
        sources = list(zip(parts, *(unpack_tuple(builder, a) for a in args[1:3]), strict=True))
        sums = alloca_once_value(builder, args[0])
        slots = [
            [gep_inbounds(builder, sums, 0, i, j) for j in range(width)] for i in range(height)
        ]

        def add_tap(column: ir.Value, strips: range, row: ir.Value, kernel_row: ir.Value) -> None:
            at = emit_advance(builder, row, builder.mul(column, sample_step))
            samples = unpack_tuple(builder, emit_load(builder, at, args[0].type.element))
            for i in strips:
                offset = builder.sub(
                    builder.mul(column, column_step), builder.mul(WORD(i), row_step)
                )
                at = emit_access(builder, emit_advance(builder, kernel_row, offset), scalar, nbytes)
                # Volatile, or LLVM keeps the weight for the next row and spills a sum instead.
                weight = emit_volatile_load(builder, at, scalar)
                weight = emit_splat(builder, weight, samples[0].type.count)
                for vector, slot in zip(samples, slots[i], strict=True):
                    before = builder.load(slot, typ=vector.type)
                    builder.store(emit_muladd(builder, vector, weight, before), slot)

        def add_column(column: ir.Value) -> None:
            for source in sources:
                if source[0]:
                    add_tap(column, *source)

        for column in map(WORD, range(MOST_UNROLLED)):
            with builder.if_then(builder.icmp_signed("<", column, unrolled)):
                add_column(column)
        with for_range(builder, columns, start=unrolled) as loop:
            add_column(loop.index)
        return builder.load(sums, typ=args[0].type)

    return tile(tile, rows, weights, types.UniTuple(types.int64, 5), split), emit


@intrinsic
def add_pair(_: Any, tile: Any, samples: Any, near: Any, far: Any) -> Intrinsic:
    """Add two taps that lie one vector apart to a tile in one row: each load serves both."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        strips = unpack_tuple(builder, args[0])
        sums = [vector for strip in strips for vector in unpack_tuple(builder, strip)]
        weights = [emit_splat(builder, weight, sums[0].type.count) for weight in args[2:]]
        for i in range(len(sums) + 1):
            at = emit_advance(builder, args[1], WORD(i * VECTORS.bytes))
            vector = emit_load(builder, at, sums[0].type)
            for output, weight in (i - 1, weights[1]), (i, weights[0]):
                if 0 <= output < len(sums):
                    sums[output] = emit_muladd(builder, vector, weight, sums[output])
        width = tile.dtype.count
        rows = [sums[first : first + width] for first in range(0, len(sums), width)]
        return pack_array(builder, [pack_array(builder, row) for row in rows])

    return tile(tile, samples, near, far), emit
