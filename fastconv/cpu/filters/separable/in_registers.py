"""The separable method for a small square blur or derivative, with nothing stored between passes.

8-bit images are read and written as they are, so their interior needs no copy either.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT32
from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Source
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import Grid, grid_of
from fastconv.cpu.filters.separable import factorize
from fastconv.cpu.runtime import UNUSED, Pointer, Real, Routine, inline, itemsize, routine, view
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import at_least, pulled_in
from fastconv.cpu.simd import lanes, lanes_of
from fastconv.cpu.simd.two_passes import BUSY_SUMS, Square, partial_sums, two_passes

# With 16 registers, a wider blur leaves room for too few rows to beat two plain passes.
BLUR_TAPS, DERIVATIVE_TAPS = range(3, 27 if VECTORS.registers > 16 else 7, 2), (3, 5)
MAX_DEPTH = 4  # each is compiled apart
BYTES = np.dtype(np.uint8)


class _ChosenSquare(NamedTuple):
    number: int  # of the square
    taps: int
    rows: int
    down: int  # where each factor's weights start
    across: int
    like: Pointer[Source]  # only for its dtype


class _ByteGrid(Grid):
    buffer_dtype = sums_dtype = BYTES


@inline
def _gain(weights: Pointer, taps: int) -> float:
    """Their sum, or Inf if any is negative."""
    total = 0.0
    for tap in range(taps):
        total += weights[tap] if weights[tap] >= 0 else math.inf
    return total


@functools.cache
def _loop(squares: tuple[Square, ...]) -> Routine:
    sum_rows = two_passes(squares)

    @routine
    def sum_squares(settings: Pointer[_ChosenSquare], box: Box, weights: Pointer[Real]) -> int:
        p, width = settings[0], lanes(weights)
        down, across = weights + p.down, weights + p.across
        misfits = itemsize(p.like) == 1 and not _gain(down, p.taps) * _gain(across, p.taps) < 1.001
        rows, columns, plane, top = at_least(box.rows, p.rows), at_least(box.columns, width), 0, 0
        left, vectors = 0, columns // width
        while plane < box.planes:
            row = pulled_in(top, p.rows, rows)
            x = view(box.samples, p.like) + (plane * box.sample_plane + row * box.sample_row + left)
            y = view(box.sums, p.like) + (plane * box.sums_plane + row * box.sums_row + left)
            count = 1 if left else vectors
            sum_rows(p.number, x, box.sample_row, y, box.sums_row, count, down, across, misfits)
            left = 0 if left or vectors * width == columns else columns - width
            top += 0 if left else p.rows
            if top >= rows:
                plane, top = plane + 1, 0
        return 0

    return sum_squares


@functools.cache
def _squares(is_blur: bool, odd_first: bool, depth: int, dtype: np.dtype) -> tuple[Square, ...]:
    """Those of one routine, each with the most rows that fit the registers."""
    forms, fitting = [(1, 1, False)] if is_blur else [(-1, 1, False), (1, -1, odd_first)], []
    for taps, form in itertools.product(BLUR_TAPS if is_blur else DERIVATIVE_TAPS, forms):
        heights = (4, 2) if form[2] else (8, 6, 4, 3)
        squares = (Square(taps, depth, *form, rows) for rows in heights)
        fitting += [square for square in squares if square.fits_registers(lanes_of(dtype))][:1]
    return tuple(fitting)


@cached
def _find(problem: Problem) -> tuple[Grid, tuple[Square, ...], int] | None:
    """The grid, the squares of the routine, and the number of the problem's own if it has one."""
    grid, (whole, last) = grid_of(problem), problem.parities
    rows, columns = grid.strided_axes[-2:]
    if (
        not (problem.factored and whole and last and grid.is_plain)
        or rows.axis.taps != columns.axis.taps
        or grid.depth.axis.size > MAX_DEPTH
        or problem.skip_zeros
        or not all(derivative.is_odd for derivative in problem.derivatives)
    ):
        return None
    parities = (whole * last, last) if columns.weight_stride == 1 else (last, whole * last)
    odd_first = bool(problem.derivatives)  # so that an offset cancels before anything is rounded
    squares = _squares(whole > 0, odd_first, grid.depth.axis.size, problem.compute)
    is_bytes = (problem.source, problem.result, problem.compute) == (BYTES, BYTES, FLOAT32)
    if is_bytes and problem.clip and problem.fill[0] in range(256) and not problem.omits_nan:
        grid = _ByteGrid(problem)
    forms, wanted = [(s.taps, s.down, s.across) for s in squares], (rows.axis.taps, *parities)
    return (grid, squares, forms.index(wanted)) if wanted in forms else None


def cost(problem: Problem) -> float:
    """Infinite for a problem that this loop cannot serve."""
    if not (found := _find(problem)):
        return math.inf
    grid, squares, number = found
    square, width = squares[number], lanes_of(problem.compute)
    fmas = tuning.SQUARE_TAP_FMAS * square.taps + tuning.SQUARE_FMAS
    if is_blur := square.down == square.across:
        fmas *= max(1, BUSY_SUMS / square.rows / partial_sums(square.rows, square.taps))
    if is_blur and problem.rules and problem.result.kind == "f":
        fmas += tuning.SQUARE_SEARCH_FMAS / square.taps**2
    return register_tiles.seconds(grid, fmas, (square.rows, width))


def prepare(problem: Problem) -> Runner:
    found = _find(problem)
    assert found is not None
    grid, squares, number = found
    square, (rows, columns) = squares[number], grid.strided_axes[-2:]
    settings = _ChosenSquare(
        number=number,
        taps=square.taps,
        rows=square.rows,
        down=rows.factor_start,
        across=columns.factor_start,
        like=UNUSED,
    )
    is_blur = square.down == square.across
    loop = Loop(
        address=_loop(squares).compile(Source=grid.buffer_dtype, Real=problem.compute),
        settings=lambda _: settings,
        granule=(square.rows, lanes_of(problem.compute)),
        roundings=is_blur * (2 * square.taps + 2 * factorize.tolerance(problem)),
        rows_at_once=square.rows + square.taps - 1,
    )
    return Runner(box_job(grid, loop, cost(problem)))
