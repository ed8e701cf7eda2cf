"""One tile's correlation: its transforms, the estimate of their error, and what that calls for."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.dtypes import FLOAT32, FLOAT64
from fastconv.core.problem import NOT_COMPILED
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft import statistics, transform
from fastconv.cpu.filters.fft import work_sharing as team
from fastconv.cpu.filters.fft.repair import border_cost, direct_sums, outliers
from fastconv.cpu.filters.fft.repair import nan_and_zeros as marks
from fastconv.cpu.filters.fft.repair import reversed_kernel as taps
from fastconv.cpu.filters.fft.repair.border_cost import OUTSIDE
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
from fastconv.cpu.filters.fft.tiling import FftTiling, is_complex_product
from fastconv.cpu.filters.fft.transform import (
    ACCUMULATE,
    PLAIN,
    ROUND,
    ROUND_UNSCALED,
    WHOLE,
    WITHIN,
    TileTransform,
    backward,
    forward,
)
from fastconv.cpu.filters.fft.work_sharing import Team, volunteer
from fastconv.cpu.filters.fft.workspace import TileBuffers
from fastconv.cpu.filters.whole_numbers import FINEST_GRAIN, grain_of
from fastconv.cpu.runtime import Pointer, Scratch, inline, routine
from fastconv.cpu.runtime.atomics import fetch_add
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.simd import lanes, muladd, multiply, splat
from fastconv.cpu.simd.compare import binade, load_between, nearest, store_first

CRUDE, GHOST, ECHO, SPUR = 12.0, 1.0, 10.0, 4.0  # see `estimate`
ALLOWED = 990  # eps of the window sum; the last roundings take the rest of 1000
# Whole numbers with norms below twice this have a product that rounds back to the exact one.
SPLIT_NORM = 2.0**22
PATIENT_SECONDS, PATIENT_TILES = 0.3, 5  # what direct sums may add to a job that can be interrupted


class TileCorrelation(NamedTuple):
    team: Pointer[Team]
    tile: Pointer[FftTile]
    survey: Pointer[TileSurvey]
    transform: Pointer[TileTransform]
    guard: Pointer[Guard]
    marks: Pointer[WindowMap]
    outliers: Pointer[Outliers]
    facts: Pointer[float]
    eps: float
    result_eps: float
    allowed: float
    peaked: float  # kernels past this leave so many doubts in the rims that the round is lost
    exact: int
    split: int
    last: int  # no later round has more range
    floats: int  # the result can hold NaN
    exact_sums: float  # whole numbers must add up exactly while their magnitudes stay within this
    error: Pointer[float]  # of the last tile's sums


@inline
def estimate(norms: float, peak: float, tones: float) -> float:
    """A tile's greatest error in eps; tests/cpu/test_fft.py checks the margin.

    Rounded twiddles leave a faint copy of x, shifted in time and frequency, which may match k:
    `norms` is ‖x‖₂‖k‖₂. The inverse leaves echoes of the largest sum, `peak`. Periodic data rounds
    periodically, into spurs: `tones` is the lesser of ‖x‖∞·max|K| and max|X|·‖k‖∞.
    """
    fine = GHOST * norms + ECHO * peak + SPUR * tones
    return fine if fine < CRUDE * norms else CRUDE * norms


@inline
def _on_rim(tile: FftTile) -> bool:
    """Whether some window lies mostly outside the samples."""
    found = False
    for axis in range(3):
        x, taps = tile.samples.extents[axis], tile.taps.extents[axis].size
        beyond = tile.sums.extents[axis].size + taps - 1 - x.first - x.size
        found |= (x.first > OUTSIDE * (taps - 1)) | (beyond > OUTSIDE * (taps - 1))
    return found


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
def _transform(c: TileCorrelation, tile: FftTile) -> float:
    """Write the sums of the samples within their limit. Returns the estimate of the error."""
    t, facts, kernel, spectra = c.transform[0], c.facts, kernel_facts(tile), kernel_store(tile)
    norm = SPLIT_NORM if c.split else 1.0
    scale, kernel_scale = norm / binade(facts[NORM]), norm / binade(kernel[NORM])
    unit, rounds, samples = 1 / (scale * kernel_scale), ROUND * c.exact, 2 * t.rows * t.columns
    if volunteer(c.team, tile.record + TRANSFORMED):
        for number in range(1 + c.split):
            part = WHOLE + number if c.split else PLAIN
            kept = spectra + number * t.sheets * samples
            forward(c.transform, tile.taps, part, kernel_scale, kernel, kept, 1)
        fetch_add(tile.record + TRANSFORMED, 1)
    for number in range(1 + c.split):  # split: whole(x)⋆whole(k), and then the rest
        part, mode = WITHIN if facts[EXCLUDED] else PLAIN, rounds
        if c.split:
            part, mode = WHOLE + number, ACCUMULATE | rounds if number else ROUND_UNSCALED
        forward(c.transform, tile.samples, part, scale, facts, spectra, 0)
        backward(c.transform, tile.sums, unit, mode)

    x_norm, k_norm = facts[NORM] * scale, kernel[NORM] * kernel_scale
    norms, piled = x_norm * k_norm, t.sheets // 4  # the sheets' products add up one by one
    by_kernel = facts[PEAK] * scale * kernel[GAIN]
    by_samples = facts[GAIN] * kernel[PEAK] * kernel_scale
    peak, tones = t.extremes[0], by_kernel if by_kernel < by_samples else by_samples
    if c.split:
        if (CRUDE + piled) * norms * c.eps > 0.5:
            return np.inf
        # The whole parts' product is exact. In the other two no fraction passes 1/2, the GAINs
        # are the fractions', and the peaks may cancel, which is why the norms count twice.
        norms = x_norm * math.sqrt(size_of(tile.taps))
        norms += k_norm * math.sqrt(size_of(tile.samples))
        norms, tones = norms / (1 + c.exact), by_kernel + by_samples
    return c.eps * unit * (estimate(norms, np.inf if c.exact else peak, tones) + piled * norms)


@inline
def _magnitude(tile: FftTile) -> float:
    """Σ|k|."""
    return kernel_facts(tile)[MEAN] * size_of(tile.taps)


@inline
def _least_error(c: TileCorrelation, tile: FftTile) -> float:
    """What is known of the estimate before the transform, for samples with exact sums."""
    facts, kernel = c.facts, kernel_facts(tile)
    if facts[MEAN] * _magnitude(tile) > c.exact_sums * kernel[GRAIN]:
        return 0.0
    typical = 0.0 if facts[SIGNED] + kernel[SIGNED] else facts[MEAN] * _magnitude(tile)
    return c.eps * estimate(facts[NORM] * kernel[NORM], typical, typical)


@routine
def correlate_tile(job: Pointer[TileCorrelation]) -> int:
    c = job[0]
    tile, t, s, facts = c.tile[0], c.transform[0], c.survey[0], c.facts
    kernel = kernel_facts(tile)
    if volunteer(c.team, tile.record + SURVEYED):
        survey(c.survey, tile.taps, np.inf, kernel)
        kernel[GRAIN] = 0.0 if c.exact else _grain(tile.taps, FINEST_GRAIN)
        fetch_add(tile.record + SURVEYED, 1)
    survey(c.survey, tile.samples, np.inf, facts)
    broken, lost, peeled = facts[EXCLUDED] > 0, kernel[EXCLUDED] > 0, 0
    peak = facts[PEAK]
    if (broken | lost) & (c.floats == 0):
        return WAITING
    if (broken | stands_out(facts)) & (c.exact + lost == 0):
        peeled = peel(c.outliers, facts)
        if peeled == NOT_COMPILED:
            return NOT_COMPILED

    trivial, in_range = lost | (facts[PEAK] == 0) | (kernel[PEAK] == 0), True
    for size in (facts[PEAK], kernel[PEAK], facts[NORM] * kernel[NORM]):
        in_range &= (size < s.widest) & (size * s.widest > 1)
    threshold = trough = c.error[0] = 0.0
    if trivial | (not in_range):
        if not (trivial | c.last):
            return WAITING
        threshold = 0.0 if trivial else np.inf
        _rewrite(tile.sums, 0.0, np.nan if lost else 0.0)  # such a tap reaches every output
    elif (kernel[NORM] / kernel[MEAN]) ** 2 > c.peaked * size_of(tile.taps) and _on_rim(tile):
        return WAITING
    else:
        grain = kernel[GRAIN] * _grain(tile.samples, 1.0) if kernel[GRAIN] else 0.0
        if grain and not c.last and _least_error(c, tile) > grain / 2:
            return WAITING
        error, trough = _transform(c, tile), t.extremes[1]
        if c.exact:
            return DONE if error < 0.25 else WAITING
        threshold = error + error / (c.result_eps * (c.allowed - SCATTER_EPS * (peeled > 0)))
        c.error[0] = error + (peeled > 0) * SCATTER_EPS * c.eps * peak * _magnitude(tile)
        if error < grain / 2:  # whole numbers, which rounding makes exact
            _rewrite(tile.sums, grain, 0.0)
            threshold = 0.0
        elif grain and trough < 2 * c.exact_sums * grain:
            if not c.last:
                return WAITING
            threshold += 2 * c.exact_sums * grain

    if peeled:
        if scatter(c.outliers) == NOT_COMPILED:
            return NOT_COMPILED
        trough = 0.0
    failure = mark(c.marks, NOT_FINITE) if broken & (not lost) else 0
    if failure:
        return NOT_COMPILED if failure == NOT_COMPILED else WAITING
    if not trough < threshold:
        return DONE
    cancels = in_range & ((facts[SIGNED] + kernel[SIGNED] > 0) | (t.parts > 1))
    return guard(c.guard, threshold, facts[MEAN], int(cancels))


def describe(
    tiling: FftTiling, workspace: TileBuffers, control: int, next_seconds: float
) -> tuple[TileCorrelation, int]:
    """The record for a round, and the bytes of each kernel's.

    `tiling` has the round's dtype, and `control` is the operand that holds the team's words.
    """
    problem = tiling.problem
    dtype = tiling.problem.compute
    tile = Scratch(FftTile)
    own_bytes = max(2 * tiling.columns * VECTORS.bytes, outliers.BLOCK_BYTES)
    threads = team.describe(control, own_bytes)
    surveyor = statistics.describe(threads, dtype, tiling.portions)
    transformer = transform.describe(threads, tiling, workspace)
    spectra = tiling.sheets * tiling.samples
    stored = (1 + tiling.split) * spectra
    support = stored if tiling.precise and tiling.parts == 1 else 0
    stored += spectra * bool(support)
    per_tile = 1 / (tuning.FFT_CYCLE_SECONDS * tiling.tiles)  # cycles, of the job's seconds
    cycles = tiling.seconds * per_tile
    reversed_taps = taps.describe(threads, tile, tiling, stored)
    marking = marks.describe(reversed_taps, transformer, tiling, support)
    peeling = outliers.describe(reversed_taps, surveyor, tiling, tuning.FFT_OUTLIER_TILES * cycles)
    budget = next_seconds * per_tile
    patience = max(PATIENT_SECONDS * per_tile, PATIENT_TILES * cycles)
    guarding: Any = direct_sums.describe(reversed_taps, marking, tiling, budget, patience)
    nbytes = guarding.heaviest.start + RANKS_BYTES

    doomed = not tiling.precise and border_cost.defeat(tiling, border_cost.PEAKED)
    narrow = tiling.narrow or (problem.result.kind == "f" and problem.result.itemsize < 8)
    record = TileCorrelation(
        team=threads,
        tile=tile,
        survey=surveyor,
        transform=transformer,
        guard=guarding,
        marks=marking,
        outliers=peeling,
        facts=Scratch(np.float64, 2 * FACTS),
        eps=float(np.finfo(dtype).eps),
        result_eps=float(np.finfo(FLOAT32 if narrow else FLOAT64).eps),
        # The errors of a complex number's two parts share one bound.
        allowed=ALLOWED / (math.sqrt(2) if is_complex_product(problem) else 1),
        peaked=border_cost.PEAKEDNESS[tiling.axes] if doomed else math.inf,
        exact=problem.exact,
        split=tiling.split,
        last=tiling.precise and not problem.exact,
        floats=problem.result.kind == "f",
        exact_sums=2.0 ** (24 if tiling.narrow else 53),
        error=Scratch(np.float64),
    )
    return record, HEADER_BYTES + nbytes
