"""Settles the outputs of a tile that the transform's error could push past the window bound.

An output is safe once its window sum S = Σ|x||k| is known to reach a threshold. |y| is one lower
bound on S. The rest are found on a map with one byte for each sample, its shortfall from a level τ:

- Minima over whole windows show which of them hold only zeros, or any NaN.
- Means over blocks of n taps give S ≥ τ·Σ_blocks max(0, Σ min(|k|, κ) − κ·n·mean shortfall) for
  any κ, because a·b ≥ a + b − 1 for numbers from 0 to 1.

What stays in doubt is summed directly, over the part of its window that is not blank.

A paired tile is judged by the real part's window sum, which is at most the complex one.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from fastconv.cpu.fft.convolution import HEADER_BYTES, HOLES, MASS, Convolution, moved
from fastconv.cpu.fft.lanes import (
    below,
    finite_part,
    larger,
    load_first,
    magnitude,
    mean_of_bytes,
    smaller,
    smaller_bytes,
    store_first,
    store_shortfall,
)
from fastconv.cpu.fft.tiling import Tiling
from fastconv.cpu.fft.transform import (
    FINITE,
    INVERT,
    IS_NONZERO,
    IS_NOT_FINITE,
    PLAIN,
    REPLACE,
    Region,
    part_of,
)
from fastconv.cpu.grid import round_up
from fastconv.cpu.host import CACHE_LINE
from fastconv.cpu.native import Pointer, Real, Scratch, call, inline, routine, view
from fastconv.cpu.reader import clamp
from fastconv.cpu.simd import lanes, lanes_of, load, load_as, muladd, multiply, splat, store, total

MOST_BLOCKS = 64
BLOCK_BYTES = 24 * MOST_BLOCKS  # three floats each: its place in the map, Σ min(|k|, κ), −κ·n/255
BLOCKS_PER_AXIS = {1: 32, 2: 4, 3: 2}  # at least, and fewer than twice as many
CLIP = 0.7  # κ as a share of Σk²/Σ|k|: near the mean of |k| for noise, and its value if sparse
# τ in units of threshold / Σ|k|. Low levels see dark regions, and high ones small overlaps.
LEVELS = (32.0, 4.0, 1024.0)
PROBES = 32  # of the doubts, to judge whether a step is worth its time
TAP_CYCLES, ROW_CYCLES, MAP_CYCLES = 2, 10, 10  # for a vector


class Doubt(NamedTuple):
    """A vector of outputs, with a bit for each lane that is not settled."""

    plane: int
    row: int
    column: int
    lanes: int


class _Merge(NamedTuple):
    target: int
    source: int
    length: int


class Guard(NamedTuple):
    convolution: Pointer[Convolution]
    draw: int
    repair: int
    support: int  # the spectrum of where the taps are not zero, or 0
    partner: int  # from a paired tile's record to that of its imaginary part, or 0
    counts: Pointer[Real]
    map: Pointer[np.uint8]
    sheet_pitch: int
    plane_pitch: int
    row_pitch: int
    minima: Pointer[_Merge]
    minimum_count: int
    means: Pointer[_Merge]
    mean_count: int
    corners: Pointer[int]  # of each block: in the taps, and in the map
    block_count: int
    block_planes: int  # in taps, the zeros of a dilation included
    block_rows: int
    block_columns: int
    block_taps: int
    doubts: Pointer[Doubt]
    extent: Pointer[int]  # the first and the stop of the samples that are not blank, for each axis
    budget: int  # cycles; past them the next round is cheaper than direct sums


@routine
def weigh_blocks(job: Pointer[Guard], record: Pointer[Real], scale: float) -> int:
    """Fill in the record's blocks, heaviest first."""
    g, facts, width = job[0], view(record, np.float64), lanes(record)
    c, blocks, mass = g.convolution[0], facts + HEADER_BYTES // 8, 0.0
    for number in range(g.block_count):
        clip, clipped = np.inf, 0.0
        for visit in range(2):
            sums = squares = splat(record, 0)
            for line in range(g.block_planes * g.block_rows):
                row = line // g.block_rows * c.rows + line % g.block_rows
                taps, j = record + (c.taps + g.corners[2 * number] + row * c.columns), 0
                while j < g.block_columns:
                    sizes = magnitude(multiply(load_first(taps + j, g.block_columns - j), scale))
                    sums, squares = sums + smaller(sizes, clip), muladd(sizes, sizes, squares)
                    j += width
            clipped = total(sums) * 1.0
            if visit == 0:
                clip, mass = CLIP * total(squares) / clipped if clipped > 0 else 0.0, mass + clipped
        at = blocks + 3 * number
        for _ in range(number):
            if at[-2] >= clipped:
                break
            at[0], at[1], at[2] = at[-3], at[-2], at[-1]
            at -= 3
        at[0], at[1], at[2] = g.corners[2 * number + 1], clipped, -clip * g.block_taps / 255
    facts[MASS] = mass
    return 0


