"""Fits a layer's boxes to the arrays of a call, and copies them to and from buffers.

The division into boxes is planned for the largest arrays of a class. Each call reads the true
sizes and strides, and lays out smaller boxes in the same memory. Layout, padding and dilation all
end here: a loop finds its samples at three pitches, and leaves its outputs likewise. Where an array
already has the layout that the loop needs, the pitches are those of the array itself.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.core.layer import Layer
from fastconv.core.workers import available_cpus
from fastconv.cpu.copying.reader import Interval
from fastconv.cpu.copying.rectangles import Run
from fastconv.cpu.copying.strided import copy_strided
from fastconv.cpu.layers.tasks import Division, TiledAxis
from fastconv.cpu.runtime import (
    UNUSED,
    Address,
    Pointer,
    Real,
    Routine,
    Scratch,
    ShapeOf,
    call,
    inline,
    itemsize,
    routine,
)
from fastconv.cpu.runtime.indices import clamp, source_index, steps_below
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of, splat, store

DEPTH, ROWS, COLUMNS, IMAGES, CHANNELS = range(5)
FAR = 1 << 30  # further than any box reaches
SOURCE, RESULT = range(2)  # the first operands of every job


class AxisPlan(NamedTuple):
    """A `TiledAxis` without its sizes, and the most phases and parts that it has."""

    first_array_axis: int
    stop_array_axis: int
    taps: int
    before: int
    window_step: int  # the layer's own stride
    tile: int
    step: int
    stride: int
    spacing: int
    phases: int
    parts: int
    grain: int  # fewer parts must be a multiple of this, to keep the threads equally busy


class AxisCut(NamedTuple):
    outputs: int
    phases: int
    tiles: int
    parts: int


class CopiedAxis(NamedTuple):
    size: int
    stride: int  # in the array
    step: int  # between the elements that a box holds, in the array's indices
    pitch: int  # between them where the loop finds them: in the buffer, or in the array


class LayerBox(NamedTuple):
    """A box's samples or outputs. Each interval is a first position and a count of steps."""

    image: int  # -1 ends a list
    depth: Interval
    rows: Interval
    columns: Interval


class ShiftedCopy(NamedTuple):
    """One of a box's copies in the buffer, shifted in the array along each axis."""

    depth: int = 0
    rows: int = 0
    columns: int = 0
    offset: int = 0  # in the buffer


class Transfer(NamedTuple):
    """Between the input and its buffer, or between the result and its buffer, the stage."""

    shape: Pointer[int]
    axes: Pointer[CopiedAxis]  # by DEPTH, ROWS, COLUMNS, IMAGES and CHANNELS
    boxes: Pointer[LayerBox]  # of the task in hand
    is_reading: int
    boundary: int
    pixel_pitch: int  # 0 if the loop uses the array itself
    channel_pitch: int
    buffer: Pointer[Real]
    buffer_size: int
    copies: Pointer[ShiftedCopy]
    copy_count: int
    phase_pitch: int  # if not 0, `copy` interleaves the phases of each row, which lie so far apart
    copy: Address[copy_strided]
    runs: Pointer[Run]


class WindowEntry(NamedTuple):
    """A place in a window. Each call turns it into a pair: its offset, and `tag`."""

    depth: int = 0
    row: int = 0
    column: int = 0
    channel: int = 0
    offset: int = 0  # to add
    tag: int = 0


class TileEdges(NamedTuple):
    height: int  # how many outputs exist, from its first on
    width: int
    top: int  # which of its samples may be read
    bottom: int
    left: int
    right: int


class LayerBoxes(NamedTuple):
    plans: Pointer[AxisPlan]
    cuts: Pointer[AxisCut]  # the IMAGES have all boxes as their tiles, and the sets as their parts
    ndim: int
    shares: int
    set_grain: int
    most_boxes: int  # in a set
    most_tiles: int
    most_samples: int
    stage_has_halo: int  # the outputs lie at the same pitches as the samples
    reading: Pointer[Transfer]
    writing: Pointer[Transfer]
    window: Pointer[WindowEntry]
    window_size: int
    offsets: Pointer[int]  # the pair for each entry of the window
    sources: Pointer[int]  # for each tile of the task in hand, from `list_tiles`
    targets: Pointer[int]
    edges: Pointer[TileEdges]  # left out for tiles of one output


