"""Finds the outputs whose window sum S = Σ|x||k| is not known to reach a threshold.

|y| is one lower bound on S. The other holds for a whole box of outputs at once. With
a = min(|x|, τ) and b = min(|k|, κ), every term has |x||k| ≥ τ·b − κ·(τ − a). So
S ≥ τ·Σb − κ·Σ(τ − a), where the first sum takes any taps, and the second all samples that they meet
from anywhere in the box. Tables of running sums over coarse cells give both. A box that fails is
halved, and a small one is scanned.

The magnitude of a complex number is taken as that of its larger part.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.filters.fft.repair.border_cost import barely_touched_axes
from fastconv.cpu.filters.fft.repair.nan_and_zeros import WindowMap
from fastconv.cpu.filters.fft.repair.reversed_kernel import ReversedKernel
from fastconv.cpu.filters.fft.tile_state import (
    MEAN,
    NORM,
    TALLIED,
    TileArray,
    extents_of,
    kernel_facts,
    kernel_store,
    row_of,
    size_of,
)
from fastconv.cpu.filters.fft.tiling import GROUP_VECTORS, FftTiling
from fastconv.cpu.filters.fft.work_sharing import volunteer
from fastconv.cpu.runtime import (
    Pointer,
    Scratch,
    element,
    inline,
    routine,
    view,
)
from fastconv.cpu.runtime.atomics import fetch_add
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes, lanes_of, load_as, load_rows, splat, store, total, zero_strip
from fastconv.cpu.simd.compare import larger, less, load_between, magnitude, smaller

CLIP = 0.7  # κ as a share of Σk²/Σ|k|: near the mean of |k| for noise, and its value if sparse
# A low τ, in units of threshold / Σb, sees dark regions and settles large boxes. A high one, as a
# share of the mean of |x|, sees the small overlaps of "full" mode; other modes take one between.
LOW_LEVEL, HIGH_LEVEL = 2.5, 0.5
CELLS = {1: 64, 2: 16, 3: 8}  # at most, along an axis of the kernel
CELL_TAPS = 128  # a kernel with more in each cell gets more cells
NARROWEST_CELL = {1: 5, 2: 2, 3: 1}  # of the samples, in doublings of a vector
WIDEST_CELL, ROUNDING = 256, 1e-4  # the vectors that are added up in a row, and what that may lose
SCANNED_GROUPS = 4
DEEPEST = 200  # halvings, and more than any box allows


class OpenGroup(NamedTuple):
    """A group of outputs, with a bit for each one that is not known to be safe."""

    plane: int
    row: int
    column: int
    lanes: int


class _Cells(NamedTuple):
    shift: int  # a cell is 2**shift wide
    stride: int  # in the table, whose first entry on each axis is zero
    block: int  # the entries of the whole axis


class LowerBounds(NamedTuple):
    taps: Pointer[ReversedKernel]
    tap_cells: Pointer[_Cells]
    tap_table: int  # in the kernel's store, in float64s
    cells: Pointer[_Cells]
    tables: Pointer[float]
    levels: Pointer[float]  # κ, the low τ and the high one
    has_thin_overlaps: int
    group: Pointer[int]
    stack: Pointer[int]
    found: Pointer[OpenGroup]
    map: Pointer[np.uint8]  # of `marks`
    map_plane: int
    map_row: int


@routine
def _tally(
    array: TileArray, paired: int, level: float, cells: Pointer[_Cells], table: Pointer[float]
) -> int:
    """The running sums of min(|number|, level), over all sheets."""
    (planes, rows, columns), width = extents_of(array), lanes(array.start)
    deep, down, side = cells[0], cells[1], 1 << cells[2].shift
    for i in range(deep.block):
        table[i] = 0
    for stacked in range((array.layer_count >> paired) * planes.size):
        layer, p = stacked // planes.size << paired, stacked % planes.size
        for r in range(rows.size):
            row, other, j = row_of(array, layer, p, r), row_of(array, layer + paired, p, r), 0
            cell = table + (
                ((p >> deep.shift) + 1) * deep.stride + ((r >> down.shift) + 1) * down.stride
            )
            while j < columns.size:
                sums, stop, cell = splat(row, 0), clamp(j + side, 0, columns.size), cell + 1
                while j < stop:
                    a, b = load_between(row + j, 0, stop - j), load_between(other + j, 0, stop - j)
                    sums, j = sums + smaller(larger(magnitude(a), magnitude(b)), level), j + width
                cell[0], j = cell[0] + total(sums), stop  # a cell may be narrower than a vector
    for axis in range(3):
        _, stride, block = cells[axis]
        for start in range(deep.block // block):
            for i in range(start * block + stride, (start + 1) * block):
                table[i] += table[i - stride]
    return 0


@routine
def weigh(job: Pointer[LowerBounds], threshold: float, mean: float) -> int:
    """Fill in the tables. Returns how many levels of τ they have."""
    d = job[0]
    k = d.taps[0]
    tile = k.tile[0]
    like, kernel, taps = tile.taps.start, kernel_facts(tile), tile.taps
    table = view(kernel_store(tile), np.float64) + d.tap_table
    clip = (
        element(like, CLIP * kernel[NORM] * (kernel[NORM] / (kernel[MEAN] * size_of(taps)))) * 1.0
    )
    if volunteer(k.team, tile.record + TALLIED):
        _tally(taps, k.paired, clip, d.tap_cells, table)
        fetch_add(tile.record + TALLIED, 1)
    mass = table[d.tap_cells[0].block - 1]
    low, layout = LOW_LEVEL * threshold / mass, tile.samples.layer_count
    high = (
        HIGH_LEVEL * mean if d.has_thin_overlaps else math.sqrt(threshold / mass) * math.sqrt(mean)
    )
    for axis in range(3):
        layout *= tile.sums.extents[axis].size + taps.extents[axis].size - 1
    levels = 1 + ((size_of(tile.samples) < layout) & (high > 1.5 * low))
    d.levels[0], d.levels[1], d.levels[2] = clip, element(like, low), element(like, high)
    for level in range(levels):
        table = d.tables + level * d.cells[0].block
        _tally(tile.samples, k.paired, d.levels[1 + level], d.cells, table)
    return levels


@inline
def _box_sum(table: Pointer, ends: Pointer) -> float:
    result = 0.0
    for corner in range(8):
        value = table[ends[corner & 1] + ends[2 + (corner >> 1 & 1)] + ends[4 + (corner >> 2)]]
        result += value if 0b10010110 >> corner & 1 else -value
    return result


@inline
def _load_group(
    sums: TileArray, part: int, group: OpenGroup, down: int, own: Pointer
) -> tuple[Any, int]:
    """A vector from each row if `down`, or else those of one row; and the lanes that are there."""
    (_, rows, columns), width, found = extents_of(sums), lanes(own), -1
    at = row_of(sums, part, group.plane, group.row) + group.column
    step = rows.pitch if down else width
    height, length, across = rows.size - group.row, columns.size - group.column, (1 - down) * width
    if (height <= (GROUP_VECTORS - 1) * down) | (length < (GROUP_VECTORS - 1) * across + width):
        found = 0
        for vector in range(GROUP_VECTORS):
            stop = clamp(length - vector * across, 0, width) * (vector * down < height)
            store(own + vector * width, load_between(at + vector * step, 0, stop))
            found |= (1 << stop) - 1 << vector * width
        at, step = own, width
    return load_rows(at, step, zero_strip(own, GROUP_VECTORS)), found


@routine
def _scan(
    job: Pointer[LowerBounds], box: Pointer[int], threshold: float, blanks: int, count: int
) -> int:
    """Add the groups of a box that have small outputs to the `count` open ones."""
    d = job[0]
    sums, height, length = d.taps[0].tile[0].sums, d.group[1], d.group[2]
    own, down, width = view(d.taps[0].team[0].own, sums.start), int(height > 1), lanes(sums.start)
    for line in range((box[1] - box[0]) * (box[3] - box[2])):
        p, top = box[0] + line // (box[3] - box[2]), (box[2] + line % (box[3] - box[2])) * height
        for number in range(box[4], box[5]):
            left, small = number * length, -1
            for part in range(sums.layer_count):
                values, found = _load_group(sums, part, OpenGroup(p, top, left, small), down, own)
                small &= found & less(magnitude(values), threshold)
            for vector in range(GROUP_VECTORS * blanks):
                if small >> vector * width & (1 << width) - 1:
                    flags = d.map + (p * d.map_plane + top * d.map_row + left)
                    flags += vector * (d.map_row if down else width)
                    small &= ~(less(load_as(flags, own), 1) << vector * width)
            d.found[count] = OpenGroup(p, top, left, small)
            count += small != 0
    return count


@routine
def find(job: Pointer[LowerBounds], threshold: float, levels: int, blanks: int) -> int:
    """List the open groups, and count them. With `blanks`, the map shows the windows of zeros."""
    d = job[0]
    tile, tap_ends, ends, box = d.taps[0].tile[0], d.stack, d.stack + 6, d.stack + 12
    tap_table, depth, count = view(kernel_store(tile), np.float64) + d.tap_table, 1, 0
    for axis in range(3):  # boxes count in groups
        box[2 * axis], box[2 * axis + 1] = (
            0,
            (tile.sums.extents[axis].size - 1) // d.group[axis] + 1,
        )
    while depth:
        volume, groups, longest, length = tile.samples.layer_count >> d.taps[0].paired, 1, 0, 0.0
        for axis in range(3):
            x, taps = tile.samples.extents[axis], tile.taps.extents[axis].size
            (tap_shift, tap_stride, _), (shift, stride, __) = d.tap_cells[axis], d.cells[axis]
            first, stop = box[2 * axis], box[2 * axis + 1]
            groups, reach = groups * (stop - first), (stop - first) * d.group[axis] / taps
            if (stop - first > 1) & (reach > length):
                longest, length = axis, reach
            first = first * d.group[axis] - x.first
            last = clamp(stop * d.group[axis], 0, tile.sums.extents[axis].size) - 1 - x.first
            # The whole cells of the taps that meet a sample from every output, and what they meet.
            low = -(-clamp(-first, 0, taps) >> tap_shift)
            high = -(-taps >> tap_shift) if x.size - last >= taps else (x.size - last) >> tap_shift
            high = high if high > low else low
            near = clamp(first + (low << tap_shift), 0, x.size) >> shift
            far = -(
                -clamp(last + clamp(high << tap_shift, 0, taps), near << shift, x.size) >> shift
            )
            volume *= (clamp(far << shift, 0, x.size) - (near << shift)) * (high > low)
            tap_ends[2 * axis], tap_ends[2 * axis + 1] = low * tap_stride, high * tap_stride
            ends[2 * axis], ends[2 * axis + 1] = near * stride, far * stride
        settled, hopeless = False, levels == 0
        for level in range(levels * (volume > 0)):
            tau, met = d.levels[1 + level], _box_sum(d.tables + level * d.cells[0].block, ends)
            shortfall = (1 + ROUNDING) * tau * volume - met
            settled |= tau * _box_sum(tap_table, tap_ends) - d.levels[0] * shortfall > threshold
            hopeless |= (level == 0) & (met < shortfall / 3)
        if not (settled | hopeless) and groups > SCANNED_GROUPS:
            for i in range(6):
                box[6 + i] = box[i]
            middle = (box[2 * longest] + box[2 * longest + 1]) // 2
            box[2 * longest] = box[2 * longest + 7] = middle
            box, depth = box + 6, depth + 1
        else:
            count = count if settled else _scan(job, box, threshold, blanks, count)
            box, depth = box - 6, depth - 1
    return count


def _cells(sizes: tuple[int, ...], shifts: list[int]) -> list[_Cells]:
    cells, stride = [], 1
    for size, shift in zip(sizes[::-1], shifts[::-1], strict=True):
        cells.append(_Cells(shift, stride, stride * (1 - (-size >> shift))))
        stride = cells[-1].block
    return cells[::-1]


def describe(taps: ReversedKernel, tiling: FftTiling, marks: WindowMap) -> LowerBounds:
    """The kernel's table follows its reversed taps."""
    dtype, group = tiling.problem.compute, tiling.group
    vector = lanes_of(dtype).bit_length() - 1
    most = max(CELLS[tiling.axes], int((math.prod(tiling.spans) / CELL_TAPS) ** (1 / tiling.axes)))
    shifts = [((span - 1) // most).bit_length() for span in tiling.spans]
    shifts[2] = min(max(shifts[2], 1), vector + WIDEST_CELL.bit_length() - 1)
    coarse = [
        max(shift, least)
        for shift, least in zip(shifts, (1, 2, vector + NARROWEST_CELL[tiling.axes]), strict=True)
    ]
    cells, groups = _cells(tiling.tile_samples, coarse), 1
    for outputs, size in zip(tiling.tile_outputs, group, strict=True):
        groups *= -(-outputs // size)
    return LowerBounds(
        taps=taps,
        tap_cells=_cells(tiling.spans, shifts),
        tap_table=-(-taps.stop * dtype.itemsize // 8),
        cells=cells,
        tables=Scratch(np.float64, 2 * cells[0].block),
        levels=Scratch(np.float64, 3),
        has_thin_overlaps=bool(barely_touched_axes(tiling)),
        group=np.array(group),
        stack=Scratch(int, 6 * DEEPEST),
        found=Scratch(OpenGroup, groups + 1),
        map=marks.map,
        map_plane=marks.plane_pitch,
        map_row=marks.row_pitch,
    )
