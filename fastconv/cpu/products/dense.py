"""The one dense product: Y[i, j] = bias[j] + Σ X[i, k]·W[k, j].

W is packed in panels of `panel_widths`, one after another, each row by row with any bias first. A
register tile holds some rows of one panel's outputs, and adds a row of the panel times one
broadcast sample for each of its rows. X is never packed: a table says where each row starts and a
list of runs which samples it holds, so a row can be a convolution's window. Each output adds its
terms in the same order wherever it lies.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.runtime import (
    Address,
    Pointer,
    Real,
    Routine,
    Scratch,
    advance,
    call,
    routine,
)
from fastconv.cpu.runtime.host import CACHE_LINE, VECTORS
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import add, lanes, lanes_of, load_strip, prefetch, zero_tile
from fastconv.cpu.simd.masked import (
    add_products,
    load_each,
    row_pointers,
    store_each,
    store_each_ragged,
)

# The sums, a row of the panel and a sample fill the registers: 12 + 2 + 1 of 16, or 24 + 4 + 1.
ROWS, FEWER_ROWS, NARROW_ROWS = 6, 4, 8
STRIP = 2 if VECTORS.registers == 16 else 4


class PartialSums(NamedTuple):
    """The partial sums that keep long rows accurate."""

    terms: int  # in a block, whose part of a panel stays in the first cache while the tiles pass
    blocks: int  # that are summed apart again; a power of two


USUAL_SUMS = PartialSums(384, 512)


class DenseRun(NamedTuple):
    """Samples that lie side by side, counted from the start of a row."""

    start: int
    length: int


class DenseBlock(NamedTuple):
    first_run: int
    stop_run: int
    terms: int


class Product(NamedTuple):
    """The shape of a product, for `multiply`. Build it with `describe` or `describe_matrices`."""

    source_rows: Pointer[int]
    target_rows: Pointer[int]
    runs: Pointer[DenseRun]
    blocks: Pointer[DenseBlock]
    block_count: int
    carry_blocks: int
    biased: int
    adds: int  # to what the target holds, for a product of one block
    prefetch_step: int  # bytes, for every two terms
    tiles: Address["_add_block"]
    short_tiles: Address["_add_block"]
    narrow_tiles: Address["_add_block"]  # for a last panel of fewer vectors
    spare_rows: Pointer[int]
    spare: Pointer[Real]  # a panel of outputs that does not fit the target, then one of carries


def _add_block(
    product: Pointer[Product],
    number: int,
    source: Pointer[Real],
    panel: Pointer[Real],
    target: Pointer[Real],
    target_rows: Pointer[int],
    first: int,
    stop: int,
    columns: int,
) -> None:
    """Add one block of a panel to rows first to stop. A last tile repeats its last row.

    Only a product of one block may have fewer `columns` than the panel.
    """


def _tile_loop(height: int, vectors: int) -> Routine:
    @routine
    def sweep(
        product: Pointer[Product],
        number: int,
        source: Pointer[Real],
        panel: Pointer[Real],
        target: Pointer[Real],
        target_rows: Pointer[int],
        first: int,
        stop: int,
        columns: int,
    ) -> int:
        source_rows, runs = product[0].source_rows, product[0].runs
        block, width = product[0].blocks[number], vectors * lanes(source)
        step = product[0].prefetch_step  # between them, the tiles fetch the block that follows
        ahead = advance(panel + block.terms * width, first // height * (block.terms >> 1) * step)
        for row in range(first, stop, height):
            samples = row_pointers(source, source_rows, row, stop - 1, height)
            tile, weights = zero_tile(source, height, vectors), panel
            for run in range(block.first_run, block.stop_run):
                k, end = runs[run].start, runs[run].start + runs[run].length
                while k < end - 1:
                    prefetch(ahead)
                    tile = add_products(tile, samples, k, weights)
                    tile = add_products(tile, samples, k + 1, weights + width)
                    k, weights, ahead = k + 2, weights + 2 * width, advance(ahead, step)
                if k < end:
                    tile = add_products(tile, samples, k, weights)
                    weights += width
            sums = row_pointers(target, target_rows, row, stop - 1, height)
            if number & (product[0].carry_blocks - 1) or product[0].adds:
                tile = add(tile, load_each(sums, tile))
            elif product[0].biased and not number:
                tile = add(tile, load_strip(panel - width, vectors))
            if columns < width:
                store_each_ragged(sums, tile, columns - width + lanes(source))
            else:
                store_each(sums, tile)
        return 0

    return sweep


_TILE_LOOPS = _tile_loop(ROWS, STRIP), _tile_loop(FEWER_ROWS, STRIP)
_NARROW_LOOPS = {vectors: _tile_loop(NARROW_ROWS, vectors) for vectors in range(1, STRIP)}


@routine
def multiply(
    product: Pointer[Product],
    source: Pointer[Real],
    packed: Pointer[Real],
    target: Pointer[Real],
    rows: int,
    columns: int,
) -> int:
    """Write `rows` × `columns` outputs, and nothing beside them."""
    p, pitch = product[0], STRIP * lanes(source)
    tall = rows - (-rows % ROWS >> 1) * FEWER_ROWS  # the rest is a whole number of short tiles
    tall = -(-tall // ROWS) * ROWS if tall > 0 else 0
    tall = tall if tall < rows else rows
    carries, left = p.spare + rows * pitch, 0
    while left < columns:
        kept = clamp(columns - left, 1, pitch)
        width = (kept + lanes(source) - 1) & -lanes(source)
        direct = p.block_count <= (p.carry_blocks if kept == width else 1)
        stored = kept if direct else width
        sums, table = (target + left, p.target_rows) if direct else (p.spare, p.spare_rows)
        packed += p.biased * width
        for number in range(p.block_count):
            if tall and width == pitch:
                call(p.tiles, product, number, source, packed, sums, table, 0, tall, stored)
            rest, first = (p.short_tiles, tall) if width == pitch else (p.narrow_tiles, 0)
            if first < rows:
                call(rest, product, number, source, packed, sums, table, first, rows, stored)
            packed += p.blocks[number].terms * width
            last = number == p.block_count - 1
            if not direct and (last or not (number + 1) & (p.carry_blocks - 1)):
                for row in range(rows):
                    at = row * pitch
                    into = target + (p.target_rows[row] + left) if last else carries + at
                    for j in range(kept):
                        value = sums[at + j]
                        into[j] = value + carries[at + j] if number >= p.carry_blocks else value
        left += width
    return 0


def cut_rows(
    starts: Sequence[int], length: int, sums: PartialSums = USUAL_SUMS
) -> tuple[list[DenseRun], list[DenseBlock]]:
    """For rows that hold `length` samples from each of `starts` on. Each gives as many runs."""
    pieces = max(1, -(-length // sums.terms))
    cuts = list(itertools.pairwise(length * piece // pieces for piece in range(pieces + 1)))
    runs = [DenseRun(start + first, stop - first) for start in starts for first, stop in cuts]
    count = -(-len(runs) // (sums.terms // max(1, -(-length // pieces))))
    ends = itertools.pairwise(len(runs) * block // count for block in range(count + 1))
    return runs, [DenseBlock(a, b, sum(run.length for run in runs[a:b])) for a, b in ends]


def describe(
    dtype: np.dtype,
    columns: int,
    runs: Any,
    blocks: list[DenseBlock],
    source_rows: Any,
    target_rows: Any,
    most_rows: int,
    biased: bool = False,
    sums: PartialSums = USUAL_SUMS,
) -> Product:
    """For so many `columns`, or a run of their panels. The runs and tables may be `Scratch`."""
    pitch, (wide, rest) = STRIP * lanes_of(dtype), divmod(-(-columns // lanes_of(dtype)), STRIP)
    tiles, short_tiles = (wide and loop.compile(Real=dtype) for loop in _TILE_LOOPS)
    return Product(
        source_rows=source_rows,
        target_rows=target_rows,
        runs=np.array(runs, np.int64) if isinstance(runs, list) else runs,
        blocks=np.array(blocks, np.int64),
        block_count=len(blocks),
        carry_blocks=sums.blocks,
        biased=biased,
        adds=False,
        prefetch_step=min(CACHE_LINE, -(-2 * STRIP * VECTORS.bytes // -(-most_rows // ROWS))),
        tiles=tiles,
        short_tiles=short_tiles,
        narrow_tiles=rest and _NARROW_LOOPS[rest].compile(Real=dtype),
        spare_rows=np.arange(most_rows) * pitch,
        spare=Scratch(dtype, 2 * most_rows * pitch),
    )


def describe_matrices(
    dtype: np.dtype, shape: tuple[int, int], source_pitch: int, target_pitch: int, most_rows: int
) -> Product:
    """A product of up to `most_rows` rows with a W of this shape. Pitches count elements."""
    (depth, columns), rows = shape, np.arange(most_rows)
    tables = rows * source_pitch, rows * target_pitch
    return describe(dtype, columns, *cut_rows([0], depth), *tables, most_rows)


def padded_columns(columns: int, dtype: np.dtype) -> int:
    return -(-columns // lanes_of(dtype)) * lanes_of(dtype)


def panel_widths(columns: int, dtype: np.dtype) -> list[int]:
    narrow = lanes_of(dtype)
    wide, rest = divmod(-(-columns // narrow), STRIP)
    return [STRIP * narrow] * wide + [rest * narrow] * (rest > 0)