@inline
def _ceil(count: int, divisor: int) -> int:
    return count if divisor == 1 else (count + divisor - 1) // divisor


@inline
def _measure(shape: Pointer, ndim: int, first: int, stop: int, nbytes: int) -> tuple[int, int]:
    """The size and the stride of some neighbouring axes of an array, taken as one."""
    size, stride = 1, 0
    while first < stop:
        size, stride, first = size * shape[first], shape[ndim + first] // nbytes, first + 1
    return size, stride


@inline
def _longest(plan: AxisPlan, cut: AxisCut) -> tuple[int, int]:
    """The tiles and the samples of the longest box along an axis."""
    tiles = _ceil(cut.tiles, cut.parts)
    return tiles, (tiles * plan.tile - 1) * plan.stride + plan.taps


@inline
def _join_parts(b: LayerBoxes, a: int) -> None:
    """Smaller arrays need fewer parts along this axis to keep within the planned memory."""
    plan, cut, tiles, samples = b.plans[a], b.cuts[a], b.most_tiles, b.most_samples
    for other in range(3):
        if other != a:
            other_tiles, other_samples = _longest(b.plans[other], b.cuts[other])
            tiles, samples = tiles // other_tiles, samples // other_samples
    room = clamp(((samples - plan.taps) // plan.stride + 1) // plan.tile, 1, tiles)
    parts = _ceil(_ceil(cut.tiles, room), plan.grain) * plan.grain
    b.cuts[a] = AxisCut(cut.outputs, cut.phases, cut.tiles, clamp(parts, 1, cut.parts))


@inline
def _lay_out(b: LayerBoxes, t: Transfer) -> None:
    pitch, nbytes = t.pixel_pitch, itemsize(t.buffer)
    for a in range(COLUMNS, -1, -1):
        plan = b.plans[a]
        size, stride = _measure(
            t.shape, b.ndim, plan.first_array_axis, plan.stop_array_axis, nbytes
        )
        step = plan.step if t.is_reading else plan.spacing
        t.axes[a] = CopiedAxis(size, stride, step, pitch if pitch else step * stride)
        tiles, samples = _longest(plan, b.cuts[a])
        pitch *= samples if t.is_reading or b.stage_has_halo else tiles * plan.tile
    images, channels = t.shape[b.ndim] // nbytes, t.shape[b.ndim + 1] // nbytes
    t.axes[IMAGES] = CopiedAxis(t.shape[0], images, 1, pitch if pitch else images)
    t.axes[CHANNELS] = CopiedAxis(t.shape[1], channels, 1, t.channel_pitch if pitch else channels)


@routine
def fit_boxes(boxes: Pointer[LayerBoxes]) -> int:
    """Lay the boxes out for the arrays of this call, and return the number of tasks."""
    b = boxes[0]
    result = b.writing[0].shape
    for a in range(3):
        plan = b.plans[a]
        outputs, _ = _measure(result, b.ndim, plan.first_array_axis, plan.stop_array_axis, 1)
        if not outputs:
            return 0
        tiles = _ceil(outputs, plan.spacing * plan.tile)
        b.cuts[a] = AxisCut(
            outputs, clamp(plan.phases, 1, outputs), tiles, clamp(plan.parts, 1, tiles)
        )
    count = result[0]
    for a in range(COLUMNS, -1, -1):
        if b.cuts[a].parts > b.plans[a].grain:
            _join_parts(b, a)
        count *= b.cuts[a].phases * b.cuts[a].parts
    sets = clamp(_ceil(_ceil(count, b.most_boxes), b.set_grain) * b.set_grain, 1, count)
    b.cuts[IMAGES] = AxisCut(result[0], 1, count, sets)
    for side in range(2):
        _lay_out(b, b.writing[0] if side else b.reading[0])
    axes = b.reading[0].axes
    depth, row, column = axes[DEPTH].pitch, axes[ROWS].pitch, axes[COLUMNS].pitch
    channel, i = axes[CHANNELS].pitch, 0
    while i < b.window_size:
        entry = b.window[i]
        place = entry.depth * depth + entry.row * row + entry.column * column
        b.offsets[2 * i] = place + entry.channel * channel + entry.offset
        b.offsets[2 * i + 1], i = entry.tag, i + 1
    return sets * b.shares


@inline
def own_share(b: LayerBoxes, index: int, count: int) -> tuple[int, int]:
    """The first and the stop of the pieces of the channels, out of `count`, for a task."""
    share = index // b.cuts[IMAGES].parts
    return count * share // b.shares, count * (share + 1) // b.shares


@inline
def _locate(plan: AxisPlan, cut: AxisCut, number: int) -> tuple[int, Interval, Interval]:
    """The box's number on the outer axes, and its samples and outputs along this one."""
    phase, first, stop = 0, 0, cut.tiles
    if cut.parts > 1:
        number, part = number // cut.parts, number % cut.parts
        first, stop = cut.tiles * part // cut.parts, cut.tiles * (part + 1) // cut.parts
    if cut.phases > 1:
        number, phase = number // cut.phases, number % cut.phases
    output = phase + first * plan.tile * plan.spacing
    outputs = steps_below(cut.outputs - output, plan.spacing, (stop - first) * plan.tile)
    start = (phase * plan.window_step + first * plan.tile * plan.stride * plan.step) - plan.before
    samples = Interval(start, (outputs - 1) * plan.stride + plan.taps)
    return number, samples, Interval(output, outputs)


@routine
def list_boxes(boxes: Pointer[LayerBoxes], index: int) -> int:
    """Fill in the boxes of a task, and return their number. A short phase may have none."""
    b, count = boxes[0], 0
    samples, outputs, total = b.reading[0].boxes, b.writing[0].boxes, b.cuts[IMAGES]
    own = index % total.parts
    for number in range(total.tiles * own // total.parts, total.tiles * (own + 1) // total.parts):
        row, x, columns = _locate(b.plans[COLUMNS], b.cuts[COLUMNS], number)
        plane, y, rows = _locate(b.plans[ROWS], b.cuts[ROWS], row)
        image, z, depth = _locate(b.plans[DEPTH], b.cuts[DEPTH], plane)
        samples[count], outputs[count] = (
            LayerBox(image, z, y, x),
            LayerBox(image, depth, rows, columns),
        )
        count += depth.length * rows.length * columns.length > 0
    none = Interval(0, 0)
    samples[count] = outputs[count] = LayerBox(-1, none, none, none)
    return count


@inline
def _inside(axis: CopiedAxis, start: int, length: int) -> tuple[int, int]:
    """The first and the stop of the steps that lie in the array."""
    return steps_below(-start, axis.step, length), steps_below(axis.size - start, axis.step, length)


@inline
def corner_of(t: Transfer, number: int) -> int:
    """Where the loop finds the first element of one of the task's boxes."""
    box, axes = t.boxes[number], t.axes
    if t.pixel_pitch:
        return number * axes[IMAGES].pitch
    plane = box.image * axes[IMAGES].stride + box.depth.first * axes[DEPTH].stride
    return plane + box.rows.first * axes[ROWS].stride + box.columns.first * axes[COLUMNS].stride


@inline
def clear_buffer(b: LayerBoxes, count: int) -> None:
    """Write the padding for `count` boxes. Copies of any channels then leave it as it is."""
    t, i = b.reading[0], 0
    unused = b.most_samples * t.pixel_pitch - count * t.axes[IMAGES].pitch
    while i < t.buffer_size - unused:
        store(t.buffer + i, splat(t.buffer, 0))
        i += lanes(t.buffer)


@routine
def list_tiles(boxes: Pointer[LayerBoxes], index: int, whole: int) -> int:
    """Fill in where each tile of a task reads and writes, and return their number.

    Along the axis `whole`, if it is ROWS or COLUMNS, a box is listed as one tile.
    """
    b, count, is_padded = boxes[0], 0, False
    reading, writing, listed = b.reading[0], b.writing[0], list_boxes(boxes, index)
    rows, columns, into = b.plans[ROWS], b.plans[COLUMNS], writing.axes
    tall, wide = FAR if whole == ROWS else rows.tile, FAR if whole == COLUMNS else columns.tile
    plane_pitch = b.plans[DEPTH].stride * reading.axes[DEPTH].pitch
    row_pitch, pitch = reading.axes[ROWS].pitch, reading.axes[COLUMNS].pitch
    output_pitch = into[COLUMNS].pitch
    for number in range(listed):
        samples, outputs = reading.boxes[number], writing.boxes[number]
        front, back = _inside(reading.axes[DEPTH], samples.depth.first, samples.depth.length)
        up, down = _inside(reading.axes[ROWS], samples.rows.first, samples.rows.length)
        begin, end = _inside(reading.axes[COLUMNS], samples.columns.first, samples.columns.length)
        height, width = outputs.rows.length, outputs.columns.length
        if reading.pixel_pitch:
            held = samples.depth.length * samples.rows.length * samples.columns.length
            is_padded |= (back - front) * (down - up) * (end - begin) < held
            is_padded |= height % rows.tile + width % columns.tile > 0
            up, down, begin, end = 0, FAR, 0, FAR
        source, target = corner_of(reading, number), corner_of(writing, number)
        for _ in range(outputs.depth.length):
            top = 0
            while top < height:
                i, left, line = top * rows.stride, 0, target + top * into[ROWS].pitch
                while left < width:
                    j = left * columns.stride
                    b.sources[count] = source + i * row_pitch + j * pitch
                    b.targets[count] = line + left * output_pitch
                    if tall * wide > 1:
                        b.edges[count] = TileEdges(
                            height=height - top,
                            width=width - left,
                            top=up - i,
                            bottom=down - i,
                            left=begin - j,
                            right=end - j,
                        )
                    count, left = count + 1, left + wide
                top += tall
            source, target = source + plane_pitch, target + into[DEPTH].pitch
    if is_padded:
        clear_buffer(b, listed)
    return count


@inline
def _next_run(axis: CopiedAxis, start: int, length: int, i: int, boundary: int) -> tuple[int, int]:
    """The array's index for step i of a box, or -1 for zeros, and how many steps go on from it."""
    position = start + i * axis.step
    if position >= 0 and position < axis.size:
        return position, steps_below(axis.size - position, axis.step, length - i)
    if boundary != FILL:
        return source_index(position, axis.size, boundary), 1
    return -1, steps_below(-position, axis.step, length - i) if position < 0 else length - i


@inline
def _copy_plane(
    t: Transfer, y: Interval, x: Interval, array: Pointer, buffer: Pointer, channels: Run
) -> None:
    rows, columns, nbytes, i = t.axes[ROWS], t.axes[COLUMNS], itemsize(array), 0
    down, across = rows.step * rows.stride, columns.step * columns.stride
    while i < y.length:
        (row, height), j = _next_run(rows, y.first, y.length, i, t.boundary), 0
        while row >= 0 and j < x.length:
            column, width = _next_run(columns, x.first, x.length, j, t.boundary)
            outer = array + (row * rows.stride + column * columns.stride)
            inner = buffer + (i * rows.pitch + j * columns.pitch)
            t.runs[2], j = channels, j + width
            if column >= 0 and t.is_reading:
                t.runs[0] = Run(height, down * nbytes, rows.pitch)
                t.runs[1] = Run(width, across * nbytes, columns.pitch)
                call(t.copy, outer, inner, t.runs)
            elif column >= 0:
                t.runs[0] = Run(height, rows.pitch * nbytes, down)
                t.runs[1] = Run(width, columns.pitch * nbytes, across)
                if t.phase_pitch:
                    t.runs[1] = Run(
                        clamp(columns.step * width, 1, columns.size - column),
                        t.phase_pitch * nbytes,
                        1,
                    )
                call(t.copy, inner, outer, t.runs)
        i += height


@routine
def copy_boxes(
    transfer: Pointer[Transfer], array: Pointer[Real], buffer: Pointer[Real], count: int, step: int
) -> int:
    """Copy `count` channels of the task's boxes. In the array they are every `step`-th one."""
    t, nbytes = transfer[0], itemsize(array)
    depth, images, stride = t.axes[DEPTH], t.axes[IMAGES], step * t.axes[CHANNELS].stride
    reads, writes = (
        Run(count, stride * nbytes, t.channel_pitch),
        Run(count, t.channel_pitch * nbytes, stride),
    )
    listed = t.boxes
    while listed[0].image >= 0:
        box, number = listed[0], 0
        while number < t.copy_count:
            shift, d = t.copies[number], 0
            y = Interval(box.rows.first + shift.rows, box.rows.length)
            x = Interval(box.columns.first + shift.columns, box.columns.length)
            while d < box.depth.length:
                position = box.depth.first + shift.depth + d * depth.step
                plane = source_index(position, depth.size, t.boundary)
                if plane >= 0:
                    outer = array + (box.image * images.stride + plane * depth.stride)
                    inner = buffer + (shift.offset + d * depth.pitch)
                    _copy_plane(t, y, x, outer, inner, reads if t.is_reading else writes)
                d += 1
            number += 1
        listed, buffer = listed + 1, buffer + images.pitch
    return 0


class BufferPlan(NamedTuple):
    """How a loop wants the samples or the outputs of its boxes laid out."""

    pixel_pitch: int  # 0 for the array itself
    size: int  # in elements
    channel_pitch: int = 1
    copies: Sequence[ShiftedCopy] = (ShiftedCopy(),)
    phase_pitch: int = 0
    copy: Routine = copy_strided


def _transfer(layer: Layer, division: Division, operand: int, plan: BufferPlan) -> Transfer:
    is_copied, dtype = plan.pixel_pitch > 0, layer.dtype
    return Transfer(
        shape=ShapeOf(operand),
        axes=Scratch(CopiedAxis, CHANNELS + 1),
        boxes=Scratch(LayerBox, division.boxes + 1),
        is_reading=operand == SOURCE,
        boundary=layer.geometry[0].boundary if operand == SOURCE else FILL,
        pixel_pitch=plan.pixel_pitch,
        channel_pitch=plan.channel_pitch,
        buffer=Scratch(dtype, plan.size + lanes_of(dtype)),
        buffer_size=plan.size,
        copies=np.array(plan.copies, np.int64),
        copy_count=len(plan.copies),
        phase_pitch=plan.phase_pitch,
        copy=plan.copy.compile(Real=dtype) if is_copied else 0,
        runs=Scratch(Run, 3),
    )


def _axis_plan(tiled: TiledAxis, parts: int, grain: int) -> AxisPlan:
    return AxisPlan(
        first_array_axis=tiled.array_axes.start,
        stop_array_axis=tiled.array_axes.stop,
        taps=tiled.axis.taps,
        before=tiled.axis.before,
        window_step=tiled.axis.stride,
        tile=tiled.tile,
        step=tiled.step,
        stride=tiled.stride,
        spacing=tiled.spacing,
        phases=tiled.phases,
        parts=parts,
        grain=grain,
    )


def describe_boxes(
    layer: Layer,
    division: Division,
    shares: int,
    samples: BufferPlan,
    outputs: BufferPlan,
    window: Any,
    flattened: bool = False,
) -> LayerBoxes:
    """`window` has a `WindowEntry` in each row."""
    cpus, tiles = available_cpus(), 0 if flattened else division.tiles

    # Flattened planes lie in an array only for the parts that were planned.
    keeps_parts = division.sets <= cpus or (
        flattened and not samples.pixel_pitch * outputs.pixel_pitch
    )
    plans, needed = [], cpus
    for axis, parts in zip(division.axes, division.parts, strict=True):
        grain = math.gcd(parts, needed)
        plans.append(_axis_plan(axis, parts, parts if keeps_parts else grain))
        needed //= grain
    return LayerBoxes(
        plans=np.array(plans, np.int64),
        cuts=Scratch(AxisCut, IMAGES + 1),
        ndim=2 + len(layer.geometry),
        shares=shares,
        set_grain=division.sets if keeps_parts else math.gcd(division.sets, cpus),
        most_boxes=division.boxes,
        most_tiles=division.tiles,
        most_samples=division.samples,
        stage_has_halo=flattened,
        reading=_transfer(layer, division, SOURCE, samples),
        writing=_transfer(layer, division, RESULT, outputs),
        window=np.array(window, np.int64) if len(window) else UNUSED,
        window_size=len(window),
        offsets=Scratch(int, 2 * len(window)),
        sources=Scratch(int, tiles),
        targets=Scratch(int, tiles),
        edges=Scratch(TileEdges, tiles),
    )


def stage_for(division: Division, pitch: int) -> BufferPlan:
    return BufferPlan(
        pitch, pitch * division.tiles * math.prod(axis.tile for axis in division.axes)
    )


@routine
def _fit_first_field(record: Pointer[Pointer[LayerBoxes]]) -> int:
    return fit_boxes(record[0])


def layer_job(layer: Layer, task: Routine, record: Any, count: int, seconds: float) -> Job:
    """A job for a whole class of layers, whose record starts with a pointer to its boxes."""
    assert record[0] is record.boxes
    fit = _fit_first_field.compile(Real=layer.dtype)
    return Job(task.compile(Real=layer.dtype), record, count, seconds, fit)
