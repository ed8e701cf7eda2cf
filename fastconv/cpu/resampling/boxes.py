"""Chooses a call's loop, and cuts its outputs into boxes. It is compiled, so no plan is kept.

The arrays are seen as time, the channels inside it, the signals outside those, and any other axes.
"""

from typing import NamedTuple

from fastconv.core.resampling import MOST_STRIP_TAPS, Resampling
from fastconv.cpu.runtime import Pointer, inline, routine
from fastconv.cpu.runtime.indices import at_least, clamp
from fastconv.cpu.tuning import (
    RESAMPLING_BOX_FMAS,
    RESAMPLING_DOT_FMAS,
    RESAMPLING_DOT_TERM_FMAS,
    RESAMPLING_MOVE_FMAS,
    RESAMPLING_STRIP_TERM_FMAS,
)

DOTS, CHANNELS, SIGNALS, SEGMENTS = range(
    4
)  # the loop of dot products, or what a strip's lanes hold
STRIP = 4
USUAL_ROWS = 256  # strips in a box's samples, or in its sums
DOT_OUTPUTS, DOT_PRODUCTS, LEAST_DOT_OUTPUTS = 1 << 13, 1 << 22, 16  # in a box
LONGEST_GAP = 256  # samples between two windows that are copied sooner than skipped


class Span(NamedTuple):
    """An axis of both arrays, or several that lie together. Strides are in bytes."""

    size: int
    source_stride: int
    result_stride: int


class Arrays(NamedTuple):
    """The sizes and then the strides of each operand, and what the job holds for all calls."""

    source: Pointer[int]
    result: Pointer[int]
    weights: Pointer[int]
    parts: int  # of a sample: 2 if complex
    source_bytes: int  # of a part
    result_bytes: int
    lanes: int
    room: int  # numbers in each buffer


class Boxes(NamedTuple):
    loop: int
    taps: int  # of the longest phases
    long_phases: int  # the others have one tap fewer
    time: Span  # with the size of the source
    outputs: int
    channels: Span
    signals: Span
    other_axes: int  # the first so many, but for time
    box_outputs: int
    box_channels: int
    copies: int  # of each channel in a row of the buffers: signals, or segments
    total: int


@inline
def pieces(total: int, most: int) -> int:
    return (total + most - 1) // most


@inline
def _merged(span: Span, last: int, call: Resampling, arrays: Arrays) -> tuple[Span, int]:
    """With the axes from `last` backwards that lie together with it; and the next axis."""
    while last >= 0 and last != call.axis:
        source, result = arrays.source[call.ndim + last], arrays.result[call.ndim + last]
        size, inner = arrays.source[last], span.size
        if inner == 1:
            span = Span(size, source, result)
        elif source == inner * span.source_stride and result == inner * span.result_stride:
            span = Span(size * inner, span.source_stride, span.result_stride)
        elif size > 1:
            break
        last -= 1
    return span, last


@inline
def _outputs_within(rows: int, taps: int, call: Resampling) -> int:
    """The most outputs whose windows lie in so many samples, whatever the first one's phase."""
    outputs = (rows - taps) * (call.up / call.down)
    return 0 if rows <= taps else int(outputs) if outputs < 2.0**40 else 1 << 40


@inline
def _box_fmas(outputs: int, vectors: int, taps: int, call: Resampling) -> float:
    """For a box of strips, in which each lane gives this many outputs."""
    moved = taps + outputs * (1 + call.down / call.up)
    each = outputs * taps * RESAMPLING_STRIP_TERM_FMAS + moved * RESAMPLING_MOVE_FMAS
    return RESAMPLING_BOX_FMAS + vectors * each


@routine
def plan_boxes(given: Pointer[Resampling], operands: Pointer[Arrays], plan: Pointer[Boxes]) -> int:
    call, arrays = given[0], operands[0]
    lanes, room, stride = arrays.lanes, arrays.room, call.ndim + call.axis
    taps, outputs = pieces(arrays.weights[0], call.up), arrays.result[call.axis]
    parts = Span(arrays.parts, arrays.source_bytes, arrays.result_bytes)
    channels, last = _merged(parts, call.ndim - 1, call, arrays)
    signals, last = _merged(Span(1, 0, 0), last - (last == call.axis), call, arrays)

    loop, copies, strip = DOTS, 1, STRIP * lanes
    depth = clamp(channels.size, 1, lanes if 2 * taps * lanes <= room else 2)
    terms = clamp(arrays.source[call.axis], 1, taps) if call.skips_fill else taps
    box = clamp(DOT_PRODUCTS // (terms * depth), LEAST_DOT_OUTPUTS, DOT_OUTPUTS // depth)
    box = clamp(_outputs_within(room // depth, taps, call), 1, box)
    if call.down // call.up > taps + LONGEST_GAP:
        box = 1
    # Costs are for one channel of one signal.
    least = outputs * (RESAMPLING_DOT_FMAS + pieces(taps, lanes) * RESAMPLING_DOT_TERM_FMAS)
    least += pieces(outputs, box) * RESAMPLING_BOX_FMAS / depth

    if taps <= MOST_STRIP_TAPS and box > 1:
        is_wide = 2 * channels.size >= strip
        abreast = 1 if is_wide else lanes * pieces(STRIP, channels.size)
        held = strip if is_wide else channels.size
        rows, vectors = room // (held * abreast), pieces(held * abreast, strip) * STRIP
        usual = clamp(at_least(USUAL_ROWS, 4 * taps), 1, rows)
        run = clamp(_outputs_within(usual, taps, call), 0, usual)
        if run:
            count, across = pieces(outputs, run), 1 if is_wide else signals.size
            fmas = count * _box_fmas(pieces(outputs, count), vectors, taps, call)
            fmas *= pieces(channels.size, held) * pieces(across, abreast) / (channels.size * across)
            if fmas < least:
                loop, least, box = CHANNELS if is_wide else SIGNALS, fmas, pieces(outputs, count)
                depth, copies = held, abreast
        if not is_wide and call.period <= clamp(_outputs_within(rows - 1, taps, call), 0, rows):
            count = pieces(outputs, abreast * at_least(run // call.period, 1) * call.period)
            segment = pieces(outputs, count * abreast * call.period) * call.period
            if count * _box_fmas(segment, vectors, taps, call) / held < least:
                loop, box, depth, copies = SEGMENTS, segment * abreast, held, abreast

    total = pieces(channels.size, depth) * pieces(outputs, box)
    total *= pieces(signals.size, copies) if loop == SIGNALS else signals.size
    for axis in range(last + 1):
        total *= 1 if axis == call.axis else arrays.source[axis]
    plan[0] = Boxes(
        loop=loop,
        taps=taps,
        long_phases=arrays.weights[0] - (taps - 1) * call.up,
        time=Span(arrays.source[call.axis], arrays.source[stride], arrays.result[stride]),
        outputs=outputs,
        channels=channels,
        signals=signals,
        other_axes=last + 1,
        box_outputs=box,
        box_channels=depth,
        copies=copies,
        total=total,
    )
    return total
