"""Foresees what the guard will spend on windows that barely touch the input, as in "full" mode."""

import math

from fastconv.core.boundary import FILL
from fastconv.core.geometry import Axis
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.simd import lanes_of

OUTSIDE = 0.9  # the share of a window's width that lies beyond the input, for it barely to touch
THIN = 0.02  # the share of a kernel's width that must overlap positive samples to be safe
MARGIN = 1.27  # in favour of the plain round, since signed data leaves fewer groups


def barely_touched_axes(tiling: FftTiling) -> list[Axis]:
    axes = (strided.axis for strided in tiling.natural)
    return [
        a for a in axes if a.boundary == FILL and min(a.before, a.after) > OUTSIDE * (a.extent - 1)
    ]


def seconds(tiling: FftTiling) -> float:
    geometry = tiling.problem.geometry
    shares = [axis.taps / axis.outputs for axis in barely_touched_axes(tiling)]
    if tiling.problem.exact or tiling.problem.peak_accuracy:
        return 0
    cycles = sum(shares) * (THIN**2 * geometry.taps + tuning.FFT_EDGE_CYCLES * len(shares))
    further = len(shares) - 1
    corners = tuning.FFT_CORNER_COST * further**further if further > 0 else 0
    cycles += corners * math.prod(shares) * THIN**2 * geometry.taps
    return geometry.outputs / lanes_of(tiling.problem.compute) * cycles * tuning.FFT_CYCLE_SECONDS


def defeat(tiling: FftTiling) -> bool:
    """Whether the precise round would be quicker than the plain one with such windows."""
    return seconds(tiling) > (tuning.FFT_PRECISE_COST - 1) * MARGIN * tiling.seconds
