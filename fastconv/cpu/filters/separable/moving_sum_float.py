"""The separable method for equal weights, in a time that hardly grows with the window.

A running sum would subtract the samples that leave it, and so carry a NaN, or the rounding error
of one huge sample, along the whole row. Here every sum holds samples of its own window alone.
The rows go in blocks as tall as the window: a window is the end of one block and the start of the
next, so it takes one suffix sum and one prefix sum. `moving_sum_row` then sums each row while it
is in L1.
"""

from typing import NamedTuple

import numpy as np

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop
from fastconv.cpu.filters.boxes import box_job, column_granule
from fastconv.cpu.filters.grid import AxisLayout, Grid, grid_of
from fastconv.cpu.filters.separable import moving_sum_row
from fastconv.cpu.filters.separable.moving_sum_row import RUN, STRIP, RowSums, row_for, sum_across
from fastconv.cpu.runtime import Pointer, Real, Scratch, element, inline, routine
from fastconv.cpu.runtime.aligned import round_up, row_pitch
from fastconv.cpu.runtime.indices import at_least, pulled_in
from fastconv.cpu.simd import add, lanes, lanes_of, load_strip, muladd, store

LINE_BYTES = 4 << 10  # a row's passes across stay in L1
SUFFIX_BYTES = 192 << 10  # and a block's suffix sums in L2, beside its samples
LEAST_ROWS, LEAST_OUTPUTS = 16, 16384  # in a box, to be worth a task
IN_PLACE_TAPS = 40  # beyond this, the parts along a boundary mostly sum their halos
MAX_HEIGHT = RUN * 400  # with the runs' own and those across, the sums lose under 1000 eps


class _MovingSums(NamedTuple):
    height: int
    beyond: int  # the samples of a row past the box's columns
    second_factor: int
    pitch: int
    suffixes: Pointer[Real]  # a row of zeros, then the sums of 1, 2, ... rows
    prefixes: Pointer[Real]  # two rows that take turns; for tall windows, three more
    across: RowSums


@inline
def weight(weights: Pointer, second_factor: int) -> float:
    return weights[0] * weights[second_factor] if second_factor else weights[0]


@inline
def _add_row(samples: Pointer, scale: float, old: Pointer, new: Pointer, count: int) -> None:
    strip, left = STRIP * lanes(new), 0
    while left < count:
        at, left = pulled_in(left, strip, count), left + strip
        store(new + at, muladd(load_strip(samples + at, STRIP), scale, load_strip(old + at, STRIP)))


@inline
def _scale_row(samples: Pointer, scale: float, new: Pointer, count: int) -> None:
    strip, left = STRIP * lanes(new), 0
    while left < count:
        at, left = pulled_in(left, strip, count), left + strip
        store(new + at, muladd(load_strip(samples + at, STRIP), scale, 0))


@inline
def _add_ends(
    samples: Pointer,
    scale: float,
    old: Pointer,
    new: Pointer,
    other: Pointer,
    line: Pointer,
    count: int,
) -> None:
    """`_add_row`, and the new sums with the other ones make a line."""
    strip, left = STRIP * lanes(new), 0
    while left < count:
        at, left = pulled_in(left, strip, count), left + strip
        total = muladd(load_strip(samples + at, STRIP), scale, load_strip(old + at, STRIP))
        store(new + at, total)
        store(line + at, add(total, load_strip(other + at, STRIP)))


@inline
def _sum_suffixes(moving: _MovingSums, middle: Pointer, step: int, scale: float, wide: int) -> None:
    """Of the 1, 2, ... rows above `middle`."""
    pitch, zeros = moving.pitch, moving.suffixes
    for above in range(moving.height - 1):
        samples, suffix = middle - (above + 1) * step, zeros + (above + 1) * pitch
        if above < RUN:
            _add_row(samples, scale, suffix - pitch, suffix, wide)
        else:
            since, new = above & (RUN - 1), moving.prefixes + (above & 1) * pitch
            old = moving.prefixes + (~above & 1) * pitch if since else zeros
            _add_ends(samples, scale, old, new, suffix - (since + 1) * pitch, suffix, wide)


