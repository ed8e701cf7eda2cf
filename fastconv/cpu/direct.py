"""The direct method: no matrix, and each loaded strip of samples feeds every row of the tile."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tiles
from fastconv.cpu.grid import Grid, Window
from fastconv.cpu.native import Pointer, element, inline, routine
from fastconv.cpu.native.pointer import (
    WORD,
    Intrinsic,
    emit_access,
    emit_advance,
    emit_volatile_load,
)
from fastconv.cpu.simd import emit_load, emit_muladd, emit_splat, load_rows, muladd, zero_tile
from fastconv.cpu.tiles import ROWS, STRIP, Block, Stencil

# A stencil's variant. Looping over a few taps costs a good share of their FMAs, so these widths
# are unrolled; each is also its own variant.
UNROLLED_WIDTHS = (1, 3, 5)
ANY_WIDTH, UNSHARED = 0, -1


@intrinsic(prefer_literal=True)
def _add_row(
    _: Any, tile: Any, row: Any, weights: Any, taps: Any, first: Any, last: Any
) -> Intrinsic:
    """Add one row of samples to the tile's rows first to last, each with its own kernel row."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        unrolled, looped, *steps = cgutils.unpack_tuple(builder, args[3])
        scalar, nbytes = context.get_value_type(row.element), row.itemsize(context)
        sample_step, row_step, column_step = (builder.mul(step, WORD(nbytes)) for step in steps)
        sums = cgutils.alloca_once_value(builder, args[0])
        vectors = range(STRIP)
        slots = [
            [cgutils.gep_inbounds(builder, sums, 0, i, j) for j in vectors]
            for i in range(first.literal_value, last.literal_value + 1)
        ]

        def add_tap(column: ir.Value) -> None:
            samples = emit_advance(builder, args[1], builder.mul(column, sample_step))
            strip = cgutils.unpack_tuple(builder, emit_load(builder, samples, args[0].type.element))
            for i, strip_slots in enumerate(slots, first.literal_value):
                at = builder.sub(builder.mul(column, column_step), builder.mul(WORD(i), row_step))
                place = emit_access(builder, emit_advance(builder, args[2], at), scalar, nbytes)
                # Volatile, or LLVM keeps the weight for the next row and spills a sum instead.
                weight = emit_splat(
                    builder, emit_volatile_load(builder, place), strip[0].type.count
                )
                for vector, slot in zip(strip, strip_slots, strict=True):
                    builder.store(emit_muladd(builder, vector, weight, builder.load(slot)), slot)

        for column in map(WORD, range(max(UNROLLED_WIDTHS))):
            with builder.if_then(builder.icmp_signed("<", column, unrolled)):
                add_tap(column)
        with cgutils.for_range(builder, looped) as loop:
            add_tap(loop.index)
        return builder.load(sums)

    return tile(tile, row, weights, types.UniTuple(types.int64, 5), first, last), emit


@inline
def _weight_steps(block: Block, unrolled: int) -> tuple[int, int]:
    """A layout in which the weights that meet one strip lie at constant distances."""
    return (unrolled, 1) if unrolled else (1, block.height)


@inline
def _feed_shared(stencil: Stencil, block: Block, row: Pointer, pitch: int, unrolled: int) -> Any:
    weights, (step, column_step) = stencil.workspace, _weight_steps(block, unrolled)
    taps = unrolled, 0 if unrolled else block.width, stencil.tap_column, step, column_step
    # The first and last rows of samples reach only part of the tile. Padding the kernel with
    # zeros instead would spread NaN and Inf beyond their windows.
    tile = _add_row(zero_tile(row, ROWS, STRIP), row, weights, taps, 0, 0)
    tile = _add_row(tile, row + pitch, weights + step, taps, 0, 1)
    tile = _add_row(tile, row + 2 * pitch, weights + 2 * step, taps, 0, 2)
    row, weights = row + 3 * pitch, weights + 3 * step
    for _ in range(block.height - 3):
        tile = _add_row(tile, row, weights, taps, 0, 3)
        row, weights = row + pitch, weights + step
    tile = _add_row(tile, row, weights, taps, 1, 3)
    tile = _add_row(tile, row + pitch, weights + step, taps, 2, 3)
    return _add_row(tile, row + 2 * pitch, weights + 2 * step, taps, 3, 3)


@inline
def _feed_unshared(stencil: Stencil, block: Block, corner: Pointer, pitch: int, _: int) -> Any:
    tile = zero_tile(corner, ROWS, STRIP)
    for r in range(block.height):
        for c in range(block.width):
            weight = stencil.workspace[r * block.width + c]
            if not stencil.skip_zeros or weight != element(corner, 0):
                samples = corner + (r * stencil.tap_row + c * stencil.tap_column)
                tile = muladd(load_rows(samples, pitch, tile), weight, tile)
    return tile


_sweep_shared, _sweep_unshared = tiles.tile_sweep(_feed_shared), tiles.tile_sweep(_feed_unshared)


@routine
def sweep(settings: Pointer[Stencil]) -> int:
    stencil, patch = settings[0], settings[0].patch[0]
    variant = stencil.variant
    steps = _weight_steps(patch.block, patch.block.width if variant == UNSHARED else variant)
    tiles.copy_weights(stencil, patch, steps[0], steps[1])
    # Each call is inlined with its constant, which folds the other widths away.
    if variant == UNSHARED:
        _sweep_unshared(stencil, patch, 0)
    elif variant == 1:
        _sweep_shared(stencil, patch, 1)
    elif variant == 3:
        _sweep_shared(stencil, patch, 3)
    elif variant == 5:
        _sweep_shared(stencil, patch, 5)
    else:
        _sweep_shared(stencil, patch, ANY_WIDTH)
    return 0


def stencil(problem: Problem, windows: list[Window], flat: bool) -> Stencil:
    """The settings with which `tiles.cover` is the direct loop."""
    taps = tiles.make_stencil(windows, flat, problem.skip_zeros)
    heights, widths = map(set, np.asarray(taps.blocks)[:, 2:].T.tolist())
    if flat or problem.skip_zeros or windows[-2].jump != 1 or min(heights) < ROWS - 1:
        kind = UNSHARED
    else:
        kind = max(widths) if len(widths) == 1 and max(widths) in UNROLLED_WIDTHS else ANY_WIDTH
    return taps._replace(sweep=sweep.compile(Real=problem.compute), variant=kind)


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
    return Runner(tiles.tiled_job(grid, stencil, _seconds(grid)))
