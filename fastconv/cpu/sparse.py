"""The one sparse product: rows of a CSR matrix times a dense one, vectorised along its columns.

sums[i, c] = Σ values[e]·dense[indices[e], c], over the entries e of row i. A row's sums stay in
registers while its entries go by, so each entry costs one load and one FMA a vector. Rows share
nothing, and each adds its entries in their stored order, so any split of them gives the same bits.
"""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastconv.cpu.host import CACHE_LINE, VECTORS
from fastconv.cpu.native import Pointer, Real, Routine, inline, routine
from fastconv.cpu.native.pointer import WORD, Intrinsic, PointerType, emit_access, emit_advance
from fastconv.cpu.simd import (
    add,
    emit_prefetch,
    emit_splat,
    lanes,
    lanes_of,
    muladd,
    prefetch,
    zero_tile,
)

Index = Annotated[Any, "Index"]
Value = Annotated[Any, "Value"]
VECTORS_A_PASS = 8  # independent sums, enough to hide the latency of the FMAs
RUN_TERMS = 256  # longer rows are added in runs, each of which makes up for the last one's rounding
LINES_AHEAD = 128  # to prefetch: several times what a core can have in flight
BROKEN = 1  # the status for an `indptr` or an index that is out of range


class Pattern(NamedTuple):
    """Where the entries of a CSR matrix lie. They may be unsorted, repeated, or even broken."""

    indptr: Pointer[Index]
    indices: Pointer[Index]
    entries: int  # the length of `indices`
    sources: int  # every index must be below this


@inline
def outside(index: int, count: int) -> Any:
    return np.uint64(index) >= np.uint64(count)


@inline
def is_broken(first: int, stop: int, entries: int) -> Any:
    """Whether two neighbours in `indptr` fail to mark out a run of the entries."""
    return outside(stop, entries + 1) or outside(first, stop + 1)


