"""The FFT method: overlap-save on tiles, with a guard that keeps every output within its bound."""

import math

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.core.dtypes import FLOAT32, FLOAT64, INT64
from fastconv.core.problem import Problem, Runner
from fastconv.cpu import direct
from fastconv.cpu.fft.tiling import CALL_SECONDS, Tiling

REQUIRES = "the whole kernel, not its factors"
FEW_TAPS = 48  # the direct loop always wins below this, so `cost` needs no search
RIM_TAPS = 1 << 15  # with fewer, direct sums mend the rims of "full" mode quickly
RIM_COST, RIM_TAP_SECONDS = 1.15, 50e-9  # what mending them adds
SPLIT_COST = 2.5  # transforms of whole and fractional parts, against plain ones
# Tiles span a dilated kernel, gaps and all. Past both limits that is out of proportion.
MOST_SAMPLES, MOST_GROWTH = 1 << 22, 64


def supports(problem: Problem) -> bool:
    return not problem.factored


def _first_tiling(problem: Problem) -> Tiling | None:
    """None where only the direct loop will do."""
    if problem.compute == INT64:  # the samples themselves may not fit a float
        return None
    tiling, geometry = (
        Tiling(problem, FLOAT64 if problem.exact else problem.compute),
        problem.geometry,
    )
    needed = math.prod(geometry.input_shape) + geometry.outputs + math.prod(geometry.kernel_shape)
    held = tiling.samples * tiling.sheets * tiling.banks
    return tiling if held <= max(MOST_SAMPLES, MOST_GROWTH * needed) else None


def cost(problem: Problem) -> float:
    if problem.geometry.taps < FEW_TAPS:
        return CALL_SECONDS + 2 * direct.cost(problem)
    tiling = _first_tiling(problem)
    if tiling is None:
        return math.nextafter(direct.cost(problem), math.inf)
    if _has_rims(tiling):
        return RIM_COST * tiling.seconds + problem.geometry.taps * RIM_TAP_SECONDS
    return tiling.seconds


def _has_rims(tiling: Tiling) -> bool:
    """Whether the windows in the corners barely touch the input, which keeps the guard busy."""
    axes = [window.dimension.axis for window in tiling.transformed]
    return (
        len(axes) > 1
        and not tiling.problem.exact
        and all(a.boundary == FILL and min(a.before, a.after) >= 0.9 * (a.extent - 1) for a in axes)
    )


def _has_wide_rims(tiling: Tiling) -> bool:
    """Whether so many windows barely touch the input that a plain round is bound to fail.

    That is "full" mode with a large kernel of about the input's size, as in an autocorrelation.
    """
    axes = [window.dimension.axis for window in tiling.transformed]
    return (
        _has_rims(tiling)
        and tiling.problem.geometry.taps > RIM_TAPS
        and all(3 * axis.extent > axis.outputs for axis in axes)
    )


def _ladder(problem: Problem, first: Tiling) -> list[tuple[np.dtype, bool, float]]:
    """Each round's dtype, whether it splits its numbers, and the seconds of the round after it."""
    dtype, last = first.problem.compute, direct.cost(problem)
    split = dtype != FLOAT32
    precise = first.seconds * SPLIT_COST if split else Tiling(problem, FLOAT64).seconds
    if precise > last:
        return [(dtype, False, last)]
    if _has_wide_rims(first):
        return [(FLOAT64, split, last)]
    return [(dtype, False, precise), (FLOAT64, split, last)]


def prepare(problem: Problem) -> Runner:
    from fastconv.cpu.fft.rounds import Rounds  # "auto" imports this module for `cost` alone

    first = _first_tiling(problem)
    if first is None:
        return direct.prepare(problem)
    return Runner(Rounds(problem, _ladder(problem, first)), lambda weights: (weights, {}))
