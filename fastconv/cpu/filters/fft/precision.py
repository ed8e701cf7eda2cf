"""How large a tile's error is, and how many digits make it small enough.

A transform's error follows the norms of the whole tile, ‖x‖₂‖k‖₂, but an output may be off only in
proportion to its own window sum S = Σ|x||k|. Where S is far smaller, both arrays are cut into
digits of about 15 bits, x = Σ xᵢ and k = Σ kⱼ. The level Σ xᵢ⋆kⱼ over i + j = s is a small whole
number of its unit, so rounding removes its error. Only the last level, which takes all that is
left, has any. Each digit costs one more transform each way.

The digits are chosen by estimating S at a few outputs from a few of their terms. That decides only
the time: the bound on every output is checked afterwards.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.arrays import memory_bytes
from fastconv.core.dtypes import FLOAT32, FLOAT64
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft.tile_state import FftTile, TileExtent, extents_of, row_of, size_of
from fastconv.cpu.filters.fft.tiling import GROUP_VECTORS, FftTiling, is_complex_product
from fastconv.cpu.runtime import Pointer, Scratch, inline, on_demand
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes_of

CRUDE, GHOST, ECHO, SPUR = 12.0, 1.0, 10.0, 4.0  # see `estimate`
ALLOWED = 990  # eps of the window sum; the last roundings take the rest of 1000
EPS = float(np.finfo(np.float64).eps)
MOST_DIGITS, MOST_BITS = 48, 18  # so that the last digit's unit is still a normal float
MOST_PROBES = 64
UNSEEN = 0.1  # the share of a probe's neighbours that are taken to need one more digit than it
# Multiples of these, modulo 1, cover layers, planes, rows and columns evenly.
SPREAD = 0.4142135624, 0.7320508076, 0.7548776662, 0.6180339887


class WindowProbe(NamedTuple):
    mass: float  # the estimate of S
    cycles: float  # to sum directly all outputs that the probe stands for


class Precision(NamedTuple):
    tile: Pointer[FftTile]
    bits: Pointer[int]  # of a digit, by their number
    capacity: int  # the digits that this round has room for; 0 in the plain round
    least: int  # that are more precise than the plain round
    most: int
    crude: float  # the greatest error of a transform, in eps of the norms
    result_eps: float
    allowed: float
    negligible: float  # an error that the result's dtype cannot hold
    exact_sums: float  # whole numbers must add up exactly while their magnitudes stay within this
    plain_cycles: float
    digit_cycles: float
    memory_cycles: float  # of each digit beyond the least, whose memory no thread keeps
    term_cycles: float
    probe_count: int
    probe_terms: int
    probes: Pointer[WindowProbe]
    cycles: Pointer[float]  # that `forecast` expects


@inline
def estimate(norms: float, peak: float, tones: float) -> float:
    """A transform's greatest error in eps. It is calibrated, and a test checks the margin.

    Rounded twiddles leave a faint copy of x, shifted in time and frequency, which may match k:
    `norms` is ‖x‖₂‖k‖₂. The inverse leaves echoes of the largest sum, `peak`. Periodic data rounds
    periodically, into spurs: `tones` is the lesser of ‖x‖∞·max|K| and max|X|·‖k‖∞.
    """
    fine = GHOST * norms + ECHO * peak + SPUR * tones
    return fine if fine < CRUDE * norms else CRUDE * norms


@inline
def digits_error(p: Precision, norms: float, digits: int) -> float:
    """Each array is scaled by a power of two, which may leave half of its first digit unused."""
    bits = p.bits[digits if digits > p.capacity else p.capacity]
    products = 4.1 * digits if digits > 1 else 1.0
    return EPS * p.crude * products * norms * 2.0 ** (bits * (1.0 - digits))


@inline
def digits_cycles(p: Precision, digits: int) -> float:
    """Those of a tile's transforms. No digits stand for the plain round."""
    products = 1 + tuning.FFT_DIGIT_PRODUCT_COST * (digits - 1)
    fresh = p.memory_cycles * clamp(digits - p.least, 0, digits)
    return p.digit_cycles * digits * products + fresh if digits else p.plain_cycles


@inline
def safe_sum(p: Precision, error: float, grain: float, reserved: float) -> float:
    """The least S that allows this error, if other steps take `reserved` eps of the bound.

    Sums that are all multiples of a `grain` have to be exact while they fit the significand.
    """
    if (error < grain / 2) | (error < p.negligible):
        return 0.0
    return error + error / (p.result_eps * (p.allowed - reserved)) + 2 * p.exact_sums * grain


@inline
def _pick(number: int, step: float, count: int) -> int:
    place = number * step + 0.5
    return int((place - int(place)) * count)


@inline
def _overlap(x: TileExtent, taps: TileExtent, output: int) -> tuple[int, int, int]:
    """The first tap that meets a sample, that sample, and how many do."""
    first = clamp(x.first - output, 0, taps.size)
    count = clamp(x.first + x.size - output, first, taps.size) - first
    return first, first + output - x.first, count


