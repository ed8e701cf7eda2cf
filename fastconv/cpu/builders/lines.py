"""What im2col and col2im share: the matrix as an array with a row and a column index an axis."""

from typing import NamedTuple

from fastconv.core.arrays import contiguous_strides
from fastconv.core.geometry import Axis, Geometry

LONG_LINE = 16  # shorter loops cost more to start than to run
TASKS = 32
PREFETCH_BYTES = 2048  # ahead of the writes; up to twice as fast once the matrix outgrows L2
LONGEST_TASK_SECONDS = 2e-4


class Strand(NamedTuple):
    """One axis, with the bytes between its samples, and between its rows and columns."""

    axis: Axis
    sample_stride: int = 0
    row_stride: int = 0
    tap_stride: int = 0


def strands(
    geometry: Geometry, order: str, sample_strides: tuple, matrix_strides: tuple
) -> list[Strand]:
    """The axes that take part: at least one."""
    turn = slice(None, None, 1 if order == "C" else -1)
    rows = contiguous_strides(geometry.output_shape, matrix_strides[0])
    taps = contiguous_strides(geometry.kernel_shape[turn], matrix_strides[1])[turn]
    every = map(Strand, geometry, sample_strides, rows, taps)
    return [s for s in every if not (s.axis.is_batch and s.axis.size == 1)] or [Strand(Axis(1))]


def choose_line(lengths: list[int]) -> int:
    """The axis of the innermost loop: the last that is long enough, or else the longest."""
    return max(range(len(lengths)), key=lambda i: (min(lengths[i], LONG_LINE), i))


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of `total` that are each at most `most`."""
    return -(-total // -(-total // max(1, most)))


def units_per_task(units: int, seconds: float) -> int:
    return even_share(units, int(units * min(1 / TASKS, LONGEST_TASK_SECONDS / seconds)))
