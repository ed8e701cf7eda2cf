"""The Toeplitz matrix, written straight into CSR's three arrays.

A box of rows descends the axes. At each it cuts or folds the kernel at the boundary, and extends
the row's columns, for one output. All the interior outputs of an axis have the same values, and
columns that differ by a constant, so only the first is built: the rest are vector copies of it.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.core import axis_pattern
from fastconv.core.axis_pattern import (
    CURSOR_WORDS,
    AxisPattern,
    border_outputs,
    folds,
    index_dtype,
    pattern_of,
)
from fastconv.core.boundary import FILL
from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT64, INT64, real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.matrix_shapes import MatrixClass, MatrixShape
from fastconv.cpu import tuning
from fastconv.cpu.matrices.axes import MatrixAxis
from fastconv.cpu.matrices.nest import (
    FEWEST_TASKS,
    PREFETCH_BYTES,
    Nest,
    NestAxis,
    boxes_of,
    make_nest,
    nest_job,
    task_count,
)
from fastconv.cpu.products.sparse import Index
from fastconv.cpu.runtime import (
    UNUSED,
    Address,
    Operand,
    Pointer,
    Real,
    Scratch,
    advance,
    call,
    inline,
    itemsize,
    routine,
    view,
)
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.runtime.pointer import address_of
from fastconv.cpu.simd import lanes, load, prefetch, splat, store

taps_inside, row_pattern = inline(axis_pattern.taps_inside), inline(axis_pattern.row_pattern)
entries_before = inline(axis_pattern.entries_before)

Wide = Annotated[Any, "Wide"]

COPIED_ENTRIES = 1024  # copies double until their source would no longer stay in L1
CACHED_ENTRIES = 8 << 10  # more are quicker to build anew than to read back
BOX_ENTRIES = range(8 << 10, 512 << 10)
BORDERS = 5  # the first operand that holds an axis's `_border_starts`


class _PatternRoom(NamedTuple):
    """What `row_pattern` writes."""

    samples: Pointer[int]
    slots: Pointer[int]
    cursors: Pointer[int]


@routine
def _find_pattern(axis: AxisPattern, room: Pointer[_PatternRoom], output: int) -> int:
    return row_pattern(axis, output, room[0].samples, room[0].slots, room[0].cursors)


class _BorderCounting(NamedTuple):
    axis: AxisPattern
    room: Pointer[_PatternRoom]
    find_pattern: Address[_find_pattern]  # only if the boundary folds
    counts: Pointer[int]
    borders: int
    share: int


class _RowAxis(NamedTuple):
    room: Pointer[_PatternRoom]
    find_pattern: Address[_find_pattern]
    border_starts: Pointer[int]
    inner_weights: int  # over the later axes
    columns: Pointer[int]
    folded: Pointer[Wide]


class _CsrBuilding(NamedTuple):
    nest: Nest  # whose strides count columns and rows
    weights: Pointer[Wide]
    data: Pointer[Real]
    indices: Pointer[Index]
    indptr: Pointer[Index]
    levels: Pointer[_RowAxis]
    origin: Pointer[int]
    parts: int  # of a value: two if complex


@routine
def _count(settings: Pointer[_BorderCounting], task: int) -> int:
    job = settings[0]
    axis = job.axis
    for border in range(task * job.share, clamp((task + 1) * job.share, 0, job.borders)):
        skipped = 0 if border < axis.interior_first else axis.interior_stop - axis.interior_first
        if job.find_pattern:
            job.counts[border] = call(job.find_pattern, axis, job.room, border + skipped)
        else:
            job.counts[border] = taps_inside(axis, border + skipped)[1]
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
def _cut(
    level: _RowAxis, along: NestAxis, output: int, weights: Pointer, columns: Pointer, outer: int
) -> int:
    """For a window that nothing folds: keep the taps inside the input. Returns their number."""
    axis, inner = along.axis, level.inner_weights
    first, count = taps_inside(axis, output)
    step = axis.dilation * along.sample_stride
    offset = (output * axis.stride - axis.before) * along.sample_stride + first * step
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
def _fold(
    level: _RowAxis, along: NestAxis, count: int, weights: Pointer, columns: Pointer, outer: int
) -> None:
    """For a window whose pattern has been found: add up the taps that read the same sample."""
    axis, (samples, slots, _), inner = along.axis, level.room[0], level.inner_weights
    for i in range(outer * count * inner):
        level.folded[i] = 0
    for o in range(outer):
        for e in range(count):
            level.columns[o * count + e] = columns[o] + samples[e] * along.sample_stride
        for i in range(inner):
            taps, sums = (
                weights + (o * axis.taps * inner + i),
                level.folded + (o * count * inner + i),
            )
            for tap in range(axis.taps):
                sums[slots[tap] * inner] += taps[tap * inner]


@inline
def _repeat(
    job: _CsrBuilding, along: NestAxis, row: int, entry: int, entries: int, alike: int
) -> None:
    """Copy the rows of one interior output until there are `alike` of them."""
    data, indices, ends = job.data + entry * job.parts, job.indices + entry, job.indptr + (row + 1)
    words, rows = entries * job.parts * itemsize(data) // 4, along.row_stride
    done = batch = 1
    while done < alike:
        batch = done if batch * entries < COPIED_ENTRIES else batch
        batch = batch if done + batch < alike else alike - done
        shift = done * along.axis.stride * along.sample_stride
        _copy_shifted(view(data, np.int32), done * words, batch * words, 0)
        _copy_shifted(indices, done * entries, batch * entries, shift)
        _copy_shifted(ends, done * rows, batch * rows, done * entries)
        done += batch


@routine
def _descend(
    settings: Pointer[_CsrBuilding],
    box: int,
    number: int,
    weights: Pointer[Wide],
    columns: Pointer[int],
    outer: int,
    first_row: int,
    first_entry: int,
) -> int:
    """Write the box's rows along axis `number`. The earlier axes gave them `outer` entries."""
    job = settings[0]
    level, last = job.levels[number], number + 1 == job.nest.depth
    along, cut = job.nest.axes[number], job.nest.cuts[number]
    axis, inner_entries = along.axis, job.nest.shape[2 * job.nest.depth + number]
    output = box // cut.inner_boxes * cut.box
    stop = clamp(output + cut.box, 0, axis.outputs)
    while output < stop:
        interior = output >= axis.interior_first and output < axis.interior_stop
        if interior or axis.boundary == FILL:
            count = _cut(level, along, output, weights, columns, outer)
            folded = weights if count == axis.taps else level.folded
        else:
            count, folded = call(level.find_pattern, axis, level.room, output), level.folded
            _fold(level, along, count, weights, columns, outer)

        row, entries = first_row + output * along.row_stride, outer * count * inner_entries
        earlier = entries_before(axis, level.border_starts, output)
        entry = first_entry + outer * earlier * inner_entries
        if last:
            job.indptr[row + 1] = entry + entries
            for i in range(entries):
                job.indices[entry + i] = level.columns[i]
            for i in range(entries * job.parts):
                job.data[entry * job.parts + i] = folded[i]
        else:
            rest, held = box % cut.inner_boxes, outer * count
            _descend(settings, rest, number + 1, folded, level.columns, held, row, entry)

        alike = 1
        if interior and (last or entries <= CACHED_ENTRIES):
            alike = (stop if stop < axis.interior_stop else axis.interior_stop) - output
            _repeat(job, along, row, entry, entries, alike)
        output += alike
    return 0


