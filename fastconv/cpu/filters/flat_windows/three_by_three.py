"""The direct loop for a 3×3 kernel, as y = c·Σk + Σ k·(x − c), which needs no correcting.

c is the sample under the heaviest tap. So few samples are often equal in a photograph, and so
quickly summed, that looking for flat windows afterwards would take longer than the sums.
"""

from typing import Any

import numpy as np

from fastconv.cpu.filters.box import Box
from fastconv.cpu.filters.flat_windows.records import FlatWindows
from fastconv.cpu.filters.whole_numbers import FINEST_GRAIN
from fastconv.cpu.runtime import Pointer, Real, inline, on_demand
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import at_least, pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import add, lanes, load_rows, muladd, store_rows, subtract, zero_strip
from fastconv.cpu.simd.compare import finite_part, less, one_unless_less
from fastconv.cpu.simd.masked import AHEAD, prefetch_rows

ROWS, ROWS_READ = 4, 6
HAS_ROOM = VECTORS.registers > 16  # for a second set of sums, which need not wait for the first
NEGLIGIBLE = 2.0**-40  # of Σ|k|; times a sample, far less than one float32 step may cost


@inline
def _heaviest(w: FlatWindows, box: Box, kernel: Pointer) -> tuple[int, bool]:
    """The offset of its sample, and whether this form keeps every rule for the kernel."""
    offset, peak, size, is_whole = 0, 0.0, 0.0, True
    for tap in range(9):
        row, column = tap // 3, tap % 3
        weight = abs(kernel[row * w.rows.weight_stride + column * w.columns.weight_stride]) * 1.0
        size, is_whole = (
            size + weight,
            is_whole & (weight / FINEST_GRAIN == np.rint(weight / FINEST_GRAIN)),
        )
        if weight > peak:
            offset, peak = row * box.sample_row + column * w.columns.step.offset, weight
    gain = w.gain[0]
    # Differences from a large c could outgrow exact sums, and one Σk must serve all windows.
    stays_whole = 2 * peak >= size or not is_whole
    has_one_sum = abs(gain.snapped - gain.total) <= NEGLIGIBLE * size or gain.nearness == 0
    return offset, stays_whole and has_one_sum and gain.exact_limit == 0


@inline
def _add_column(y: Any, samples: Pointer, pitch: int, c: Any, weights: Pointer, step: int) -> Any:
    """To the outputs of ROWS rows, whose sums do not wait for each other."""
    x = load_rows(settled(samples), pitch, zero_strip(samples, ROWS_READ))
    y = muladd(subtract((x[0], x[1], x[2], x[3]), c), weights[0], y)
    y = muladd(subtract((x[1], x[2], x[3], x[4]), c), weights[step], y)
    return muladd(subtract((x[2], x[3], x[4], x[5]), c), weights[2 * step], y)


@on_demand
def sum_with_care(settings: Pointer[FlatWindows], box: Box, kernel: Pointer[Real]) -> int:
    """At least ROWS rows of a vector each. Returns 0 if the plain loop has to sum them instead."""
    w, width, zeros = settings[0], lanes(kernel), zero_strip(kernel, ROWS)
    heaviest, is_able = _heaviest(w, box, kernel)
    if not is_able:
        return 0
    pitch, step, gain = box.sample_row, w.columns.step.offset, w.gain[0].snapped
    down, across = w.rows.weight_stride, w.columns.weight_stride
    rows, spoiled = at_least(box.rows, ROWS), zeros
    columns = at_least(box.columns, width)
    for plane in range(box.planes):
        for top in range(0, rows, ROWS):
            row, left = pulled_in(top, ROWS, rows), 0
            samples = box.samples + (plane * box.sample_plane + row * pitch)
            results = box.sums + (plane * box.sums_plane + row * box.sums_row)
            while left < columns:
                at, left = pulled_in(left, width, columns), left + width
                x = samples + at
                prefetch_rows(x + (2 * pitch + AHEAD * width), pitch, ROWS)
                prefetch_rows(results + (at + AHEAD * width), box.sums_row, ROWS)
                c = finite_part(load_rows(settled(x + heaviest), pitch, zeros))
                y = _add_column(zeros, x, pitch, c, kernel, down)
                z = _add_column(zeros if HAS_ROOM else y, x + step, pitch, c, kernel + across, down)
                y = _add_column(
                    y if HAS_ROOM else z, x + 2 * step, pitch, c, kernel + 2 * across, down
                )
                y = muladd(c, gain, add(y, z) if HAS_ROOM else y)
                store_rows(settled(results + at), box.sums_row, y)
                if w.skip_zeros:
                    spoiled = muladd(y, 0, spoiled)
    # A NaN may have met a weight of zero that takes no part.
    return int(not less(0, one_unless_less(spoiled, 1)))
