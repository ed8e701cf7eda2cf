"""What im2col and col2im share: the matrix as an array with a row and a column index an axis."""

from typing import NamedTuple

from fastconv.core.arrays import contiguous_strides
from fastconv.core.axis_pattern import folds
from fastconv.core.geometry import Axis, Geometry

LONG_LINE = 16  # shorter loops cost more to start than to run
LINE_ENTRIES = 64  # unless they have long windows
TASKS = 32
PREFETCH_BYTES = 2048  # ahead of the writes; up to twice as fast once the matrix outgrows L2
LONGEST_TASK_SECONDS = 2e-4


class Strand(NamedTuple):
    """One axis, with the bytes between its samples, and between its rows and columns."""

    axis: Axis
    sample_stride: int = 0
    row_stride: int = 0
    tap_stride: int = 0


UNIT = Strand(Axis(1))


def joined(outer: Strand, inner: Strand) -> Strand | None:
    """One axis for two, where each window holds all of the inner one, as with channels last."""
    axis, size = outer.axis, inner.axis.size
    whole = inner.axis.taps == size and inner.axis.before == 0 and inner.axis.outputs == 1
    adjacent = outer.sample_stride == size * inner.sample_stride
    adjacent &= outer.tap_stride == size * inner.tap_stride
    if not (whole and adjacent and axis.dilation == inner.axis.dilation == 1) or folds(axis):
        return None
    padding = size * axis.before, size * axis.after
    longer = Axis(size * axis.size, size * axis.taps, *padding, stride=size * axis.stride)
    return inner._replace(axis=longer, row_stride=outer.row_stride)


def strands(
    geometry: Geometry, order: str, sample_strides: tuple, matrix_strides: tuple
) -> list[Strand]:
    """The axes that take part: at least one."""
    turn = slice(None, None, 1 if order == "C" else -1)
    rows = contiguous_strides(geometry.output_shape, matrix_strides[0])
    taps = contiguous_strides(geometry.kernel_shape[turn], matrix_strides[1])[turn]
    every = map(Strand, geometry, sample_strides, rows, taps)
    found = [s for s in every if not (s.axis.is_batch and s.axis.size == 1)] or [UNIT]
    while len(found) > 1 and (both := joined(*found[-2:])):
        found[-2:] = [both]
    return found


def choose_line(axes: list[Strand], lengths: list[int]) -> int:
    """The axis of the innermost loop: the last that is long enough, or else the longest."""

    def merit(number: int) -> tuple[int, int]:
        axis = axes[number].axis
        busy = axis.outputs > 1 and axis.outputs * axis.taps >= LINE_ENTRIES
        return LONG_LINE if busy else min(lengths[number], LONG_LINE), number

    return max(range(len(axes)), key=merit)


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of `total` that are each at most `most`."""
    return -(-total // -(-total // max(1, most)))


def units_per_task(units: int, seconds: float) -> int:
    return even_share(units, int(units * min(1 / TASKS, LONGEST_TASK_SECONDS / seconds)))
