"""Rounds a line of floats to integers of fewer bits than their fraction, with explicit vectors.

Adding 1.5·2^p to a float of p fraction bits leaves its nearest integer in the low ones, if that has
under p − 1 bits. Any other value, NaN included, leaves a larger one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.core.dtypes import integer_range
from fastconv.cpu.runtime.numba_internals import alloca_once, alloca_once_value, for_range_slice
from fastconv.cpu.runtime.pointer import (
    WORD,
    Intrinsic,
    PointerType,
    emit_access,
    emit_advance,
    emit_call,
)
from fastconv.cpu.simd import emit_llvm, emit_load_bits, emit_splat, lanes_of


def _emit_nearest(builder: ir.IRBuilder, bits: ir.Value, real: np.dtype) -> ir.Value:
    width, scalar = bits.type.count, ir.FloatType() if real.itemsize == 4 else ir.DoubleType()
    magic = ir.VectorType(scalar, width)([1.5 * 2.0 ** np.finfo(real).nmant] * width)
    shifted = builder.fadd(builder.bitcast(bits, magic.type), magic)
    return builder.sub(builder.bitcast(shifted, bits.type), builder.bitcast(magic, bits.type))


def _emit_saturated(builder: ir.IRBuilder, values: ir.Value, integer: np.dtype) -> ir.Value:
    """Processors narrow a vector this way in fewer steps than by dropping its high bits."""
    width, (low, high) = values.type.count, integer_range(integer)
    values = emit_llvm(builder, "smax", values, values.type([low] * width))
    values = emit_llvm(builder, "smin", values, values.type([min(high, 2**63 - 1)] * width))
    return builder.trunc(values, ir.VectorType(ir.IntType(8 * integer.itemsize), width))


def emit_bytes(builder: ir.IRBuilder, vectors: list[ir.Value], may_misfit: ir.Value) -> list:
    """Vectors of float32 as the nearest uint8. Only with `may_misfit` are they clipped first."""
    kind = vectors[0].type
    slots = [alloca_once_value(builder, vector) for vector in vectors]
    with builder.if_then(may_misfit, likely=False):
        for vector, slot in zip(vectors, slots, strict=True):
            for sign, limit in (">", kind(None)), ("<", kind([255.0] * kind.count)):
                vector = builder.select(builder.fcmp_ordered(sign, vector, limit), vector, limit)
            builder.store(vector, slot)
    words, narrow = (ir.VectorType(ir.IntType(bits), kind.count) for bits in (32, 8))
    bits = (builder.bitcast(builder.load(slot, typ=kind), words) for slot in slots)
    return [builder.trunc(_emit_nearest(builder, b, np.dtype(np.float32)), narrow) for b in bits]


@intrinsic
def round_line(
    _: Any, sums: PointerType, pitch: Any, result: PointerType, step: Any, count: Any, clip: Any
) -> Intrinsic:
    """False if a value was too large to round this way, or did not fit and `clip` is 0."""
    real, integer = np.dtype(sums.dtype), np.dtype(result.dtype)
    word, most_bits = ir.IntType(8 * real.itemsize), np.finfo(real).nmant - 1
    own_bits = min(8 * integer.itemsize, most_bits)
    own_least = -(2 ** (own_bits - 1)) if integer.kind == "i" else 0

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        source, pitch, target, step, count, clip = args
        pitch = builder.mul(pitch, WORD(real.itemsize))
        bits = builder.select(clip, word(most_bits), word(own_bits))
        least = builder.select(clip, word(-(2 ** (most_bits - 1))), word(own_least))
        all_seen, done = alloca_once(builder, word), builder.append_basic_block()

        def write(width: int, pitch: ir.Value, step: ir.Value) -> None:
            seen = alloca_once_value(builder, ir.VectorType(word, width)(None))
            last = builder.sub(count, WORD(width))
            with for_range_slice(builder, WORD(0), count, WORD(width)) as (i, _):
                i = builder.select(builder.icmp_signed("<", i, last), i, last)
                at = emit_advance(builder, source, builder.mul(i, pitch))
                nearest = _emit_nearest(
                    builder, emit_load_bits(builder, at, real.itemsize, width), real
                )
                above = builder.sub(nearest, emit_splat(builder, least, width))
                builder.store(builder.or_(builder.load(seen), above), seen)
                narrow = _emit_saturated(builder, nearest, integer)
                at = emit_advance(builder, target, builder.mul(i, step))
                at = emit_access(builder, at, narrow.type, width * integer.itemsize)
                builder.store(narrow, at, align=1)
            name = f"llvm.vector.reduce.or.v{width}{word.intrinsic_name}"
            builder.store(emit_call(builder, name, word, builder.load(seen)), all_seen)
            builder.branch(done)

        tight = WORD(real.itemsize), WORD(integer.itemsize)
        adjacent = builder.and_(*map(builder.icmp_signed, ("==", "=="), (pitch, step), tight))
        for width in 4 * lanes_of(real), lanes_of(real):  # four vectors pack into one of bytes
            long_enough = builder.icmp_signed(">=", count, WORD(width))
            with builder.if_then(builder.and_(adjacent, long_enough)):
                write(width, *tight)
        write(1, pitch, step)
        builder.position_at_end(done)
        return builder.icmp_unsigned("==", builder.lshr(builder.load(all_seen), bits), word(0))

    return types.boolean(sums, types.int64, result, types.int64, types.int64, types.boolean), emit


@intrinsic
def nearest_whole(_: Any, value: types.Number) -> Intrinsic:
    """Of one number, in its own dtype."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        if isinstance(value, types.Integer):
            return args[0]
        return emit_call(builder, f"llvm.rint.{args[0].type.intrinsic_name}", args[0].type, *args)

    return value(value), emit
