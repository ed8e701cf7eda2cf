"""The transform of a real tile, its product with a kernel's spectrum, and the way back.

The first half of the tile becomes the real parts and the second half the imaginary ones. That is
the tile modulo zᵐ − i, so one complex transform of half the size gives a negacyclic correlation,
which overlap-save can use like a cyclic one. A complex tile is a real one of two planes: its parts.

Stages across rows run on whole rows, depth first, so that the blocks soon fit the caches. Each
group of as many rows as a vector has lanes is then transposed into a line, which is transformed,
multiplied and transformed back while it is in L1. A signal is folded into rows, with a twist
between the two directions: the four-step FFT.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastconv.cpu.aligned import aligned_empty
from fastconv.cpu.fft.butterflies import butterflies, conjugate, times
from fastconv.cpu.fft.lanes import (
    finite_part,
    larger,
    largest,
    load_first,
    magnitude,
    nearest,
    one_if_not_finite,
    one_if_not_zero,
    smaller,
    store_first,
)
from fastconv.cpu.fft.tiling import Tiling, radices
from fastconv.cpu.host import VECTORS
from fastconv.cpu.native import Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.simd import (
    add,
    lanes,
    lanes_of,
    load,
    load_strip,
    muladd,
    multiply,
    splat,
    store,
    transpose_square,
)

# What is taken of each number. WHOLE and FRACTION add up to FINITE.
PLAIN, FINITE, WHOLE, FRACTION, IS_NONZERO, IS_NOT_FINITE = range(6)
# What `sweep` does with a spectrum: keep it, or multiply it, add the total so far, and invert.
KEEP, ADD, INVERT = 1, 2, 4
# What `gather` does with the region: replace it, add to it, or add and round to whole numbers.
REPLACE, ACCUMULATE, COMPLETE = range(3)


class Region(NamedTuple):
    start: Pointer[Real]
    plane_pitch: int
    row_pitch: int
    planes: int
    rows: int
    columns: int


class Stage(NamedTuple):
    radix: int
    size: int  # of a block, in rows or in columns
    twiddles: int


class Transform(NamedTuple):
    butterflies: int
    take_part: int
    twiddles: Pointer[Real]
    stages: Pointer[Stage]  # across the rows, and then along them
    row_stages: int
    stage_count: int
    rows: int  # complex ones
    plane_rows: int  # real ones
    columns: int
    pitch: int
    fold: int  # the columns of a folded signal, or 0
    twists: Pointer[Real]  # for each group of rows: one for each fine step, then each coarse one
    fine: int
    line: Pointer[Real]
    extremes: Pointer[float]  # the greatest and the least magnitude of the last result


@inline
def part_of(vector: Real, part: int, scale: float) -> Real:
    if part == IS_NOT_FINITE:
        return one_if_not_finite(vector)
    if part == IS_NONZERO:
        return one_if_not_zero(vector)
    scaled = multiply(finite_part(vector), scale)
    if part == FINITE:
        return scaled
    return nearest(scaled) if part == WHOLE else scaled - nearest(scaled)


@routine
def take_part(row: Pointer[Real], vectors: int, part: int) -> int:
    for i in range(vectors):
        store(row + i * lanes(row), part_of(load(row + i * lanes(row)), part, 1.0))
    return 0


@inline
def _locate(region: Region, plane_rows: int, fold: int, number: int) -> tuple:
    """Where a real row of the tile starts, and how many of its samples the region has."""
    plane = number // plane_rows
    row = number - plane * plane_rows
    if fold:
        return region.start + (plane * region.plane_pitch + row * fold), region.columns - row * fold
    inside = (plane < region.planes) & (row < region.rows)
    offset = plane * region.plane_pitch + row * region.row_pitch
    return region.start + offset, region.columns * inside


@routine
def spread(
    job: Pointer[Transform], work: Pointer[Real], region: Region, part: int, scale: float
) -> int:
    """Fill `work` with a part of the scaled region, through the first stage."""
    t, width = job[0], lanes(work)
    radix, vectors = t.stages[0].radix, t.columns // width
    apart = t.rows // radix
    for first in range(apart):
        for q in range(radix):
            for half in range(2):
                row = first + q * apart
                source, count = _locate(region, t.plane_rows, t.fold, row + half * t.rows)
                target = work + (row * t.pitch + half * width)
                for j in range(vectors):
                    samples = load_first(source + j * width, count - j * width)
                    store(target + 2 * j * width, multiply(samples, scale))
            if part != PLAIN:
                call(t.take_part, work + (first + q * apart) * t.pitch, 2 * vectors, part)
        call(t.butterflies, work + first * t.pitch, t.twiddles, radix, 1, vectors, apart * t.pitch)
    return 0


@routine
def gather(
    job: Pointer[Transform], work: Pointer[Real], region: Region, part: int, scale: float, mode: int
) -> int:
    """Undo the first stage, and write or add a part of `work`, scaled, to the region."""
    t, width = job[0], lanes(work)
    radix, vectors = t.stages[0].radix, t.columns // width
    apart, peak, trough = t.rows // radix, splat(work, 0), splat(work, np.inf)
    for first in range(apart):
        call(t.butterflies, work + first * t.pitch, t.twiddles, -radix, 1, vectors, apart * t.pitch)
        for q in range(radix):
            row = first + q * apart
            if part != PLAIN:
                call(t.take_part, work + row * t.pitch, 2 * vectors, part)
            for half in range(2):
                target, count = _locate(region, t.plane_rows, t.fold, row + half * t.rows)
                source = work + (row * t.pitch + half * width)
                for j in range(vectors):
                    sums, left, at = (
                        load(source + 2 * j * width),
                        count - j * width,
                        target + j * width,
                    )
                    peak = larger(magnitude(sums), peak)
                    if left > 0:
                        sums = muladd(sums, scale, load_first(at, left) if mode else splat(at, 0))
                        if mode == COMPLETE:
                            sums = nearest(sums) + splat(at, 0)  # never −0
                        trough = smaller(magnitude(sums), trough)
                        store_first(at, left, sums)
    t.extremes[0], t.extremes[1] = largest(peak), -largest(multiply(trough, -1))
    return 0


@routine
def _along(job: Pointer[Transform], twists: Pointer[Real], sign: int) -> int:
    """Transform the line, or with a negative sign transform it back."""
    t = job[0]
    line, pair, count = t.line, 2 * lanes(twists), t.stage_count - t.row_stages
    for step in range(count + 1):
        number = step if sign > 0 else count - step
        if number:
            stage = t.stages[t.row_stages + number - 1]
            span, blocks = stage.size // stage.radix, t.columns // stage.size
            table = t.twiddles + stage.twiddles
            call(t.butterflies, line, table, sign * stage.radix, blocks, span, span * pair)
        elif t.fold:
            for i in range(t.columns // t.fine):
                coarse = load_strip(twists + (t.fine + i) * pair, 2)
                for j in range(t.fine):
                    twist, at = (
                        times(coarse, load_strip(twists + j * pair, 2)),
                        line + (i * t.fine + j) * pair,
                    )
                    store(at, times(load_strip(at, 2), (twist[0], multiply(twist[1], sign))))
    return 0


class Sweep(NamedTuple):
    transform: Pointer[Transform]
    along: int
    spread: int
    gather: int
    sweep: int
    work: Pointer[Real]
    total: Pointer[Real]  # of the sheets so far


@routine
def sweep(job: Pointer[Sweep], work: Pointer[Real], spectrum: Pointer[Real], action: int) -> int:
    """Everything between `spread` and `gather`.

    A kept spectrum takes the place of `work`, divided by the size of the transform.
    """
    s, width = job[0], lanes(work)
    t, pair, peak = s.transform[0], 2 * width, splat(work, 0)
    line, vectors = t.line, t.columns // width
    for group in range(t.rows // width):
        top = group * width
        offset = top * t.pitch
        twists = t.twists + group * (t.fine + t.columns // t.fine) * pair
        for direction in range(2 if action & INVERT else 1):
            sign = 1 - 2 * direction
            for step in range(t.row_stages):
                number = t.row_stages - step if direction else step + 1
                if number < t.row_stages:  # the blocks that start in this group, or that end in it
                    stage = t.stages[number]
                    early = (stage.size - 1) * (1 - direction)
                    first, stop = (top + early) // stage.size, (top + width + early) // stage.size
                    span = stage.size // stage.radix * t.pitch
                    block = work + first * stage.size * t.pitch
                    table = t.twiddles + (stage.twiddles + first * 2 * (stage.radix - 1))
                    call(
                        t.butterflies,
                        block,
                        table,
                        sign * stage.radix,
                        stop - first,
                        span // pair,
                        span,
                    )
                    continue
                if direction:
                    call(s.along, s.transform, twists, -1)
                for j in range(2 * vectors):
                    rows, columns = (
                        work + (offset + j * width),
                        line + ((j >> 1) * pair + (j & 1)) * width,
                    )
                    source, target = (columns, rows) if direction else (rows, columns)
                    pitches = (pair, t.pitch) if direction else (t.pitch, pair)
                    transpose_square(source, pitches[0], target, pitches[1])
            if direction:
                break
            call(s.along, s.transform, twists, 1)
            kernel, total = spectrum + offset, s.total + offset
            if action & KEEP:
                scale = 1 / (t.rows * t.columns)
                for j in range(t.columns):
                    bins = load_strip(line + j * pair, 2)
                    peak = larger(muladd(bins[0], bins[0], bins[1] * bins[1]), peak)
                    store(kernel + j * pair, multiply(conjugate(bins), scale))
            else:
                target = line if action & INVERT else total
                for j in range(t.columns):
                    bins = times(load_strip(line + j * pair, 2), load_strip(kernel + j * pair, 2))
                    if action & ADD:
                        bins = add(bins, load_strip(total + j * pair, 2))
                    store(target + j * pair, bins)
    t.extremes[0] = math.sqrt(largest(peak))
    return 0


def _roots(numerators: np.ndarray, denominator: int) -> np.ndarray:
    """exp(2πi·n/d). Whole quarter turns come off exactly, which keeps the last bit."""
    quarters = (8 * numerators + denominator) // (2 * denominator)
    rest = (4 * numerators - quarters * denominator) / denominator
    return np.exp(0.5j * np.pi * rest) * np.array([1, 1j, -1, -1j])[quarters % 4]


@functools.lru_cache(32)
def _tables(lengths: tuple[int, ...], folded: bool, dtype: np.dtype) -> tuple:
    """The stages, twiddles, twists and fine steps, for these complex lengths."""
    stages, twiddles, used, before, rows = [], [], 0, 1, math.prod(lengths[:-1])
    for number, length in enumerate(lengths):
        if number == len(lengths) - 1:
            before, rows = 1, length
        turn, size = 4 * length, rows // before
        moduli = np.array([length if number == 0 else 0])  # i for the halved axis, else 1
        for radix in radices(length):
            table = _roots(np.outer(moduli // radix, range(1, radix)), turn)
            twiddles.append(np.tile(table.ravel(), before))
            stages.append((radix, size, used))
            used, size = used + 2 * twiddles[-1].size, size // radix
            moduli = (np.subtract.outer(moduli, turn * np.arange(radix)) // radix).ravel()
        before *= length
        if number == 0:
            row_moduli = moduli
    columns, width = lengths[-1], lanes_of(dtype)
    fine, twists = math.gcd(columns, 1 << columns.bit_length() // 2), np.zeros(1, dtype)
    if folded:
        steps = np.r_[:fine, :columns:fine][:, None]
        roots = _roots(row_moduli.reshape(-1, 1, width) * steps, 4 * lengths[0] * columns)
        twists = aligned_empty(2 * roots.size, dtype)
        twists[:] = np.stack([roots.real, roots.imag], 2).ravel()
    return np.array(stages), np.concatenate(twiddles).view(float).astype(dtype), twists, fine


def describe(tiling: Tiling, sums_sheets: bool) -> Sweep:
    dtype, folded = tiling.problem.compute, tiling.axes == 1
    samples, lengths = tiling.parts * tiling.samples, tiling.lengths
    real = tiling.fold(tiling.samples) if folded else (tiling.parts * lengths[0], *lengths[1:])
    stages, twiddles, twists, fine = _tables((real[0] // 2, *real[1:]), folded, dtype)
    columns, nbytes = real[-1], samples * dtype.itemsize
    transform = Transform(
        butterflies=butterflies.compile(Real=dtype),
        take_part=take_part.compile(Real=dtype),
        twiddles=twiddles,
        stages=stages,
        row_stages=len(stages) - len(radices(columns)),
        stage_count=len(stages),
        rows=samples // columns // 2,
        plane_rows=real[-2] // tiling.parts,
        columns=columns,
        pitch=2 * columns,
        fold=columns * folded,
        twists=twists,
        fine=fine,
        line=Scratch(2 * columns * VECTORS.bytes),
        extremes=Scratch(16),
    )
    along, *steps = (step.compile(Real=dtype) for step in (_along, spread, gather, sweep))
    return Sweep(
        transform,
        along,
        steps[0],
        steps[1],
        steps[2],
        Scratch(nbytes),
        Scratch(nbytes * sums_sheets),
    )
