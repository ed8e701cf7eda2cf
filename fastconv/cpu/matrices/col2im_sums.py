"""The sums of col2im for one box of the image: some rows of a segment of its lines.

The loop descends the axes, finding on each the (output, tap) pairs that reach the box, so the order
of each sum is fixed. Sums are float64, and are set aside before they grow long. Each entry is
multiplied by a factor, so that the matrix can be an outer product that is never stored.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.axis_pattern import Sweep, steps_below, stretch
from fastconv.cpu.copying.reader import Interval
from fastconv.cpu.copying.rectangles import Source, load_spaced
from fastconv.cpu.runtime import Pointer, advance, call, inline, itemsize, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import lanes, load, load_as, muladd, prefetch, store

RUN_TERMS = 256
WINDOWS_AHEAD = 8


class Level(NamedTuple):
    """One axis. Strides are in bytes, and the factor is constant along the last level's outputs."""

    axis: Sweep
    reach: int  # nothing folds onto samples this far from both ends
    row_stride: int = 0
    tap_stride: int = 0
    factor_row_stride: int = 0
    factor_tap_stride: int = 0


class Rows(NamedTuple):
    """The rows of the box that the level before the last has found, and the steps between them."""

    length: int
    entry: int
    factor: int
    sums: int


class Summing(NamedTuple):
    levels: Pointer[Level]  # two or more
    depth: int
    descend: int
    run_terms: int
    pitch: int  # between the rows of `sums`
    box: Pointer[Interval]  # for each level; all but the last two are one sample long
    rows: Pointer[Rows]
    terms: Pointer[int]  # the most in any of `sums`
    has_totals: Pointer[int]
    sums: Pointer[float]
    totals: Pointer[float]


@inline
def _add_run(entry: Pointer, step: int, factor: float, sums: Pointer, move: int, left: int) -> None:
    size = lanes(sums)
    if move == 1 and step == itemsize(entry):
        while left >= size:
            store(sums, muladd(load_as(entry, sums), factor, load(sums)))
            entry, sums, left = entry + size, sums + size, left - size
    elif move == 1:
        while left >= size:
            store(sums, muladd(load_spaced(entry, step, sums), factor, load(sums)))
            entry, sums, left = advance(entry, size * step), sums + size, left - size
    while left:
        sums[0] += entry[0] * factor
        entry, sums, left = settled(advance(entry, step)), settled(sums + move), left - 1


@inline
def _add_block(line: Level, rows: Rows, corner: Any, taps: int, move: int, count: int) -> None:
    """In each row and for so many taps, add `count` entries to sums that are `move` apart."""
    for row in range(rows.length):
        entries, factors = (
            advance(corner[0], row * rows.entry),
            advance(corner[1], row * rows.factor),
        )
        sums = corner[2] + row * rows.sums
        for _ in range(taps):
            prefetch(advance(entries, WINDOWS_AHEAD * line.tap_stride))
            _add_run(entries, line.row_stride, np.float64(factors[0]), sums, move, count)
            entries, sums = advance(entries, line.tap_stride), sums + line.axis.dilation
            factors = advance(factors, line.factor_tap_stride)


@inline
def _samples(job: Summing) -> int:
    return job.box[job.depth - 2].length * job.pitch


@inline
def _set_aside(job: Summing) -> None:
    """Move the sums into the totals, leaving behind what that addition rounds off."""
    for i in range(0 if job.has_totals[0] else _samples(job)):
        job.totals[i] = 0.0
    for i in range(_samples(job)):
        total = job.totals[i] + job.sums[i]
        lost = job.totals[i] - total + job.sums[i]
        job.sums[i] = lost if lost - lost == 0 else 0.0
        job.totals[i] = total
    job.terms[0], job.has_totals[0] = 0, 1


@inline
def _taps_reaching(level: Level, low: int, high: int) -> tuple[int, int, int]:
    """A range that holds every tap that reads a sample from `low` to `high`."""
    axis = level.axis
    if low < level.reach or high > axis.size - level.reach:
        return 0, axis.taps, 1
    last_start = (axis.outputs - 1) * axis.stride - axis.before
    first = steps_below(low - last_start, axis.dilation, axis.taps)
    stop = steps_below(high + axis.before, axis.dilation, axis.taps)
    if high == low + 1 and axis.dilation == 1:
        return first + (low + axis.before - first) % axis.stride, stop, axis.stride
    return first, stop, 1


@inline
def _within(sample: int, move: int, length: int, low: int, high: int) -> tuple[int, int]:
    """Which samples of a `stretch` lie from `low` to `high`."""
    if move == 0:
        return 0, length if sample >= low and sample < high else 0
    if move < 0:
        sample, move, low, high = -sample, -move, 1 - high, 1 - low
    return steps_below(low - sample, move, length), steps_below(high - sample, move, length)


@routine
def descend(
    settings: Pointer[Summing],
    number: int,
    matrix: Pointer[Source],
    factors: Pointer[Source],
    sums: Pointer[float],
) -> int:
    job = settings[0]
    level, (low, width) = job.levels[number], job.box[number]
    axis, high, is_line = level.axis, low + width, number + 1 == job.depth
    tap, stop_tap, step = _taps_reaching(level, low, high)
    # Along the line, the taps whose outputs all lie in the box go together.
    whole = high + axis.before - (axis.outputs - 1) * axis.stride
    whole = steps_below(whole, axis.dilation, stop_tap) if is_line and step == 1 else 0
    pitch = 1 if is_line else job.pitch
    while tap < stop_tap:
        start, output = tap * axis.dilation - axis.before, 0
        taps = clamp(whole - tap, 1, RUN_TERMS) if start >= low else 1
        while output < axis.outputs:
            position, left = start + output * axis.stride, axis.outputs - output
            sample, move, length = stretch(position, axis.stride, left, axis.size, axis.boundary)
            first, stop = _within(sample, move, length, low, high)
            if first < stop:
                if move == 0:  # all are terms of one sum
                    stop = length = clamp(length, 1, RUN_TERMS) if is_line else 1
                at, target = output + first, sums + (sample + first * move - low) * pitch
                entries = advance(matrix, tap * level.tap_stride + at * level.row_stride)
                factor = advance(
                    factors, tap * level.factor_tap_stride + at * level.factor_row_stride
                )
                if is_line:
                    _add_block(
                        level, job.rows[0], (entries, factor, target), taps, move, stop - first
                    )
                    job.terms[0] += taps if move else length
                    if job.terms[0] >= job.run_terms:
                        _set_aside(job)
                else:
                    steps = level.row_stride, level.factor_row_stride
                    job.rows[0] = Rows(stop - first, steps[0], steps[1], move * pitch)
                    call(job.descend, settings, number + 1, entries, factor, target)
            output += length
        tap += taps * step
    return 0


@inline
def sum_box(settings: Pointer, matrix: Pointer, factors: Pointer) -> None:
    """Fill `sums`, row after row, for the box that has been set."""
    job = settings[0]
    job.terms[0] = job.has_totals[0] = 0
    for i in range(_samples(job)):
        job.sums[i] = 0.0
    call(job.descend, settings, 0, matrix, factors, job.sums)
    for i in range(_samples(job) if job.has_totals[0] else 0):
        job.sums[i] += job.totals[i]
