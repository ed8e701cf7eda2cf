"""Copies the samples under a box of outputs into a buffer of the compute dtype.

Boundaries, strides, layout, byte order and casts all end here, so the loops see none of them.
"""

from typing import Annotated, Any, NamedTuple

from fastconv.core import boundary
from fastconv.cpu.native import Pointer, Real, advance, inline, itemsize, routine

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
    first = clamp(-(start // span.stride), 0, length)
    return first, clamp(-((start - span.size) // span.stride), first, length)


@inline
def _copy(source: Pointer, step: int, buffer: Pointer, pitch: int, count: int) -> None:
    for i in range(count):
        buffer[i * pitch] = advance(source, i * step)[0]


@inline
def _copy_rectangle(
    source: Pointer,
    row_step: int,
    step: int,
    buffer: Pointer,
    pitch: int,
    spacing: int,
    rows: int,
    columns: int,
) -> None:
    if spacing == 1 and step == itemsize(source):
        for i in range(rows):
            _copy(advance(source, i * row_step), itemsize(source), buffer + i * pitch, 1, columns)
        return
    # Along whichever way the samples lie closer, in bands whose cache lines are all used up.
    if columns == 1 or row_step * row_step < step * step:
        row_step, step, pitch, spacing, rows, columns = (
            step,
            row_step,
            spacing,
            pitch,
            columns,
            rows,
        )
    for left in range(0, columns, BAND):
        corner, count = advance(source, left * step), clamp(columns - left, 0, BAND)
        for i in range(rows):
            _copy(
                advance(corner, i * row_step),
                step,
                buffer + (i * pitch + left * spacing),
                spacing,
                count,
            )


@inline
def _fill(
    values: Pointer, alternates: int, buffer: Pointer, pitch: int, rows: int, columns: int
) -> None:
    even, odd = values[0], values[alternates]  # the parts of a complex number, or the same twice
    for i in range(rows):
        for j in range(columns):
            buffer[i * pitch + j] = odd if j & 1 else even


@routine
def read_box(job: Pointer[Reading], box: Pointer[Stretch]) -> int:
    reading = job[0]
    spans, leading = reading.spans, reading.ndim - 2
    rows, columns, depth = spans[leading], spans[leading + 1], spans[leading + 2]
    height, width = box[leading].length + rows.halo, box[leading + 1].length + columns.halo
    row_step, step = rows.stride * rows.source_stride, columns.stride * columns.source_stride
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
            top, start = (
                start,
                (box[a].first + i) * span.stride + phase * span.dilation - span.before,
            )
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
            row = -1 if outside else source_index(top + i * rows.stride, rows.size, rows.boundary)
            row_count = lower - upper if i == upper and upper < lower else 1
            j = 0
            while j < width:
                column = source_index(start + j * columns.stride, columns.size, columns.boundary)
                count = right - left if j == left and left < right else 1
                corner = buffer + (i * rows.pitch + j * depth.size)
                if row < 0 or column < 0:
                    count = width if row < 0 else left - j if j < left else width - j
                    _fill(fill, depth.fill_step, corner, rows.pitch, row_count, count * depth.size)
                else:
                    first = advance(
                        source, row * rows.source_stride + column * columns.source_stride
                    )
                    channels, spaced, samples = depth.size, step, count
                    if reading.contiguous and count > 1:
                        channels, spaced, samples = 1, itemsize(first), count * depth.size
                    for d in range(channels):
                        channel = advance(first, d * depth.source_stride)
                        _copy_rectangle(
                            channel,
                            row_step,
                            spaced,
                            corner + d,
                            rows.pitch,
                            channels,
                            row_count,
                            samples,
                        )
                j += count
            i += row_count
    return 0
