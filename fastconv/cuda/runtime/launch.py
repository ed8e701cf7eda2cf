"""A kernel with everything about its launch that does not change from call to call."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

MOST_BLOCKS = 2**31 - 1  # in one grid; a larger job takes several
INLINE_BYTES = 2048  # all of a launch's parameters may take 4 kB
INLINE_ALIGNMENT = 16


class Inline(NamedTuple):
    """An operand that travels with the launch, as bytes, and is read from constant memory."""

    dtype: np.dtype
    length: int

    @classmethod
    def holding(cls, dtype: np.dtype, count: int) -> "Inline":
        """Rounded up, so that similar counts share code."""
        return cls(dtype, max(16, 1 << (count - 1).bit_length()))


class GpuKernel(NamedTuple):
    """`define(*constants)` gives a function of (*pointers, first_block, job).

    The constants shape the code; their `repr` names it in the cache.
    """

    define: Callable[..., Callable]
    constants: tuple
    operands: tuple[np.dtype | Inline, ...]
    threads: int
    resident: int = 0  # blocks to a multiprocessor, where ptxas by itself would spill to fit more

    def changing_parameters(self) -> struct.Struct:
        """How a launch's parameters start: the operands, and then the first block."""
        fields = ""
        for operand in self.operands:
            if isinstance(operand, Inline):
                fields += "x" * (-struct.calcsize(fields) % INLINE_ALIGNMENT)
                fields += f"{operand.length * operand.dtype.itemsize}s"
            else:
                fields += "Q"
        return struct.Struct(fields + "q")


@dataclass(eq=False)
class Launch:
    kernel: GpuKernel
    job: tuple  # a NamedTuple of ints, NumPy scalars and more such tuples
    blocks: int
    loaded: dict[Any, Any] = field(default_factory=dict)  # what each device has made of it

    def grids(self) -> list[tuple[int, int]]:
        """The first block and the number of blocks of each grid."""
        firsts = range(0, self.blocks, MOST_BLOCKS)
        return [(first, min(MOST_BLOCKS, self.blocks - first)) for first in firsts]

    def fixed_parameters(self) -> bytes:
        """The rest: Numba makes a parameter of each number in the job, aligned as in a C struct."""
        numbers = list(_numbers(self.job))
        fields = "".join(n.dtype.char if isinstance(n, np.generic) else "q" for n in numbers)
        return struct.pack(fields, *numbers)


def _numbers(record: tuple) -> Iterator[Any]:
    for value in record:
        yield from _numbers(value) if isinstance(value, tuple) else [value]
