"""Copies the samples under a box into a buffer, extended beyond their ends as the mode says."""

from typing import Any, NamedTuple

from fastconv.core.resampling import END_SLOPE, NEGATED, TURNED, Resampling
from fastconv.cpu.copying.rectangles import Run, copy_rectangles
from fastconv.cpu.copying.strided import order_runs
from fastconv.cpu.runtime import Address, Pointer, Real, advance, call, inline, itemsize, routine
from fastconv.cpu.runtime.indices import clamp, stretch


class SampleReading(NamedTuple):
    call: Pointer[Resampling]
    copy: Address[copy_rectangles]
    fill: Pointer[Real]  # for a strip of channels
    runs: Pointer[Run]
    ends: Pointer[Real]  # two samples of each channel and signal


class Samples(NamedTuple):
    """Some channels of some signals: where they lie in the source, and where in the buffer."""

    source: Pointer[Any]
    time: Run  # its length is the signals' own
    channels: Run
    signals: Run


@routine
def _copy(
    job: Pointer[SampleReading], samples: Samples, first: int, count: int, buffer: Pointer[Real]
) -> int:
    reading, (source, time, channels, signals) = job[0], samples
    runs, boundary = reading.runs, reading.call[0].boundary
    while count:
        index, move, length = stretch(first, 1, count, time.length, boundary)
        runs[0], runs[1], runs[2] = Run(length, move * time.step, time.pitch), channels, signals
        if index < 0:
            runs[1] = Run(channels.length, itemsize(buffer), channels.pitch)
            runs[2] = Run(signals.length, 0, signals.pitch)
        order_runs(runs)
        if index < 0:
            copy_rectangles(reading.fill, buffer, runs)
        else:
            call(reading.copy, advance(source, index * time.step), buffer, runs)
        first, count, buffer = first + length, count - length, buffer + length * time.pitch
    return 0


@inline
def _changed(change: int, sample: Any, end: Any, other: Any, distance: int, size: int) -> float:
    """At this distance beyond the sample `end`. `other` is its neighbour, or the other end."""
    if change == NEGATED:
        return sample if (distance - 1) // size & 1 else -sample
    if size == 1:
        return sample
    rise = float(end) - other
    if change != TURNED:
        return end + distance * (rise if change == END_SLOPE else rise / (size - 1))
    turns = (distance - 1) // (size - 1) + 1
    turned = end + (float(end) - sample) if turns & 1 else float(sample)
    return turned + (turns & -2) * rise if turns > 1 else turned


@routine
def read_samples(
    job: Pointer[SampleReading], samples: Samples, first: int, count: int, buffer: Pointer[Real]
) -> int:
    _copy(job, samples, first, count, buffer)
    (source, time, channels, signals), ends = samples, job[0].ends
    change, size, width = job[0].call[0].change, time.length, channels.length * signals.length
    for side in range(2 if change else 0):
        start = clamp(size - first, 0, count) if side else 0
        stop = count if side else clamp(-first, 0, count)
        if start == stop:
            continue
        end, inward = (size - 1, -1) if side else (0, 1)
        pair = Samples(
            advance(source, end * time.step),
            Run(2, inward * time.step * clamp(size - 1, 0, 1 if change == END_SLOPE else size), 1),
            Run(channels.length, channels.step, 2 * signals.length),
            Run(signals.length, signals.step, 2),
        )
        _copy(job, pair, 0, 2, ends)
        for at in range(width):
            channel, signal = at // signals.length, at % signals.length
            line = buffer + (channel * channels.pitch + signal * signals.pitch)
            for i in range(start, stop):
                distance, sample = abs(first + i - end), line[i * time.pitch]
                line[i * time.pitch] = _changed(
                    change, sample, ends[2 * at], ends[2 * at + 1], distance, size
                )
    return 0
