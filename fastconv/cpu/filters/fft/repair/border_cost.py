"""Foresees what the guard will spend on windows that barely touch the input, as in "full" mode."""

import math

from fastconv.core.boundary import FILL
from fastconv.core.geometry import Axis
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.simd import lanes_of

OUTSIDE = 0.9  # of a window's width, at least, for it to lie on a rim
# The share of a kernel's width that must overlap positive samples to outweigh a plain error.
FLAT, PEAKED = 0.02, 0.2
PEAKEDNESS = {1: 2.0, 2: 3.0, 3: 4.0}  # of mean(k²) / mean(|k|)², by axes; noise has 1.6
CORNERS = {0: 0, 1: 2.5, 2: 60, 3: 250}  # their cost by axes, in rims as long as the kernel
MARGIN = 1.27  # in favour of the plain round, since signed data leaves fewer doubts


def axes_with_rims(tiling: FftTiling) -> list[Axis]:
    axes = (layout.strided.axis for layout in tiling.transformed)
    return [
        a for a in axes if a.boundary == FILL and min(a.before, a.after) > OUTSIDE * (a.extent - 1)
    ]


def seconds(tiling: FftTiling, width: float) -> float:
    geometry, shares = tiling.problem.geometry, [a.taps / a.outputs for a in axes_with_rims(tiling)]
    if tiling.problem.exact:
        return 0
    cycles = sum(shares) * (width**2 * geometry.taps + tuning.FFT_EDGE_CYCLES * len(shares))
    cycles += CORNERS[len(shares)] * math.prod(shares) * (FLAT * geometry.taps) * FLAT
    return geometry.outputs / lanes_of(tiling.problem.compute) * cycles * tuning.FFT_CYCLE_SECONDS


def defeat(tiling: FftTiling, width: float) -> bool:
    """Whether the precise round would be quicker than the plain one with such rims."""
    return seconds(tiling, width) > (tuning.FFT_PRECISE_COST - 1) * MARGIN * tiling.seconds
