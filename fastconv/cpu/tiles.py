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

from fastconv.core.dtypes import INT64
from fastconv.core.problem import Problem
from fastconv.cpu.aligned import bytes_to_line
from fastconv.cpu.boxes import Loop, box_job, column_granule
from fastconv.cpu.grid import BUFFER_BYTES, Grid, Window
from fastconv.cpu.host import CACHE_LINE, VECTORS
from fastconv.cpu.native import Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.native.pointer import POINTER_WORDS
from fastconv.cpu.simd import add, lanes, lanes_of, load_strip, store
from fastconv.cpu.threads import Job

# The sums, one strip of samples and one weight must fit the registers: 12 + 3 + 1 of 16, or
# 16 + 4 + 1 of 32. Twelve independent sums already hide the latency of two FMA units.
ROWS = 4
STRIP = 3 if VECTORS.registers == 16 else 4
TILE_BYTES = ROWS * STRIP * VECTORS.bytes
# Adding n terms in one accumulator can lose n/2 eps. So a longer window is summed in blocks, and
# the blocks in groups, on a run of tiles that is short enough for its partial sums to stay in L1.
BLOCK_TAPS = 512
GROUP_BLOCKS = 256
RUN_TILES = (8 << 10) // TILE_BYTES
FMA_SECONDS = 0.16e-9  # for a vector: two a cycle at about 3 GHz
BYTE_SECONDS = 0.02e-9  # to read or write through the caches
LINE_SECONDS = 11e-9  # to start copying a row, or its two ends
STRIDED_SECONDS = 0.9e-9  # to copy a sample whose neighbours in the row lie elsewhere
CALL_SECONDS = 2e-6
PHASE_SECONDS = 0.3e-6  # for each phase of a tile, once they outgrow the buffer
_ZEROS = np.zeros(TILE_BYTES + CACHE_LINE, np.uint8)
_ZEROS = _ZEROS[bytes_to_line(_ZEROS) :]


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
    carried: int  # add in the tiles that wait in `Stencil.partials`
    last: int  # write to `sums`, and not back there


class Stencil(NamedTuple):
    blocks: Pointer[Block]
    block_count: int
    group_blocks: int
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
    zeros: Pointer[Real]
    partials: Pointer[Real]
    workspace: Pointer[Real]


@inline
def copy_weights(stencil: Stencil, patch: Patch, row_step: int, column_step: int) -> None:
    """Lay the block's weights out at the start of the workspace."""
    for r in range(patch.block.height):
        for c in range(patch.block.width):
            weight = patch.weights[r * stencil.weight_row + c * stencil.weight_column]
            stencil.workspace[r * row_step + c * column_step] = weight


class Place(NamedTuple):
    """Where one tile reads and writes."""

    samples: Pointer[Real]
    earlier: Pointer[Real]  # the sum of the blocks before
    sums: Pointer[Real]
    sums_pitch: int


@inline
def tile_shape(stencil: Stencil, strip: int) -> tuple[int, int]:
    return (1, ROWS * strip) if stencil.flat else (ROWS, strip)


@inline
def step_on(stencil: Stencil, patch: Patch, top: int, left: int, partial: Pointer) -> tuple:
    """The place of the tile at (top, left), and the corner of the one after it."""
    strip = STRIP * lanes(partial)
    height, width = tile_shape(stencil, strip)
    # The last tile of each way overlaps the one before: there is no scalar tail.
    row = top if top + height < patch.rows else patch.rows - height
    column, left = left, left + width
    if left >= patch.columns:
        column, top, left = patch.columns - width, top + height, 0
    sums, pitch = partial, strip
    if patch.last:
        sums, pitch = (
            patch.sums + (row * patch.row_pitch + column),
            strip if stencil.flat else patch.row_pitch,
        )
    samples = patch.source + (row * stencil.row_pitch + column)
    return Place(samples, partial if patch.carried else stencil.zeros, sums, pitch), top, left


@inline
def finish_strip(place: Place, row: int, strip: Any) -> None:
    # Adding zeros is cheaper than a branch, across which LLVM would move FMAs and spill them.
    earlier = load_strip(place.earlier + row * STRIP * lanes(place.earlier), STRIP)
    store(place.sums + row * place.sums_pitch, add(strip, earlier))


