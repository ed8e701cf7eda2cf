"""Entries in any order to CSR, by a counting sort that keeps their order within each row."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastconv.core.arrays import allocate
from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.graph.csr import Csr, refuse
from fastconv.cpu.graph.other_formats import (
    UNREADABLE,
    Entries,
    EntryReader,
    SparseFormat,
    index_dtype,
    items_of,
    list_entries,
    make_reader,
)
from fastconv.cpu.graph.tasks import SparseClass
from fastconv.cpu.products.sparse import BROKEN, Index, outside
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import prefetch

LOOKAHEAD = 16
ORDER_SAMPLES = 64
SMALLER = "take fewer nodes at a time"


class _RowCounting(NamedTuple):
    reader: Pointer[EntryReader]
    cursors: Pointer[Index]  # (parts, rows): how many entries each has, and then where they go
    indptr: Pointer[Index]


class _EntryPlacing(NamedTuple):
    counting: _RowCounting
    indices: Pointer[Index]
    values: Pointer[Real]


@routine
def _count(job: Pointer[_RowCounting], part: int) -> int:
    reader = job[0].reader[0]
    rows, (first, stop) = reader.sizes[0].rows, items_of(reader, part)
    counts = job[0].cursors + part * rows
    for row in range(rows):
        counts[row] = 0
    for item in range(first, stop, reader.items_a_list):
        count = list_entries(job[0].reader, item, stop)
        if count == UNREADABLE:
            return BROKEN
        for i in range(count):
            counts[reader.rows[i]] += 1
    return 0


@routine
def _accumulate(job: Pointer[_RowCounting], _: int) -> int:
    reader, cursors, indptr = job[0]
    rows, parts, total = reader[0].sizes[0].rows, reader[0].parts, 0
    for row in range(rows):
        indptr[row] = total
        for part in range(parts):
            at = part * rows + row
            cursors[at], total = total, total + cursors[at]
    indptr[rows] = total
    return 0


@routine
def _place(job: Pointer[_EntryPlacing], part: int) -> int:
    counting, indices, values = job[0]
    reader = counting.reader[0]
    rows, (first, stop) = reader.sizes[0].rows, items_of(reader, part)
    cursors, entries, places = counting.cursors + part * rows, counting.indptr[rows], reader.rows
    for item in range(first, stop, reader.items_a_list):
        count = list_entries(counting.reader, item, stop)
        if count == UNREADABLE:
            return BROKEN
        for i in range(count):
            cursor = cursors + places[i]
            place = cursor[0]
            places[i], cursor[0] = place, place + 1
        for i in range(count):
            place, soon = places[i], places[i + LOOKAHEAD if i + LOOKAHEAD < count else i]
            if outside(place, entries):
                return BROKEN
            prefetch(indices + soon)
            prefetch(values + soon)
            indices[place], values[place] = reader.sources[i], reader.values[i]
    return 0


@cached
def _jobs(
    format: SparseFormat, form: SparseClass, dtype: np.dtype
) -> tuple[Job, Job, Job, int, np.dtype]:
    reader, index = make_reader(format, form, dtype), index_dtype(format, form)
    counting = _RowCounting(reader, Operand(4), Operand(5))
    placing = _EntryPlacing(counting, Operand(6), Operand(7))
    entries, dtypes = form.entries * format.item_entries, {"Index": index, "Real": dtype}
    return (
        Job(_count.compile(**dtypes), counting, reader.parts, entries * tuning.GRAPH_ENTRY_SECONDS),
        Job(_accumulate.compile(**dtypes), counting, 1, 0),
        Job(_place.compile(**dtypes), placing, reader.parts, entries * tuning.GRAPH_FETCH_SECONDS),
        reader.parts,
        index,
    )


def by_rows(matrix: Csr | Entries, dtype: np.dtype, workers: int | None) -> Csr:
    """The same matrix as CSR, with values of `dtype` if it has to be built. Repeats stay apart."""
    if isinstance(matrix, Csr):
        return matrix
    count, accumulate, place, parts, index = _jobs(matrix.format, matrix.form, dtype)
    indptr = allocate((matrix.rows + 1,), index, SMALLER)
    operands = *matrix.operands, allocate((parts, matrix.rows), index, SMALLER), indptr
    if count(workers, *operands):
        refuse(matrix, dtype)
    accumulate(workers, *operands)
    entries = indptr.item(-1)
    indices, values = np.empty(entries, index), np.empty(entries, dtype)
    if place(workers, *operands, indices, values):
        refuse(matrix, dtype)
    return Csr(indptr, indices, values, matrix.sources, matrix.name)


def transposed(matrix: Csr, dtype: np.dtype, workers: int | None) -> Csr:
    """Its rows come out sorted."""
    shape = matrix.sources, matrix.rows
    columns = Entries(
        SparseFormat("csc"), matrix.indptr, matrix.indices, matrix.values, shape, matrix.name
    )
    return by_rows(columns, dtype, workers)


def to_scipy(matrix: Csr) -> Any:
    arrays = matrix.values, matrix.indices, matrix.indptr
    return scipy.sparse.csr_array(arrays, (matrix.rows, matrix.sources))


def _seems_ordered(matrix: Entries) -> bool:
    """Whether the first entries come by rows or by sources, as in most stored edge lists."""
    starts = (indices[:ORDER_SAMPLES].tolist() for indices in matrix.operands[1:3])
    return matrix.format.name == "coo" and any(start == sorted(start) for start in starts)


def canonical(matrix: Entries, dtype: np.dtype, workers: int | None) -> Any:
    """A list of entries as a SciPy matrix with sorted rows, and with its repeats added."""
    if _seems_ordered(matrix):  # SciPy sorts the rows if they turn out not to be
        result = to_scipy(by_rows(matrix, dtype, workers))
    else:
        _, rows, sources, values = matrix.operands
        shape = matrix.sources, matrix.rows
        turned = Entries(matrix.format, sources, rows, values, shape, matrix.name)
        result = to_scipy(transposed(by_rows(turned, dtype, workers), dtype, workers))
        result.has_sorted_indices = True
    result.sum_duplicates()
    return result
