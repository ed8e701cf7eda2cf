"""Winograd's transforms of a tile: down its columns and then along its rows, for many channels.

One routine holds the loops of a whole family of algorithms, for all their stages.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.layers.winograd.algorithms import FAMILIES, Algorithm
from fastconv.cpu.runtime import Address, Pointer, Real, Routine, Scratch, call, inline, routine
from fastconv.cpu.simd.formulas import LinearFormula, formula_loops

SAMPLES, WEIGHTS, SUMS, OUTPUTS = STAGES = range(4)  # OUTPUTS is SUMS with the bias and the checks
BAND_BYTES = 256  # of each pixel at a time: a half-transformed tile stays in the L1 cache


def _formula(algorithm: Algorithm, stage: int) -> LinearFormula:
    apply = (algorithm.samples, algorithm.weights, algorithm.sums, algorithm.sums)[stage]
    return LinearFormula(
        apply, algorithm.taps if stage == WEIGHTS else algorithm.points, stage == OUTPUTS
    )


def _family_loop(family: tuple[int, int]) -> Routine:
    formulas = [_formula(algorithm, stage) for algorithm in FAMILIES[family] for stage in STAGES]
    apply = formula_loops("winograd_{}_{}".format(*family), formulas)

    @routine
    def transform(
        number: int,
        lines: int,
        channels: int,
        source: Pointer[Real],
        source_line: int,
        source_point: int,
        target: Pointer[Real],
        target_line: int,
        target_point: int,
        kept: int,
        bias: Pointer[Real],
    ) -> int:
        """Transform `lines` sets of points, in whole vectors of channels.

        The stage OUTPUTS adds `bias`, writes only the first `kept` of each set, and returns other
        than zero if any of them was not finite.
        """
        reading = lines, channels, source, source_line, source_point
        writing = target, target_line, target_point, kept, bias
        return apply(number, reading + writing)

    return transform


TRANSFORMS = {family: _family_loop(family) for family in FAMILIES}
_any_transform = TRANSFORMS[1, 1]


class WinogradPasses(NamedTuple):
    down: Address[_any_transform]
    down_number: int
    across: Address[_any_transform]
    across_number: int
    rows: int  # of points
    columns: int
    read_columns: int  # fewer for weights
    band: int  # the channels of a pixel in `half`
    half: Pointer[Real]  # the tile between the two passes


@inline
def transform_inputs(
    t: WinogradPasses, channels: int, source: Pointer, apart: Any, points: Pointer, pitch: int
) -> None:
    """Samples or weights, whose rows and columns lie `apart`, to points that lie `pitch` apart."""
    (row, column), half, line = apart, t.half, t.read_columns * t.band
    call(
        t.down,
        t.down_number,
        t.read_columns,
        channels,
        source,
        column,
        row,
        half,
        t.band,
        line,
        0,
        half,
    )
    wide = t.columns * pitch
    call(
        t.across,
        t.across_number,
        t.rows,
        channels,
        half,
        line,
        t.band,
        points,
        wide,
        pitch,
        0,
        half,
    )


@inline
def transform_sums(
    t: WinogradPasses,
    channels: int,
    points: Pointer,
    pitch: int,
    target: Pointer,
    apart: Any,
    kept: Any,
    bias: Pointer,
) -> int:
    """Points to the `kept` rows and columns of outputs. Returns whether any was not finite."""
    (row, column), (rows, columns), half, band = apart, kept, t.half, t.band
    wide, line = t.columns * pitch, t.columns * band
    call(t.down, t.down_number, t.columns, channels, points, pitch, wide, half, band, line, 0, half)
    return call(
        t.across,
        t.across_number,
        rows,
        channels,
        half,
        line,
        band,
        target,
        row,
        column,
        columns,
        bias,
    )


def _number(algorithm: Algorithm, stage: int) -> int:
    return FAMILIES[algorithm.taps, algorithm.stride].index(algorithm) * len(STAGES) + stage


def describe_transform(
    pair: tuple[Algorithm, Algorithm], stage: int, dtype: np.dtype
) -> WinogradPasses:
    (down, across), band = pair, BAND_BYTES // dtype.itemsize
    return WinogradPasses(
        down=TRANSFORMS[down.taps, down.stride].compile(Real=dtype),
        down_number=_number(down, SUMS if stage == OUTPUTS else stage),
        across=TRANSFORMS[across.taps, across.stride].compile(Real=dtype),
        across_number=_number(across, stage),
        rows=down.points,
        columns=across.points,
        read_columns=across.taps if stage == WEIGHTS else across.points,
        band=band,
        half=Scratch(dtype, down.points * across.points * band),
    )
