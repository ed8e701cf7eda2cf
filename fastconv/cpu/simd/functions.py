"""Elementary functions of vectors."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fastconv.cpu.runtime.pointer import Intrinsic
from fastconv.cpu.simd import elementwise, emit_llvm

# log 2 in two parts. The first has nine bits, so its product with an exponent is exact.
LOG2_HIGH, LOG2_LOW = 0.693359375, -2.1219444005469057e-4
TAYLOR_DEGREE = {32: 7, 64: 13}  # by the float's bits: within an eps up to ±(log 2)/2


def _emit_exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2^n·e^r, with n the integer nearest x / log 2. It is 0 where that would be subnormal."""
    info = np.finfo(np.float32 if x.type.element == ir.FloatType() else np.float64)
    integers = ir.VectorType(ir.IntType(info.bits), x.type.count)

    def constant(value: float, kind: ir.VectorType = x.type) -> ir.Value:
        return kind([kind.element(value)] * kind.count)

    # Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
    rounder = constant(1.5 * 2.0**info.nmant + info.maxexp - 1)
    biased = emit_llvm(builder, "fmuladd", x, constant(1 / math.log(2)), rounder)
    n, r = builder.fsub(biased, rounder), x
    for part in LOG2_HIGH, LOG2_LOW:
        r = emit_llvm(builder, "fmuladd", n, constant(-part), r)
    series, *terms = (
        constant(1 / math.factorial(k)) for k in range(TAYLOR_DEGREE[info.bits], -1, -1)
    )
    for term in terms:
        series = emit_llvm(builder, "fmuladd", series, r, term)
    power = builder.shl(builder.bitcast(biased, integers), constant(info.nmant, integers))
    result = builder.fmul(series, builder.bitcast(power, x.type))
    tiny = builder.fcmp_ordered("<", x, constant(math.log(info.smallest_normal)))
    return builder.select(tiny, constant(0.0), result)


@intrinsic
def exp(_: Any, x: Any) -> Intrinsic:
    """For x ≤ 0, or NaN."""
    return elementwise(_emit_exp, x)


@intrinsic
def reciprocal(_: Any, x: Any) -> Intrinsic:
    return elementwise(lambda builder, a: builder.fdiv(a.type([1.0] * a.type.count), a), x)
