"""The im2col method: copy windows into a matrix, then multiply it by the flattened kernel.

Only one block of the matrix exists at a time, a tile's outputs by BLOCK_TAPS taps. It is stored
tap by tap, so the product runs along contiguous vectors and never sums across lanes.
"""

from typing import Any

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import AxisLayout, grid_of
from fastconv.cpu.filters.register_tiles import ROWS, STRIP, TILE_BYTES, BlockSum, Stencil
from fastconv.cpu.runtime import Pointer, inline, routine
from fastconv.cpu.simd import lanes, load_rows, muladd, store_rows, zero_tile

BLOCK_BYTES = 16 << 10  # half of L1
BLOCK_TAPS = BLOCK_BYTES // TILE_BYTES


@inline
def _feed(stencil: Stencil, _: BlockSum, taps: int, corner: Pointer, pitch: int) -> Any:
    tile, strip = zero_tile(corner, ROWS, STRIP), STRIP * lanes(corner)
    weights, matrix = stencil.workspace, stencil.workspace + register_tiles.BLOCK_TAPS
    for tap in range(taps):
        samples = load_rows(corner + stencil.offsets[tap], pitch, tile)
        store_rows(matrix + tap * ROWS * strip, strip, samples)
    for tap in range(taps):
        tile = muladd(load_rows(matrix + tap * ROWS * strip, strip, tile), weights[tap], tile)
    return tile


_sweep = register_tiles.tile_sweep(_feed)


@routine
def sweep(settings: Pointer[Stencil]) -> int:
    _sweep(settings[0], settings[0].part[0])
    return 0


def _stencil(problem: Problem, layouts: list[AxisLayout], in_one_row: bool) -> Stencil:
    taps = register_tiles.make_stencil(problem, layouts, in_one_row, BLOCK_TAPS, BLOCK_TAPS)
    return taps._replace(sweep=sweep.compile(Real=problem.compute))


def supports(problem: Problem) -> bool:
    return not problem.factored


def cost(problem: Problem) -> float:
    return register_tiles.seconds(grid_of(problem), tuning.IM2COL_TAP_FMAS * problem.geometry.taps)


def prepare(problem: Problem) -> Runner:
    grid = grid_of(problem)
    return Runner(box_job(grid, register_tiles.tiled_loop(grid, _stencil), cost(problem)))
