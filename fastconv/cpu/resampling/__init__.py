"""`upfirdn`: for each box of outputs, read the samples, sum them by phases, and write the sums.

Neighbouring outputs have different weights, so a strip's lanes hold outputs of one phase instead:
of many channels, of many signals, or of one signal that is cut into segments of whole periods.
Where none of those would fill the lanes, each output is a dot product.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import real_part
from fastconv.core.problem import OVERFLOWED
from fastconv.core.resampling import Resampling
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Run, copy_rectangles
from fastconv.cpu.copying.strided import copy_strided
from fastconv.cpu.resampling.boxes import (
    DOTS,
    LEAST_DOT_OUTPUTS,
    SEGMENTS,
    SIGNALS,
    STRIP,
    Arrays,
    Boxes,
    pieces,
    plan_boxes,
)
from fastconv.cpu.resampling.reading import SampleReading, Samples, read_samples
from fastconv.cpu.resampling.sums import Phases, SampleLine, sum_dots, sum_strips
from fastconv.cpu.runtime import (
    Operand,
    Pointer,
    Real,
    Scratch,
    ShapeOf,
    advance,
    inline,
    itemsize,
    routine,
)
from fastconv.cpu.runtime.float_state import overflowed, watch_range
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import SECONDS_PER_THREAD, Job
from fastconv.cpu.runtime.pool import MAX_WORKERS
from fastconv.cpu.simd import lanes_of

SOURCE, RESULT, WEIGHTS, CALL, FILL = range(5)
BUFFER_BYTES = 1 << 18
LEAST_WEIGHTS_CLASS, LEAST_TAPS_CLASS, CACHED_TAPS_CLASS = 13, 12, 16  # as powers of two
_ZEROS = np.zeros(STRIP * VECTORS.bytes, np.uint8)


class _ResamplingJob(NamedTuple):
    call: Pointer[Resampling]
    arrays: Pointer[Arrays]
    boxes: Pointer[Boxes]
    tasks: int
    source: Pointer[Any]
    result: Pointer[Real]
    weights: Pointer[Real]
    packed: Pointer[Real]
    reading: Pointer[SampleReading]
    runs: Pointer[Run]
    samples: Pointer[Real]
    sums: Pointer[Real]
    in_order: Pointer[Real]  # a box's samples, and later its sums, in the order of time


@routine
def _fit(settings: Pointer[_ResamplingJob]) -> int:
    """Plan the boxes, and pack the weights."""
    job = settings[0]
    total = plan_boxes(job.call, job.arrays, job.boxes)
    taps, up, step, runs = job.boxes[0].taps, job.call[0].up, job.arrays[0].weights[1], job.runs
    last = advance(job.weights, (taps - 1) * up * step)
    runs[0], runs[1], runs[2] = (
        Run(1, 0, 0),
        Run(job.boxes[0].long_phases, step, taps),
        Run(1, 0, 1),
    )
    copy_rectangles(last, job.packed, runs)
    if taps > 1:
        runs[1], runs[2] = Run(up, step, taps), Run(taps - 1, -up * step, 1)
        copy_rectangles(advance(last, -up * step), job.packed + 1, runs)
    return clamp(total, 0, job.tasks)


@inline
def _move(source: Pointer, target: Pointer, runs: Pointer, box: tuple[Run, Run, Run]) -> None:
    runs[0], runs[1], runs[2] = box
    copy_strided(source, target, runs)


@inline
def _clear(buffer: Pointer, count: int) -> None:
    """Stale bytes in spare lanes could be subnormal, which is slow."""
    for i in range(count):
        buffer[i] = 0


@inline
def _run_box(job: _ResamplingJob, index: int) -> None:
    call, arrays, boxes, nbytes = job.call[0], job.arrays[0], job.boxes[0], itemsize(job.result)
    time, channels, signals, copies = boxes.time, boxes.channels, boxes.signals, boxes.copies
    abreast = copies if boxes.loop == SIGNALS else 1
    count = pieces(channels.size, boxes.box_channels)
    index, channel = index // count, index % count * boxes.box_channels
    count = pieces(boxes.outputs, boxes.box_outputs)
    index, first = index // count, index % count * boxes.box_outputs
    count = pieces(signals.size, abreast)
    index, signal = index // count, index % count * abreast
    read_at = channel * channels.source_stride + signal * signals.source_stride
    write_at = channel * channels.result_stride + signal * signals.result_stride
    for axis in range(boxes.other_axes - 1, -1, -1):
        if axis != call.axis:
            index, place = index // arrays.source[axis], index % arrays.source[axis]
            read_at += place * arrays.source[call.ndim + axis]
            write_at += place * arrays.result[call.ndim + axis]
    result = advance(job.result, write_at + first * time.result_stride)
    outputs = clamp(boxes.outputs - first, 0, boxes.box_outputs)
    depth = clamp(channels.size - channel, 0, boxes.box_channels)
    abreast = clamp(signals.size - signal, 0, abreast)

    newest, phase = first * call.down // call.up, first * call.down % call.up
    length = (phase + (outputs - 1) * call.down) // call.up + boxes.taps
    oldest = start = newest + 1 - boxes.taps
    if call.skips_fill:
        start = clamp(oldest, 0, time.size)
        length = clamp(oldest + length, 0, time.size) - start
    steps = call.down // call.up, call.down % call.up
    phases = Phases(job.packed, boxes.taps, boxes.long_phases, call.up, steps[0], steps[1], phase)
    width, buffer, sums = boxes.box_channels * copies, job.samples, job.sums
    time_pitch, channel_pitch = width, copies
    if boxes.loop == DOTS:
        time_pitch, channel_pitch = 1, length
    elif boxes.loop == SEGMENTS:
        time_pitch, channel_pitch, buffer = depth, 1, job.in_order
    elif depth * abreast < width:
        _clear(buffer, length * width)
    samples = Samples(
        advance(job.source, read_at),
        Run(time.size, time.source_stride, time_pitch),
        Run(depth, channels.source_stride, channel_pitch),
        Run(abreast, signals.source_stride, 1),
    )
    read_samples(job.reading, samples, start, length, buffer)

    pitch, apart = time.result_stride // nbytes, channels.result_stride // nbytes
    if boxes.loop == DOTS:
        for c in range(depth):
            line = SampleLine(buffer + c * length, length, oldest - start)
            sum_dots(phases, line, result + c * apart, outputs, pitch)
        return
    if boxes.loop == SEGMENTS:
        segment = boxes.box_outputs // copies
        shift, rows = (
            segment * call.down // call.up,
            (segment - 1) * call.down // call.up + boxes.taps,
        )
        _clear(buffer + length * depth, ((copies - 1) * shift + rows - length) * depth)
        one, segments = Run(1, 0, 0), Run(copies, shift * depth * nbytes, 1)
        _move(buffer, job.samples, job.runs, (one, Run(rows * depth, nbytes, copies), segments))
        sum_strips(phases, job.samples, sums, segment, width)
        segments = Run(copies, nbytes, segment * depth)
        _move(sums, buffer, job.runs, (one, segments, Run(segment * depth, copies * nbytes, 1)))
        sums = buffer
    else:
        sum_strips(phases, buffer, sums, outputs, width)
    written = (
        Run(outputs, time_pitch * nbytes, pitch),
        Run(depth, channel_pitch * nbytes, apart),
        Run(abreast, nbytes, signals.result_stride // nbytes),
    )
    _move(sums, result, job.runs, written)


@routine
def _run_boxes(settings: Pointer[_ResamplingJob], task: int) -> int:
    job = settings[0]
    total = job.boxes[0].total
    tasks = clamp(total, 0, job.tasks)
    watch_range()
    for index in range(total * task // tasks, total * (task + 1) // tasks):
        _run_box(job, index)
    return OVERFLOWED if overflowed() else 0


@cached
def _job(source: np.dtype, real: np.dtype, weights_class: int, taps_class: int, work: int) -> Job:
    """For up to 2**weights_class weights, 2**taps_class in a phase, and about 4**work µs."""
    part, lanes, seconds = real_part(source), lanes_of(real), 4**work * 1e-6
    room = max(BUFFER_BYTES // real.itemsize, 4 << taps_class)
    slowdown = tuning.RESAMPLING_UNCACHED_SLOWDOWN if taps_class > CACHED_TAPS_CLASS else 1
    least_box = (2 * LEAST_DOT_OUTPUTS << taps_class) * real.itemsize
    seconds *= slowdown
    # The first round takes as many tasks as should fill it, and a task is at least one box.
    longest = max(
        tuning.RESAMPLING_TASK_SECONDS, least_box * tuning.RESAMPLING_TAP_BYTE_SECONDS * slowdown
    )
    tasks = max(1, int(min(seconds / SECONDS_PER_THREAD, MAX_WORKERS)), int(seconds / longest))
    runs = Scratch(Run, 3)
    record = _ResamplingJob(
        call=Operand(CALL),
        arrays=Arrays(
            source=ShapeOf(SOURCE),
            result=ShapeOf(RESULT),
            weights=ShapeOf(WEIGHTS),
            parts=source.itemsize // part.itemsize,
            source_bytes=part.itemsize,
            result_bytes=real.itemsize,
            lanes=lanes,
            room=room,
        ),
        boxes=Scratch(Boxes),
        tasks=tasks,
        source=Operand(SOURCE),
        result=Operand(RESULT),
        weights=Operand(WEIGHTS),
        packed=Scratch(real, 2 << weights_class),
        reading=SampleReading(
            call=Operand(CALL),
            copy=copy_rectangles.compile(Source=part, Real=real),
            fill=Operand(FILL),
            runs=runs,
            ends=Scratch(real, 2 * STRIP * lanes * lanes),
        ),
        runs=runs,
        samples=Scratch(real, room),
        sums=Scratch(np.uint8, BUFFER_BYTES),
        in_order=Scratch(np.uint8, BUFFER_BYTES),
    )
    return Job(_run_boxes.compile(Real=real), record, tasks, seconds, _fit.compile(Real=real))


def resample(
    call: Resampling, h: np.ndarray, x: np.ndarray, fill: complex, result: np.ndarray, workers: Any
) -> int:
    """`h` has the dtype of the result's parts. Returns a status."""
    taps = (len(h) - 1) // call.up
    terms = min(taps, x.shape[call.axis]) if call.skips_fill else taps
    nbytes = result.nbytes * (terms + tuning.RESAMPLING_OUTPUT_TAPS)
    work = int(nbytes * tuning.RESAMPLING_TAP_BYTE_SECONDS * 1e6).bit_length() + 1 >> 1
    weights_class = (len(h) | 1 << LEAST_WEIGHTS_CLASS).bit_length()
    taps_class = (taps | 1 << LEAST_TAPS_CLASS).bit_length()
    fills = _ZEROS
    if fill:
        with np.errstate(all="ignore"):
            fills = np.full(STRIP * lanes_of(h.dtype), fill, result.dtype)
    job = _job(x.dtype, h.dtype, weights_class, taps_class, work)
    return job(workers, x, result, h, np.fromiter(call, np.int64, len(call)), fills)
