"""col2im: image[p] = Σ matrix[i, t], over the windows i and taps t that read sample p.

Each task owns some boxes of the image and gathers into them, so no two write the same sample. The
matrix may be the outer product of y and a kernel, which gives Aᵀ y.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.axis_pattern import folds
from fastconv.core.dtypes import FLOAT64, range_limits, real_part
from fastconv.core.geometry import Axis
from fastconv.core.matrix_shapes import MatrixClass
from fastconv.core.problem import WANTS_PRECISION
from fastconv.cpu import tuning
from fastconv.cpu.copying.reader import BoxAxis, Interval
from fastconv.cpu.copying.writer import Writing, write_box, writer
from fastconv.cpu.matrices.axes import MatrixAxis, choose_line, joined, matrix_axes, matrix_strides
from fastconv.cpu.matrices.col2im_sums import (
    BLOCK_TERMS,
    AxisRoles,
    BoxSums,
    FoundRows,
    box_samples,
    descend,
    sum_box,
)
from fastconv.cpu.matrices.nest import Nest, boxes_of, make_nest, nest_job
from fastconv.cpu.runtime import (
    Address,
    Operand,
    Pointer,
    Scratch,
    ShapeOf,
    advance,
    call,
    inline,
    routine,
    view,
)
from fastconv.cpu.runtime.float_state import has_rounded, watch_rounding
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

LONG_WINDOW = 16  # taps + 3·stride, from which a loop along each window beat one across them
CACHED_BYTES = 16 << 10  # of the matrix under a box, which each tap passes over
BOX_SAMPLES = range(256, 2048)
FEWEST_BOXES = 8
PAIRED_ENTRIES = 400  # along a line, to repay boxes of only one line
RESULT_STRIDE = BoxAxis._fields.index("result_stride")


class _Folding(NamedTuple):
    nest: Nest  # its last two axes are a box's rows and its line
    descend: Address[descend]
    summing: Pointer[BoxSums]
    counting: Pointer[BoxSums]  # the same for a matrix of ones, if the result is an average
    average: int
    exact: int
    one: Pointer[Any]
    matrix: Pointer[Any]
    factors: Pointer[Any]
    image: Pointer[Any]
    itemsize: int
    write: Address[write_box]
    writing: Pointer[Writing]
    written: Pointer[Interval]


@inline
def _fit_writing(job: _Folding) -> None:
    nest, planned = job.nest, job.writing[0]
    rows, line = nest.axes[nest.depth - 2], nest.axes[nest.depth - 1]
    view(planned.spans + 1, np.int64)[RESULT_STRIDE] = rows.sample_stride
    view(planned.spans + 2, np.int64)[RESULT_STRIDE] = line.sample_stride
    job.writing[0] = Writing(
        spans=planned.spans,
        sums=planned.sums,
        plane_pitch=planned.plane_pitch,
        row_pitch=nest.cuts[nest.depth - 1].box,
        contiguous=int(line.sample_stride == job.itemsize),
        limits=planned.limits,
        greatest=planned.greatest,
        clip=planned.clip,
    )


@routine
def _fold(settings: Pointer[_Folding], task: int) -> int:
    job, status = settings[0], 0
    nest, summing = job.nest, job.summing[0]
    first_box, stop_box = boxes_of(nest, task)
    _fit_writing(job)
    for number in range(first_box, stop_box):
        rest, corner = number, job.image
        for a in range(nest.depth - 1, -1, -1):
            box, boxes, _ = nest.cuts[a]
            first, rest = rest % boxes * box, rest // boxes
            summing.box[a] = Interval(first, clamp(nest.axes[a].axis.size - first, 0, box))
            corner = advance(corner, first * nest.axes[a].sample_stride)
        if job.exact:
            watch_rounding()
        sum_box(job.descend, job.summing, job.matrix, job.factors)
        if job.exact and has_rounded():
            return WANTS_PRECISION
        if job.average:
            sum_box(job.descend, job.counting, job.one, job.one)
            counts = job.counting[0].sums
            for i in range(box_samples(summing)):
                summing.sums[i] /= counts[i] if counts[i] > 1 else 1.0
        job.written[1], job.written[2] = summing.box[nest.depth - 2], summing.box[nest.depth - 1]
        status |= call(job.write, job.writing, job.written, corner)
    return status


def _by_windows(line: Axis) -> bool:
    """Whether the innermost loop runs along each window, and not across them."""
    is_long = line.taps > 3 and line.taps + 3 * line.stride >= LONG_WINDOW
    return is_long or line.taps > line.outputs


def _with_parts(others: list[MatrixAxis], parts: MatrixAxis) -> list[MatrixAxis]:
    """The parts of complex numbers lengthen the windows of a strided line, or else go first."""
    both = joined(others[-1], parts)
    if both and both.axis.stride > 2 and _by_windows(both.axis):
        return [*others[:-1], both]
    return [parts, *others]


def _roles(axis: Axis, is_exchanged: bool, factor: str | None) -> AxisRoles:
    """`factor` says whether the rows or the taps pick the factor, if either does."""
    rows, taps = ("taps", "rows") if is_exchanged else ("rows", "taps")
    return AxisRoles(
        reach=max(axis.before, axis.after) + 1 if folds(axis) else 0,
        entry_rows=factor != rows,
        entry_taps=factor != taps,
        factor_rows=factor == rows,
        factor_taps=factor == taps,
    )


def _largest_boxes(axes: list[Axis], window_bytes: int) -> list[int]:
    """`window_bytes` is what each tap brings into the cache, for one window."""
    *outer, rows, line = axes
    samples = math.prod(axis.size for axis in axes)
    most = min(CACHED_BYTES // window_bytes * line.stride, samples // FEWEST_BOXES)
    most = min(max(most, BOX_SAMPLES.start), BOX_SAMPLES.stop)
    return [*[1] * len(outer), min(most * rows.stride, BOX_SAMPLES.stop), most]


def _writing(sums: Pointer, result: np.dtype, clip: bool) -> Writing:
    limits, greatest = range_limits(FLOAT64, result)
    return Writing(
        spans=[BoxAxis(*[0] * len(BoxAxis._fields))._replace(size=1)] * 4,
        sums=sums,
        plane_pitch=0,
        row_pitch=0,
        contiguous=False,
        limits=limits,
        greatest=greatest,
        clip=clip,
    )


def folding(
    size_class: MatrixClass,
    order: str,
    source: np.dtype,
    source_packed: int,
    result: np.dtype,
    result_packed: int,
    *,
    average: bool = False,
    clip: bool = False,
    exact: bool = False,
    outer: bool = False,
) -> Job:
    """The job (workers, image, matrix) -> status, for arrays with these `packed_axes`.

    Both are real, or both complex. With `outer` it is (workers, image, y, weights), for contiguous
    real vectors. If it is to be `exact`, it stops with WANTS_PRECISION once a sum rounds.
    """
    geometry = size_class.geometry
    strides = matrix_strides(geometry, source_packed, source.itemsize)
    others = matrix_axes(geometry, order, result_packed, result.itemsize, strides)
    parts = None
    if source.kind == "c":
        source, result = real_part(source), real_part(result)
        parts = MatrixAxis(Axis(2, taps=2), result.itemsize, 0, source.itemsize)
        others = _with_parts(others, parts)
    line = others.pop(choose_line(others, [a.axis.size for a in others]))
    others = others or [MatrixAxis(Axis(1))]
    # As a box's two rows, the parts of complex numbers share one pass over the matrix.
    is_paired = others[0] is parts and line.axis.outputs * line.axis.taps >= PAIRED_ENTRIES
    rows = others.pop(0 if is_paired else choose_line(others, [a.axis.size for a in others]))
    ordered, by_windows, one = [*others, rows, line], _by_windows(line.axis), np.ones(1, source)
    axes = [a.axis for a in ordered]
    exchanged = [*(axis.taps > axis.outputs for axis in axes[:-1]), by_windows]
    matrix, factors, factor = Operand(1), one, None
    if outer and by_windows:
        matrix, factors, factor = Operand(2), Operand(1), "rows"
    elif outer:
        factors, factor = Operand(2), "taps"

    window_bytes = 1 if by_windows or outer else min(geometry.taps * source.itemsize, CACHE_LINE)
    work = geometry.outputs * geometry.taps + math.prod(axis.size for axis in axes)
    seconds, boxes = work * tuning.COL2IM_ENTRY_SECONDS, _largest_boxes(axes, window_bytes)
    boxes[-2] = 2 * boxes[-1] if is_paired else boxes[-2]
    nest = make_nest(
        ordered,
        boxes,
        seconds,
        shape=ShapeOf(0),
        ndim=len(geometry),
        matrix_shape=np.array([0, 0, *one.strides * 2], np.int64) if outer else ShapeOf(1),
        column_stride=0 if source_packed else strides[1],
        exchanged=exchanged,
        cuts_samples=True,
    )
    sums, totals, counts = (Scratch(FLOAT64, max(boxes)) for _ in range(3))
    roles = [_roles(*pair, factor) for pair in zip(axes, exchanged, strict=True)]
    summing = BoxSums(
        axes=nest.axes,
        cuts=nest.cuts,
        roles=roles,
        depth=nest.depth,
        block_terms=sys.maxsize if size_class.most_readers <= BLOCK_TERMS else BLOCK_TERMS,
        box=Scratch(Interval, nest.depth),
        rows=Scratch(FoundRows),
        terms=Scratch(int),
        has_totals=Scratch(int),
        sums=sums,
        totals=totals,
    )
    ones = [AxisRoles(role.reach) for role in roles]
    record = _Folding(
        nest=nest,
        descend=descend.compile(Source=source),
        summing=summing,
        counting=summing._replace(roles=ones, block_terms=sys.maxsize, sums=counts)
        if average
        else summing,
        average=average,
        exact=exact,
        one=one,
        matrix=matrix,
        factors=factors,
        image=Operand(0),
        itemsize=result.itemsize,
        write=writer(FLOAT64, result),
        writing=_writing(sums, result, clip),
        written=[Interval(0, 1)] * 3,
    )
    return nest_job(_fold.compile(Real=FLOAT64, Result=np.dtype(np.uint8)), record, seconds)
