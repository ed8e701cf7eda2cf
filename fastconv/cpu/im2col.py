"""The im2col method: copy windows into a matrix, then multiply it by the flattened kernel.

Only one block of the matrix exists at a time, a tile's outputs by PATCH_TAPS taps. It is stored
tap by tap, so the product runs along contiguous vectors and never sums across lanes.
"""

from typing import Any

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tiles
from fastconv.cpu.grid import Grid
from fastconv.cpu.native import Pointer, element, inline
from fastconv.cpu.simd import lanes, load_rows, muladd, store_rows
from fastconv.cpu.tiles import ROWS, STRIP, TILE_BYTES, Block, Stencil

PATCH_BYTES = 16 << 10  # half of L1
PATCH_TAPS = PATCH_BYTES // TILE_BYTES
OPERATIONS_PER_TAP = 4.5  # a load and a store to build each entry, a load and an FMA to use it


@inline
def _feed(
    tile: Any, stencil: Stencil, block: Block, corner: Pointer, pitch: int, weights: Pointer
) -> Any:
    strip, patches = STRIP * lanes(corner), stencil.workspace
    for r in range(block.height):
        for c in range(block.width):
            samples = load_rows(
                corner + (r * stencil.tap_row + c * stencil.tap_column), pitch, tile
            )
            store_rows(patches + (r * block.width + c) * ROWS * strip, strip, samples)
    for r in range(block.height):
        for c in range(block.width):
            weight = weights[r * stencil.weight_row + c * stencil.weight_column]
            if weight != element(weights, 0) or not stencil.skip_zeros:
                tile = muladd(load_rows(patches, strip, tile), weight, tile)
            patches += ROWS * strip
    return tile


cover = tiles.tile_loop(_feed)


def supports(problem: Problem) -> bool:
    return not problem.factored


def cost(problem: Problem) -> float:
    return tiles.seconds(Grid(problem), OPERATIONS_PER_TAP * problem.geometry.taps + 3)


def prepare(problem: Problem) -> Runner:
    options = {"block_taps": PATCH_TAPS, "workspace_bytes": PATCH_BYTES}
    return Runner(tiles.tiled_job(Grid(problem), cover, cost(problem), **options))
