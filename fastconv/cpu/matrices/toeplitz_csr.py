"""The Toeplitz matrix, written straight into CSR's three arrays.

A task descends the axes. At each it cuts or folds the kernel at the boundary, and extends the row's
columns, for one output. All the interior outputs of an axis have the same values, and columns that
differ by a constant, so only the first is built: the rest are vector copies of it, from the cache.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.core.axis_pattern import (
    CURSOR_WORDS,
    Sweep,
    border_outputs,
    entries_before,
    index_dtype,
    row_pattern,
    sweep_of,
    taps_inside,
)
from fastconv.core.boundary import FILL
from fastconv.core.caching import once
from fastconv.core.dtypes import FLOAT64, INT64, real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.cpu.matrices.axes import PREFETCH_BYTES, TASKS, even_share, units_per_task
from fastconv.cpu.products.sparse import Index
from fastconv.cpu.runtime import (
    Operand,
    Pointer,
    Real,
    Scratch,
    advance,
    call,
    inline,
    itemsize,
    routine,
)
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.runtime.pointer import address_of
from fastconv.cpu.simd import lanes, load, prefetch, splat, store

Wide = Annotated[Any, "Wide"]

COPIED_ENTRIES = 1024  # copies double until their source would no longer stay in L1
CACHED_ENTRIES = 8 << 10  # a longer block is quicker to build anew than to read back
TASK_ENTRIES = range(8 << 10, 512 << 10)
SECONDS_PER_BYTE = 5e-11
SECONDS_PER_TAP = 4e-9


class _Row(NamedTuple):
    """One axis's part of a row: what `row_pattern` reads and writes."""

    axis: Sweep
    samples: Pointer[int]
    slots: Pointer[int]
    cursors: Pointer[int]


class _Counting(NamedTuple):
    row: Pointer[_Row]
    find_pattern: int
    counts: Pointer[int]
    borders: int
    share: int


class _Level(NamedTuple):
    row: Pointer[_Row]
    find_pattern: int
    border_starts: Pointer[int]
    column_stride: int
    inner_weights: int  # these three are products over the later axes
    inner_rows: int
    inner_entries: int
    share: int  # the outputs of one task
    inner_tasks: int
    columns: Pointer[int]
    folded: Pointer[Wide]


class _Building(NamedTuple):
    weights: Pointer[Wide]
    data: Pointer[Real]
    indices: Pointer[Index]
    indptr: Pointer[Index]
    levels: Pointer[_Level]
    depth: int
    origin: Pointer[int]
    parts: int  # of a value: two if complex
    descend: int
    copy_words: int
    copy_indices: int


@routine
def _find_pattern(settings: Pointer[_Row], output: int) -> int:
    row = settings[0]
    return row_pattern(row.axis, output, row.samples, row.slots, row.cursors)


@routine
def _count(settings: Pointer[_Counting], task: int) -> int:
    job = settings[0]
    axis, border = job.row[0].axis, task * job.share
    while border < job.borders and border < (task + 1) * job.share:
        skipped = 0 if border < axis.interior_first else axis.interior_stop - axis.interior_first
        if axis.boundary == FILL:
            job.counts[border] = taps_inside(axis, border + skipped)[1]
        else:
            job.counts[border] = call(job.find_pattern, job.row, border + skipped)
        border += 1
    return 0


