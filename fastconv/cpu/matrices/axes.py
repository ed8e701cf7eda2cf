"""The order of the loops in im2col and col2im.

Their matrix is an array with two indices for each axis of the input: an output, which picks the
row, and a tap, which picks the column.
"""

from typing import NamedTuple

import numpy as np

from fastconv.core.arrays import contiguous_strides
from fastconv.core.axis_pattern import folds
from fastconv.core.geometry import Axis, Geometry

# Both are for the typical shape of a class, which is about half as long again as its others.
LONG_LINE = 24  # shorter loops cost more to start than to run
LINE_ENTRIES = 96  # unless they have long windows


class MatrixAxis(NamedTuple):
    """One axis, with the bytes between its samples, and between its rows and columns."""

    axis: Axis
    sample_stride: int = 0
    row_stride: int = 0
    tap_stride: int = 0
    number: int = -1  # among the input's axes, if it is one of them
    scale: int = 1  # its samples for each of that axis's, once later axes have joined it


def packed_axes(array: np.ndarray) -> int:
    """How many of the last axes are contiguous together: all that a plan knows of the strides."""
    if array.flags.c_contiguous:
        return array.ndim
    shape, strides, step, number = array.shape, array.strides, array.itemsize, -1
    while strides[number] == step or shape[number] == 1:
        step, number = step * shape[number], number - 1
    return -1 - number


def joined(outer: MatrixAxis, inner: MatrixAxis) -> MatrixAxis | None:
    """One axis for two, where each window holds all of the inner one, as with channels last."""
    axis, size = outer.axis, inner.axis.size
    whole = inner.axis.taps == size and inner.axis.before == 0 and inner.axis.outputs == 1
    adjacent = outer.sample_stride == size * inner.sample_stride != 0
    adjacent &= outer.tap_stride == size * inner.tap_stride
    if not (whole and adjacent and axis.dilation == inner.axis.dilation == 1) or folds(axis):
        return None
    padding = size * axis.before, size * axis.after
    longer = Axis(size * axis.size, size * axis.taps, *padding, stride=size * axis.stride)
    scale = size * outer.scale
    return inner._replace(
        axis=longer, row_stride=outer.row_stride, number=outer.number, scale=scale
    )


def matrix_strides(geometry: Geometry, packed: int, itemsize: int) -> tuple[int, int]:
    """Typical of a matrix with so many `packed_axes`: in Fortran order, padded, or contiguous."""
    row = geometry.taps * itemsize
    return [(itemsize, (geometry.outputs + 1) * itemsize), (2 * row, itemsize), (row, itemsize)][
        packed
    ]


def matrix_axes(
    geometry: Geometry, order: str, packed: int, itemsize: int, strides: tuple[int, int]
) -> list[MatrixAxis]:
    """The axes that take part: at least one. The input has this `itemsize` and `packed` axes."""
    turn, loose = slice(None, None, 1 if order == "C" else -1), len(geometry) - packed
    samples = (0,) * loose + contiguous_strides(geometry.input_shape[loose:], itemsize)
    rows = contiguous_strides(geometry.output_shape, strides[0])
    taps = contiguous_strides(geometry.kernel_shape[turn], strides[1])[turn]
    every = map(MatrixAxis, geometry, samples, rows, taps, range(len(geometry)))
    found = [a for a in every if not (a.axis.is_batch and a.axis.size == 1)] or [
        MatrixAxis(Axis(1))
    ]
    while len(found) > 1 and (both := joined(*found[-2:])):
        found[-2:] = [both]
    return found


def choose_line(axes: list[MatrixAxis], lengths: list[int]) -> int:
    """The axis of the innermost loop: the last that is long enough, or else the longest."""

    def merit(number: int) -> tuple[int, int]:
        axis = axes[number].axis
        busy = axis.outputs > 1 and axis.outputs * axis.taps >= LINE_ENTRIES
        return LONG_LINE if busy else min(lengths[number], LONG_LINE), number

    return max(range(len(axes)), key=merit)
