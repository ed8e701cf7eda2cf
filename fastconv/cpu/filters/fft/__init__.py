"""The FFT method: overlap-save on tiles, with a guard that keeps every output within its bound.

planning     tiling, lengths
a call       rounds → job → tile; work_sharing lets idle threads join in, and buffers places them
transform    statistics, transform, twiddles
hard data    precision chooses the digits, tilting levels a tile, and repair/ mends what is left
for all      tile_state
"""

import math

from fastconv.core.caching import cached
from fastconv.core.dtypes import INT64
from fastconv.core.first_use import load
from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters import direct
from fastconv.cpu.filters.fft.repair import border_cost
from fastconv.cpu.filters.fft.tiling import FftTiling

REQUIRES = "the whole kernel, not its factors"
FEW_TAPS = 48  # the direct loop always wins below this, so `cost` needs no search
# Tiles span a dilated kernel, gaps and all. Past both limits that is out of proportion.
MOST_SAMPLES, MOST_GROWTH = 1 << 22, 64


def supports(problem: Problem) -> bool:
    return not problem.factored


@cached
def _first_round(problem: Problem) -> tuple[FftTiling | None, float]:
    """Its tiling, or None where only the direct loop will do, and the seconds of the call."""
    if problem.compute == INT64 and problem.result.kind != "f":  # no float holds such sums
        return None, 0
    tiling, geometry = FftTiling(problem, False), problem.geometry
    needed = math.prod(geometry.input_shape) + geometry.outputs + math.prod(geometry.kernel_shape)
    if tiling.samples * tiling.sheets * tiling.banks > max(MOST_SAMPLES, MOST_GROWTH * needed):
        return None, 0
    if problem.compute != INT64 and not border_cost.defeat(tiling):
        return tiling, tiling.seconds + border_cost.seconds(tiling)
    precise = FftTiling(problem, True)  # the plain round would mostly be lost
    return precise, precise.seconds


def cost(problem: Problem) -> float:
    if problem.geometry.taps < FEW_TAPS:
        return tuning.FFT_CALL_SECONDS + 2 * direct.cost(problem)
    tiling, seconds = _first_round(problem)
    return seconds if tiling else math.nextafter(direct.cost(problem), math.inf)


def prepare(problem: Problem) -> Runner:
    tiling, _ = _first_round(problem)
    if tiling is None:
        return direct.prepare(problem)
    rounds = load("fastconv.cpu.filters.fft.rounds")  # "auto" imports this module for `cost` alone
    return Runner(rounds.FftRounds(problem, tiling), lambda weights: (weights, {}))
