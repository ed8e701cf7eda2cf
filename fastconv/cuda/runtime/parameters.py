"""A launch's parameters as one buffer, each at the offset where the compiled kernel reads it."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastconv.cuda.runtime.launch import INLINE_ALIGNMENT, Inline, Kernel


def head_of(kernel: Kernel) -> struct.Struct:
    """What changes from launch to launch: the operands, and then the first block."""
    fields = ""
    for operand in kernel.operands:
        if isinstance(operand, Inline):
            fields += "x" * (-struct.calcsize(fields) % INLINE_ALIGNMENT)
            fields += f"{operand.length * operand.dtype.itemsize}s"
        else:
            fields += "Q"
    return struct.Struct(fields + "q")


def tail_of(job: tuple) -> bytes:
    """Numba makes a parameter of each number in a tuple, aligned as in a C struct."""
    numbers = list(_numbers(job))
    fields = "".join(n.dtype.char if isinstance(n, np.generic) else "q" for n in numbers)
    return struct.pack(fields, *numbers)


def _numbers(record: tuple) -> Iterator[Any]:
    for value in record:
        yield from _numbers(value) if isinstance(value, tuple) else [value]
