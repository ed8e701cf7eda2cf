"""The one sparse product: rows of a CSR matrix times a dense one, vectorised along its columns.

sums[i, c] = Σ values[e]·dense[indices[e], c], over the entries e of row i. A row's sums stay in
registers while its entries go by, so each entry costs one load and one FMA a vector. Rows share
nothing, and each adds its entries in a fixed order, so any split of them gives the same bits.
"""

import functools
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.cpu.runtime import Pointer, Real, Routine, element, inline, routine
from fastconv.cpu.runtime.host import CACHE_LINE, VECTORS
from fastconv.cpu.simd import add, lanes, lanes_of, muladd, prefetch, zero_tile
from fastconv.cpu.simd.rows import load_row, prefetch_row, splat_each, store_row

Index = Annotated[Any, "Index"]
Value = Annotated[Any, "Value"]
VECTORS_A_PASS = 8  # independent sums, enough to hide the latency of the FMAs
BLOCK_TERMS = 256  # of a partial sum, which makes up for the rounding of the one before
PAIRED_TERMS = 24  # a longer row of one or two vectors would wait for each FMA, so it has two sums
LINES_AHEAD = 128  # to prefetch: several times what a core can have in flight
BROKEN = 1  # the status for an `indptr` or an index that is out of range


class Sizes(NamedTuple):
    rows: int
    sources: int  # every index must be below this
    entries: int  # the length of `indices`


class Pattern(NamedTuple):
    """Where the entries of a CSR matrix lie. They may be unsorted, repeated, or even broken."""

    sizes: Pointer[Sizes]
    indptr: Pointer[Index]
    indices: Pointer[Index]


@inline
def outside(index: int, count: int) -> Any:
    return np.uint64(index) >= np.uint64(count)


@inline
def is_broken(first: int, stop: int, entries: int) -> Any:
    """Whether two neighbours in `indptr` fail to mark out a run of the entries."""
    return outside(stop, entries + 1) or outside(first, stop + 1)


@inline
def add_block(total: Any, block: Any) -> tuple[Any, Any]:
    """Kahan's sum: the new total, and what it lost, which starts the next block."""
    after = add(total, block)
    return after, muladd(muladd(total, -1, after), -1, block)


def sparse_rows(
    pattern: Pointer[Any],
    values: Pointer[Any],
    values_pitch: int,
    dense: Pointer[Real],
    dense_pitch: int,
    sums: Pointer[Real],
    sums_pitch: int,
    first_row: int,
    stop_row: int,
    columns: int,
) -> int:
    """The arguments of a `row_product`, for `Address[sparse_rows]`. It returns 0 or BROKEN.

    `pattern` points at a `Pattern`, and `sums` at the sums of `first_row`. Entry e weighs
    values[e·values_pitch].
    """
    raise NotImplementedError


@functools.cache
def _product(heads: int, vectors: int, filled: int, prefetches: bool) -> Routine:
    lookahead = LINES_AHEAD // (heads * vectors * VECTORS.bytes // CACHE_LINE + 1)
    paired = heads * vectors <= 2
    short = PAIRED_TERMS if paired else BLOCK_TERMS

    @inline
    def add_term(
        block: Any, weight: Pointer, dense: Any, columns: Any, index: int, soon: int
    ) -> Any:
        (source, pitch), (apart, last, reach) = dense, columns
        if prefetches:
            prefetch_row(source + soon * pitch, block)
            prefetch(source + (soon * pitch + reach))  # NumPy's rows straddle cache lines
        samples = load_row(source + index * pitch, apart, last, filled, block)
        return muladd(samples, splat_each(weight, block), block)

    @inline
    def add_terms(
        block: Any, matrix: Any, dense: Any, columns: Any, entry: int, end: int, pairs: bool
    ) -> Any:
        """The sums with these entries added, and whether an index was out of range."""
        sizes, indices, weights, step = matrix
        weights += entry * step
        ahead = indices + (lookahead if end + lookahead <= sizes.entries else 0)
        if paired and pairs:
            odd = zero_tile(dense[0], heads, vectors)
            while entry + 1 < end:
                one, two = indices[entry], indices[entry + 1]
                if outside(one, sizes.sources) or outside(two, sizes.sources):
                    return block, True
                block = add_term(block, weights, dense, columns, one, ahead[entry])
                odd = add_term(odd, weights + step, dense, columns, two, ahead[entry + 1])
                entry, weights = entry + 2, weights + 2 * step
            block = add(block, odd)
        while entry < end:
            index = indices[entry]
            if outside(index, sizes.sources):
                return block, True
            block = add_term(block, weights, dense, columns, index, ahead[entry])
            entry, weights = entry + 1, weights + step
        return block, False

    @routine
    def multiply_rows(
        pattern: Pointer[Pattern],
        values: Pointer[Value],
        values_pitch: int,
        dense: Pointer[Real],
        dense_pitch: int,
        sums: Pointer[Real],
        sums_pitch: int,
        first_row: int,
        stop_row: int,
        columns: int,
    ) -> int:
        sizes, indptr = pattern[0].sizes[0], pattern[0].indptr
        matrix = sizes, pattern[0].indices, values, values_pitch
        zeros, size = zero_tile(dense, heads, vectors), lanes(dense)
        width = columns if columns < vectors * size else vectors * size
        last = width - size if vectors > 1 else 0
        shape = columns, last, (heads - 1) * columns + width - 1
        simple = short if width == columns else -1  # the longest row of one sum in one pass
        for row in range(first_row, stop_row):
            first, stop = indptr[row], indptr[row + 1]
            if is_broken(first, stop, sizes.entries):
                return BROKEN
            if stop - first <= simple:  # narrow rows would spend half their time in the loops below
                whole = dense, dense_pitch
                block, broken = add_terms(zeros, matrix, whole, shape, first, stop, False)
                if broken:
                    return BROKEN
                store_row(sums, columns, last, filled, block)
                sums += sums_pitch
                continue
            column = 0
            while True:
                source, target = (dense + column, dense_pitch), sums + column
                block, start = zeros, first
                while True:
                    end = stop if stop - start < BLOCK_TERMS else start + BLOCK_TERMS
                    total, broken = add_terms(block, matrix, source, shape, start, end, True)
                    if broken:
                        return BROKEN
                    if start > first:
                        total, block = add_block(
                            load_row(target, columns, last, filled, block), total
                        )
                    store_row(target, columns, last, filled, total)
                    if end == stop:
                        break
                    start = end
                if column + width == columns:
                    break
                column = column + width if column + 2 * width < columns else columns - width
            sums += sums_pitch
        return 0

    return multiply_rows


