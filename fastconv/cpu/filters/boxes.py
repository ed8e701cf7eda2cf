"""Runs a method's loop over every box of outputs: reader → loop → flat windows → writer.

Where the dtypes and layouts allow, the loop reads the input and writes the result in place, and
only the thin parts along the boundaries are copied.
"""

from typing import Any, NamedTuple

from fastconv.core.arrays import PAGE_BYTES
from fastconv.core.problem import NOT_COMPILED, OVERFLOWED, WANTS_PRECISION
from fastconv.cpu import tuning
from fastconv.cpu.copying.reader import BoxAxis, Interval, Reading, make_reading, read_box
from fastconv.cpu.copying.writer import Writing, write_box, writer
from fastconv.cpu.filters import flat_windows, gaps
from fastconv.cpu.filters.box import RESULT, SOURCE, WEIGHTS, Box, Loop, sum_box
from fastconv.cpu.filters.box_axes import (
    Sizing,
    box_count,
    fit,
    make_buffer,
    make_sizing,
    make_writing,
)
from fastconv.cpu.filters.flat_windows.probes import gain_of, search
from fastconv.cpu.filters.flat_windows.records import FlatWindows
from fastconv.cpu.filters.flat_windows.three_by_three import sum_with_care
from fastconv.cpu.filters.gaps import NO_GAPS, Gaps, sum_present
from fastconv.cpu.filters.grid import Grid
from fastconv.cpu.runtime import (
    UNUSED,
    Address,
    Operand,
    Pointer,
    Real,
    advance,
    call,
    inline,
    itemsize,
    routine,
)
from fastconv.cpu.runtime.float_state import overflowed, watch_range
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

IN_PLACE_GRANULES = 8  # in narrower rows, two more parts cost more than copying the middle one
CROWDED_LINES = 16  # rows that lie whole pages apart share a set of L1; more are better copied


class _BoxJob(NamedTuple):
    sizing: Sizing  # first, so that `fit` serves every dtype
    box: Pointer[Interval]  # the outputs in hand, along each axis
    source: Pointer[Real]
    result: Pointer[Real]
    weights: Pointer[Real]
    fill: Pointer[Real]
    reading: Pointer[Reading]
    buffer: Pointer[Real]
    buffer_bytes: int  # of a sample
    sums_bytes: int
    reads_in_place: int
    rows_at_once: int
    loop: Address[sum_box]
    settings: Pointer[Any]
    search: Address[search]  # 0 if no rule asks for that
    flat_windows: Pointer[FlatWindows]
    sum_present: Address[sum_present]  # 0 unless NaN is left out
    gaps: Pointer[Gaps]
    is_3x3: int
    resum_share: float  # for each output, the products that may go on summing windows again
    write: Address[write_box]
    writing: Pointer[Writing]
    writes_in_place: int


