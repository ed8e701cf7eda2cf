"""The two loops of `upfirdn`. Each output multiplies its own window by its own phase's weights.

The weights are packed phase by phase, in the order of the samples. A phase with one tap fewer
skips its first place: a weight of zero there would spread NaN beyond its windows.
"""

from typing import NamedTuple

from fastconv.core.resampling import MOST_STRIP_TAPS
from fastconv.cpu.resampling.boxes import STRIP
from fastconv.cpu.runtime import Pointer, Real, inline, routine
from fastconv.cpu.runtime.indices import at_least, clamp, pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import add, lanes, load, load_strip, muladd, store, total, zero_strip
from fastconv.cpu.simd.compare import load_between

BLOCK_STRIPS = 256  # a longer dot product is cut in halves


class Phases(NamedTuple):
    packed: Pointer[Real]
    taps: int
    long_phases: int
    up: int
    advance: int  # from one output to the next: whole samples,
    turn: int  # and phases
    first: int  # the phase of the box's first output


class SampleLine(NamedTuple):
    """One channel's samples. Long windows may reach past them, and leave those taps out."""

    samples: Pointer[Real]
    length: int
    start: int  # of the first window


@inline
def _following(phases: Phases, start: int, phase: int) -> tuple[int, int]:
    """Where the next output's window starts, and its phase."""
    wraps = phase + phases.turn >= phases.up
    return start + phases.advance + wraps, phase + phases.turn - wraps * phases.up


@routine
def sum_strips(
    phases: Phases, samples: Pointer[Real], sums: Pointer[Real], outputs: int, width: int
) -> int:
    """For rows of `width` numbers, each row one moment. Every load is a whole cache line."""
    strip = STRIP * lanes(samples)
    for left in range(0, width, strip):
        column, start, phase = pulled_in(left, strip, width), 0, phases.first
        for output in range(outputs):
            tap = int(phase >= phases.long_phases)
            row = samples + ((start + tap) * width + column)
            weights = phases.packed + phase * phases.taps
            even = odd = zero_strip(samples, STRIP)
            while tap < phases.taps - 1:
                even = muladd(load_strip(row, STRIP), weights[tap], even)
                odd = muladd(load_strip(row + width, STRIP), weights[tap + 1], odd)
                row, tap = settled(row + 2 * width), tap + 2
            if tap < phases.taps:
                even = muladd(load_strip(row, STRIP), weights[tap], even)
            store(sums + (output * width + column), add(even, odd))
            start, phase = _following(phases, start, phase)
    return 0


@inline
def _dot(samples: Pointer, weights: Pointer, taps: int) -> float:
    width, tap = lanes(samples), 0
    sums = zero_strip(samples, STRIP)
    vector = sums[0]
    if taps >= STRIP * width:
        while tap <= taps - STRIP * width:
            sums = muladd(load_strip(samples + tap, STRIP), load_strip(weights + tap, STRIP), sums)
            tap += STRIP * width
        vector = (sums[0] + sums[1]) + (sums[2] + sums[3])
    while tap < taps - width:
        vector, tap = muladd(load(samples + tap), load(weights + tap), vector), tap + width
    last = load_between(samples + tap, 0, taps - tap), load_between(weights + tap, 0, taps - tap)
    return total(muladd(last[0], last[1], vector))


@routine
def _long_dot(
    samples: Pointer[Real], weights: Pointer[Real], taps: int, sum_: Pointer[Real]
) -> int:
    if taps <= BLOCK_STRIPS * STRIP * lanes(samples):
        sum_[0] = _dot(samples, weights, taps)
        return 0
    half = taps // 2 & -lanes(samples)
    _long_dot(samples, weights, half, sum_)
    first = sum_[0]
    _long_dot(samples + half, weights + half, taps - half, sum_)
    sum_[0] += first
    return 0


@routine
def sum_dots(
    phases: Phases, line: SampleLine, result: Pointer[Real], outputs: int, pitch: int
) -> int:
    """For one channel. The lanes hold neighbouring taps, so it needs no repeating phases."""
    start, phase = line.start, phases.first
    for _ in range(outputs):
        tap, weights = int(phase >= phases.long_phases), phases.packed + phase * phases.taps
        if phases.taps > MOST_STRIP_TAPS:
            tap = at_least(tap, -start)
            taps = clamp(line.length - start, 0, phases.taps) - tap
            _long_dot(line.samples + (start + tap), weights + tap, at_least(taps, 0), result)
        else:
            result[0] = _dot(line.samples + (start + tap), weights + tap, phases.taps - tap)
        result += pitch
        start, phase = _following(phases, start, phase)
    return 0