@routine
def _copy_shifted(words: Pointer[Index], distance: int, count: int, shift: int) -> int:
    """words[distance + i] = words[i] + shift, for i below `count`, which is at most `distance`."""
    width, target, shifts, i = lanes(words), words + distance, splat(words, shift), 0
    if count < width:
        while i < count:
            target[i] = words[i] + shift
            i += 1
        return 0
    store(target, load(words) + shifts)
    i = width - (address_of(target) // itemsize(words) & (width - 1))  # aligns the stores
    while i + width < count:
        prefetch(advance(target + i, PREFETCH_BYTES))
        store(target + i, load(words + i) + shifts)
        i += width
    store(target + (count - width), load(words + (count - width)) + shifts)
    return 0


@inline
def _cut(level: _Level, output: int, weights: Pointer, columns: Pointer, outer: int) -> int:
    """For a window that nothing folds: keep the taps inside the input. Returns their number."""
    axis, inner = level.row[0].axis, level.inner_weights
    first, count = taps_inside(axis, output)
    step = axis.dilation * level.column_stride
    offset = (output * axis.stride - axis.before) * level.column_stride + first * step
    for o in range(outer):
        extended, column = level.columns + o * count, columns[o] + offset
        for e in range(count):
            extended[e] = column + e * step
    for o in range(outer if count < axis.taps else 0):
        kept, taps = level.folded + o * count * inner, weights + (o * axis.taps + first) * inner
        for i in range(count * inner):
            kept[i] = taps[i]
    return count


@inline
def _fold(level: _Level, count: int, weights: Pointer, columns: Pointer, outer: int) -> None:
    """For a window whose pattern has been found: add up the taps that read the same sample."""
    (axis, samples, slots, _), inner = level.row[0], level.inner_weights
    for i in range(outer * count * inner):
        level.folded[i] = 0
    for o in range(outer):
        for e in range(count):
            level.columns[o * count + e] = columns[o] + samples[e] * level.column_stride
        for i in range(inner):
            taps, sums = (
                weights + (o * axis.taps * inner + i),
                level.folded + (o * count * inner + i),
            )
            for tap in range(axis.taps):
                sums[slots[tap] * inner] += taps[tap * inner]


@inline
def _repeat(job: _Building, level: _Level, row: int, entry: int, entries: int, alike: int) -> None:
    """Copy the rows of one interior output until there are `alike` of them."""
    data, indices, ends = job.data + entry * job.parts, job.indices + entry, job.indptr + (row + 1)
    words, rows = entries * job.parts * itemsize(data) // 4, level.inner_rows
    done = batch = 1
    while done < alike:
        batch = done if batch * entries < COPIED_ENTRIES else batch
        batch = batch if done + batch < alike else alike - done
        shift = done * level.row[0].axis.stride * level.column_stride
        call(job.copy_words, data, done * words, batch * words, 0)
        call(job.copy_indices, indices, done * entries, batch * entries, shift)
        call(job.copy_indices, ends, done * rows, batch * rows, done * entries)
        done += batch


@routine
def _descend(
    settings: Pointer[_Building],
    task: int,
    number: int,
    weights: Pointer[Wide],
    columns: Pointer[int],
    outer: int,
    first_row: int,
    first_entry: int,
) -> int:
    """Write the task's rows along axis `number`. The earlier axes gave them `outer` entries."""
    job = settings[0]
    level, last = job.levels[number], number + 1 == job.depth
    axis = level.row[0].axis
    output = task // level.inner_tasks * level.share
    stop = output + level.share if output + level.share < axis.outputs else axis.outputs
    while output < stop:
        interior = output >= axis.interior_first and output < axis.interior_stop
        if interior or axis.boundary == FILL:
            count = _cut(level, output, weights, columns, outer)
            folded = weights if count == axis.taps else level.folded
        else:
            count, folded = call(level.find_pattern, level.row, output), level.folded
            _fold(level, count, weights, columns, outer)

        row, entries = first_row + output * level.inner_rows, outer * count * level.inner_entries
        earlier = entries_before(axis, level.border_starts, output)
        entry = first_entry + outer * earlier * level.inner_entries
        if last:
            job.indptr[row + 1] = entry + entries
            for i in range(entries):
                job.indices[entry + i] = level.columns[i]
            for i in range(entries * job.parts):
                job.data[entry * job.parts + i] = folded[i]
        else:
            rest, held = task % level.inner_tasks, outer * count
            call(job.descend, settings, rest, number + 1, folded, level.columns, held, row, entry)

        alike = 1
        if interior and (last or entries <= CACHED_ENTRIES):
            alike = (stop if stop < axis.interior_stop else axis.interior_stop) - output
            _repeat(job, level, row, entry, entries, alike)
        output += alike
    return 0


@routine
def _build(settings: Pointer[_Building], task: int) -> int:
    job = settings[0]
    if task == 0:
        job.indptr[0] = 0
    return call(job.descend, settings, task, 0, job.weights, job.origin, 1, 0, 0)


def _row(axis: Sweep) -> _Row:
    words = 8 * axis.taps
    return _Row(axis, Scratch(words), Scratch(words), Scratch(CURSOR_WORDS * words))


def _pattern_finder(axis: Sweep) -> int:
    """Compiled only for the axes that need it."""
    return _find_pattern.compile() if axis.boundary != FILL and border_outputs(axis) else 0


def border_starts(axis: Sweep, workers: int | None = None) -> np.ndarray:
    """The running sum of the entries in an axis's border rows, from 0."""
    borders = border_outputs(axis)
    starts = np.zeros(borders + 1, np.int64)
    if borders:
        seconds = borders * (axis.taps * (axis.boundary != FILL) + 4) * SECONDS_PER_TAP
        share = units_per_task(borders, seconds)
        record = _Counting(_row(axis), _pattern_finder(axis), Operand(0), borders, share)
        Job(_count.compile(), record, -(-borders // share), seconds)(workers, starts[1:])
    return np.cumsum(starts, out=starts)


class CsrBuilder:
    """Fills (data, indices, indptr) for one geometry and dtype, from weights in `wide`."""

    def __init__(self, geometry: Geometry, dtype: np.dtype, workers: int | None = None) -> None:
        self._axes = [sweep_of(axis) for axis in geometry or [Axis(1)]]
        self._starts = [border_starts(axis, workers) for axis in self._axes]
        self._totals = [
            int(entries_before(axis, starts, axis.outputs))
            for axis, starts in zip(self._axes, self._starts, strict=True)
        ]
        self.entries, self._rows, self._dtype = math.prod(self._totals), geometry.outputs, dtype
        self.index = index_dtype(geometry, self.entries)
        self.wide = INT64 if dtype.kind == "i" else np.promote_types(dtype, FLOAT64)

    @once
    def fill(self) -> Job:
        """The job (workers, weights, data, indices, indptr), for a matrix that has entries."""
        parts, work = 2 if self._dtype.kind == "c" else 1, self.entries + self._rows
        wanted = min(max(work // TASKS, TASK_ENTRIES.start), TASK_ENTRIES.stop)
        taps = math.prod(axis.taps for axis in self._axes)
        levels: list[_Level] = []
        columns, weights, rows, entries, tasks = 1, parts, 1, 1, 1
        for axis, starts, total in reversed(
            list(zip(self._axes, self._starts, self._totals, strict=True))
        ):
            most = wanted * self._rows // (work * rows) if tasks == 1 else 1
            share = even_share(axis.outputs, most)
            room = Scratch(8 * taps * parts // weights), Scratch(8 * taps * parts)
            inner = weights, rows, entries
            pattern = _row(axis), _pattern_finder(axis), starts
            levels.insert(0, _Level(*pattern, columns, *inner, share, tasks, *room))
            columns, weights, rows = columns * axis.size, weights * axis.taps, rows * axis.outputs
            entries, tasks = entries * total, tasks * -(-axis.outputs // share)

        dtypes = {"Real": real_part(self._dtype), "Wide": real_part(self.wide), "Index": self.index}
        record = _Building(
            Operand(0),
            Operand(1),
            Operand(2),
            Operand(3),
            levels,
            len(levels),
            np.zeros(1, np.int64),
            parts,
            _descend.compile(**dtypes),
            _copy_shifted.compile(Index=np.dtype(np.int32)),
            _copy_shifted.compile(Index=self.index),
        )
        seconds = work * (self._dtype.itemsize + self.index.itemsize) * SECONDS_PER_BYTE
        return Job(_build.compile(**dtypes), record, tasks, seconds)
