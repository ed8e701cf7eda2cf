"""Finds the windows that hold a NaN or an Inf, or only zeros, and writes what those must give.

A map has a byte for each sample, set if it is of the kind in question. Merging the map with itself
at doubling shifts leaves, at each output's place, whether its window holds one.
"""

from typing import NamedTuple

import numpy as np

from fastconv.cpu.filters.fft.repair.reversed_kernel import ReversedKernel, lay_out
from fastconv.cpu.filters.fft.tile_state import (
    FACTS,
    HOLES,
    SUPPORT_TRANSFORMED,
    TileArray,
    TileExtent,
    extents_of,
    kernel_store,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.transform import (
    NONZERO,
    ROUND,
    Digit,
    TileTransform,
    backward,
    forward,
)
from fastconv.cpu.filters.fft.work_sharing import volunteer
from fastconv.cpu.runtime import Pointer, Scratch, element, on_demand
from fastconv.cpu.runtime.aligned import round_up
from fastconv.cpu.runtime.atomics import fetch_add
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.simd import lanes, load, load_as, muladd, splat, store
from fastconv.cpu.simd.compare import either, load_between, store_first, where_zero

BLANK, NOT_FINITE = 1, 0  # also the factor that leaves only the samples in question nonzero


class _Merge(NamedTuple):
    target: int
    source: int
    length: int


class WindowMap(NamedTuple):
    taps: Pointer[ReversedKernel]
    transform: Pointer[TileTransform]
    support: int  # in the kernel's store: the spectra of where the taps are not zero; 0 if none
    skip_zeros: int
    counted: Pointer[TileExtent]
    facts: Pointer[float]
    map: Pointer[np.uint8]
    layer_pitch: int
    plane_pitch: int
    row_pitch: int
    merges: Pointer[_Merge]
    merge_count: int


@on_demand
def mark(job: Pointer[WindowMap], kind: int) -> int:
    """Write 0 for BLANK windows, or NaN for NOT_FINITE ones. Returns 1 if this round cannot."""
    m = job[0]
    k = m.taps[0]
    tile, merges = k.tile[0], m.merge_count
    array, factor = tile.samples, element(tile.sums.start, kind)
    lay_out(m.taps)
    if tile.record[HOLES] & (kind | m.skip_zeros):
        if m.support:  # the zeros among the taps matter, so a transform counts what the others meet
            t, spectra = m.transform[0], kernel_store(tile) + m.support
            nonzero = Digit(NONZERO, 1, 1)
            if volunteer(k.team, tile.record + SUPPORT_TRANSFORMED):
                forward(m.transform, tile.taps, nonzero, 1.0, m.facts, spectra, 1)
                fetch_add(tile.record + SUPPORT_TRANSFORMED, 1)
            forward(m.transform, array, nonzero, kind * 1.0, m.facts, spectra, 0)
            for axis in range(3):
                m.counted[axis] = TileExtent(0, tile.sums.extents[axis].size, m.counted[axis].pitch)
            array, merges = TileArray(t.totals, tile.sums.layers, 1, m.counted), 0
            factor = element(t.totals, 1)
            backward(m.transform, array, nonzero, 1.0, ROUND)
        elif kind == NOT_FINITE:
            return 1

    planes, rows, columns = extents_of(array)
    for i in range(array.layer_count * m.layer_pitch):
        m.map[i] = element(m.map, 0)
    corner = m.map + (planes.first * m.plane_pitch + rows.first * m.row_pitch + columns.first)
    for stacked in range(array.layer_count * planes.size):
        layer, p = stacked // planes.size, stacked % planes.size
        for r in range(rows.size):
            row = row_of(array, layer, p, r)
            flags = corner + (layer * m.layer_pitch + p * m.plane_pitch + r * m.row_pitch)
            for j in range(columns.size):
                flags[j] = row[j] * factor != element(row, 0)
    for number in range(merges):
        merge, j = m.merges[number], 0
        target, source = m.map + merge.target, m.map + merge.source
        while j < merge.length:
            store(target + j, either(load(target + j), load(source + j)))
            j += lanes(target)

    (planes, rows, columns), like = extents_of(tile.sums), tile.sums.start
    hit, value = splat(like, 1 - kind), splat(like, 0.0 if kind else np.nan)
    for stacked in range(tile.sums.layer_count * planes.size):
        part, p = stacked // planes.size, stacked % planes.size
        for r in range(rows.size):
            row = row_of(tile.sums, part, p, r)
            flags = m.map + (p * m.plane_pitch + r * m.row_pitch)
            j = 0
            while j < columns.size:
                sums = load_between(row + j, 0, columns.size - j)
                marked = muladd(sums, 0, value)  # a NaN that met only zero taps stays
                sums = where_zero(load_as(flags + j, like) - hit, marked, sums)
                store_first(row + j, columns.size - j, sums)
                j += lanes(like)
    return 0


def _doublings(taps: int, step: int) -> list[int]:
    """Shifts that merge `taps` entries, `step` apart, into the first."""
    return [min(1 << i, taps - (1 << i)) * step for i in range((taps - 1).bit_length())]


def describe(
    taps: ReversedKernel, transform: TileTransform, tiling: FftTiling, support: int
) -> WindowMap:
    box, layouts = tiling.tile_outputs, tiling.transformed
    planes, rows, columns = (
        outputs + span - 1 for outputs, span in zip(box, tiling.spans, strict=True)
    )
    layer_pitch = round_up(planes * rows * columns, CACHE_LINE)
    pitches, merges = (rows * columns, columns, 1)[-tiling.axes :], []
    for layer, firsts in enumerate(tiling.layers):
        start = layer * layer_pitch
        for w, first, pitch in zip(layouts, firsts[-tiling.axes :], pitches, strict=True):
            count = len(range(first, w.strided.axis.taps, w.phases))
            merges += [
                (start, start + s, layer_pitch - s) for s in _doublings(count, w.jump * pitch)
            ]
        merges.append((0, start, layer_pitch if layer else 0))
    counted = zip(box, (box[1] * box[2], box[2], 1), strict=True)
    return WindowMap(
        taps=taps,
        transform=transform,
        support=support,
        skip_zeros=tiling.problem.skip_zeros,
        counted=[TileExtent(0, size, pitch) for size, pitch in counted],
        facts=Scratch(np.float64, FACTS),
        map=Scratch(np.uint8, len(tiling.layers) * layer_pitch + CACHE_LINE),
        layer_pitch=layer_pitch,
        plane_pitch=rows * columns,
        row_pitch=columns,
        merges=np.array(merges),
        merge_count=len(merges),
    )
