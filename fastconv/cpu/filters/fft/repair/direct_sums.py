"""Sums directly the outputs that the transform's error could push past the window bound.

An output is safe once its window sum S = Σ|x||k| is known to reach a threshold, and open until
then. Open outputs are summed in groups of four vectors, each sample times the taps that it meets.
S is summed alongside, and a group is dropped as soon as that shows it to be safe. Zeros are skipped
at both ends of each line, and in a precise round so are terms too faint to matter.
"""

from typing import NamedTuple

import numpy as np

from fastconv.core.dtypes import FLOAT32
from fastconv.core.problem import NOT_COMPILED
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft.repair import largest_taps, lower_bounds
from fastconv.cpu.filters.fft.repair.largest_taps import LargestTaps, sift
from fastconv.cpu.filters.fft.repair.lower_bounds import LowerBounds, OpenGroup, find, weigh
from fastconv.cpu.filters.fft.repair.nan_and_zeros import BLANK, WindowMap, mark
from fastconv.cpu.filters.fft.repair.reversed_kernel import (
    ReversedKernel,
    find_reach,
    first_tap,
    lay_out,
)
from fastconv.cpu.filters.fft.tile_state import (
    DONE,
    REACH,
    WAITING,
    WANTS_TIME,
    extents_of,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import GROUP_VECTORS, FftTiling
from fastconv.cpu.filters.fft.work_sharing import PATIENT, STOP, share, shared_step, spend
from fastconv.cpu.runtime import (
    Address,
    Pointer,
    Real,
    Scratch,
    inline,
    on_demand,
    routine,
    view,
)
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.numba_internals import leading_zeros, trailing_zeros
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load,
    load_rows,
    muladd,
    multiply,
    splat,
    store,
    zero_strip,
)
from fastconv.cpu.simd.compare import finite_part, larger, largest, less, magnitude

PROBES = 32  # of the open groups, to judge what all of them will cost
SHARES, SHARED_CYCLES = 64, 30_000
FEW_LINES = 16  # a first pass takes one line in so many
PRUNED_EPS, PRUNED_TERMS = 100, 4096  # with so many terms, none of an exact sum counts as faint
FIRST_RUN, LONGEST_RUN = 16, 128  # samples between two looks at S; also a partial sum's length


class _SharedSums(NamedTuple):
    threshold: float
    groups: int
    shares: int


class Guard(NamedTuple):
    taps: Pointer[ReversedKernel]
    bounds: Pointer[LowerBounds]
    heaviest: Pointer[LargestTaps]
    marks: Pointer[WindowMap]
    step: Address[shared_step]
    map_cycles: int
    patience: float  # cycles; more would keep the interpreter waiting
    faint_share: float  # of S, that all the terms left out may add up to; 0 leaves out none
    reach: Pointer[int]  # of the nonzero samples; found only along with faint terms
    task: Pointer[_SharedSums]


@inline
def _met(g: Guard, axis: int, first: int, last: int) -> tuple[int, int]:
    """The samples that nonzero taps meet from these outputs."""
    tile = g.taps[0].tile[0]
    taps, zeros = tile.record + (REACH + 2 * axis), tile.samples.extents[axis].first
    start, stop = 0, tile.samples.extents[axis].size
    if g.faint_share:
        start, stop = g.reach[2 * axis], g.reach[2 * axis + 1]
    low = clamp(first + taps[0] - zeros, clamp(start, 0, stop), stop)
    return low, clamp(last + taps[1] - zeros, low, stop)


@inline
def _adds_nothing(samples: Pointer, taps: Pointer, step: int, faint: float) -> bool:
    """Whether no term of a vector of samples passes `faint`. A NaN's windows are marked already."""
    sizes = magnitude(load(samples))
    if not less(0, sizes):
        return True
    if not faint:
        return False
    like = zero_strip(taps, GROUP_VECTORS)
    a, b, c, d = larger(
        magnitude(load_rows(taps, step, like)),
        magnitude(load_rows(taps - (lanes(taps) - 1), step, like)),
    )
    return not less(faint, multiply(larger(larger(a, b), larger(c, d)), largest(sizes)))


