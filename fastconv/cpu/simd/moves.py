"""Copies of raw bytes, between pointers of any alignment."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.numba_internals import raw_memcpy
from fastconv.cpu.runtime.pointer import Intrinsic, emit_access


@intrinsic(prefer_literal=True)
def move_vector(_: Any, source: Any, target: Any, nbytes: Any) -> Intrinsic:
    """One load and one store of `nbytes`, a constant."""
    count = nbytes.literal_value
    kind = ir.VectorType(ir.IntType(64), count // 8)

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        bits = builder.load(emit_access(builder, args[0], kind, count), align=1, typ=kind)
        builder.store(bits, emit_access(builder, args[1], kind, count), align=1)

    return types.none(source, target, nbytes), emit


@intrinsic
def copy_bytes(_: Any, source: Any, target: Any, nbytes: Any) -> Intrinsic:
    """By the C library."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        source, target = (emit_access(builder, end, ir.IntType(8), args[2]) for end in args[:2])
        raw_memcpy(builder, target, source, args[2], 1)

    return types.none(source, target, types.int64), emit