@inline
def _interior(axis: BoxAxis, outputs: Interval) -> tuple[int, int]:
    """The outputs that can be read in place, cut so that no part of the box wastes a granule."""
    stop, least = outputs.first + outputs.length, axis.granule
    skipped = clamp(axis.interior_first - outputs.first, 0, outputs.length)
    first = outputs.first - (-skipped // least) * least
    if axis.interior_stop < stop:
        stop = first + (axis.interior_stop - first) // least * least
    return (first, stop) if stop - first >= least else (0, 0)


@inline
def _clear_buffer(job: _BoxJob) -> None:
    """As far as the loop reads it: stale bytes in spare lanes could be subnormal, which is slow."""
    axes, last = job.sizing.own, job.sizing.axes - 2
    size = axes[last - 1].pitch
    for a in range(last):
        axis = axes[a]
        length = clamp(job.box[a].length, axis.granule, job.box[a].length + axis.granule)
        size += (length + axis.halo - 1) * axis.pitch + (axis.phases - 1) * axis.phase_pitch
    for i in range(size * job.buffer_bytes // itemsize(job.buffer)):
        job.buffer[i] = 0


@inline
def _sum(job: _BoxJob, box: Box, weights: Pointer, kernel: int) -> int:
    """Fill in the box's sums, with its flat windows corrected. Returns a status."""
    if job.sum_present:
        status = call(job.sum_present, job.gaps, box, weights, kernel)
        if status != NO_GAPS:
            return status
    needs_care = bool(job.search) and gain_of(job.flat_windows[0], kernel).matters != 0
    if needs_care and job.buffer_bytes < itemsize(weights):
        return WANTS_PRECISION  # 8-bit samples, under weights so large that flat windows may err
    if needs_care and job.is_3x3:
        is_summed = sum_with_care(job.flat_windows, box, weights)
        if is_summed:
            return is_summed & NOT_COMPILED
    call(job.loop, job.settings, box, weights)
    if not needs_care:
        return 0
    budget = job.resum_share * box.planes * box.rows * box.columns + flat_windows.LEAST_BUDGET
    return call(job.search, job.flat_windows, kernel, box, 0.0, budget)


@inline
def _run_part(job: _BoxJob, in_place: bool) -> int:
    """Compute the outputs in the job's `box`."""
    axes, part, last = job.sizing.own, job.box, job.sizing.axes - 2
    source, result, weights, kernel = job.source, job.result, job.weights, 0
    for a in range(last + 1):
        source = advance(source, (part[a].first - axes[a].before) * axes[a].source_stride)
        result = advance(result, part[a].first * axes[a].result_stride)
        weights += part[a].first * axes[a].bank_stride
        kernel += part[a].first * axes[a].kernel_stride
    planes, rows, nbytes = axes[last - 2], axes[last - 1], job.buffer_bytes
    is_whole = part[last - 1].length >= rows.granule and part[last].length >= axes[last].granule
    if not in_place:
        if not is_whole:
            _clear_buffer(job)
        read_box(job.reading, 0, job.source, job.fill, job.buffer, 0)
    writing, is_direct = job.writing[0], is_whole and job.writes_in_place != 0
    box = Box(
        samples=source if in_place else job.buffer,
        sample_plane=planes.source_stride // nbytes if in_place else planes.pitch,
        sample_row=rows.source_stride // nbytes if in_place else rows.pitch,
        sums=result if is_direct else writing.sums,
        sums_plane=planes.result_stride // job.sums_bytes if is_direct else writing.plane_pitch,
        sums_row=rows.result_stride // job.sums_bytes if is_direct else writing.row_pitch,
        planes=part[last - 2].length,
        rows=part[last - 1].length,
        columns=part[last].length * axes[last + 1].size,
    )
    status = _sum(job, box, weights, kernel)
    if status or is_direct:
        return status
    return call(job.write, job.writing, part + (last - 2), result)


@routine
def _run_box(settings: Pointer[_BoxJob], index: int) -> int:
    job = settings[0]
    axes, box, last = job.sizing.own, job.box, job.sizing.axes - 2
    across = axes[last]
    is_narrow = across.outputs < IN_PLACE_GRANULES * across.granule
    has_borders = across.interior_stop - across.interior_first < across.outputs
    pitch = axes[last - 1].source_stride | PAGE_BYTES
    is_crowded = job.rows_at_once * (pitch & -pitch) > CROWDED_LINES * PAGE_BYTES
    in_place = job.reads_in_place != 0 and not ((is_narrow and has_borders) or is_crowded)
    for a in range(last, -1, -1):
        axis, first = axes[a], 0
        if axis.boxes > 1:
            first = index % axis.boxes * axis.box
            index //= axis.boxes
        box[a] = Interval(first, clamp(axis.outputs - first, 0, axis.box))
        if a < last - 1:
            in_place &= first >= axis.interior_first and first + box[a].length <= axis.interior_stop
    rows, columns = box[last - 1], box[last]
    upper, lower = _interior(axes[last - 1], rows)
    left, right = _interior(across, columns)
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
            top = clamp(bottom - axes[last - 1].granule, rows.first, top)
            start = clamp(stop - across.granule, columns.first, start)
            box[last - 1], box[last] = Interval(top, bottom - top), Interval(start, stop - start)
            status |= _run_part(job, part == 1)
    return status | (OVERFLOWED if overflowed() else 0)


def column_granule(grid: Grid, samples: int) -> int:
    """The fewest columns that hold this many samples."""
    return -(-samples // grid.depth.axis.size)


def box_job(grid: Grid, loop: Loop, seconds: float, box: tuple[int, int, int] | None = None) -> Job:
    """The job that runs `loop` on boxes of (planes, rows, columns), each at least its granule."""
    problem, compute, sums = grid.problem, grid.problem.compute, grid.sums_dtype
    granule = loop.granule[0], column_granule(grid, loop.granule[1])
    box = box or grid.choose_box((1, *granule), seconds)
    layouts = grid.layouts(box)
    sizing = make_sizing(grid, layouts, granule)
    reading, fill = make_reading(problem, sizing.own, len(layouts), grid.buffer_dtype)
    writing = make_writing(grid, sizing.own_last, box)
    is_aligned = not any(d.result_stride % sums.itemsize for d in grid.strided_axes[-3:-1])
    has_flat_windows = problem.rules is not None and (
        loop.roundings or (problem.rules.is_part and grid.buffer_dtype == compute)
    )
    settings = loop.settings(layouts)
    record = _BoxJob(
        sizing=sizing,
        box=reading.box,
        source=Operand(SOURCE),
        result=Operand(RESULT),
        weights=Operand(WEIGHTS),
        fill=fill,
        reading=reading,
        buffer=make_buffer(grid, layouts),
        buffer_bytes=grid.buffer_dtype.itemsize,
        sums_bytes=sums.itemsize,
        reads_in_place=loop.in_place
        and grid.layouts_in_place(layouts) is not None
        and all(layout.strided.axis.taps == 1 for layout in layouts[:-3]),
        rows_at_once=loop.rows_at_once,
        loop=loop.address,
        settings=settings,
        search=search.compile(Real=compute) if has_flat_windows else 0,
        flat_windows=flat_windows.describe(
            problem, layouts, compute, loop.roundings, always=loop.varies_order
        )
        if has_flat_windows
        else UNUSED,
        sum_present=sum_present.compile(Real=compute) if problem.omits_nan else 0,
        gaps=gaps.describe(problem, layouts, loop, settings) if problem.omits_nan else UNUSED,
        is_3x3=loop.is_3x3,
        # Past that, summing the whole call in float64 is quicker, if it is not that already.
        resum_share=seconds / grid.outputs / tuning.RESUM_SECONDS if compute.itemsize < 8 else 1e30,
        write=writer(sums, problem.result),
        writing=writing,
        writes_in_place=problem.result == sums and writing.contiguous and is_aligned,
    )
    return Job(_run_box.compile(Real=compute), record, box_count(layouts), seconds, fit.compile())
