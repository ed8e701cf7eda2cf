"""Entries in any order to CSR, by a counting sort that keeps their order within each row."""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import allocate
from fastconv.core.caching import cached
from fastconv.core.csr_arrays import unchecked_csr
from fastconv.cpu import tuning
from fastconv.cpu.graph.csr import Csr, check_indices, refuse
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
from fastconv.cpu.graph.tasks import SparseClass, even_start, task_count
from fastconv.cpu.products.sparse import BROKEN, Index, Sizes, outside
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import prefetch

LOOKAHEAD = 16
ORDER_SAMPLES, SPREAD_SAMPLES = 64, 8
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
    return _accumulate(job, 0) if reader.parts == 1 else 0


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
    if parts > 1:
        accumulate(workers, *operands)
    entries = indptr.item(-1)
    indices, values = np.empty(entries, index), np.empty(entries, dtype)
    if place(workers, *operands, indices, values):
        refuse(matrix, dtype)
    return Csr(indptr, indices, values, matrix.sources, matrix.name)


class _RowFinding(NamedTuple):
    sizes: Pointer[Sizes]
    rows: Pointer[Index]
    indptr: Pointer[Index]
    tasks: int


@routine
def _find_rows(job: Pointer[_RowFinding], task: int) -> int:
    """Fill in `indptr` for the rows that start among a task's entries, unless the rows fall."""
    sizes, given, indptr, tasks = job[0]
    rows, _, entries = sizes[0]
    first, stop = even_start(entries, 1, tasks, task), even_start(entries, 1, tasks, task + 1)
    if first == stop:
        return 0
    before, later = given[first - 1] if first else -1, given[stop - 1]
    if outside(later, rows) or before < -1:
        return BROKEN
    last = later if stop < entries else rows
    for row in range(before + 1, last + 1):
        indptr[row] = stop
    for entry in range(stop - 1, first - 1, -1):
        row = given[entry]
        if outside(row, later + 1):
            return BROKEN
        if row > before:
            indptr[row] = entry
        later = row
    start = stop
    for row in range(last, before, -1):  # an empty row starts where the next one does
        indptr[row] = start = indptr[row] if indptr[row] < start else start
    return BROKEN if later < before else 0


@cached
def _finding_job(form: SparseClass) -> Job:
    seconds = (form.entries + form.rows) * tuning.GRAPH_ENTRY_SECONDS / 2
    record = _RowFinding(Operand(0), Operand(1), Operand(2), task_count(seconds, form.entries))
    return Job(_find_rows.compile(Index=form.index_dtype), record, record.tasks, seconds)


class _SortedCoo(Csr):
    def check(self) -> None:
        check_indices(self.name, "col", self.indices, self.sources)


def in_place(matrix: Csr | Entries, workers: int | None) -> Csr | Entries:
    """A COO matrix whose rows never fall, as SciPy leaves most, is CSR but for its `indptr`."""
    if isinstance(matrix, Csr) or matrix.format.name != "coo":
        return matrix
    sizes, rows, sources, values = matrix.operands
    sample = rows[:: len(rows) // SPREAD_SAMPLES + 1].tolist()
    if not sample or sample != sorted(sample) or len(rows) >> 8 * rows.itemsize - 1:
        return matrix
    indptr = allocate((matrix.rows + 1,), rows.dtype, SMALLER)
    if _finding_job(matrix.form)(workers, sizes, rows, indptr):
        return matrix
    return _SortedCoo(indptr, sources, values, matrix.sources, matrix.name)


def transposed(matrix: Csr, dtype: np.dtype, workers: int | None) -> Csr:
    """Its rows come out sorted."""
    shape = matrix.sources, matrix.rows
    columns = Entries(
        SparseFormat("csc"), matrix.indptr, matrix.indices, matrix.values, shape, matrix.name
    )
    return by_rows(columns, dtype, workers)


def to_scipy(matrix: Csr) -> Any:
    arrays = matrix.values, matrix.indices, matrix.indptr
    return unchecked_csr(arrays, (matrix.rows, matrix.sources))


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
