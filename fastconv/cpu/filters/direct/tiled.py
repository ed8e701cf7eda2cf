"""The usual direct loop: register tiles, with the inner loop that suits the kernel's shape."""

import math

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.direct.inner_loops import (
    ANY_WIDTH,
    PAIRED,
    THREE_BY_THREE,
    UNROLLED_WIDTHS,
    UNSHARED,
    sweep,
)
from fastconv.cpu.filters.grid import AxisLayout, Grid, grid_of
from fastconv.cpu.filters.register_tiles import ROWS, Stencil
from fastconv.cpu.simd import lanes_of


def stencil(problem: Problem, layouts: list[AxisLayout], in_one_row: bool) -> Stencil:
    """The settings with which `register_tiles.cover` is the direct loop."""
    taps = register_tiles.make_stencil(problem, layouts, in_one_row)
    heights, widths = map(set, np.asarray(taps.blocks)[:, -2:].T.tolist())
    if in_one_row and taps.tap_column == 1 and not problem.skip_zeros:
        kind = PAIRED
    elif in_one_row or layouts[-2].jump != 1 or min(heights) < ROWS - 1:
        kind = UNSHARED
    elif heights == widths == {3}:
        kind = THREE_BY_THREE
    else:
        kind = max(widths) if len(widths) == 1 and max(widths) in UNROLLED_WIDTHS else ANY_WIDTH
    return taps._replace(sweep=sweep.compile(Real=problem.compute), variant=kind)


def fmas(height: int, width: int, variant: int, dtype: np.dtype) -> float:
    """FMAs' worth of time to add a kernel of this shape to a vector of outputs."""
    if variant == ANY_WIDTH:
        return tuning.SHARED_TAP_FMAS * height * width + tuning.TILE_FMAS
    apart = lanes_of(dtype)
    pairs = width // (2 * apart) * apart + max(0, width % (2 * apart) - apart)
    saving = tuning.PAIRED_SAVING_FMAS * pairs * (variant == PAIRED)
    return height * (tuning.UNSHARED_TAP_FMAS * width - saving) + tuning.TILE_FMAS


@cached
def seconds(grid: Grid) -> float:
    problem, (rows, columns) = grid.problem, (d.axis for d in grid.strided_axes[-2:])
    if register_tiles.tiles_in_one_row(grid):
        variant = PAIRED if register_tiles.pairs_taps(grid) and not problem.skip_zeros else UNSHARED
    else:
        variant = ANY_WIDTH if rows.taps >= 3 * rows.stride and rows.dilation == 1 else UNSHARED
    sheet = fmas(rows.taps, columns.taps, variant, problem.compute)
    sheets = problem.geometry.taps / (rows.taps * columns.taps)
    return register_tiles.seconds(grid, sheet * sheets + tuning.SHEET_FMAS * (sheets - 1))


def cost(problem: Problem) -> float:
    return math.inf if problem.derivatives else seconds(grid_of(problem))


def prepare(problem: Problem) -> Runner:
    grid = grid_of(problem)
    rows, columns = (strided.axis for strided in grid.strided_axes[-2:])
    is_3x3 = (
        (rows.extent, rows.taps, columns.taps, problem.geometry.taps) == (3, 3, 3, 9)
        and rows.stride == columns.stride == 1
        and not register_tiles.tiles_in_one_row(grid)
    )
    loop = register_tiles.tiled_loop(grid, stencil)._replace(is_3x3=is_3x3)
    return Runner(box_job(grid, loop, cost(problem)))
