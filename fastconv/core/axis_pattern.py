"""Where the entries of A lie along one axis, with the boundary folded in.

A is the Kronecker product of its axes' patterns. The functions here are plain integer arithmetic,
so that every device compiles this one definition.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.boundary import FILL, NEAREST, WRAP, source_index
from fastconv.core.dtypes import INT64
from fastconv.core.geometry import Axis

CURSOR_WORDS = 4
INT32 = np.dtype(np.int32)


class AxisPattern(NamedTuple):
    """An `Axis` and what follows from it, as integers that compiled code can read."""

    size: int
    taps: int
    before: int
    boundary: int
    stride: int
    dilation: int
    outputs: int
    interior_first: int
    interior_stop: int


def pattern_of(axis: Axis) -> AxisPattern:
    interior = axis.interior()
    steps = axis.stride, axis.dilation
    return AxisPattern(
        *axis[:3], axis.boundary, *steps, axis.outputs, interior.start, interior.stop
    )


def index_dtype(entries: int, rows: int, columns: int) -> np.dtype:
    """Of a CSR matrix's indices and row starts."""
    return INT32 if entries | rows | columns < 2**31 else INT64


def exchanged(axis: Axis) -> Axis:
    """The same positions with outputs and taps in each other's place."""
    extent = (axis.outputs - 1) * axis.stride + axis.extent
    after = extent - axis.size - axis.before
    return axis._replace(taps=axis.outputs, after=after, stride=axis.dilation, dilation=axis.stride)


def folds(axis: Axis) -> bool:
    """Whether a position beyond the ends stands for a sample of the input."""
    return axis.boundary != FILL and len(axis.interior()) < axis.outputs


def most_readers(axis: Axis) -> int:
    """A bound on the (output, tap) pairs that read one sample."""
    images = 1 + max(axis.before, 0) + max(axis.after, 0) if folds(axis) else 1
    return axis.taps * min(images, axis.outputs)


def steps_below(distance: int, step: int, count: int) -> int:
    """How many of 0, step, 2·step... are less than `distance`, out of the first `count`."""
    if distance <= 0:
        return 0
    if (count - 1) * step < distance:
        return count
    return distance if step == 1 else (distance - 1) // step + 1


def stretch(position: int, step: int, count: int, size: int, boundary: int) -> tuple[int, int, int]:
    """The samples at `count` positions `step` apart, as far as they are evenly spaced too.

    Returns the first sample (-1 for the fill value), the move to each next, and their number.
    """
    sample, direction, room = position, 1, size - position
    if position < 0 or position >= size:
        sample = source_index(position, size, boundary)
        if boundary == FILL or boundary == NEAREST or size == 1:  # noqa: SIM109
            direction, room = 0, -position if position < 0 else count * step
        else:
            if boundary != WRAP:
                direction = source_index(position + 1, size, boundary) - sample
            room = size - sample if direction > 0 else sample + 1 if direction < 0 else 1
    return sample, direction * step, steps_below(room, step, count)


def taps_inside(axis: AxisPattern, output: int) -> tuple[int, int]:
    """The first tap of one window that reads inside the input, and how many do."""
    start = output * axis.stride - axis.before
    first = steps_below(-start, axis.dilation, axis.taps)
    return first, steps_below(axis.size - start, axis.dilation, axis.taps) - first


def row_pattern(axis: AxisPattern, output: int, samples: Any, slots: Any, cursors: Any) -> int:
    """Count the distinct samples of one window, and write them to `samples` in rising order.

    The boundary is any but "fill". Tap t adds to entry slots[t]. `cursors` is room for
    CURSOR_WORDS integers a tap, used to merge the window's stretches.
    """
    start = output * axis.stride - axis.before
    tap, used, least = 0, 0, axis.size
    while tap < axis.taps:
        sample, move, length = stretch(
            start + tap * axis.dilation, axis.dilation, axis.taps - tap, axis.size, axis.boundary
        )
        lowest = length - 1 if move < 0 else 0
        cursors[used] = sample + lowest * move
        cursors[used + 1] = tap + lowest
        cursors[used + 2] = move
        cursors[used + 3] = length
        if cursors[used] < least:
            least = cursors[used]
        tap, used = tap + length, used + CURSOR_WORDS

    count = 0
    while least < axis.size:
        samples[count] = current = least
        least = axis.size
        for at in range(0, used, CURSOR_WORDS):
            sample, tap, move, left = cursors[at], cursors[at + 1], cursors[at + 2], cursors[at + 3]
            direction = -1 if move < 0 else 1
            while left > 0 and sample == current:
                slots[tap] = count
                sample, tap, left = sample + direction * move, tap + direction, left - 1
            cursors[at], cursors[at + 1], cursors[at + 3] = sample, tap, left
            if left > 0 and sample < least:
                least = sample
        count += 1
    return count


def border_outputs(axis: AxisPattern) -> int:
    """The outputs whose windows cross an end. Each has a pattern of its own."""
    return axis.outputs - (axis.interior_stop - axis.interior_first)


def entries_before(axis: AxisPattern, border_starts: Any, output: int) -> int:
    """The entries in the rows before `output`, given that running sum for the border's alone."""
    inner = (output if output < axis.interior_stop else axis.interior_stop) - axis.interior_first
    if inner < 0:
        inner = 0
    return border_starts[output - inner] + inner * axis.taps
