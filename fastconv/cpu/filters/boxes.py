"""Runs a method's loop over every box of outputs: reader → loop → writer.

A loop is a routine

    loop(settings, source, weights, sums, plane_pitch, row_pitch, planes, rows, columns) -> int

that fills planes × rows × columns of `sums` from the samples at `source`, which lie as the windows
given to its `settings` say. Columns count single samples, depth included. A loop may round a box
that is smaller than its granule up to that: the buffers have room for it.

Where the dtypes and layouts allow, the loop reads the input and writes the result in place, and
only the thin parts along the boundaries are copied.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import PAGE_BYTES, memory_bytes, too_large
from fastconv.core.dtypes import range_limits
from fastconv.core.problem import NOT_COMPILED, OVERFLOWED
from fastconv.cpu.copying.reader import BoxAxis, Interval, Reading, make_reading
from fastconv.cpu.copying.writer import Writing, writer
from fastconv.cpu.filters import flat_windows
from fastconv.cpu.filters.flat_windows import gain_of
from fastconv.cpu.filters.flat_windows.records import FlatWindows, Outputs
from fastconv.cpu.filters.flat_windows.three_by_three import sum_with_care
from fastconv.cpu.filters.grid import AxisLayout, Grid
from fastconv.cpu.runtime import (
    UNUSED,
    Operand,
    Pointer,
    Real,
    Scratch,
    advance,
    call,
    inline,
    routine,
)
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.float_state import overflowed, watch_range
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.runtime.pointer import address_of
from fastconv.cpu.runtime.record import whole_lines

SOURCE, RESULT, WEIGHTS = range(3)  # the operands of every correlation; `flat_windows` has the next
IN_PLACE_GRANULES = 8  # in narrower rows, two more parts cost more than copying the middle one
# New results keep further than this from their input's place in a page: see `empty_apart_from`.
# For an `out` that does not, copying the samples costs a 3×3 kernel less than the waiting.
ALIAS_BYTES = 256


class Loop(NamedTuple):
    address: int
    settings: Callable[
        [list[AxisLayout]], tuple
    ]  # the loop's record, for samples that lie this way
    granule: tuple[int, int]  # the fewest rows and columns that the loop computes
    roundings: int  # that one product can meet in a sum; 0 if flat windows need no correcting
    in_place: bool = True  # whether it can read the input without a copy
    is_3x3: bool = False  # the direct loop, for which `flat_windows` has a careful twin


class _Boxes(NamedTuple):
    spans: Pointer[BoxAxis]
    ndim: int
    box: Pointer[Interval]
    least_rows: int
    least_columns: int
    source: Pointer[Real]
    result: Pointer[Real]
    weights: Pointer[Real]
    fill: Pointer[Real]
    reading: Pointer[Reading]
    buffer: Pointer[Real]
    buffer_size: int
    loop: int
    buffered: Pointer[Any]
    unbuffered: Pointer[Any]
    reads_in_place: int
    may_alias: int
    write: int
    writing: Pointer[Any]
    sums: Pointer[Real]
    plane_pitch: int
    row_pitch: int
    writes_in_place: int
    result_plane_pitch: int
    result_row_pitch: int
    search: int  # for flat windows; 0 if no rule asks for that
    flat_buffered: Pointer[FlatWindows]
    flat_unbuffered: Pointer[FlatWindows]
    is_3x3: int


@inline
def _interior(span: BoxAxis, stretch: Interval, least: int) -> tuple[int, int]:
    """The outputs that can be read in place, cut so that no part of the box wastes a granule."""
    stop = stretch.first + stretch.length
    skipped = clamp(span.interior_first - stretch.first, 0, stretch.length)
    first = stretch.first - (-skipped // least) * least
    if span.interior_stop < stop:
        stop = first + (span.interior_stop - first) // least * least
    return (first, stop) if stop - first >= least else (0, 0)


@inline
def _run_part(job: Pointer[_Boxes], in_place: bool) -> int:
    """Compute the outputs in the job's `box`."""
    boxes = job[0]
    spans, box, last = boxes.spans, boxes.box, boxes.ndim - 1
    source, result, weights, kernel = boxes.source, boxes.result, boxes.weights, 0
    for a in range(boxes.ndim):
        source = advance(source, (box[a].first - spans[a].before) * spans[a].source_stride)
        result = advance(result, box[a].first * spans[a].result_stride)
        weights += box[a].first * spans[a].bank_stride
        kernel += box[a].first * spans[a].kernel_stride
    planes, rows, columns = box[last - 2].length, box[last - 1].length, box[last].length
    whole = rows >= boxes.least_rows and columns >= boxes.least_columns
    settings, flat = boxes.unbuffered, boxes.flat_unbuffered
    if not in_place:
        if not whole:  # stale bytes in the spare lanes could be subnormal, which is slow
            for i in range(boxes.buffer_size):
                boxes.buffer[i] = 0
        call(boxes.reading[0].read, boxes.reading, 0, boxes.source, boxes.fill, boxes.buffer, 0)
        source, settings, flat = boxes.buffer, boxes.buffered, boxes.flat_buffered
    direct = whole and boxes.writes_in_place != 0
    sums = result if direct else boxes.sums
    plane_pitch = boxes.result_plane_pitch if direct else boxes.plane_pitch
    pitch = boxes.result_row_pitch if direct else boxes.row_pitch
    columns *= spans[last + 1].size
    outputs = Outputs(source, sums, plane_pitch, pitch, planes, rows, columns, 0.0)
    needs_care, is_summed = boxes.search != 0 and gain_of(flat[0], kernel).matters != 0, 0
    if needs_care and boxes.is_3x3:
        is_summed = sum_with_care(flat, outputs, weights)
        if is_summed == NOT_COMPILED:
            return NOT_COMPILED
    if not is_summed:
        call(boxes.loop, settings, source, weights, sums, plane_pitch, pitch, planes, rows, columns)
    if needs_care and not is_summed:
        status = call(boxes.search, flat, kernel, outputs, 1)
        if status:
            return status
    return 0 if direct else call(boxes.write, boxes.writing, box + (last - 2), result)


