"""Finds the 1-D factors of a float kernel that is an outer product to within rounding."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.problem import Problem
from fastconv.cpu.filters.whole_numbers import FINEST_GRAIN, grain_of
from fastconv.cpu.runtime import Operand, Pointer, Real, inline, routine
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd.compare import binade

# How far each weight may lie from the product of its factors, in eps of that weight. Bounding
# each weight, not a norm, is what keeps every output within its own window's bound. Where an
# offset must cost nothing, every eps here means more windows to sum again.
TOLERANCE, OFFSET_TOLERANCE = 64, 6


class _Search(NamedTuple):
    weights: Pointer[Real]
    factors: Pointer[Real]
    shape: Pointer[int]
    ndim: int
    size: int
    first_factor: int  # where the weights of the pass that runs first start
    relative: float
    absolute: float
    most_grains: float  # larger weights may be whole only because they were rounded


@inline
def _whole_divisor(line: Pointer, taps: int, step: int, grain: float, peak: float) -> float:
    """The weights' greatest common divisor, times the power of two that brings them under 1."""
    common = 0
    for tap in range(taps):
        other = int(abs(line[tap * step]) / grain)
        while other:
            common, other = other, common % other
    return 2 * common * binade(peak / common)


@routine
def _find(job: Pointer[_Search], _: int) -> int:
    """Take the lines through the largest weight; 1 if their product is not the kernel.

    The first pass keeps the kernel's scale and no later weight passes 1, so nothing underflows
    between the passes unless its share of the result does. Whole weights get exact factors.
    """
    search = job[0]
    weights, width = search.weights, search.shape[search.ndim - 1]
    pivot, peak = 0, abs(weights[0]) * 1.0
    for i in range(search.size):
        if abs(weights[i]) > peak:
            pivot, peak = i, abs(weights[i]) * 1.0
    grain = grain_of(weights, search.size, 1.0, FINEST_GRAIN)
    is_whole = 0 < peak < grain * search.most_grains
    step, start, others, first_taps = search.size, 0, 1.0, 0
    for axis in range(search.ndim):
        taps = search.shape[axis]
        step //= taps
        line, divisor = weights + (pivot - pivot // step % taps * step), 1.0
        if start == search.first_factor:
            first_taps = taps
        elif peak:
            divisor = _whole_divisor(line, taps, step, grain, peak) if is_whole else peak
            others *= weights[pivot] / divisor
        for tap in range(taps):
            search.factors[start + tap] = line[tap * step] / divisor
        start += taps
    for tap in range(search.first_factor, search.first_factor + first_taps):
        search.factors[tap] /= others
    search.factors[start] = 1

    relative, absolute = (0.0, 0.0) if is_whole else (search.relative, search.absolute)
    last, differs = search.factors + (start - width), False
    for row in range(search.size // width):
        scale, rest, line = 1.0, row, last
        for axis in range(search.ndim - 2, -1, -1):
            line -= search.shape[axis]
            scale *= line[rest % search.shape[axis]]
            rest //= search.shape[axis]
        for tap in range(width):
            weight = weights[row * width + tap]
            allowed = relative * abs(weight) + absolute
            differs |= not (abs(scale * last[tap] - weight) <= allowed) or allowed == math.inf
    return int(differs)


def tolerance(problem: Problem) -> int:
    return OFFSET_TOLERANCE if problem.rules and problem.rules.ignores_offset else TOLERANCE


@cached
def _search(
    shape: tuple[int, ...], dtype: np.dtype, first_factor: int, eps: int
) -> tuple[Job, int]:
    sizes, limits = [taps for taps in shape if taps > 1], np.finfo(dtype)
    record = _Search(
        weights=Operand(0),
        factors=Operand(1),
        shape=np.array(sizes, np.int64),
        ndim=len(sizes),
        size=math.prod(sizes),
        first_factor=first_factor,
        relative=eps * float(limits.eps),
        absolute=eps * float(limits.smallest_subnormal),
        most_grains=2.0**limits.nmant,
    )
    return Job(_find.compile(Real=dtype), record, 1, 0), sum(sizes) + 1


def float_factors(weights: np.ndarray, first_factor: int, eps: int) -> np.ndarray | None:
    """The weights of the factored problem, from contiguous dense ones, each to within `eps`."""
    job, size = _search(weights.shape, weights.dtype, first_factor, eps)
    factors = np.empty(size, weights.dtype)
    return None if job(1, weights, factors) else factors
