"""Sums nearly flat windows again without their offset: y = c·Σk + Σ k·(x − c).

With c a sample of the window the differences are small, and so are the rounding errors.
"""

from typing import Any

from fastconv.cpu.filters.box import Box, offset_in, part_of
from fastconv.cpu.filters.flat_windows.records import (
    FlatWindows,
    Given,
    sheet_offsets,
    taps_in_phase,
)
from fastconv.cpu.runtime import Pointer, inline, on_demand
from fastconv.cpu.simd import add, lanes, load, load_strip, muladd, store, subtract, zero_strip
from fastconv.cpu.simd.compare import (
    less,
    load_between,
    load_strip_within,
    store_first,
    where_zero,
)

STRIP = 4  # vectors
RUN = 256  # terms in a partial sum


@inline
def _sum_differences(w: FlatWindows, given: Pointer, strip: Box, c: Any) -> Any:
    corner, count = strip.samples, strip.columns
    total = run = zeros = zero_strip(corner, STRIP)
    rows, columns, terms = w.rows, w.columns, 0
    for sheet in range(w.sheets):
        sample, weight = sheet_offsets(w, strip, sheet)
        for r in range(rows.taps):
            row = sample + r % rows.phases * rows.phase_pitch
            row += r // rows.phases * offset_in(strip, rows.step)
            for phase in range(columns.phases):
                samples = corner + (row + phase * columns.phase_pitch)
                weights = given + (weight + r * rows.weight_stride + phase * columns.weight_stride)
                for _ in range(taps_in_phase(columns, phase)):
                    if weights[0] != 0 or not w.skip_zeros:
                        differences = subtract(load_strip_within(samples, count), c)
                        run, terms = muladd(differences, weights[0], run), terms + 1
                    if terms == RUN:
                        total, run, terms = add(total, run), zeros, 0
                    samples += columns.step.offset
                    weights += columns.phases * columns.weight_stride
    return add(total, run)


@on_demand
def sum_again(settings: Pointer[FlatWindows], given: Pointer[Given], cell: Box) -> int:
    """`extremes` holds each window's c, and then its spread, or 0 to leave it alone."""
    w, width = settings[0], lanes(cell.sums)
    size, total = cell.rows * w.pitch, w.gain[0].total
    for r in range(cell.rows):
        for left in range(0, cell.columns, STRIP * width):
            lows, count = w.extremes + (r * w.pitch + left), cell.columns - left
            strip = part_of(cell, 0, r, left, (1, count))
            if not less(0, load_strip_within(lows + size, count)):
                continue
            c = load_strip(lows, STRIP)
            store(lows, muladd(c, total, _sum_differences(w, given, strip, c)))
            for j in range(0, count if count < STRIP * width else STRIP * width, width):
                old = load_between(strip.sums + j, 0, count - j)
                new = where_zero(load(lows + (size + j)), old, load(lows + j))
                store_first(strip.sums + j, count - j, new)
    return 0
