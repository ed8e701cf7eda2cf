"""The direct loop on tiles one vector wide, which adds samples first where they share a weight.

    any kernel:            y = Σ k[a, b]·x[a, b]
    mirrored across:       y = Σ k[a, b]·(x[a, b] ± x[a, −b])
    the same when turned:  y = Σ k[a, b]·(x[a, b] ± x[−a, −b])

It takes one column of taps at a time. In the second form each sum of two samples serves every row
of the tile, which nearly halves the work. The third needs an addition for each product, so it pays
only beside units that just add.
"""

import functools
import math
from typing import NamedTuple

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import Grid, grid_of
from fastconv.cpu.runtime import Pointer, Real, Routine, Scratch, inline, routine
from fastconv.cpu.runtime.host import HAS_ADDERS, VECTORS
from fastconv.cpu.runtime.indices import at_least, pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import lanes, lanes_of, store_rows, zero_strip
from fastconv.cpu.simd.column_sums import add_column
from fastconv.cpu.simd.masked import AHEAD, prefetch_rows

# Each row has a register for its sum, and one or two for its samples.
ROWS, TURNED_ROWS = (7, 4) if VECTORS.registers == 16 else (12, 8)
BUSY_FMAS = 8  # under way at once keep two units busy
ADDS_FOR_FREE = HAS_ADDERS and VECTORS.registers > 16


class _TapRun(NamedTuple):
    """Taps one above the other."""

    first: int  # the first one's sample
    second: int  # and that of its mirror image; the same if it is its own
    taps: int


class _Columns(NamedTuple):
    height: int
    width: int
    tap_column: int
    weight_row: int
    weight_column: int
    skip_zeros: int
    runs: Pointer[_TapRun]
    weights: Pointer[Real]  # of one run after another


@inline
def _list_runs(m: _Columns, kernel: Pointer, pitch: int, parity: int, is_turned: int) -> int:
    """Of the kernel, or of half of it. Returns their number."""
    count = listed = 0
    for column in range((m.width + 1) // 2 if parity else m.width):
        is_middle, length = 2 * column + 1 == m.width, 0
        for row in range((m.height + 1) // 2 if is_turned and is_middle else m.height):
            weight = kernel[row * m.weight_row + column * m.weight_column]
            if m.skip_zeros and weight == 0:
                length = 0
                continue
            first = row * pitch + column * m.tap_column
            second = (m.height - 1 - row if is_turned else row) * pitch
            second += (m.width - 1 - column) * m.tap_column
            if length and not (is_turned and first == second):
                first, second, _ = m.runs[count - 1]
            else:
                count, length = count + 1, 0
            m.weights[listed], listed, length = weight, listed + 1, length + 1
            m.runs[count - 1] = _TapRun(first, second, length)
    return count


@functools.cache
def _loop(parity: int, is_turned: int, height: int) -> Routine:
    @routine
    def sum_columns(settings: Pointer[_Columns], box: Box, kernel: Pointer[Real]) -> int:
        m, width, pitch = settings[0], lanes(kernel), box.sample_row
        rows, columns = at_least(box.rows, height), at_least(box.columns, width)
        count, plane, top, left = _list_runs(m, kernel, pitch, parity, is_turned), 0, 0, 0
        while plane < box.planes:
            row, at = pulled_in(top, height, rows), pulled_in(left, width, columns)
            x = settled(box.samples + (plane * box.sample_plane + row * pitch + at))
            sums = settled(box.sums + (plane * box.sums_plane + row * box.sums_row + at))
            prefetch_rows(x + ((m.height - 1) * pitch + AHEAD * width), pitch, height)
            prefetch_rows(sums + AHEAD * width, box.sums_row, height)
            tile, weights = zero_strip(kernel, height), m.weights
            for number in range(count):
                first, second, taps = m.runs[number]
                a, b = x + first, x + second
                if first == second or not parity:
                    tile = add_column(tile, a, b, pitch, weights, taps, 0, 0)
                else:
                    tile = add_column(tile, a, b, pitch, weights, taps, parity, is_turned)
                weights += taps
            store_rows(sums, box.sums_row, tile)
            left += width
            if left >= columns:
                top, left = top + height, 0
            if top >= rows:
                plane, top = plane + 1, 0
        return 0

    return sum_columns


def _form(grid: Grid) -> tuple[int, int, int]:
    """The arguments of its loop."""
    whole, last = grid.problem.parities
    across = last if grid.strided_axes[-1].weight_stride == 1 else whole * last
    if whole and not across and ADDS_FOR_FREE:
        return whole, 1, TURNED_ROWS
    return across, 0, ROWS


def cost(problem: Problem) -> float:
    """Infinite for a problem that this loop cannot serve."""
    grid = grid_of(problem)
    parity, is_turned, height = _form(grid)
    rows, columns = (strided.axis.taps for strided in grid.strided_axes[-2:])
    columns = (columns + 1) // 2 if parity else columns
    if problem.derivatives or not grid.is_plain or rows * columns > register_tiles.BLOCK_TAPS:
        return math.inf
    tap = tuning.TURNED_TAP_FMAS if is_turned else tuning.TALL_TAP_FMAS
    tap *= max(1, BUSY_FMAS / height)
    loads = (rows + height - 1) / height * (1 + abs(parity)) * tuning.TALL_LOAD_FMAS
    fmas = columns * max(rows * tap, loads) + tuning.TALL_TILE_FMAS
    return register_tiles.seconds(grid, fmas, (height, lanes_of(problem.compute)))


def prepare(problem: Problem) -> Runner:
    grid, taps = grid_of(problem), problem.geometry.taps
    (rows, columns), (parity, _, height) = grid.strided_axes[-2:], _form(grid)
    settings = _Columns(
        height=rows.axis.taps,
        width=columns.axis.taps,
        tap_column=grid.depth.axis.size,
        weight_row=rows.weight_stride,
        weight_column=columns.weight_stride,
        skip_zeros=problem.skip_zeros,
        runs=Scratch(_TapRun, taps),
        weights=Scratch(problem.compute, taps),
    )
    loop = Loop(
        address=_loop(*_form(grid)).compile(Real=problem.compute),
        settings=lambda _: settings,
        granule=(height, lanes_of(problem.compute)),
        roundings=0
        if parity < 0
        else register_tiles.roundings(problem),  # an offset cancels in each difference
        rows_at_once=(height + rows.axis.taps - 1) * 2,  # each column reads them again
    )
    return Runner(box_job(grid, loop, cost(problem)))
