"""Both passes of a 3×3 filter such as Sobel's at once, in registers, four rows at a time.

y = Σ s[t]·(x[t, +1] − x[t, −1]), or the same with rows and columns exchanged
"""

import math
from typing import Any, NamedTuple

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop, part_of
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import AxisLayout, grid_of
from fastconv.cpu.filters.register_tiles import ROWS, STRIP
from fastconv.cpu.runtime import Pointer, Real, inline, routine
from fastconv.cpu.runtime.indices import at_least, pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load,
    muladd,
    multiply,
    store_rows,
)


class _Edges(NamedTuple):
    tap_column: int
    is_across: int  # the derivative runs along the rows
    derivative: int  # where each factor's weights start
    smoothing: int


@inline
def _difference(first: Pointer, step: int) -> Any:
    return muladd(load(first + step), 0, load(first + 2 * step) - load(first))


@inline
def _smooth(a: Any, b: Any, c: Any, weights: Any) -> Any:
    return muladd(c, weights[2], muladd(b, weights[1], add(multiply(a, weights[0]), 0)))


@inline
def _edges_down(corner: Pointer, pitch: int, step: int, weights: Any) -> Any:
    left, middle = _difference(corner, pitch), _difference(corner + step, pitch)
    return _smooth(left, middle, _difference(corner + 2 * step, pitch), weights)


@routine
def find_edges(settings: Pointer[_Edges], box: Box, weights: Pointer[Real]) -> int:
    e, width = settings[0], lanes(weights)
    pitch, step, slope = box.sample_row, e.tap_column, weights[e.derivative + 2]
    factor = weights + e.smoothing
    scaled = factor[0] * slope, factor[1] * slope, factor[2] * slope
    rows, columns = at_least(box.rows, ROWS), at_least(box.columns, width)
    for plane in range(box.planes):
        for top in range(0, rows, ROWS):
            row, left = pulled_in(top, ROWS, rows), 0
            part = part_of(box, plane, row, 0, (ROWS, columns))
            while left < columns:
                at, left = pulled_in(left, width, columns), left + width
                x = settled(part.samples + at)
                if e.is_across:
                    a, b = _difference(x, step), _difference(x + pitch, step)
                    c, d = _difference(x + 2 * pitch, step), _difference(x + 3 * pitch, step)
                    f, g = _difference(x + 4 * pitch, step), _difference(x + 5 * pitch, step)
                    first, second = _smooth(a, b, c, scaled), _smooth(b, c, d, scaled)
                    third, fourth = _smooth(c, d, f, scaled), _smooth(d, f, g, scaled)
                else:
                    first = _edges_down(x, pitch, step, scaled)
                    second = _edges_down(x + pitch, pitch, step, scaled)
                    third = _edges_down(x + 2 * pitch, pitch, step, scaled)
                    fourth = _edges_down(x + 3 * pitch, pitch, step, scaled)
                store_rows(settled(part.sums + at), box.sums_row, (first, second, third, fourth))
    return 0


def _settings(layouts: list[AxisLayout]) -> _Edges:
    rows, columns = (layout.strided for layout in layouts[-2:])
    derivative, smoothing = (columns, rows) if columns.derivative else (rows, columns)
    return _Edges(
        tap_column=layouts[-1].pitch,
        is_across=derivative is columns,
        derivative=derivative.factor_start,
        smoothing=smoothing.factor_start,
    )


def cost(problem: Problem) -> float:
    grid = grid_of(problem)
    taps = [strided.axis.taps for strided in grid.strided_axes]
    is_odd = problem.factored and [d.is_odd for d in problem.derivatives] == [True]
    if not (is_odd and taps[-2:] == [3, 3] and max(taps[:-2]) == 1):
        return math.inf
    return register_tiles.seconds(grid, 9 * tuning.SHARED_TAP_FMAS)


def prepare(problem: Problem) -> Runner:
    address, strip = find_edges.compile(Real=problem.compute), STRIP * lanes_of(problem.compute)
    loop = Loop(address, _settings, (ROWS, strip), roundings=0)
    return Runner(box_job(grid_of(problem), loop, cost(problem)))
