"""The direct loop for a derivative, which subtracts samples before it multiplies them.

    odd:   y = Σ k[t]·(x[t] − x[−t])
    even:  y = Σ k[t]·(x[t] − x[0]) + x[0]·Σk

An offset then cancels exactly, whatever its size, and a flat window needs no correcting.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.problem import Derivative
from fastconv.cpu.filters.boxes import Loop
from fastconv.cpu.filters.grid import AxisLayout
from fastconv.cpu.filters.register_tiles import STRIP
from fastconv.cpu.runtime import Pointer, Real, inline, routine
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load,
    load_rows,
    load_strip,
    muladd,
    multiply,
    store_rows,
    subtract,
    zero_strip,
    zero_tile,
)
from fastconv.cpu.simd.compare import finite_part

ROWS = 2  # half of a plain tile, since each sum keeps its middle sample in a register too


class _Tap(NamedTuple):
    sample: int  # from the middle of the window
    weight: int


class _Differences(NamedTuple):
    taps: Pointer[_Tap]
    tap_count: int
    middle: int
    is_odd: int
    total: float
    plane_pitch: int
    row_pitch: int
    in_one_row: int  # a tile's strips lie end to end
    runs_down: int  # and its rows are the only axis with taps


@inline
def _sum_tile(d: _Differences, middle: Pointer, pitch: int, weights: Pointer) -> Any:
    tile = zero_tile(middle, ROWS, STRIP)
    centres = load_rows(middle, pitch, tile)
    if d.is_odd:
        tile = muladd(centres, 0, tile)  # as under any zero weight, a NaN gets through
        for t in range(d.tap_count):
            sample, weight = d.taps[t]
            ahead = load_rows(settled(middle + sample), pitch, tile)
            behind = load_rows(settled(middle - sample), pitch, tile)
            tile = muladd(subtract(ahead, behind), weights[weight], tile)
        return tile
    centres = finite_part(centres)  # Inf − Inf would turn an infinite sum into NaN
    for t in range(d.tap_count):
        sample, weight = d.taps[t]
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
def sum_differences(
    settings: Pointer[_Differences],
    source: Pointer[Real],
    weights: Pointer[Real],
    sums: Pointer[Real],
    plane_pitch: int,
    row_pitch: int,
    planes: int,
    rows: int,
    columns: int,
) -> int:
    d, strip = settings[0], STRIP * lanes(source)
    height, width = (1, ROWS * strip) if d.in_one_row else (ROWS, strip)
    pitch, sums_pitch = (strip, strip) if d.in_one_row else (d.row_pitch, row_pitch)
    rows, columns = rows if rows > height else height, columns if columns > width else width
    for plane in range(planes):
        for top in range(0, rows, height):
            row, left = pulled_in(top, height, rows), 0
            middle = source + (plane * d.plane_pitch + row * d.row_pitch + d.middle)
            results = sums + (plane * plane_pitch + row * row_pitch)
            while left < columns:
                at, left = pulled_in(left, width, columns), left + width
                if d.runs_down:
                    tile = _sum_tile_down(d, middle + at, pitch, weights)
                else:
                    tile = _sum_tile(d, middle + at, pitch, weights)
                store_rows(results + at, sums_pitch, tile)
    return 0


def _settings(derivative: Derivative, layouts: list[AxisLayout], in_one_row: bool) -> _Differences:
    """For taps along each of the windows that has several, crossing at their middles."""
    filtered = [(w, w.strided.axis.taps // 2) for w in layouts if w.strided.axis.taps > 1]
    centre = sum(radius * w.strided.weight_stride for w, radius in filtered)
    taps = {
        _Tap(tap * w.pitch, centre + tap * w.strided.weight_stride): None
        for w, radius in filtered
        for tap in range(1 if derivative.is_odd else -radius, radius + 1)
    }
    return _Differences(
        taps=np.array(list(taps), np.int64),
        tap_count=len(taps),
        middle=sum(w.offset(radius) for w, radius in filtered),
        is_odd=derivative.is_odd,
        total=derivative.total,
        plane_pitch=layouts[-3].pitch,
        row_pitch=layouts[-2].pitch,
        in_one_row=in_one_row,
        runs_down=not in_one_row and len(filtered) == 1 and filtered[0][0] is layouts[-2],
    )


def loop_for(derivative: Derivative, dtype: np.dtype, in_one_row: bool) -> Loop:
    strip = STRIP * lanes_of(dtype)
    return Loop(
        address=sum_differences.compile(Real=dtype),
        settings=lambda layouts: _settings(derivative, layouts, in_one_row),
        granule=(1, ROWS * strip) if in_one_row else (ROWS, strip),
        roundings=0,
    )


class _Edges(NamedTuple):
    plane_pitch: int
    row_pitch: int
    tap_column: int
    is_across: int  # the derivative runs along the rows
    derivative: int  # where each factor's weights start
    smoothing: int


@inline
def _difference(first: Pointer, step: int) -> Any:
    return muladd(load(first + step), 0, load(first + 2 * step) - load(first))


@inline
def _smooth(a: Any, b: Any, c: Any, weights: Any) -> Any:
    return muladd(c, weights[2], muladd(b, weights[1], add(multiply(a, weights[0]), 0)))


@inline
def _edges_down(corner: Pointer, pitch: int, step: int, weights: Any) -> Any:
    left, middle = _difference(corner, pitch), _difference(corner + step, pitch)
    return _smooth(left, middle, _difference(corner + 2 * step, pitch), weights)


@routine
def find_edges(
    settings: Pointer[_Edges],
    source: Pointer[Real],
    weights: Pointer[Real],
    sums: Pointer[Real],
    plane_pitch: int,
    row_pitch: int,
    planes: int,
    rows: int,
    columns: int,
) -> int:
    """Both passes of a 3×3 filter such as Sobel's, in registers, four rows at a time."""
    e, width = settings[0], lanes(source)
    pitch, step, slope = e.row_pitch, e.tap_column, weights[e.derivative + 2]
    factor = weights + e.smoothing
    scaled = factor[0] * slope, factor[1] * slope, factor[2] * slope
    rows, columns = rows if rows > 4 else 4, columns if columns > width else width
    for plane in range(planes):
        for top in range(0, rows, 4):
            row, left = pulled_in(top, 4, rows), 0
            samples = source + (plane * e.plane_pitch + row * pitch)
            results = sums + (plane * plane_pitch + row * row_pitch)
            while left < columns:
                at, left = pulled_in(left, width, columns), left + width
                x = settled(samples + at)
                if e.is_across:
                    a, b = _difference(x, step), _difference(x + pitch, step)
                    c, d = _difference(x + 2 * pitch, step), _difference(x + 3 * pitch, step)
                    f, g = _difference(x + 4 * pitch, step), _difference(x + 5 * pitch, step)
                    first, second = _smooth(a, b, c, scaled), _smooth(b, c, d, scaled)
                    third, fourth = _smooth(c, d, f, scaled), _smooth(d, f, g, scaled)
                else:
                    first = _edges_down(x, pitch, step, scaled)
                    second = _edges_down(x + pitch, pitch, step, scaled)
                    third = _edges_down(x + 2 * pitch, pitch, step, scaled)
                    fourth = _edges_down(x + 3 * pitch, pitch, step, scaled)
                store_rows(settled(results + at), row_pitch, (first, second, third, fourth))
    return 0


def edges_loop(dtype: np.dtype) -> Loop:
    def settings(layouts: list[AxisLayout]) -> _Edges:
        planes, rows, columns = layouts[-3:]
        is_across = columns.strided.derivative is not None
        derivative, smoothing = (columns, rows) if is_across else (rows, columns)
        return _Edges(
            plane_pitch=planes.pitch,
            row_pitch=rows.pitch,
            tap_column=columns.pitch,
            is_across=is_across,
            derivative=derivative.strided.factor_start,
            smoothing=smoothing.strided.factor_start,
        )

    granule = 4, STRIP * lanes_of(dtype)
    return Loop(find_edges.compile(Real=dtype), settings, granule, roundings=0)
