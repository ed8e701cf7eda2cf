"""Copies a box of three axes between any two layouts, by choosing the order of its loops."""

from fastconv.cpu.copying.rectangles import Run, copy_rectangles
from fastconv.cpu.runtime import Pointer, Real, advance, inline, itemsize, routine
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.simd import lanes, transpose_square
from fastconv.cpu.simd.shuffles import transpose_narrow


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
    for first in range(0, far.length, width):
        i = pulled_in(first, width, far.length) if first else 0
        for plane in range(planes.length):
            start = advance(source, i * far.step + plane * planes.step)
            end, left = target + (i * far.pitch + plane * planes.pitch), 0
            while left < near.length:
                j = pulled_in(left, width, near.length) if left else 0
                here, there = advance(start, j * near.step), end + j * near.pitch
                if rows.length < width:
                    transpose_narrow(here, apart, there, rows.pitch, rows.length)
                else:
                    transpose_square(here, apart, there, rows.pitch)
                left += width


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
    in_vectors = columns.pitch == 1 and columns.length >= lanes(target)
    if in_vectors and rows.length > 1 and rows.step == itemsize(source) != columns.step:
        _transpose(source, target, planes, rows, columns)
        return 0
    return copy_rectangles(source, target, runs)
