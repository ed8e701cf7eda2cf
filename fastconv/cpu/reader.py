"""Copies the samples under a box of outputs into a buffer of the compute dtype.

Boundaries, strides, layout, byte order and casts all end here, so the loops see none of them.
"""

from typing import Annotated, Any, NamedTuple

from fastconv.core import boundary
from fastconv.cpu.native import Pointer, Real, advance, inline, itemsize, routine
from fastconv.cpu.simd import lanes, load_as, splat, store

Pair = tuple[int, int]  # for rows, then columns
Source = Annotated[Any, "Source"]
source_index = inline(boundary.source_index)
BAND = 64  # samples of a strided copy


class Span(NamedTuple):
    """One axis of a `Grid`, with its `Window`."""

    size: int
    before: int
    boundary: int
    stride: int
    dilation: int
    outputs: int
    interior_first: int
    interior_stop: int
    source_stride: int
    result_stride: int
    bank_stride: int
    fill_step: int
    box: int
    boxes: int
    phases: int
    halo: int
    pitch: int
    phase_pitch: int
    step: int


class Stretch(NamedTuple):
    """A box's outputs along one axis."""

    first: int
    length: int


class Reading(NamedTuple):
    spans: Pointer[Span]  # followed by the depth's
    ndim: int
    source: Pointer[Source]
    fill: Pointer[Real]
    buffer: Pointer[Real]
    contiguous: int  # along a row of the input


@inline
def clamp(value: int, low: int, high: int) -> int:
    return low if value < low else high if value > high else value


@inline
def _inside(span: Span, start: int, length: int) -> tuple[int, int]:
    """Which of `length` positions, from `start` on, lie in the input."""
    first = clamp(-(start // span.step), 0, length)
    return first, clamp(-((start - span.size) // span.step), first, length)


@inline
def _copy_rectangle(
    source: Pointer, steps: Pair, buffer: Pointer, pitches: Pair, shape: Pair
) -> None:
    rows, columns = shape
    if pitches[1] == 1 and steps[1] == itemsize(source) and columns >= lanes(buffer):
        last = columns - lanes(buffer)
        for _ in range(rows):
            j = 0
            while j < last:
                store(buffer + j, load_as(source + j, buffer))
                j += lanes(buffer)
            store(buffer + last, load_as(source + last, buffer))
            source, buffer = advance(source, steps[0]), buffer + pitches[0]
        return
    # Along whichever way the samples lie closer, in bands whose cache lines are all used up.
    if (columns < 4 and rows > columns) or steps[0] * steps[0] < steps[1] * steps[1]:
        steps, pitches, rows, columns = (
            (steps[1], steps[0]),
            (pitches[1], pitches[0]),
            columns,
            rows,
        )
    for left in range(0, columns, BAND):
        for i in range(rows):
            row, line = advance(source, i * steps[0]), buffer + i * pitches[0]
            for j in range(left, clamp(left + BAND, 0, columns)):
                line[j * pitches[1]] = advance(row, j * steps[1])[0]


@inline
def _fill(values: Pointer, alternates: int, buffer: Pointer, pitch: int, shape: Pair) -> None:
    rows, columns = shape
    if alternates or columns < lanes(buffer):  # the two values are the parts of a complex number
        for j in range(columns):
            value = values[j & alternates]
            for i in range(rows):
                buffer[i * pitch + j] = value
        return
    vector, last = splat(buffer, values[0]), columns - lanes(buffer)
    for i in range(rows):
        for j in range(0, columns, lanes(buffer)):
            store(buffer + (i * pitch + clamp(j, 0, last)), vector)


@routine
def read_box(job: Pointer[Reading], box: Pointer[Stretch]) -> int:
    reading = job[0]
    spans, leading = reading.spans, reading.ndim - 2
    rows, columns, depth = spans[leading], spans[leading + 1], spans[leading + 2]
    height, width = box[leading].length + rows.halo, box[leading + 1].length + columns.halo
    row_step, step = rows.step * rows.source_stride, columns.step * columns.source_stride
    sheets = rows.phases * columns.phases
    for a in range(leading):
        sheets *= spans[a].phases * (box[a].length + spans[a].halo)

    for sheet in range(sheets):
        source, buffer, fill, outside = reading.source, reading.buffer, reading.fill, False
        rest, top, start = sheet, 0, 0
        for a in range(leading + 2):
            span = spans[a]
            length = box[a].length + span.halo if a < leading else 1
            i, phase = 0, 0
            if length * span.phases > 1:
                i, phase = rest % length, rest // length % span.phases
                rest //= length * span.phases
            buffer += i * span.pitch + phase * span.phase_pitch
            top, start = start, box[a].first * span.stride - span.before
            start += i * span.step + phase * span.dilation
            if a < leading:
                index = source_index(start, span.size, span.boundary)
                outside |= index < 0
                source = advance(source, index * span.source_stride)
                fill += index * span.fill_step
        left, right = _inside(columns, start, width)
        upper, lower = _inside(rows, top, height)

        # The rows inside the input go together and each other row alone; columns likewise.
        i = 0
        while i < height:
            row = -1 if outside else source_index(top + i * rows.step, rows.size, rows.boundary)
            row_count = lower - upper if i == upper and upper < lower else 1
            j = 0
            while j < width:
                column = source_index(start + j * columns.step, columns.size, columns.boundary)
                count = right - left if j == left and left < right else 1
                corner = buffer + (i * rows.pitch + j * depth.size)
                if row < 0 or column < 0:
                    count = width if row < 0 else left - j if j < left else width - j
                    _fill(
                        fill, depth.fill_step, corner, rows.pitch, (row_count, count * depth.size)
                    )
                else:
                    first = advance(
                        source, row * rows.source_stride + column * columns.source_stride
                    )
                    channels, steps, shape = depth.size, (row_step, step), (row_count, count)
                    if reading.contiguous and count > 1:
                        channels, steps, shape = (
                            1,
                            (row_step, itemsize(first)),
                            (row_count, count * depth.size),
                        )
                    for d in range(channels):
                        channel = advance(first, d * depth.source_stride)
                        _copy_rectangle(channel, steps, corner + d, (rows.pitch, channels), shape)
                j += count
            i += row_count
    return 0
