"""Explicit vectors for routines, as wide as the host's registers.

A vector is one register. A strip is a tuple of vectors that lie side by side in memory, and a
tile is a tuple of strips. Arithmetic works on all three, element by element, and broadcasts
scalars and smaller operands; tuples cost nothing, since LLVM keeps each vector in a register.
Counts that shape a tuple must be constants: literals, globals or closure variables.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from fastconv.cpu.runtime import encodings
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.numba_internals import pack_array, register_function
from fastconv.cpu.runtime.pointer import (
    WORD,
    Intrinsic,
    PointerType,
    emit_access,
    emit_address,
    emit_advance,
    emit_call,
)

I32 = ir.IntType(32)


def lanes_of(dtype: Any) -> int:
    return VECTORS.bytes // np.dtype(dtype).itemsize


class VectorType(types.Type):
    def __init__(self, element: types.Number) -> None:
        self.element, self.lanes = element, 8 * VECTORS.bytes // element.bitwidth
        super().__init__(f"{element}x{self.lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager[vector.element].get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _vector_in(kind: types.Type) -> Any:
    return _vector_in(kind.dtype) if isinstance(kind, types.UniTuple) else kind


def _is_vectors(kind: types.Type) -> bool:
    return isinstance(_vector_in(kind), VectorType)


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.dtype) if isinstance(kind, types.UniTuple) else int(_is_vectors(kind))


def _ir_depth(kind: ir.Type) -> int:
    if isinstance(kind, ir.ArrayType):
        return 1 + _ir_depth(kind.element)
    return int(isinstance(kind, ir.VectorType))


def emit_shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))


def emit_splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def emit_each(builder: ir.IRBuilder, operation: Callable, *operands: ir.Value) -> ir.Value:
    """`operation(builder, *vectors)` over operands of any nesting, the shallower broadcast."""
    deepest = max((operand.type for operand in operands), key=_ir_depth)
    vector = deepest
    while isinstance(vector, ir.ArrayType):
        vector = vector.element
    operands = tuple(
        o if _ir_depth(o.type) else emit_splat(builder, o, vector.count) for o in operands
    )
    if deepest is vector:
        return operation(builder, *operands)
    results = []
    for i in range(deepest.count):
        parts = [builder.extract_value(o, i) if o.type == deepest else o for o in operands]
        results.append(emit_each(builder, operation, *parts))
    return pack_array(builder, results)


def _is_float(vector: ir.Value) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def emit_llvm(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    """Call the element-wise LLVM intrinsic `name`, such as "fabs"."""
    return emit_call(builder, f"llvm.{name}.{_suffix(vectors[0].type)}", vectors[0].type, *vectors)


def emit_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fadd(a, b) if _is_float(a) else builder.add(a, b)


def _subtract(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fsub(a, b) if _is_float(a) else builder.sub(a, b)


def _multiply(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fmul(a, b) if _is_float(a) else builder.mul(a, b)


def emit_muladd(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    # fmuladd fuses where the processor can, without the fastmath that would fold NaN away.
    return (
        emit_llvm(builder, "fmuladd", a, b, c)
        if _is_float(a)
        else builder.add(builder.mul(a, b), c)
    )


def elementwise(operation: Callable, *kinds: types.Type) -> Intrinsic:
    """The body of an intrinsic that applies `operation`. Scalars take the vectors' dtype."""
    result = max(kinds, key=_depth)
    if not _is_vectors(result):
        return None
    cast = [kind if _is_vectors(kind) else _vector_in(result).element for kind in kinds]
    return result(*cast), lambda _, builder, __, args: emit_each(builder, operation, *args)


@intrinsic
def add(_: Any, a: Any, b: Any) -> Intrinsic:
    return elementwise(emit_add, a, b)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Intrinsic:
    return elementwise(_subtract, a, b)


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Intrinsic:
    return elementwise(_multiply, a, b)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Intrinsic:
    return elementwise(ir.IRBuilder.fdiv, a, b)


@intrinsic
def muladd(_: Any, a: Any, b: Any, c: Any) -> Intrinsic:
    """a·b + c."""
    return elementwise(emit_muladd, a, b, c)


