"""col2im: image[p] = Σ matrix[i, t], over the windows i and taps t that read sample p.

Each task owns some boxes of the image and gathers into them, so no two write the same sample. The
matrix may be the outer product of y and a kernel, which gives Aᵀ y.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.axis_pattern import exchanged, folds, most_readers, sweep_of
from fastconv.core.dtypes import FLOAT64, range_limits, real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.cpu.copying.reader import BoxAxis, Interval
from fastconv.cpu.copying.writer import Writing, writer
from fastconv.cpu.matrices.axes import (
    UNIT,
    Strand,
    choose_line,
    even_share,
    joined,
    strands,
    units_per_task,
)
from fastconv.cpu.matrices.col2im_sums import RUN_TERMS, Level, Rows, Summing, descend, sum_box
from fastconv.cpu.runtime import Operand, Pointer, Scratch, advance, call, routine
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

LONG_WINDOW = 16  # taps + 3·stride, from which a loop along each window beat one across them
CACHED_BYTES = 16 << 10  # of the matrix under a box, which each tap passes over
BOX_SAMPLES = range(256, 2048)
FEWEST_BOXES = 8
SECONDS_PER_ENTRY = 6e-10


class _Side(NamedTuple):
    """How the boxes divide one axis of the image."""

    size: int
    box: int
    boxes: int
    stride: int


class _Folding(NamedTuple):
    summing: Pointer[Summing]
    counting: Pointer[Summing]  # the same for a matrix of ones, if the result is an average
    average: int
    one: Pointer[Any]
    matrix: Pointer[Any]
    factors: Pointer[Any]
    image: Pointer[Any]
    sides: Pointer[_Side]
    boxes: int
    boxes_per_task: int
    write: int
    writing: Pointer[Writing]
    written: Pointer[Interval]


@routine
def _fold(settings: Pointer[_Folding], task: int) -> int:
    job, status = settings[0], 0
    summing, first_box = job.summing[0], task * job.boxes_per_task
    for number in range(first_box, clamp(first_box + job.boxes_per_task, 0, job.boxes)):
        rest, corner = number, job.image
        for level in range(summing.depth - 1, -1, -1):
            size, box, boxes, stride = job.sides[level]
            first, rest = rest % boxes * box, rest // boxes
            summing.box[level] = Interval(first, clamp(size - first, 0, box))
            corner = advance(corner, first * stride)
        rows, line = summing.box[summing.depth - 2], summing.box[summing.depth - 1]
        sum_box(job.summing, job.matrix, job.factors)
        if job.average:
            sum_box(job.counting, job.one, job.one)
            counts = job.counting[0].sums
            for i in range(rows.length * summing.pitch):
                summing.sums[i] /= counts[i] if counts[i] > 1 else 1.0
        job.written[1], job.written[2] = rows, line
        status |= call(job.write, job.writing, job.written, corner)
    return status


def _by_windows(line: Axis) -> bool:
    """Whether the innermost loop runs along each window, and not across them."""
    is_long = line.taps > 3 and line.taps + 3 * line.stride >= LONG_WINDOW
    return is_long or line.taps > line.outputs


def _with_parts(others: list[Strand], parts: Strand) -> list[Strand]:
    """The parts of complex numbers lengthen the windows of a strided line, or else go first."""
    both = joined(others[-1], parts)
    if both and both.axis.stride > 2 and _by_windows(both.axis):
        return [*others[:-1], both]
    return [parts, *others]


def _level(strand: Strand, turned: bool, factor: str | None) -> Level:
    """`factor` says which of the two strides belongs to the factors, if one does."""
    axis, _, row_stride, tap_stride = strand
    reach = max(axis.before, axis.after) + 1 if folds(axis) else 0
    factors = row_stride * (factor == "rows"), tap_stride * (factor == "taps")
    entries = row_stride - factors[0], tap_stride - factors[1]
    if turned:
        axis, entries, factors = exchanged(axis), entries[::-1], factors[::-1]
    return Level(sweep_of(axis), reach, *entries, *factors)


def _sides(ordered: list[Strand], window_bytes: int) -> list[_Side]:
    """`window_bytes` is what each tap brings into the cache, for one window."""
    *outer, rows, line = (strand.axis for strand in ordered)
    samples = math.prod(strand.axis.size for strand in ordered)
    most = min(CACHED_BYTES // window_bytes * line.stride, samples // FEWEST_BOXES)
    most = min(max(most, BOX_SAMPLES.start), BOX_SAMPLES.stop)
    width = even_share(line.size, most)
    height = even_share(rows.size, min(most * rows.stride, BOX_SAMPLES.stop) // width)
    return [
        _Side(strand.axis.size, box, -(-strand.axis.size // box), strand.sample_stride)
        for strand, box in zip(ordered, [*[1] * len(outer), height, width], strict=True)
    ]


def _writing(rows: _Side, line: _Side, sums: Pointer, result: np.dtype, clip: bool) -> Writing:
    unit = BoxAxis(*[0] * len(BoxAxis._fields))._replace(size=1)
    spans = [unit, *(unit._replace(result_stride=side.stride) for side in (rows, line)), unit]
    contiguous = int(line.stride == result.itemsize)
    return Writing(spans, sums, 0, line.box, contiguous, *range_limits(FLOAT64, result), int(clip))


def folding(
    geometry: Geometry,
    order: str,
    average: bool,
    clip: bool,
    source: np.dtype,
    source_strides: tuple[int, ...],
    result: np.dtype,
    result_strides: tuple[int, ...],
    outer: bool = False,
) -> Job:
    """The job (workers, image, matrix) -> status. Both are real, or both complex.

    With `outer` it is (workers, image, y, weights), for real vectors with the `source_strides`.
    """
    others = strands(geometry, order, result_strides, source_strides)
    if source.kind == "c":
        source, result = real_part(source), real_part(result)
        others = _with_parts(others, Strand(Axis(2, taps=2), result.itemsize, 0, source.itemsize))
    line = others.pop(choose_line(others, [s.axis.size for s in others]))
    rows = others.pop(choose_line(others, [s.axis.size for s in others])) if others else UNIT
    ordered, by_windows, one = [*others, rows, line], _by_windows(line.axis), np.ones(1, source)
    matrix, factors, factor = Operand(1), one, None
    if outer and by_windows:
        matrix, factors, factor = Operand(2), Operand(1), "rows"
    elif outer:
        factors, factor = Operand(2), "taps"
    levels = [_level(s, s.axis.taps > s.axis.outputs, factor) for s in ordered[:-1]]
    levels.append(_level(line, by_windows, factor))

    window_bytes = 1 if by_windows or outer else min(geometry.taps * source.itemsize, CACHE_LINE)
    sides = _sides(ordered, window_bytes)
    boxes, samples = math.prod(side.boxes for side in sides), sides[-2].box * sides[-1].box
    seconds = (geometry.outputs * geometry.taps + boxes * samples) * SECONDS_PER_ENTRY
    share, is_short = (
        units_per_task(boxes, seconds),
        math.prod(map(most_readers, geometry)) <= RUN_TERMS,
    )
    sums, totals, counts = (Scratch(8 * samples) for _ in range(3))
    summing = Summing(
        levels,
        len(levels),
        descend.compile(Source=source),
        sys.maxsize if is_short else RUN_TERMS,
        sides[-1].box,
        [Interval(0, 0)] * len(levels),
        Rows(0, 0, 0, 0),
        Scratch(8),
        Scratch(8),
        sums,
        totals,
    )
    ones = [Level(level.axis, level.reach) for level in levels]
    record = _Folding(
        summing,
        summing._replace(levels=ones, run_terms=sys.maxsize, sums=counts) if average else summing,
        int(average),
        one,
        matrix,
        factors,
        Operand(0),
        sides,
        boxes,
        share,
        writer(FLOAT64, result),
        _writing(sides[-2], sides[-1], sums, result, clip),
        [Interval(0, 1)] * 3,
    )
    task = _fold.compile(Real=FLOAT64, Result=np.dtype(np.uint8))
    return Job(task, record, -(-boxes // share), seconds)
