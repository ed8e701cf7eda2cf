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

from fastconv.cpu.filters.fft.tile_state import (
    GAIN,
    LIMIT,
    TileArray,
    extents_of,
    row_of,
)
from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.filters.fft.twiddles import TRANSPOSE, TWIST, FftStage, places, tables
from fastconv.cpu.filters.fft.work_sharing import Team, share, shared_step
from fastconv.cpu.filters.fft.workspace import TileBuffers
from fastconv.cpu.runtime import Address, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.simd import (
    add,
    lanes,
    load,
    load_strip,
    muladd,
    multiply,
    splat,
    store,
    transpose_square,
)
from fastconv.cpu.simd.butterflies import butterflies, times
from fastconv.cpu.simd.compare import (
    larger,
    largest,
    load_between,
    magnitude,
    nearest,
    smaller,
    store_first,
    where_zero,
    within,
)

# What is taken of each scaled number. WHOLE and FRACTION add up to WITHIN, which is zero from the
# array's limit on. NONZERO with a scale of 0 finds the numbers that are not finite.
PLAIN, WITHIN, WHOLE, FRACTION, NONZERO = range(5)
# What `backward` may do, in this order, with the scaling after the first.
ROUND_UNSCALED, ACCUMULATE, ROUND = 1, 2, 4


class _TransformStep(NamedTuple):
    array: TileArray
    work: Pointer[Real]
    spectrum: Pointer[Real]
    part: int  # or the mode of `backward`
    scale: float
    limit: float
    first: int  # the vectors of a row outside which all rows are zero
    stop: int
    sheet: int  # −1 keeps the spectrum in `work`, conjugated and divided by its size


class TileTransform(NamedTuple):
    team: Pointer[Team]
    spread: Address[shared_step]
    sweep: Address[shared_step]
    gather: Address[shared_step]
    take_part: Address["_take_part"]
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
    step: Pointer[_TransformStep]
    extremes: Pointer[float]  # two for each portion
    work: Pointer[Real]
    total: Pointer[Real]  # of the sheets so far
    aside: Pointer[Real]  # the same, for the products that involve a fraction


