"""A nest of loops, one for each axis, cut into boxes that tasks share.

It is planned for a class of shapes. At each call, `_fit` gives it the true sizes and strides.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.axis_pattern import AxisPattern
from fastconv.cpu import tuning
from fastconv.cpu.matrices.axes import MatrixAxis
from fastconv.cpu.runtime import Pointer, Scratch, inline, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import SECONDS_PER_THREAD, Job

FEWEST_TASKS = 32  # in a job that is long enough
PREFETCH_BYTES = 2048  # ahead of the writes; up to twice as fast once the matrix outgrows L2


class NestAxis(NamedTuple):
    axis: AxisPattern
    sample_stride: int
    row_stride: int
    tap_stride: int


class NestCut(NamedTuple):
    """How the boxes divide one axis."""

    box: int
    boxes: int
    inner_boxes: int  # in the loops inside it


class _PlannedAxis(NamedTuple):
    size: int
    taps: int
    before: int
    after: int
    boundary: int
    stride: int
    dilation: int
    number: int
    scale: int
    sample_stride: int
    tap_stride: int
    is_exchanged: int
    place: int  # in the nest


class Nest(NamedTuple):
    axes: Pointer[NestAxis]  # from the outermost loop in
    cuts: Pointer[NestCut]
    depth: int
    share: Pointer[int]  # the boxes of a task
    planned: Pointer[_PlannedAxis]  # from the input's last axis back
    largest_boxes: Pointer[int]  # for each axis, together with those inside it
    cuts_samples: int  # and not outputs
    shape: Pointer[int]  # the input's sizes, and then its strides
    ndim: int
    matrix_shape: Pointer[int]
    column_stride: int  # that the tap strides assume, if a call's can differ
    threads_a_row: float  # that the work keeps busy
    most_tasks: int


@inline
def _sized(axis: _PlannedAxis, size: int) -> AxisPattern:
    within = size + axis.before - (axis.taps - 1) * axis.dilation - 1
    taps, outputs = axis.taps, (within + axis.after) // axis.stride + 1
    first = clamp(-(-axis.before // axis.stride), 0, outputs)
    stop = clamp(within // axis.stride + 1, first, outputs)
    stride, dilation = axis.stride, axis.dilation
    if axis.is_exchanged:
        taps, outputs, stride, dilation = outputs, taps, dilation, stride
    return AxisPattern(
        size=size,
        taps=taps,
        before=axis.before,
        boundary=axis.boundary,
        stride=stride,
        dilation=dilation,
        outputs=outputs,
        interior_first=first,
        interior_stop=stop,
    )


@routine
def _fit(settings: Pointer[Nest]) -> int:
    nest, rows = settings[0], 1
    for a in range(nest.depth):
        planned = nest.planned[a]
        size, sample_stride, tap_stride = planned.size, planned.sample_stride, planned.tap_stride
        if planned.number >= 0:
            size = nest.shape[planned.number] * planned.scale
            if planned.scale == 1:
                sample_stride = nest.shape[nest.ndim + planned.number]
            if nest.column_stride:
                tap_stride = tap_stride // nest.column_stride * nest.matrix_shape[3]
        axis, row_stride = _sized(planned, size), rows * nest.matrix_shape[2]
        rows *= axis.taps if planned.is_exchanged else axis.outputs
        if planned.is_exchanged:
            row_stride, tap_stride = tap_stride, row_stride
        nest.axes[planned.place] = NestAxis(axis, sample_stride, row_stride, tap_stride)

    total = held = 1
    for a in range(nest.depth):
        place = nest.depth - 1 - a
        axis = nest.axes[place].axis
        length = axis.size if nest.cuts_samples else axis.outputs
        boxes = -(-length // clamp(nest.largest_boxes[place] // held, 1, length))
        box = -(-length // boxes)
        nest.cuts[place] = NestCut(box, boxes, total)
        total, held = total * boxes, held * box
    # A shape at the small end of its class may be too little work for a second thread.
    threads = clamp(int(rows * nest.threads_a_row), 1, nest.most_tasks)
    nest.share[0] = share = -(-total // clamp(threads * threads, 1, nest.most_tasks))
    return -(-total // share)


@inline
def boxes_of(nest: Nest, task: int) -> tuple[int, int]:
    """The numbers of a task's first box, and of the one after its last."""
    share, total = nest.share[0], nest.cuts[0].boxes * nest.cuts[0].inner_boxes
    return task * share, clamp((task + 1) * share, 0, total)


def task_count(seconds: float) -> int:
    return max(FEWEST_TASKS, int(seconds / tuning.MATRIX_TASK_SECONDS))


def make_nest(
    axes: Sequence[MatrixAxis],
    largest_boxes: Sequence[int],
    seconds: float,
    *,
    shape: Any,
    ndim: int,
    matrix_shape: Any,
    column_stride: int = 0,
    exchanged: Sequence[bool] = (),
    cuts_samples: bool = False,
) -> Nest:
    """Along the axes that are `exchanged`, taps and outputs take each other's place."""
    exchanged = exchanged or [False] * len(axes)
    planned = [
        _PlannedAxis(
            size=a.axis.size,
            taps=a.axis.taps,
            before=a.axis.before,
            after=a.axis.after,
            boundary=a.axis.boundary,
            stride=a.axis.stride,
            dilation=a.axis.dilation,
            number=a.number,
            scale=a.scale,
            sample_stride=a.sample_stride,
            tap_stride=a.tap_stride,
            is_exchanged=exchanged[place],
            place=place,
        )
        for place, a in enumerate(axes)
    ]
    boxes = held = 1
    for axis, is_exchanged, most in reversed(
        list(zip(axes, exchanged, largest_boxes, strict=True))
    ):
        outputs = axis.axis.taps if is_exchanged else axis.axis.outputs
        length = (axis.axis.size if cuts_samples else outputs) or 1
        box = min(length, most // held or 1)
        boxes, held = boxes * -(-length // box), held * box
    return Nest(
        axes=Scratch(NestAxis, len(axes)),
        cuts=Scratch(NestCut, len(axes)),
        depth=len(axes),
        share=Scratch(int),
        planned=sorted(planned, key=lambda axis: -axis.number),
        largest_boxes=np.array(largest_boxes, np.int64),
        cuts_samples=cuts_samples,
        shape=shape,
        ndim=ndim,
        matrix_shape=matrix_shape,
        column_stride=column_stride,
        threads_a_row=seconds / SECONDS_PER_THREAD / math.prod(a.axis.outputs for a in axes),
        most_tasks=min(task_count(seconds), boxes, 1 << 31),
    )


def nest_job(task: Any, record: Any, seconds: float) -> Job:
    """For a record whose first field is its `nest`, so that one `_fit` serves all of them."""
    assert record[0] is record.nest
    return Job(task, record, record.nest.most_tasks, seconds, _fit.compile())
