"""Compares a few samples of each window, to rule out the windows that are far from flat."""

from typing import Any

import numpy as np

from fastconv.cpu.filters.box import Box, offset_in, part_of
from fastconv.cpu.filters.flat_windows.extremes import correct
from fastconv.cpu.filters.flat_windows.offsets import STRIP
from fastconv.cpu.filters.flat_windows.plateaus import fill_plateau
from fastconv.cpu.filters.flat_windows.records import (
    LEAST_SHARE,
    MOST_SPREAD,
    FlatWindows,
    Gain,
)
from fastconv.cpu.runtime import Pointer, call, inline, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import (
    add,
    lanes,
    load_strip,
    muladd,
    multiply,
    subtract,
    zero_strip,
)
from fastconv.cpu.simd.compare import larger, less, load_strip_within, magnitude, smaller

FLOAT64_EPS = float(np.finfo(np.float64).eps)


@inline
def _survives(strip: Box, probes: Pointer, stop: int, limits: Any, means: Any) -> bool:
    """Whether the probed samples leave any of a strip's windows possibly flat, or nearly.

    Where NaN is left out, few samples may be present. So the outputs are probes too: `means` are
    1/Σk and their relative error, or zeros.
    """
    (inverse_nearness, allowed, floor), corner = limits, strip.samples
    low = add(zero_strip(corner, STRIP), np.inf)
    high = multiply(low, -1)
    if means[1]:
        mean = multiply(load_strip_within(strip.sums, strip.columns), means[0])
        error = multiply(magnitude(mean), means[1])
        low, high = add(mean, error), subtract(mean, error)
    for pair in range(0, stop, 2):
        a = load_strip_within(corner + offset_in(strip, probes[pair]), strip.columns)
        b = load_strip_within(corner + offset_in(strip, probes[pair + 1]), strip.columns)
        low, high = smaller(a, smaller(b, low)), larger(a, larger(b, high))
        spread = subtract(high, low)
        excess = multiply(spread, inverse_nearness)
        if allowed:
            excess = multiply(subtract(spread, allowed), inverse_nearness)
            excess = larger(excess, muladd(spread, 1 / MOST_SPREAD, -floor))
        if not less(excess, magnitude(low)):
            return False
    return True


@inline
def gain_of(w: FlatWindows, kernel: int) -> Gain:
    if w.gain[0].kernel != kernel:
        call(w.measure, w.kernels, w.kernels[0].weights, kernel, w.sliding)
    return w.gain[0]


@inline
def _skip_unequal(a: Pointer, b: Pointer, left: int, stop: int, inverse_nearness: float) -> int:
    """`_survives` for the first two probes alone, which is enough for most whole strips."""
    strip = STRIP * lanes(a)
    while left + strip <= stop:
        first = load_strip(a + left, STRIP)
        apart = magnitude(subtract(first, load_strip(b + left, STRIP)))
        e = muladd(apart, -inverse_nearness, magnitude(first))
        if less(0, larger(e[0], larger(e[1], larger(e[2], larger(e[3], 0))))):
            break
        left += strip
    return left


@routine
def search(
    settings: Pointer[FlatWindows], kernel: int, box: Box, error: float, budget: float
) -> int:
    """Probe a box's windows, and correct the cells that need it. Returns a status.

    `error` is that of the sums beyond the part that follows each window's own samples. If summing
    windows again takes more products than `budget`, the status is WANTS_PRECISION.
    """
    w, strip = settings[0], STRIP * lanes(box.sums)
    # A large kernel takes long to add up, so that waits where the probes do not depend on it.
    found = w.gain[0] if w.kernels[0].always > w.kernels[0].ignores_offset else gain_of(w, kernel)
    if not (found.matters or w.kernels[0].always):
        return 0
    floor = 1e-30 if w.imaginary_offset else 0.0  # a real part of zero rules nothing out
    inverse_nearness = 1 / (found.nearness if found.nearness else FLOAT64_EPS)
    limits = inverse_nearness, error * found.error_spread + floor, floor
    is_plain, w.budget[0] = limits[1] == 0 and not w.skip_zeros, budget
    means = 0.0, 0.0
    if w.mean_error:
        means = 1 / found.snapped, w.mean_error / (LEAST_SHARE if found.is_signed else 1)
    one, other = offset_in(box, w.shared_probes[0]), offset_in(box, w.shared_probes[1])
    for plane in range(box.planes):
        for top in range(0, box.rows, w.cell_rows):
            samples = box.samples + (plane * box.sample_plane + top * box.sample_row)
            stop, left = clamp(box.rows, top, top + w.cell_rows), 0
            while True:
                if is_plain:
                    left = _skip_unequal(
                        samples + one, samples + other, left, box.columns, limits[0]
                    )
                if left >= box.columns:
                    break
                row, size = top, (1, box.columns - left)
                strips = part_of(box, plane, top, left, size)
                if not _survives(strips, w.shared_probes, w.shared_count, limits, (0.0, 0.0)):
                    row = stop
                while row < stop and not _survives(
                    part_of(box, plane, row, left, size), w.probes, w.probe_count, limits, means
                ):
                    row += 1
                if row == stop:
                    left += strip
                    continue
                if not gain_of(w, kernel).matters:
                    return 0
                filled = fill_plateau(w, part_of(box, plane, top, left, (stop - top, size[1])))
                if filled:
                    left += filled
                    continue
                row = row if w.cell_columns == strip else top  # only one strip was probed
                size = stop - row, clamp(box.columns - left, 0, w.cell_columns)
                status = correct(settings, part_of(box, plane, row, left, size), error)
                if status:
                    return status
                left += w.cell_columns
    return 0
