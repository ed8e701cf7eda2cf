"""Adds a column of taps, or two that share their weights, to a tile that is one vector wide.

The samples under the tile stay in registers and move on by one row for each tap, so a tap loads
one vector from each column. The loop is unrolled until those registers are back in their places.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.numba_internals import alloca_once_value, pack_array, unpack_tuple
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, emit_advance, emit_settled
from fastconv.cpu.simd import emit_load, emit_muladd, emit_splat
from fastconv.cpu.simd.masked import emit_item


def _emit_column(
    builder: ir.IRBuilder, parity: int, is_turned: bool, nbytes: int, args: Any
) -> Any:
    tile, first, second, pitch, weights, taps = args
    rows, kind = tile.type.count, tile.type.element
    down, pair = builder.mul(pitch, WORD(nbytes)), builder.fadd if parity > 0 else builder.fsub
    if is_turned:  # the second column is read upwards, from under the tile's last row
        second = emit_advance(builder, second, builder.mul(down, WORD(rows - 1)))

    def read(slot: ir.Value) -> ir.Value:
        return builder.load(slot, typ=slot.allocated_type)

    def next_from(slot: ir.Value, step: ir.Value) -> ir.Value:
        place = emit_settled(builder, read(slot))
        builder.store(emit_advance(builder, place, step), slot)
        return place

    def next_row() -> list[ir.Value]:
        near = emit_load(builder, next_from(first, down), kind)
        if not parity:
            return [near]
        far = emit_load(builder, next_from(second, builder.neg(down) if is_turned else down), kind)
        return [near, far] if is_turned else [pair(near, far)]

    variable = functools.partial(alloca_once_value, builder)
    first, second, weights, taps = map(variable, (first, second, weights, taps))
    sums = list(map(variable, unpack_tuple(builder, tile)))
    kept = [list(map(variable, next_row())) for _ in range(rows - 1)]
    start, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(start)
    builder.position_at_end(start)
    window = [list(map(read, slots)) for slots in kept]
    for _ in range(rows):
        window.append(next_row())
        weight = emit_item(builder, next_from(weights, WORD(nbytes)), WORD(0), kind.element)
        weight = emit_splat(builder, weight, kind.count)
        for total, near, far in zip(sums, window, reversed(window), strict=True):
            samples = pair(near[0], far[1]) if is_turned else near[0]
            builder.store(emit_muladd(builder, samples, weight, read(total)), total)
        del window[0]
        builder.store(left := builder.sub(read(taps), WORD(1)), taps)
        further = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("==", left, WORD(0)), done, further)
        builder.position_at_end(further)
    for slots, values in zip(kept, window, strict=True):
        list(map(builder.store, values, slots))
    builder.branch(start)
    builder.position_at_end(done)
    return pack_array(builder, list(map(read, sums)))


@intrinsic(prefer_literal=True)
def add_column(
    _: Any,
    tile: Any,
    x: Any,
    other: Any,
    pitch: Any,
    weights: Any,
    taps: Any,
    parity: Any,
    turned: Any,
) -> Intrinsic:
    """tile[i] += Σ weights[t]·(x[i + t] + parity·other[i + t]), in rows, for at least one tap.

    If `turned`, it is other[i − t]. The last two arguments are constants.
    """

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        constants = parity.literal_value, bool(turned.literal_value), x.itemsize(context)
        return _emit_column(builder, *constants, args[:6])

    return tile(tile, x, other, types.int64, weights, types.int64, parity, turned), emit
