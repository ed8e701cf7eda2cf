"""The processor's floating-point registers: a thread's mode, and its record of what went wrong.

x86 keeps both in MXCSR. AArch64 has FPCR for the mode and FPSR for the record. Elsewhere the mode
reads as 0, and the record always fears the worst.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.runtime.compiler import inline
from fastconv.cpu.runtime.host import IS_ARM, IS_X86
from fastconv.cpu.runtime.numba_internals import alloca_once, alloca_once_value
from fastconv.cpu.runtime.pointer import BYTE_POINTER, WORD, Intrinsic, emit_call

I32, VOID = ir.IntType(32), ir.VoidType()
OVERFLOW_FLAG, UNDERFLOW_FLAG = (0x08, 0x10) if IS_X86 else (0x04, 0x08)
RANGE_FLAGS, INEXACT_FLAG = OVERFLOW_FLAG | UNDERFLOW_FLAG, 0x20 if IS_X86 else 0x10


def _register(arm_name: str, elsewhere: int) -> tuple[Any, Any]:
    """The intrinsics that read and write it."""

    def emit_read(_: Any, builder: ir.IRBuilder, *__: Any) -> ir.Value:
        if IS_X86:
            slot = alloca_once(builder, I32)
            emit_call(builder, "llvm.x86.sse.stmxcsr", VOID, builder.bitcast(slot, BYTE_POINTER))
            return builder.zext(builder.load(slot, typ=I32), WORD)
        if IS_ARM:
            return builder.asm(ir.FunctionType(WORD, []), f"mrs $0, {arm_name}", "=r", [], True)
        return WORD(elsewhere)

    def emit_write(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        if IS_X86:
            slot = alloca_once_value(builder, builder.trunc(args[0], I32))
            emit_call(builder, "llvm.x86.sse.ldmxcsr", VOID, builder.bitcast(slot, BYTE_POINTER))
        elif IS_ARM:
            builder.asm(ir.FunctionType(VOID, [WORD]), f"msr {arm_name}, $0", "r", args, True)
        return context.get_dummy_value()

    @intrinsic
    def read(_: Any) -> Intrinsic:
        return types.int64(), emit_read

    @intrinsic
    def write(_: Any, bits: Any) -> Intrinsic:
        return types.none(types.int64), emit_write

    return read, write


read_mode, write_mode = _register("fpcr", 0)
_read_flags, _write_flags = _register("fpsr", RANGE_FLAGS | INEXACT_FLAG)


@inline
def watch_range() -> None:
    flags = _read_flags()
    if flags & RANGE_FLAGS:
        _write_flags(flags & ~RANGE_FLAGS)


@inline
def left_range() -> Any:
    """Whether any result since `watch_range` was too large or too small for its dtype."""
    return _read_flags() & RANGE_FLAGS != 0


@inline
def overflowed() -> Any:
    """Whether finite numbers gave an infinite one since `watch_range`."""
    return _read_flags() & OVERFLOW_FLAG != 0


@inline
def watch_rounding() -> None:
    flags = _read_flags()
    if flags & INEXACT_FLAG:
        _write_flags(flags & ~INEXACT_FLAG)


@inline
def has_rounded() -> Any:
    """Whether any result or cast since `watch_rounding` was inexact."""
    return _read_flags() & INEXACT_FLAG != 0
