"""Adds up a kernel's weights, to learn what it should make of a flat window."""

import numpy as np

from fastconv.cpu.filters.flat_windows.records import Gain, Given, Kernels
from fastconv.cpu.filters.whole_numbers import FINEST_GRAIN, grain_of
from fastconv.cpu.runtime import Pointer, inline, routine
from fastconv.cpu.simd import lanes, load, load_as, splat, store, total
from fastconv.cpu.simd.compare import larger, largest, magnitude

ALLOWED_EPS = 1000
FLOAT32_EPS = float(np.finfo(np.float32).eps)


@inline
def _snapped(value: float, tolerance: float) -> float:
    nearer = 1.0 if value > 0.5 else 0.0
    return nearer if abs(value - nearer) <= tolerance else value


@inline
def _as_summed(value: float, kernels: Kernels) -> float:
    """Rounded as float32 sums see it, so that an FFT's float64 tiles give the same products."""
    return float(np.float64(np.float32(value))) if kernels.is_narrow else value


@routine
def measure(
    settings: Pointer[Kernels], given: Pointer[Given], number: int, room: Pointer[float]
) -> int:
    """Fill in the `Gain` of one kernel of the bank. `room` holds a vector."""
    k, width, zeros = settings[0], lanes(room), splat(room, 0)
    weights = given + number % k.bank_size * k.size
    sums = lost = mass = highest = deepest = zeros
    for first in range(0, k.size, width):
        if first + width <= k.size:
            values = load_as(weights + first, room)
        else:
            store(room, zeros)
            for i in range(k.size - first):
                room[i] = weights[first + i]
            values = load(room)
        highest, deepest = larger(values, highest), larger(zeros - values, deepest)
        mass, values = mass + magnitude(values), values - lost
        grown = sums + values  # Kahan's sum
        sums, lost = grown, (grown - sums) - values
    store(room, sums)
    real, imaginary, size = 0.0, 0.0, total(mass)
    for i in range(0, width, 2):
        real, imaginary = real + room[i], imaginary + room[i + 1]
    if not k.is_complex:
        real, imaginary = real + imaginary, 0.0

    tolerance = k.tolerance * size
    snapped, turned = _snapped(real, tolerance), _snapped(imaginary, tolerance)
    snaps = abs(real - (real > 0.5)) <= tolerance or (k.is_complex != 0 and turned == 0)
    exact_limit = 0.0
    if snapped != real:
        grain = grain_of(weights, k.size, 1.0, FINEST_GRAIN)
        exact_limit = 2.0 ** (24 if k.is_narrow else 53) * grain / size
    if number >= k.bank_size:  # for the imaginary part of the result
        real, snapped, turned = imaginary, turned, -snapped

    # Where the samples are nearly equal, no partial sum passes the weights of one sign together.
    error = k.precision * (k.roundings * (size + abs(real)) / (4 * size) + 1)
    is_signed = (largest(highest) > 0) & (largest(deepest) > 0)
    has_offset = (k.ignores_offset != 0) & is_signed
    is_exact = k.size == 1 and snapped == real  # a copy
    if not (has_offset or k.is_complex):  # or an average in float64, on its way to float32
        is_exact |= abs(real - 1) + (k.roundings + 10) * k.precision * FLOAT32_EPS * size < k.unseen
    matters = k.always != 0 or ((snaps | has_offset) and size > k.harmless and not is_exact)
    averages = snapped == 1 and largest(deepest) == 0 and k.has_sums > k.is_complex
    nearness = error_spread = 0.0
    if averages and k.average_nearness:
        real, nearness, error_spread = snapped, k.average_nearness, 1.0
    elif has_offset:
        nearness = error / (ALLOWED_EPS - error)
        error_spread = 1 / ((ALLOWED_EPS - error) * FLOAT32_EPS * size)
    k.gain[0] = Gain(
        kernel=number,
        matters=int(matters and size < np.inf),
        averages=int(averages),
        is_signed=int(is_signed),
        size=size,
        total=_as_summed(real, k),
        snapped=_as_summed(snapped, k),
        imaginary=_as_summed(-turned, k),
        exact_limit=exact_limit,
        nearness=nearness,
        error_spread=error_spread,
    )
    return 0
