"""Sequentially consistent operations on the int64 that a pointer points at."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.host import IS_ARM, IS_X86
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_access, emit_call

ORDER = "seq_cst"


@intrinsic
def atomic_load(_: Any, word: PointerType) -> Intrinsic:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        return builder.load_atomic(emit_access(builder, args[0], WORD, 8), ORDER, 8, typ=WORD)

    return types.int64(word), emit


@intrinsic
def fetch_add(_: Any, word: PointerType, amount: Any) -> Intrinsic:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        return builder.atomic_rmw("add", emit_access(builder, args[0], WORD, 8), args[1], ORDER)

    return types.int64(word, types.int64), emit


@intrinsic
def replace_if(_: Any, word: PointerType, expected: Any, replacement: Any) -> Intrinsic:
    """Compare and swap: true if the word held `expected` and now holds `replacement`."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        outcome = builder.cmpxchg(emit_access(builder, args[0], WORD, 8), *args[1:], ORDER)
        return builder.extract_value(outcome, 1)

    return types.boolean(word, types.int64, types.int64), emit


@intrinsic
def pause(_: Any) -> Intrinsic:
    """Idle for some tens of nanoseconds in a spin loop."""

    def emit(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        if IS_X86:
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif IS_ARM:
            emit_call(builder, "llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))
        return context.get_dummy_value()

    return types.none(), emit
