"""Covers a box with register tiles, and sums each tile's windows in blocks of taps.

Y[i, j] = Σ X[i + a, j + b]·K[a, b]. A tile is ROWS strips of neighbouring outputs, kept in
registers while a method's `feed` adds one block of the kernel after another. The kernel's size
is a run-time value, and each output adds its terms in the same order wherever it lies.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.boxes import Loop, box_job, column_granule
from fastconv.cpu.grid import Grid, Window
from fastconv.cpu.host import VECTORS
from fastconv.cpu.native import Pointer, Real, Routine, Scratch, routine
from fastconv.cpu.simd import add, lanes, lanes_of, load_rows, store_rows, zero_tile
from fastconv.cpu.threads import Job

# The sums, one strip of samples and one weight must fit the registers: 12 + 3 + 1 of 16, or
# 16 + 4 + 1 of 32. Twelve independent sums already hide the latency of two FMA units.
ROWS = 4
STRIP = 3 if VECTORS.registers == 16 else 4
TILE_BYTES = ROWS * STRIP * VECTORS.bytes
# Adding n terms in one accumulator can lose n/2 eps, so long windows go through partial sums.
RUN_TERMS = 512
PARTIAL_LEVELS = 3
FMA_SECONDS = 0.16e-9  # for a vector: two a cycle at about 3 GHz
BYTE_SECONDS = 0.03e-9  # to read or write through the caches
CALL_SECONDS = 2e-6


class Block(NamedTuple):
    """A rectangle of taps."""

    source: int
    weights: int
    height: int
    width: int
    collects: int  # how many partial sums are then added to the tile, and cleared
    parks_at: int  # which of them then takes the tile over, or -1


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
    partials: Pointer[Real]
    workspace: Pointer[Real]


def tile_loop(feed: Callable[..., Any]) -> Routine:
    """The loop whose tiles `feed(tile, stencil, block, samples, pitch, weights)` adds to."""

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
        stencil, zeros, strip = settings[0], zero_tile(source, ROWS, STRIP), STRIP * lanes(source)
        height, width = (1, ROWS * strip) if stencil.flat else (ROWS, strip)
        pitch, sums_pitch = (strip, strip) if stencil.flat else (stencil.row_pitch, row_pitch)
        last_row = rows - height if rows > height else 0
        last_column = columns - width if columns > width else 0
        for level in range(stencil.blocks[stencil.block_count - 1].collects):
            store_rows(stencil.partials + level * ROWS * strip, strip, zeros)
        for plane in range(planes):
            top = 0
            while top < rows:
                row = top if top < last_row else last_row  # the last tile overlaps: no scalar tail
                samples = source + (plane * stencil.plane_pitch + row * stencil.row_pitch)
                results = sums + (plane * plane_pitch + row * row_pitch)
                left = 0
                while left < columns:
                    column = left if left < last_column else last_column
                    tile = zeros
                    for number in range(stencil.block_count):
                        block = stencil.blocks[number]
                        corner = samples + (column + block.source)
                        tile = feed(tile, stencil, block, corner, pitch, weights + block.weights)
                        for level in range(block.collects):
                            partial = stencil.partials + level * ROWS * strip
                            tile = add(tile, load_rows(partial, strip, tile))
                            store_rows(partial, strip, zeros)
                        if block.parks_at >= 0:
                            store_rows(
                                stencil.partials + block.parks_at * ROWS * strip, strip, tile
                            )
                            tile = zeros
                    store_rows(results + column, sums_pitch, tile)
                    left += width
                top += height
        return 0

    return cover


def granule(dtype: np.dtype, flat: bool) -> tuple[int, int]:
    strip = STRIP * lanes_of(dtype)
    return (1, ROWS * strip) if flat else (ROWS, strip)


def _pieces(window: Window, longest: int) -> Iterator[tuple[int, int, int]]:
    """Near-equal runs of evenly spaced taps, as (sample offset, weight offset, count)."""
    taps, step = window.dimension.axis.taps, window.dimension.weight_stride
    for phase in range(window.phases):
        count = len(range(phase, taps, window.phases))
        parts = -(-count // longest)
        for first, stop in itertools.pairwise(count * part // parts for part in range(parts + 1)):
            tap = phase + first * window.phases
            yield window.offset(tap), tap * step, stop - first


def _blocks(windows: list[Window], block_taps: int) -> np.ndarray:
    *leading, rows, columns = windows
    width = -(-columns.dimension.axis.taps // columns.phases)
    row_pieces = list(_pieces(rows, max(int(block_taps**0.5), block_taps // width)))
    column_pieces = list(_pieces(columns, block_taps // max(piece[2] for piece in row_pieces)))
    sheets = [list(_pieces(w, 1)) for w in leading if w.dimension.axis.taps > 1]
    blocks: list[list[int]] = []
    terms = runs = 0
    for pieces in itertools.product(*sheets, row_pieces, column_pieces):
        offsets, weights, (*_, height, width) = zip(*pieces, strict=True)
        if terms + height * width > RUN_TERMS:
            terms, runs = 0, runs + 1
            level = sum(runs % RUN_TERMS**n == 0 for n in range(1, PARTIAL_LEVELS))
            blocks[-1][4:] = level + 1, level
        terms += height * width
        blocks.append([sum(offsets), sum(weights), height, width, 0, -1])
    blocks[-1][4] = sum(runs >= RUN_TERMS**n for n in range(PARTIAL_LEVELS))
    return np.array(blocks, np.int64)


def make_stencil(
    windows: list[Window],
    flat: bool,
    skip_zeros: bool,
    block_taps: int = RUN_TERMS,
    workspace_bytes: int = 0,
) -> Stencil:
    planes, rows, columns = windows[-3:]
    blocks = _blocks(windows, block_taps)
    return Stencil(
        blocks,
        len(blocks),
        planes.pitch,
        rows.pitch,
        rows.jump * rows.pitch,
        columns.jump * columns.pitch,
        rows.phases * rows.dimension.weight_stride,
        columns.phases * columns.dimension.weight_stride,
        flat,
        skip_zeros,
        Scratch(PARTIAL_LEVELS * TILE_BYTES),
        Scratch(workspace_bytes),
    )


def is_flat(grid: Grid) -> bool:
    """Whether a tile wastes fewer lanes along one row than over several."""
    return covered(grid, True) < 0.75 * covered(grid, False)


def covered(grid: Grid, flat: bool) -> float:
    """How many vectors of outputs the tiles compute, spare lanes included."""
    _, rows, columns = grid.shape
    samples, compute = columns * grid.depth.axis.size, grid.problem.compute
    height, width = granule(compute, flat)
    tiles = -(-rows // height) * -(-samples // width)
    return grid.problem.geometry.outputs / (rows * samples) * tiles * ROWS * STRIP


def seconds(grid: Grid, vector_operations: float) -> float:
    """The time of a method that takes this many FMAs' worth of work for each vector of outputs."""
    problem = grid.problem
    slowdown = 4 if problem.compute.kind == "i" else 1  # few processors multiply int64 vectors
    arithmetic = covered(grid, is_flat(grid)) * vector_operations * slowdown * FMA_SECONDS
    return (
        CALL_SECONDS
        + arithmetic
        + problem.geometry.outputs * problem.compute.itemsize * BYTE_SECONDS
    )


def tiled_job(grid: Grid, cover: Routine, estimate: float, **stencil_options: int) -> Job:
    problem, flat = grid.problem, is_flat(grid)
    rows, samples = granule(problem.compute, flat)
    loop = Loop(
        cover.compile(Real=problem.compute),
        lambda windows: make_stencil(windows, flat, problem.skip_zeros, **stencil_options),
        (rows, samples),
    )
    box = grid.choose_box((1, rows, column_granule(grid, samples)), estimate)
    return box_job(grid, box, loop, estimate)
