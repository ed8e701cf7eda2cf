"""Vectors of one dtype from numbers of another."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.numba_internals import pack_array
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.simd import VectorType, emit_convert, emit_load_bits


@intrinsic
def load_strip_as(_: Any, pointer: PointerType, like: Any) -> Intrinsic:
    """A strip like `like`, from as many numbers of any real dtype."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        nbytes, width, vectors = pointer.itemsize(context), like.dtype.lanes, []
        for number in range(like.count):
            first = emit_advance(builder, args[0], WORD(number * width * nbytes))
            bits = emit_load_bits(builder, first, nbytes, width)
            vectors.append(emit_convert(context, builder, bits, pointer, like.dtype))
        return pack_array(builder, vectors)

    return like(pointer, like), emit


@intrinsic
def converted(_: Any, vector: VectorType, like: PointerType) -> Intrinsic:
    """Integers as floats of the same width, or whole floats as such integers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        convert = builder.sitofp if isinstance(like.element, types.Float) else builder.fptosi
        return convert(args[0], context.get_value_type(signature.return_type))

    return VectorType(like.element)(vector, like), emit