@routine
def draw(
    job: Pointer[Guard], samples: Region, record: Pointer[Real], part: int, scale: float
) -> int:
    """Map the block means of the samples' shortfall, or with an indicator its window minima."""
    g, width = job[0], lanes(record)
    c = g.convolution[0]
    sheets, merges, count = c.sheets, g.minima, g.minimum_count
    if part == FINITE:
        merges, count = g.means, g.mean_count
    elif g.support and (part == IS_NONZERO or view(record, np.float64)[HOLES]):
        # The zeros among the taps matter, so a transform counts what the others reach.
        steps = c.steps[0]
        call(c.convolve, g.convolution, samples, part, 1.0, record, g.support, INVERT)
        samples = Region(
            g.counts,
            g.plane_pitch,
            g.row_pitch,
            samples.planes - c.planes + 1,
            samples.rows - c.rows + 1,
            samples.columns - c.columns + 1,
        )
        call(steps.gather, steps.transform, steps.work, samples, PLAIN, 1.0, REPLACE)
        sheets, count, part, scale = 1, 0, FINITE, 2.0
    for sheet in range(sheets):
        for p in range(samples.planes):
            for r in range(samples.rows):
                row = samples.start + (
                    c.offsets[sheet] + p * samples.plane_pitch + r * samples.row_pitch
                )
                target, j = g.map + (sheet * g.sheet_pitch + p * g.plane_pitch + r * g.row_pitch), 0
                while j < samples.columns:
                    values = load_first(row + j, samples.columns - j)
                    if part == FINITE:
                        values = smaller(multiply(magnitude(values), scale), 255)
                    else:
                        values = part_of(values, part, 1.0)
                    store_shortfall(target + j, values)
                    j += width
    for number in range(count):
        merge, j = merges[number], 0
        target, source = g.map + merge.target, g.map + merge.source
        while j < merge.length:
            a, b = load(target + j), load(source + j)
            store(target + j, mean_of_bytes(a, b) if part == FINITE else smaller_bytes(a, b))
            j += lanes(target)
    return 0


@routine
def repair(
    job: Pointer[Guard],
    samples: Region,
    record: Pointer[Real],
    sums: Region,
    number: int,
    sums_it: int,
) -> int:
    """The cycles that one doubt's direct sums take; with `sums_it`, they are also written."""
    g = job[0]
    c, doubt, extent = g.convolution[0], g.doubts[number], g.extent
    low, high = trailing_zeros(doubt.lanes), 64 - leading_zeros(doubt.lanes)
    front, back = (
        clamp(extent[0] - doubt.plane, 0, c.planes),
        clamp(extent[1] - doubt.plane, 0, c.planes),
    )
    top, bottom = clamp(extent[2] - doubt.row, 0, c.rows), clamp(extent[3] - doubt.row, 0, c.rows)
    left = clamp(extent[4] - doubt.column - high + 1, 0, c.columns)
    right = clamp(extent[5] - doubt.column - low, 0, c.columns)
    rows = c.sheets * (back - front) * (bottom - top) * (back > front) * (right > left)
    if sums_it:
        zeros = result = lost = splat(record, 0)
        for sheet in range(c.sheets if rows > 0 else 0):
            for p in range(front, back):
                for r in range(top, bottom):
                    taps = record + (c.taps + ((sheet * c.planes + p) * c.rows + r) * c.columns)
                    row = samples.start + (
                        c.offsets[sheet]
                        + (doubt.plane + p) * samples.plane_pitch
                        + (doubt.row + r) * samples.row_pitch
                        + doubt.column
                    )
                    first = left
                    while first < right:  # short runs, then compensated sums
                        even, odd, stop = zeros, lost, clamp(first + 256, 0, right)
                        for j in range(first, stop):
                            even, odd = (
                                odd,
                                muladd(finite_part(load_first(row + j, high)), taps[j], even),
                            )
                        run = even + odd
                        grown = result + run
                        result, lost, first = grown, finite_part(run - (grown - result)), stop
        target = sums.start + (
            doubt.plane * sums.plane_pitch + doubt.row * sums.row_pitch + doubt.column
        )
        store(g.counts, result)
        for lane in range(low, high):
            if doubt.lanes >> lane & 1:
                target[lane] = g.counts[lane]
    return ROW_CYCLES + rows * (ROW_CYCLES + TAP_CYCLES * (right - left)) * (rows > 0)