@functools.cache
def _column_product(prefetches: bool) -> Routine:
    """For one column. Scalar sums wait for an addition, which takes half as long as an FMA."""

    @inline
    def term(operands: Any, entry: int, index: int, ahead: Pointer) -> Any:
        values, step, dense, pitch = operands
        if prefetches:
            prefetch(dense + ahead[entry] * pitch)
        return dense[index * pitch] * element(dense, values[entry * step])

    @inline
    def add_rows(pattern: Pattern, operands: Any, sums: Pointer, pitch: int, rows: Any) -> int:
        sizes, indptr, indices = pattern
        (_, sources, entries), zero = sizes[0], element(sums, 0)
        entry = indptr[rows[0]] + 0  # in 64 bits
        for row in range(rows[0], rows[1]):
            stop, total, block = indptr[row + 1], zero, zero
            if is_broken(entry, stop, entries):
                return BROKEN
            ahead = indices + (LINES_AHEAD if stop + LINES_AHEAD <= entries else 0)
            while stop - entry > PAIRED_TERMS:
                end, odd = stop - 1 if stop - entry < BLOCK_TERMS else entry + BLOCK_TERMS, zero
                while entry < end:
                    one, two = indices[entry], indices[entry + 1]
                    if outside(one, sources) or outside(two, sources):
                        return BROKEN
                    block += term(operands, entry, one, ahead)
                    odd += term(operands, entry + 1, two, ahead)
                    entry += 2
                after = total + (block + odd)
                lost = total - after + (block + odd)  # Kahan's, as in `add_block`
                total, block = after, lost if lost - lost == 0 else zero
            while entry < stop:
                index = indices[entry]
                if outside(index, sources):
                    return BROKEN
                block += term(operands, entry, index, ahead)
                entry += 1
            sums[0] = total + block
            sums += pitch
        return 0

    @routine
    def multiply_column(
        pattern: Pointer[Pattern],
        values: Pointer[Value],
        values_pitch: int,
        dense: Pointer[Real],
        dense_pitch: int,
        sums: Pointer[Real],
        sums_pitch: int,
        first_row: int,
        stop_row: int,
        columns: int,
    ) -> int:
        rows = first_row, stop_row
        if values_pitch == dense_pitch == 1:  # as constants, they save two multiplications an entry
            return add_rows(pattern[0], (values, 1, dense, 1), sums, sums_pitch, rows)
        operands = values, values_pitch, dense, dense_pitch
        return add_rows(pattern[0], operands, sums, sums_pitch, rows)

    return multiply_column


def row_product(
    columns: int, dtype: Any, index: Any, value: Any = None, heads: int = 1, far: bool = False
) -> int:
    """The address of `sparse_rows` for this many columns, `index` integers and `value` weights.

    Several `heads` lie side by side, `columns` each, and head h takes an entry's h-th value.
    A loop for a vector's width or more serves wider rows too.
    Say `far` if the rows of `dense` lie scattered outside the caches: they are then prefetched.
    """
    size = lanes_of(dtype)
    vectors = -(-columns // size)
    passes = -(-vectors // VECTORS_A_PASS)
    if columns == heads == 1:
        loop = _column_product(far)
    else:
        loop = _product(heads, -(-vectors // passes), min(columns, size), far)
    real, value = np.dtype(dtype), np.dtype(dtype if value is None else value)
    return loop.compile(Real=real, Index=np.dtype(index), Value=value)
