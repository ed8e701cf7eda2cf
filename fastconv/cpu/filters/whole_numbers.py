"""Numbers that are whole once scaled by a power of two, whose sums can therefore be exact."""

from fastconv.cpu.runtime import Pointer, inline
from fastconv.cpu.simd import lanes, multiply
from fastconv.cpu.simd.compare import less, load_between, magnitude, nearest, within

FINEST_GRAIN = 2.0**-16  # of weights that count as whole


@inline
def grain_of(values: Pointer, count: int, grain: float, finest: float) -> float:
    """Halve `grain` until the finite values are all its multiples. 0 if it passes `finest`."""
    i = 0
    while i < count and grain >= finest:
        multiples = multiply(within(load_between(values + i, 0, count - i), 2.0**60), 1 / grain)
        if less(0, magnitude(multiples - nearest(multiples))):
            grain /= 2
        else:
            i += lanes(values)
    return grain if grain >= finest else 0.0