@inline
def _probe(p: Precision, number: int, enough: float) -> WindowProbe:
    """It stops once S seems to be `enough`, and costs nothing if all its terms are zero."""
    tile = p.tile[0]
    x, y, k = extents_of(tile.samples), extents_of(tile.sums), extents_of(tile.taps)
    front, plane, depth = _overlap(x[0], k[0], _pick(number, SPREAD[1], y[0].size))
    top, row, height = _overlap(x[1], k[1], _pick(number, SPREAD[2], y[1].size))
    left, column, width = _overlap(x[2], k[2], _pick(number, SPREAD[3], y[2].size))
    count, mass, seen, nonzero = tile.samples.layer_count * depth * height * width, 0.0, 0, 0
    while (seen < p.probe_terms) & (count > 0):
        layer, a = _pick(seen, SPREAD[0], tile.samples.layer_count), _pick(seen, SPREAD[1], depth)
        b, c = _pick(seen, SPREAD[2], height), _pick(seen, SPREAD[3], width)
        sample = row_of(tile.samples, layer, plane + a, row + b)[column + c] * 1.0
        mass += abs(sample * row_of(tile.taps, layer, front + a, top + b)[left + c])
        seen, nonzero = seen + 1, nonzero + (sample != 0)
        if not mass * count < enough * (seen + 8):
            return WindowProbe(np.inf, 0.0)
    terms = count * nonzero / p.probe_terms * size_of(tile.sums) / p.probe_count
    return WindowProbe(mass * count / p.probe_terms, p.term_cycles * terms * (mass > 0))


@on_demand
def forecast(job: Pointer[Precision], norms: float, grain: float, plain: float, least: int) -> int:
    """The digits, from `least` on, that should finish the tile soonest.

    With none, the plain round would have the error `plain`.
    """
    p, best = job[0], least
    first = digits_error(p, norms, least) if least else plain
    for number in range(p.probe_count):
        p.probes[number] = _probe(p, number, 2 * safe_sum(p, first, grain, 0.0))
    p.cycles[0] = np.inf
    for digits in range(least, p.most + 1):
        cycles = digits_cycles(p, digits)
        if cycles >= p.cycles[0]:
            break
        needed = safe_sum(p, digits_error(p, norms, digits) if digits else plain, grain, 0.0)
        near = needed * 2.0**MOST_BITS * (digits > p.least)
        for number in range(p.probe_count):
            mass, direct = p.probes[number]
            cycles += direct if mass < needed else UNSEEN * direct if mass < near else 0.0
        if cycles < p.cycles[0]:
            best, p.cycles[0] = digits, cycles
    return best


def crude_error(tiling: FftTiling) -> float:
    return CRUDE + tiling.sheets // 4  # the sheets' products add up one by one


def digit_bits(tiling: FftTiling, digits: int) -> int:
    """The most with which every level but the last still rounds to its exact value."""
    taps = tiling.parts * math.prod(tiling.spans)
    sizes = tiling.sheets * math.sqrt(tiling.parts * math.prod(tiling.tile_samples) * taps)
    products = 0.49 / (EPS * (crude_error(tiling) + digits // 4) * max(1, digits - 1) * sizes)
    return min(MOST_BITS, int(math.log2(products) / 2) + 1)


def describe(tiling: FftTiling, tile: Pointer, capacity: int) -> Precision:
    problem, cycles = tiling.problem, tiling.tile_cycles
    narrow = tiling.narrow or (problem.result.kind == "f" and problem.result.itemsize < 8)
    digit_bytes = 3 * tiling.sheets * tiling.samples * FLOAT64.itemsize
    most = max(2, min(MOST_DIGITS, memory_bytes() // 16 // digit_bytes))
    precise_cycles = cycles * (1 if tiling.precise else tuning.FFT_PRECISE_COST)
    share = tuning.FFT_PRECISE_PROBING_TILES if tiling.precise else tuning.FFT_PROBING_TILES
    terms = share * cycles / tuning.FFT_PROBE_CYCLES
    probes = min(max(4, int(math.sqrt(terms / 4))), MOST_PROBES)
    pruned = tuning.FFT_PRUNED_SUM_COST if tiling.precise and tiling.axes > 1 else 1
    # Rounded up to a power of two, the number of digits takes few values to work out.
    widths = [digit_bits(tiling, 1 << power) for power in range(most.bit_length() + 1)]
    return Precision(
        tile=tile,
        bits=np.repeat(widths, [2, *(1 << power for power in range(most.bit_length()))]),
        capacity=capacity,
        least=tiling.least_digits,
        most=most,
        crude=crude_error(tiling) + capacity // 4,
        result_eps=float(np.finfo(FLOAT32 if narrow else FLOAT64).eps),
        # The errors of a complex number's two parts share one bound.
        allowed=ALLOWED / (math.sqrt(2) if is_complex_product(problem) else 1),
        negligible=2.0**-151 if tiling.narrow else 0.0,
        exact_sums=2.0 ** (24 if tiling.narrow else 53),
        plain_cycles=cycles,
        digit_cycles=precise_cycles / tiling.least_digits,
        memory_cycles=tuning.FFT_DIGIT_BYTE_CYCLES
        * digit_bytes
        * min(1, 2 / tiling.tiles)
        / tiling.sheets,
        term_cycles=pruned * tuning.FFT_SAMPLE_CYCLES / (GROUP_VECTORS * lanes_of(FLOAT64)),
        probe_count=probes,
        probe_terms=max(8, int(terms / probes)),
        probes=Scratch(WindowProbe, probes),
        cycles=Scratch(np.float64),
    )
