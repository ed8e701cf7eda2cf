"""Numba functions as plain machine code that works on pointers.

A `routine` has a C calling convention and a signature read from its annotations. It takes
pointers and sizes instead of arrays, so one compile serves every shape, layout and read-only
flag. Routines call each other without the interpreter: by name, or through `call` on an `Address`
where the choice is made at run time. Either way a wrong argument fails to compile.
"""

from fastconv.cpu.runtime.compiler import inline
from fastconv.cpu.runtime.pointer import Pointer, Real, advance, element, itemsize, view
from fastconv.cpu.runtime.record import UNUSED, Operand, Scratch, ShapeOf
from fastconv.cpu.runtime.routines import Routine, call, on_demand, routine
from fastconv.cpu.runtime.signatures import Address

__all__ = [
    "UNUSED",
    "Address",
    "Operand",
    "Pointer",
    "Real",
    "Routine",
    "Scratch",
    "ShapeOf",
    "advance",
    "call",
    "element",
    "inline",
    "itemsize",
    "on_demand",
    "routine",
    "view",
]
