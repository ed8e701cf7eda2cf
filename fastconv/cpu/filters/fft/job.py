"""The job of one round: reader → tiles → writer, for each box that is not yet done.

It differs from `boxes.py` in what a transform needs: a box is never cut into parts, the zeros
around the input are not stored, and threads with no box left help with the others.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import contiguous_strides
from fastconv.core.dtypes import FLOAT32
from fastconv.core.problem import MAY_HIDE_INF, NOT_COMPILED, OVERFLOWED
from fastconv.cpu.copying.reader import Interval, Reading, make_reading, read_box
from fastconv.cpu.copying.writer import Writing, write_box, writer
from fastconv.cpu.filters import flat_windows
from fastconv.cpu.filters.box import GIVEN, RESULT, SOURCE, WEIGHTS, Box
from fastconv.cpu.filters.box_axes import (
    Sizing,
    box_count,
    fit,
    make_buffer,
    make_sizing,
    make_writing,
)
from fastconv.cpu.filters.fft.buffers import TileBuffers
from fastconv.cpu.filters.fft.tile import TileCorrelation, correlate_tile
from fastconv.cpu.filters.fft.tile_state import (
    DONE,
    EXCLUDED,
    WAITING,
    WANTS_TIME,
    FftTile,
    TileArray,
    TileExtent,
    extents_of,
    kernel_facts,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.work_sharing import CREDIT, STOP, TEAM_WORDS, attend
from fastconv.cpu.filters.flat_windows.probes import search
from fastconv.cpu.filters.flat_windows.records import FlatWindows
from fastconv.cpu.filters.grid import AxisLayout
from fastconv.cpu.runtime import (
    UNUSED,
    Address,
    Operand,
    Pointer,
    Scratch,
    advance,
    call,
    inline,
    itemsize,
    routine,
)
from fastconv.cpu.runtime.atomics import fetch_add
from fastconv.cpu.runtime.float_state import overflowed, watch_range
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

RECORDS, CONTROL, BUFFERS = range(GIVEN + 1, GIVEN + 4)  # operands
# CONTROL holds the team's words, these, and then the state of each box.
BOXES, CLAIMED, ENDED, UNFINISHED, IMPATIENT, STATES = range(TEAM_WORDS, TEAM_WORDS + 6)
HELPED_BOXES = 64  # with more, the wait for the last one matters less than their order


@inline
def _inside(samples: TileExtent, sums: TileExtent, taps: TileExtent) -> int:
    count = clamp(samples.size - taps.size + 1, 0, samples.size)
    return clamp(sums.size - samples.first, 0, count)


class _FftBoxes(NamedTuple):
    sizing: Sizing  # whose spare tasks help with the boxes of others
    convolution: Pointer[TileCorrelation]
    ndim: int
    axes: int
    clips: int  # a bit for each of planes, rows and columns
    box: Pointer[Interval]
    samples: TileArray  # these three start at the operand, or at its buffer
    sums: TileArray
    taps: TileArray
    bank_taps: int
    records: Pointer[int]
    record_bytes: int
    source: Pointer[Any]
    fill: Pointer[Any]
    reading: Pointer[Reading]
    read: Address[read_box]  # 0 if the samples are read in place
    result: Pointer[Any]
    part_bytes: int
    write: Address[write_box]
    writing: Pointer[Writing]
    search: Address[search]  # for flat windows; 0 if no rule asks for that
    flat: Pointer[FlatWindows]
    banks: int


@inline
def _correct_flat_windows(b: _FftBoxes, tile: FftTile, bank: int) -> int:
    """Of those that lie within the stored samples: the zeros around them rule out any other."""
    x, y, k = extents_of(tile.samples), extents_of(tile.sums), extents_of(tile.taps)
    planes, rows, columns = (
        _inside(x[0], y[0], k[0]),
        _inside(x[1], y[1], k[1]),
        _inside(x[2], y[2], k[2]),
    )
    c, status = b.convolution[0], 0
    for part in range(tile.sums.layer_count * (planes * rows * columns > 0)):
        box = Box(
            samples=tile.samples.start,
            sample_plane=x[0].pitch,
            sample_row=x[1].pitch,
            sums=row_of(tile.sums, part, x[0].first, x[1].first) + x[2].first,
            sums_plane=y[0].pitch,
            sums_row=y[1].pitch,
            planes=planes,
            rows=rows,
            columns=columns,
        )
        # A precise round is quicker than summing again.
        budget = 1e30 if c.precision[0].capacity else 0.0
        status |= call(b.search, b.flat, bank + part * b.banks, box, c.error[0], budget)
    return status


@routine
def _run_box(job: Pointer[_FftBoxes], index: int) -> int:
    b, team = job[0], job[0].convolution[0].team
    words, samples, sums, last = team[0].words, b.samples, b.sums, b.ndim - 3
    spans, helpers, boxes, nbytes = b.sizing.own, b.sizing.spare_tasks, 1, itemsize(sums.start)
    for a in range(b.ndim):
        boxes *= spans[a].boxes
    watch_range()
    if helpers:  # whoever finds no box left knows that all are under way
        index = fetch_add(words + CLAIMED, 1)
        if index >= boxes:
            attend(team, words + ENDED, boxes)
            return OVERFLOWED if overflowed() else 0
    if index == 0:
        words[BOXES] = boxes
    states, status, read, written, bank = words + (STATES + index), 0, 0, 0, 0
    if (states[0] != DONE) & (words[STOP] == 0) & (words[CREDIT] >= 0):
        for a in range(b.ndim - 1, -1, -1):
            span, axis, zeros = spans[a], a - last, 0
            first, index = index % span.boxes * span.box, index // span.boxes
            length = clamp(span.outputs - first, 0, span.box)
            count = length + span.halo
            if axis >= 0:
                if b.clips >> axis & 1:
                    zeros = clamp(span.before - first, 0, count)
                    count = clamp(span.before + span.size - first, zeros, count) - zeros
                is_batch = axis < 3 - b.axes
                pitch = samples.extents[axis].pitch if b.read else span.source_stride // nbytes
                samples.extents[axis] = TileExtent(zeros, 1 if is_batch else count, pitch)
                pitch = sums.extents[axis].pitch if b.write else span.result_stride // nbytes
                sums.extents[axis] = TileExtent(0, 1 if is_batch else length, pitch)
            b.box[a] = Interval(first + zeros, count - span.halo)
            b.box[b.ndim + a] = Interval(first, length)
            read += (first + zeros - span.before) * span.source_stride
            written, bank = written + first * span.result_stride, bank + first * span.kernel_stride
        if b.read:
            call(b.read, b.reading, 0, b.source, b.fill, samples.start, 0)
        source, box = advance(samples.start, 0 if b.read else read), b.box + (b.ndim + last)
        target, taps = advance(sums.start, 0 if b.write else written), b.taps
        across, state = box[1].length if b.axes < 2 else 1, DONE
        number = across * (box[0].length if b.axes < 3 else 1)
        while (number > 0) & (state == DONE):
            number -= 1
            p, r, x, y = number // across, number % across, samples.extents, sums.extents
            b.convolution[0].tile[0] = FftTile(
                TileArray(
                    source + (p * x[0].pitch + r * x[1].pitch),
                    samples.layers,
                    samples.layer_count,
                    x,
                ),
                TileArray(
                    target + (p * y[0].pitch + r * y[1].pitch), sums.layers, sums.layer_count, y
                ),
                TileArray(
                    taps.start + bank * b.bank_taps, taps.layers, taps.layer_count, taps.extents
                ),
                advance(b.records, bank * b.record_bytes),
            )
            state = correlate_tile(b.convolution, -states[0])
            c, status = b.convolution[0], status | NOT_COMPILED * (state == NOT_COMPILED)
            if c.facts[EXCLUDED] + kernel_facts(c.tile[0])[EXCLUDED]:
                status |= MAY_HIDE_INF
            if (state == DONE) & bool(b.search):
                found = _correct_flat_windows(b, c.tile[0], bank)
                state, status = WAITING if found else DONE, status | (found & NOT_COMPILED)
        if state == WANTS_TIME:
            words[IMPATIENT] = 1
        else:
            states[0] = state
        if state != DONE:
            words[UNFINISHED] = 1
        for part in range(sums.layer_count * (state == DONE) * bool(b.write)):
            for i in range(sums.layers[part]):  # the writer knows one buffer
                target[i] = target[sums.layers[part] + i]
            status |= call(
                b.write, b.writing, box, advance(b.result, written + part * b.part_bytes)
            )
    if helpers:
        fetch_add(words + ENDED, 1)
    return status | (OVERFLOWED if overflowed() else 0)


def _tile_array(start: Any, layers: list[int], sizes: tuple, pitches: Any) -> TileArray:
    extents = [TileExtent(0, size, pitch) for size, pitch in zip(sizes, pitches, strict=True)]
    return TileArray(start, np.array(layers), len(layers), extents)


def _in_place(tiling: FftTiling, layouts: list[AxisLayout]) -> list[AxisLayout] | None:
    clipped = [False] * (len(layouts) - tiling.axes) + list(map(tiling.clips, tiling.transformed))
    axes = (w.strided.axis for w, clips in zip(layouts, clipped, strict=True) if not clips)
    inside = all(len(axis.interior()) == axis.outputs for axis in axes)
    has_one_pitch = len(tiling.layers) == 1 or not tiling.problem.array_axes  # between its layers
    return tiling.layouts_in_place(layouts) if inside and has_one_pitch else None


def round_job(
    tiling: FftTiling,
    digits: int,
    buffers: TileBuffers,
    convolution: TileCorrelation,
    record_bytes: int,
) -> tuple[Job, int]:
    """The job, and the most boxes that it may have."""
    problem, dtype, unused = tiling.problem, tiling.problem.compute, UNUSED
    layouts = tiling.layouts(tiling.box)
    sizing, box = make_sizing(tiling, layouts), Scratch(Interval, 2 * len(layouts))
    count = box_count(layouts)

    start, reading, fill, in_place = Operand(SOURCE), unused, unused, _in_place(tiling, layouts)
    if not in_place:
        start = buffers.reserve(make_buffer(tiling, layouts).nbytes)
        reading, fill = make_reading(problem, sizing.own, len(layouts), dtype)
        reading = reading._replace(box=box)
    layouts = in_place or layouts
    layers = [sum(map(AxisLayout.offset, layouts, firsts)) for firsts in tiling.layers]
    samples = _tile_array(start, layers, (1, 1, 1), (w.pitch for w in layouts[-3:]))

    writing, write = make_writing(tiling, sizing.own_last, tiling.box), 0
    pitches = [d.result_stride / dtype.itemsize for d in tiling.strided_axes[-3:]]
    if problem.result == dtype and writing.contiguous and all(map(float.is_integer, pitches)):
        sums, writing = _tile_array(Operand(RESULT), [0], (1, 1, 1), map(int, pitches)), unused
    else:
        size, write = tiling.box[0] * writing.plane_pitch, writer(dtype, problem.result)
        writing = writing._replace(sums=buffers.reserve(tiling.parts * size * dtype.itemsize))
        pitches = [writing.plane_pitch, writing.row_pitch, 1]
        sums = _tile_array(writing.sums, [0, size][: tiling.parts], (1, 1, 1), pitches)

    size = math.prod(tiling.spans)
    layers = [
        (part * tiling.sheets + s) * size
        for s in range(tiling.sheets)
        for part in range(tiling.parts)
    ]
    taps = _tile_array(Operand(WEIGHTS), layers, tiling.spans, contiguous_strides(tiling.spans, 1))
    flat = unused
    if problem.rules:
        narrow = problem._replace(compute=FLOAT32) if tiling.narrow else problem
        inside = [  # the outputs whose windows lie within the stored samples
            w._replace(box=clamp(stored - w.halo, 1, w.box))
            for w, stored in zip(layouts[-3:], tiling.tile_samples, strict=True)
        ]
        flat = flat_windows.describe(narrow, layouts[:-3] + inside, dtype, 0, always=True)
    helpers = (tiling.portions - 1) * (count <= HELPED_BOXES)
    record = _FftBoxes(
        sizing=sizing._replace(spare_tasks=helpers),
        convolution=convolution,
        ndim=len(layouts),
        axes=tiling.axes,
        clips=sum(
            tiling.clips(w) << axis for axis, w in enumerate(tiling.transformed, 3 - tiling.axes)
        ),
        box=box,
        samples=samples,
        sums=sums,
        taps=taps,
        bank_taps=len(layers) * size,
        records=Operand(RECORDS),
        record_bytes=record_bytes,
        source=Operand(SOURCE),
        fill=fill,
        reading=reading,
        read=0 if in_place else read_box.compile(),
        result=Operand(RESULT),
        part_bytes=problem.result.itemsize,
        write=write,
        writing=writing,
        search=search.compile(Real=dtype) if problem.rules else 0,
        flat=flat,
        banks=tiling.banks,
    )
    task, seconds = _run_box.compile(Real=dtype), tiling.seconds_with(digits)
    return Job(task, record, count + helpers, seconds, fit.compile()), count
