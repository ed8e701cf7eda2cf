"""The im2col method: copy windows into a matrix, then multiply it by the flattened kernel.

Only one block of the matrix exists at a time, a tile's outputs by PATCH_TAPS taps. It is stored
tap by tap, so the product runs along contiguous vectors and never sums across lanes.
"""

from typing import Any

from fastconv.core.problem import Problem, Runner
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.boxes import loop_job
from fastconv.cpu.filters.grid import AxisLayout, grid_of
from fastconv.cpu.filters.register_tiles import ROWS, STRIP, TILE_BYTES, Block, Stencil
from fastconv.cpu.runtime import Pointer, inline, routine
from fastconv.cpu.simd import lanes, load_rows, muladd, store_rows, zero_tile

PATCH_BYTES = 16 << 10  # half of L1
PATCH_TAPS = PATCH_BYTES // TILE_BYTES
OPERATIONS_PER_TAP = 4.5  # a load and a store to build each entry, a load and an FMA to use it


@inline
def _feed(stencil: Stencil, _: Block, taps: int, corner: Pointer, pitch: int) -> Any:
    tile, strip = zero_tile(corner, ROWS, STRIP), STRIP * lanes(corner)
    weights, patches = stencil.workspace, stencil.workspace + ROWS * strip
    for tap in range(taps):
        samples = load_rows(corner + stencil.offsets[tap], pitch, tile)
        store_rows(patches + tap * ROWS * strip, strip, samples)
    for tap in range(taps):
        tile = muladd(load_rows(patches + tap * ROWS * strip, strip, tile), weights[tap], tile)
    return tile


_sweep = register_tiles.tile_sweep(_feed)


@routine
def sweep(settings: Pointer[Stencil]) -> int:
    _sweep(settings[0], settings[0].patch[0])
    return 0


def _stencil(problem: Problem, layouts: list[AxisLayout], flat: bool) -> Stencil:
    taps = register_tiles.make_stencil(
        layouts, flat, problem.skip_zeros, PATCH_TAPS, TILE_BYTES + PATCH_BYTES
    )
    return taps._replace(sweep=sweep.compile(Real=problem.compute))


def supports(problem: Problem) -> bool:
    return not problem.factored


def cost(problem: Problem) -> float:
    return register_tiles.seconds(grid_of(problem), OPERATIONS_PER_TAP * problem.geometry.taps + 3)


def prepare(problem: Problem) -> Runner:
    grid = grid_of(problem)
    return Runner(loop_job(grid, register_tiles.tiled_loop(grid, _stencil), cost(problem)))
