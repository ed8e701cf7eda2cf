"""Flat stays flat: a window of equal samples c gives exactly c·gain, for a gain of 1 or 0.

A kernel's *verdict* is that gain, or NO_GAIN, and the largest whole c whose sum is exact already,
and so is kept. The host judges the weights that it holds, and without a gain the tile kernel is
compiled without the search. Weights on the GPU are judged by each thread that finds a flat window.
A thread keeps a bit for each of its outputs in `flats`, and each window's first sample in `levels`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT32, float_compute_dtype, is_integer
from fastconv.core.geometry import Geometry
from fastconv.cuda.filters.tiling import GpuTiling
from fastconv.cuda.language import lang
from fastconv.cuda.runtime.launch import INLINE_BYTES

NO_GAIN = -1
TOLERANCE = 4 + 2**-6  # in eps·Σ|k|, with room for the rounding of the sums that judge
LARGEST_SCALE = 2.0**16  # at which weights count as whole


class GpuFlatSearch(NamedTuple):
    """What a tile kernel that looks for flat windows has compiled in."""

    compute: np.dtype
    parts: int  # of a sample, each with a level of its own: 2 where both arrays are complex
    judged: bool  # the host's verdicts follow the weights


def judge(kernel: np.ndarray, geometry: Geometry, result: np.dtype, compute: np.dtype) -> Any:
    """A verdict for each kernel of the bank, or None if none of them has a gain."""
    function = _recall if kernel.nbytes <= INLINE_BYTES else _judge
    return function(kernel.tobytes(), kernel.dtype, geometry, result, compute)


@np.errstate(all="ignore")
def _judge(data: bytes, dtype: Any, geometry: Geometry, result: Any, compute: Any) -> Any:
    banks_first = sorted(range(len(geometry)), key=lambda number: not geometry[number].bank)
    kernel = np.frombuffer(data, dtype).reshape(geometry.kernel_shape).transpose(banks_first)
    weights = kernel.reshape(-1, geometry.taps).astype(np.result_type(dtype, np.longdouble), "C")
    sums = result if result.kind in "fc" else float_compute_dtype(FLOAT32, result)
    eps = 0 if is_integer(dtype) else min(float(np.finfo(each).eps) for each in (dtype, sums))
    total, magnitude = weights.sum(1), abs(weights).sum(1)
    gain = (total.real > 0.5).astype(int)
    has_gain = (abs(total - gain) <= TOLERANCE * eps * magnitude) & np.isfinite(magnitude)
    largest_exact, whole, scale = np.zeros(len(gain)), has_gain & (total != gain), LARGEST_SCALE
    while scale >= 1 and whole.any():
        whole &= (weights * scale == np.rint(weights * scale)).all(1)
        largest_exact[whole] = 2 / np.finfo(compute).eps / (scale * magnitude[whole])
        scale /= 2
    verdicts = np.stack([np.where(has_gain, gain, NO_GAIN), largest_exact], 1)
    return verdicts.astype(compute) if has_gain.any() else None


_recall = cached(_judge)


def finding_flats(tiling: GpuTiling, search: GpuFlatSearch) -> Callable:
    run, run_step, in_line = tiling.block.run, tiling.run_step, tiling.block.segments > 0
    down, right = tiling.pitch * tiling.rows.tap_step, tiling.columns.tap_step
    along_step, across_step = (right, down) if in_line else (down, right)
    # The taps by which a window of the run lies past the last one, if the two can share samples.
    shift = run_step // along_step if along_step and run_step % along_step == 0 else 2**31
    zero, infinity = map(search.compute.type, (0, math.inf))
    zero_matters = search.parts > 1  # otherwise its sums are exact

    @lang.inline
    def find_flats(flats: int, levels: Any, corner: Any, height: int, width: int) -> int:
        """Clear bit i of `flats` unless this pass's samples for output i all equal `levels[i]`."""
        last, candidates = lang.at(corner, (height - 1) * down + (width - 1) * right), 0
        for i in range(run):  # on most data, two corners settle it
            level = lang.pick(levels, i)
            matters = (abs(level) < infinity) & ((level != zero) | zero_matters)
            candidates |= (matters & (last[i * run_step] == level)) << i
        along, across = (width, height) if in_line else (height, width)
        flats, shared, i = flats & candidates, 0, 0
        while flats >> i:
            window, is_flat, a = lang.at(corner, i * run_step), flats >> i & 1 == 1, shared
            while is_flat and a < along:
                for b in range(across):
                    is_flat &= window[a * along_step + b * across_step] == window[0]
                a += 1
            flats, shared = (flats, max(0, along - shift)) if is_flat else (flats & ~(1 << i), 0)
            i += 1
        return flats

    return find_flats


def replacing_flats(tiling: GpuTiling, search: GpuFlatSearch, locate: Callable) -> Callable:
    rows, columns, axes, run_step = tiling.rows, tiling.columns, tiling.outer_axes, tiling.run_step
    one_pass, number, eps = tiling.one_pass, search.compute.type, np.finfo(search.compute).eps
    zero, one, no_gain, infinity = map(number, (0, 1, NO_GAIN, math.inf))
    tolerance, significand, largest_scale = map(number, (TOLERANCE * eps, 2 / eps, LARGEST_SCALE))

    @lang.inline
    def look_up(weights: Any, job: Any, outer: int) -> tuple:
        verdict, step = lang.at(weights, job.weights), 2
        for n in range(axes):
            outer, i = lang.divide(outer, job.outer[n].outputs)
            if job.outer[n].bank_weight_step:
                verdict, step = lang.at(verdict, i * step), step * job.outer[n].outputs
        return verdict[0], verdict[1]

    @lang.inline
    def add_up(weights: Any, job: Any, outer: int) -> tuple:
        """The verdict on real weights that the host has not seen."""
        total, lost, magnitude, scale = zero, zero, zero, one
        for outer_tap in range(job.outer_taps):
            kernel = lang.at(weights, locate(job, outer, outer_tap)[2])
            for a in range(job.rows.taps):
                for b in range(job.columns.taps):
                    weight = kernel[a * rows.weight_step + b * columns.weight_step]
                    added = total + weight  # and its rounding error, by Knuth's two-sum
                    lost += (total - (added - (added - total))) + (weight - (added - total))
                    total, magnitude = added, magnitude + abs(weight)
                    while scale <= largest_scale and weight * scale != lang.nearest(weight * scale):
                        scale += scale
        gain = one if abs(total - one + lost) < abs(total + lost) else zero
        miss = abs(total - gain + lost)
        gain = gain if miss <= tolerance * magnitude < infinity else no_gain
        is_whole = miss > zero and scale <= largest_scale
        return gain, significand / (scale * magnitude) if is_whole else zero

    find_verdict = look_up if search.judged else add_up

    @lang.inline
    def replace_flats(
        sums: Any, flats: int, corner: Any, levels: Any, weights: Any, job: Any, outer: int
    ) -> Any:
        gain, largest_exact = find_verdict(weights, job, outer)
        i = 0
        while gain != no_gain and flats >> i:
            # A lone pass's tile is still there, so no registers need hold its levels.
            level = corner[i * run_step] if one_pass else lang.pick(levels, i)
            is_exact = zero < abs(level) <= largest_exact and level == lang.nearest(level)
            if flats >> i & 1 and not is_exact:
                sums = lang.put(sums, i, level if gain == one else zero)
            i += 1
        return sums

    return replace_flats
