"""Index arithmetic for routines. Numba's own `min` and `max` take longer to compile."""

from fastconv.core import axis_pattern, boundary
from fastconv.cpu.runtime import inline

source_index = inline(boundary.source_index)
steps_below, stretch = inline(axis_pattern.steps_below), inline(axis_pattern.stretch)


@inline
def clamp(value: int, low: int, high: int) -> int:
    return low if value < low else high if value > high else value


@inline
def pulled_in(start: int, length: int, stop: int) -> int:
    """Where a vector or tile starts. The last overlaps the one before, so no tail is scalar."""
    return start if start < stop - length else stop - length


@inline
def at_least(value: int, low: int) -> int:
    return low if value < low else value