def tile_sweep(feed: Callable[..., Any]) -> Callable[[Stencil, Patch], None]:
    """A sweep whose tiles are `feed(stencil, block, samples, pitch)`, of the flattened weights."""

    @inline
    def sweep(stencil: Stencil, patch: Patch) -> None:
        copy_weights(stencil, patch, patch.block.width, 1)
        strip, partial, top, left = STRIP * lanes(patch.source), stencil.partials, 0, 0
        while top < patch.rows:
            place, top, left = step_on(stencil, patch, top, left, partial)
            tile = feed(
                stencil, patch.block, place.samples, strip if stencil.flat else stencil.row_pitch
            )
            finish_strip(place, 0, tile[0])
            finish_strip(place, 1, tile[1])
            finish_strip(place, 2, tile[2])
            finish_strip(place, 3, tile[3])
            partial += ROWS * strip

    return sweep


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
    stencil, strip = settings[0], STRIP * lanes(source)
    height, width = tile_shape(stencil, strip)
    rows, columns = rows if rows > height else height, columns if columns > width else width
    count, group, size = stencil.block_count, stencil.group_blocks, RUN_TILES * ROWS * strip
    run_rows, run = (rows, columns) if count == 1 else (height, RUN_TILES * width)
    partial, groups = stencil.partials, stencil.partials + size
    plane, top, left = 0, 0, 0
    while plane < planes:
        row = top if top + run_rows < rows else rows - run_rows
        column = left if left + width < columns else columns - width
        length = run if column + run < columns else columns - column
        samples = source + (plane * stencil.plane_pitch + row * stencil.row_pitch + column)
        results = sums + (plane * plane_pitch + row * row_pitch + column)
        number, in_group = 0, 0
        while number < count:
            last = number + 1 == count
            if in_group == group or (last and number > group):
                for i in range(size):
                    groups[i] = partial[i] + groups[i] if number > group else partial[i]
                    partial[i] = groups[i]
                in_group = 1 if last else 0
            block = stencil.blocks[number]
            corner, taps = samples + block.source, weights + block.weights
            stencil.patch[0] = Patch(
                block, corner, taps, results, row_pitch, run_rows, length, in_group, int(last)
            )
            call(stencil.sweep, settings)
            number, in_group = number + 1, in_group + 1
        left += run
        if left >= columns:
            top, left = top + run_rows, 0
        if top >= rows:
            plane, top = plane + 1, 0
    return 0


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
    row_pieces = list(_pieces(rows, max(math.isqrt(block_taps), block_taps // width)))
    column_pieces = list(_pieces(columns, block_taps // max(piece[2] for piece in row_pieces)))
    sheets = [list(_pieces(w, 1)) for w in leading if w.dimension.axis.taps > 1]
    blocks = []
    for pieces in itertools.product(*sheets, row_pieces, column_pieces):
        offsets, weights, (*_, height, width) = zip(*pieces, strict=True)
        blocks.append((sum(offsets), sum(weights), height, width))
    return np.array(blocks, np.int64)


def make_stencil(
    windows: list[Window],
    flat: bool,
    skip_zeros: bool,
    block_taps: int = BLOCK_TAPS,
    workspace_bytes: int = 8 * BLOCK_TAPS + TILE_BYTES,
) -> Stencil:
    """The taps of samples that lie as `windows` say, still without a sweep."""
    planes, rows, columns = windows[-3:]
    blocks = _blocks(windows, block_taps)
    return Stencil(
        blocks=blocks,
        block_count=len(blocks),
        group_blocks=max(GROUP_BLOCKS, math.isqrt(len(blocks))),
        plane_pitch=planes.pitch,
        row_pitch=rows.pitch,
        tap_row=rows.jump * rows.pitch,
        tap_column=columns.jump * columns.pitch,
        weight_row=rows.phases * rows.dimension.weight_stride,
        weight_column=columns.phases * columns.dimension.weight_stride,
        flat=flat,
        skip_zeros=skip_zeros,
        sweep=0,
        variant=0,
        patch=Scratch(8 * POINTER_WORDS * (len(Patch._fields) + len(Block._fields))),
        zeros=_ZEROS,
        partials=Scratch(2 * RUN_TILES * TILE_BYTES * (len(blocks) > 1)),
        workspace=Scratch(workspace_bytes),
    )


def is_flat(grid: Grid) -> bool:
    """Whether tiles do better along one row: they waste fewer lanes, or share more loads."""
    margin = 1.2 if grid.dimensions[-2].axis.taps < ROWS - 1 and pairs_taps(grid) else 0.75
    return covered(grid, True) < margin * covered(grid, False)


def pairs_taps(grid: Grid) -> bool:
    """Whether enough of the kernel's columns lie a vector apart for a flat tile to share loads."""
    columns = grid.dimensions[-1].axis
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
    problem, depth, (*others, last) = grid.problem, grid.depth, grid.dimensions
    lines, columns = math.prod(d.axis.outputs + d.axis.taps - 1 for d in others), last.axis
    if not grid.is_contiguous(last.source_stride, depth.source_stride, problem.source.itemsize):
        samples = (columns.outputs + columns.taps - 1) * depth.axis.size
        return lines * (LINE_SECONDS + samples * STRIDED_SECONDS)
    in_place = problem.source == problem.compute and len(columns.interior()) == columns.outputs
    return 0 if in_place else lines * LINE_SECONDS


def seconds(grid: Grid, vector_operations: float) -> float:
    """The time of a method that takes this many FMAs' worth of work for each vector of outputs."""
    problem = grid.problem
    slowdown = 4 if problem.compute == INT64 else 1  # few processors multiply int64 vectors
    arithmetic = covered(grid, is_flat(grid)) * vector_operations * slowdown * FMA_SECONDS
    copies = grid.outputs * problem.compute.itemsize * BYTE_SECONDS + _phase_seconds(grid)
    return CALL_SECONDS + arithmetic + copies + _reading_seconds(grid)


def tiled_loop(
    grid: Grid, stencil: Callable[[Problem, list[Window], bool], Stencil], estimate: float
) -> tuple[Loop, tuple[int, int, int]]:
    """The loop, and the box that suits it."""
    problem, flat = grid.problem, is_flat(grid)
    rows, samples = granule(problem.compute, flat)
    address = cover.compile(Real=problem.compute)
    loop = Loop(address, lambda windows: stencil(problem, windows, flat), (rows, samples))
    return loop, grid.choose_box((1, rows, column_granule(grid, samples)), estimate)


def tiled_job(
    grid: Grid, stencil: Callable[[Problem, list[Window], bool], Stencil], estimate: float
) -> Job:
    loop, box = tiled_loop(grid, stencil, estimate)
    return box_job(grid, box, loop, estimate)
