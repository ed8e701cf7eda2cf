"""Self-loops and symmetric normalisation, in two passes over the rows.

The survey checks the structure, sums each row, and finds where a missing loop belongs. The copy
then knows where every task's entries go, and writes them with their loops, scaled.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT32, FLOAT64, INT64
from fastconv.cpu.graph.csr import Csr, refuse
from fastconv.cpu.graph.tasks import TOO_NARROW, Form, Split, first_row, split_rows
from fastconv.cpu.graph.to_csr import to_scipy, transposed
from fastconv.cpu.products.sparse import BROKEN, Index, Value, is_broken, outside
from fastconv.cpu.runtime import Operand, Pointer, Real, Routine, itemsize, routine
from fastconv.cpu.runtime.float_state import left_range, watch_range
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import prefetch

NEGATIVE, UNSORTED = 2, 4  # statuses beside BROKEN
NO_LOOP = -1
ENTRY_SECONDS, ROW_WEIGHT = 1e-9, 6
LOOKAHEAD = 32


class _Survey(NamedTuple):
    split: Split
    values: Pointer[Value]
    scales: Pointer[float]  # degree^-1/2, or the degree itself if that is negative
    places: Pointer[Index]  # how many of a row's entries come before its new loop, or NO_LOOP
    added: Pointer[int]  # the loops of each task; for the copy, those of the tasks before it
    self_loops: int


class _Copy(NamedTuple):
    survey: _Survey
    indptr: Pointer[Index]
    indices: Pointer[Index]
    values: Pointer[Real]


def _passes(weighted: bool) -> tuple[Routine, Routine]:
    @routine
    def survey(job: Pointer[_Survey], task: int) -> int:
        split, values, scales, places, added, self_loops = job[0]
        sizes, indptr, indices = split.pattern[0]
        _, sources, entries = sizes[0]
        status = loops = 0
        for row in range(first_row(split, task), first_row(split, task + 1)):
            first, stop = indptr[row], indptr[row + 1]
            if is_broken(first, stop, entries):
                return BROKEN
            degree = lost = own = 0.0
            before, previous = 0, -1
            for entry in range(first, stop):
                index = indices[entry]
                if outside(index, sources):
                    return BROKEN
                before += index < row
                if weighted:  # Knuth's two-sum keeps what each addition loses
                    value = np.float64(values[entry])
                    total = degree + value
                    taken = total - degree
                    lost += (degree - (total - taken)) + (value - taken)
                    degree = total
                    own += value if index == row else 0.0
                else:
                    status |= UNSORTED if index <= previous else 0
                    previous = index
            if weighted:
                lacking = self_loops & (own == 0)
                degree = degree + lacking + lost
                status |= NEGATIVE if degree < 0 else 0
                scales[row] = 1 / math.sqrt(degree) if degree > 0 else degree
            else:
                at = first + before
                lacking = self_loops & (at == stop or indices[at] != row)
            places[row] = before if lacking else NO_LOOP
            loops += lacking
        added[task] = loops
        return status

    @routine
    def copy(job: Pointer[_Copy], task: int) -> int:
        split, values, scales, places, added, _ = job[0].survey
        sizes, indptr, indices = split.pattern[0]
        _, new_indptr, new_indices, new_values = job[0]
        shift, prefetched = added[task], sizes[0].entries - LOOKAHEAD
        watch_range()
        for row in range(first_row(split, task), first_row(split, task + 1)):
            first, stop = indptr[row], indptr[row + 1]
            lacking = places[row] != NO_LOOP
            loop = first + places[row] if lacking else stop
            scale = scales[row] if weighted else 1.0
            for entry in range(first, stop):
                index, at = indices[entry], entry + shift + (entry >= loop)
                new_indices[at] = index
                if weighted:
                    if entry < prefetched:
                        prefetch(scales + indices[entry + LOOKAHEAD])
                    # The scales meet first, so that a symmetric matrix stays exactly so.
                    new_values[at] = values[entry] * (scale * scales[index])
            if lacking:
                new_indices[loop + shift] = row
                if weighted:
                    new_values[loop + shift] = scale * scale
                shift += 1
            new_indptr[row + 1] = stop + shift
        return TOO_NARROW if weighted and itemsize(new_values) < 8 and left_range() else 0

    return survey, copy


_PASSES = {weighted: _passes(weighted) for weighted in (False, True)}


@cached
def _jobs(form: Form, self_loops: bool, dtype: np.dtype | None) -> tuple[Job, Job, int]:
    seconds = (form.entries + ROW_WEIGHT * form.rows) * ENTRY_SECONDS
    split = split_rows(seconds, form.rows, ROW_WEIGHT)
    record = _Survey(split, Operand(3), Operand(4), Operand(5), Operand(6), self_loops)
    survey, copy = _PASSES[dtype is not None]
    # A pattern's values are never read, so one compile serves them all.
    value, real = (FLOAT32, FLOAT32) if dtype is None else (form.value_dtype, dtype)
    surveying = survey.compile(Index=form.index_dtype, Value=value)
    copying = copy.compile(Index=form.index_dtype, Value=value, Real=real)
    return (
        Job(surveying, record, split.tasks, seconds),
        Job(copying, _Copy(record, Operand(7), Operand(8), Operand(9)), split.tasks, seconds),
        split.tasks,
    )


def _rebuild(matrix: Csr, self_loops: bool, dtype: np.dtype | None, workers: int | None) -> Csr:
    """With the entries normalised in `dtype`; given None, the pattern alone."""
    rows, entries, index = matrix.rows, len(matrix.indices), matrix.indices.dtype
    if entries + rows >= 2**31 and index != INT64:
        wide = matrix.indptr.astype(INT64), matrix.indices.astype(INT64)
        matrix, index = Csr(*wide, matrix.values, rows, matrix.name), INT64
    survey, copy, tasks = _jobs(matrix.form, self_loops, dtype)
    scales, places = np.empty(0 if dtype is None else rows), np.empty(rows, index)
    starts = np.zeros(tasks + 1, INT64)
    status = survey(workers, *matrix.operands, scales, places, starts[1:])
    if status & BROKEN:
        refuse(matrix, FLOAT64)
    if status & UNSORTED:
        return _rebuild(_without_repeats(matrix, workers), self_loops, dtype, workers)
    if status & NEGATIVE:
        node = (scales < 0).argmax()
        raise ValueError(
            f"node {node} has negative degree {scales[node]:g}, which has no square root: "
            f"each row of {matrix.name} must sum to 0 or more"
        )
    entries += int(starts.cumsum(out=starts)[-1])
    if dtype is None and entries == len(matrix.indices):
        return matrix
    indptr, indices = np.empty(rows + 1, index), np.empty(entries, index)
    values = np.empty(0 if dtype is None else entries, dtype)
    indptr[0] = 0
    if copy(workers, *matrix.operands, scales, places, starts, indptr, indices, values):
        return _rebuild(matrix, self_loops, FLOAT64, workers)
    return Csr(indptr, indices, values, rows, matrix.name)


def _without_repeats(matrix: Csr, workers: int | None) -> Csr:
    pattern = matrix.with_values(np.zeros(len(matrix.indices), FLOAT32))
    tidy = to_scipy(transposed(transposed(pattern, FLOAT32, workers), FLOAT32, workers))
    tidy.sum_duplicates()
    return Csr(tidy.indptr, tidy.indices, tidy.data, matrix.sources, matrix.name)


def normalized(matrix: Csr, self_loops: bool, dtype: np.dtype, workers: int | None) -> Csr:
    """D^-1/2 A D^-1/2 in new arrays, in `dtype` unless an entry needs the range of float64.

    Entries keep their order and their repeats.
    """
    return _rebuild(matrix, self_loops, dtype, workers)


def neighbourhoods(matrix: Csr, self_loops: bool, workers: int | None) -> Csr:
    """The pattern, checked, sorted and without repeats. Its values mean nothing."""
    return _rebuild(matrix, self_loops, None, workers)
