"""Settles the outputs of a tile that the transform's error could push past the window bound.

An output is safe once its window sum S = Σ|x||k| is known to reach a threshold. What stays in doubt
is summed directly, over the samples that its window meets. S is summed alongside, and a group is
given up as soon as that shows the transform's values to be good enough.
"""

from typing import NamedTuple

from fastconv.core.problem import NOT_COMPILED
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft.repair import largest_taps as heaviest
from fastconv.cpu.filters.fft.repair import lower_bounds as doubts
from fastconv.cpu.filters.fft.repair.largest_taps import LargestTaps, sift
from fastconv.cpu.filters.fft.repair.lower_bounds import LowerBounds, OpenGroup, find, weigh
from fastconv.cpu.filters.fft.repair.nan_and_zeros import BLANK, WindowMap, mark
from fastconv.cpu.filters.fft.repair.reversed_kernel import ReversedKernel, first_tap, lay_out
from fastconv.cpu.filters.fft.tile_state import (
    DONE,
    REACH,
    WAITING,
    WANTS_TIME,
    TileExtent,
    extents_of,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import GROUP_VECTORS, FftTiling
from fastconv.cpu.filters.fft.work_sharing import PATIENT, STOP, share, shared_step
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
    splat,
    store,
    zero_strip,
)
from fastconv.cpu.simd.compare import finite_part, less, magnitude

PROBES = 32  # of the doubts, to judge what all of them will cost
SHARES, SHARED_CYCLES = 64, 30_000
FIRST_RUN, LONGEST_RUN = 16, 128  # samples between two looks at S; also a partial sum's length


class _SharedSums(NamedTuple):
    threshold: float
    doubts: int
    shares: int


class Guard(NamedTuple):
    taps: Pointer[ReversedKernel]
    doubts: Pointer[LowerBounds]
    heaviest: Pointer[LargestTaps]
    marks: Pointer[WindowMap]
    step: Address[shared_step]
    map_cycles: int
    budget: float  # cycles; past them the next round is cheaper than direct sums
    patience: float  # cycles; more would keep the interpreter waiting
    task: Pointer[_SharedSums]


@inline
def _met(samples: TileExtent, reach: Pointer, first: int, last: int) -> tuple[int, int]:
    """The samples that nonzero taps meet from these outputs."""
    low = clamp(first + reach[0] - samples.first, 0, samples.size)
    return low, clamp(last + reach[1] - samples.first, low, samples.size)


@inline
def _is_blank(samples: Pointer) -> bool:
    """Whether a vector of them adds nothing. A NaN's windows are marked already."""
    return less(0, magnitude(load(samples))) == 0


@on_demand
def _sum_group(job: Pointer[Guard], own: Pointer[Real], number: int) -> int:
    """Settle one doubt. Returns the cycles that took, negated if all its terms were zero."""
    g, width, zeros = job[0], lanes(own), zero_strip(own, GROUP_VECTORS)
    k, d, threshold = g.taps[0], g.doubts[0], g.task[0].threshold
    tile, (plane, top, left, open_lanes), down = k.tile[0], d.found[number], int(d.group[1] > 1)
    if not open_lanes:
        return 0
    d.found[number], reach, across = OpenGroup(0, 0, 0, 0), tile.record + REACH, open_lanes
    upper = lower = top
    if down:
        upper = top + trailing_zeros(across) // width
        lower = top + (63 - leading_zeros(across)) // width
        across |= across >> 2 * width
        across = (across | across >> width) & (1 << width) - 1
    planes, rows, columns = extents_of(tile.samples)
    front, back = _met(planes, reach, plane, plane)
    upper, lower = _met(rows, reach + 2, upper, lower)
    first, stop = _met(
        columns, reach + 4, left + trailing_zeros(across), left + 63 - leading_zeros(across)
    )
    corner = (plane - planes.first) * k.plane_pitch + (top - rows.first) * k.row_pitch
    corner += left - columns.first
    step, cycles, blank = k.row_pitch if down else width, tuning.FFT_GROUP_CYCLES, True
    # The inner loop runs down the columns of the samples if their rows are short.
    lines, pitch, tap_pitch = lower - upper, rows.pitch, k.row_pitch
    length, by, tap_by = stop - first, 1, 1
    if lines > 2 * length:
        lines, length, pitch, tap_pitch, by, tap_by = length, lines, 1, 1, pitch, tap_pitch
    for part in range(1 + k.paired):
        result = lost = run = mass = run_mass = zeros
        terms, due = 0, FIRST_RUN
        for stacked in range(tile.samples.layer_count * (back - front) * (lines > 0)):
            layer, p = stacked // (back - front), front + stacked % (back - front)
            taps, sign = first_tap(k, layer, part)
            taps += corner - p * k.plane_pitch - upper * k.row_pitch - first
            samples, signs = row_of(tile.samples, layer, p, upper) + first, splat(own, sign)
            for line in range(lines):
                at, weights, unread = samples + line * pitch, taps - line * tap_pitch, length
                while (by == 1) & (unread >= width) and _is_blank(at + (unread - width)):
                    unread, cycles = unread - width, cycles + tuning.FFT_BLANK_CYCLES
                while (by == 1) & (unread >= width) and _is_blank(at):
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
def guard(job: Pointer[Guard], threshold: float, mean: float, cancels: int) -> int:
    """Make every output obey the bound, or say what the tile wants instead.

    Unless terms can cancel, |y| is S itself, and no other bound on it will do better.
    """
    g = job[0]
    d, k = g.doubts[0], g.taps[0]
    team, levels = k.team[0], weigh(g.doubts, threshold, mean) if cancels else 0
    g.task[0], blanks = _SharedSums(threshold, 0, 0), 0
    while True:
        count = find(g.doubts, threshold, levels, blanks)
        if count and cancels:
            count = sift(g.heaviest, d.found, count, threshold, mean)
        if not count:
            return DONE
        lay_out(g.taps)
        every, number, cycles, wasted = count // PROBES | 1, 0, 0, 0
        while (number < count) & (wasted <= g.map_cycles) & (cycles <= g.budget):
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
    if cycles > g.budget:
        return WAITING
    if cycles > g.patience and not team.words[PATIENT]:
        return WANTS_TIME
    g.task[0] = _SharedSums(threshold, count, clamp(cycles // SHARED_CYCLES, 1, SHARES))
    share(k.team, g.step, job, g.task[0].shares)
    return DONE


def describe(
    taps: ReversedKernel, marks: WindowMap, tiling: FftTiling, budget: float, patience: float
) -> Guard:
    dtype, finder = tiling.problem.compute, doubts.describe(taps, tiling, marks)
    vectors = tiling.sheets * tiling.samples // lanes_of(dtype)
    return Guard(
        taps=taps,
        doubts=finder,
        heaviest=heaviest.describe(
            taps, tiling, 8 * (finder.tap_table + finder.tap_cells[0].block)
        ),
        marks=marks,
        step=_sum_groups.compile(Real=dtype),
        map_cycles=tuning.FFT_MAP_CYCLES * vectors,
        budget=budget,
        patience=patience,
        task=Scratch(_SharedSums),
    )
