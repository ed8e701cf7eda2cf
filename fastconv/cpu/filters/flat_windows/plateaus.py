"""Fills in the outputs within a plateau, where all windows are flat and need no extremes found."""

from typing import Any

import numpy as np

from fastconv.cpu.filters.box import Box
from fastconv.cpu.filters.flat_windows.records import FlatWindows, Gain, sheet_offsets
from fastconv.cpu.runtime import inline
from fastconv.cpu.simd import lanes, muladd
from fastconv.cpu.simd.compare import (
    less,
    load_between,
    load_over,
    magnitude,
    nearest,
    store_first,
    where_at_most,
    where_zero,
)


@inline
def flat_outputs(gain: Gain, samples: Any) -> Any:
    """Of the windows that hold only these samples."""
    flat = muladd(samples, gain.snapped, 0)
    if gain.exact_limit:
        inexact = where_zero(samples - nearest(samples), magnitude(samples), np.inf)
        flat = where_at_most(inexact, gain.exact_limit, muladd(samples, gain.total, 0), flat)
    return flat


@inline
def fill_plateau(w: FlatWindows, part: Box) -> int:
    """From the part's first column on, for as long as its rows are equal. Returns how far."""
    if w.rows.phases + w.columns.phases > 2 or w.imaginary_offset:
        return 0
    first, width, step = part.samples, lanes(part.sums), w.columns.step.offset
    rows, beyond = part.rows + (w.rows.taps - 1) * w.rows.jump, (w.columns.taps - 1) * step
    level, stop, shift = 0, part.columns + beyond, step if beyond else 0
    while level < stop:
        count = stop - level
        top = load_between(first + level, 0, count)
        apart = magnitude(load_over(first + (level + shift), count - shift, top) - top)
        for sheet in range(w.sheets):
            samples = first + (level + sheet_offsets(w, part, sheet)[0])
            for r in range(rows):
                apart = apart + magnitude(
                    load_between(samples + r * part.sample_row, 0, count) - top
                )
        if less(0, where_zero(apart, 0, 1)):  # as it is for NaN and Inf
            break
        level += width
    columns = part.columns if level >= stop else (level - beyond) // width * width
    for j in range(0, columns, width):
        flat = flat_outputs(w.gain[0], load_between(first + j, 0, columns - j))
        for r in range(part.rows):
            store_first(part.sums + (r * part.sums_row + j), columns - j, flat)
    return columns if columns > 0 else 0
