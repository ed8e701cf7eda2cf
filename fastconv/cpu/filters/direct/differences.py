"""The direct loop for a derivative, which subtracts samples before it multiplies them.

    odd:   y = Σ k[t]·(x[t] − x[−t])
    even:  y = Σ k[t]·(x[t] − x[0]) + x[0]·Σk

An offset then cancels exactly, whatever its size, and a flat window needs no correcting.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.problem import Derivative, Problem, Runner
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop, TapPlace, offset_in, part_of, place_of
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.direct import tiled
from fastconv.cpu.filters.grid import AxisLayout, grid_of
from fastconv.cpu.filters.register_tiles import STRIP
from fastconv.cpu.runtime import Pointer, Real, inline, routine
from fastconv.cpu.runtime.indices import at_least, pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import (
    lanes,
    lanes_of,
    load_rows,
    load_strip,
    muladd,
    store_rows,
    subtract,
    zero_strip,
    zero_tile,
)
from fastconv.cpu.simd.compare import finite_part

ROWS = 2  # half of a plain tile, since each sum keeps its middle sample in a register too


class _DifferenceTap(NamedTuple):
    place: TapPlace  # from the middle of the window
    weight: int


class _Differences(NamedTuple):
    taps: Pointer[_DifferenceTap]
    tap_count: int
    middle: TapPlace
    is_odd: int
    total: float
    in_one_row: int  # a tile's strips lie end to end
    runs_down: int  # and its rows are the only axis with taps


@inline
def _sum_tile(d: _Differences, box: Box, middle: Pointer, pitch: int, weights: Pointer) -> Any:
    tile = zero_tile(middle, ROWS, STRIP)
    centres = load_rows(middle, pitch, tile)
    if d.is_odd:
        tile = muladd(centres, 0, tile)  # as under any zero weight, a NaN gets through
        for t in range(d.tap_count):
            sample, weight = offset_in(box, d.taps[t].place), d.taps[t].weight
            ahead = load_rows(settled(middle + sample), pitch, tile)
            behind = load_rows(settled(middle - sample), pitch, tile)
            tile = muladd(subtract(ahead, behind), weights[weight], tile)
        return tile
    centres = finite_part(centres)  # Inf − Inf would turn an infinite sum into NaN
    for t in range(d.tap_count):
        sample, weight = offset_in(box, d.taps[t].place), d.taps[t].weight
        samples = load_rows(settled(middle + sample), pitch, tile)
        tile = muladd(subtract(centres, samples), -weights[weight], tile)
    return muladd(centres, d.total, tile)


@inline
def _sum_tile_down(d: _Differences, middle: Pointer, pitch: int, weights: Pointer) -> Any:
    """The same for taps that run down the rows, where each load serves both rows of the tile."""
    radius, zeros = d.tap_count if d.is_odd else d.tap_count // 2, zero_strip(middle, STRIP)
    upper, lower = load_strip(middle, STRIP), load_strip(middle + pitch, STRIP)
    if d.is_odd:
        first, second = muladd(upper, 0, zeros), muladd(lower, 0, zeros)
        for t in range(1, radius + 1):
            weight, behind = weights[radius + t], load_strip(settled(middle - t * pitch), STRIP)
            first = muladd(subtract(lower, behind), weight, first)
            lower = load_strip(settled(middle + (t + 1) * pitch), STRIP)
            second, upper = muladd(subtract(lower, upper), weight, second), behind
        return first, second
    upper, lower, top = finite_part(upper), finite_part(lower), middle - radius * pitch
    first, second = muladd(subtract(load_strip(top, STRIP), upper), weights[0], zeros), zeros
    for t in range(1, d.tap_count):
        samples = load_strip(settled(top + t * pitch), STRIP)
        first = muladd(subtract(samples, upper), weights[t], first)
        second = muladd(subtract(samples, lower), weights[t - 1], second)
    samples = load_strip(top + d.tap_count * pitch, STRIP)
    second = muladd(subtract(samples, lower), weights[d.tap_count - 1], second)
    return muladd(upper, d.total, first), muladd(lower, d.total, second)


@routine
def sum_differences(settings: Pointer[_Differences], box: Box, weights: Pointer[Real]) -> int:
    d, strip = settings[0], STRIP * lanes(weights)
    height, width = (1, ROWS * strip) if d.in_one_row else (ROWS, strip)
    pitch, sums_pitch = (strip, strip) if d.in_one_row else (box.sample_row, box.sums_row)
    rows, columns = at_least(box.rows, height), at_least(box.columns, width)
    for plane in range(box.planes):
        for top in range(0, rows, height):
            row, left = pulled_in(top, height, rows), 0
            part = part_of(box, plane, row, 0, (height, columns))
            middle, results = part.samples + offset_in(box, d.middle), part.sums
            while left < columns:
                at, left = pulled_in(left, width, columns), left + width
                if d.runs_down:
                    tile = _sum_tile_down(d, middle + at, pitch, weights)
                else:
                    tile = _sum_tile(d, box, middle + at, pitch, weights)
                store_rows(results + at, sums_pitch, tile)
    return 0


def _settings(derivative: Derivative, layouts: list[AxisLayout], in_one_row: bool) -> _Differences:
    """For taps along each of the axes that has several, crossing at their middles."""
    radii = [layout.strided.axis.taps // 2 for layout in layouts]
    middle, taps = place_of(layouts, radii), {}
    centre = sum(r * w.strided.weight_stride for r, w in zip(radii, layouts, strict=True))
    for number, radius in enumerate(radii):
        for step in range(1 if derivative.is_odd else -radius, radius + 1) if radius else ():
            place = place_of(layouts, [r + step * (n == number) for n, r in enumerate(radii)])
            weight = centre + step * layouts[number].strided.weight_stride
            taps[weight] = *map(operator.sub, place, middle), weight
    return _Differences(
        taps=np.array(list(taps.values()), np.int64),
        tap_count=len(taps),
        middle=middle,
        is_odd=derivative.is_odd,
        total=derivative.total,
        in_one_row=in_one_row,
        runs_down=not in_one_row and radii[-2] == sum(radii),
    )


def loop_for(derivative: Derivative, dtype: np.dtype, in_one_row: bool) -> Loop:
    strip = STRIP * lanes_of(dtype)
    return Loop(
        address=sum_differences.compile(Real=dtype),
        settings=lambda layouts: _settings(derivative, layouts, in_one_row),
        granule=(1, ROWS * strip) if in_one_row else (ROWS, strip),
        roundings=0,
    )


def cost(problem: Problem) -> float:
    return tiled.seconds(grid_of(problem)) if problem.derivatives else math.inf


def prepare(problem: Problem) -> Runner:
    grid = grid_of(problem)
    loop = loop_for(problem.derivatives[0], problem.compute, register_tiles.tiles_in_one_row(grid))
    return Runner(box_job(grid, loop, cost(problem)))
