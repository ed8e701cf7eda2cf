"""One tile's correlation, y = F⁻¹(F(x)·conj(F(k))), with every output within its bound.

1. Survey both arrays, set aside the few samples that dwarf the others, and choose a precision.
2. Transform: plainly, or in digits, and then perhaps tilted.
3. Add the samples set aside, and write NaN where a window holds a number that is not finite.
4. Sum directly the outputs that are still small beside the error, or ask for more digits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.problem import NOT_COMPILED
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft import precision, statistics, tilting, transform, work_sharing
from fastconv.cpu.filters.fft.buffers import TileBuffers
from fastconv.cpu.filters.fft.precision import (
    CRUDE,
    Precision,
    digits_cycles,
    digits_error,
    estimate,
    forecast,
    safe_sum,
)
from fastconv.cpu.filters.fft.repair import (
    border_cost,
    direct_sums,
    nan_and_zeros,
    outliers,
    reversed_kernel,
)
from fastconv.cpu.filters.fft.repair.direct_sums import Guard, guard
from fastconv.cpu.filters.fft.repair.largest_taps import RANKS_BYTES
from fastconv.cpu.filters.fft.repair.nan_and_zeros import NOT_FINITE, WindowMap, mark
from fastconv.cpu.filters.fft.repair.outliers import (
    SCATTER_EPS,
    Outliers,
    peel,
    scatter,
    stands_out,
)
from fastconv.cpu.filters.fft.statistics import TileSurvey, survey
from fastconv.cpu.filters.fft.tile_state import (
    DONE,
    EXCLUDED,
    FACTS,
    GAIN,
    GRAIN,
    HEADER_BYTES,
    MEAN,
    NORM,
    PEAK,
    SIGNED,
    SURVEYED,
    TRANSFORMED,
    WAITING,
    FftTile,
    TileArray,
    extents_of,
    kernel_facts,
    kernel_store,
    row_of,
    size_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.tilting import Tilt, tilt, untilt
from fastconv.cpu.filters.fft.transform import (
    ACCUMULATE,
    NO_NEGATIVES,
    ROUND,
    Digit,
    TileTransform,
    backward,
    forward,
)
from fastconv.cpu.filters.fft.work_sharing import Team, spend, volunteer
from fastconv.cpu.filters.whole_numbers import FINEST_GRAIN, grain_of
from fastconv.cpu.runtime import UNUSED, Pointer, Scratch, inline, on_demand, routine
from fastconv.cpu.runtime.atomics import fetch_add
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes, muladd, multiply, splat
from fastconv.cpu.simd.compare import binade, load_between, nearest, store_first

RESERVED_EPS = 150  # of the bound, for adding up the levels and for tilting
# Of mean(x²) / mean(|x|)², which is 1.6 for noise: past these the window sums are worth estimating.
UNEVEN_SAMPLES, UNEVEN_KERNEL = 1.8, 3.0
PATIENT_SECONDS, PATIENT_TILES = 0.3, 5  # what direct sums may add to a job that can be interrupted


class TileAssessment(NamedTuple):
    digits: int  # that the tile should be transformed with; 0 for the plain round
    cycles: float  # that it should take
    outliers: int
    peak: float  # of the samples, outliers and all
    grain: float  # of which every sum is a multiple, or 0
    in_range: int  # both arrays can be scaled for a transform


class TileCorrelation(NamedTuple):
    team: Pointer[Team]
    tile: Pointer[FftTile]
    survey: Pointer[TileSurvey]
    precision: Pointer[Precision]
    transform: Pointer[TileTransform]
    guard: Pointer[Guard]
    marks: Pointer[WindowMap]
    outliers: Pointer[Outliers]
    tilt: Pointer[Tilt]
    facts: Pointer[float]
    assessment: Pointer[TileAssessment]
    eps: float
    uneven_kernel: float
    exact: int
    guards: int  # the window bound holds, and not only the peak's
    tilts: int
    floats: int  # the result can hold NaN
    error: Pointer[float]  # of the last tile's sums


@inline
def _grain(array: TileArray, finest: float) -> float:
    (planes, rows, columns), grain, line = extents_of(array), 1.0, 0
    while grain and line < array.layer_count * planes.size * rows.size:
        stacked = line // rows.size
        row = row_of(array, stacked // planes.size, stacked % planes.size, line % rows.size)
        grain, line = grain_of(row, columns.size, grain, finest), line + 1
    return grain


@inline
def _rewrite(sums: TileArray, grain: float, value: float) -> None:
    """Round the sums to multiples of `grain` or, given none, replace them by `value`."""
    planes, rows, columns = extents_of(sums)
    for line in range(sums.layer_count * planes.size * rows.size):
        stacked, j = line // rows.size, 0
        row = row_of(sums, stacked // planes.size, stacked % planes.size, line % rows.size)
        while j < columns.size:
            new = splat(row, value)
            if grain:
                multiples = multiply(load_between(row + j, 0, columns.size - j), 1 / grain)
                new = muladd(nearest(multiples), grain, new)
            store_first(row + j, columns.size - j, new)
            j += lanes(row)


@inline
def _magnitude(tile: FftTile) -> float:
    """Σ|k|."""
    return kernel_facts(tile)[MEAN] * size_of(tile.taps)


@inline
def _unevenness(array: TileArray, facts: Pointer) -> float:
    return (facts[NORM] / facts[MEAN]) ** 2 / size_of(array)


@inline
def _choose_digits(c: TileCorrelation, grain: float, least: int) -> int:
    """Before the transform, from what is known of its error. Leaves the cycles to expect."""
    tile, p, facts = c.tile[0], c.precision[0], c.facts
    kernel = kernel_facts(tile)
    norms, typical = facts[NORM] * kernel[NORM], facts[MEAN] * _magnitude(tile)
    largest = 0.0 if facts[SIGNED] + kernel[SIGNED] else typical
    plain, digits = c.eps * estimate(norms, largest, largest), least
    if c.exact:
        digits = p.least if (least == 0) & (plain > 0.25) else least
        while (digits > 0) & (digits < p.most) and digits_error(p, norms, digits) >= 0.25:
            digits += 1
    elif c.guards:
        if (least == 0) & (typical < p.exact_sums * grain) & (plain > grain / 2):
            digits = p.least
        elif (
            (least > 0)
            | (_unevenness(tile.samples, facts) > UNEVEN_SAMPLES)
            | (_unevenness(tile.taps, kernel) > c.uneven_kernel)
        ):
            return forecast(c.precision, norms, grain, plain, least)
    p.cycles[0] = digits_cycles(p, digits)
    return digits


@routine
def _assess(job: Pointer[TileCorrelation], least: int) -> int:
    """Survey both arrays, set outliers aside, and choose at least so many digits."""
    c = job[0]
    tile, p, facts, widest = c.tile[0], c.precision[0], c.facts, c.survey[0].widest
    kernel = kernel_facts(tile)
    if volunteer(c.team, tile.record + SURVEYED):
        survey(c.survey, tile.taps, np.inf, kernel)
        kernel[GRAIN] = _grain(tile.taps, FINEST_GRAIN) if c.guards > c.exact else 0.0
        fetch_add(tile.record + SURVEYED, 1)
    survey(c.survey, tile.samples, np.inf, facts)
    peak, outliers, in_range, grain = facts[PEAK], 0, kernel[EXCLUDED] == 0, 0.0
    if in_range & (c.guards > c.exact) & stands_out(facts):
        outliers = peel(c.outliers, facts)
        listed = outliers / (c.outliers[0].most + 1) if outliers != NOT_COMPILED else 0.0
        spend(
            c.team[0],
            (tuning.FFT_SURVEY_TILES + tuning.FFT_OUTLIER_TILES * listed) * p.plain_cycles,
        )
    for size in (facts[PEAK], kernel[PEAK], facts[NORM] * kernel[NORM]):
        in_range &= (size < widest) & (size * widest > 1)
    if in_range & (kernel[GRAIN] > 0):  # the caller's weights may be either array
        grain = kernel[GRAIN] * _grain(tile.samples, 1.0 if kernel[GRAIN] < 1 else FINEST_GRAIN)
    digits = _choose_digits(c, grain, least) if in_range else least
    c.assessment[0] = TileAssessment(
        digits=digits,
        cycles=p.cycles[0] if in_range else 0.0,
        outliers=outliers,
        peak=peak,
        grain=grain,
        in_range=int(in_range),
    )
    return (outliers | digits) & NOT_COMPILED


@inline
def _transform(c: TileCorrelation, digits: int, stored: int) -> float:
    """Write the sums of the samples within their limit. Returns the estimate of the error."""
    tile, t, p, facts = c.tile[0], c.transform[0], c.precision[0], c.facts
    kernel, spectra = kernel_facts(tile), kernel_store(tile)
    # The first digit gets the norm that the later ones may reach.
    largest = (1 << t.digit_bits - 1) * 1.0 if stored > 1 else 0.0
    scale = binade((largest * math.sqrt(size_of(tile.samples)) or 2.0) / facts[NORM])
    kernel_scale = binade((largest * math.sqrt(size_of(tile.taps)) or 2.0) / kernel[NORM])
    if volunteer(c.team, tile.record + TRANSFORMED):
        for number in range(stored):
            kept = spectra + number * t.sheets * 2 * t.rows * t.columns
            forward(c.transform, tile.taps, Digit(number, stored, 0), kernel_scale, kernel, kept, 1)
        fetch_add(tile.record + TRANSFORMED, 1)
    unit, mode = 1 / (scale * kernel_scale), ROUND * c.exact
    if not (c.guards or facts[SIGNED] + kernel[SIGNED] or t.parts > 1):
        mode = NO_NEGATIVES
    for number in range(digits):
        digit = Digit(number, digits, stored)
        forward(c.transform, tile.samples, digit, scale, facts, spectra, 0)
        backward(c.transform, tile.sums, digit, unit, mode | ACCUMULATE * (number > 0))

    norms = facts[NORM] * kernel[NORM]
    if stored > 1:
        return digits_error(p, norms, digits)
    by_kernel = facts[PEAK] * kernel[GAIN] / kernel_scale
    by_samples = facts[GAIN] / scale * kernel[PEAK]
    tones = by_kernel if by_kernel < by_samples else by_samples
    return c.eps * (estimate(norms, t.extremes[0] * unit, tones) + (p.crude - CRUDE) * norms)


@inline
def _postpone(c: TileCorrelation, digits: int, cycles: float) -> int:
    spend(c.team[0], cycles)
    return -digits


@routine
def _correlate_assessed(job: Pointer[TileCorrelation], is_tilted: int) -> int:
    c = job[0]
    tile, p, facts, found = c.tile[0], c.precision[0], c.facts, c.assessment[0]
    kernel, digits, grain = kernel_facts(tile), found.digits, found.grain
    broken, lost = facts[EXCLUDED] > found.outliers, kernel[EXCLUDED] > 0
    if (broken | lost) & (c.floats == 0):
        return WAITING
    if digits > p.capacity:
        return _postpone(c, digits, found.cycles)
    more = clamp(digits + 1 + digits // 2, p.least, p.most)
    budget = digits_cycles(p, more) if found.in_range & (more > digits) else np.inf
    # The direct sums that were foreseen are no reason for more digits.
    foreseen = 3 * (found.cycles - digits_cycles(p, digits)) if digits and found.in_range else 0.0

    threshold = trough = c.error[0] = 0.0
    if lost | (facts[PEAK] == 0) | (kernel[PEAK] == 0):
        _rewrite(tile.sums, 0.0, np.nan if lost else 0.0)  # such a tap reaches every output
    elif not found.in_range:
        if not p.capacity:
            return _postpone(c, more, digits_cycles(p, more))
        _rewrite(tile.sums, 0.0, 0.0)
        threshold = np.inf
    else:
        if digits and not spend(c.team[0], digits_cycles(p, digits)):
            return WAITING
        error = _transform(c, digits or 1, digits if is_tilted else p.capacity or 1)
        if c.exact:
            return DONE if error < 0.25 else _postpone(c, more * (more > digits), budget)
        if error < grain / 2:  # whole numbers, which rounding makes exact
            _rewrite(tile.sums, grain, 0.0)
        elif (digits == 0) & (facts[MEAN] * _magnitude(tile) < 8 * p.exact_sums * grain):
            return _postpone(c, more, budget)
        scattered = SCATTER_EPS * (found.outliers > 0)
        reserved = scattered + RESERVED_EPS * ((digits > 1) | is_tilted)
        threshold = safe_sum(p, error, grain, reserved) if c.guards else 0.0
        trough = c.transform[0].extremes[1]
        c.error[0] = (
            error + scattered * c.eps * found.peak * _magnitude(tile) if scattered else error
        )

    if found.outliers:
        if scatter(c.outliers) == NOT_COMPILED:
            return NOT_COMPILED
        trough = 0.0
    failure = mark(c.marks, NOT_FINITE) if broken & (not lost) else 0
    if failure:
        return NOT_COMPILED if failure == NOT_COMPILED else WAITING
    if not trough < threshold:
        return DONE
    cancels = found.in_range & ((facts[SIGNED] + kernel[SIGNED] > 0) | (c.transform[0].parts > 1))
    state = guard(c.guard, threshold, facts[MEAN], cancels, budget + foreseen)
    return _postpone(c, more, budget) if state == WAITING else state


@on_demand
def _correlate_tilted(job: Pointer[TileCorrelation], least: int) -> int:
    """If that promises to be quicker."""
    c = job[0]
    tile, level, heaviest = c.tile[0], c.assessment[0], kernel_facts(c.tile[0])[PEAK]
    if tilt(c.tilt, level.peak if level.peak > heaviest else heaviest):
        status = _assess(job, least or 1)
        tilted = c.assessment[0]
        if not status and tilted.in_range and tuning.FFT_TILT_COST * tilted.cycles < level.cycles:
            state = _correlate_assessed(job, 1)
            if state == DONE:
                untilt(c.tilt)
            c.tile[0] = tile
            return state
        c.tile[0] = tile
        if status | _assess(job, level.digits):
            return NOT_COMPILED
    return _correlate_assessed(job, 0)


@routine
def correlate_tile(job: Pointer[TileCorrelation], least: int) -> int:
    """Returns the tile's state. `least` is the digits that an earlier precise round asked for."""
    c, p = job[0], job[0].precision[0]
    if _assess(job, clamp(least, p.least, p.most) if p.capacity else 0):
        return NOT_COMPILED
    found = c.assessment[0]
    if c.tilts & (found.grain == 0) and found.cycles > 1.4 * digits_cycles(p, p.least):
        return _correlate_tilted(job, least)
    return _correlate_assessed(job, 0)


