"""X W, a block of rows at a time, for X and W of any layout.

The lanes of `gemm` hold the columns of W. With very few of those most lanes would be spare, so each
output is then a dot product, whose lanes hold the channels.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu.graph.features import Copy, Layout, copy_from, copy_rows, layout_of
from fastconv.cpu.graph.tasks import (
    TOO_NARROW,
    NeedsFloat64,
    even_start,
    measure_rows,
    narrows,
    task_count,
)
from fastconv.cpu.products import dense
from fastconv.cpu.products.sparse import RUN_TERMS
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, advance, call, inline, routine
from fastconv.cpu.runtime.float_state import left_range, watch_range
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load,
    load_rows,
    muladd,
    multiply,
    total,
    zero_strip,
)
from fastconv.cpu.tuning import FMA_SECONDS

GRANULE = 24  # rows: a whole number of every tile of the dense product
BLOCK_ROWS, MOST_BLOCK_ROWS = 4 * GRANULE, 6 * GRANULE
FEWEST_TASKS = 8  # short of these, tasks shrink below a block
DOT_ROWS = 4
DEEPEST_DOT = RUN_TERMS**2  # its runs are added without compensation
# Measured costs in FMAs: a term of a narrow tile, a row of a ragged one, and a sum of lanes.
NARROW_FMAS, TILE_ROW_FMAS, TOTAL_FMAS = 1.5, 16, 6
STORED_BYTE_SECONDS = 0.1e-9  # to write to fresh memory
ALL_PACKED_BYTES = 256 << 20  # limits the threads, if W is huge


class _Progress(NamedTuple):
    panels: int  # that this thread has packed in this call


class Mix(NamedTuple):
    """Multiplies a block of rows by W, which each thread first packs for itself."""

    pack: int
    packing: Pointer[Any]
    multiply: int
    settings: Pointer[Any]
    packed: Pointer[Real]
    target: Pointer[Real]
    pitch: int
    columns: int


class _Packing(NamedTuple):
    weights: Pointer[Any]
    copy: Copy
    depth: int
    columns: int
    edges: Pointer[int]  # the first column of each panel, and the end of the last
    panels: int
    progress: Pointer[_Progress]


@routine
def _pack(packing: Pointer[_Packing], packed: Pointer[Real]) -> int:
    weights, copy, depth, columns, edges, panels, progress = packing[0]
    for number in range(progress[0].panels, panels):
        left, right = edges[number], edges[number + 1]
        panel, width = packed + left * depth, right - left
        for i in range(depth * width if right > columns else 0):
            panel[i] = 0
        corner = advance(weights, left * copy.column_stride)
        copy_rows(copy, corner, panel, width, depth, width if right < columns else columns - left)
    progress[0] = _Progress(panels)
    return 0


@inline
def block_end(row: int, stop: int) -> int:
    return stop if stop - row <= MOST_BLOCK_ROWS else row + BLOCK_ROWS


@inline
def mix_rows(mix: Mix, samples: Pointer, first: int, stop: int) -> None:
    pack, packing, loop, settings, packed, target, pitch, columns = mix
    call(pack, packing, packed)
    call(loop, settings, samples, packed, target + first * pitch, stop - first, columns)


class _Dots(NamedTuple):
    depth: int
    source_pitch: int
    target_pitch: int
    fresh: Pointer[Real]  # 1 in the lanes of a row's last vector that no other holds, else 0


@routine
def _dots(
    settings: Pointer[_Dots],
    source: Pointer[Real],
    transposed: Pointer[Real],
    target: Pointer[Real],
    rows: int,
    columns: int,
) -> int:
    depth, source_pitch, target_pitch, fresh = settings[0]
    zeros, size, row = zero_strip(source, DOT_ROWS), lanes(source), 0
    last, run_length = depth - size, RUN_TERMS * size
    while row < rows:
        apart = 1 if row + DOT_ROWS <= rows else 0  # the last few rows go alone
        samples, pitch = source + row * source_pitch, apart * source_pitch
        step = apart * target_pitch
        for column in range(columns):
            weights, k = transposed + column * depth, 0
            tail = load(weights + last) * load(fresh)
            sums = multiply(load_rows(samples + last, pitch, zeros), tail)
            while k < last:
                run, end = zeros, last if last - k < run_length else k + run_length
                while k < end:
                    run = muladd(load_rows(samples + k, pitch, zeros), load(weights + k), run)
                    k += size
                sums = add(sums, run)
            outputs = target + (row * target_pitch + column)
            outputs[0], outputs[step] = total(sums[0]), total(sums[1])
            outputs[2 * step], outputs[3 * step] = total(sums[2]), total(sums[3])
        row += DOT_ROWS if apart else 1
    return 0


def _fmas(depth: int, columns: int, dtype: np.dtype) -> tuple[float, bool]:
    """The cost of one row, and whether it goes by dot products."""
    size = lanes_of(dtype)
    tiles = depth * max(-(-columns // size), NARROW_FMAS) + TILE_ROW_FMAS * (columns % size > 0)
    dots = columns * (2 * -(-depth // size) + TOTAL_FMAS)
    if 2 * columns <= size <= depth <= DEEPEST_DOT and dots < tiles:
        return dots, True
    return tiles, False


def row_seconds(depth: int, columns: int, dtype: np.dtype) -> float:
    stored = columns * dtype.itemsize * STORED_BYTE_SECONDS
    return _fmas(depth, columns, dtype)[0] * FMA_SECONDS + stored


def most_tasks(rows: int, weights: int) -> int:
    """For so many rows, and bytes of W."""
    blocks = min(rows // BLOCK_ROWS, ALL_PACKED_BYTES // weights)
    return max(blocks, min(rows // GRANULE, FEWEST_TASKS))


def mix_record(depth: int, source_pitch: int, weights: Layout, target: Layout, operand: int) -> Mix:
    """For a job that has W as this operand, and the target as the next."""
    columns, strides, dtype = weights
    settings: tuple
    loop: Any
    if _fmas(depth, columns, dtype)[1]:
        fresh = np.arange(lanes_of(dtype)) >= -depth % lanes_of(dtype)
        loop, settings = _dots, _Dots(depth, source_pitch, target.pitch, fresh.astype(dtype))
        depth, weights, widths = columns, Layout(depth, strides[::-1], dtype), [depth]
    else:
        loop, widths = dense.multiply, dense.panel_widths(columns, dtype)
        settings = dense.describe_matrices(
            dtype, depth, source_pitch, target.pitch, MOST_BLOCK_ROWS
        )
    panels = depth, weights.columns, np.cumsum([0, *widths], dtype=np.int64), len(widths)
    return Mix(
        _pack.compile(Real=dtype),
        _Packing(Operand(operand), copy_from(weights, dtype), *panels, _Progress(0)),
        loop.compile(Real=dtype),
        settings,
        Scratch(depth * sum(widths) * dtype.itemsize),
        Operand(operand + 1),
        target.pitch,
        target.columns,
    )


class _Mixing(NamedTuple):
    rows: Pointer[int]
    source: Pointer[Any]
    depth: int
    copy: Copy  # without a loop if the rows are read in place
    narrows: int
    block: Pointer[Real]
    pitch: int
    mix: Mix
    tasks: int


@routine
def _mix_task(job: Pointer[_Mixing], task: int) -> int:
    rows, source, depth, copy, narrows, block, pitch, mix, tasks = job[0]
    row = even_start(rows[0], GRANULE, tasks, task)
    stop = even_start(rows[0], GRANULE, tasks, task + 1)
    while row < stop:
        end, samples = block_end(row, stop), advance(source, row * copy.row_stride)
        if copy.loop:
            watch_range()
            copy_rows(copy, samples, block, pitch, end - row, depth)
            if narrows and left_range():
                return TOO_NARROW
            mix_rows(mix, block, row, end)
        else:
            mix_rows(mix, samples, row, end)
        row = end
    return 0


@cached
def _mix_job(rows: int, *layouts: tuple) -> Job:
    source, weights, target = (Layout(*layout) for layout in layouts)
    depth, dtype = source.columns, target.dtype
    if source.is_readable(dtype):
        copy, pitch, staged = Copy(0, [], *source.strides), source.pitch, 0
    else:
        copy, pitch, staged = copy_from(source, dtype), depth, min(rows, MOST_BLOCK_ROWS)
    seconds = rows * row_seconds(depth, target.columns, dtype)
    tasks = task_count(seconds, most_tasks(rows, depth * target.columns * dtype.itemsize))
    block = Scratch(staged * depth * dtype.itemsize)
    mix = mix_record(depth, pitch, weights, target, 2)
    casting = narrows(source.dtype, dtype)
    record = _Mixing(Operand(0), Operand(1), depth, copy, casting, block, pitch, mix, tasks)
    return Job(_mix_task.compile(Real=dtype), record, tasks, seconds)


def mix(x: np.ndarray, weights: np.ndarray, target: np.ndarray, workers: int | None) -> np.ndarray:
    """target = x · weights, in the dtype of the last two. It may have `padded_rows`."""
    count, rows = measure_rows(len(x))
    job = _mix_job(rows, layout_of(x), layout_of(weights), layout_of(target))
    if job(workers, count, x, weights, target):
        raise NeedsFloat64
    return target
