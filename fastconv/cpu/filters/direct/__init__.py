"""The direct method: no matrix. It picks the sweep that suits the kernel's shape."""

import numpy as np

from fastconv.core.problem import Problem, Runner
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.boxes import loop_job
from fastconv.cpu.filters.direct import differences, dot_products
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

SHEET_OPERATIONS = 9  # to keep the sums so far, for each plane of a kernel after the first


def stencil(problem: Problem, layouts: list[AxisLayout], flat: bool) -> Stencil:
    """The settings with which `tiles.cover` is the direct loop."""
    taps = register_tiles.make_stencil(layouts, flat, problem.skip_zeros)
    heights, widths = map(set, np.asarray(taps.blocks)[:, 2:].T.tolist())
    if flat and taps.tap_column == 1 and not problem.skip_zeros:
        kind = PAIRED
    elif flat or layouts[-2].jump != 1 or min(heights) < ROWS - 1:
        kind = UNSHARED
    elif heights == widths == {3}:
        kind = THREE_BY_THREE
    else:
        kind = max(widths) if len(widths) == 1 and max(widths) in UNROLLED_WIDTHS else ANY_WIDTH
    return taps._replace(sweep=sweep.compile(Real=problem.compute), variant=kind)


def supports(problem: Problem) -> bool:
    return not problem.factored


def operations(height: int, width: int, variant: int, dtype: np.dtype) -> float:
    """FMAs' worth of time to add a kernel of this shape to a vector of outputs, as measured."""
    if variant == ANY_WIDTH:
        return 1.07 * height * width + 4.5
    apart = lanes_of(dtype)
    pairs = width // (2 * apart) * apart + max(0, width % (2 * apart) - apart)
    return height * (1.8 * width - 1.4 * pairs * (variant == PAIRED)) + 4  # loads set the pace


def _seconds(grid: Grid) -> float:
    problem, (rows, columns) = grid.problem, (d.axis for d in grid.strided_axes[-2:])
    if register_tiles.is_flat(grid):
        variant = PAIRED if register_tiles.pairs_taps(grid) and not problem.skip_zeros else UNSHARED
    else:
        variant = ANY_WIDTH if rows.taps >= 3 * rows.stride and rows.dilation == 1 else UNSHARED
    sheet = operations(rows.taps, columns.taps, variant, problem.compute)
    sheets = problem.geometry.taps / (rows.taps * columns.taps)
    return register_tiles.seconds(grid, sheet * sheets + SHEET_OPERATIONS * (sheets - 1))


def cost(problem: Problem) -> float:
    return min(_seconds(grid_of(problem)), dot_products.cost(problem))


def prepare(problem: Problem) -> Runner:
    grid = grid_of(problem)
    seconds = _seconds(grid)
    if problem.derivatives:
        loop = differences.loop_for(
            problem.derivatives[0], problem.compute, register_tiles.is_flat(grid)
        )
        return Runner(loop_job(grid, loop, seconds))
    if dot_products.cost(problem) < seconds:
        return dot_products.prepare(problem)
    *_, rows, columns = (strided.axis for strided in grid.strided_axes)
    is_3x3 = (
        (rows.extent, rows.taps, columns.taps, problem.geometry.taps) == (3, 3, 3, 9)
        and rows.stride == columns.stride == 1
        and not register_tiles.is_flat(grid)
    )
    return Runner(
        loop_job(grid, register_tiles.tiled_loop(grid, stencil)._replace(is_3x3=is_3x3), seconds)
    )
