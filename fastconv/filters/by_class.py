"""Finds the plan of a call by the class of its shape, so that a new shape needs no planning."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from fastconv.core.caching import cached_by_options
from fastconv.core.geometry import Geometry
from fastconv.core.size_classes import EXACT_SIZE, narrow_class, size_class

Shape = tuple[int, ...]
MOST_FILTERED_AXES = 3
MANY_TAPS = 1024
WIDE_BATCH = 65  # a shorter last axis that is not filtered has loops of its own
EXACT_STRIDE = 64  # bytes: enough to tell whether the colours of a row lie end to end
_class_of, _narrow_class_of = map(functools.lru_cache(1024), (size_class, narrow_class))


@functools.lru_cache(1024)
def rough_strides(strides: Shape, itemsize: int) -> Shape:
    """Long ones keep only what planning asks of them: their order, sign and alignment."""
    order = sorted(map(abs, strides))
    rough = [(order.index(abs(s)) + 1 << 20) * (-1 if s < 0 else 1) + s % itemsize for s in strides]
    return tuple([s if abs(s) <= EXACT_STRIDE else r for s, r in zip(strides, rough, strict=True)])


def least_shape(geometry: Geometry) -> Shape | None:
    """The least input for which these axes differ only in size, or None if no smaller one does."""
    filtered = [axis for axis in geometry if not axis.is_batch]
    # A stride can decide whether the last window reaches the fill value.
    may_read_fill = not geometry.reads_fill and any(a.after > 0 and a.stride > 1 for a in filtered)
    if not geometry or geometry.is_bank or may_read_fill or len(filtered) > MOST_FILTERED_AXES:
        return None
    least = [
        1 if a.is_batch else max(2, a.extent - min(a.before, 0) - min(a.after, 0)) for a in geometry
    ]
    if geometry.taps >= MANY_TAPS:  # for which the best method turns on the number of outputs
        fewer = [0 if a.is_batch else a.size - 3 * a.outputs * a.stride // 4 for a in geometry]
        least = list(map(max, least, fewer))
    if geometry[-1].is_batch and geometry[-1].size > EXACT_SIZE:
        least[-1] = WIDE_BATCH
    return tuple(least) if all(map(operator.le, least, geometry.input_shape)) else None


def shape_rule(geometry: Geometry) -> Callable[[Shape], Shape] | None:
    """What gives the result's shape from the input's; None where the two are the same."""
    growth = [axis.before + axis.after + 1 - axis.extent for axis in geometry]
    strides = [axis.stride for axis in geometry]

    @functools.lru_cache(8)  # for the calls that repeat a shape
    def output_shape(shape: Shape) -> Shape:
        return tuple([-(-(n + g) // s) for n, g, s in zip(shape, growth, strides, strict=True)])

    return output_shape if any(growth) or max(strides) > 1 else None


def _falls_short(shape: Shape, least: list[tuple[int, int]]) -> bool:
    for axis, size in least:  # noqa: SIM110 (a generator takes three times as long)
        if shape[axis] < size:
            return True
    return False


def finder(
    build: Callable[..., Any], widen: Callable[[Any], tuple[Any, Shape | None]]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Two cached forms of `build(shape, *layouts, *options)`, for three layouts.

    The first is `find(shape, *layouts, options)`, whose plan may be that of a larger shape. The
    second, `find((shape, *layouts), options)`, plans for just this one. `widen(plan)` gives the
    plan for all inputs down to some least shape, and that shape, or None if there is none.
    """
    find_exact = cached_by_options(build)

    @cached_by_options
    def find_class(largest: Shape, *arguments: Any) -> tuple[Any, list[tuple[int, int]]]:
        """The plan, and each axis along which some members are too short for it, with its least."""
        if max(largest, default=0) <= EXACT_SIZE:
            return build(largest, *arguments), []
        try:
            plan, least = widen(build(largest, *arguments))
        except (TypeError, ValueError, RuntimeError, MemoryError):
            return None, []  # the caller's own shape may be valid, or belongs in the message
        if least is None:
            return None, []
        return plan, [(axis, size) for axis, size in enumerate(least) if size > EXACT_SIZE + 1]

    def find(shape: Shape, first: Any, second: Any, third: Any, options: tuple) -> Any:
        plan, least = find_class((_class_of(shape), first, second, third), options)
        if least and _falls_short(shape, least):
            plan, least = find_class((_narrow_class_of(shape), first, second, third), options)
            plan = None if _falls_short(shape, least) else plan
        return plan or find_exact((shape, first, second, third), options)

    return find, find_exact
