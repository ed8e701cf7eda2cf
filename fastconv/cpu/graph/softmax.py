"""The attention weights of one row, with a head in each lane of a vector."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fastconv.cpu.products.sparse import RUN_TERMS, add_run
from fastconv.cpu.runtime import Pointer, inline
from fastconv.cpu.runtime.pointer import Intrinsic
from fastconv.cpu.simd import elementwise, emit_llvm, load, splat, store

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


def _emit_leaky(builder: ir.IRBuilder, x: ir.Value, slope: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", x, x.type(None)), builder.fmul(x, slope), x)


@intrinsic
def exp(_: Any, x: Any) -> Intrinsic:
    """For x ≤ 0, or NaN."""
    return elementwise(_emit_exp, x)


@intrinsic
def leaky_relu(_: Any, x: Any, slope: Any) -> Intrinsic:
    return elementwise(_emit_leaky, x, slope)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Intrinsic:
    """b where either is NaN."""
    return elementwise(lambda ir, a, b: ir.select(ir.fcmp_ordered(">", a, b), a, b), a, b)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Intrinsic:
    return elementwise(ir.IRBuilder.fdiv, a, b)


@inline
def softmax(scores: Pointer, pitch: int, count: int, highest: Any) -> None:
    """Replace `count` vectors of scores by their softmax, given the highest of each lane."""
    total = run = splat(scores, 0)
    start = 0
    while start < count:
        stop = count if count - start < RUN_TERMS else start + RUN_TERMS
        for i in range(start, stop):
            weight = exp(load(scores + i * pitch) - highest)
            store(scores + i * pitch, weight)
            run = run + weight
        (total, run), start = add_run(total, run), stop
    scale = divide(1, total)
    for i in range(count):
        store(scores + i * pitch, load(scores + i * pitch) * scale)
