"""The sums of col2im for one box of the image: part of the last two axes of the nest.

The loop descends the axes, finding on each the (output, tap) pairs that reach the box, so the order
of each sum is fixed. Sums are float64, and are set aside before they grow long. Each entry is
multiplied by a factor, so that the matrix can be an outer product that is never stored.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.axis_pattern import AxisPattern, steps_below, stretch
from fastconv.cpu.copying.reader import Interval
from fastconv.cpu.copying.rectangles import Source
from fastconv.cpu.matrices.nest import NestAxis, NestCut
from fastconv.cpu.products.runs import add_run
from fastconv.cpu.runtime import Pointer, advance, call, inline, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import prefetch

BLOCK_TERMS = 256
WINDOWS_AHEAD = 8


class AxisRoles(NamedTuple):
    """Which of the entry and the factor move with an axis's outputs and taps: each 0 or 1.

    The factor is constant along the last axis's outputs.
    """

    reach: int  # nothing folds onto samples this far from both ends
    entry_rows: int = 0
    entry_taps: int = 0
    factor_rows: int = 0
    factor_taps: int = 0


class FoundRows(NamedTuple):
    """The rows of the box that the axis before the last has found, and the steps between them."""

    length: int
    entry: int
    factor: int
    sums: int


class BoxSums(NamedTuple):
    axes: Pointer[NestAxis]  # two or more
    cuts: Pointer[NestCut]
    roles: Pointer[AxisRoles]
    depth: int
    block_terms: int
    box: Pointer[Interval]  # for each axis; all but the last two are one sample long
    rows: Pointer[FoundRows]
    terms: Pointer[int]  # the most in any of `sums`
    has_totals: Pointer[int]
    sums: Pointer[float]
    totals: Pointer[float]


@inline
def _add_rows(steps: Any, rows: FoundRows, corner: Any, taps: int, move: int, count: int) -> None:
    """In each row and for so many taps, add `count` entries to sums that are `move` apart."""
    entry_step, tap_step, factor_step, dilation = steps
    for row in range(rows.length):
        entries, sums = advance(corner[0], row * rows.entry), corner[2] + row * rows.sums
        factors = advance(corner[1], row * rows.factor)
        for _ in range(taps):
            prefetch(advance(entries, WINDOWS_AHEAD * tap_step))
            add_run(entries, entry_step, np.float64(factors[0]), sums, move, count)
            entries, sums = advance(entries, tap_step), sums + dilation
            factors = advance(factors, factor_step)


@inline
def box_samples(job: BoxSums) -> int:
    """Its rows lie as far apart in `sums` as those of a whole box."""
    return job.box[job.depth - 2].length * job.cuts[job.depth - 1].box


@inline
def _set_aside(job: BoxSums) -> None:
    """Move the sums into the totals, leaving behind what that addition rounds off."""
    for i in range(0 if job.has_totals[0] else box_samples(job)):
        job.totals[i] = 0.0
    for i in range(box_samples(job)):
        total = job.totals[i] + job.sums[i]
        lost = job.totals[i] - total + job.sums[i]
        job.sums[i] = lost if lost - lost == 0 else 0.0
        job.totals[i] = total
    job.terms[0], job.has_totals[0] = 0, 1


@inline
def _taps_reaching(axis: AxisPattern, reach: int, low: int, high: int) -> tuple[int, int, int]:
    """A range that holds every tap that reads a sample from `low` to `high`."""
    if low < reach or high > axis.size - reach:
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
    settings: Pointer[BoxSums],
    number: int,
    matrix: Pointer[Source],
    factors: Pointer[Source],
    sums: Pointer[float],
) -> int:
    job = settings[0]
    (axis, _, row_stride, tap_stride), roles = job.axes[number], job.roles[number]
    entry_row, entry_tap = row_stride * roles.entry_rows, tap_stride * roles.entry_taps
    factor_row, factor_tap = row_stride * roles.factor_rows, tap_stride * roles.factor_taps
    low, width = job.box[number]
    high, is_line = low + width, number + 1 == job.depth
    tap, stop_tap, step = _taps_reaching(axis, roles.reach, low, high)
    # Along the line, the taps whose outputs all lie in the box go together.
    whole = high + axis.before - (axis.outputs - 1) * axis.stride
    whole = steps_below(whole, axis.dilation, stop_tap) if is_line and step == 1 else 0
    pitch = 1 if is_line else job.cuts[job.depth - 1].box
    while tap < stop_tap:
        start, output = tap * axis.dilation - axis.before, 0
        taps = clamp(whole - tap, 1, BLOCK_TERMS) if start >= low else 1
        while output < axis.outputs:
            position, left = start + output * axis.stride, axis.outputs - output
            sample, move, length = stretch(position, axis.stride, left, axis.size, axis.boundary)
            first, stop = _within(sample, move, length, low, high)
            if first < stop:
                if move == 0:  # all are terms of one sum
                    stop = length = clamp(length, 1, BLOCK_TERMS) if is_line else 1
                at, target = output + first, sums + (sample + first * move - low) * pitch
                entries = advance(matrix, tap * entry_tap + at * entry_row)
                factor = advance(factors, tap * factor_tap + at * factor_row)
                if is_line:
                    steps = entry_row, entry_tap, factor_tap, axis.dilation
                    corner = entries, factor, target
                    _add_rows(steps, job.rows[0], corner, taps, move, stop - first)
                    job.terms[0] += taps if move else length
                    if job.terms[0] >= job.block_terms:
                        _set_aside(job)
                else:
                    job.rows[0] = FoundRows(stop - first, entry_row, factor_row, move * pitch)
                    descend(settings, number + 1, entries, factor, target)
            output += length
        tap += taps * step
    return 0


@inline
def sum_box(loop: Any, settings: Pointer, matrix: Pointer, factors: Pointer) -> None:
    """Fill `sums`, row after row, for the box that has been set. `loop` is a `descend`."""
    job = settings[0]
    job.terms[0] = job.has_totals[0] = 0
    for i in range(box_samples(job)):
        job.sums[i] = 0.0
    call(loop, settings, 0, matrix, factors, job.sums)
    for i in range(box_samples(job) if job.has_totals[0] else 0):
        job.sums[i] += job.totals[i]