def describe(
    tiling: FftTiling, buffers: TileBuffers, control: int, digits: int
) -> tuple[TileCorrelation, int]:
    """The record for a round with room for so many digits, and the bytes of each kernel's.

    `tiling` has the round's dtype, and `control` is the operand that holds the team's words.
    """
    problem, dtype, tile = tiling.problem, tiling.problem.compute, Scratch(FftTile)
    own_bytes = max(2 * tiling.columns * VECTORS.bytes, outliers.BLOCK_BYTES)
    team = work_sharing.describe(control, own_bytes)
    surveyor = statistics.describe(team, dtype, tiling.portions)
    chooser: Any = precision.describe(tiling, tile, digits)
    transformer = transform.describe(team, tiling, buffers, digits, int(chooser.bits[digits]))
    spectra = tiling.sheets * tiling.samples
    stored = max(1, digits) * spectra
    support = stored if tiling.precise and tiling.parts == 1 else 0
    stored += spectra * bool(support)
    taps = reversed_kernel.describe(team, tile, tiling, stored)
    marks = nan_and_zeros.describe(taps, transformer, tiling, support)
    patience = max(
        PATIENT_SECONDS / tuning.FFT_CYCLE_SECONDS / tiling.tiles,
        PATIENT_TILES * tiling.tile_cycles,
    )
    guarding: Any = direct_sums.describe(taps, marks, tiling, patience)
    record_bytes = HEADER_BYTES + guarding.heaviest.start + RANKS_BYTES
    # Offsets are taken off by the size of the error, which a tilt would make vary.
    tilts = tiling.precise and problem.rules is not None and not problem.rules.ignores_offset
    record = TileCorrelation(
        team=team,
        tile=tile,
        survey=surveyor,
        precision=chooser,
        transform=transformer,
        guard=guarding,
        marks=marks,
        outliers=outliers.describe(
            taps, surveyor, tiling, tuning.FFT_OUTLIER_TILES * tiling.tile_cycles
        ),
        tilt=tilting.describe(tiling, tile, surveyor, buffers, record_bytes) if tilts else UNUSED,
        facts=Scratch(np.float64, 2 * FACTS),
        assessment=Scratch(TileAssessment),
        eps=float(np.finfo(dtype).eps),
        uneven_kernel=UNEVEN_KERNEL if border_cost.barely_touched_axes(tiling) else math.inf,
        exact=problem.exact,
        guards=problem.exact or not problem.peak_accuracy,
        tilts=tilts,
        floats=problem.result.kind == "f",
        error=Scratch(np.float64),
    )
    return record, record_bytes
