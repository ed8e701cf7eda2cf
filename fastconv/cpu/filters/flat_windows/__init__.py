"""Corrects the outputs of flat and nearly flat windows, after any method has summed them.

A window of one value c must give exactly c under a blur and exactly 0 under a derivative, and in
`ndimage` a large offset must not drown small differences. Rounding breaks both, but only where a
window's samples are equal or nearly so, which two of them usually rule out. So a few samples of
each window are probed, for a whole cell of outputs at once, and only the cells that remain go on.

gain            what the kernel should make of a flat window, and whether that needs any care
extremes        each window's least and greatest sample, and the corrections that follow from them
offsets         nearly flat windows, summed again
three_by_three  a loop for the smallest common kernel, which needs none of that afterwards
"""

import math
from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.problem import Problem
from fastconv.core.strided_axes import UNIT
from fastconv.cpu.filters.flat_windows import gain
from fastconv.cpu.filters.flat_windows.extremes import correct
from fastconv.cpu.filters.flat_windows.gain import FLOAT32_EPS
from fastconv.cpu.filters.flat_windows.offsets import STRIP
from fastconv.cpu.filters.flat_windows.records import (
    MOST_SPREAD,
    FlatWindows,
    Gain,
    Kernels,
    Outputs,
    TapAxis,
)
from fastconv.cpu.filters.grid import AxisLayout
from fastconv.cpu.runtime import Operand, Pointer, Scratch, call, inline, routine
from fastconv.cpu.runtime.aligned import round_up
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load_strip,
    muladd,
    multiply,
    subtract,
    zero_strip,
)
from fastconv.cpu.simd.compare import larger, less, load_strip_within, magnitude, smaller

GIVEN = 3  # the operand that holds the caller's weights
MOST_PROBES = 12
SNAP_EPS = 4  # of Σ|k|: how near 0 or 1 a kernel's sum must be to count as that
FLOAT64_EPS = float(np.finfo(np.float64).eps)


@inline
def _survives(corner: Pointer, count: int, probes: Pointer, stop: int, limits: Any) -> bool:
    """Whether the probed samples leave any of a strip's windows possibly flat, or nearly."""
    inverse_nearness, allowed, floor = limits
    low = add(zero_strip(corner, STRIP), np.inf)
    high = multiply(low, -1)
    for pair in range(0, stop, 2):
        a = load_strip_within(corner + probes[pair], count)
        b = load_strip_within(corner + probes[pair + 1], count)
        low, high = smaller(a, smaller(b, low)), larger(a, larger(b, high))
        spread = subtract(high, low)
        excess = multiply(spread, inverse_nearness)
        if allowed:
            excess = multiply(subtract(spread, allowed), inverse_nearness)
            excess = larger(excess, muladd(spread, 1 / MOST_SPREAD, -floor))
        if not less(excess, magnitude(low)):
            return False
    return True


@inline
def gain_of(w: FlatWindows, kernel: int) -> Gain:
    if w.gain[0].kernel != kernel:
        call(w.measure, w.kernels, w.kernels[0].weights, kernel, w.sliding)
    return w.gain[0]


@inline
def _skip_unequal(a: Pointer, b: Pointer, left: int, stop: int, inverse_nearness: float) -> int:
    """`_survives` for the first two probes alone, which is enough for most whole strips."""
    strip = STRIP * lanes(a)
    while left + strip <= stop:
        first = load_strip(a + left, STRIP)
        apart = magnitude(subtract(first, load_strip(b + left, STRIP)))
        e = muladd(apart, -inverse_nearness, magnitude(first))
        if less(0, larger(e[0], larger(e[1], larger(e[2], larger(e[3], 0))))):
            break
        left += strip
    return left


