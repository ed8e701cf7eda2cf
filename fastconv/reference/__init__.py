"""The definitions, in plain NumPy: slow, obvious, and sharing no code with the rest.

Floats are summed in the widest precision that NumPy has, and integers as Python's own, so results
are `longdouble`, `clongdouble` or `object` arrays. Nothing here checks its arguments.
"""

from fastconv.reference.graphs import gat, gcn, graph_conv, normalize
from fastconv.reference.grid import convolve, convolve2d, correlate, correlate2d
from fastconv.reference.layers import conv, conv_transpose
from fastconv.reference.matrices import col2im, im2col, toeplitz
from fastconv.reference.resampling import upfirdn

__all__ = [
    "col2im",
    "conv",
    "conv_transpose",
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "gat",
    "gcn",
    "graph_conv",
    "im2col",
    "normalize",
    "toeplitz",
    "upfirdn",
]