@inline
def _measure_extent(samples: Region, offsets: Pointer, sheets: int, extent: Pointer) -> None:
    front, top, left = samples.planes, samples.rows, samples.columns
    back, bottom, right, width = 0, 0, 0, lanes(samples.start)
    for line in range(sheets * samples.planes * samples.rows):
        r, p = line % samples.rows, line // samples.rows % samples.planes
        sheet = offsets[line // (samples.rows * samples.planes)]
        row, j = samples.start + (sheet + p * samples.plane_pitch + r * samples.row_pitch), 0
        found = 0
        while j < samples.columns and not found:
            found = below(multiply(magnitude(load_first(row + j, samples.columns - j)), -1), 0)
            j += width
        if found:
            left = clamp(j - width + trailing_zeros(found), 0, left)
            j = samples.columns
            while j > right and row[j - 1] == 0:
                j -= 1
            front, top, right = clamp(p, 0, front), clamp(r, 0, top), j
            back, bottom = clamp(p + 1, back, samples.planes), clamp(r + 1, bottom, samples.rows)
    extent[0], extent[1], extent[2] = front, back, top
    extent[3], extent[4], extent[5] = bottom, left, right


@routine
def guard(
    job: Pointer[Guard],
    samples: Region,
    record: Pointer[Real],
    sums: Region,
    threshold: float,
    scale: float,
    broken: int,
) -> int:
    """Make every output obey the bound, or return 1 if that would pass the budget."""
    g, width, facts = job[0], lanes(record), view(record, np.float64)
    doubts, blocks, count, whole = g.doubts, facts + HEADER_BYTES // 8, 0, (1 << width) - 1
    imaginary = sums.plane_pitch if g.partner else 0  # without a pair, the same outputs again
    if broken:
        call(g.draw, job, samples, record, IS_NOT_FINITE, 1.0)
    for p in range(sums.planes):
        for r in range(sums.rows):
            row, j = sums.start + (p * sums.plane_pitch + r * sums.row_pitch), 0
            marks = g.map + (p * g.plane_pitch + r * g.row_pitch)
            while j < sums.columns:
                left = sums.columns - j
                values, others = load_first(row + j, left), load_first(row + (imaginary + j), left)
                if broken:  # 0·∞ is NaN
                    clean = larger(multiply(splat(row, 255) - load_as(marks + j, row), np.inf), 0)
                    values = muladd(clean, 0, values)
                    store_first(row + j, left, values)
                    store_first(row + (imaginary + j), left, muladd(clean, 0, others))
                open_lanes = below(larger(magnitude(others), magnitude(values)), threshold)
                open_lanes &= whole if left >= width else (1 << left) - 1
                doubts[count] = Doubt(p, r, j, open_lanes)
                count, j = count + (open_lanes != 0), j + width
    if count == 0:
        return 0
    c = g.convolution[0]
    _measure_extent(samples, c.offsets, c.sheets, g.extent)

    map_cycles = MAP_CYCLES * c.sheets * g.sheet_pitch // width
    blanks_tried, attempt, cycles = False, 0, 0
    while count:
        every, cycles, blank_cycles = count // PROBES | 1, 0, 0
        for probe in range(count // every):
            doubt = doubts[probe * every]
            more = (
                every
                * (1 + c.paired)
                * call(g.repair, job, samples, record, sums, probe * every, 0)
            )
            middle = (doubt.plane + c.planes // 2) * samples.plane_pitch + doubt.column
            middle += (doubt.row + c.rows // 2) * samples.row_pitch + c.columns // 2
            cycles += more
            blank_cycles += more * (samples.start[middle + trailing_zeros(doubt.lanes)] == 0)
        blanks = not blanks_tried and blank_cycles > map_cycles and 2 * blank_cycles > cycles
        if cycles < map_cycles or (attempt == len(LEVELS) and not blanks):
            break
        needed = 0.0
        if blanks:
            blanks_tried = True
            call(g.draw, job, samples, record, IS_NONZERO, 1.0)
        else:
            needed, attempt = facts[MASS] / LEVELS[attempt], attempt + 1
            level_scale = 255 * needed / (threshold * scale)
            if not (level_scale > 0 and total(splat(record, level_scale)) < np.inf):
                continue
            call(g.draw, job, samples, record, FINITE, level_scale)
        # The probes go first, and the rest only if enough of them were settled.
        for step in (every, 1):
            settled = 0
            for probe in range(count // step):
                p, r, j, open_lanes = doubts[probe * step]
                marks = g.map + (p * g.plane_pitch + r * g.row_pitch + j)
                if blanks:
                    reached = below(load_as(marks, record), 255)
                    row, blank = (
                        sums.start + (p * sums.plane_pitch + r * sums.row_pitch + j),
                        open_lanes & ~reached,
                    )
                    if blank == whole:
                        store(row, splat(row, 0))
                        store(row + imaginary, splat(row, 0))
                        blank = 0
                    while blank:
                        row[trailing_zeros(blank)] = row[imaginary + trailing_zeros(blank)] = 0
                        blank &= blank - 1
                    open_lanes &= reached
                else:
                    bound, block = splat(record, 0), 0
                    while (open_lanes != 0) & (block < 3 * g.block_count):
                        shortfall = load_as(marks + int(blocks[block]), record)
                        bound += larger(muladd(shortfall, blocks[block + 2], blocks[block + 1]), 0)
                        open_lanes, block = open_lanes & below(bound, needed), block + 3
                doubts[probe * step] = Doubt(p, r, j, open_lanes)
                settled += open_lanes == 0
            if not blanks and 4 * settled < count // step:
                break
        kept = 0
        for number in range(count):
            doubts[kept] = doubts[number]
            kept += doubts[number].lanes != 0
        count, cycles = kept, 0
    if cycles > g.budget:
        return 1
    for number in range(count):
        for part in range(1 + c.paired):
            target = moved(sums, sums.start + part * imaginary)
            call(g.repair, job, samples, record + part * g.partner, target, number, 1)
    return 0


def _doublings(taps: int, step: int) -> list[int]:
    """Shifts that merge `taps` entries, `step` apart, into the first."""
    return [min(1 << i, taps - (1 << i)) * step for i in range((taps - 1).bit_length())]


def describe(
    tiling: Tiling,
    convolution: Convolution,
    sheets: list,
    support: int,
    partner: int,
    budget: float,
) -> Guard:
    dtype, windows = tiling.problem.compute, tiling.transformed
    lengths = [1] * (3 - tiling.axes) + [w.box + w.halo for w in windows]
    row_pitch = round_up(lengths[2], lanes_of(dtype))
    sheet_pitch = round_up(lengths[0] * lengths[1] * row_pitch, CACHE_LINE)
    pitches = (lengths[1] * row_pitch, row_pitch, 1)[-tiling.axes :]
    tap_pitches = (convolution.rows * convolution.columns, convolution.columns, 1)[-tiling.axes :]
    sheet_taps = convolution.planes * convolution.rows * convolution.columns

    minima = []
    for number, firsts in enumerate(sheets):
        start = number * sheet_pitch
        for w, first, pitch in zip(windows, firsts[-tiling.axes :], pitches, strict=True):
            taps = len(range(first, w.dimension.axis.taps, w.phases))
            minima += [
                (start, start + s, sheet_pitch - s) for s in _doublings(taps, w.jump * pitch)
            ]
        minima.append((0, start, sheet_pitch if number else 0))

    means, spans, block_taps = [(0, 0, 0)], [1] * (3 - tiling.axes), 1
    corners = [[(number * sheet_taps, number * sheet_pitch) for number in range(len(sheets))]]
    for w, pitch, tap_pitch in zip(windows, pitches, tap_pitches, strict=True):
        taps = w.halo // w.jump + 1
        side = 1 << max(0, (taps // BLOCKS_PER_AXIS[tiling.axes]).bit_length() - 1)
        means += [(0, s, len(sheets) * sheet_pitch - s) for s in _doublings(side, w.jump * pitch)]
        starts = range(taps % side // 2, taps - side + 1, side)
        corners.append([(t * w.jump * tap_pitch, t * w.jump * pitch) for t in starts])
        spans.append((side - 1) * w.jump + 1)
        block_taps *= side
    every = -(-math.prod(map(len, corners)) // MOST_BLOCKS)
    blocks = np.sum(list(itertools.islice(itertools.product(*corners), 0, None, every)), 1)

    vectors = math.prod(w.box for w in windows[:-1]) * -(-windows[-1].box // lanes_of(dtype))
    return Guard(
        convolution=convolution,
        draw=draw.compile(Real=dtype),
        repair=repair.compile(Real=dtype),
        support=support,
        partner=partner,
        counts=Scratch((sheet_pitch if support else CACHE_LINE) * dtype.itemsize),
        map=Scratch(len(sheets) * sheet_pitch + 2 * CACHE_LINE),
        sheet_pitch=sheet_pitch,
        plane_pitch=lengths[1] * row_pitch,
        row_pitch=row_pitch,
        minima=np.array(minima),
        minimum_count=len(minima),
        means=np.array(means),
        mean_count=len(means),
        corners=blocks,
        block_count=len(blocks),
        block_planes=spans[0],
        block_rows=spans[1],
        block_columns=spans[2],
        block_taps=block_taps,
        doubts=Scratch(32 * vectors),
        extent=Scratch(48),
        budget=int(budget),
    )
