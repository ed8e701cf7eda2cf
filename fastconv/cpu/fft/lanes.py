"""The vector operations that only the FFT needs."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastconv.cpu.host import VECTORS
from fastconv.cpu.native.pointer import WORD, Intrinsic, emit_access, emit_call
from fastconv.cpu.simd import I32, VectorType, elementwise, emit_llvm, emit_load, emit_splat


def _all(like: ir.Value, number: float) -> ir.Constant:
    return like.type([number] * like.type.count)


def _unary(operation: Callable) -> Any:
    return intrinsic(lambda _, a: elementwise(operation, a))


def _binary(operation: Callable) -> Any:
    return intrinsic(lambda _, a, b: elementwise(operation, a, b))


def _is_finite(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    return builder.fcmp_ordered("<", emit_llvm(builder, "fabs", a), _all(a, float("inf")))


def _mean_up(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.sub(builder.or_(a, b), builder.lshr(builder.xor(a, b), _all(a, 1)))


magnitude = _unary(lambda b, x: emit_llvm(b, "fabs", x))
nearest = _unary(lambda b, x: emit_llvm(b, "rint", x))
finite_part = _unary(lambda b, x: b.select(_is_finite(b, x), x, _all(x, 0)))
one_if_not_finite = _unary(lambda b, x: b.select(_is_finite(b, x), _all(x, 0), _all(x, 1)))
one_if_not_zero = _unary(lambda b, x: b.uitofp(b.fcmp_unordered("!=", x, _all(x, 0)), x.type))
larger = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))  # y, against a NaN
smaller = _binary(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
smaller_bytes = _binary(lambda b, x, y: b.select(b.icmp_unsigned("<", x, y), x, y))
mean_of_bytes = _binary(_mean_up)


@intrinsic
def below(_: Any, vector: Any, limit: Any) -> Intrinsic:
    """An int with a bit for each lane that is less than `limit`."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        less = builder.fcmp_ordered("<", args[0], emit_splat(builder, args[1], vector.lanes))
        return builder.zext(builder.bitcast(less, ir.IntType(vector.lanes)), WORD)

    return types.int64(vector, vector.element), emit


@intrinsic
def largest(_: Any, vector: Any) -> Intrinsic:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        scalar = args[0].type.element
        name = f"llvm.vector.reduce.fmax.v{vector.lanes}{scalar.intrinsic_name}"
        return emit_call(builder, name, scalar, args[0])

    return vector.element(vector), emit


def _emit_masked(builder: ir.IRBuilder, verb: str, at: Any, count: Any, value: Any) -> ir.Value:
    kind, lanes = value.type, value.type.count
    nbytes = builder.mul(count, WORD(VECTORS.bytes // lanes))
    address = emit_access(builder, at, kind, nbytes)
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    mask = builder.icmp_signed("<", numbers, emit_splat(builder, builder.trunc(count, I32), lanes))
    name = f"llvm.masked.{verb}.v{lanes}{kind.element.intrinsic_name}.p0"
    if verb == "load":
        return emit_call(builder, name, kind, address, I32(1), mask, value)
    return emit_call(builder, name, ir.VoidType(), value, address, I32(1), mask)


@intrinsic
def load_first(_: Any, pointer: Any, count: Any) -> Intrinsic:
    """A vector of at most `count` elements from memory, and then zeros."""
    vector = VectorType(pointer.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        zeros = context.get_constant_null(vector)
        loaded = cgutils.alloca_once_value(builder, zeros)
        is_whole = builder.icmp_signed(">=", args[1], WORD(vector.lanes))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(emit_load(builder, args[0], zeros.type), loaded)
            with partial, builder.if_then(builder.icmp_signed(">", args[1], WORD(0))):
                builder.store(_emit_masked(builder, "load", args[0], args[1], zeros), loaded)
        return builder.load(loaded)

    return vector(pointer, types.int64), emit


@intrinsic
def store_first(_: Any, pointer: Any, count: Any, vector: Any) -> Intrinsic:
    """Write at most `count` lanes, which is positive."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        is_whole = builder.icmp_signed(">=", args[1], WORD(vector.lanes))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                address = emit_access(builder, args[0], args[2].type, VECTORS.bytes)
                builder.store(args[2], address, align=1)
            with partial:
                _emit_masked(builder, "store", *args)

    return types.none(pointer, types.int64, vector), emit


@intrinsic
def store_shortfall(_: Any, pointer: Any, vector: Any) -> Intrinsic:
    """Write 255 − floor(lane) as one byte for each lane, which lies from 0 to 255."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        kind = ir.VectorType(ir.IntType(8), vector.lanes)
        levels = builder.trunc(builder.fptosi(args[1], ir.VectorType(I32, vector.lanes)), kind)
        address = emit_access(builder, args[0], kind, vector.lanes)
        builder.store(builder.not_(levels), address, align=1)

    return types.none(pointer, vector), emit


@intrinsic
def binade(_: Any, value: Any) -> Intrinsic:
    """The greatest power of two that is at most the positive `value`."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        exponent = builder.and_(builder.bitcast(args[0], WORD), WORD(0x7FF << 52))
        return builder.bitcast(exponent, args[0].type)

    return types.float64(types.float64), emit
