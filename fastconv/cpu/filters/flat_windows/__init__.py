"""Corrects the outputs of flat and nearly flat windows, after any method has summed them.

A window of one value c must give exactly c under a blur and exactly 0 under a derivative, and in
`ndimage` a large offset must not drown small differences. Rounding breaks both, but only where a
window's samples are equal or nearly so, which two of them usually rule out. So a few samples of
each window are probed, for a whole cell of outputs at once, and only the cells that remain go on.

probes          the search for cells that may hold such windows
gain            what the kernel should make of a flat window, and whether that needs any care
plateaus        a shortcut for the runs of windows that are all flat
extremes        each window's least and greatest sample, and the corrections that follow from them
offsets         nearly flat windows, summed again
three_by_three  a loop for the smallest common kernel, which needs none of that afterwards
"""

import math

import numpy as np

from fastconv.core import dtypes
from fastconv.core.problem import Problem
from fastconv.cpu.filters.box import GIVEN, place_of
from fastconv.cpu.filters.flat_windows import gain
from fastconv.cpu.filters.flat_windows.gain import FLOAT32_EPS
from fastconv.cpu.filters.flat_windows.offsets import STRIP
from fastconv.cpu.filters.flat_windows.probes import FLOAT64_EPS
from fastconv.cpu.filters.flat_windows.records import FlatWindows, Gain, Kernels, TapAxis
from fastconv.cpu.filters.grid import AxisLayout
from fastconv.cpu.runtime import Operand, Scratch
from fastconv.cpu.runtime.aligned import round_up
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes_of

MOST_PROBES = 12
SNAP_EPS = 4  # of Σ|k|: how near 0 or 1 a kernel's sum must be to count as that
# A float32 average this near one of its window's extremes is summed again: beside a flat
# background, its rounding errors would look like peaks.
AVERAGE_NEARNESS = 32 * FLOAT32_EPS
LEAST_BUDGET = 200_000  # products for summing again, which even the smallest box may take


def _probed_taps(layout: AxisLayout, is_last: bool, to_edges: bool) -> range:
    """Not those at the edges, whose weights may be so faint that an average still overshoots."""
    taps = 1 if layout.strided.picks_fill else layout.strided.axis.taps  # of the real part
    edge = (taps - 1) // 4 if is_last and taps > 5 else (taps - 1) // 8 * (taps > 17)
    return range(taps) if to_edges else range(edge, taps - edge)