@routine
def search(settings: Pointer[FlatWindows], kernel: int, box: Outputs, may_sum_again: int) -> int:
    """Probe a box's windows, and correct the cells that need it. Returns a status."""
    w, strip, status = settings[0], STRIP * lanes(box.sums), 0
    # A large kernel takes long to add up, so that waits where the probes do not depend on it.
    found = w.gain[0] if w.kernels[0].always > w.kernels[0].ignores_offset else gain_of(w, kernel)
    if not (found.matters or w.kernels[0].always):
        return 0
    floor = 1e-30 if w.imaginary_offset else 0.0  # a real part of zero rules nothing out
    inverse_nearness = 1 / (found.nearness if found.nearness else FLOAT64_EPS)
    limits = inverse_nearness, box.error * found.error_spread + floor, floor
    is_plain = limits[1] == 0 and not w.skip_zeros
    for plane in range(box.planes):
        for top in range(0, box.rows, w.cell_rows):
            samples = box.samples + (plane * w.plane_pitch + top * w.rows.pitch)
            rows, left = clamp(box.rows - top, 0, w.cell_rows), 0
            while left < box.columns:
                if is_plain:
                    a, b = samples + w.shared_probes[0], samples + w.shared_probes[1]
                    left = _skip_unequal(a, b, left, box.columns, inverse_nearness)
                    if left == box.columns:
                        break
                corner, count, first = samples + left, box.columns - left, 0
                if not _survives(corner, count, w.shared_probes, w.shared_count, limits):
                    left += strip
                    continue
                while first < rows and not _survives(
                    corner + first * w.rows.pitch, count, w.probes, w.probe_count, limits
                ):
                    first += 1
                if first == rows:
                    left += strip
                    continue
                first *= w.cell_columns == strip  # a wider cell has strips that were not probed
                if not gain_of(w, kernel).matters:
                    return 0
                sums = box.sums + (plane * box.plane_pitch + (top + first) * box.row_pitch + left)
                cell = Outputs(
                    samples=corner + first * w.rows.pitch,
                    sums=sums,
                    plane_pitch=0,
                    row_pitch=box.row_pitch,
                    planes=1,
                    rows=rows - first,
                    columns=clamp(count, 0, w.cell_columns),
                    error=box.error,
                )
                status |= correct(settings, cell, may_sum_again)
                if status:
                    return status
                left += w.cell_columns
    return 0


def _tap_axis(layout: AxisLayout) -> TapAxis:
    return TapAxis(
        taps=layout.strided.axis.taps,
        phases=layout.phases,
        phase_pitch=layout.phase_pitch,
        jump=layout.jump,
        pitch=layout.pitch,
        weight_stride=layout.strided.weight_stride,
    )


def _probed_taps(layout: AxisLayout, is_last: bool) -> range:
    """Not those at the edges, whose weights may be so faint that an average still overshoots."""
    taps = layout.strided.axis.taps
    edge = (taps - 1) // 4 if is_last and taps > 5 else (taps - 1) // 8 * (taps > 17)
    return range(edge, taps - edge)


