"""Covers a box with register tiles, and sums each tile's windows in blocks of taps.

Y[i, j] = Σ X[i + a, j + b]·K[a, b]. A tile is ROWS strips of neighbouring outputs, kept in
registers while a method's inner loop, its sweep, adds one block of the kernel to it. Each output
adds its terms in the same order wherever it lies, so equal windows give equal sums.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import INT64
from fastconv.core.problem import Problem
from fastconv.cpu import tuning
from fastconv.cpu.filters.box import Box, Loop, TapPlace, offset_in, part_of, place_of
from fastconv.cpu.filters.grid import BUFFER_BYTES, AxisLayout, Grid
from fastconv.cpu.runtime import Address, Pointer, Real, Scratch, call, element, inline, routine
from fastconv.cpu.runtime.aligned import round_up
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import at_least, clamp, pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import add, lanes, lanes_of, load_strip, store, store_rows

# The sums, one strip of samples and one weight must fit the registers: 12 + 3 + 1 of 16, or
# 16 + 4 + 1 of 32. Twelve independent sums already hide the latency of two FMA units.
ROWS = 4
STRIP = 3 if VECTORS.registers == 16 else 4
TILE_BYTES = ROWS * STRIP * VECTORS.bytes
# Adding n terms in one accumulator can lose n/2 eps. So a longer window is summed in blocks, and
# the blocks in pairs, on a run of tiles that is short enough for its partial sums to stay in L1.
BLOCK_TAPS = 512
RUN_TILES = (8 << 10) // TILE_BYTES


class TapBlock(NamedTuple):
    """A rectangle of taps."""

    first: TapPlace
    weights: int
    height: int
    width: int


class BlockSum(NamedTuple):
    """What a sweep does: sum one block of taps for rows × columns of outputs."""

    block: TapBlock
    source: Pointer[Real]
    sample_row: int
    weights: Pointer[Real]
    sums: Pointer[Real]
    sums_row: int
    rows: int
    columns: int


class Stencil(NamedTuple):
    blocks: Pointer[TapBlock]
    block_count: int
    row_jump: int  # the rows from a tap's sample to that of the tap below
    tap_column: int
    weight_row: int
    weight_column: int
    in_one_row: int  # a tile's strips lie end to end in one row, for boxes of too few rows
    skip_zeros: int
    sweep: Address["sweep_arguments"]
    variant: int  # for the sweep's own use
    part: Pointer[BlockSum]
    partials: Pointer[Real]  # a stack of runs
    offsets: Pointer[int]
    workspace: Pointer[Real]


def sweep_arguments(stencil: Pointer[Stencil]) -> int:
    """Of every sweep, which computes the stencil's `part`."""
    raise NotImplementedError


@inline
def list_taps(stencil: Stencil, part: BlockSum) -> int:
    """Put the weights that take part in the workspace, and their samples' places in `offsets`."""
    count = 0
    for r in range(part.block.height):
        for c in range(part.block.width):
            weight = part.weights[r * stencil.weight_row + c * stencil.weight_column]
            stencil.workspace[count] = weight
            stencil.offsets[count] = r * stencil.row_jump * part.sample_row + c * stencil.tap_column
            count += (weight != element(part.weights, 0)) | (stencil.skip_zeros == 0)
    return count


@inline
def tile_shape(stencil: Stencil, strip: int) -> tuple[int, int]:
    return (1, ROWS * strip) if stencil.in_one_row else (ROWS, strip)


def tile_sweep(feed: Callable[..., Any]) -> Callable[[Stencil, BlockSum], None]:
    """A sweep whose tiles are `feed(stencil, part, taps, samples, pitch)`, of the listed taps."""

    @inline
    def sweep(stencil: Stencil, part: BlockSum) -> None:
        taps, strip, top = list_taps(stencil, part), STRIP * lanes(part.source), 0
        height, width = tile_shape(stencil, strip)
        pitch, sums_pitch = (
            (strip, strip) if stencil.in_one_row else (part.sample_row, part.sums_row)
        )
        while top < part.rows:
            row, left = pulled_in(top, height, part.rows), 0
            source = settled(part.source + row * part.sample_row)
            sums = settled(part.sums + row * part.sums_row)
            while left < part.columns:
                at = pulled_in(left, width, part.columns)
                tile = feed(stencil, part, taps, settled(source + at), pitch)
                store_rows(settled(sums + at), sums_pitch, tile)
                left += width
            top += height

    return sweep


