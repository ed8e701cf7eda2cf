"""What `upfirdn` is asked to do: y[m] = Σ x[q − t]·h[p + t·up], where m·down = q·up + p.

The remainder p is the output's phase. The phases repeat after a period of outputs.
"""

from typing import NamedTuple

from fastconv.core.boundary import FILL, MIRROR, NEAREST, SYMM, WRAP

# How a mode changes the samples that its boundary repeats.
UNCHANGED, NEGATED, TURNED, END_SLOPE, WHOLE_SLOPE = range(5)
MODES = {
    "constant": (FILL, UNCHANGED),
    "wrap": (WRAP, UNCHANGED),
    "edge": (NEAREST, UNCHANGED),
    "symmetric": (SYMM, UNCHANGED),
    "reflect": (MIRROR, UNCHANGED),
    "antisymmetric": (SYMM, NEGATED),
    "antireflect": (MIRROR, TURNED),
    "smooth": (NEAREST, END_SLOPE),
    "line": (NEAREST, WHOLE_SLOPE),
}
MOST_STRIP_TAPS = 512  # longer windows need partial sums, and go one output at a time


class Resampling(NamedTuple):
    """All integers, so that a call can pass it as an array."""

    up: int
    down: int
    period: int
    axis: int
    ndim: int
    boundary: int
    change: int
    skips_fill: int  # the windows are long, and what lies beyond the ends would only add zeros