@routine
def _take_part(row: Pointer[Real], vectors: int, part: int) -> int:
    for i in range(vectors):
        kept = load(row + i * lanes(row))
        if part == NONZERO:
            kept = where_zero(kept, 0, 1)
        else:
            kept = nearest(kept) if part == WHOLE else kept - nearest(kept)
        store(row + i * lanes(row), kept)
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
    work, count = s.work + 2 * s.first * width, s.stop - s.first
    for top in range(stage.span * index // t.portions, stage.span * (index + 1) // t.portions):
        for q in range(2 * stage.radix):
            row, half = top + (q >> 1) * stage.span, q & 1
            source, first, stop = _locate(s.array, t.places + 4 * (row + half * t.rows))
            target, j = s.work + (row * pitch + half * width), s.first * width
            while j < s.stop * width:
                samples = load_between(source + j, first - j, stop - j)
                if s.limit:
                    samples = within(samples, s.limit)
                store(target + 2 * j, multiply(samples, s.scale))
                j += width
            if half & (s.part > WITHIN):
                call(t.take_part, work + row * pitch, 2 * count, s.part)
        step = stage.span * pitch
        butterflies(work + top * pitch, t.twiddles, stage.radix, 1, step, 1, 0, count)
    return 0


@routine
def _gather(job: Pointer[TileTransform], _: Pointer[Any], index: int) -> int:
    """Undo the first stage on some rows of `work`, and write them to the array."""
    t = job[0]
    s, stage, width, pitch = t.step[0], t.stages[0], lanes(t.work), 2 * t.columns
    zeros, step, count = splat(t.work, 0), stage.span * pitch, t.columns // width
    peak, trough = zeros, splat(t.work, np.inf)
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
                    before = load_between(target + j, 0, stop - j) if s.part & ACCUMULATE else zeros
                    sums = muladd(
                        nearest(sums) if s.part & ROUND_UNSCALED else sums, s.scale, before
                    )
                    if s.part & ROUND:
                        sums = nearest(sums) + zeros  # never −0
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
        if s.sheet < 0:
            scale = 1 / (t.rows * t.columns)
            for j in range(t.columns):
                real, imaginary = load_strip(line + j * pair, 2)
                peak = larger(muladd(real, real, imaginary * imaginary), peak)
                conjugate = multiply(real, scale), multiply(imaginary, -scale)
                store(s.work + (offset + j * pair), conjugate)
            continue
        # A split number is multiplied by the fraction of the kernel, and then by its whole part.
        of_fraction, is_last = s.part == FRACTION, s.sheet + 1 == t.sheets
        for by_fraction in range(int(of_fraction | (s.part == WHOLE)), -1, -1):
            kernel = s.spectrum + (offset + by_fraction * t.sheets * size)
            total = (t.aside if of_fraction | by_fraction else t.total) + offset
            target, adds = total if by_fraction | (not is_last) else line, s.sheet | of_fraction
            for j in range(t.columns):
                real, imaginary = bins = load_strip(line + j * pair, 2)
                peak = larger(muladd(real, real, imaginary * imaginary), peak)
                bins = times(bins, load_strip(kernel + j * pair, 2))
                store(
                    target + j * pair, add(bins, load_strip(total + j * pair, 2)) if adds else bins
                )
        if is_last:
            _turn(job, line, group, -1)
    t.extremes[2 * index] = largest(peak)
    return 0


@inline
def _greatest(extremes: Pointer, count: int) -> float:
    greatest = extremes[0]
    for i in range(1, count):
        greatest = extremes[2 * i] if extremes[2 * i] > greatest else greatest
    return greatest


@routine
def forward(
    job: Pointer[TileTransform],
    array: TileArray,
    part: int,
    scale: float,
    facts: Pointer[float],
    spectra: Pointer[Real],
    keeps: int,
) -> int:
    """Transform a part of each sheet, and keep its spectrum or multiply it by the one kept.

    The products add up in `work`, ready for `backward`. GAIN adds up the sheets' greatest bins.
    """
    t, width, columns = job[0], lanes(spectra), array.extents[2]
    first, stop = columns.first // width, (columns.first + columns.size + width - 1) // width
    if t.folded | (4 * (stop - first) * width > 3 * t.columns):
        first, stop = 0, t.columns // width
    facts[GAIN], limit = 0, 0.0 if (part == PLAIN) | (part == NONZERO) else facts[LIMIT]
    for sheet in range(t.sheets):
        spectrum = spectra + sheet * 2 * t.rows * t.columns
        layers = TileArray(array.start, array.layers + sheet * t.parts, t.parts, array.extents)
        work, number = (spectrum, -1) if keeps else (t.work, sheet)
        t.step[0] = _TransformStep(
            array=layers,
            work=work,
            spectrum=spectrum,
            part=part,
            scale=scale,
            limit=limit,
            first=first,
            stop=stop,
            sheet=number,
        )
        share(t.team, t.spread, job, t.portions)
        share(t.team, t.sweep, job, t.branches)
        facts[GAIN] += math.sqrt(_greatest(t.extremes, t.branches))
    return 0


@routine
def backward(job: Pointer[TileTransform], array: TileArray, scale: float, mode: int) -> int:
    """Finish the sums, and write them scaled to the array.

    `extremes` is then the greatest magnitude in the tile, unscaled, and the least one written.
    """
    t = job[0]
    t.step[0] = _TransformStep(
        array=array,
        work=t.work,
        spectrum=t.work,
        part=mode,
        scale=scale,
        limit=0.0,
        first=0,
        stop=0,
        sheet=0,
    )
    share(t.team, t.gather, job, t.portions)
    t.extremes[0] = _greatest(t.extremes, t.portions)
    t.extremes[1] = -_greatest(t.extremes + 1, t.portions)
    return 0


def describe(team: Team, tiling: FftTiling, workspace: TileBuffers) -> TileTransform:
    dtype, columns = tiling.problem.compute, tiling.columns
    rows, nbytes = tiling.samples // columns // 2, tiling.samples * dtype.itemsize
    table = tables(rows, columns, tiling.folded, dtype)
    return TileTransform(
        team=team,
        spread=_spread.compile(Real=dtype),
        sweep=_sweep.compile(Real=dtype),
        gather=_gather.compile(Real=dtype),
        take_part=_take_part.compile(Real=dtype) if tiling.precise else 0,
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
        step=Scratch(_TransformStep),
        extremes=Scratch(np.float64, 2 * max(tiling.portions, table.branches)),
        work=workspace.reserve(nbytes),
        total=workspace.reserve(nbytes * (tiling.sheets > 1)),
        aside=workspace.reserve(nbytes * tiling.precise),
    )