def _probes(layouts: list[AxisLayout], cell_rows: int, to_edges: bool) -> np.ndarray:
    """The places of a few taps, far apart, that serve this many rows of windows at once."""
    taps = [_probed_taps(layout, layout is layouts[-1], to_edges) for layout in layouts]
    taps[-2] = taps[-2][cell_rows - 1 :]
    size, picked = math.prod(map(len, taps)), []
    step = next(s for s in range(size * 3 // 8 + 1, size + 2) if math.gcd(s, size) == 1)
    corners = [0, size - 1, *[len(taps[-1]) - 1, size - len(taps[-1])] * to_edges]
    for number in dict.fromkeys([*corners, *(i * step % size for i in range(MOST_PROBES))]):
        chosen = []
        for along in reversed(taps):
            number, index = divmod(number, len(along))
            chosen.append(along[index])
        picked.append(place_of(layouts, reversed(chosen)))
    return np.array((picked * 2)[: min(round_up(len(picked), 2), MOST_PROBES)], np.int64)


def _cell_rows(rows: AxisLayout, sheet_taps: int) -> int:
    """As many as still share enough samples to probe."""
    if rows.phases > 1 or rows.jump > 1:
        return 1
    height = len(_probed_taps(rows, False, False))
    shared = -(-3 // sheet_taps) + height // 5
    return clamp(height - shared + 1, 1, rows.box)


def _kernels(problem: Problem, dtype: np.dtype, roundings: int, always: bool) -> Kernels:
    rules, geometry = problem.rules, problem.geometry
    assert rules is not None
    banks = math.prod(axis.outputs for axis in geometry if axis.bank)
    parts = geometry[1].taps if rules.complex_kernel else 1
    is_narrow, harmless = problem.compute == dtypes.FLOAT32, 0.0
    if problem.result.kind in "iu" and dtypes.is_integer(problem.source):
        largest = max(*map(abs, dtypes.integer_range(problem.source)), *map(abs, problem.fill))
        harmless = 0.5 / (largest * (roundings + 10) * float(np.finfo(problem.compute).eps))
    is_last_digit_seen = dtype == dtypes.FLOAT32 and problem.result.kind == "f"
    nearness = AVERAGE_NEARNESS * is_last_digit_seen * (not rules.omits_nan)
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
        unseen=FLOAT32_EPS / 8 * (problem.result == dtypes.FLOAT32 and not rules.omits_nan),
        gain=Gain(kernel=-1, nearness=nearness, error_spread=float(nearness > 0)),
        average_nearness=nearness,
    )


def _tap_axis(layouts: list[AxisLayout], number: int) -> TapAxis:
    layout = layouts[number]
    taps = [layout.phases * (other is layout) for other in layouts]
    return TapAxis(
        taps=layout.strided.axis.taps,
        phases=layout.phases,
        phase_pitch=layout.phase_pitch,
        jump=layout.jump,
        step=place_of(layouts, taps),
        weight_stride=layout.strided.weight_stride,
    )


def describe(
    problem: Problem, layouts: list[AxisLayout], dtype: np.dtype, roundings: int, always: bool
) -> FlatWindows:
    """The settings of `search`, for sums of `dtype` in which a product meets so many roundings.

    With `always`, flat windows need correcting under any kernel.
    """
    assert problem.rules is not None
    rows, columns = layouts[-2:]
    # Where no two outputs share rows, those count as sheets, which need no room of their own.
    has_rows = rows.box > 1
    filtered = [n for n, w in enumerate(layouts[: -1 - has_rows]) if w.strided.axis.taps > 1]
    leading = [_tap_axis(layouts, n) for n in filtered if not layouts[n].strided.picks_fill]
    sheets, parts = math.prod(axis.taps for axis in leading), 1 + len(filtered) - len(leading)
    cell_rows = _cell_rows(rows, sheets * columns.strided.axis.taps)
    strip, beyond = STRIP * lanes_of(dtype), columns.halo * columns.pitch
    cell_columns = round_up(min(max(1, 2 * beyond), columns.box * columns.pitch), strip)
    pitch = round_up(cell_columns + beyond, lanes_of(dtype))
    # Beside a hole, only a window's corners may hold samples.
    shared_probes, probes = (_probes(layouts, n, problem.rules.omits_nan) for n in (cell_rows, 1))
    kernels = _kernels(problem, dtype, roundings, always)
    has_means = problem.omits_nan and problem.rules.omits_nan
    return FlatWindows(
        kernels=kernels,
        gain=kernels.gain,
        measure=gain.measure.compile(Given=problem.rules.weights),
        leading=leading,
        leading_count=len(leading),
        sheets=sheets,
        rows=_tap_axis(layouts, -2) if has_rows else TapAxis(),
        columns=_tap_axis(layouts, -1),
        imaginary_offset=sum(
            layouts[n].offset(1) for n in filtered if layouts[n].strided.picks_fill
        ),
        skip_zeros=problem.skip_zeros or problem.rules.omits_nan,
        mean_error=2 * gain.ALLOWED_EPS * float(np.finfo(dtype).eps) * has_means,
        cell_rows=cell_rows,
        cell_columns=cell_columns,
        shared_probes=shared_probes,
        shared_count=len(shared_probes),
        probes=probes,
        probe_count=len(probes),
        budget=Scratch(float),
        sliding_pitch=pitch,
        sliding=Scratch(dtype, (cell_rows + rows.halo * has_rows) * pitch + lanes_of(dtype)),
        pitch=cell_columns,
        extremes=Scratch(dtype, 2 * parts * cell_rows * cell_columns),
    )