@inline
def _add_runs(first: Pointer, second: Pointer, pitch: int, run: Box, is_final: bool) -> None:
    """Into the run's sums, or else over `first`, whose strips then must not overlap."""
    sums, step = (run.sums, run.sums_row) if is_final else (first, pitch)
    columns = run.columns if is_final else pitch
    for row in range(run.rows):
        line, left = sums + row * step, 0
        while left < columns:
            at = pulled_in(left, STRIP * lanes(sums), columns)
            store(line + at, add(load_strip(first + at, STRIP), load_strip(second + at, STRIP)))
            left += STRIP * lanes(sums)
        first, second = first + pitch, second + pitch


@inline
def _sum_blocks(settings: Pointer[Stencil], run: Box, weights: Pointer, pitch: int) -> None:
    """Sum each block on top of a stack, and add the top two wherever a binary counter carries."""
    stencil, number = settings[0], 0
    top, size = stencil.partials, RUN_TILES * ROWS * STRIP * lanes(run.sums)
    while number < stencil.block_count:
        block, last = stencil.blocks[number], number + 1 == stencil.block_count
        stencil.part[0] = BlockSum(
            block=block,
            source=run.samples + offset_in(run, block.first),
            sample_row=run.sample_row,
            weights=weights + block.weights,
            sums=top if stencil.block_count > 1 else run.sums,
            sums_row=pitch if stencil.block_count > 1 else run.sums_row,
            rows=run.rows,
            columns=run.columns,
        )
        call(stencil.sweep, settings)
        held = number  # the stack has a sum for each bit
        while held & 1 or (last and held):
            if held & 1:
                top -= size
                _add_runs(top, top + size, pitch, run, last and held == 1)
            held >>= 1
        top, number = top + size, number + 1


