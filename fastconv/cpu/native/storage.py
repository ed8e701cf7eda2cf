"""How a number is kept in memory: byte order, float16 and bool, which Numba has no values for."""

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

I16, I32, FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()
HALF_BIAS_GAP = (127 - 15) << 23  # between the two exponent biases, in float32's bits


def value_type(dtype: np.dtype) -> types.Type:
    """The Numba type that a load of `dtype` gives."""
    if dtype.kind == "b":
        return types.uint8
    return types.float32 if dtype.char == "e" else from_dtype(dtype.newbyteorder("="))


def decode(builder: ir.IRBuilder, dtype: np.dtype, bits: ir.Value, kind: ir.Type) -> ir.Value:
    if not dtype.isnative:
        bits = builder.bswap(bits)
    if dtype.kind == "b":
        return builder.zext(builder.icmp_unsigned("!=", bits, bits.type(0)), kind)
    return _widen_half(builder, bits) if dtype.char == "e" else builder.bitcast(bits, kind)


def encode(builder: ir.IRBuilder, dtype: np.dtype, value: ir.Value) -> ir.Value:
    if dtype.char == "e":
        bits = _narrow_to_half(builder, value)
    else:
        bits = builder.bitcast(value, ir.IntType(8 * dtype.itemsize))
    return bits if dtype.isnative else builder.bswap(bits)


# LLVM's own `half` needs a run-time library on processors that lack the instructions.
def _widen_half(builder: ir.IRBuilder, half: ir.Value) -> ir.Value:
    bits = builder.zext(half, I32)
    magnitude = builder.and_(bits, I32(0x7FFF))
    shifted = builder.shl(magnitude, I32(13))
    subnormal = builder.fmul(builder.sitofp(magnitude, FLOAT), FLOAT(2.0**-24))
    wide = builder.select(
        builder.icmp_signed("<", magnitude, I32(0x0400)),
        builder.bitcast(subnormal, I32),
        builder.add(shifted, I32(HALF_BIAS_GAP)),
    )
    not_finite = builder.icmp_signed(">=", magnitude, I32(0x7C00))
    wide = builder.select(not_finite, builder.or_(shifted, I32(0x7F800000)), wide)
    sign = builder.shl(builder.xor(bits, magnitude), I32(16))
    return builder.bitcast(builder.or_(wide, sign), FLOAT)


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
