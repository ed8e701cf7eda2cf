"""Copies the samples under a box of outputs into a buffer of the compute dtype.

Boundaries, strides, layout, byte order and casts all end here, so the loops see none of them.
"""

from typing import Annotated, Any, NamedTuple

from fastconv.core import boundary
from fastconv.cpu.native import Pointer, Real, advance, inline, itemsize, routine

Source = Annotated[Any, "Source"]
source_index = inline(boundary.source_index)
SIDEWAYS_ROWS = 16  # a cache line of a Fortran-ordered float32 column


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
    sideways: int  # the input's rows are closer together than its columns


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
def _extend(
    row: Pointer,
    line: Pointer,
    fill: Pointer,
    columns: Span,
    depth: Span,
    start: int,
    first: int,
    stop: int,
) -> None:
    for j in range(first, stop):
        index = source_index(start + j * columns.stride, columns.size, columns.boundary)
        for d in range(depth.size):
            if index < 0:
                line[j * depth.size + d] = fill[d * depth.fill_step]
            else:
                at = index * columns.source_stride + d * depth.source_stride
                line[j * depth.size + d] = advance(row, at)[0]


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
        source_left = advance(source, (start + left * columns.stride) * columns.source_stride)

        upper, lower = 0, 0  # the rows whose inner samples are copied by columns
        if reading.sideways and not outside:
            upper, lower = _inside(rows, top, height)
            for i in range(upper, lower, SIDEWAYS_ROWS):
                corner = advance(source_left, (top + i * rows.stride) * rows.source_stride)
                count = clamp(lower - i, 0, SIDEWAYS_ROWS)
                for j in range(right - left):
                    column = buffer + (i * rows.pitch + left + j)
                    _copy(advance(corner, j * step), row_step, column, rows.pitch, count)

        for i in range(height):
            index = source_index(top + i * rows.stride, rows.size, rows.boundary)
            line = buffer + i * rows.pitch
            if outside or index < 0:
                for j in range(width * depth.size):
                    line[j] = fill[j & depth.fill_step]
                continue
            inner, inner_line = (
                advance(source_left, index * rows.source_stride),
                line + left * depth.size,
            )
            if reading.contiguous:
                _copy(inner, itemsize(inner), inner_line, 1, (right - left) * depth.size)
            elif i < upper or i >= lower:
                for d in range(depth.size):
                    channel = advance(inner, d * depth.source_stride)
                    _copy(channel, step, inner_line + d, depth.size, right - left)
            row = advance(source, index * rows.source_stride)
            _extend(row, line, fill, columns, depth, start, 0, left)
            _extend(row, line, fill, columns, depth, start, right, width)
    return 0
