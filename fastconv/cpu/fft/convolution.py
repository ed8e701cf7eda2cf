"""A kernel's spectra, and a tile's correlation with them."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastconv.cpu.fft.lanes import binade, finite_part, larger, largest, load_first, magnitude
from fastconv.cpu.fft.tiling import Tiling
from fastconv.cpu.fft.transform import ADD, INVERT, KEEP, Region, Sweep
from fastconv.cpu.grid import Window
from fastconv.cpu.native import Pointer, Real, call, inline, routine, view
from fastconv.cpu.simd import lanes, muladd, multiply, splat, total

# A bank's record opens with float64 facts; `survey` writes the first three, of a tile too.
PEAK, NORM, NOT_FINITE, SCALE, GAIN, HOLES, MASS = range(7)
HEADER_BYTES = 64


class Convolution(NamedTuple):
    """A bank's record is its facts, its blocks for the guard, its taps, and their spectra."""

    steps: Pointer[Sweep]
    survey: int
    convolve: int
    offsets: Pointer[int]  # of each sheet's samples
    sheets: int
    paired: int  # the two sheets are the parts of complex numbers, and share one transform
    planes: int  # of one sheet's taps, with zeros between those of a dilated axis
    rows: int
    columns: int
    taps: int  # where they start in the record
    spectra: int
    samples: int  # of a tile, and so the elements of a spectrum
    norm: float  # what samples and taps are scaled to, by a power of two; 0 leaves them


def sheet_taps(tiling: Tiling, windows: list[Window]) -> list[tuple[int, ...]]:
    """The first tap of each sheet, on each axis."""
    summed = [w.dimension.axis.taps for w in windows[: -tiling.axes]]
    return list(itertools.product(*map(range, summed + [w.phases for w in tiling.transformed])))


@inline
def moved(region: Region, start: Pointer) -> Region:
    return Region(
        start, region.plane_pitch, region.row_pitch, region.planes, region.rows, region.columns
    )


@inline
def scale_for(norm: float, wanted: float) -> float:
    return wanted / binade(norm) if (norm > 0) & (wanted > 0) else 1.0


@routine
def survey(region: Region, offsets: Pointer[int], sheets: int, facts: Pointer[float]) -> int:
    """The peak and 2-norm of the finite numbers, and whether there are others."""
    start, scale, careful = region.start, 1.0, False
    zeros, width, broken = splat(start, 0), lanes(start), 0.0
    while True:
        peak = squares = probe = zeros
        for sheet in range(sheets):
            for p in range(region.planes):
                for r in range(region.rows):
                    row = start + (offsets[sheet] + p * region.plane_pitch + r * region.row_pitch)
                    j, even, odd = 0, zeros, zeros
                    while j < region.columns:
                        a = load_first(row + j, region.columns - j)
                        b = load_first(row + (j + width), region.columns - j - width)
                        if careful:
                            probe += multiply(a, 0) + multiply(b, 0)
                            a, b = multiply(finite_part(a), scale), multiply(finite_part(b), scale)
                        even, odd, j = muladd(a, a, even), muladd(b, b, odd), j + 2 * width
                        peak = larger(larger(magnitude(a), magnitude(b)), peak)
                    squares += even + odd
        top, energy = largest(peak) / scale, total(squares) * 1.0
        broken += total(probe)
        in_range = (top == 0) | (scale != 1) | ((top > 2.0**-40) & (top < 2.0**40))
        if in_range & (energy < np.inf):
            break
        if careful:
            if scale != 1:
                break
            wanted = 1 / binade(top)
            if largest(splat(start, wanted)) != wanted or wanted == np.inf:
                break  # subnormal throughout, which the caller declines
            scale = wanted
        careful = True
    facts[PEAK], facts[NORM], facts[NOT_FINITE] = top, math.sqrt(energy) / scale, broken != 0
    return 0


@routine
def transform_kernel(
    job: Pointer[Convolution], record: Pointer[Real], parts: Pointer[int], count: int
) -> int:
    """Fill in a record's facts, and a spectrum of each sheet for each part of the taps."""
    c, facts = job[0], view(record, np.float64)
    steps, size = c.steps[0], c.planes * c.rows * c.columns
    planes = c.planes + c.paired
    taps = Region(record + c.taps, c.rows * c.columns, c.columns, planes, c.rows, c.columns)
    call(c.survey, Region(taps.start, 0, 0, 1, 1, c.sheets * size), c.offsets, 1, facts)
    facts[SCALE], facts[GAIN] = scale_for(facts[NORM], c.norm), 0
    for number in range(count):
        part = parts[2 * number]
        scale = facts[SCALE] if parts[2 * number + 1] else 1.0
        for sheet in range(c.sheets - c.paired):
            spectrum = record + (c.spectra + (number * c.sheets + sheet) * c.samples)
            region = moved(taps, taps.start + sheet * size)
            call(steps.spread, steps.transform, spectrum, region, part, scale)
            call(steps.sweep, c.steps, spectrum, spectrum, KEEP)
            if number == 0:
                facts[GAIN] += steps.transform[0].extremes[0]
    return 0


@routine
def convolve(
    job: Pointer[Convolution],
    samples: Region,
    part: int,
    scale: float,
    record: Pointer[Real],
    spectrum: int,
    action: int,
) -> int:
    """Multiply a part of the samples by one of the record's spectra, over all sheets."""
    c = job[0]
    steps, sheets = c.steps[0], c.sheets - c.paired
    if c.paired:
        samples = Region(
            samples.start, c.offsets[1], samples.row_pitch, 2, samples.rows, samples.columns
        )
    for sheet in range(sheets):
        region = moved(samples, samples.start + c.offsets[sheet])
        call(steps.spread, steps.transform, steps.work, region, part, scale)
        kernel = record + (c.spectra + (spectrum * c.sheets + sheet) * c.samples)
        now = (ADD if sheet else action & ADD) | (action & INVERT if sheet + 1 == sheets else 0)
        call(steps.sweep, c.steps, steps.work, kernel, now)
    return 0
