"""The transform of a real tile, its product with a kernel's spectrum, and the way back.

The tile's planes and rows lie end to end, as one axis of rows: what spills from one into the next
lands where overlap-save discards it, or on zeros. The first half of the rows becomes the real
parts and the second half the imaginary ones. That is the tile modulo zᵐ − i, so one complex
transform of half the size gives a negacyclic correlation, which serves like a cyclic one. A complex
tile is a real one whose halves are its parts.

Stages across rows run on whole rows, depth first, so that the blocks soon fit the caches. Each
group of as many rows as a vector has lanes is then transposed into a line, which is transformed,
multiplied and transformed back while it is in L1. A signal is folded into rows, with a twist
between the two directions: the four-step FFT.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.filters.fft.buffers import TileBuffers
from fastconv.cpu.filters.fft.tile_state import (
    EXCLUDED,
    GAIN,
    LIMIT,
    TileArray,
    extents_of,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.twiddles import TRANSPOSE, TWIST, FftStage, places, tables
from fastconv.cpu.filters.fft.work_sharing import Team, share, shared_step
from fastconv.cpu.runtime import Address, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import (
    add,
    lanes,
    load,
    load_strip,
    muladd,
    multiply,
    prefetch,
    splat,
    store,
    transpose_square,
)
from fastconv.cpu.simd.butterflies import butterflies, times
from fastconv.cpu.simd.compare import (
    larger,
    largest,
    less,
    load_between,
    magnitude,
    nearest,
    smaller,
    store_first,
    where_zero,
    within,
)

NONZERO = -1  # in place of a digit: 1 for each number but zero. A scale of 0 leaves NaN and Inf.
ACCUMULATE, ROUND, NO_NEGATIVES = 1, 2, 4  # what `backward` may do after scaling, in this order


class Digit(NamedTuple):
    """One of the `digits` that add up to a scaled number. The first is its whole part."""

    number: int
    digits: int
    stored: int  # the digits of the kernel


class _Forward(NamedTuple):
    work: Pointer[Real]
    spectrum: Pointer[Real]
    digit: Digit
    limit: float  # numbers from this size on count as zeros; 0 takes them all
    first: int  # the vectors of a row outside which all rows are zero
    stop: int
    keeps: int  # the spectrum in `work`, conjugated and divided by its size
    adds: int  # to the products of earlier sheets
    is_last: int


class _Copying(NamedTuple):
    """Between an array and `work`."""

    array: TileArray
    scale: float
    coarse: float  # the inverse of the unit of the digit before; 0 for the first
    fine: float  # that of the digit's own unit; 0 for the last, which is not rounded
    mode: int


class TileTransform(NamedTuple):
    team: Pointer[Team]
    spread: Address[shared_step]
    sweep: Address[shared_step]
    gather: Address[shared_step]
    take_digit: Address["_take_digit"]
    stages: Pointer[FftStage]
    stage_count: int
    twiddles: Pointer[Real]
    twists: Pointer[Real]
    fine: int
    places: Pointer[np.int32]
    folded: int
    rows: int  # complex ones
    columns: int
    parts: int
    sheets: int
    portions: int
    branches: int
    digit_bits: int
    step: Pointer[_Forward]
    copying: Pointer[_Copying]
    extremes: Pointer[float]  # two for each portion
    work: Pointer[Real]
    totals: Pointer[Real]  # for each level, of the sheets and digits so far


@inline
def _rounded(values: Any, inverse_unit: float) -> Any:
    return multiply(nearest(multiply(values, inverse_unit)), 1 / inverse_unit)


@routine
def _take_digit(row: Pointer[Real], vectors: int, coarse: float, fine: float) -> int:
    """With neither unit, NONZERO."""
    for i in range(vectors):
        digit = values = load(row + i * lanes(row))
        if fine:
            digit = _rounded(values, fine)
        if coarse:
            digit = digit - _rounded(values, coarse)
        store(row + i * lanes(row), digit if coarse + fine else where_zero(values, 0, 1))
    return 0


@inline
def _locate(array: TileArray, place: Pointer) -> tuple[Pointer, int, int]:
    """Where a real row of the tile would start in the array, and the columns that are there."""
    planes, rows, columns = extents_of(array)
    plane, row, first = place[1] - planes.first, place[2] - rows.first, columns.first - place[3]
    inside = (plane >= 0) & (plane < planes.size) & (row >= 0) & (row < rows.size)
    return row_of(array, place[0], plane, row) - first, first, (first + columns.size) * inside


@routine
def _spread(job: Pointer[TileTransform], _: Pointer[Any], index: int) -> int:
    """Fill some rows of `work` from the array, through the first stage."""
    t = job[0]
    s, stage, width, pitch = t.step[0], t.stages[0], lanes(t.work), 2 * t.columns
    (array, scale, coarse, fine, cuts), work, count = (
        t.copying[0],
        s.work + 2 * s.first * width,
        s.stop - s.first,
    )
    for top in range(stage.span * index // t.portions, stage.span * (index + 1) // t.portions):
        for q in range(2 * stage.radix):
            row, half = top + (q >> 1) * stage.span, q & 1
            source, first, stop = _locate(array, t.places + 4 * (row + half * t.rows))
            target, j = s.work + (row * pitch + half * width), s.first * width
            while j < s.stop * width:
                samples = load_between(source + j, first - j, stop - j)
                if s.limit:
                    samples = within(samples, s.limit)
                store(target + 2 * j, multiply(samples, scale))
                j += width
            if half & cuts:
                call(t.take_digit, work + row * pitch, 2 * count, coarse, fine)
        step = stage.span * pitch
        butterflies(work + top * pitch, t.twiddles, stage.radix, 1, step, 1, 0, count)
    return 0


@routine
def _gather(job: Pointer[TileTransform], _: Pointer[Any], index: int) -> int:
    """Undo the first stage on some rows of `work`, and write them to the array."""
    t = job[0]
    s, stage, width, pitch = t.copying[0], t.stages[0], lanes(t.work), 2 * t.columns
    zeros, step, count = splat(t.work, 0), stage.span * pitch, t.columns // width
    peak, trough, below = zeros, splat(t.work, np.inf), s.array.extents[1].pitch
    for top in range(stage.span * index // t.portions, stage.span * (index + 1) // t.portions):
        butterflies(t.work + top * pitch, t.twiddles, -stage.radix, 1, step, 1, 0, count)
        for q in range(2 * stage.radix):
            row, half = top + (q >> 1) * stage.span, q & 1
            target, __, stop = _locate(s.array, t.places + 4 * (row + half * t.rows))
            source, j = t.work + (row * pitch + half * width), 0
            while j < t.columns:
                sums = load(source + 2 * j)
                peak = larger(magnitude(sums), peak)  # the discarded sums spread errors too
                if j < stop:
                    prefetch(target + (j + below))
                    before = load_between(target + j, 0, stop - j) if s.mode & ACCUMULATE else zeros
                    sums = muladd(_rounded(sums, s.fine) if s.fine else sums, s.scale, before)
                    if s.mode > ACCUMULATE:  # neither leaves −0
                        sums = nearest(sums) + zeros if s.mode & ROUND else larger(sums, zeros)
                    trough = smaller(magnitude(sums), trough)
                    store_first(target + j, stop - j, sums)
                j += width
    t.extremes[2 * index], t.extremes[2 * index + 1] = largest(peak), largest(zeros - trough)
    return 0


@routine
def _turn(job: Pointer[TileTransform], line: Pointer[Real], group: int, sign: int) -> int:
    """Take a group of rows through the other stages into `line`, or with a negative sign back."""
    t, width = job[0], lanes(line)
    s, pair, pitch, vectors = t.step[0], 2 * width, 2 * t.columns, t.columns // width
    first, stop = (s.first, s.stop) if sign > 0 else (0, vectors)
    for number in range(1, t.stage_count):
        radix, span, blocks, offset = t.stages[number if sign > 0 else t.stage_count - number]
        if radix == TRANSPOSE:
            for j in range(2 * vectors):
                rows = s.work + (group * width * pitch + j * width)
                columns = line + ((j >> 1) * pair + (j & 1)) * width
                source, source_pitch, target, target_pitch = columns, pair, rows, pitch
                if sign > 0:
                    source, source_pitch, target, target_pitch = rows, pitch, columns, pair
                if (j >= 2 * first) & (j < 2 * stop):
                    transpose_square(source, source_pitch, target, target_pitch)
                else:
                    for i in range(width):
                        store(columns + i * pair, splat(line, 0))
        elif radix == TWIST:
            twists, at = t.twists + group * (t.fine + t.columns // t.fine) * pair, line
            for i in range(t.columns // t.fine):
                coarse = load_strip(twists + (t.fine + i) * pair, 2)
                for j in range(t.fine):
                    real, imaginary = times(coarse, load_strip(twists + j * pair, 2))
                    store(at, times(load_strip(at, 2), (real, multiply(imaginary, sign))))
                    at += pair
        else:
            data, step, lines, count = line, span * pair, 1, span
            if not blocks:  # across the rows: the blocks that start in this group, or end in it
                size = radix * span
                top = group * width + (size - 1) * (sign > 0)
                blocks = (top + width) // size - top // size
                offset = offset + top // size * 2 * (radix - 1)
                data, step = s.work + (top // size * size * pitch + first * pair), span * pitch
                lines, count = (
                    (span, stop - first) if stop - first < vectors else (1, span * vectors)
                )
            butterflies(
                data,
                t.twiddles + offset,
                sign * radix,
                blocks,
                step,
                lines,
                pitch,
                count,
            )
    return 0


@routine
def _sweep(job: Pointer[TileTransform], line: Pointer[Real], index: int) -> int:
    """Everything between `_spread` and `_gather`, for one branch of the rows."""
    t, width = job[0], lanes(line)
    s, pair, peak = t.step[0], 2 * width, splat(line, 0)
    groups, size = t.rows // width // t.branches, 2 * t.rows * t.columns
    for group in range(index * groups, (index + 1) * groups):
        _turn(job, line, group, 1)
        offset = group * t.columns * pair
        if s.keeps:
            scale = 1 / (t.rows * t.columns)
            for j in range(t.columns):
                real, imaginary = load_strip(line + j * pair, 2)
                peak = larger(muladd(real, real, imaginary * imaginary), peak)
                conjugate = multiply(real, scale), multiply(imaginary, -scale)
                store(s.work + (offset + j * pair), conjugate)
            continue
        # Digit i times the kernel's digit j adds to level i + j, and this completes level i.
        number, count, stored = s.digit
        number = 0 if number == NONZERO else number
        for level in range(count - 1, number - 1, -1):
            kernel = s.spectrum + (offset + (level - number) * t.sheets * size)
            # The last level takes the kernel's later digits too, as far as a float can tell.
            later = clamp(stored - 1 - level + number, 0, 53 // t.digit_bits + 1) * (
                level + 1 == count
            )
            total, adds = t.totals + (level * size + offset), s.adds | number
            target = line if s.is_last & (level == number) else total
            for j in range(t.columns):
                real, imaginary = bins = load_strip(line + j * pair, 2)
                peak = larger(muladd(real, real, imaginary * imaginary), peak)
                factor, more = load_strip(kernel + j * pair, 2), later
                while more:
                    factor = add(
                        factor, load_strip(kernel + (more * t.sheets * size + j * pair), 2)
                    )
                    more -= 1
                bins = times(bins, factor)
                store(
                    target + j * pair, add(bins, load_strip(total + j * pair, 2)) if adds else bins
                )
        if s.is_last:
            _turn(job, line, group, -1)
    t.extremes[2 * index] = largest(peak)
    return 0


@inline
def _greatest(extremes: Pointer, count: int) -> float:
    greatest = extremes[0]
    for i in range(1, count):
        greatest = extremes[2 * i] if extremes[2 * i] > greatest else greatest
    return greatest


@inline
def _inverse_unit(t: TileTransform, number: int, count: int) -> float:
    """0 where there is no such digit, or it is not rounded."""
    return 2.0 ** float(t.digit_bits * number) if (number >= 0) & (number < count - 1) else 0.0


@inline
def _is_blank(array: TileArray) -> bool:
    planes, rows, columns = extents_of(array)
    for stacked in range(array.layer_count * planes.size):
        corner = row_of(array, stacked // planes.size, stacked % planes.size, 0)
        for r in range(rows.size):
            for j in range(0, columns.size, lanes(corner)):
                values = load_between(corner + (r * rows.pitch + j), 0, columns.size - j)
                if less(0, where_zero(values, 0, 1)):
                    return False
    return True


@routine
def forward(
    job: Pointer[TileTransform],
    array: TileArray,
    digit: Digit,
    scale: float,
    facts: Pointer[float],
    spectra: Pointer[Real],
    keeps: int,
) -> int:
    """Transform a digit of each sheet, and keep its spectrum or multiply it by those kept.

    Digits must come in order. Each one's level is then in `work`, ready for `backward`. GAIN adds
    up the sheets' greatest bins.
    """
    t, width, columns = job[0], lanes(spectra), array.extents[2]
    first, stop = columns.first // width, (columns.first + columns.size + width - 1) // width
    if t.folded | (4 * (stop - first) * width > 3 * t.columns):
        first, stop = 0, t.columns // width
    number, count, _ = digit
    coarse, fine = _inverse_unit(t, number - 1, count), _inverse_unit(t, number, count)
    cuts, adds, facts[GAIN] = int((count > 1) | (number == NONZERO)), 0, 0
    limit = facts[LIMIT] if number != NONZERO and facts[EXCLUDED] else 0.0
    for sheet in range(t.sheets):
        spectrum, is_last = spectra + sheet * 2 * t.rows * t.columns, int(sheet + 1 == t.sheets)
        layers = TileArray(array.start, array.layers + sheet * t.parts, t.parts, array.extents)
        if not (keeps | is_last) and _is_blank(layers):  # as are those beyond a border
            continue
        t.copying[0] = _Copying(array=layers, scale=scale, coarse=coarse, fine=fine, mode=cuts)
        t.step[0] = _Forward(
            work=spectrum if keeps else t.work,
            spectrum=spectrum,
            digit=digit,
            limit=limit,
            first=first,
            stop=stop,
            keeps=keeps,
            adds=adds,
            is_last=is_last,
        )
        share(t.team, t.spread, job, t.portions)
        share(t.team, t.sweep, job, t.branches)
        facts[GAIN], adds = facts[GAIN] + math.sqrt(_greatest(t.extremes, t.branches)), 1
    return 0


@routine
def backward(
    job: Pointer[TileTransform], array: TileArray, digit: Digit, scale: float, mode: int
) -> int:
    """Finish a digit's level of the sums, and write it scaled to the array.

    `extremes` is then the greatest magnitude in the tile, unscaled, and the least one written.
    """
    t = job[0]
    fine = _inverse_unit(t, digit.number, digit.digits)
    t.copying[0] = _Copying(array=array, scale=scale, coarse=0.0, fine=fine, mode=mode)
    share(t.team, t.gather, job, t.portions)
    t.extremes[0] = _greatest(t.extremes, t.portions)
    t.extremes[1] = -_greatest(t.extremes + 1, t.portions)
    return 0


def describe(
    team: Team, tiling: FftTiling, buffers: TileBuffers, digits: int, digit_bits: int
) -> TileTransform:
    dtype, columns = tiling.problem.compute, tiling.columns
    rows, nbytes = tiling.samples // columns // 2, tiling.samples * dtype.itemsize
    table = tables(rows, columns, tiling.folded, dtype)
    return TileTransform(
        team=team,
        spread=_spread.compile(Real=dtype),
        sweep=_sweep.compile(Real=dtype),
        gather=_gather.compile(Real=dtype),
        take_digit=_take_digit.compile(Real=dtype) if tiling.precise else 0,
        stages=table.stages,
        stage_count=len(table.stages),
        twiddles=table.twiddles,
        twists=table.twists,
        fine=table.fine,
        places=places((tiling.parts, *tiling.lengths), columns),
        folded=tiling.folded,
        rows=rows,
        columns=columns,
        parts=tiling.parts,
        sheets=tiling.sheets,
        portions=tiling.portions,
        branches=table.branches if tiling.portions > 1 else 1,
        digit_bits=digit_bits,
        step=Scratch(_Forward),
        copying=Scratch(_Copying),
        extremes=Scratch(np.float64, 2 * max(tiling.portions, table.branches)),
        work=buffers.reserve(nbytes),
        totals=buffers.reserve(nbytes * max(digits, tiling.sheets > 1)),
    )
