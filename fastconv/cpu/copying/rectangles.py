"""Copies rectangles of samples, of any dtype and strides, into rows of the compute dtype."""

from typing import Annotated, Any, NamedTuple

from fastconv.cpu.runtime import Pointer, Real, advance, inline, itemsize, routine
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import lanes, load_as, store, transpose_square
from fastconv.cpu.simd.shuffles import load_spaced

Source = Annotated[Any, "Source"]
BAND = 32  # columns that are copied together where the samples lie closer down than across


class Run(NamedTuple):
    """Evenly spaced samples along one axis."""

    length: int
    step: int  # in the source, in bytes
    pitch: int  # in the buffer, in elements


@inline
def _copy_rows(source: Pointer, buffer: Pointer, rows: Run, columns: int) -> None:
    last, left = columns - lanes(buffer), rows.length
    while left:
        j = 0
        while j < last:
            store(buffer + j, load_as(source + j, buffer))
            j += lanes(buffer)
        store(buffer + last, load_as(source + last, buffer))
        source, buffer, left = advance(source, rows.step), buffer + rows.pitch, left - 1


@inline
def _copy_vectors(source: Pointer, buffer: Pointer, rows: Run, columns: Run) -> None:
    """In bands of columns, whose cache lines are used up before the next band needs the room."""
    width, nbytes, left = lanes(buffer), itemsize(source), 0
    squares = rows.step == nbytes and rows.length >= width and not columns.step & (nbytes - 1)
    sideways = 0 < rows.step * rows.step < columns.step * columns.step
    height, band = width if squares else 1, BAND if sideways else columns.length
    while left < columns.length:
        top, right = 0, pulled_in(left + band, 0, columns.length)
        while top < rows.length:
            i, column = pulled_in(top, height, rows.length), left
            row, line = advance(source, i * rows.step), buffer + i * rows.pitch
            while column < right:
                j = pulled_in(column, width, columns.length)
                corner, target = settled(advance(row, j * columns.step)), settled(line + j)
                if squares:
                    transpose_square(corner, columns.step // nbytes, target, rows.pitch)
                else:
                    store(target, load_spaced(corner, columns.step, buffer))
                column += width
            top += height
        left += band


@inline
def _copy_samples(source: Pointer, buffer: Pointer, rows: Run, columns: Run) -> None:
    outer, inner = (columns, rows) if columns.length < 4 else (rows, columns)
    lines = outer.length
    while lines:
        sample, target, left = source, buffer, inner.length
        while left:
            target[0] = sample[0]
            sample, target, left = advance(sample, inner.step), target + inner.pitch, left - 1
        source, buffer, lines = advance(source, outer.step), buffer + outer.pitch, lines - 1


@routine
def copy_rectangles(source: Pointer[Source], buffer: Pointer[Real], runs: Pointer[Run]) -> int:
    """`runs` are the planes, rows and columns."""
    planes, rows, columns = runs[0], runs[1], runs[2]
    left = planes.length
    while left:
        if columns.pitch != 1 or columns.length < lanes(buffer):
            _copy_samples(source, buffer, rows, columns)
        elif columns.step == itemsize(source):
            _copy_rows(source, buffer, rows, columns.length)
        else:
            _copy_vectors(source, buffer, rows, columns)
        source, buffer, left = advance(source, planes.step), buffer + planes.pitch, left - 1
    return 0
