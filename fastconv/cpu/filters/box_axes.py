"""The table that tells the reader, the writer and a job's tasks about each axis and its boxes.

A job that serves a class of sizes fits its copy of the table to the arrays of each call.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import memory_bytes, too_large
from fastconv.core.dtypes import range_limits
from fastconv.cpu.copying.reader import BoxAxis
from fastconv.cpu.copying.writer import Writing
from fastconv.cpu.filters.box import RESULT, SOURCE
from fastconv.cpu.filters.grid import AxisLayout, Grid
from fastconv.cpu.runtime import Pointer, Scratch, ShapeOf, inline, routine
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.indices import clamp


def _box_axis(layout: AxisLayout, granule: int) -> BoxAxis:
    strided, axis = layout.strided, layout.strided.axis
    interior = axis.interior()
    return BoxAxis(
        size=axis.size,
        before=axis.before,
        after=axis.after,
        extent=axis.extent,
        boundary=axis.boundary,
        stride=axis.stride,
        dilation=axis.dilation,
        outputs=axis.outputs,
        interior_first=interior.start,
        interior_stop=interior.stop,
        source_stride=strided.source_stride,
        result_stride=strided.result_stride,
        bank_stride=strided.weight_stride * axis.bank,
        kernel_stride=strided.kernel_stride,
        fill_step=strided.picks_fill,
        box=layout.box,
        boxes=-(-axis.outputs // layout.box),
        granule=granule,
        phases=layout.phases,
        halo=layout.halo,
        pitch=layout.pitch,
        phase_pitch=layout.phase_pitch,
        step=layout.step,
        first_array_axis=strided.array_axes.start,
        array_axes=len(strided.array_axes),
    )


def axis_table(grid: Grid, layouts: list[AxisLayout], granule: tuple = (1, 1)) -> np.ndarray:
    """A row for each axis, and then one for the depth. `granule` is the rows' and the columns'."""
    granules = *[1] * (len(layouts) - 2), *granule, 1
    depth = AxisLayout(grid.depth, grid.depth.axis.size, 1, 1)
    return np.array(list(map(_box_axis, (*layouts, depth), granules)), np.int64)


@inline
def fitted(planned: BoxAxis, source: Pointer, result: Pointer, ndim: int) -> BoxAxis:
    """The axis in arrays of these shapes and strides. Its boxes are no larger, and no more."""
    if not planned.array_axes:
        return planned
    size, last = 1, planned.first_array_axis + planned.array_axes - 1
    for number in range(planned.first_array_axis, last + 1):
        size *= source[number]
    beyond_first = size + planned.before - planned.extent
    outputs, box = (beyond_first + planned.after) // planned.stride + 1, planned.box
    if size != planned.size:  # equal boxes again
        even = -(-outputs // -(-outputs // box))
        box = clamp(-(-even // planned.granule) * planned.granule, 1, box)
    first = clamp(planned.interior_first, 0, outputs)
    return BoxAxis(
        size=size,
        before=planned.before,
        after=planned.after,
        extent=planned.extent,
        boundary=planned.boundary,
        stride=planned.stride,
        dilation=planned.dilation,
        outputs=outputs,
        interior_first=first,
        interior_stop=clamp(beyond_first // planned.stride + 1, first, outputs),
        source_stride=source[ndim + last],
        result_stride=result[ndim + last],
        bank_stride=planned.bank_stride,
        kernel_stride=planned.kernel_stride,
        fill_step=planned.fill_step,
        box=box,
        boxes=-(-outputs // box),
        granule=planned.granule,
        phases=planned.phases,
        halo=planned.halo,
        pitch=planned.pitch,
        phase_pitch=planned.phase_pitch,
        step=planned.step,
        first_array_axis=planned.first_array_axis,
        array_axes=planned.array_axes,
    )


class Sizing(NamedTuple):
    """Fits a thread's own table of axes to a call's arrays. A job's record opens with it."""

    planned: Pointer[BoxAxis]
    own: Pointer[BoxAxis]
    own_last: Pointer[BoxAxis]  # the last four again, for the writer
    axes: int
    source: Pointer[int]
    result: Pointer[int]
    ndim: int
    spare_tasks: int  # besides one for each box


def make_sizing(grid: Grid, layouts: list[AxisLayout], granule: tuple = (1, 1)) -> Sizing:
    table, array_axes = axis_table(grid, layouts, granule), grid.problem.array_axes
    return Sizing(
        planned=table,
        own=Scratch(BoxAxis, len(table)),
        own_last=Scratch(BoxAxis, 4),
        axes=len(table),
        source=ShapeOf(SOURCE),
        result=ShapeOf(RESULT),
        ndim=len(array_axes) - array_axes.count(None),
        spare_tasks=0,
    )


@routine
def fit(sizing: Pointer[Sizing]) -> int:
    """Returns the number of tasks."""
    s, boxes = sizing[0], 1
    for a in range(s.axes):
        s.own[a] = axis = fitted(s.planned[a], s.source, s.result, s.ndim)
        boxes *= axis.boxes
        if a >= s.axes - 4:
            s.own_last[a - s.axes + 4] = axis
    return boxes + s.spare_tasks


def box_count(layouts: list[AxisLayout]) -> int:
    return math.prod(-(-layout.strided.axis.outputs // layout.box) for layout in layouts)


def make_buffer(grid: Grid, layouts: list[AxisLayout]) -> Any:
    """The `Scratch` that the reader fills."""
    buffer = Scratch(grid.buffer_dtype, layouts[0].phases * layouts[0].phase_pitch)
    if buffer.nbytes > memory_bytes() // 2:
        raise too_large("a buffer for these windows", buffer.nbytes, "method='direct' needs least")
    return buffer


def make_writing(grid: Grid, last_axes: Any, box: tuple[int, int, int]) -> Writing:
    """`last_axes` are the table's last four rows."""
    problem, depth, dtype = grid.problem, grid.depth, grid.sums_dtype
    pitch = row_pitch(box[2] * depth.axis.size, dtype.itemsize)
    strides = grid.strided_axes[-1].result_stride, depth.result_stride, problem.result.itemsize
    limits, greatest = range_limits(dtype, problem.result)
    return Writing(
        spans=last_axes,
        sums=Scratch(dtype, box[0] * box[1] * pitch),
        plane_pitch=box[1] * pitch,
        row_pitch=pitch,
        contiguous=grid.is_contiguous(*strides),
        limits=limits,
        greatest=greatest,
        clip=problem.clip,
    )