@routine
def sum_windows(settings: Pointer[_MovingSums], box: Box, weights: Pointer[Real]) -> int:
    moving, strip = settings[0], STRIP * lanes(weights)
    height, pitch, zeros = moving.height, moving.pitch, moving.suffixes
    scale, one = weight(weights, moving.second_factor), element(weights, 1)
    rows, columns = box.rows, at_least(box.columns, strip)
    wide = columns + moving.beyond
    for i in range(wide if height > 1 else 0):
        zeros[i] = 0
    for plane in range(box.planes):
        for top in range(0, rows, height):
            # The row that all of this block's windows hold starts their prefix sums.
            middle = box.samples + (plane * box.sample_plane + (top + height - 1) * box.sample_row)
            _sum_suffixes(moving, middle, box.sample_row, scale, wide)
            old, earlier_runs = zeros, zeros
            for i in range(height if height < rows - top else rows - top):
                samples, new = middle + i * box.sample_row, moving.prefixes + (i & 1) * pitch
                result = box.sums + (plane * box.sums_plane + (top + i) * box.sums_row)
                line = row_for(moving.across) if moving.across.sum_count else result
                suffix = zeros + (height - 1 - i) * pitch
                if i >= RUN:
                    if not i & (RUN - 1):
                        total = moving.prefixes + (2 + (i // RUN & 1)) * pitch
                        _add_row(old, one, earlier_runs, total, wide)
                        old, earlier_runs = zeros, total
                    _add_row(suffix, one, earlier_runs, moving.prefixes + 4 * pitch, wide)
                    suffix = moving.prefixes + 4 * pitch
                if height == 1:
                    _scale_row(samples, scale, line, wide)
                else:
                    _add_ends(samples, scale, old, new, suffix, line, wide)
                old = new
                sum_across(moving.across, result, samples + box.sample_row, columns)
    return 0


def second_factor(grid: Grid) -> int:
    """Where its weight is, or 0 if there is none."""
    return max(d.factor_start for d in grid.strided_axes[-2:]) * grid.problem.factored


def _settings(grid: Grid, layouts: list[AxisLayout]) -> _MovingSums:
    compute, (rows, columns) = grid.problem.compute, layouts[-2:]
    height, beyond = rows.strided.axis.taps, columns.halo * columns.pitch
    pitch = row_pitch(columns.box * columns.pitch + beyond, compute.itemsize)
    row = pitch if height > 1 else 0
    return _MovingSums(
        height=height,
        beyond=beyond,
        second_factor=second_factor(grid),
        pitch=pitch,
        suffixes=Scratch(compute, height * row),
        prefixes=Scratch(compute, (5 if height > RUN else 2) * row),
        across=moving_sum_row.make_across(columns, compute),
    )


def cost(problem: Problem) -> float:
    """Infinite for a problem that this loop cannot serve."""
    if not problem.uniform or problem.compute.kind != "f":
        return np.inf
    grid = grid_of(problem)
    rows, columns = (strided.axis for strided in grid.strided_axes[-2:])
    if not grid.is_plain or rows.taps > MAX_HEIGHT:
        return np.inf
    sideways = moving_sum_row.fmas(columns.taps, grid.depth.axis.size, problem.compute)
    return register_tiles.seconds(grid, tuning.MOVING_SUM_DOWN_FMAS + sideways)


def choose_box(grid: Grid, samples: int, line: int, block: int) -> tuple[int, int, int]:
    """Whole blocks of rows, about a line wide but always a few windows wide."""
    (planes, rows, columns), width = grid.shape, grid.strided_axes[-1].axis.taps
    widest = max(column_granule(grid, max(line, samples)), (4 if rows > 1 else 2) * width)
    wide = round_up(-(-columns // -(-columns // widest)), column_granule(grid, samples))
    lines = -(-LEAST_OUTPUTS // (wide * grid.depth.axis.size))
    down = min(rows, round_up(lines, block))
    return min(planes, -(-lines // down)), down, wide


def prepare(problem: Problem) -> Runner:
    grid, seconds, samples = grid_of(problem), cost(problem), STRIP * lanes_of(problem.compute)
    address, height = sum_windows.compile(Real=problem.compute), grid.strided_axes[-2].axis.taps
    line = min(LINE_BYTES, SUFFIX_BYTES // height) // problem.compute.itemsize
    box = choose_box(grid, samples, line, round_up(max(2 * height, LEAST_ROWS), height))
    loop = Loop(
        address=address,
        settings=lambda layouts: _settings(grid, layouts),
        granule=(1, samples),
        roundings=register_tiles.roundings(problem),
        in_place=min(d.axis.taps for d in grid.strided_axes[-2:]) <= IN_PLACE_TAPS,
        varies_order=True,
    )
    return Runner(box_job(grid, loop, seconds, box))
