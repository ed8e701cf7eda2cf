"""Sums of neighbouring pixels, made by shuffles as a row streams through the registers.

A strip here has as many pixels as a vector has lanes, and so one vector for each channel. Adding up
the longest sums of a row's strips gives its prefix sums, and no step waits for a broadcast.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.numba_internals import pack_array, unpack_tuple
from fastconv.cpu.runtime.pointer import Intrinsic
from fastconv.cpu.simd import emit_add, emit_shuffle


@intrinsic
def no_neighbours(_: Any, strip: Any) -> Intrinsic:
    """What `neighbour_sums` takes at the start of a row."""
    levels = types.UniTuple(strip, strip.dtype.lanes.bit_length())
    return levels(strip), lambda context, *_: context.get_constant_null(levels)


@intrinsic(prefer_literal=True)
def neighbour_sums(_: Any, strip: Any, before: Any, direction: Any) -> Intrinsic:
    """The sums of the last 1, 2, 4, ... pixels at each pixel of a strip.

    `before` is this result for the strip before, which is on the right if `direction` is −1.
    """
    depth, width, forwards = strip.count, strip.dtype.lanes, direction.literal_value > 0

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        levels = [unpack_tuple(builder, args[0])]
        for level in range(before.count - 1):
            own, sums = levels[-1], []
            earlier = unpack_tuple(builder, builder.extract_value(args[1], level))
            both = earlier + own if forwards else own + earlier
            shift = depth * width - (depth << level) if forwards else depth << level
            for number, vector in enumerate(own):
                first, lane = divmod(number * width + shift, width)
                picked = list(range(lane, lane + width))
                shifted = emit_shuffle(builder, both[first], both[first + 1], picked)
                sums.append(emit_add(builder, vector, shifted))
            levels.append(sums)
        return pack_array(builder, [pack_array(builder, sums) for sums in levels])

    return before(strip, before, direction), emit