@routine
def cover(settings: Pointer[Stencil], box: Box, weights: Pointer[Real]) -> int:
    """The loop of every tiled method."""
    stencil, plane, top, left = settings[0], 0, 0, 0
    height, width = tile_shape(stencil, STRIP * lanes(weights))
    rows, columns = at_least(box.rows, height), at_least(box.columns, width)
    tall, wide = rows, columns
    if stencil.block_count > 1:
        across = clamp((columns + width - 1) // width, 1, RUN_TILES)
        tall, wide = RUN_TILES // across * height, across * width
    while plane < box.planes:
        row, column = pulled_in(top, height, rows), pulled_in(left, width, columns)
        size = clamp(rows - row, 0, tall), clamp(columns - column, 0, wide)
        _sum_blocks(settings, part_of(box, plane, row, column, size), weights, wide)
        left += wide
        if left >= columns:
            top, left = top + tall, 0
        if top >= rows:
            plane, top = plane + 1, 0
    return 0


def granule(dtype: np.dtype, in_one_row: bool) -> tuple[int, int]:
    strip = STRIP * lanes_of(dtype)
    return (1, ROWS * strip) if in_one_row else (ROWS, strip)


def _pieces(layout: AxisLayout, longest: int) -> Iterator[tuple[int, int]]:
    """Near-equal runs of evenly spaced taps: the first of each, and their count."""
    for phase in range(layout.phases):
        count = len(range(phase, layout.strided.axis.taps, layout.phases))
        parts = -(-count // longest)
        for first, stop in itertools.pairwise(count * part // parts for part in range(parts + 1)):
            yield phase + first * layout.phases, stop - first


def _blocks(layouts: list[AxisLayout], block_taps: int) -> np.ndarray:
    *leading, rows, columns = layouts
    width = -(-columns.strided.axis.taps // columns.phases)
    row_pieces = list(_pieces(rows, max(math.isqrt(block_taps), block_taps // width)))
    column_pieces = _pieces(columns, block_taps // max(count for _, count in row_pieces))
    strides, blocks = [layout.strided.weight_stride for layout in layouts], []
    for pieces in itertools.product(*(_pieces(w, 1) for w in leading), row_pieces, column_pieces):
        taps, (*_, height, width) = zip(*pieces, strict=True)
        weights = sum(map(operator.mul, taps, strides))
        blocks.append((*place_of(layouts, taps), weights, height, width))
    return np.array(blocks, np.int64)


def make_stencil(
    problem: Problem,
    layouts: list[AxisLayout],
    in_one_row: bool,
    block_taps: int = BLOCK_TAPS,
    workspace_tiles: int = 0,
) -> Stencil:
    """The taps of samples that lie as `layouts` say, still without a sweep."""
    (rows, columns), dtype, blocks = layouts[-2:], problem.compute, _blocks(layouts, block_taps)
    tile, stacked = ROWS * STRIP * lanes_of(dtype), len(blocks).bit_length() * (len(blocks) > 1)
    return Stencil(
        blocks=blocks,
        block_count=len(blocks),
        row_jump=rows.jump,
        tap_column=columns.jump * columns.pitch,
        weight_row=rows.phases * rows.strided.weight_stride,
        weight_column=columns.phases * columns.strided.weight_stride,
        in_one_row=in_one_row,
        skip_zeros=problem.skip_zeros,
        sweep=0,
        variant=0,
        part=Scratch(BlockSum),
        partials=Scratch(dtype, stacked * RUN_TILES * tile),
        offsets=Scratch(int, block_taps),
        workspace=Scratch(dtype, BLOCK_TAPS + (1 + workspace_tiles) * tile),
    )


@cached
def tiles_in_one_row(grid: Grid) -> bool:
    """Whether tiles do better along one row: they waste fewer lanes, or share more loads."""
    margin = 1.2 if grid.strided_axes[-2].axis.taps < ROWS - 1 and pairs_taps(grid) else 0.75
    return covered(grid, True) < margin * covered(grid, False)


def pairs_taps(grid: Grid) -> bool:
    """Whether enough kernel columns lie a vector apart for a tile in one row to share loads."""
    columns = grid.strided_axes[-1].axis
    spacing = columns.dilation * columns.stride * grid.depth.axis.size
    return spacing == 1 and columns.taps > 1.3 * lanes_of(grid.problem.compute)


def covered(grid: Grid, in_one_row: bool) -> float:
    """How many vectors of outputs the tiles compute, spare lanes included."""
    return _vectors(grid, *granule(grid.problem.compute, in_one_row))


def _vectors(grid: Grid, height: int, width: int) -> float:
    rows, samples = grid.shape[1], grid.shape[2] * grid.depth.axis.size
    lanes = round_up(rows, height) * round_up(samples, width) / (rows * samples) * grid.outputs
    return lanes / lanes_of(grid.problem.compute)


def _phase_seconds(grid: Grid) -> float:
    """The time to gather samples whose many phases are each copied apart."""
    phases = grid.fewest_phases() if grid.problem.geometry.taps * TILE_BYTES > BUFFER_BYTES else 1
    if phases * TILE_BYTES <= BUFFER_BYTES:
        return 0
    return (
        covered(grid, tiles_in_one_row(grid)) / (ROWS * STRIP) * phases * tuning.PHASE_COPY_SECONDS
    )


def _reading_seconds(grid: Grid) -> float:
    """What the reader adds where rows cannot be read in place."""
    problem, depth, (*others, last) = grid.problem, grid.depth, grid.strided_axes
    lines, columns = math.prod(d.axis.outputs + d.axis.taps - 1 for d in others), last.axis
    if not grid.is_contiguous(last.source_stride, depth.source_stride, problem.source.itemsize):
        samples = (columns.outputs + columns.taps - 1) * depth.axis.size
        return lines * (tuning.ROW_COPY_SECONDS + samples * tuning.STRIDED_COPY_SECONDS)
    in_place = problem.source == grid.buffer_dtype and len(columns.interior()) == columns.outputs
    return 0 if in_place else lines * tuning.ROW_COPY_SECONDS


@cached
def _moving_seconds(grid: Grid) -> float:
    copies = grid.outputs * grid.sums_dtype.itemsize * tuning.SUM_BYTE_SECONDS + _phase_seconds(
        grid
    )
    return tuning.FILTER_CALL_SECONDS + copies + _reading_seconds(grid)


def seconds(grid: Grid, fmas: float, tile: tuple[int, int] | None = None) -> float:
    """The time of a method that takes this many FMAs' worth of work for each vector of outputs."""
    slowdown = tuning.INT64_SLOWDOWN if grid.problem.compute == INT64 else 1
    vectors = _vectors(grid, *tile) if tile else covered(grid, tiles_in_one_row(grid))
    return vectors * fmas * slowdown * tuning.FMA_SECONDS + _moving_seconds(grid)


def roundings(problem: Problem) -> int:
    """That a product can meet: in its block of taps, and as the blocks are added in pairs."""
    taps = problem.geometry.taps
    return min(taps, BLOCK_TAPS) + (taps // BLOCK_TAPS).bit_length()


def tiled_loop(grid: Grid, stencil: Callable[[Problem, list[AxisLayout], bool], Stencil]) -> Loop:
    problem, in_one_row = grid.problem, tiles_in_one_row(grid)
    return Loop(
        address=cover.compile(Real=problem.compute),
        settings=lambda layouts: stencil(problem, layouts, in_one_row),
        granule=granule(problem.compute, in_one_row),
        roundings=roundings(problem),
    )
