"""Numba functions as plain machine code that works on pointers.

A `routine` has a C calling convention and a signature read from its annotations. It takes
pointers and sizes instead of arrays, so one compile serves every shape, layout and read-only
flag, and routines compiled apart can `call` each other without the interpreter.
"""

from fastconv.cpu.runtime.compiler import Routine, call, demand, inline, routine
from fastconv.cpu.runtime.pointer import Pointer, Real, advance, element, itemsize, view
from fastconv.cpu.runtime.record import Operand, Scratch

__all__ = [
    "Operand",
    "Pointer",
    "Real",
    "Routine",
    "Scratch",
    "advance",
    "call",
    "demand",
    "element",
    "inline",
    "itemsize",
    "routine",
    "view",
]