@inline
def _least_open(values: Pointer, open_lanes: int) -> float:
    least = np.inf
    while open_lanes:
        value, open_lanes = values[trailing_zeros(open_lanes)] * 1.0, open_lanes & (open_lanes - 1)
        least = value if value < least else least
    return least


@on_demand
def _sum_group(job: Pointer[Guard], own: Pointer[Real], number: int) -> int:
    """Sum one group. Returns the cycles that took, negated if all its terms were zero."""
    g, width, zeros = job[0], lanes(own), zero_strip(own, GROUP_VECTORS)
    k, d, threshold = g.taps[0], g.bounds[0], g.task[0].threshold
    tile, (plane, top, left, open_lanes), down = k.tile[0], d.found[number], int(d.group[1] > 1)
    if not open_lanes:
        return 0
    d.found[number], across = OpenGroup(0, 0, 0, 0), open_lanes
    upper = lower = top
    if down:
        upper = top + trailing_zeros(across) // width
        lower = top + (63 - leading_zeros(across)) // width
        across |= across >> 2 * width
        across = (across | across >> width) & (1 << width) - 1
    planes, rows, columns = extents_of(tile.samples)
    front, back = _met(g, 0, plane, plane)
    upper, lower = _met(g, 1, upper, lower)
    first, stop = _met(g, 2, left + trailing_zeros(across), left + 63 - leading_zeros(across))
    corner = (plane - planes.first) * k.plane_pitch + (top - rows.first) * k.row_pitch
    corner += left - columns.first
    step, cycles, blank = k.row_pitch if down else width, tuning.FFT_GROUP_CYCLES, True
    # The inner loop runs down the columns of the samples if their rows are short.
    lines, pitch, tap_pitch = lower - upper, rows.pitch, k.row_pitch
    length, by, tap_by = stop - first, 1, 1
    if lines > 2 * length:
        lines, length, pitch, tap_pitch, by, tap_by = length, lines, 1, 1, pitch, tap_pitch
    # A first pass over a few of the lines bounds S from below, and so shows which terms are faint.
    size, faint = tile.samples.layer_count * (back - front) * lines * length, 0.0
    prunes = (g.faint_share > 0) & (by == 1) & (lines >= FEW_LINES) & (size >= PRUNED_TERMS)
    for turn in range(-1 if prunes else 0, 1 + k.paired):
        part, skip = (0, FEW_LINES) if turn < 0 else (turn, 1)
        result = lost = run = mass = run_mass = zeros
        terms, due = 0, FIRST_RUN
        for stacked in range(tile.samples.layer_count * (back - front) * (lines > 0)):
            layer, p = stacked // (back - front), front + stacked % (back - front)
            taps, sign = first_tap(k, layer, part)
            taps += corner - p * k.plane_pitch - upper * k.row_pitch - first
            samples, signs = row_of(tile.samples, layer, p, upper) + first, splat(own, sign)
            for line in range(5 * stacked % skip, lines, skip):
                at, weights, unread = samples + line * pitch, taps - line * tap_pitch, length
                while (by == 1) & (unread >= width) and _adds_nothing(
                    at + (unread - width), weights - (unread - width), step, faint
                ):
                    unread, cycles = unread - width, cycles + tuning.FFT_BLANK_CYCLES
                while (by == 1) & (unread >= width) and _adds_nothing(at, weights, step, faint):
                    at, weights = at + width, weights - width * tap_by
                    unread, cycles = unread - width, cycles + tuning.FFT_BLANK_CYCLES
                while unread:
                    count = unread if unread < due else due
                    unread, terms = unread - count, terms + count
                    cycles += tuning.FFT_RUN_CYCLES + tuning.FFT_SAMPLE_CYCLES * count
                    while count:
                        sample = finite_part(splat(own, at[0]))
                        strip = load_rows(settled(weights), step, zeros)
                        run_mass = muladd(magnitude(strip), magnitude(sample), run_mass)
                        run = muladd(strip, sample * signs, run)
                        at, weights, count = at + by, weights - tap_by, count - 1
                    if terms >= due:  # short runs, then compensated sums
                        mass, run_mass, grown = add(mass, run_mass), zeros, add(result, run)
                        if not open_lanes & ~less(threshold, mass):
                            return cycles
                        lost = finite_part(muladd(muladd(result, -1, grown), -1, run))
                        result, run, terms, due = grown, lost, 0, clamp(due + 8, 0, LONGEST_RUN)
        if turn < 0:
            store(own, add(mass, run_mass))
            faint = g.faint_share * _least_open(own, open_lanes) / size
            faint = faint if faint < threshold else 0.0  # S may have overflowed
            continue
        blank &= not open_lanes & less(0, add(mass, run_mass))
        store(own, add(result, run))
        target, apart = row_of(tile.sums, part, plane, top) + left, tile.sums.extents[1].pitch
        unwritten = open_lanes
        while unwritten:
            lane, unwritten = trailing_zeros(unwritten), unwritten & (unwritten - 1)
            target[lane // width * apart + lane % width if down else lane] = own[lane]
    return -cycles if blank else cycles


@routine
def _sum_groups(job: Pointer[Guard], own: Pointer[Real], index: int) -> int:
    (_, count, shares), words = job[0].task[0], job[0].taps[0].team[0].words
    for number in range(count * index // shares, count * (index + 1) // shares):
        if not words[STOP]:
            _sum_group(job, own, number)
    return 0


@on_demand
def guard(job: Pointer[Guard], threshold: float, mean: float, cancels: int, budget: float) -> int:
    """Make every output obey the bound, or say what the tile wants instead.

    It is left WAITING if direct sums would take more cycles than `budget`.
    Unless terms can cancel, |y| is S itself, and no other bound on it will do better.
    """
    g = job[0]
    d, k = g.bounds[0], g.taps[0]
    team, levels = k.team[0], weigh(g.bounds, threshold, mean) if cancels else 0
    g.task[0], blanks = _SharedSums(threshold, 0, 0), 0
    while True:
        count = find(g.bounds, threshold, levels, blanks)
        if count and cancels:
            if not spend(team, tuning.FFT_GROUP_CYCLES * count):
                return WAITING
            count = sift(g.heaviest, d.found, count, threshold, mean)
        if not count:
            return DONE
        lay_out(g.taps)
        if g.faint_share:
            find_reach(k.tile[0].samples, g.reach)
        every, number, cycles, wasted = count // PROBES | 1, 0, 0, 0
        while (number < count) & (wasted <= g.map_cycles) & (cycles <= budget):
            spent = _sum_group(job, view(team.own, k.tile[0].sums.start), number)
            if spent == NOT_COMPILED:
                return NOT_COMPILED
            spent *= every
            cycles, number = cycles + (spent if spent > 0 else -spent), number + every
            wasted -= spent * (spent < 0) * (1 - blanks)
        if wasted <= g.map_cycles:
            break
        if mark(g.marks, BLANK):
            return NOT_COMPILED
        blanks = 1
    if cycles > budget:
        return WAITING
    if cycles > g.patience and not team.words[PATIENT]:
        return WANTS_TIME
    if not spend(team, cycles):
        return WAITING
    g.task[0] = _SharedSums(threshold, count, clamp(cycles // SHARED_CYCLES, 1, SHARES))
    share(k.team, g.step, job, g.task[0].shares)
    return DONE


def describe(taps: ReversedKernel, marks: WindowMap, tiling: FftTiling, patience: float) -> Guard:
    dtype, finder = tiling.problem.compute, lower_bounds.describe(taps, tiling, marks)
    vectors = tiling.sheets * tiling.samples // lanes_of(dtype)
    return Guard(
        taps=taps,
        bounds=finder,
        heaviest=largest_taps.describe(
            taps, tiling, 8 * (finder.tap_table + finder.tap_cells[0].block)
        ),
        marks=marks,
        step=_sum_groups.compile(Real=dtype),
        map_cycles=tuning.FFT_MAP_CYCLES * vectors,
        patience=patience,
        faint_share=PRUNED_EPS
        * float(np.finfo(FLOAT32 if tiling.narrow else dtype).eps)
        * tiling.precise,
        reach=Scratch(int, 6),
        task=Scratch(_SharedSums),
    )
