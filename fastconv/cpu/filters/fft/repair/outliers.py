"""Takes the few samples that dwarf the others out of a transform, and adds them directly.

A transform's error grows with its largest samples, and would swamp the windows that miss them.
Sparse samples are all outliers, and then need no transform at all.
"""

from typing import NamedTuple

import numpy as np

from fastconv.core.problem import NOT_COMPILED
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft.repair.reversed_kernel import ReversedKernel, first_tap, lay_out
from fastconv.cpu.filters.fft.statistics import TileSurvey, survey
from fastconv.cpu.filters.fft.tile_state import (
    EXCLUDED,
    FACTS,
    LIMIT,
    MEAN,
    PEAK,
    REACH,
    TileEntry,
    extents_of,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.work_sharing import share, shared_step
from fastconv.cpu.runtime import (
    Address,
    Pointer,
    Real,
    Scratch,
    element,
    inline,
    on_demand,
    routine,
    view,
)
from fastconv.cpu.runtime.aligned import round_up
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.numba_internals import trailing_zeros
from fastconv.cpu.simd import lanes, lanes_of, load, muladd, splat, store
from fastconv.cpu.simd.compare import less, load_between, magnitude, store_first

CREST = 40  # a peak of more means than this is worth a look; noise reaches about 7
OUTLIER = 16  # means
PEELS = 6  # each takes a pass over the samples
# The sums of a block add up 128 outliers, and then at most 256 of those: 192 eps at worst.
RUN, MOST_OUTLIERS, SCATTER_EPS = 128, 1 << 15, 200
BLOCK_BYTES, BLOCK_ROWS = 16 << 10, 16  # a block of sums stays in L1


class Outliers(NamedTuple):
    taps: Pointer[ReversedKernel]
    survey: Pointer[TileSurvey]
    step: Address[shared_step]
    most: int
    block_rows: int
    block_columns: int
    found: Pointer[TileEntry]
    listed: Pointer[int]  # how many


@inline
def stands_out(facts: Pointer) -> bool:
    return facts[PEAK] / CREST > facts[MEAN]


@on_demand
def peel(job: Pointer[Outliers], facts: Pointer[float]) -> int:
    """Lower the samples' LIMIT while few lie past it, and list those. Returns how many they are."""
    o, trial, not_finite = job[0], facts + FACTS, facts[EXCLUDED]
    x, count = o.taps[0].tile[0].samples, 0
    (planes, rows, columns), width = extents_of(x), lanes(x.start)
    for _ in range(PEELS):
        limit = element(x.start, OUTLIER * facts[MEAN]) * 1.0
        if not (stands_out(facts) & (limit > 0)):
            break
        survey(o.survey, x, limit, trial)
        if trial[EXCLUDED] - not_finite > o.most:
            break
        for fact in range(FACTS):
            facts[fact] = trial[fact]
    for stacked in range(x.layer_count * planes.size * (facts[LIMIT] < np.inf)):
        layer, p = stacked // planes.size, stacked % planes.size
        for r in range(rows.size):
            row, j = row_of(x, layer, p, r), 0
            while j < columns.size:
                sizes = magnitude(load_between(row + j, 0, columns.size - j))
                past = less(sizes, np.inf) & ~less(sizes, facts[LIMIT])
                while (past != 0) & (count < o.most):
                    c = j + trailing_zeros(past)
                    plane, line, column = planes.first + p, rows.first + r, columns.first + c
                    o.found[count] = TileEntry(
                        layer=layer, plane=plane, row=line, column=column, value=row[c] * 1.0
                    )
                    count, past = count + 1, past & (past - 1)
                j += width
    o.listed[0] = count
    return count


@on_demand
def _scatter_block(job: Pointer[Outliers], block: Pointer[Real], index: int) -> int:
    o, width, zeros = job[0], lanes(block), splat(block, 0)
    k, pitch = o.taps[0], o.block_columns
    sums, reach = k.tile[0].sums, k.tile[0].record + REACH
    planes, rows, columns = extents_of(sums)
    across, down = (columns.size - 1) // pitch + 1, (rows.size - 1) // o.block_rows + 1
    left = index % across * pitch
    top = index // across % down * o.block_rows
    stacked = index // across // down
    part, plane = stacked // planes.size, stacked % planes.size
    height, length = clamp(rows.size - top, 0, o.block_rows), clamp(columns.size - left, 0, pitch)
    front, back, upper, lower = plane + reach[0], plane + reach[1], top + reach[2], top + reach[3]
    number, count = 0, o.listed[0]
    while number < count:
        for i in range(height * pitch // width):
            store(block + i * width, zeros)
        added = 0
        while (number < count) & (added < RUN):
            layer, p, r, c, value = o.found[number]
            number += 1
            if (p < front) | (p >= back) | (r < upper) | (r >= lower + height):
                continue
            first = clamp(c - left - reach[5] + 1, 0, length)
            stop = clamp(c - left - reach[4] + 1, 0, length)
            if first < stop:
                taps, sign = first_tap(k, layer, part)
                taps += (plane - p) * k.plane_pitch + (top - r) * k.row_pitch + left - c
                sample, added = splat(block, sign * value), added + 1
                for i in range(clamp(r - lower + 1, 0, height), clamp(r - upper + 1, 0, height)):
                    line, weights, j = block + i * pitch, taps + i * k.row_pitch, first & -width
                    while j < stop:
                        store(line + j, muladd(load(weights + j), sample, load(line + j)))
                        j += width
        for i in range(height * (added > 0)):
            row, line, j = row_of(sums, part, plane, top + i) + left, block + i * pitch, 0
            while j < length:
                store_first(
                    row + j, length - j, load_between(row + j, 0, length - j) + load(line + j)
                )
                j += width
    return 0


@routine
def _scatter_later_block(job: Pointer[Outliers], block: Pointer[Real], index: int) -> int:
    return _scatter_block(job, block, index + 1)


@on_demand
def scatter(job: Pointer[Outliers]) -> int:
    """Add the listed samples' share to the sums."""
    o = job[0]
    k = o.taps[0]
    planes, rows, columns = extents_of(k.tile[0].sums)
    blocks = ((rows.size - 1) // o.block_rows + 1) * ((columns.size - 1) // o.block_columns + 1)
    lay_out(o.taps)
    if _scatter_block(job, view(k.team[0].own, k.tile[0].sums.start), 0):  # shared steps cannot say
        return NOT_COMPILED
    return share(k.team, o.step, job, (1 + k.paired) * planes.size * blocks - 1)


def describe(
    taps: ReversedKernel, surveyor: TileSurvey, tiling: FftTiling, cycles: float
) -> Outliers:
    """Outliers are worth at most these cycles a tile."""
    dtype, (planes, rows, columns), box = tiling.problem.compute, tiling.spans, tiling.tile_outputs
    width, room = lanes_of(dtype), BLOCK_BYTES // dtype.itemsize
    each = planes * (
        tuning.FFT_OUTLIER_PLANE_CYCLES
        + rows
        * (tuning.FFT_OUTLIER_ROW_CYCLES + tuning.FFT_OUTLIER_VECTOR_CYCLES * (columns / width + 1))
    )
    for outputs, samples in zip(box, tiling.tile_samples, strict=True):
        each *= min(1, outputs / samples)  # the share of its taps that reach this tile's outputs
    most = min(MOST_OUTLIERS, int(cycles / (tiling.parts * each + tuning.FFT_OUTLIER_PLANE_CYCLES)))
    block_columns = round_up(min(box[2], room // min(box[1], BLOCK_ROWS) - width), width)
    return Outliers(
        taps=taps,
        survey=surveyor,
        step=_scatter_later_block.compile(Real=dtype),
        most=most,
        block_rows=room // block_columns,
        block_columns=block_columns,
        found=Scratch(TileEntry, most),
        listed=Scratch(int),
    )
