"""A kernel as direct sums read it: reversed on every axis, with zeros around its rows.

A sample times the vector that starts at its tap is then its share of a vector of outputs.
"""

from typing import NamedTuple

from fastconv.cpu.filters.fft.tile_state import (
    HOLES,
    LAID_OUT,
    REACH,
    FftTile,
    TileArray,
    extents_of,
    kernel_store,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.work_sharing import Team, volunteer
from fastconv.cpu.runtime import Pointer, inline, routine
from fastconv.cpu.runtime.atomics import fetch_add
from fastconv.cpu.runtime.indices import clamp


class ReversedKernel(NamedTuple):
    team: Pointer[Team]
    tile: Pointer[FftTile]
    start: int  # in the kernel's store
    stop: int
    origin: int  # of the first tap, which lies last in the first layer
    layer_pitch: int
    plane_pitch: int
    row_pitch: int
    paired: int
    own_taps: int  # the kernel's, without the zeros of a dilation


@routine
def find_reach(array: TileArray, reach: Pointer[int]) -> int:
    """Write the first and the stop of the nonzero numbers on each axis."""
    planes, rows, columns = extents_of(array)
    front, top, left = planes.size, rows.size, columns.size
    back = bottom = right = 0
    for stacked in range(array.layer_count * planes.size):
        layer, p = stacked // planes.size, stacked % planes.size
        for r in range(rows.size):
            row, first, stop = row_of(array, layer, p, r), 0, columns.size
            while first < stop and row[first] == 0:
                first += 1
            if first < stop:
                while (stop > right) & (row[stop - 1] == 0):
                    stop -= 1
                front, back = clamp(p, 0, front), clamp(p + 1, back, planes.size)
                top, bottom = clamp(r, 0, top), clamp(r + 1, bottom, rows.size)
                left, right = clamp(first, 0, left), clamp(stop, right, columns.size)
    reach[0], reach[1] = front, back
    reach[2], reach[3] = top, bottom
    reach[4], reach[5] = left, right
    return 0


@routine
def lay_out(job: Pointer[ReversedKernel]) -> int:
    """Fill in the reversed taps, their REACH and whether they have HOLES, unless that is done."""
    k = job[0]
    tile = k.tile[0]
    if not volunteer(k.team, tile.record + LAID_OUT):
        return 0
    (planes, rows, columns), store = extents_of(tile.taps), kernel_store(tile)
    for i in range(k.start, k.stop):
        store[i] = 0
    nonzero = 0
    for stacked in range(tile.taps.layer_count * planes.size):
        layer, p = stacked // planes.size, stacked % planes.size
        for r in range(rows.size):
            row = row_of(tile.taps, layer, p, r)
            last = store + (k.origin + layer * k.layer_pitch - p * k.plane_pitch - r * k.row_pitch)
            for j in range(columns.size):
                last[-j] = row[j]
                nonzero += row[j] != 0
    tile.record[HOLES] = nonzero < k.own_taps
    find_reach(tile.taps, tile.record + REACH)
    return fetch_add(tile.record + LAID_OUT, 1)


@inline
def first_tap(k: ReversedKernel, layer: int, part: int) -> tuple[Pointer, int]:
    """The taps that take a layer of the samples to a part of the sums, and their sign."""
    sign = -1 if part & ~layer else 1
    return kernel_store(k.tile[0]) + (k.origin + (layer ^ part) * k.layer_pitch), sign


def describe(team: Team, tile: Pointer, tiling: FftTiling, start: int) -> ReversedKernel:
    (planes, rows, columns), (_, height, width) = tiling.spans, tiling.group
    row_pitch = columns + width - 1
    plane_pitch = (rows + height - 1) * row_pitch
    margin, layer_pitch = (height - 1) * row_pitch + width - 1, planes * plane_pitch
    return ReversedKernel(
        team=team,
        tile=tile,
        start=start,
        stop=start + margin + tiling.sheets * tiling.parts * layer_pitch,
        origin=start + layer_pitch - 1,
        layer_pitch=layer_pitch,
        plane_pitch=plane_pitch,
        row_pitch=row_pitch,
        paired=tiling.parts - 1,
        own_taps=tiling.problem.geometry.taps,
    )