def _register_for_vectors(symbol: Any, operation: Callable) -> None:
    register_function(
        symbol,
        lambda a, _: a(a, a),
        lambda _, builder, __, args: operation(builder, *args),
        (VectorType, VectorType),
    )


_register_for_vectors(operator.add, emit_add)
_register_for_vectors(operator.iadd, emit_add)
_register_for_vectors(operator.sub, _subtract)
_register_for_vectors(operator.mul, _multiply)


@intrinsic
def lanes(_: Any, pointer: PointerType) -> Intrinsic:
    """How many of the pointer's elements make a vector."""
    return types.int64(pointer), lambda *_: WORD(VectorType(pointer.element).lanes)


@intrinsic
def splat(_: Any, pointer: PointerType, value: Any) -> Intrinsic:
    """`value` in every lane of a vector of the pointer's elements."""
    vector = VectorType(pointer.element)
    return (
        vector(pointer, pointer.element),
        lambda _, builder, __, args: emit_splat(builder, args[1], vector.lanes),
    )


def _zeros(kind: types.Type, *arguments: types.Type) -> Intrinsic:
    return kind(*arguments), lambda context, *_: context.get_constant_null(kind)


def _strip(pointer: PointerType, vectors: types.IntegerLiteral) -> types.UniTuple:
    return types.UniTuple(VectorType(pointer.element), vectors.literal_value)


@intrinsic(prefer_literal=True)
def zero_strip(_: Any, pointer: PointerType, vectors: Any) -> Intrinsic:
    return _zeros(_strip(pointer, vectors), pointer, vectors)


@intrinsic(prefer_literal=True)
def zero_tile(_: Any, pointer: PointerType, rows: Any, vectors: Any) -> Intrinsic:
    tile = types.UniTuple(_strip(pointer, vectors), rows.literal_value)
    return _zeros(tile, pointer, rows, vectors)


def emit_load(
    builder: ir.IRBuilder, pointer: ir.Value, kind: ir.Type, pitch: Any = None
) -> ir.Value:
    if isinstance(kind, ir.VectorType):
        return builder.load(emit_access(builder, pointer, kind, VECTORS.bytes), align=1, typ=kind)
    parts = [emit_load(builder, at, kind.element) for at in _parts(builder, pointer, kind, pitch)]
    return pack_array(builder, parts)


def _emit_store(
    builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value, pitch: Any = None
) -> None:
    if isinstance(value.type, ir.VectorType):
        builder.store(value, emit_access(builder, pointer, value.type, VECTORS.bytes), align=1)
    else:
        for i, at in enumerate(_parts(builder, pointer, value.type, pitch)):
            _emit_store(builder, at, builder.extract_value(value, i))


def _parts(builder: ir.IRBuilder, pointer: ir.Value, kind: ir.ArrayType, pitch: Any) -> list:
    step = WORD(VECTORS.bytes) if pitch is None else pitch
    return [emit_advance(builder, pointer, builder.mul(step, WORD(i))) for i in range(kind.count)]


def _bytes(context: Any, builder: ir.IRBuilder, pointer: PointerType, count: ir.Value) -> ir.Value:
    return builder.mul(count, WORD(pointer.itemsize(context)))


def _loading(kind: types.Type, pointer: PointerType, *others: types.Type) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return emit_load(builder, args[0], context.get_value_type(kind))

    return kind(pointer, *others), emit


@intrinsic
def load(_: Any, pointer: PointerType) -> Intrinsic:
    """One vector, from any alignment. The pointer's dtype must be one that Numba has."""
    return _loading(VectorType(pointer.element), pointer)


def emit_load_bits(
    builder: ir.IRBuilder, pointer: ir.Value, nbytes: int, count: int | None = None
) -> ir.Value:
    """A vector of `count` stored numbers of `nbytes` each, or one alone, as integers."""
    kind = ir.VectorType(ir.IntType(8 * nbytes), count) if count else ir.IntType(8 * nbytes)
    return builder.load(
        emit_access(builder, pointer, kind, nbytes * (count or 1)), align=1, typ=kind
    )


