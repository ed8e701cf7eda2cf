"""A typed pointer for Numba: `p[i]`, `p[i] = value` and `p + i`, all counted in elements.

Under NUMBA_BOUNDSCHECK=1 a pointer also carries the ends of the array it came from, and every
access, vectors included, aborts the process if it falls outside them.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from fastconv.cpu.runtime import encodings
from fastconv.cpu.runtime.host import BOUNDS_CHECKED
from fastconv.cpu.runtime.numba_internals import get_or_insert_function, printf, register_function

Element = TypeVar("Element")
Real = Annotated[Any, "Real"]  # in annotations: the dtype given to `Routine.compile(Real=...)`
Emit: TypeAlias = Callable[..., Any]
Intrinsic: TypeAlias = tuple[Any, Emit] | None  # a signature, and what writes its LLVM code

BYTE, WORD = ir.IntType(8), ir.IntType(64)
# Numba 0.61's LLVM reads only typed pointers. Loads state their own type, and never ask a pointer.
BYTE_POINTER = BYTE.as_pointer()
POINTER_IR = ir.LiteralStructType([BYTE_POINTER, WORD, WORD]) if BOUNDS_CHECKED else BYTE_POINTER
POINTER_WORDS = 3 if BOUNDS_CHECKED else 1


class PointerTo(Protocol[Element]):
    """In annotations: `Pointer[int]`, `Pointer[np.int32]`, `Pointer[Real]`, `Pointer[Record]`."""

    def __getitem__(self, index: int) -> Element: ...
    def __setitem__(self, index: int, value: Element) -> None: ...
    def __add__(self, elements: int) -> "PointerTo[Element]": ...
    def __sub__(self, elements: int) -> "PointerTo[Element]": ...


if TYPE_CHECKING:  # a record's pointer fields are given arrays, records and placeholders
    Pointer: TypeAlias = PointerTo[Element] | Any
else:
    Pointer = PointerTo


class PointerType(types.Type):
    """Points at numbers of a NumPy dtype, or at records of a Numba tuple type."""

    def __init__(self, stored: Any) -> None:
        self.dtype = stored if isinstance(stored, np.dtype) else None
        self.element = stored if self.dtype is None else encodings.value_type(stored)
        super().__init__(f"Pointer[{stored if self.dtype is None else stored.str}]")

    @property
    def key(self) -> Any:
        """Not the name, which records of different modules may share."""
        return self.name, self.element

    def itemsize(self, context: Any) -> int:
        if self.dtype is None:
            return context.get_abi_sizeof(context.get_data_type(self.element))
        return self.dtype.itemsize


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: PointerType) -> None:
        super().__init__(manager, numba_type, POINTER_IR)


def emit_address(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.extract_value(pointer, 0) if BOUNDS_CHECKED else pointer


def emit_advance(builder: ir.IRBuilder, pointer: ir.Value, nbytes: ir.Value) -> ir.Value:
    moved = builder.gep(emit_address(builder, pointer), [nbytes], source_etype=BYTE)
    return builder.insert_value(pointer, moved, 0) if BOUNDS_CHECKED else moved


def emit_access(builder: ir.IRBuilder, pointer: ir.Value, kind: ir.Type, nbytes: Any) -> ir.Value:
    """The LLVM pointer through which to load or store `nbytes` as `kind`."""
    address = emit_address(builder, pointer)
    if BOUNDS_CHECKED:
        start = builder.ptrtoint(address, WORD)
        stop = builder.add(start, WORD(nbytes) if isinstance(nbytes, int) else nbytes)
        below = builder.icmp_signed("<", start, builder.extract_value(pointer, 1))
        above = builder.icmp_signed(">", stop, builder.extract_value(pointer, 2))
        outside = builder.and_(builder.or_(below, above), builder.icmp_signed("<", start, stop))
        with builder.if_then(outside, likely=False):
            printf(builder, f"out of bounds in {builder.function.name[:90]}\n")
            emit_call(builder, "fflush", ir.IntType(32), BYTE_POINTER(None))
            emit_call(builder, "llvm.trap", ir.VoidType())
    return builder.bitcast(address, kind.as_pointer())


def emit_settled(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """The same pointer, with its origin hidden, so that LLVM keeps it in one register.

    It would otherwise hoist a register for each offset from it out of the loop, and run out.
    """
    if BOUNDS_CHECKED:
        return pointer
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], True)


class _VolatileLoad(ir.LoadInstr):  # which llvmlite's builder cannot write
    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("load", "load volatile", 1)


def emit_volatile_load(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    """A load that LLVM neither hoists nor merges with another."""
    load = builder.load(address, typ=kind)
    load.__class__ = _VolatileLoad
    return load


def emit_call(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def _emit_offset(context: Any, builder: Any, signature: Any, args: Any, sign: int = 1) -> ir.Value:
    step = WORD(sign * signature.args[0].itemsize(context))
    return emit_advance(builder, args[0], builder.mul(args[1], step))


def _emit_slot(context: Any, builder: Any, signature: Any, args: Any) -> tuple[ir.Value, ir.Type]:
    """Where the element lies, and the type as which it is stored."""
    pointer, nbytes = signature.args[0], signature.args[0].itemsize(context)
    plain = pointer.dtype is None or (pointer.dtype.isnative and pointer.dtype.char not in "e?")
    kind = context.get_data_type(pointer.element) if plain else ir.IntType(8 * nbytes)
    return emit_access(builder, _emit_offset(context, builder, signature, args), kind, nbytes), kind


def _emit_getitem(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
    pointer, (slot, kind) = signature.args[0], _emit_slot(context, builder, signature, args)
    value = builder.load(slot, align=1, typ=kind)
    if pointer.dtype is None:
        return context.data_model_manager[pointer.element].from_data(builder, value)
    return encodings.decode(builder, pointer.dtype, value, context.get_value_type(pointer.element))


def _emit_setitem(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
    pointer, (slot, kind) = signature.args[0], _emit_slot(context, builder, signature, args)
    if pointer.dtype is None:
        value = context.data_model_manager[pointer.element].as_data(builder, args[2])
    else:
        value = builder.bitcast(encodings.encode(builder, pointer.dtype, args[2]), kind)
    builder.store(value, slot, align=1)
    return context.get_dummy_value()


def _register_indexed(operation: Any, typer: Callable, emit: Emit, *more: type) -> None:
    register_function(operation, typer, emit, (PointerType, types.Integer, *more))


_register_indexed(operator.getitem, lambda p, _: p.element(p, types.int64), _emit_getitem)
_register_indexed(
    operator.setitem, lambda p, *_: types.none(p, types.int64, p.element), _emit_setitem, types.Type
)
for _step, _sign in (operator.add, 1), (operator.iadd, 1), (operator.sub, -1), (operator.isub, -1):
    _register_indexed(_step, lambda p, _: p(p, types.int64), partial(_emit_offset, sign=_sign))


@intrinsic
def advance(_: Any, pointer: PointerType, nbytes: Any) -> Intrinsic:
    """`pointer` moved by a number of bytes, as NumPy counts strides."""
    return pointer(pointer, types.int64), lambda _, builder, __, args: emit_advance(builder, *args)


@intrinsic
def settled(_: Any, pointer: PointerType) -> Intrinsic:
    """See `emit_settled`."""
    return pointer(pointer), lambda _, builder, __, args: emit_settled(builder, *args)


@intrinsic
def view(_: Any, pointer: PointerType, like: Any) -> Intrinsic:
    """The same address as a pointer to a NumPy scalar type, or with another pointer's type."""
    kind = like if isinstance(like, PointerType) else PointerType(np.dtype(like.dtype.name))
    return kind(pointer, like), lambda _, __, ___, args: args[0]


@intrinsic
def element(_: Any, pointer: PointerType, value: Any) -> Intrinsic:
    """`value` in the pointer's type. Without it a literal would widen float32 sums to float64."""
    return pointer.element(pointer, pointer.element), lambda _, __, ___, args: args[1]


@intrinsic
def itemsize(_: Any, pointer: PointerType) -> Intrinsic:
    return types.int64(pointer), lambda context, *_: WORD(pointer.itemsize(context))


@intrinsic
def address_of(_: Any, pointer: PointerType) -> Intrinsic:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> ir.Value:
        return builder.ptrtoint(emit_address(builder, args[0]), WORD)

    return types.int64(pointer), emit


@intrinsic
def words_at(_: Any, address: Any) -> Intrinsic:
    """An int64 pointer to a bare address, whose bounds nobody knows."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> ir.Value:
        pointer = builder.inttoptr(args[0], BYTE_POINTER)
        if BOUNDS_CHECKED:
            return builder.insert_value(POINTER_IR([None, 0, 2**63 - 1]), pointer, 0)
        return pointer

    return PointerType(np.dtype(np.int64))(types.int64), emit
