"""Levels a tile whose samples rise or fall exponentially, so that it needs fewer digits.

With x̃[i] = x[i]·2^(a·i) and k̃[t] = k[t]·2^(−a·t), every term of output o gains the same factor:
ỹ[o] = y[o]·2^(a·o). So the bound on ỹ is the bound on y. Each axis has its own slope a.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.filters.fft.buffers import TileBuffers
from fastconv.cpu.filters.fft.statistics import TileSurvey, survey
from fastconv.cpu.filters.fft.tile_state import (
    FACTS,
    MEAN,
    RECORD_WORDS,
    FftTile,
    TileArray,
    TileExtent,
    extents_of,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.work_sharing import share, shared_step
from fastconv.cpu.runtime import Address, Pointer, Real, Scratch, routine
from fastconv.cpu.runtime.indices import clamp

LIFT = 53.0  # bits by which every number grows at least, so that no subnormal one is rounded
LEAST_BITS, MOST_BITS = 4, 960  # that a tilt spans
SLOPE_UNIT = 2.0**-32  # slopes are its multiples, so that their products with indices are exact
RUN = 256  # columns whose factors come from one table


class _Scaling(NamedTuple):
    """target = source·2^(offset + sign·a·index)."""

    source: TileArray
    target: TileArray
    sign: float
    offset: float


class Tilt(NamedTuple):
    tile: Pointer[FftTile]
    survey: Pointer[TileSurvey]
    step: Address[shared_step]
    samples: TileArray
    taps: Pointer[Real]
    record: Pointer[int]
    facts: Pointer[float]
    slopes: Pointer[float]  # and after those, the exponent that output 0 gains
    factors: Pointer[float]
    scaling: Pointer[_Scaling]


@routine
def _scale_portion(job: Pointer[Tilt], _: Pointer[Any], index: int) -> int:
    """A factor may lie beyond the range of floats, so its square root is applied twice."""
    t, (source, target, sign, offset) = job[0], job[0].scaling[0]
    (planes, rows, columns), portions = extents_of(source), t.survey[0].portions
    across = (columns.size + RUN - 1) // RUN
    runs = source.layer_count * planes.size * rows.size * across
    for run in range(runs * index // portions, runs * (index + 1) // portions):
        line, left = run // across, run % across * RUN
        layer, p, r = (
            line // rows.size // planes.size,
            line // rows.size % planes.size,
            line % rows.size,
        )
        exponent = offset + sign * (t.slopes[0] * p + t.slopes[1] * r + t.slopes[2] * left)
        first = 2.0 ** (exponent / 2)
        old, new = row_of(source, layer, p, r) + left, row_of(target, layer, p, r) + left
        for j in range(clamp(columns.size - left, 0, RUN)):
            root = first * t.factors[j]
            new[j] = old[j] * root * root
    return 0


@routine
def _scale(job: Pointer[Tilt], scaling: _Scaling) -> int:
    t, surveyor = job[0], job[0].survey[0]
    t.scaling[0] = scaling
    for j in range(clamp(scaling.source.extents[2].size, 0, RUN)):
        t.factors[j] = 2.0 ** (scaling.sign * t.slopes[2] * j / 2)
    return share(surveyor.team, t.step, job, surveyor.portions)


@routine
def tilt(job: Pointer[Tilt], peak: float) -> int:
    """Replace the tile by a tilted copy and return 1, unless it is level. `peak` bounds it."""
    t = job[0]
    tile, extents, span = t.tile[0], t.samples.extents, 0.0
    x = tile.samples
    for axis in range(3):  # the slope that makes the first and the last eighth equally heavy
        for other in range(3):
            extents[other] = x.extents[other]
        _, size, pitch = extents[axis]
        eighth, t.slopes[axis] = (size + 7) // 8, 0
        if size > 1:
            extents[axis], ends = TileExtent(0, eighth, pitch), x.start + (size - eighth) * pitch
            survey(t.survey, TileArray(x.start, x.layers, x.layer_count, extents), np.inf, t.facts)
            first = t.facts[MEAN]
            survey(t.survey, TileArray(ends, x.layers, x.layer_count, extents), np.inf, t.facts)
            last = t.facts[MEAN]
            if (first > 0) & (last > 0) & (first + last < np.inf):
                t.slopes[axis] = (
                    (math.log(first) - math.log(last)) / math.log(2.0) / (size - eighth)
                )
        span += abs(t.slopes[axis]) * (tile.sums.extents[axis].size + tile.taps.extents[axis].size)
    room = MOST_BITS - (math.log(peak) / math.log(2.0) if peak > 1 else 0.0)
    if not (span > LEAST_BITS) & (room > LEAST_BITS):
        return 0

    sample_offset, tap_offset, shift, pitch = LIFT, LIFT, 0.0, 1
    for axis in range(2, -1, -1):
        slope = (
            int(t.slopes[axis] * (room / span if room < span else 1.0) / SLOPE_UNIT) * SLOPE_UNIT
        )
        sample_offset -= slope * x.extents[axis].size * (slope < 0)
        tap_offset += slope * tile.taps.extents[axis].size * (slope > 0)
        t.slopes[axis], shift = slope, shift + slope * x.extents[axis].first
        extents[axis] = TileExtent(x.extents[axis].first, x.extents[axis].size, pitch)
        pitch *= x.extents[axis].size
    t.slopes[3] = sample_offset + tap_offset - shift
    taps = TileArray(t.taps, tile.taps.layers, tile.taps.layer_count, tile.taps.extents)
    _scale(job, _Scaling(x, t.samples, 1.0, sample_offset))
    _scale(job, _Scaling(tile.taps, taps, -1.0, tap_offset))
    for word in range(RECORD_WORDS):
        t.record[word] = 0
    t.tile[0] = FftTile(t.samples, tile.sums, taps, t.record)
    return 1


@routine
def untilt(job: Pointer[Tilt]) -> int:
    sums = job[0].tile[0].sums
    return _scale(job, _Scaling(sums, sums, -1.0, -job[0].slopes[3]))


def describe(
    tiling: FftTiling, tile: Pointer, surveyor: TileSurvey, buffers: TileBuffers, record_bytes: int
) -> Tilt:
    dtype, layers, size = tiling.problem.compute, len(tiling.layers), math.prod(tiling.tile_samples)
    samples = buffers.reserve(layers * size * dtype.itemsize)
    return Tilt(
        tile=tile,
        survey=surveyor,
        step=_scale_portion.compile(Real=dtype),
        samples=TileArray(samples, np.arange(layers) * size, layers, Scratch(TileExtent, 3)),
        taps=buffers.reserve(layers * math.prod(tiling.spans) * dtype.itemsize),
        record=buffers.reserve(record_bytes),
        facts=Scratch(np.float64, FACTS),
        slopes=Scratch(np.float64, 4),
        factors=Scratch(np.float64, RUN),
        scaling=Scratch(_Scaling),
    )