@routine
def _build(settings: Pointer[_CsrBuilding], task: int) -> int:
    job = settings[0]
    if task == 0:
        job.indptr[0] = 0
    first, stop = boxes_of(job.nest, task)
    for box in range(first, stop):
        _descend(settings, box, 0, job.weights, job.origin, 1, 0, 0)
    return 0


def _folding(axis: Axis) -> dict[str, Any]:
    """The fields for an axis whose boundary may fold. No other compiles `_find_pattern`."""
    if not folds(axis):
        return {"room": UNUSED, "find_pattern": 0}
    room = _PatternRoom(*(Scratch(int, words * axis.taps) for words in (1, 1, CURSOR_WORDS)))
    return {"room": room, "find_pattern": _find_pattern.compile()}


@cached
def _border_starts(axis: Axis, size: int) -> np.ndarray:
    """The running sum of the entries in an axis's border rows, from 0."""
    pattern = pattern_of(axis := axis._replace(size=size))
    borders = border_outputs(pattern)
    starts = np.zeros(borders + 1, np.int64)
    if borders:
        seconds = borders * (axis.taps * folds(axis) + 4) * tuning.BORDER_TAP_SECONDS
        share = -(-borders // task_count(seconds))
        record = _BorderCounting(
            axis=pattern, counts=Operand(0), borders=borders, share=share, **_folding(axis)
        )
        Job(_count.compile(), record, -(-borders // share), seconds)(1, starts[1:])
    return np.cumsum(starts, out=starts)


@cached
def building(size_class: MatrixClass, dtype: np.dtype, index: np.dtype) -> tuple[Job, np.dtype]:
    """The job (workers, weights, data, indices, indptr, *operands), and the weights' dtype."""
    geometry, parts = size_class.geometry, 2 if dtype.kind == "c" else 1
    axes, taps = geometry or [Axis(1)], geometry.taps
    wide = INT64 if dtype.kind == "i" else np.promote_types(dtype, FLOAT64)
    row_entries = math.prod(min(axis.taps, axis.size) for axis in axes) + 1
    work = geometry.outputs * row_entries
    box = min(max(work // FEWEST_TASKS, BOX_ENTRIES.start), BOX_ENTRIES.stop) // row_entries
    seconds = work * (dtype.itemsize + index.itemsize) * tuning.MATRIX_BYTE_SECONDS
    nest = make_nest(
        [MatrixAxis(axis, number=number) for number, axis in enumerate(axes)],
        [box] * len(axes),
        seconds,
        shape=Operand(BORDERS - 1),
        ndim=len(axes),
        matrix_shape=np.ones(4, np.int64),
    )
    levels = []
    for number, axis in enumerate(axes):
        inner = math.prod(geometry.kernel_shape[number + 1 :])
        level = _RowAxis(
            border_starts=Operand(BORDERS + number),
            inner_weights=inner * parts,
            columns=Scratch(int, taps // inner),
            folded=Scratch(wide, taps),
            **_folding(axis),
        )
        levels.append(level)
    record = _CsrBuilding(
        nest=nest,
        weights=Operand(0),
        data=Operand(1),
        indices=Operand(2),
        indptr=Operand(3),
        levels=levels,
        origin=np.zeros(1, np.int64),
        parts=parts,
    )
    task = _build.compile(Real=real_part(dtype), Wide=real_part(wide), Index=index)
    return nest_job(task, record, seconds), wide


class CsrBuilder:
    """What one shape adds to its class's job: its entries, and the operands after the arrays."""

    def __init__(self, shape: MatrixShape, dtype: np.dtype) -> None:
        axes, sizes, outputs = shape.windows.axes, shape.input_shape, shape.output_shape
        if not axes:
            axes, sizes, outputs = Geometry([Axis(1)]), (1,), (1,)
        number = ndim = len(sizes)
        # Each axis's size, and then the columns and the entries of the axes after it.
        words, columns, entries = [*sizes] * 3, 1, 1
        borders: tuple = ()
        for _, taps, before, after, _, stride, dilation, _ in axes[::-1]:
            number -= 1
            size, words[ndim + number], words[2 * ndim + number] = sizes[number], columns, entries
            columns *= size
            # Once no window meets both ends, the borders repeat with each stride.
            apart = (taps - 1) * dilation + 1 + abs(before) + abs(after)
            if size > apart:
                size = apart + (size - apart) % stride if after > 0 else apart
            starts = _border_starts(axes[number], size)
            entries *= starts.item(-1) + (outputs[number] + 1 - len(starts)) * taps
            borders = starts, *borders
        self.entries, self.index = entries, index_dtype(entries, shape.toeplitz[0], columns)
        self.operands = np.array(words, np.int64), *borders
