"""A kernel with everything about its launch that does not change from call to call."""

from collections.abc import Callable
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


class Kernel(NamedTuple):
    """`define(*constants)` gives a function of (*pointers, first_block, job).

    The constants shape the code; their `repr` names it in the cache.
    """

    define: Callable[..., Callable]
    constants: tuple
    operands: tuple[np.dtype | Inline, ...]
    threads: int
    resident: int = 0  # blocks to a multiprocessor, where ptxas by itself would spill to fit more


@dataclass(eq=False)
class Launch:
    kernel: Kernel
    job: tuple  # a NamedTuple of ints, NumPy scalars and more such tuples
    blocks: int
    loaded: dict[Any, Any] = field(default_factory=dict)  # what each device has made of it

    def grids(self) -> list[tuple[int, int]]:
        """The first block and the number of blocks of each grid."""
        firsts = range(0, self.blocks, MOST_BLOCKS)
        return [(first, min(MOST_BLOCKS, self.blocks - first)) for first in firsts]
