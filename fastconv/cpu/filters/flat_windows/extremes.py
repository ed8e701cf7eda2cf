"""Finds each window's least and greatest sample, and corrects its output by them.

A window whose two extremes are equal is flat, and gives that value times Σk. An average is kept
between its extremes, so the edge of a plateau does not overshoot it. NaN samples are passed over:
an output that they reach is NaN already, and stays so.

The extremes of 3 neighbours, then of 3 such groups and so on, take a few passes for any window.
"""

import numpy as np

from fastconv.core.problem import WANTS_PRECISION
from fastconv.cpu.filters.box import Box
from fastconv.cpu.filters.flat_windows.offsets import sum_again
from fastconv.cpu.filters.flat_windows.plateaus import flat_outputs
from fastconv.cpu.filters.flat_windows.records import (
    MOST_SPREAD,
    FlatWindows,
    sheet_offsets,
    taps_in_phase,
)
from fastconv.cpu.runtime import Pointer, inline, on_demand, view
from fastconv.cpu.simd import lanes, load, muladd, multiply, splat, store
from fastconv.cpu.simd.compare import (
    finite_part,
    larger,
    largest,
    less,
    load_between,
    load_over,
    magnitude,
    smaller,
    store_first,
    where_at_most,
    where_zero,
)


@inline
def _fill(array: Pointer, count: int, value: float) -> None:
    for i in range(0, count, lanes(array)):
        store(array + i, splat(array, value))


@inline
def _gather(w: FlatWindows, cell: Box, corner: Pointer, rows: int, columns: int, sign: int) -> bool:
    """Put the least of ± each sheet's samples in `sliding`. Returns whether any two differ."""
    least, most = splat(corner, np.inf), splat(corner, -np.inf)
    for sheet in range(w.sheets):
        samples = corner + sheet_offsets(w, cell, sheet)[0]
        for r in range(rows):
            row, line = samples + r * cell.sample_row, w.sliding + r * w.sliding_pitch
            for j in range(0, columns, lanes(row)):
                values = multiply(load_over(row + j, columns - j, splat(row, np.nan)), sign)
                store(line + j, smaller(values, load(line + j) if sheet else splat(row, np.inf)))
                least, most = smaller(values, least), larger(values, most)
    return less(least, largest(most)) != 0


@inline
def _slide(array: Pointer, length: int, taps: int, step: int) -> None:
    """Each entry becomes the least of `taps` entries, `step` apart, from itself on."""
    span = 1
    while span < taps:
        near, far = (span if 2 * span < taps else taps - span) * step, taps - span
        far = (far if far < 2 * span else 2 * span) * step
        span, length = span * 3, length - far
        for i in range(0, length, lanes(array)):
            at = array + i
            store(at, smaller(smaller(load(at), load(at + near)), load(at + far)))


@inline
def _find_extremes(w: FlatWindows, corner: Pointer, cell: Box, extremes: Pointer) -> None:
    size, pitch = cell.rows * w.pitch, w.sliding_pitch
    _fill(extremes, 2 * size, np.inf)
    for turn in range(2 * w.rows.phases * w.columns.phases):
        phase, is_negated = turn >> 1, turn & 1
        down, across = phase // w.columns.phases, phase % w.columns.phases
        height, length = taps_in_phase(w.rows, down), taps_in_phase(w.columns, across)
        rows, step = cell.rows + (height - 1) * w.rows.jump, w.columns.step.offset
        first = corner + (down * w.rows.phase_pitch + across * w.columns.phase_pitch)
        differ = _gather(
            w, cell, first, rows, cell.columns + (length - 1) * step, 1 - 2 * is_negated
        )
        if differ or w.skip_zeros:
            _slide(w.sliding, rows * pitch, height, w.rows.jump * pitch)
            _slide(w.sliding, cell.rows * pitch, length, step)
        for r in range(cell.rows):
            line, target = w.sliding + r * pitch, extremes + (is_negated * size + r * w.pitch)
            for j in range(0, cell.columns, lanes(corner)):
                store(target + j, smaller(load(line + j), load(target + j)))


@on_demand
def correct(settings: Pointer[FlatWindows], cell: Box, error: float) -> int:
    """One cell of outputs, in one plane."""
    w, width = settings[0], lanes(cell.sums)
    gain, size, again = w.gain[0], cell.rows * w.pitch, 0
    for part in range(1 + (w.imaginary_offset != 0)):
        extremes = w.extremes + 2 * part * size
        _find_extremes(w, cell.samples + part * w.imaginary_offset, cell, extremes)
    allowed, has_sums = splat(cell.sums, error * gain.error_spread), w.kernels[0].has_sums
    for r in range(cell.rows):
        lows, sums = w.extremes + r * w.pitch, cell.sums + r * cell.sums_row
        for j in range(0, cell.columns, width):
            low, high = load(lows + j), multiply(load(lows + (size + j)), -1)
            old, spread = load_between(sums + j, 0, cell.columns - j), high - low
            flat = flat_outputs(gain, low)
            if w.imaginary_offset:
                other = load(lows + (2 * size + j))
                spread = spread - (load(lows + (3 * size + j)) + other)
                flat = muladd(other, gain.imaginary, flat)
            new = old
            if gain.averages:  # a sum that overflowed stays infinite, and so is computed again
                new = where_zero(old - old, smaller(high, larger(low, old)), old)
            new = where_at_most(old, np.inf, where_zero(spread, flat, new), old)  # NaN stays
            if not has_sums:  # a window of NaN alone is NaN
                new = where_at_most(spread, -np.inf, np.nan, new)
            store_first(sums + j, cell.columns - j, new)
            if gain.nearness:
                offset, distance = low, spread
                if gain.averages:
                    offset = where_at_most(new - low, high - new, low, high)
                    distance = magnitude(new - offset)
                limit = muladd(magnitude(offset), gain.nearness, allowed)
                limit = smaller(limit, multiply(magnitude(offset), MOST_SPREAD))
                store(lows + j, offset)
                store(lows + (size + j), where_at_most(distance, limit, finite_part(spread), 0))
                again += less(0, load_between(lows + (size + j), 0, cell.columns - j)) != 0
    if not again:
        return 0
    w.budget[0] -= again * width * w.kernels[0].size
    if w.budget[0] < 0:
        return WANTS_PRECISION
    if w.kernels[0].is_wide:
        return sum_again(settings, view(w.kernels[0].weights, np.float64), cell)
    return sum_again(settings, view(w.kernels[0].weights, np.float32), cell)
