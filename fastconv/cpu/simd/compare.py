"""Vector comparisons, selections, and loads and stores of part of a vector."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.numba_internals import (
    alloca_once,
    alloca_once_value,
    unpack_tuple,
)
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, emit_access, emit_advance, emit_call
from fastconv.cpu.simd import I32, VectorType, elementwise, emit_llvm, emit_load
from fastconv.cpu.simd.masked import emit_lanes


def _all(like: ir.Value, number: float) -> ir.Constant:
    return like.type([number] * like.type.count)


def _unary(operation: Callable) -> Any:
    return intrinsic(lambda _, a: elementwise(operation, a))


def _binary(operation: Callable) -> Any:
    return intrinsic(lambda _, a, b: elementwise(operation, a, b))


def _within(builder: ir.IRBuilder, a: ir.Value, limit: ir.Value) -> ir.Value:
    is_within = builder.fcmp_ordered("<", emit_llvm(builder, "fabs", a), limit)
    return builder.select(is_within, a, _all(a, 0))


def _where_zero(builder: ir.IRBuilder, flags: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("==", flags, _all(flags, 0)), a, b)


def _where_at_most(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<=", *vectors[:2]), *vectors[2:])


def _one_unless_less(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), _all(a, 0), _all(a, 1))


magnitude = _unary(lambda b, x: emit_llvm(b, "fabs", x))
nearest = _unary(lambda b, x: emit_llvm(b, "rint", x))
within = _binary(_within)  # x where |x| is less than y, and 0 elsewhere
finite_part = _unary(lambda b, x: _within(b, x, _all(x, math.inf)))
larger = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))  # y, against a NaN
smaller = _binary(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
one_unless_less = _binary(_one_unless_less)
either = _binary(lambda b, x, y: b.or_(x, y))
where_zero = intrinsic(lambda _, flags, a, b: elementwise(_where_zero, flags, a, b))
where_at_most = intrinsic(lambda _, x, limit, a, b: elementwise(_where_at_most, x, limit, a, b))


@intrinsic
def less(_: Any, a: Any, b: Any) -> Intrinsic:
    """An int with a bit for each lane of a vector or a strip in which a < b."""
    compared = elementwise(lambda builder, x, y: builder.fcmp_ordered("<", x, y), a, b)
    assert compared is not None

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        flags, bits = compared[1](context, builder, signature, args), WORD(0)
        is_strip = isinstance(flags.type, ir.ArrayType)
        for number, part in enumerate(unpack_tuple(builder, flags) if is_strip else [flags]):
            mask = builder.zext(builder.bitcast(part, ir.IntType(part.type.count)), WORD)
            bits = builder.or_(bits, builder.shl(mask, WORD(number * part.type.count)))
        return bits

    return types.int64(*compared[0].args), emit


@intrinsic
def largest(_: Any, vector: Any) -> Intrinsic:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        scalar = args[0].type.element
        name = f"llvm.vector.reduce.fmax.v{vector.lanes}{scalar.intrinsic_name}"
        return emit_call(builder, name, scalar, args[0])

    return vector.element(vector), emit


def _emit_between(
    builder: ir.IRBuilder, verb: str, pointer: Any, first: Any, stop: Any, value: Any
) -> ir.Value:
    """Store some lanes of `value`, or load them over it, and touch no other memory."""
    kind, lanes = value.type, value.type.count
    result, itemsize = alloca_once_value(builder, value), WORD(VECTORS.bytes // lanes)
    starts = builder.icmp_signed("<=", first, WORD(0))
    ends = builder.icmp_signed(">=", stop, WORD(lanes))
    with builder.if_else(builder.and_(starts, ends), likely=True) as (whole, partial):
        with whole:
            if verb == "load":
                builder.store(emit_load(builder, pointer, kind), result)
            else:
                builder.store(value, emit_access(builder, pointer, kind, VECTORS.bytes), align=1)
        with partial:
            ends = builder.select(starts, WORD(0), first), builder.select(ends, WORD(lanes), stop)
            with builder.if_then(builder.icmp_signed("<", *ends)):
                skipped, nbytes = (
                    builder.mul(n, itemsize) for n in (ends[0], builder.sub(*ends[::-1]))
                )
                emit_access(builder, emit_advance(builder, pointer, skipped), kind, nbytes)
                address = emit_access(builder, pointer, kind, 0)
                mask = emit_lanes(builder, kind, *ends)
                name = f"llvm.masked.{verb}.v{lanes}{kind.element.intrinsic_name}.p0"
                if verb == "load":
                    loaded = emit_call(builder, name, kind, address, I32(1), mask, value)
                    builder.store(loaded, result)
                else:
                    emit_call(builder, name, ir.VoidType(), value, address, I32(1), mask)
    return builder.load(result, typ=kind)


@intrinsic
def load_between(_: Any, pointer: Any, first: Any, stop: Any) -> Intrinsic:
    """The lanes from `first` to `stop` of the vector in memory, and zeros for the others."""
    vector = VectorType(pointer.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return _emit_between(
            builder, "load", args[0], args[1], args[2], context.get_constant_null(vector)
        )

    return vector(pointer, types.int64, types.int64), emit


@intrinsic
def load_over(_: Any, pointer: Any, count: Any, vector: Any) -> Intrinsic:
    """`vector`, with at most `count` of its lanes taken from memory."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        return _emit_between(builder, "load", args[0], WORD(0), args[1], args[2])

    return vector(pointer, types.int64, vector), emit


@intrinsic
def load_strip_within(_: Any, pointer: Any, count: Any) -> Intrinsic:
    """Four vectors, with zeros for the lanes from `count` on."""
    strip = types.UniTuple(VectorType(pointer.element), 4)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind, (first, count) = context.get_value_type(strip), args
        result, lanes = alloca_once(builder, kind), kind.element.count
        is_whole = builder.icmp_signed(">=", count, WORD(4 * lanes))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(emit_load(builder, first, kind), result)
            with partial:
                vectors = kind(None)
                for i in range(4):
                    at = emit_advance(builder, first, WORD(i * VECTORS.bytes))
                    stop = builder.sub(count, WORD(i * lanes))
                    vector = _emit_between(builder, "load", at, WORD(0), stop, kind.element(None))
                    vectors = builder.insert_value(vectors, vector, i)
                builder.store(vectors, result)
        return builder.load(result, typ=kind)

    return strip(pointer, types.int64), emit


@intrinsic
def store_first(_: Any, pointer: Any, count: Any, vector: Any) -> Intrinsic:
    """Write at most `count` lanes."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        _emit_between(builder, "store", args[0], WORD(0), args[1], args[2])

    return types.none(pointer, types.int64, vector), emit


@intrinsic
def binade(_: Any, value: Any) -> Intrinsic:
    """The greatest power of two that is at most the positive `value`."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        exponent = builder.and_(builder.bitcast(args[0], WORD), WORD(0x7FF << 52))
        return builder.bitcast(exponent, args[0].type)

    return types.float64(types.float64), emit
