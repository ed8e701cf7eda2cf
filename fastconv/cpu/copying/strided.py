"""Copies a box of three axes between any two layouts, by choosing the order of its loops."""

from fastconv.cpu.copying.rectangles import Run, copy_rectangles
from fastconv.cpu.runtime import Pointer, Real, advance, inline, itemsize, routine
from fastconv.cpu.runtime.indices import clamp, pulled_in
from fastconv.cpu.simd import lanes, transpose_square
from fastconv.cpu.simd.compare import load_between, store_first
from fastconv.cpu.simd.masked import QUICK_MASKS
from fastconv.cpu.simd.shuffles import transpose_narrow

SQUARE_VECTORS = 3  # a square with fewer elements than these hold is quicker one by one


@inline
def _is_inner(a: Run, b: Run) -> bool:
    """Whether a's elements lie closer together in the source."""
    return a.length > 1 and (b.length == 1 or abs(a.step) < abs(b.step))


@inline
def _joined(outer: Run, inner: Run) -> tuple[Run, Run]:
    if outer.step == inner.length * inner.step and outer.pitch == inner.length * inner.pitch:
        return Run(1, 0, 0), Run(outer.length * inner.length, inner.step, inner.pitch)
    return outer, inner


@inline
def _transpose(source: Pointer, target: Pointer, planes: Run, rows: Run, columns: Run) -> None:
    """A vector of channels at a time, each from end to end, for the hardware to prefetch."""
    width, apart = lanes(source), columns.step // itemsize(source)
    far, near = (columns, rows) if abs(apart) > abs(rows.pitch) else (rows, columns)
    count, lines = clamp(rows.length, 1, width), clamp(columns.length, 1, width)
    for first in range(0, far.length, width):
        i = pulled_in(first, width, far.length) if first else 0
        for plane in range(planes.length):
            start = advance(source, i * far.step + plane * planes.step)
            end, left = target + (i * far.pitch + plane * planes.pitch), 0
            while left < near.length:
                j = pulled_in(left, width, near.length) if left else 0
                here, there = advance(start, j * near.step), end + j * near.pitch
                if count < width or lines < width:
                    transpose_narrow(here, apart, there, rows.pitch, count, lines)
                else:
                    transpose_square(here, apart, there, rows.pitch)
                left += width


@inline
def _copy_short_rows(source: Pointer, target: Pointer, planes: Run, rows: Run, length: int) -> None:
    for plane in range(planes.length):
        here, there = advance(source, plane * planes.step), target + plane * planes.pitch
        left = rows.length
        while left:
            store_first(there, length, load_between(here, 0, length))
            here, there, left = advance(here, rows.step), there + rows.pitch, left - 1


@routine
def order_runs(runs: Pointer[Run]) -> int:
    """Make three runs the planes, rows and columns that `copy_rectangles` is quickest for."""
    planes, rows, columns = runs[0], runs[1], runs[2]
    if planes.length > 1 and (columns.length == 1 or abs(planes.pitch) < abs(columns.pitch)):
        planes, columns = columns, planes
    if rows.length > 1 and (columns.length == 1 or abs(rows.pitch) < abs(columns.pitch)):
        rows, columns = columns, rows
    planes, columns = _joined(planes, columns)
    rows, columns = _joined(rows, columns)
    if _is_inner(planes, rows):
        planes, rows = rows, planes
    planes, rows = _joined(planes, rows)
    runs[0], runs[1], runs[2] = planes, rows, columns
    return 0


@routine
def copy_strided(source: Pointer[Real], target: Pointer[Real], runs: Pointer[Run]) -> int:
    """`copy_rectangles` for three `runs` in any order, which it overwrites."""
    order_runs(runs)
    planes, rows, columns = runs[0], runs[1], runs[2]
    width, nbytes = lanes(target), itemsize(source)
    squares = rows.length > 1 and rows.step == nbytes != columns.step
    if columns.length < width:
        full = clamp(rows.length, 1, width) * columns.length >= SQUARE_VECTORS * width
        squares &= QUICK_MASKS & full
    if columns.pitch == 1 and squares:
        _transpose(source, target, planes, rows, columns)
    elif QUICK_MASKS and columns.pitch == 1 < columns.length < width and columns.step == nbytes:
        _copy_short_rows(source, target, planes, rows, columns.length)
    else:
        copy_rectangles(source, target, runs)
    return 0
