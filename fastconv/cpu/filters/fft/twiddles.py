"""The stages of a transform, and the roots of unity that they multiply by."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu.filters.fft.lengths import radices
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.simd import lanes_of

TRANSPOSE, TWIST = 0, 1  # in place of a radix
_QUARTERS = np.array([1, 1j, -1, -1j])


class FftStage(NamedTuple):
    radix: int
    span: int = 0  # the rows or columns of a block's part
    blocks: int = 0  # along a line; 0 for a stage across the rows
    twiddles: int = 0  # where its own start


class TwiddleTables(NamedTuple):
    stages: np.ndarray
    twiddles: np.ndarray
    twists: np.ndarray  # for each group of rows: one for each fine step, then each coarse one
    fine: int
    branches: int  # shares of the rows that have nothing in common after the first stage


def _roots(numerators: np.ndarray, denominator: int) -> np.ndarray:
    """exp(2πi·n/d). Whole quarter turns come off exactly, which keeps the last bit."""
    quarters = (8 * numerators + denominator) // (2 * denominator)
    rest = (4 * numerators - quarters * denominator) / denominator
    return np.exp(0.5j * np.pi * rest) * _QUARTERS[quarters % 4]


@cached
def _split(order: tuple[int, ...], quarters: int) -> tuple[np.ndarray, np.ndarray]:
    """The twiddles that split a polynomial modulo zⁿ − i^quarters, and the roots that it ends at.

    The roots are in units of a quarter turn over n.
    """
    length = math.prod(order)
    moduli, powers = np.array([quarters * length]), []
    for radix in order:
        moduli = moduli[:, None] // radix
        powers.append((moduli * np.arange(1, radix)).ravel())
        moduli = (moduli - np.arange(0, 4 * length, 4 * length // radix)).ravel()
    return _roots(np.concatenate(powers), 4 * length), moduli


def _stages(order: list[int], before: int, along: bool) -> list[FftStage]:
    """`before` twiddles belong to other stages."""
    stages, blocks, span = [], 1, math.prod(order)
    for radix in order:
        span //= radix
        stages.append(FftStage(radix, span, blocks * along, 2 * (before + blocks - 1)))
        blocks *= radix
    return stages


@cached
def tables(rows: int, columns: int, folded: bool, dtype: np.dtype) -> TwiddleTables:
    """For a tile of so many complex rows and columns."""
    across, along, width = radices(rows), radices(columns), lanes_of(dtype)
    groups = rows // width
    first = max(across, key=lambda radix: (groups % 2 == radix % 2, math.gcd(radix, groups)))
    across.insert(0, across.pop(across.index(first)))
    (row_twiddles, moduli), (column_twiddles, _) = _split(tuple(across), 1), _split(tuple(along), 0)
    twiddles = np.concatenate([row_twiddles, column_twiddles]).view(float).astype(dtype)
    stages = [*_stages(across, 0, False), FftStage(TRANSPOSE), *[FftStage(TWIST)] * folded]
    stages += _stages(along, len(row_twiddles), True)
    fine, twists = math.gcd(columns, 1 << columns.bit_length() // 2), twiddles
    if folded:
        steps = np.concatenate([np.arange(fine), np.arange(0, columns, fine)])[:, None]
        roots = _roots(moduli.reshape(groups, 1, width) * steps, 4 * rows * columns)
        twists = aligned_empty(2 * roots.size, dtype)
        parts = twists.reshape(-1, 2, width)
        parts[:, 0], parts[:, 1] = roots.real.reshape(-1, width), roots.imag.reshape(-1, width)
    return TwiddleTables(np.array(stages), twiddles, twists, fine, math.gcd(first, groups))


@cached
def places(shape: tuple[int, ...], columns: int) -> np.ndarray:
    """The part, plane, row and first column of each real row of a tile of this shape."""
    starts = np.indices((*shape[:3], shape[3] // columns), np.int32).reshape(4, -1)
    return np.multiply(starts.T, np.array([1, 1, 1, columns], np.int32), order="C")
