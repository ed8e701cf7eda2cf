"""Sums each window of one row from its own samples, in a time that hardly grows with its width.

- A narrow window takes sums of r neighbours, then of r such sums, and so on. The digits of the
  width in base r say how many of each make a window.
- A wide one lies across two blocks as wide as itself, so it takes a suffix sum and a prefix sum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.filters.grid import AxisLayout
from fastconv.cpu.runtime import Pointer, Real, Scratch, inline
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.simd import add, lanes, lanes_of, load_strip, prefetch, store, zero_strip
from fastconv.cpu.simd.scans import neighbour_sums, no_neighbours

STRIP = 4  # vectors
RUN = 512  # a sum of n terms can lose n/2 eps, of the 1000 allowed, so longer ones go in runs


class _RowPass(NamedTuple):
    """One pass: each output adds the entries of `lines` at these offsets from it."""

    first: int  # in `offsets`
    stop: int
    target: int  # in `lines`
    beyond: int  # how many more outputs than the row has columns


class RowSums(NamedTuple):
    lines: Pointer[Real]  # a vector's room, the row, then the sums on the way
    pitch: int
    block: int  # the width, if it takes suffix and prefix sums
    sums: Pointer[_RowPass]
    sum_count: int
    offsets: Pointer[int]


@inline
def row_for(across: RowSums) -> Pointer:
    """Where `sum_across` expects its samples."""
    return across.lines + lanes(across.lines)


def _scanner(direction: int) -> Callable[[Pointer, Pointer, int], None]:
    @inline
    def scan(samples: Pointer, totals: Pointer, count: int) -> None:
        """The totals of at least `count` samples so far, a whole vector at a time."""
        earlier_runs, step = zero_strip(samples, 1), direction * lanes(samples)
        recent = no_neighbours(earlier_runs)
        while count > 0:
            run, vectors = zero_strip(samples, 1), RUN
            while count > 0 and vectors:
                recent = neighbour_sums(load_strip(samples, 1), recent, direction)
                run = add(run, recent[-1])
                store(totals, add(run, earlier_runs))
                samples, totals = samples + step, totals + step
                count, vectors = count - lanes(samples), vectors - 1
            earlier_runs = add(earlier_runs, run)

    return scan


_scan_forwards, _scan_backwards = _scanner(1), _scanner(-1)


@inline
def _scan_blocks(row: Pointer, pitch: int, block: int, columns: int) -> None:
    """Each scan runs over into the next one's place before that is written."""
    suffixes, prefixes, start = row + pitch, row + 2 * pitch, 0
    while start < columns:
        prefixes[start] = 0
        count = pulled_in(block, start, columns) - 1
        _scan_forwards(row + (start + block), prefixes + (start + 1), count)
        start += block
    while start > 0:
        last = start - lanes(row)
        _scan_backwards(row + last, suffixes + last, block)
        start -= block


@inline
def sum_across(across: RowSums, result: Pointer, next_row: Pointer, columns: int) -> None:
    """Fetches `next_row` and `result` meanwhile, since these passes leave the memory idle."""
    strip, row, offsets = STRIP * lanes(result), row_for(across), across.offsets
    if across.block:
        _scan_blocks(row, across.pitch, across.block, columns)
    for number in range(across.sum_count):
        step, ahead, left = across.sums[number], result if number else next_row, 0
        target = row + step.target if number < across.sum_count - 1 else result
        while left < columns + step.beyond:
            at, left = pulled_in(left, strip, columns + step.beyond), left + strip
            prefetch(ahead + at)
            prefetch(ahead + (at + strip // 2))
            total = load_strip(row + (at + offsets[step.first]), STRIP)
            for term in range(step.first + 1, step.stop):
                total = add(total, load_strip(row + (at + offsets[term]), STRIP))
            store(target + at, total)


def _digits(width: int, radix: int) -> list[int]:
    """Lowest first. The last may pass the radix, where another pass would not pay."""
    return [width] if width < 2 * radix + 2 else [width % radix, *_digits(width // radix, radix)]


def _radix_fmas(width: int, radix: int) -> float:
    digits = _digits(width, radix)
    loads = sum(digits) + radix * (len(digits) - 1)
    return (
        tuning.MOVING_SUM_LOAD_FMAS * loads + tuning.MOVING_SUM_STORE_FMAS * len(digits)
        if width > 1
        else 0
    )


@cached
def _best_way(width: int, depth: int, dtype: np.dtype) -> tuple[float, int]:
    """Its time in FMAs, and the radix or 0 for blocks."""
    ways = [(_radix_fmas(width, radix), radix) for radix in range(3, 9)]
    vectors = width / lanes_of(dtype)
    if depth == 1 and 1 < vectors <= RUN**2:
        ways.append((tuning.MOVING_SUM_SCAN_FMAS + tuning.MOVING_SUM_BLOCK_FMAS / vectors, 0))
    return min(ways)


def fmas(width: int, depth: int, dtype: np.dtype) -> float:
    return _best_way(width, depth, dtype)[0]


def _passes(width: int, depth: int, radix: int, pitch: int) -> list[list[int]]:
    """The offsets that each pass adds. Line number `level` holds sums of radix**level samples."""
    passes, layout, covered = [], [], 0
    for level, digit in enumerate(_digits(width, radix)):
        span, line = radix**level, level * pitch
        layout += [line + (covered + term * span) * depth for term in range(digit)]
        covered += digit * span
        passes.append([line + term * span * depth for term in range(radix)])
    return [*passes[:-1], layout]


def make_across(columns: AxisLayout, dtype: np.dtype) -> RowSums:
    width, depth = columns.strided.axis.taps, columns.pitch
    pitch = row_pitch((columns.box + width) * depth + 2 * lanes_of(dtype), dtype.itemsize)
    radix = _best_way(width, depth, dtype)[1]
    passes = _passes(width, depth, radix, pitch) if radix else [[pitch, 2 * pitch]]
    sums: list[_RowPass] = []
    offsets: list[int] = []
    for level, terms in enumerate(passes, 1):
        beyond = 0 if level == len(passes) else (width - radix**level) * depth
        sums.append(_RowPass(len(offsets), len(offsets) + len(terms), level * pitch, beyond))
        offsets += terms
    return RowSums(
        lines=Scratch(dtype, (len(passes) if radix else 3) * pitch),
        pitch=pitch,
        block=0 if radix else width,
        sums=np.array(sums, np.int64),
        sum_count=len(sums) if width > 1 else 0,
        offsets=np.array(offsets, np.int64),
    )