def _places(builder: ir.IRBuilder, tile: ir.ArrayType, args: Any) -> Iterator[list[ir.Value]]:
    """The addresses of each strip's vectors, given (pointer, strip pitch, last vector's offset)."""
    start, pitch, last = args
    vector = tile.element.element
    size = WORD(VECTORS.bytes // vector.count)
    offsets = [*(WORD(i * vector.count) for i in range(tile.element.count - 1)), last]
    for i in range(tile.count):
        strip = emit_advance(builder, start, builder.mul(builder.mul(pitch, size), WORD(i)))
        places = (emit_advance(builder, strip, builder.mul(at, size)) for at in offsets)
        yield [emit_access(builder, place, vector, VECTORS.bytes) for place in places]


@intrinsic
def _load(_: Any, start: PointerType, pitch: Any, last: Any, like: Any) -> Intrinsic:
    """A tile whose strips are `pitch` apart. Each one's last vector is at `last`: no tail loop."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        strips = [
            cgutils.pack_array(builder, [builder.load(place, align=1) for place in places])
            for places in _places(builder, args[3].type, args[:3])
        ]
        return cgutils.pack_array(builder, strips)

    return like(start, types.int64, types.int64, like), emit


@intrinsic
def _store(_: Any, start: PointerType, pitch: Any, last: Any, tile: Any) -> Intrinsic:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        for i, places in enumerate(_places(builder, args[3].type, args[:3])):
            for j, place in enumerate(places):
                builder.store(builder.extract_value(args[3], [i, j]), place, align=1)

    return types.none(start, types.int64, types.int64, tile), emit


@intrinsic
def _weights(_: Any, values: PointerType, like: Any) -> Intrinsic:
    """A tile that has values[i], cast, in every lane of strip i."""
    vector = like.dtype.dtype

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind, size, strips = context.get_value_type(values.element), values.itemsize(context), []
        for i in range(like.count):
            place = emit_access(builder, emit_advance(builder, args[0], WORD(i * size)), kind, size)
            value = builder.load(place, align=1)
            cast = context.cast(builder, value, values.element, vector.element)
            strip = [emit_splat(builder, cast, vector.lanes)] * like.dtype.count
            strips.append(cgutils.pack_array(builder, strip))
        return cgutils.pack_array(builder, strips)

    return like(values, like), emit


@intrinsic
def _prefetch(_: Any, start: PointerType, like: Any) -> Intrinsic:
    """Ask for as many bytes as a tile holds."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        for offset in range(0, like.count * like.dtype.count * VECTORS.bytes, CACHE_LINE):
            emit_prefetch(builder, emit_advance(builder, args[0], WORD(offset)))

    return types.none(start, like), emit


@functools.cache
def _product(heads: int, vectors: int, prefetches: bool) -> Routine:
    lookahead = LINES_AHEAD // (heads * vectors * VECTORS.bytes // CACHE_LINE + 1)

    @inline
    def add_run(
        run: Any, matrix: Pattern, values: Any, dense: Any, columns: Any, entry: int, end: int
    ) -> Any:
        """The sums with these entries added, and whether an index was out of range."""
        (weights, step), (source, pitch), (apart, last, reach) = values, dense, columns
        weights += entry * step
        ahead = matrix.indices + (lookahead if end + lookahead <= matrix.entries else 0)
        while entry < end:
            index = matrix.indices[entry]
            if outside(index, matrix.sources):
                return run, True
            if prefetches:
                coming = source + ahead[entry] * pitch
                _prefetch(coming, run)
                prefetch(coming + reach)  # NumPy's rows straddle cache lines
            samples = _load(source + index * pitch, apart, last, run)
            run = muladd(samples, _weights(weights, run), run)
            entry, weights = entry + 1, weights + step
        return run, False

    @routine
    def multiply_rows(
        matrix: Pointer[Pattern],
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
        pattern, weights = matrix[0], (values, values_pitch)
        zeros, size = zero_tile(dense, heads, vectors), lanes(dense)
        width = columns if columns < vectors * size else vectors * size
        last = width - size if vectors > 1 else 0
        shape = columns, last, (heads - 1) * columns + width - 1
        simple = RUN_TERMS if width == columns else -1  # the longest row of one run in one pass
        for row in range(first_row, stop_row):
            first, stop = pattern.indptr[row], pattern.indptr[row + 1]
            if is_broken(first, stop, pattern.entries):
                return BROKEN
            if stop - first <= simple:  # narrow rows would spend half their time in the loops below
                run, broken = add_run(
                    zeros, pattern, weights, (dense, dense_pitch), shape, first, stop
                )
                if broken:
                    return BROKEN
                _store(sums, columns, last, run)
                sums += sums_pitch
                continue
            column = 0
            while True:
                source, target, run, start = (
                    (dense + column, dense_pitch),
                    sums + column,
                    zeros,
                    first,
                )
                while True:
                    end = stop if stop - start < RUN_TERMS else start + RUN_TERMS
                    run, broken = add_run(run, pattern, weights, source, shape, start, end)
                    if broken:
                        return BROKEN
                    if start == first:
                        _store(target, columns, last, run)
                        run = zeros
                    else:  # Kahan's sum: what this addition loses starts the next run
                        before = _load(target, columns, last, zeros)
                        total = add(before, run)
                        _store(target, columns, last, total)
                        run = muladd(muladd(before, -1, total), -1, run)
                    if end == stop:
                        break
                    start = end
                if column + width == columns:
                    break
                column = column + width if column + 2 * width < columns else columns - width
            sums += sums_pitch
        return 0

    return multiply_rows


def row_product(
    columns: int, dtype: Any, index: Any, value: Any = None, heads: int = 1, far: bool = False
) -> int:
    """The address of a loop for this many columns or more, which returns 0 or BROKEN:

        call(address, pattern, values, values_pitch, dense, dense_pitch, sums, sums_pitch,
             first_row, stop_row, columns)

    `pattern` points at a `Pattern` of `index` integers, and `sums` at the sums of `first_row`.
    Entry e weighs values[e·values_pitch], of dtype `value`. Several `heads` are blocks of
    `columns` side by side, and head h takes the h-th value from there. A head narrower than a
    vector is read and written as a whole one, from left to right, so leave room after it.
    Say `far` if the rows of `dense` lie scattered outside the caches: they are then prefetched.
    """
    vectors = -(-columns // lanes_of(dtype))
    passes = -(-vectors // VECTORS_A_PASS)
    loop = _product(heads, -(-vectors // passes), far)
    real, value = np.dtype(dtype), np.dtype(dtype if value is None else value)
    return loop.compile(Real=real, Index=np.dtype(index), Value=value)
