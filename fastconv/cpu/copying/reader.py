"""Copies the samples under a box of outputs into a buffer of the compute dtype.

Boundaries, strides, layout, byte order and casts all end here, so the loops see none of them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.problem import Problem
from fastconv.cpu.copying.rectangles import Run, copy_rectangles
from fastconv.cpu.runtime import Address, Pointer, Scratch, advance, call, inline, routine
from fastconv.cpu.runtime.indices import stretch

MANY_CHANNELS = 8  # are copied pixel by pixel, and fewer channel by channel


class BoxAxis(NamedTuple):
    """One axis of a correlation, how it is cut into boxes, and how those lie in the buffer."""

    size: int
    before: int
    after: int
    extent: int
    boundary: int
    stride: int
    dilation: int
    outputs: int
    interior_first: int
    interior_stop: int
    source_stride: int
    result_stride: int
    bank_stride: int
    kernel_stride: int
    fill_step: int
    box: int
    boxes: int
    granule: int  # the fewest outputs that the loop computes
    phases: int
    halo: int
    pitch: int
    phase_pitch: int
    step: int
    first_array_axis: int
    array_axes: int  # that make up this one; 0 if it is the same in every call


class Interval(NamedTuple):
    """A box's outputs along one axis."""

    first: int
    length: int


class Reading(NamedTuple):
    spans: Pointer[BoxAxis]  # followed by the depth's
    ndim: int
    box: Pointer[Interval]
    runs: Pointer[Run]  # the one in hand along each axis, and room for three more
    buffer_bytes: int  # of a sample
    copy: Address[copy_rectangles]
    copy_fill: Address[copy_rectangles]


@inline
def _copy(reading: Reading, source: Pointer, buffer: Pointer, outside: int) -> None:
    """The samples of the runs in hand, or the fill value in their place."""
    runs, depth = reading.runs + (reading.ndim - 3), reading.spans[reading.ndim]
    planes, rows, columns, channel = runs[0], runs[1], runs[2], depth.source_stride
    if outside:
        planes, rows = Run(planes.length, 0, planes.pitch), Run(rows.length, 0, rows.pitch)
        columns = Run(columns.length, 0, columns.pitch)
        channel = depth.fill_step * reading.buffer_bytes
    outer, channels = Run(depth.size, channel, 1), depth.size
    if channels > 1 and (columns.step == channels * channel or columns.length == 1):
        outer, columns = Run(1, 0, 0), Run(columns.length * channels, channel, 1)
    elif channels >= MANY_CHANNELS:
        outer, planes, rows, columns = planes, rows, columns, outer
    runs[3], runs[4], runs[5] = planes, rows, columns
    left = outer.length
    while left:
        call(reading.copy_fill if outside else reading.copy, source, buffer, runs + 3)
        buffer = advance(buffer, outer.pitch * reading.buffer_bytes)
        source, left = advance(source, outer.step), left - 1


@routine
def read_box(
    job: Pointer[Reading],
    axis: int,
    source: Pointer[Any],
    fill: Pointer[Any],
    buffer: Pointer[Any],
    outside: int,
) -> int:
    """Cut one axis into runs of evenly spaced samples, and read the axes inside it for each.

    The last three axes' runs are copied together. Before those, a run is one sample.
    """
    reading, phase = job[0], 0
    span, outputs = reading.spans[axis], reading.box[axis]
    together = axis >= reading.ndim - 3 and not span.fill_step
    while phase < span.phases:
        start, i = outputs.first * span.stride - span.before + phase * span.dilation, 0
        while i < outputs.length + span.halo:
            most = outputs.length + span.halo - i if together else 1
            position = start + i * span.step
            index, move, length = stretch(position, span.step, most, span.size, span.boundary)
            reading.runs[axis] = Run(length, move * span.source_stride, span.pitch)
            samples, beyond = advance(source, index * span.source_stride), outside | (index < 0)
            value = advance(fill, index * span.fill_step * reading.buffer_bytes)
            place = (i * span.pitch + phase * span.phase_pitch) * reading.buffer_bytes
            if axis + 1 < reading.ndim:
                read_box(job, axis + 1, samples, value, advance(buffer, place), beyond)
            else:
                _copy(reading, value if beyond else samples, advance(buffer, place), beyond)
            i += length
        phase += 1
    return 0


def make_reading(
    problem: Problem, axes: Any, ndim: int, dtype: np.dtype
) -> tuple[Reading, np.ndarray]:
    """The settings and the fill value for `read_box`, to fill a buffer of `dtype`."""
    # Zero has the same bits in every dtype, which spares compiling a second copy for it.
    fill, fill_dtype = np.zeros(2), problem.source
    if any(problem.fill):
        with np.errstate(all="ignore"):
            fill, fill_dtype = np.array(problem.fill, dtype), dtype
    reading = Reading(
        spans=axes,
        ndim=ndim,
        box=Scratch(Interval, ndim),
        runs=Scratch(Run, ndim + 3),
        buffer_bytes=dtype.itemsize,
        copy=copy_rectangles.compile(Source=problem.source, Real=dtype),
        copy_fill=copy_rectangles.compile(Source=fill_dtype, Real=dtype),
    )
    return reading, fill