@routine
def _run_box(job: Pointer[_Boxes], index: int) -> int:
    boxes = job[0]
    spans, box, last = boxes.spans, boxes.box, boxes.ndim - 1
    apart = (address_of(boxes.result) - address_of(boxes.source) + ALIAS_BYTES) & (PAGE_BYTES - 1)
    in_place = boxes.reads_in_place != 0 and not (boxes.may_alias and apart < 2 * ALIAS_BYTES)
    for a in range(last, -1, -1):
        span, first = spans[a], 0
        if span.boxes > 1:
            first = index % span.boxes * span.box
            index //= span.boxes
        box[a] = Interval(first, clamp(span.outputs - first, 0, span.box))
        if a < last - 1:
            in_place &= first >= span.interior_first and first + box[a].length <= span.interior_stop
    rows, columns = box[last - 1], box[last]
    upper, lower = _interior(spans[last - 1], rows, boxes.least_rows)
    left, right = _interior(spans[last], columns, boxes.least_columns)
    row_stop, column_stop = rows.first + rows.length, columns.first + columns.length
    if not (in_place and upper < lower and left < right):
        upper, lower, left, right = row_stop, row_stop, column_stop, column_stop

    status = 0
    watch_range()
    for part in range(5):  # above, inside, left, right, below
        top = rows.first if part == 0 else lower if part == 4 else upper
        bottom = upper if part == 0 else row_stop if part == 4 else lower
        start = left if part == 1 else right if part == 3 else columns.first
        stop = right if part == 1 else left if part == 2 else column_stop
        if top < bottom and start < stop:
            # A sliver grows back into its neighbour, whose outputs come out the same again.
            top = clamp(bottom - boxes.least_rows, rows.first, top)
            start = clamp(stop - boxes.least_columns, columns.first, start)
            box[last - 1], box[last] = Interval(top, bottom - top), Interval(start, stop - start)
            status |= _run_part(job, part == 1)
    return status | (OVERFLOWED if overflowed() else 0)


