"""The Toeplitz matrix, written straight into CSR's three arrays.

A task descends the axes. At each it folds the boundary into the kernel, and extends the row's
columns, for one output. All the interior outputs of an axis have the same values, and columns that
differ by a constant, so only the first is built: the rest are vector copies of it, from the cache.
"""

import functools
import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.core.dtypes import FLOAT64, INT64, real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.pattern import (
    CURSOR_WORDS,
    Sweep,
    border_outputs,
    entries_before,
    index_dtype,
    row_pattern,
    sweep_of,
)
from fastconv.cpu.builders.lines import PREFETCH_BYTES, TASKS, even_share, units_per_task
from fastconv.cpu.native import Operand, Pointer, Real, Scratch, advance, call, itemsize, routine
from fastconv.cpu.native.pointer import address_of
from fastconv.cpu.simd import lanes, load, prefetch, splat, store
from fastconv.cpu.sparse import Index
from fastconv.cpu.threads import Job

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
    find_pattern: int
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
    level = job.levels[number]
    pattern, inner = level.row[0], level.inner_weights
    axis = pattern.axis
    output = task // level.inner_tasks * level.share
    stop = output + level.share if output + level.share < axis.outputs else axis.outputs
    while output < stop:
        count = call(job.find_pattern, level.row, output)
        for o in range(outer):
            for e in range(count):
                level.columns[o * count + e] = columns[o] + pattern.samples[e] * level.column_stride
        interior = output >= axis.interior_first and output < axis.interior_stop
        folded = weights if interior else level.folded
        if not interior:
            for i in range(outer * count * inner):
                folded[i] = 0
            for o in range(outer):
                for i in range(inner):
                    taps, sums = (
                        weights + (o * axis.taps * inner + i),
                        folded + (o * count * inner + i),
                    )
                    for tap in range(axis.taps):
                        if pattern.slots[tap] >= 0:
                            sums[pattern.slots[tap] * inner] += taps[tap * inner]

        row, entries = first_row + output * level.inner_rows, outer * count * level.inner_entries
        earlier = entries_before(axis, level.border_starts, output)
        entry = first_entry + outer * earlier * level.inner_entries
        data, indices, ends = (
            job.data + entry * job.parts,
            job.indices + entry,
            job.indptr + row + 1,
        )
        last = number + 1 == job.depth
        if last:
            ends[0] = entry + entries
            for i in range(entries):
                indices[i] = level.columns[i]
            for i in range(entries * job.parts):
                data[i] = folded[i]
        else:
            rest, held = task % level.inner_tasks, outer * count
            call(job.descend, settings, rest, number + 1, folded, level.columns, held, row, entry)

        done = 1
        if interior and (last or entries <= CACHED_ENTRIES):
            alike = (stop if stop < axis.interior_stop else axis.interior_stop) - output
            words, rows, batch = entries * job.parts * itemsize(data) // 4, level.inner_rows, 1
            while done < alike:
                batch = done if batch * entries < COPIED_ENTRIES else batch
                batch = batch if done + batch < alike else alike - done
                shift = done * axis.stride * level.column_stride
                call(job.copy_words, data, done * words, batch * words, 0)
                call(job.copy_indices, indices, done * entries, batch * entries, shift)
                call(job.copy_indices, ends, done * rows, batch * rows, done * entries)
                done += batch
        output += done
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


def border_starts(axis: Sweep, workers: int | None = None) -> np.ndarray:
    """The running sum of the entries in an axis's border rows, from 0."""
    borders, task = border_outputs(axis), _count.compile()
    starts = np.zeros(borders + 1, np.int64)
    if borders:
        seconds = borders * (axis.taps + 4) * SECONDS_PER_TAP
        share = units_per_task(borders, seconds)
        record = _Counting(_row(axis), _find_pattern.compile(), Operand(0), borders, share)
        Job(task, record, -(-borders // share), seconds)(workers, starts[1:])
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

    @functools.cached_property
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
            levels.insert(0, _Level(_row(axis), starts, columns, *inner, share, tasks, *room))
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
            _find_pattern.compile(),
            _descend.compile(**dtypes),
            _copy_shifted.compile(Index=np.dtype(np.int32)),
            _copy_shifted.compile(Index=self.index),
        )
        seconds = work * (self._dtype.itemsize + self.index.itemsize) * SECONDS_PER_BYTE
        return Job(_build.compile(**dtypes), record, tasks, seconds)


class _Scattering(NamedTuple):
    data: Pointer[Real]
    indices: Pointer[Index]
    indptr: Pointer[Index]
    dense: Pointer[Real]
    parts: int
    rows: int
    columns: int
    share: int


@routine
def _scatter(settings: Pointer[_Scattering], task: int) -> int:
    job = settings[0]
    stop = (task + 1) * job.share
    for row in range(task * job.share, stop if stop < job.rows else job.rows):
        for part in range(job.parts):
            for entry in range(job.indptr[row], job.indptr[row + 1]):
                at = row * job.columns + job.indices[entry]
                job.dense[at * job.parts + part] = job.data[entry * job.parts + part]
    return 0


@functools.lru_cache(64)
def scattering(shape: tuple[int, int], dtype: np.dtype, index: np.dtype) -> Job:
    """The job (workers, data, indices, indptr, zeros) that makes a matrix dense."""
    rows, columns = shape
    seconds = rows * columns * dtype.itemsize * SECONDS_PER_BYTE  # the system clears the pages
    share, parts = units_per_task(rows, seconds), 2 if dtype.kind == "c" else 1
    operands = Operand(0), Operand(1), Operand(2), Operand(3)
    record = _Scattering(*operands, parts, rows, columns, share)
    task = _scatter.compile(Real=real_part(dtype), Index=index)
    return Job(task, record, -(-rows // share), seconds)
