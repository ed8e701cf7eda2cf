"""The direct method: no matrix, and each loaded strip of samples feeds every row of the tile."""

from typing import Any

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tiles
from fastconv.cpu.grid import Grid
from fastconv.cpu.native import Pointer, element, inline
from fastconv.cpu.simd import add_outer, load_rows, load_strip, muladd
from fastconv.cpu.tiles import ROWS, STRIP, Block, Stencil

NARROW = 5  # taps


@inline
def _feed_row(
    tile: Any, stencil: Stencil, width: int, row: Pointer, weights: Pointer, first: int, last: int
) -> Any:
    """Add one row of samples to the tile's rows first to last, each with its own kernel row."""
    for column in range(width):
        strip = load_strip(row + column * stencil.tap_column, STRIP)
        taps = weights + column * stencil.weight_column
        tile = add_outer(tile, strip, taps, -stencil.weight_row, first, last)
    return tile


@inline
def _feed_shared(
    tile: Any, stencil: Stencil, height: int, width: int, row: Pointer, weights: Pointer
) -> Any:
    # The first and last rows of samples reach only part of the tile. Padding the kernel with
    # zeros instead would spread NaN and Inf beyond their windows.
    pitch, step = stencil.row_pitch, stencil.weight_row
    tile = _feed_row(tile, stencil, width, row, weights, 0, 0)
    tile = _feed_row(tile, stencil, width, row + pitch, weights + step, 0, 1)
    tile = _feed_row(tile, stencil, width, row + 2 * pitch, weights + 2 * step, 0, 2)
    for r in range(3, height):
        tile = _feed_row(tile, stencil, width, row + r * pitch, weights + r * step, 0, 3)
    row, weights = row + height * pitch, weights + height * step
    tile = _feed_row(tile, stencil, width, row, weights, 1, 3)
    tile = _feed_row(tile, stencil, width, row + pitch, weights + step, 2, 3)
    return _feed_row(tile, stencil, width, row + 2 * pitch, weights + 2 * step, 3, 3)


@inline
def _feed(
    tile: Any, stencil: Stencil, block: Block, corner: Pointer, pitch: int, weights: Pointer
) -> Any:
    if (
        block.height < ROWS - 1
        or stencil.tap_row != stencil.row_pitch
        or stencil.flat
        or stencil.skip_zeros
    ):
        for r in range(block.height):
            for c in range(block.width):
                weight = weights[r * stencil.weight_row + c * stencil.weight_column]
                if weight != element(weights, 0) or not stencil.skip_zeros:
                    samples = corner + (r * stencil.tap_row + c * stencil.tap_column)
                    tile = muladd(load_rows(samples, pitch, tile), weight, tile)
    elif block.width <= NARROW:
        # Loops over so few columns would cost more than their FMAs, so those go outermost.
        for c in range(block.width):
            column, taps = corner + c * stencil.tap_column, weights + c * stencil.weight_column
            tile = _feed_shared(tile, stencil, block.height, 1, column, taps)
    else:
        tile = _feed_shared(tile, stencil, block.height, block.width, corner, weights)
    return tile


cover = tiles.tile_loop(_feed)


def supports(problem: Problem) -> bool:
    return not problem.factored


def operations(taps: int, shares_loads: bool) -> float:
    """FMAs' worth of time for each vector of outputs. Unshared, loads set the pace."""
    return taps * (1.1 if shares_loads else 1.6) + 3


def _seconds(grid: Grid) -> float:
    rows = grid.dimensions[-2].axis
    shares = rows.taps >= 3 * rows.stride and rows.dilation == 1 and not grid.problem.skip_zeros
    return tiles.seconds(grid, operations(grid.problem.geometry.taps, shares))


def cost(problem: Problem) -> float:
    return _seconds(Grid(problem))


def prepare(problem: Problem) -> Runner:
    grid = Grid(problem)
    return Runner(tiles.tiled_job(grid, cover, _seconds(grid)))
