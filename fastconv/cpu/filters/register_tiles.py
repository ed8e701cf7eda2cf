"""Covers a box with register tiles, and sums each tile's windows in blocks of taps.

Y[i, j] = Σ X[i + a, j + b]·K[a, b]. A tile is ROWS strips of neighbouring outputs, kept in
registers while a method's sweep adds one block of the kernel to it. Each output adds its terms in
the same order wherever it lies, so a flat image gives a flat result.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import INT64
from fastconv.core.problem import Problem
from fastconv.cpu import tuning
from fastconv.cpu.filters.boxes import Loop
from fastconv.cpu.filters.grid import BUFFER_BYTES, AxisLayout, Grid
from fastconv.cpu.runtime import Pointer, Real, Scratch, call, element, inline, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import clamp, pulled_in
from fastconv.cpu.runtime.pointer import POINTER_WORDS, settled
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
BYTE_SECONDS = 0.02e-9  # to read or write through the caches
LINE_SECONDS = 11e-9  # to start copying a row, or its two ends
STRIDED_SECONDS = 0.9e-9  # to copy a sample whose neighbours in the row lie elsewhere
CALL_SECONDS = 2e-6
PHASE_SECONDS = 0.3e-6  # for each phase of a tile, once they outgrow the buffer


class Block(NamedTuple):
    """A rectangle of taps."""

    source: int
    weights: int
    height: int
    width: int


class Patch(NamedTuple):
    """What a sweep does: sum one block of taps for rows × columns of outputs."""

    block: Block
    source: Pointer[Real]
    weights: Pointer[Real]
    sums: Pointer[Real]
    row_pitch: int
    rows: int
    columns: int


class Stencil(NamedTuple):
    blocks: Pointer[Block]
    block_count: int
    plane_pitch: int
    row_pitch: int
    tap_row: int  # from a tap's sample to that of the tap below
    tap_column: int
    weight_row: int
    weight_column: int
    flat: int  # a tile's strips lie end to end in one row, for boxes of too few rows
    skip_zeros: int
    sweep: int  # a routine that takes this stencil, and computes its `patch`
    variant: int  # for the sweep's own use
    patch: Pointer[Patch]
    partials: Pointer[Real]  # a stack of runs
    offsets: Pointer[int]
    workspace: Pointer[Real]


@inline
def list_taps(stencil: Stencil, patch: Patch) -> int:
    """Put the weights that take part in the workspace, and their samples' places in `offsets`."""
    count = 0
    for r in range(patch.block.height):
        for c in range(patch.block.width):
            weight = patch.weights[r * stencil.weight_row + c * stencil.weight_column]
            stencil.workspace[count] = weight
            stencil.offsets[count] = r * stencil.tap_row + c * stencil.tap_column
            count += (weight != element(patch.weights, 0)) | (stencil.skip_zeros == 0)
    return count


@inline
def tile_shape(stencil: Stencil, strip: int) -> tuple[int, int]:
    return (1, ROWS * strip) if stencil.flat else (ROWS, strip)


def tile_sweep(feed: Callable[..., Any]) -> Callable[[Stencil, Patch], None]:
    """A sweep whose tiles are `feed(stencil, block, taps, samples, pitch)`, of the listed taps."""

    @inline
    def sweep(stencil: Stencil, patch: Patch) -> None:
        taps, strip, top = list_taps(stencil, patch), STRIP * lanes(patch.source), 0
        height, width = tile_shape(stencil, strip)
        pitch, sums_pitch = (strip, strip) if stencil.flat else (stencil.row_pitch, patch.row_pitch)
        while top < patch.rows:
            row, left = pulled_in(top, height, patch.rows), 0
            source = settled(patch.source + row * stencil.row_pitch)
            sums = settled(patch.sums + row * patch.row_pitch)
            while left < patch.columns:
                at = pulled_in(left, width, patch.columns)
                tile = feed(stencil, patch.block, taps, settled(source + at), pitch)
                store_rows(settled(sums + at), sums_pitch, tile)
                left += width
            top += height

    return sweep


@inline
def _add_runs(first: Pointer, second: Pointer, pitch: int, total: Patch) -> None:
    for row in range(total.rows):
        sums, left = total.sums + row * total.row_pitch, 0
        while left < total.columns:
            at = pulled_in(left, STRIP * lanes(sums), total.columns)
            store(sums + at, add(load_strip(first + at, STRIP), load_strip(second + at, STRIP)))
            left += STRIP * lanes(sums)
        first, second = first + pitch, second + pitch


