"""What kernels are written in: `numba.cuda`, plus a few intrinsics.

A kernel takes raw pointers and one NamedTuple of numbers. A *run* is a tuple of values that a
thread keeps in registers. Numba's simulator runs the same kernels, with plain Python in place of
each intrinsic.
"""

from typing import TYPE_CHECKING

from fastconv.cuda import SIMULATED

if TYPE_CHECKING or SIMULATED:
    from fastconv.cuda.language import simulated as lang
else:
    from fastconv.cuda.language import intrinsics as lang

__all__ = ["lang"]