def _probes(layouts: list[AxisLayout], cell_rows: int) -> np.ndarray:
    """The offsets of a few taps, far apart, that serve this many rows of windows at once."""
    taps = [_probed_taps(layout, layout is layouts[-1]) for layout in layouts]
    taps[-2] = taps[-2][cell_rows - 1 :]
    firsts, counts = [along.start for along in taps], list(map(len, taps))
    size, picked = math.prod(counts), []
    step = next(s for s in range(size * 3 // 8 + 1, size + 2) if math.gcd(s, size) == 1)
    for tap in dict.fromkeys([0, size - 1, *(i * step % size for i in range(MOST_PROBES))]):
        offset = 0
        for layout, first, count in zip(layouts[::-1], firsts[::-1], counts[::-1], strict=True):
            tap, index = divmod(tap, count)
            offset += layout.offset(first + index)
        picked.append(offset)
    return np.array((picked * 2)[: min(round_up(len(picked), 2), MOST_PROBES)], np.int64)


def _cell_rows(rows: AxisLayout, sheet_taps: int) -> int:
    """As many as still share enough samples to probe."""
    if rows.phases > 1 or rows.jump > 1:
        return 1
    height = len(_probed_taps(rows, False))
    shared = -(-3 // sheet_taps) + height // 5
    return clamp(height - shared + 1, 1, rows.box)


def describe_kernels(problem: Problem, dtype: np.dtype, roundings: int, always: bool) -> Kernels:
    """For a method that sums in `dtype`, where a product meets at most these roundings."""
    rules, geometry = problem.rules, problem.geometry
    assert rules is not None
    banks = math.prod(axis.outputs for axis in geometry if axis.bank)
    parts = geometry[1].taps if rules.complex_kernel else 1
    is_narrow, harmless = problem.compute == dtypes.FLOAT32, 0.0
    if problem.result.kind in "iu" and dtypes.is_integer(problem.source):
        largest = max(*map(abs, dtypes.integer_range(problem.source)), *map(abs, problem.fill))
        harmless = 0.5 / (largest * (roundings + 10) * float(np.finfo(problem.compute).eps))
    return Kernels(
        weights=Operand(GIVEN),
        is_wide=rules.weights == dtypes.FLOAT64,
        size=geometry.taps // parts * (1 + rules.complex_kernel),
        bank_size=banks // (1 + rules.complex_kernel),
        is_complex=rules.complex_kernel,
        tolerance=SNAP_EPS * (rules.eps + FLOAT64_EPS),  # the sum has errors of its own
        is_narrow=is_narrow,
        ignores_offset=rules.ignores_offset,
        has_sums=not rules.omits_nan,
        always=always or rules.is_part,
        roundings=roundings,
        precision=float(np.finfo(dtype).eps) / FLOAT32_EPS,
        harmless=harmless,
        gain=Gain(kernel=-1),
    )


def describe(
    problem: Problem, kernels: Kernels, ways: list[list[AxisLayout]], dtype: np.dtype
) -> list[FlatWindows]:
    """The settings of `search`, for each way in which one box's samples of `dtype` may lie."""
    assert problem.rules is not None
    plane_pitches = [layouts[-3].pitch for layouts in ways]
    if ways[0][-2].box == 1:  # no two outputs share rows, which then need no room of their own
        ways = [[*w[:-1], AxisLayout(UNIT, 1, 1, 1), w[-1]] for w in ways]
    *others, rows, columns = ways[0]
    filtered = [n for n, layout in enumerate(others) if layout.strided.axis.taps > 1]
    leading = [n for n in filtered if not others[n].strided.picks_fill]
    sheets = math.prod(others[n].strided.axis.taps for n in leading)
    cell_rows = _cell_rows(rows, sheets * columns.strided.axis.taps)
    strip, beyond = STRIP * lanes_of(dtype), columns.halo * columns.pitch
    cell_columns = round_up(min(max(1, 2 * beyond), columns.box * columns.pitch), strip)
    pitch, parts = (
        round_up(cell_columns + beyond, lanes_of(dtype)),
        1 + len(filtered) - len(leading),
    )
    sliding = Scratch((cell_rows + rows.halo) * pitch * dtype.itemsize + VECTORS.bytes)
    found, given = (
        Scratch(2 * parts * cell_rows * cell_columns * dtype.itemsize),
        problem.rules.weights,
    )
    skip_zeros = problem.skip_zeros or problem.rules.omits_nan

    def settings(layouts: list[AxisLayout], plane_pitch: int) -> FlatWindows:
        with_taps = [*(layouts[n] for n in leading), *layouts[-2:]]
        *outer, down, across = map(_tap_axis, with_taps)
        shared_probes, probes = _probes(with_taps, cell_rows), _probes(with_taps, 1)
        return FlatWindows(
            kernels=kernels,
            gain=kernels.gain,
            measure=gain.measure.compile(Given=given),
            leading=outer,
            leading_count=len(outer),
            sheets=sheets,
            rows=down,
            columns=across,
            plane_pitch=plane_pitch,
            imaginary_offset=sum(layouts[n].offset(1) for n in filtered if n not in leading),
            skip_zeros=skip_zeros,
            cell_rows=cell_rows,
            cell_columns=cell_columns,
            shared_probes=shared_probes,
            shared_count=len(shared_probes),
            probes=probes,
            probe_count=len(probes),
            sliding_pitch=pitch,
            pitch=cell_columns,
            sliding=sliding,
            extremes=found,
        )

    return list(map(settings, ways, plane_pitches))
