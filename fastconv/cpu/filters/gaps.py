"""`nan="omit"` in one box: Y = Σk · Σ x·k / Σ k, both sums over the samples that are not NaN.

The samples are split into two buffers: their values, with 0 for NaN, and their presence, 1 or 0.
The method's own loop sums each, so a separable kernel stays separable.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.problem import NEEDS_STEPS, Problem
from fastconv.cpu.filters import flat_windows
from fastconv.cpu.filters.box import Box, Loop, sum_box
from fastconv.cpu.filters.flat_windows.probes import gain_of, search
from fastconv.cpu.filters.flat_windows.records import LEAST_SHARE, FlatWindows
from fastconv.cpu.filters.grid import AxisLayout
from fastconv.cpu.runtime import Address, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.indices import at_least
from fastconv.cpu.simd import divide, lanes, load, multiply, splat, store
from fastconv.cpu.simd.compare import (
    less,
    load_between,
    load_over,
    magnitude,
    smaller,
    store_first,
    where_at_most,
)

NO_GAPS = -1  # in place of a status: the box needs only its plain sums


class Gaps(NamedTuple):
    loop: Address[sum_box]
    settings: Pointer[Any]
    flat_windows: Pointer[FlatWindows]
    sheets: Pointer[int]  # where each phase starts, for each tap of the axes before the planes
    sheet_count: int
    least_rows: int  # the loop's granule
    least_columns: int
    more_planes: int  # of samples than of outputs
    more_rows: int
    more_columns: int
    values: Pointer[Real]  # these two lie as the reader's buffer does
    presence: Pointer[Real]
    sample_plane: int
    sample_row: int
    shares: Pointer[Real]
    shares_plane: int
    shares_row: int


@inline
def split_line(samples: Pointer, values: Pointer, presence: Pointer, count: int) -> int:
    """Returns 0 if all are present."""
    width, least = lanes(samples), splat(samples, 1)
    whole = count - count % width
    for i in range(0, whole, width):
        x = load(samples + i)
        present = where_at_most(x, np.inf, 1, 0)
        store(values + i, where_at_most(x, np.inf, x, 0))
        store(presence + i, present)
        least = smaller(present, least)
    x = load_between(samples + whole, 0, count - whole)
    present = where_at_most(x, np.inf, 1, 0)
    store_first(values + whole, count - whole, where_at_most(x, np.inf, x, 0))
    store_first(presence + whole, count - whole, present)
    return less(smaller(present, least), 1)


@inline
def _split_box(g: Gaps, box: Box) -> int:
    columns, absent = at_least(box.columns, g.least_columns) + g.more_columns, 0
    for sheet in range(g.sheet_count):
        for plane in range(box.planes + g.more_planes):
            samples = box.samples + (g.sheets[sheet] + plane * box.sample_plane)
            at = g.sheets[sheet] + plane * g.sample_plane
            for _ in range(at_least(box.rows, g.least_rows) + g.more_rows):
                absent |= split_line(samples, g.values + at, g.presence + at, columns)
                samples, at = samples + box.sample_row, at + g.sample_row
    return absent


@inline
def _divide(g: Gaps, box: Box, gain: float, least_share: float) -> int:
    """Returns 0 unless a share is smaller than `least_share`."""
    width, ones = lanes(box.sums), splat(box.sums, 1)
    whole, least = box.columns - box.columns % width, splat(box.sums, np.inf)
    for plane in range(box.planes):
        for row in range(box.rows):
            sums = box.sums + (plane * box.sums_plane + row * box.sums_row)
            shares = g.shares + (plane * g.shares_plane + row * g.shares_row)
            for j in range(0, whole, width):
                share = load(shares + j)
                store(sums + j, multiply(divide(load(sums + j), share), gain))
                least = smaller(magnitude(share), least)
            if whole < box.columns:
                rest = box.columns - whole
                share = load_over(shares + whole, rest, multiply(ones, gain))
                means = divide(load_between(sums + whole, 0, rest), share)
                store_first(sums + whole, rest, multiply(means, gain))
                least = smaller(magnitude(share), least)
    return less(least, least_share)


@routine
def sum_present(gaps: Pointer[Gaps], box: Box, weights: Pointer[Real], kernel: int) -> int:
    """Fill in the box's sums, unless it has NO_GAPS. Returns a status."""
    g = gaps[0]
    gain = gain_of(g.flat_windows[0], kernel)
    least_share = gain.is_signed * gain.size * LEAST_SHARE  # smaller ones have lost their digits
    if not least_share < abs(gain.snapped) < np.inf:
        return NEEDS_STEPS
    if not _split_box(g, box):
        return NO_GAPS
    for is_share in range(2):
        part = Box(
            samples=g.presence if is_share else g.values,
            sample_plane=g.sample_plane,
            sample_row=g.sample_row,
            sums=g.shares if is_share else box.sums,
            sums_plane=g.shares_plane if is_share else box.sums_plane,
            sums_row=g.shares_row if is_share else box.sums_row,
            planes=box.planes,
            rows=box.rows,
            columns=box.columns,
        )
        call(g.loop, g.settings, part, weights)
    if _divide(g, box, gain.snapped, least_share):
        return NEEDS_STEPS
    return search(g.flat_windows, kernel, box, 0.0, 0.0)


def describe(problem: Problem, layouts: list[AxisLayout], loop: Loop, settings: Any) -> Gaps:
    """The settings of `sum_present`, around a loop with its own."""
    assert problem.rules is not None
    dtype, (*leading, planes, rows, columns) = problem.compute, layouts
    starts = [[phase * w.phase_pitch for phase in range(w.phases)] for w in layouts]
    starts += [[tap * w.pitch for tap in range(w.halo + 1)] for w in leading]
    sheets = np.array(list(map(sum, itertools.product(*starts))), np.int64)
    size = layouts[0].phases * layouts[0].phase_pitch
    pitch = row_pitch(columns.box * columns.pitch, dtype.itemsize)
    rules = problem.rules._replace(omits_nan=True, ignores_offset=False)
    return Gaps(
        loop=loop.address,
        settings=settings,
        flat_windows=flat_windows.describe(
            problem._replace(rules=rules), layouts, dtype, loop.roundings, always=True
        ),
        sheets=sheets,
        sheet_count=len(sheets),
        least_rows=loop.granule[0],
        least_columns=loop.granule[1],
        more_planes=planes.halo,
        more_rows=rows.halo,
        more_columns=columns.halo * columns.pitch,
        values=Scratch(dtype, size),
        presence=Scratch(dtype, size),
        sample_plane=planes.pitch,
        sample_row=rows.pitch,
        shares=Scratch(dtype, planes.box * rows.box * pitch),
        shares_plane=rows.box * pitch,
        shares_row=pitch,
    )