@inline
def _sum_blocks(settings: Pointer[Stencil], run: Patch, pitch: int) -> None:
    """Sum each block on top of a stack, and add the top two wherever a binary counter carries."""
    stencil, number = settings[0], 0
    top, size = stencil.partials, RUN_TILES * ROWS * STRIP * lanes(run.sums)
    while number < stencil.block_count:
        block, last = stencil.blocks[number], number + 1 == stencil.block_count
        sums, sums_pitch = (top, pitch) if stencil.block_count > 1 else (run.sums, run.row_pitch)
        source, weights = run.source + block.source, run.weights + block.weights
        stencil.patch[0] = Patch(block, source, weights, sums, sums_pitch, run.rows, run.columns)
        call(stencil.sweep, settings)
        held = number  # the stack has a sum for each bit
        while held & 1 or (last and held):
            if held & 1:
                top -= size
                total = Patch(block, source, weights, top, pitch, run.rows, pitch)
                _add_runs(top, top + size, pitch, run if last and held == 1 else total)
            held >>= 1
        top, number = top + size, number + 1


@routine
def cover(
    settings: Pointer[Stencil],
    source: Pointer[Real],
    weights: Pointer[Real],
    sums: Pointer[Real],
    plane_pitch: int,
    row_pitch: int,
    planes: int,
    rows: int,
    columns: int,
) -> int:
    """The loop of every tiled method."""
    stencil, plane, top, left = settings[0], 0, 0, 0
    height, width = tile_shape(stencil, STRIP * lanes(source))
    rows, columns = rows if rows > height else height, columns if columns > width else width
    tall, wide = rows, columns
    if stencil.block_count > 1:
        across = clamp((columns + width - 1) // width, 1, RUN_TILES)
        tall, wide = RUN_TILES // across * height, across * width
    while plane < planes:
        row, column = pulled_in(top, height, rows), pulled_in(left, width, columns)
        samples = source + (plane * stencil.plane_pitch + row * stencil.row_pitch + column)
        results = sums + (plane * plane_pitch + row * row_pitch + column)
        shape = clamp(rows - row, 0, tall), clamp(columns - column, 0, wide)
        run = Patch(stencil.blocks[0], samples, weights, results, row_pitch, shape[0], shape[1])
        _sum_blocks(settings, run, wide)
        left += wide
        if left >= columns:
            top, left = top + tall, 0
        if top >= rows:
            plane, top = plane + 1, 0
    return 0


def granule(dtype: np.dtype, flat: bool) -> tuple[int, int]:
    strip = STRIP * lanes_of(dtype)
    return (1, ROWS * strip) if flat else (ROWS, strip)


def _pieces(layout: AxisLayout, longest: int) -> Iterator[tuple[int, int, int]]:
    """Near-equal runs of evenly spaced taps, as (sample offset, weight offset, count)."""
    taps, step = layout.strided.axis.taps, layout.strided.weight_stride
    for phase in range(layout.phases):
        count = len(range(phase, taps, layout.phases))
        parts = -(-count // longest)
        for first, stop in itertools.pairwise(count * part // parts for part in range(parts + 1)):
            tap = phase + first * layout.phases
            yield layout.offset(tap), tap * step, stop - first


def _blocks(layouts: list[AxisLayout], block_taps: int) -> np.ndarray:
    *leading, rows, columns = layouts
    width = -(-columns.strided.axis.taps // columns.phases)
    row_pieces = list(_pieces(rows, max(math.isqrt(block_taps), block_taps // width)))
    column_pieces = list(_pieces(columns, block_taps // max(piece[2] for piece in row_pieces)))
    sheets = [list(_pieces(w, 1)) for w in leading if w.strided.axis.taps > 1]
    blocks = []
    for pieces in itertools.product(*sheets, row_pieces, column_pieces):
        offsets, weights, (*_, height, width) = zip(*pieces, strict=True)
        blocks.append((sum(offsets), sum(weights), height, width))
    return np.array(blocks, np.int64)


def make_stencil(
    layouts: list[AxisLayout],
    flat: bool,
    skip_zeros: bool,
    block_taps: int = BLOCK_TAPS,
    workspace_bytes: int = 8 * BLOCK_TAPS + TILE_BYTES,
) -> Stencil:
    """The taps of samples that lie as `windows` say, still without a sweep."""
    planes, rows, columns = layouts[-3:]
    blocks = _blocks(layouts, block_taps)
    return Stencil(
        blocks=blocks,
        block_count=len(blocks),
        plane_pitch=planes.pitch,
        row_pitch=rows.pitch,
        tap_row=rows.jump * rows.pitch,
        tap_column=columns.jump * columns.pitch,
        weight_row=rows.phases * rows.strided.weight_stride,
        weight_column=columns.phases * columns.strided.weight_stride,
        flat=flat,
        skip_zeros=skip_zeros,
        sweep=0,
        variant=0,
        patch=Scratch(8 * POINTER_WORDS * (len(Patch._fields) + len(Block._fields))),
        partials=Scratch(RUN_TILES * TILE_BYTES * len(blocks).bit_length() * (len(blocks) > 1)),
        offsets=Scratch(8 * block_taps),
        workspace=Scratch(workspace_bytes),
    )


@cached
def is_flat(grid: Grid) -> bool:
    """Whether tiles do better along one row: they waste fewer lanes, or share more loads."""
    margin = 1.2 if grid.strided_axes[-2].axis.taps < ROWS - 1 and pairs_taps(grid) else 0.75
    return covered(grid, True) < margin * covered(grid, False)


def pairs_taps(grid: Grid) -> bool:
    """Whether enough of the kernel's columns lie a vector apart for a flat tile to share loads."""
    columns = grid.strided_axes[-1].axis
    spacing = columns.dilation * columns.stride * grid.depth.axis.size
    return spacing == 1 and columns.taps > 1.3 * lanes_of(grid.problem.compute)


def covered(grid: Grid, flat: bool) -> float:
    """How many vectors of outputs the tiles compute, spare lanes included."""
    _, rows, columns = grid.shape
    samples, compute = columns * grid.depth.axis.size, grid.problem.compute
    height, width = granule(compute, flat)
    tiles = -(-rows // height) * -(-samples // width)
    return grid.outputs / (rows * samples) * tiles * ROWS * STRIP


def _phase_seconds(grid: Grid) -> float:
    """The time to gather samples whose many phases are each copied apart."""
    phases = grid.fewest_phases() if grid.problem.geometry.taps * TILE_BYTES > BUFFER_BYTES else 1
    if phases * TILE_BYTES <= BUFFER_BYTES:
        return 0
    return covered(grid, is_flat(grid)) / (ROWS * STRIP) * phases * PHASE_SECONDS


def _reading_seconds(grid: Grid) -> float:
    """What the reader adds where rows cannot be read in place."""
    problem, depth, (*others, last) = grid.problem, grid.depth, grid.strided_axes
    lines, columns = math.prod(d.axis.outputs + d.axis.taps - 1 for d in others), last.axis
    if not grid.is_contiguous(last.source_stride, depth.source_stride, problem.source.itemsize):
        samples = (columns.outputs + columns.taps - 1) * depth.axis.size
        return lines * (LINE_SECONDS + samples * STRIDED_SECONDS)
    in_place = problem.source == problem.compute and len(columns.interior()) == columns.outputs
    return 0 if in_place else lines * LINE_SECONDS


@cached
def _moving_seconds(grid: Grid) -> float:
    copies = grid.outputs * grid.problem.compute.itemsize * BYTE_SECONDS + _phase_seconds(grid)
    return CALL_SECONDS + copies + _reading_seconds(grid)


def seconds(grid: Grid, vector_operations: float) -> float:
    """The time of a method that takes this many FMAs' worth of work for each vector of outputs."""
    slowdown = 4 if grid.problem.compute == INT64 else 1  # few processors multiply int64 vectors
    arithmetic = covered(grid, is_flat(grid)) * vector_operations * slowdown * tuning.FMA_SECONDS
    return arithmetic + _moving_seconds(grid)


def roundings(problem: Problem) -> int:
    """That a product can meet: in its block of taps, and as the blocks are added in pairs."""
    taps = problem.geometry.taps
    return min(taps, BLOCK_TAPS) + (taps // BLOCK_TAPS).bit_length()


def tiled_loop(grid: Grid, stencil: Callable[[Problem, list[AxisLayout], bool], Stencil]) -> Loop:
    problem, flat = grid.problem, is_flat(grid)
    return Loop(
        address=cover.compile(Real=problem.compute),
        settings=lambda layouts: stencil(problem, layouts, flat),
        granule=granule(problem.compute, flat),
        roundings=roundings(problem),
    )
