"""Classes of array sizes. One plan, made for the largest shape of a class, serves all of it.

Planning takes longer than filtering a small array, and programs rarely meet one shape twice. The
class follows from the shape alone, so a result never depends on which shapes came before.
"""

import math

EXACT_SIZE = 16  # up to here a size is usually a count of colours or parts, which loops unroll
LEAST_CLASS, LEAST_LONE_CLASS = 128, 4096  # along one of several long axes, and along the only one
EXACT_SAMPLES = 1 << 22  # beyond this, planning is no great part of a call


def size_class(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The largest shape of this shape's class."""
    if math.prod(shape) > EXACT_SAMPLES:
        return shape
    if len(shape) == 1 and shape[0] > EXACT_SIZE:
        return (max(LEAST_LONE_CLASS, 1 << ((shape[0] - 1).bit_length() + 1 & -2)),)
    return tuple(
        [n if n <= EXACT_SIZE else max(LEAST_CLASS, 1 << (n - 1).bit_length()) for n in shape]
    )
