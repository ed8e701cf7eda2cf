"""The loops that write whole matrices: im2col, its adjoint, and Toeplitz CSR."""

import fastconv.cpu.runtime.indices  # noqa: F401  (inlines what the functions below call)
from fastconv.core import axis_pattern
from fastconv.cpu.runtime import inline

for _function in axis_pattern.taps_inside, axis_pattern.row_pattern, axis_pattern.entries_before:
    inline(_function)