def emit_convert(
    context: Any, builder: ir.IRBuilder, bits: ir.Value, pointer: PointerType, vector: VectorType
) -> ir.Value:
    """`vector`, from the stored bits of as many of the pointer's numbers."""
    source, kind = pointer.element, context.get_value_type(vector)
    values = encodings.decode(
        builder, np.dtype(pointer.dtype), bits, context.get_value_type(source)
    )
    if source == vector.element:
        return values
    widens = vector.element.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        return (builder.fpext if widens else builder.fptrunc)(values, kind)
    if isinstance(vector.element, types.Float):
        return (builder.sitofp if source.signed else builder.uitofp)(values, kind)
    extend = builder.sext if source.signed else builder.zext
    return (extend if widens else builder.trunc)(values, kind)


@intrinsic
def load_as(_: Any, pointer: PointerType, like: PointerType) -> Intrinsic:
    """One vector of `like`'s elements, converted from as many numbers of any real dtype."""
    vector = VectorType(like.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        bits = emit_load_bits(builder, args[0], pointer.itemsize(context), vector.lanes)
        return emit_convert(context, builder, bits, pointer, vector)

    return vector(pointer, like), emit


@intrinsic(prefer_literal=True)
def load_strip(_: Any, pointer: PointerType, vectors: Any) -> Intrinsic:
    return _loading(_strip(pointer, vectors), pointer, vectors)


@intrinsic
def load_rows(_: Any, pointer: PointerType, pitch: Any, like: Any) -> Intrinsic:
    """A tuple shaped as `like`, whose items start `pitch` elements apart."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return emit_load(builder, args[0], args[2].type, _bytes(context, builder, pointer, args[1]))

    return like(pointer, types.int64, like), emit


@intrinsic
def store(_: Any, pointer: PointerType, value: Any) -> Intrinsic:
    """Write a vector or a strip."""
    return (
        types.none(pointer, value),
        lambda _, builder, __, args: _emit_store(builder, *args),
    )


@intrinsic
def store_rows(_: Any, pointer: PointerType, pitch: Any, rows: Any) -> Intrinsic:
    """Write each item of a tuple, `pitch` elements apart."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        _emit_store(builder, args[0], args[2], _bytes(context, builder, pointer, args[1]))

    return types.none(pointer, types.int64, rows), emit


@intrinsic
def total(_: Any, vector: VectorType) -> Intrinsic:
    """The sum of a vector's lanes, added in halves."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        sums = args[0]
        while (half := sums.type.count // 2) > 0:
            low = emit_shuffle(builder, sums, sums, list(range(half)))
            sums = emit_add(
                builder, low, emit_shuffle(builder, sums, sums, list(range(half, 2 * half)))
            )
        return builder.extract_element(sums, I32(0))

    return vector.element(vector), emit


@intrinsic
def transpose_square(
    _: Any, source: PointerType, source_pitch: Any, target: PointerType, target_pitch: Any
) -> Intrinsic:
    """target[j·target_pitch + i] = source[i·source_pitch + j], for i and j below `lanes`.

    The lanes are the target's, and the source may be of any real dtype.
    """
    vector = VectorType(target.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        square = ir.ArrayType(context.get_value_type(vector), vector.lanes)
        starts = _parts(builder, args[0], square, _bytes(context, builder, source, args[1]))
        rows = [emit_load_bits(builder, at, source.itemsize(context), len(starts)) for at in starts]
        rows = [emit_convert(context, builder, bits, source, vector) for bits in rows]
        columns = pack_array(builder, emit_transpose(builder, rows))
        _emit_store(builder, args[2], columns, _bytes(context, builder, target, args[3]))

    return types.none(source, types.int64, target, types.int64), emit


def emit_transpose(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Swap the off-diagonal blocks of a square of vectors, at each block size in turn."""
    count, rows = len(rows), list(rows)
    for size in (1 << level for level in range(count.bit_length() - 1)):
        upper = [count + j - size if j & size else j for j in range(count)]
        lower = [count + j if j & size else j + size for j in range(count)]
        for i in (i for i in range(count) if not i & size):
            pair = rows[i], rows[i + size]
            rows[i], rows[i + size] = (emit_shuffle(builder, *pair, m) for m in (upper, lower))
    return rows


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    address = emit_address(builder, pointer)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@intrinsic
def prefetch(_: Any, pointer: PointerType) -> Intrinsic:
    """Start to bring a line into the caches. Any address is allowed."""
    return types.none(pointer), lambda _, builder, __, args: emit_prefetch(builder, *args)