def _span(layout: AxisLayout) -> BoxAxis:
    strided, axis = layout.strided, layout.strided.axis
    interior = axis.interior()
    return BoxAxis(
        axis.size,
        axis.before,
        axis.boundary,
        axis.stride,
        axis.dilation,
        axis.outputs,
        interior.start,
        interior.stop,
        strided.source_stride,
        strided.result_stride,
        strided.weight_stride * axis.bank,
        strided.kernel_stride,
        strided.picks_fill,
        layout.box,
        -(-axis.outputs // layout.box),
        layout.phases,
        layout.halo,
        layout.pitch,
        layout.phase_pitch,
        layout.step,
    )


def span_table(grid: Grid, layouts: list[AxisLayout]) -> np.ndarray:
    depth = AxisLayout(grid.depth, grid.depth.axis.size, 1, 1)
    return np.array([_span(layout) for layout in (*layouts, depth)], np.int64)


def box_count(layouts: list[AxisLayout]) -> int:
    return math.prod(-(-layout.strided.axis.outputs // layout.box) for layout in layouts)


def make_buffer(grid: Grid, layouts: list[AxisLayout]) -> Any:
    """The `Scratch` that the reader fills."""
    buffer = Scratch(
        whole_lines(layouts[0].phases * layouts[0].phase_pitch * grid.buffer_dtype.itemsize)
    )
    if buffer.nbytes > memory_bytes() // 2:
        raise too_large("a buffer for these windows", buffer.nbytes, "method='direct' needs least")
    return buffer


def make_writing(grid: Grid, spans: np.ndarray, box: tuple[int, int, int]) -> Writing:
    problem, depth, itemsize = grid.problem, grid.depth, grid.problem.compute.itemsize
    pitch = row_pitch(box[2] * depth.axis.size, itemsize)
    sums = Scratch(box[0] * box[1] * pitch * itemsize)
    strides = grid.strided_axes[-1].result_stride, depth.result_stride, problem.result.itemsize
    contiguous, limits = grid.is_contiguous(*strides), range_limits(problem.compute, problem.result)
    return Writing(spans[-4:], sums, box[1] * pitch, pitch, contiguous, *limits, problem.clip)


def column_granule(grid: Grid, samples: int) -> int:
    """The fewest columns that hold this many samples."""
    return -(-samples // grid.depth.axis.size)


def box_job(grid: Grid, box: tuple[int, int, int], loop: Loop, seconds: float) -> Job:
    """The job that runs `loop` on boxes of (planes, rows, columns), each at least its granule."""
    problem, depth = grid.problem, grid.depth
    compute, itemsize = problem.compute, problem.compute.itemsize
    layouts = grid.layouts(box)
    bordered = len(layouts[-1].strided.axis.interior()) < grid.shape[2]
    narrow = grid.shape[2] * depth.axis.size < IN_PLACE_GRANULES * loop.granule[1]
    in_place = (
        grid.layouts_in_place(layouts) if loop.in_place and not (bordered and narrow) else None
    )
    table, buffer = span_table(grid, layouts), make_buffer(grid, layouts)
    planes, rows = grid.strided_axes[-3:-1]
    reading, fill = make_reading(problem, table, grid.buffer_dtype)
    writing = make_writing(grid, table, box)
    aligned = not (planes.result_stride % itemsize or rows.result_stride % itemsize)

    result_rows_align = problem.result == compute and not rows.result_stride % PAGE_BYTES

    buffered, search = loop.settings(layouts), 0
    flat: list[Any] = [UNUSED]
    if problem.rules and (loop.roundings or problem.rules.is_part) and grid.buffer_dtype == compute:
        search = flat_windows.search.compile(Real=compute)
        kernels = flat_windows.describe_kernels(problem, compute, loop.roundings, False)
        ways = [layouts, in_place] if in_place else [layouts]
        flat = flat_windows.describe(problem, kernels, ways, compute)
    record = _Boxes(
        spans=table,
        ndim=len(layouts),
        box=reading.box,
        least_rows=loop.granule[0],
        least_columns=column_granule(grid, loop.granule[1]),
        source=Operand(SOURCE),
        result=Operand(RESULT),
        weights=Operand(WEIGHTS),
        fill=fill,
        reading=reading,
        buffer=buffer,
        buffer_size=buffer.nbytes // itemsize,
        loop=loop.address,
        buffered=buffered,
        unbuffered=loop.settings(in_place) if in_place else buffered,
        reads_in_place=bool(in_place),
        may_alias=problem.geometry.taps == 9
        and not rows.source_stride % PAGE_BYTES
        and result_rows_align,
        write=writer(compute, problem.result),
        writing=writing,
        sums=writing.sums,
        plane_pitch=writing.plane_pitch,
        row_pitch=writing.row_pitch,
        writes_in_place=problem.result == compute and writing.contiguous and aligned,
        result_plane_pitch=planes.result_stride // itemsize,
        result_row_pitch=rows.result_stride // itemsize,
        search=search,
        flat_buffered=flat[0],
        flat_unbuffered=flat[-1],
        is_3x3=loop.is_3x3,
    )
    return Job(_run_box.compile(Real=compute), record, box_count(layouts), seconds)


def loop_job(grid: Grid, loop: Loop, seconds: float) -> Job:
    """`box_job` on the best boxes for a loop that takes one plane at a time."""
    rows, samples = loop.granule
    box = grid.choose_box((1, rows, column_granule(grid, samples)), seconds)
    return box_job(grid, box, loop, seconds)
