"""Samples so near the largest float that a sum can overflow on its way to a finite result.

Rasters use such samples for "no data". The processor notes any overflow at no cost, so only a call
that met one comes here.
"""

import math
from collections.abc import Callable

import numpy as np

from fastconv.core.slabs import in_pieces

LARGEST = float(np.finfo(np.float64).max)
LARGEST_STEP = 1000
ROUNDING = 1 + 1000 * float(np.finfo(np.float64).eps)  # may carry a finite sum this far past it


def _largest_exponent(array: np.ndarray) -> int:
    """Of its finite values."""
    largest = 0.0
    for piece in in_pieces(np.asarray(array)):
        for part in (piece.real, piece.imag) if piece.dtype.kind == "c" else (piece,):
            ends = [abs(float(end.reduce(part, None, initial=0))) for end in (np.fmin, np.fmax)]
            if math.inf in ends:
                ends = [float(np.abs(part).max(initial=0, where=np.isfinite(part)))]
            largest = max(largest, *ends)
    return math.frexp(largest)[1]


def sum_exponent(x: np.ndarray, fill: complex, weights: np.ndarray, taps: int) -> int:
    """No sum of these finite samples, nor of their differences, reaches 2 to this power."""
    samples = max(_largest_exponent(x), _largest_exponent(np.array(fill, complex)))
    return samples + max(1, _largest_exponent(weights)) + taps.bit_length() + 2


def _scale(values: np.ndarray, bits: int) -> None:
    """By 2**bits, in steps that a float can hold: `np.ldexp` takes twenty times as long."""
    for step in range(0, abs(bits), LARGEST_STEP):
        values *= 2.0 ** math.copysign(min(abs(bits) - step, LARGEST_STEP), bits)


@np.errstate(all="ignore")
def scaled_down(
    correlate: Callable[[np.ndarray], np.ndarray], samples: np.ndarray, bits: int
) -> np.ndarray:
    """`correlate(samples)`, computed at 2**-bits of their size. It must return a new array."""
    if not bits:
        return correlate(samples)
    small = np.array(samples, np.result_type(samples.dtype, np.float64), order="C")
    parts = small.reshape(-1).view(np.float64)
    _scale(parts, -bits)
    result = correlate(small)
    parts, limit = result.reshape(-1).view(np.float64), math.ldexp(LARGEST, -bits)
    beyond = np.flatnonzero(abs(parts) > limit)
    rounded_past = beyond[abs(parts[beyond]) <= limit * ROUNDING]
    parts[rounded_past] = np.copysign(limit, parts[rounded_past])
    _scale(parts, bits)
    return result
