"""Finds the 1-D factors of a float kernel that is an outer product to within rounding."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu.native import Operand, Pointer, Real, routine
from fastconv.cpu.threads import Job

# How far each weight may lie from the product of its factors, in eps of that weight. Bounding
# each weight, not a norm, is what keeps every output within its own window's bound.
TOLERANCE = 64


class _Search(NamedTuple):
    weights: Pointer[Real]
    factors: Pointer[Real]
    shape: Pointer[int]
    ndim: int
    size: int
    relative: float
    absolute: float


@routine
def _find(job: Pointer[_Search], _: int) -> int:
    """Take the lines through the largest weight; 1 if their product is not the kernel.

    Every factor but the last is scaled to Σ|f| ≤ 1, so that its pass cannot overflow where the
    whole sum does not. Powers of two keep that scaling exact.
    """
    search = job[0]
    weights, width = search.weights, search.shape[search.ndim - 1]
    pivot, peak = 0, abs(weights[0])
    for i in range(search.size):
        if abs(weights[i]) > peak:
            pivot, peak = i, abs(weights[i])
    step, line, gain = search.size, search.factors, 1.0
    for axis in range(search.ndim):
        taps = search.shape[axis]
        step //= taps
        first = weights + (pivot - pivot // step % taps * step)
        divisor, multiplier = 1.0, gain
        if axis + 1 < search.ndim and weights[pivot] != 0:
            divisor, multiplier, magnitude = weights[pivot], 1.0, 0.0
            for tap in range(taps):
                magnitude += abs(first[tap * step] / divisor)
            while magnitude * multiplier > 1:
                multiplier, gain = multiplier / 2, gain * 2
        for tap in range(taps):
            line[tap] = first[tap * step] / divisor * multiplier
        line += taps
    line[0] = 1
    last, differs = line - width, False
    for row in range(search.size // width):
        scale, rest, line = 1.0, row, last
        for axis in range(search.ndim - 2, -1, -1):
            line -= search.shape[axis]
            scale *= line[rest % search.shape[axis]]
            rest //= search.shape[axis]
        for tap in range(width):
            weight = weights[row * width + tap]
            allowed = search.relative * abs(weight) + search.absolute
            differs |= not (abs(scale * last[tap] - weight) <= allowed) or allowed == math.inf
    return int(differs)


@cached
def _search(shape: tuple[int, ...], dtype: np.dtype) -> tuple[Job, int]:
    sizes, limits = [taps for taps in shape if taps > 1], np.finfo(dtype)
    tolerances = TOLERANCE * float(limits.eps), TOLERANCE * float(limits.smallest_subnormal)
    record = _Search(
        Operand(0), Operand(1), np.array(sizes, np.int64), len(sizes), math.prod(sizes), *tolerances
    )
    return Job(_find.compile(Real=dtype), record, 1, 0), sum(sizes) + 1


def float_factors(weights: np.ndarray) -> np.ndarray | None:
    """The weights of the factored problem, from contiguous dense ones."""
    job, size = _search(weights.shape, weights.dtype)
    factors = np.empty(size, weights.dtype)
    return None if job(1, weights, factors) else factors
