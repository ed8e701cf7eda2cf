"""Classes of array sizes. One plan, made for the largest shape of a class, serves all of it.

Planning takes longer than filtering a small array, and programs rarely meet one shape twice. The
class follows from the shape alone, so a result never depends on which shapes came before.
"""

import math

EXACT_SIZE = 16  # up to here a size is usually a count of colours or parts, which loops unroll
LEAST_CLASS, LEAST_LONE_CLASS = 128, 4096  # along one of two long axes, and along the only one
LEAST_STEP, LEAST_LONE_STEP = 32, 256  # the same between narrow classes
EXACT_SAMPLES = 1 << 22  # beyond this, planning is no great part of a call


def size_class(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The largest shape of this shape's class."""
    if math.prod(shape) > EXACT_SAMPLES:
        return shape
    if len(shape) == 1 and shape[0] > EXACT_SIZE:
        return (max(LEAST_LONE_CLASS, 1 << ((shape[0] - 1).bit_length() + 1 & -2)),)
    least = LEAST_CLASS if len(shape) < 3 or sorted(shape)[-3] <= EXACT_SIZE else 0
    return tuple([n if n <= EXACT_SIZE else max(least, 1 << (n - 1).bit_length()) for n in shape])


def _step(size: int, ndim: int) -> int:
    """An eighth of an octave for a signal, and a quarter for each of several axes."""
    if size <= EXACT_SIZE:
        return 1
    octave = 1 << (size - 1).bit_length() - 1
    return max(LEAST_LONE_STEP, octave // 8) if ndim == 1 else max(LEAST_STEP, octave // 4)


def narrow_class(shape: tuple[int, ...]) -> tuple[int, ...]:
    """As `size_class`, for plans that do as much work for any member as for the largest."""
    return tuple([n + -n % _step(n, len(shape)) for n in shape])


def least_of_narrow_class(largest: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([n + 1 - _step(n, len(largest)) for n in largest])
