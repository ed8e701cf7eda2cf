"""A lower bound on Σ|x||k| from the largest weights, so that fewer outputs are summed again.

It serves sparse kernels, whose few taps the bound from running sums cannot see.
"""

from typing import NamedTuple

from fastconv.cpu.filters.fft.repair.lower_bounds import OpenGroup
from fastconv.cpu.filters.fft.repair.reversed_kernel import ReversedKernel
from fastconv.cpu.filters.fft.tile_state import (
    PEAK,
    RANKED,
    TileEntry,
    extents_of,
    kernel_facts,
    kernel_store,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import GROUP_VECTORS, FftTiling
from fastconv.cpu.filters.fft.work_sharing import volunteer
from fastconv.cpu.runtime import UNUSED, Pointer, advance, routine, view
from fastconv.cpu.runtime.atomics import fetch_add
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.record import size_of
from fastconv.cpu.simd import lanes, load_rows, muladd, zero_strip
from fastconv.cpu.simd.compare import less, magnitude

RANKS = 32  # one tap from each share of the kernel, so that every window at a border meets some
CANDIDATES = 64  # of a share, at most
SCANT = 4  # a group that meets less than one tap in so many is left to direct sums
RANKS_BYTES = size_of(TileEntry) * RANKS


class LargestTaps(NamedTuple):
    taps: Pointer[ReversedKernel]
    start: int  # of the ranked taps in the kernel's store, in bytes
    ranked: Pointer[TileEntry]  # only their type
    height: int  # of a group
    length: int


@routine
def sift(
    job: Pointer[LargestTaps], groups: Pointer[OpenGroup], count: int, threshold: float, mean: float
) -> int:
    """Drop the groups that these taps show to be safe, and count the others."""
    h = job[0]
    k = h.taps[0]
    tile = k.tile[0]
    if not RANKS * kernel_facts(tile)[PEAK] * mean > 2 * threshold:
        return count
    taps, ranked = tile.taps.start, view(advance(kernel_store(tile), h.start), h.ranked)
    if volunteer(k.team, tile.record + RANKED):
        (planes, rows, _), sheets = extents_of(tile.taps), tile.taps.layer_count >> k.paired
        size = tile.taps.layer_count * planes.size * planes.pitch
        for share in range(RANKS):
            place, best, weight, rank = size * share // RANKS, 0, 0.0, share
            while place < size * (share + 1) // RANKS:
                if abs(taps[place]) > weight:
                    best, weight = place, abs(taps[place]) * 1.0
                place += size // (RANKS * CANDIDATES) | 1
            while rank and ranked[rank - 1].value < weight:
                ranked[rank], rank = ranked[rank - 1], rank - 1
            stacked, stored = best // planes.pitch, best // planes.pitch // planes.size
            layer = (stored % sheets << k.paired) + stored // sheets
            row = best // rows.pitch % rows.size
            ranked[rank] = TileEntry(
                layer=layer,
                plane=stacked % planes.size,
                row=row,
                column=best % rows.pitch,
                value=weight,
            )
        fetch_add(tile.record + RANKED, 1)

    x, (planes, rows, columns), kept = tile.samples, extents_of(tile.samples), 0
    (deep, tall, wide), step = extents_of(tile.taps), rows.pitch if h.height > 1 else lanes(taps)
    for number in range(count):
        plane, top, left, open_lanes = groups[number]
        p, r, c = plane - planes.first, top - rows.first, left - columns.first
        # The taps that meet a sample from every lane. Where they are few, direct sums are quick.
        front, back = clamp(-p, 0, deep.size), clamp(planes.size - p, 0, deep.size)
        upper, lower = clamp(-r, 0, tall.size), clamp(rows.size - r - h.height + 1, 0, tall.size)
        first, stop = clamp(-c, 0, wide.size), clamp(columns.size - c - h.length + 1, 0, wide.size)
        meeting = (back - front) * (lower - upper) * (stop - first)
        mass = zero_strip(taps, GROUP_VECTORS)
        rank = RANKS * (meeting * SCANT < deep.size * deep.pitch)
        while (open_lanes != 0) & (rank < RANKS):
            (layer, level, line, column, weight), rank = ranked[rank], rank + 1
            if (
                (level >= front)
                & (level < back)
                & (line >= upper)
                & (line < lower)
                & (column >= first)
                & (column < stop)
            ):
                samples = load_rows(
                    row_of(x, layer, p + level, r + line) + (c + column), step, mass
                )
                mass = muladd(magnitude(samples), weight, mass)
            if rank % 4 == 0:
                open_lanes &= ~less(threshold, mass)
        groups[kept] = OpenGroup(plane, top, left, open_lanes)
        kept += open_lanes != 0
    return kept


def describe(taps: ReversedKernel, tiling: FftTiling, start: int) -> LargestTaps:
    return LargestTaps(taps, start, UNUSED, *tiling.group[1:])
