"""How a number is kept in memory: byte order, float16 and bool, which Numba has no values for."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from fastconv.cpu.runtime.numba_internals import get_or_insert_function

I16, I32, FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()
HALF_BIAS_GAP = (127 - 15) << 23  # between the two exponent biases, in float32's bits


def value_type(dtype: np.dtype) -> types.Type:
    """The Numba type that a load of `dtype` gives."""
    if dtype.kind == "b":
        return types.uint8
    return types.float32 if dtype.char == "e" else from_dtype(dtype.newbyteorder("="))


def shaped_like(value: ir.Value, scalar: ir.Type) -> ir.Type:
    """`scalar`, or a vector of it if `value` is one."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(scalar, value.type.count) if is_vector else scalar


def _constant(value: ir.Value, scalar: ir.Type, number: Any) -> ir.Constant:
    kind = shaped_like(value, scalar)
    return kind(number if kind is scalar else [number] * kind.count)


def _swap_bytes(builder: ir.IRBuilder, bits: ir.Value, width: int) -> ir.Value:
    lanes = f"v{bits.type.count}" if isinstance(bits.type, ir.VectorType) else ""
    kind, name = ir.FunctionType(bits.type, [bits.type]), f"llvm.bswap.{lanes}i{width}"
    return builder.call(get_or_insert_function(builder.module, kind, name), [bits])


def decode(builder: ir.IRBuilder, dtype: np.dtype, bits: ir.Value, scalar: ir.Type) -> ir.Value:
    """The values of one stored number, or of a vector of them."""
    if not dtype.isnative:
        bits = _swap_bytes(builder, bits, 8 * dtype.itemsize)
    kind = shaped_like(bits, scalar)
    if dtype.kind == "b":
        return builder.zext(builder.icmp_unsigned("!=", bits, bits.type(None)), kind)
    return _widen_half(builder, bits) if dtype.char == "e" else builder.bitcast(bits, kind)


def encode(builder: ir.IRBuilder, dtype: np.dtype, value: ir.Value) -> ir.Value:
    if dtype.char == "e":
        bits = _narrow_to_half(builder, value)
    else:
        bits = builder.bitcast(value, ir.IntType(8 * dtype.itemsize))
    return bits if dtype.isnative else _swap_bytes(builder, bits, 8 * dtype.itemsize)


# LLVM's own `half` needs a run-time library on processors that lack the instructions.
def _widen_half(builder: ir.IRBuilder, half: ir.Value) -> ir.Value:
    integers, floats = shaped_like(half, I32), shaped_like(half, FLOAT)

    def number(value: int) -> ir.Constant:
        return _constant(half, I32, value)

    bits = builder.zext(half, integers)
    magnitude = builder.and_(bits, number(0x7FFF))
    shifted = builder.shl(magnitude, number(13))
    subnormal = builder.fmul(builder.sitofp(magnitude, floats), _constant(half, FLOAT, 2.0**-24))
    wide = builder.select(
        builder.icmp_signed("<", magnitude, number(0x0400)),
        builder.bitcast(subnormal, integers),
        builder.add(shifted, number(HALF_BIAS_GAP)),
    )
    not_finite = builder.icmp_signed(">=", magnitude, number(0x7C00))
    wide = builder.select(not_finite, builder.or_(shifted, number(0x7F800000)), wide)
    sign = builder.shl(builder.xor(bits, magnitude), number(16))
    return builder.bitcast(builder.or_(wide, sign), floats)


def _narrow_to_half(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    bits = builder.bitcast(value, I32)
    magnitude = builder.and_(bits, I32(0x7FFFFFFF))
    odd = builder.and_(builder.lshr(magnitude, I32(13)), I32(1))  # ties go to even
    rounded = builder.add(builder.add(magnitude, I32(0xFFF - HALF_BIAS_GAP)), odd)
    half = builder.lshr(rounded, I32(13))
    # Adding 0.5 leaves a subnormal's rounded bits at the foot of the mantissa.
    aligned = builder.fadd(builder.bitcast(magnitude, FLOAT), FLOAT(0.5))
    subnormal = builder.sub(builder.bitcast(aligned, I32), I32(0x3F000000))
    half = builder.select(builder.icmp_signed("<", magnitude, I32(0x38800000)), subnormal, half)
    half = builder.select(builder.icmp_signed(">=", magnitude, I32(0x47800000)), I32(0x7C00), half)
    half = builder.select(builder.icmp_signed(">", magnitude, I32(0x7F800000)), I32(0x7E00), half)
    sign = builder.lshr(builder.xor(bits, magnitude), I32(16))
    return builder.trunc(builder.or_(half, sign), I16)
