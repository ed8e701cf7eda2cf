"""The separable method for equal weights on integers of up to 16 bits, by running sums.

Integers add and subtract exactly, so nothing is carried from one window to the next, as it would be
in floats. Down the rows, each column's sum gains the row that enters and loses the one that leaves.
Across, a window is the difference of two prefix sums, which may wrap around in int32 unharmed.
"""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastconv.core import dtypes
from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Source
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import AxisLayout, Grid, grid_of
from fastconv.cpu.filters.separable import moving_sum_float
from fastconv.cpu.runtime import Pointer, Real, Routine, Scratch, inline, routine, view
from fastconv.cpu.runtime.indices import at_least, pulled_in
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load,
    load_rows,
    muladd,
    splat,
    store,
    subtract,
    zero_strip,
)
from fastconv.cpu.simd.compare import nearest
from fastconv.cpu.simd.conversions import converted, load_strip_as
from fastconv.cpu.simd.scans import neighbour_sums, no_neighbours

MAX_DEPTH = 4  # each is compiled apart
LINE_SAMPLES, LEAST_ROWS = 1024, 32  # of a box: two lines of sums stay in L1
MEAN_TOLERANCE = 6 * 2.0**-23  # weights this near 1 / taps make a mean


class _Unwidened(Grid):
    """The reader leaves the samples as narrow as they are."""

    @property
    def buffer_dtype(self) -> np.dtype:
        source = self.problem.source
        return np.dtype(np.uint8) if source.kind == "b" else source.newbyteorder("=")

    def layouts(self, box: tuple[int, ...]) -> list[AxisLayout]:
        """With room for a row's last strip to run past its end."""
        *others, columns = super().layouts((*box[:2], box[2] + lanes_of(np.int32)))
        return [*others, columns._replace(box=box[2])]


class _IntegerSums(NamedTuple):
    height: int
    span: int  # the samples in one row of a window, depth included
    second_factor: int
    divisor: int  # the taps of a window, if a mean has to be exact; otherwise 0
    down: Pointer[np.int32]
    prefixes: Pointer[np.int32]  # after one vector of zeros
    zeros: Pointer[Source]


@inline
def _slide(down: Pointer, entering: Pointer, leaving: Pointer, like: Any) -> Any:
    """Move a strip of the columns' sums one row on."""
    sums = add(
        load_rows(down, lanes(down), like),
        subtract(load_strip_as(entering, like), load_strip_as(leaving, like)),
    )
    store(down, sums)
    return sums


@cache
def _loop(depth: int) -> Routine:
    @routine
    def run_sums(settings: Pointer[_IntegerSums], box: Box, weights: Pointer[Real]) -> int:
        s, width = settings[0], lanes(weights)
        scale, prefixes = moving_sum_float.weight(weights, s.second_factor), s.prefixes + width
        is_mean = abs(scale * s.divisor - 1) < MEAN_TOLERANCE
        source, columns = view(box.samples, s.zeros), at_least(box.columns, width)
        wide, starts, ends = columns + s.span - depth, prefixes - depth, prefixes + (s.span - depth)
        store(s.prefixes, splat(s.down, 0))
        for plane in range(box.planes):
            for j in range(0, wide + depth * width, width):
                store(s.down + j, splat(s.down, 0))
            entering, result = source + plane * box.sample_plane, box.sums + plane * box.sums_plane
            for i in range(box.rows + s.height - 1):
                leaving = entering - s.height * box.sample_row if i >= s.height else s.zeros
                j, prefix = 0, zero_strip(s.down, depth)
                recent = no_neighbours(prefix)
                while j < wide:
                    strip = _slide(s.down + j, entering + j, leaving + j, prefix)
                    if i >= s.height - 1:
                        recent = neighbour_sums(strip, recent, 1)
                        prefix = add(prefix, recent[-1])
                        store(prefixes + j, prefix)
                    j += depth * width
                entering += box.sample_row
                if i < s.height - 1:
                    continue
                j = 0
                while j < columns:
                    at, j = pulled_in(j, width, columns), j + width
                    windows = load(ends + at) - load(starts + at)
                    scaled = muladd(converted(windows, weights), scale, 0)
                    if is_mean:  # the whole part apart, so that a flat window's mean is exact
                        whole = nearest(scaled)
                        rest = muladd(converted(whole, s.down), -s.divisor, windows)
                        scaled = muladd(converted(rest, weights), scale, whole)
                    store(result + at, scaled)
                result += box.sums_row
        return 0

    return run_sums


def _settings(grid: Grid, layouts: list[AxisLayout]) -> _IntegerSums:
    rows, columns = layouts[-2:]
    depth, span = columns.pitch, columns.strided.axis.taps * columns.pitch
    room = columns.box * depth + span + 5 * lanes_of(np.int32)
    return _IntegerSums(
        height=rows.strided.axis.taps,
        span=span,
        second_factor=moving_sum_float.second_factor(grid),
        divisor=grid.problem.geometry.taps * (grid.problem.result.kind == "f"),
        down=Scratch(np.int32, room),
        prefixes=Scratch(np.int32, room),
        zeros=np.zeros(room, grid.buffer_dtype),
    )


def cost(problem: Problem) -> float:
    """Infinite for a problem that this loop cannot serve."""
    source = problem.source
    if not (problem.uniform and dtypes.is_integer(source) and problem.compute == dtypes.FLOAT32):
        return math.inf
    (low, high), fill, grid = dtypes.integer_range(source), problem.fill[0], grid_of(problem)
    if (
        max(-low, high) * problem.geometry.taps >= 2**31
        or not (low <= fill <= high and fill == int(fill))
        or grid.depth.axis.size > MAX_DEPTH
        or not grid.is_plain
    ):
        return math.inf
    return register_tiles.seconds(grid, tuning.INTEGER_MOVING_SUM_FMAS)


def prepare(problem: Problem) -> Runner:
    grid, samples = _Unwidened(problem), lanes_of(np.int32)
    address = _loop(grid.depth.axis.size).compile(Source=grid.buffer_dtype, Real=problem.compute)
    loop = Loop(
        address=address,
        settings=partial(_settings, grid),
        granule=(1, samples),
        roundings=0,
        in_place=False,
    )
    box = moving_sum_float.choose_box(
        grid, samples, LINE_SAMPLES, max(LEAST_ROWS, grid.strided_axes[-2].axis.taps)
    )
    return Runner(box_job(grid, loop, cost(problem), box))
