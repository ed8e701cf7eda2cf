"""Correlation on a GPU, all but the inner loop, which each method supplies.

Y[o, i, j] = Σ X[o + p, i + a, j + b]·K[p, a, b], where o and p stand for any number of outer axes.
For each pass over some of the taps, a block of threads copies the samples that its tile needs to
shared memory, already extended and converted. The method adds them into each thread's run of sums.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core import boundary
from fastconv.core.arrays import contiguous_strides
from fastconv.core.dtypes import range_limits
from fastconv.core.problem import NOT_A_NUMBER, OUT_OF_RANGE, Problem, Runner
from fastconv.core.strided_axes import UNIT, StridedAxis
from fastconv.cuda.filters import flat_windows
from fastconv.cuda.filters.tiling import (
    GpuTiling,
    ThreadBlock,
    TileSide,
    arrange,
    choose_tiling,
)
from fastconv.cuda.language import lang
from fastconv.cuda.runtime.arrays import DeviceArray, Queue
from fastconv.cuda.runtime.launch import INLINE_BYTES, GpuKernel, Inline, Launch

LAYOUTS = 8  # of the weights, kept for each problem
STATUS = np.dtype(np.int32)
OPERATIONS = 3e13  # a second, by an H100's data sheet; only the methods' order depends on it

source_index = lang.adopt(boundary.source_index)


class GpuInnerAxis(NamedTuple):
    """What the kernel learns of the rows or the columns at run time."""

    size: int
    outputs: int
    tiles: int
    taps: int
    before: int
    source_step: int
    result_step: int


class GpuOuterAxis(NamedTuple):
    size: int
    outputs: int
    taps: int
    before: int
    stride: int
    dilation: int
    boundary: int
    source_step: int
    result_step: int
    tap_weight_step: int
    bank_weight_step: int
    picks_fill: int


class GpuFilterJob(NamedTuple):
    rows: GpuInnerAxis
    columns: GpuInnerAxis
    outer: tuple[GpuOuterAxis, ...]
    outer_outputs: int
    outer_taps: int
    weights: int  # how many there are
    greatest: Any  # of an integer result; it may lie between two floats
    limits: tuple  # the least and the greatest sum that fits
    fills: tuple


def _staging(tiling: GpuTiling) -> Callable:
    rows, columns, pitch, vector = tiling.rows, tiling.columns, tiling.pitch, tiling.vector
    height, elements, threads = rows.samples, tiling.elements, tiling.block.threads
    wide, depth, turns = tiling.wide, columns.depth, -(-elements // (threads * vector))

    @lang.inline
    def stage(
        tile: Any,
        plane: Any,
        present: bool,
        job: GpuFilterJob,
        top: int,
        left: int,
        taps: int,
        fill: Any,
    ) -> int:
        """Copy the samples from (top, left) on, a vector a thread. Returns the first one's slot."""
        row_step, step = job.rows.source_step, 1 if wide else job.columns.source_step
        corner = lang.at(plane, top * row_step + left * step)
        first = lang.misalignment(corner) if wide else 0
        down, across = rows.spacing * row_step, columns.spacing * step
        width = (columns.outputs - 1) * columns.output_step + (taps - 1) * columns.tap_step + 1
        rows_inside = job.rows.size if present else 0
        starts_inside = max(0, job.columns.size - (vector - 1) * columns.spacing)
        inside = (
            (top >= 0)
            & (top + (height - 1) * rows.spacing < rows_inside)
            & (left >= (vector - 1) * columns.spacing)
            & (left + (width - 1) * columns.spacing < starts_inside)
        )
        mine = lang.thread_index() * vector
        if inside:
            for turn in range(turns):
                slot = mine + turn * threads * vector
                r, c = lang.divide_small(slot + vector - 1 - first, pitch)  # of its last sample
                if r < height and c < width + vector - 1:
                    origin = lang.at(corner, r * down + (c - vector + 1) * across)
                    lang.start_copy(lang.at(tile, slot), origin, across, vector, wide)
        while not inside and mine < elements:
            r, c = lang.divide_small(mine + vector - 1 - first, pitch)
            row, column = top + r * rows.spacing, left + (c - vector + 1) * columns.spacing
            if r < height and c < width + vector - 1:
                if lang.within(row, rows_inside) and lang.within(column, starts_inside):
                    origin = lang.at(plane, row * row_step + column * step)
                    lang.start_copy(lang.at(tile, mine), origin, across, vector, wide)
                else:
                    row = source_index(row, job.rows.size, rows.boundary) if present else -1
                    for i in range(vector):
                        sample, part = divmod(column + i * columns.spacing, depth)
                        sample = source_index(sample, job.columns.size // depth, columns.boundary)
                        origin = lang.at(plane, row * row_step + (sample * depth + part) * step)
                        if row < 0 or sample < 0:
                            tile[mine + i] = fill
                        else:
                            lang.start_copy(lang.at(tile, mine + i), origin, 0, 1, False)
            mine += threads * vector
        lang.await_copies()
        return first

    return stage


def _locating(tiling: GpuTiling) -> Callable:
    axes = tiling.outer_axes

    @lang.inline
    def locate(job: GpuFilterJob, output: int, tap: int) -> tuple:
        """Where one output and one tap of the outer axes lie in each array."""
        source, result, weight, fill, present = 0, 0, 0, job.fills[0], True
        for number in range(axes):
            axis = job.outer[number]
            output, i = lang.divide(output, axis.outputs) if number < axes - 1 else (0, output)
            tap, t = lang.divide(tap, axis.taps) if number < axes - 1 else (0, tap)
            position = i * axis.stride + t * axis.dilation - axis.before
            sample = source_index(position, axis.size, axis.boundary)
            present &= sample >= 0
            source += sample * axis.source_step
            result += i * axis.result_step
            weight += t * axis.tap_weight_step + i * axis.bank_weight_step
            if axis.picks_fill and (t if axis.taps > 1 else i):
                fill = job.fills[1]
        return source, result, weight, fill, present

    return locate


def _writing(run: int, kind: str) -> Callable:
    @lang.inline
    def write_floats(
        result: Any, step: int, sums: Any, count: int, job: GpuFilterJob, status: Any
    ) -> None:
        lang.store_run(result, step, sums, count)

    @lang.inline
    def write_integers(
        result: Any, step: int, sums: Any, count: int, job: GpuFilterJob, status: Any
    ) -> None:
        (low, high), misfit, not_a_number = job.limits, False, False
        for i in range(run):
            value = lang.nearest(lang.pick(sums, i))
            if i < count:
                if value > high:
                    lang.write(result, job.greatest)
                else:
                    lang.write(result, value if value > low else low)
                misfit |= (value < low) | (value > high)
                not_a_number |= value != value
            result = lang.at(result, step)
        if misfit:
            status[0] = OUT_OF_RANGE
        if not_a_number:
            status[1] = NOT_A_NUMBER

    return write_integers if kind in "iu" else write_floats


def define(
    method: str, tiling: GpuTiling, result_kind: str, search: flat_windows.GpuFlatSearch | None
) -> Callable:
    """`method` names a module whose `adding(tiling)` adds one pass's taps into a run."""
    add = importlib.import_module(method).adding(tiling)
    block, rows, columns = tiling.block, tiling.rows, tiling.columns
    stage, locate, write = _staging(tiling), _locating(tiling), _writing(block.run, result_kind)
    run, lanes, segments, in_line = block.run, block.lanes, block.segments or 1, block.segments > 0
    elements, pitch, carries = tiling.elements, tiling.pitch, tiling.carries
    row_stride, column_stride = rows.stride, columns.stride
    has_outer, outer_taps = tiling.outer_axes > 0, tiling.outer_taps
    one_pass, run_step = tiling.one_pass, tiling.run_step
    searches, parts = search is not None, search.parts if search else 1
    find_flats: Any = search and flat_windows.finding_flats(tiling, search)
    replace_flats: Any = search and flat_windows.replacing_flats(tiling, search, locate)

    def correlate(
        weights: Any, source: Any, result: Any, status: Any, first_block: int, job: GpuFilterJob
    ) -> None:
        tile_row, tile_column = lang.divide(first_block + lang.block_index(), job.columns.tiles)
        outer, tile_row = lang.divide(tile_row, job.rows.tiles) if has_outer else (0, tile_row)
        first_row, first_column = tile_row * rows.outputs, tile_column * columns.outputs
        group, j = lang.divide_small(lang.thread_index(), lanes)
        i, segment = lang.divide_small(group, segments)
        i, j = (i, j + segment * lanes * run) if in_line else (i * run, j)
        mine = i * rows.output_step * pitch + j * columns.output_step

        tile = lang.shared_memory(weights, elements)
        sums, totals, written = lang.zeros(weights, run), lang.zeros(weights, run), 0
        flats, levels = (1 << run) - 1, sums
        column_taps = columns.all_taps if columns.all_taps else job.columns.taps
        for turn in range(job.outer_taps if outer_taps else 1):
            # A real part takes the samples' real parts last, so that theirs are the levels kept.
            is_reversed = parts > 1 and 2 * outer < job.outer_outputs
            outer_tap = job.outer_taps - 1 - turn if is_reversed else turn
            read, written, weight, fill, present = locate(job, outer, outer_tap)
            for a in range(0, rows.all_taps, rows.taps):
                for b in range(0, column_taps, columns.taps):
                    height = min(rows.taps, rows.all_taps - a)
                    width = min(columns.taps, column_taps - b)
                    top = first_row * row_stride + a * rows.dilation - job.rows.before
                    left = first_column * column_stride + b * columns.dilation - job.columns.before
                    first = stage(tile, lang.at(source, read), present, job, top, left, width, fill)
                    lang.barrier()
                    tap = weight + a * rows.weight_step + b * columns.weight_step
                    corner = lang.at(tile, first + mine)
                    if searches:
                        if a == b == 0 and (turn == 0 or turn * parts == job.outer_taps):
                            levels = lang.load_run(corner, run_step, run)
                        flats = find_flats(flats, levels, corner, height, width)
                    sums = add(sums, corner, lang.at(weights, tap), height, width)
                    if carries:
                        totals, sums = lang.carry(totals, sums)
                    if not one_pass:
                        lang.barrier()

        sums = totals if carries else sums
        if searches and flats:
            sums = replace_flats(sums, flats, corner, levels, weights, job, outer)
        row, column = first_row + i, first_column + j
        if row < job.rows.outputs and column < job.columns.outputs:
            written += row * job.rows.result_step + column * job.columns.result_step
            step = lanes * job.columns.result_step if in_line else job.rows.result_step
            left_in_row = (job.columns.outputs - column + lanes - 1) // lanes
            count = left_in_row if in_line else job.rows.outputs - row
            write(lang.at(result, written), step, sums, count, job, status)

    return correlate


def _inner_axis(strided: StridedAxis, side: TileSide) -> GpuInnerAxis:
    axis = strided.axis
    return GpuInnerAxis(
        size=axis.size,
        outputs=axis.outputs,
        tiles=-(-axis.outputs // side.outputs),
        taps=axis.taps,
        before=axis.before,
        source_step=strided.source_stride,
        result_step=strided.result_stride,
    )


def _outer_axis(strided: StridedAxis) -> GpuOuterAxis:
    axis = strided.axis
    return GpuOuterAxis(
        **{name: getattr(axis, name) for name in GpuOuterAxis._fields if hasattr(axis, name)},
        source_step=strided.source_stride,
        result_step=strided.result_stride,
        tap_weight_step=0 if axis.bank else strided.weight_stride,
        bank_weight_step=strided.weight_stride if axis.bank else 0,
        picks_fill=int(strided.picks_fill),
    )


def supports(problem: Problem) -> bool:
    return not (problem.factored or problem.skip_zeros)


def seconds(problem: Problem, operations_per_tap: float) -> float:
    return problem.geometry.outputs * problem.geometry.taps * operations_per_tap / OPERATIONS


def _launch(
    problem: Problem, method: str, largest: ThreadBlock, nbytes: int, strides: tuple | None
) -> Launch:
    """For the caller's weights on the GPU, with these strides, or else for packed ones."""
    compute, shape = problem.compute, problem.geometry.kernel_shape
    count = nbytes // compute.itemsize
    parts = 1 if problem.fill_axis is None else problem.geometry[problem.fill_axis].taps
    weights: np.dtype | Inline = compute
    if strides is None:
        weights = Inline.holding(compute, count) if nbytes <= INLINE_BYTES else compute
        steps = contiguous_strides(shape, 1)
        search = (
            flat_windows.GpuFlatSearch(compute, parts, judged=True)
            if count > math.prod(shape)
            else None
        )
    else:  # a real kernel lacks the axis of a complex input's parts
        steps = (*(stride // compute.itemsize for stride in strides), 0)
        search = flat_windows.GpuFlatSearch(compute, parts, judged=False)
    arrangement = arrange(problem, steps)
    tiling, outer = choose_tiling(problem, arrangement, largest), arrangement.outer
    result = problem.result.newbyteorder("=")
    limits, (greatest,) = range_limits(compute, result)
    job = GpuFilterJob(
        rows=_inner_axis(arrangement.rows, tiling.rows),
        columns=_inner_axis(arrangement.columns, tiling.columns),
        outer=tuple(map(_outer_axis, outer or [UNIT])),
        outer_outputs=math.prod(strided.axis.outputs for strided in outer),
        outer_taps=math.prod(strided.axis.taps for strided in outer),
        weights=math.prod(shape),
        greatest=np.uint64(greatest),
        limits=tuple(limits),
        fills=(compute.type(problem.fill[0]), compute.type(problem.fill[-1])),
    )
    blocks = job.rows.tiles * job.columns.tiles * job.outer_outputs
    operands = weights, problem.source, result, STATUS
    kernel = GpuKernel(
        define, (method, tiling, result.kind, search), operands, tiling.block.threads
    )
    return Launch(kernel, job, blocks)


def tiled_runner(problem: Problem, method: str, largest: ThreadBlock) -> Runner:
    """Runs on a queue, in place of a count of workers. The weights are bytes, or on the GPU.

    Unless `in_place`, they are in C order, and any verdicts of `flat_windows.judge` follow them.
    """
    find_launch = functools.lru_cache(LAYOUTS)(functools.partial(_launch, problem, method, largest))
    rounds = problem.result.kind in "iu"

    def run(
        queue: Queue, source: DeviceArray, result: DeviceArray, weights: Any, in_place: bool = False
    ) -> int:
        status = queue.zeros((2,), STATUS) if rounds else result  # never touched, for floats
        nbytes = len(weights) if type(weights) is bytes else weights.nbytes
        launch = find_launch(nbytes, weights.strides if in_place else None)
        queue.launch(launch, weights, source, result, status)
        if not rounds or (problem.clip and problem.exact):
            return 0
        misfit, not_a_number = queue.download(status).tolist()
        return not_a_number or (0 if problem.clip else misfit)

    return Runner(run)
