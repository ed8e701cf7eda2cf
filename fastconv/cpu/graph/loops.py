"""Self-loops and symmetric normalisation, in two passes over the rows.

The survey checks the structure, sums each row, and finds where a missing loop belongs. The copy
then knows where every task's entries go, and writes them with their loops, scaled.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from fastconv.core.caching import ENTRIES
from fastconv.cpu.graph.csr import Csr, Form, Split, first_row
from fastconv.cpu.native import Operand, Pointer, Real, Routine, routine
from fastconv.cpu.simd import prefetch
from fastconv.cpu.sparse import BROKEN, Index, Pattern, Value, is_broken, outside
from fastconv.cpu.threads import Job

NEGATIVE, UNSORTED = 2, 4  # statuses beside BROKEN
NO_LOOP = -1
ENTRY_SECONDS, ROW_WEIGHT = 1e-9, 6
LOOKAHEAD = 32


class _Survey(NamedTuple):
    split: Split
    pattern: Pattern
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
        split, pattern, values, scales, places, added, self_loops = job[0]
        status = loops = 0
        for row in range(first_row(split, task), first_row(split, task + 1)):
            first, stop = pattern.indptr[row], pattern.indptr[row + 1]
            if is_broken(first, stop, pattern.entries):
                return BROKEN
            degree = lost = own = 0.0
            before, previous = 0, -1
            for entry in range(first, stop):
                index = pattern.indices[entry]
                if outside(index, pattern.sources):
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
                lacking = self_loops & (at == stop or pattern.indices[at] != row)
            places[row] = before if lacking else NO_LOOP
            loops += lacking
        added[task] = loops
        return status

    @routine
    def copy(job: Pointer[_Copy], task: int) -> int:
        split, pattern, values, scales, places, added, _ = job[0].survey
        _, new_indptr, new_indices, new_values = job[0]
        shift, prefetched = added[task], pattern.entries - LOOKAHEAD
        for row in range(first_row(split, task), first_row(split, task + 1)):
            first, stop = pattern.indptr[row], pattern.indptr[row + 1]
            lacking = places[row] != NO_LOOP
            loop = first + places[row] if lacking else stop
            scale = scales[row] if weighted else 1.0
            for entry in range(first, stop):
                index, at = pattern.indices[entry], entry + shift + (entry >= loop)
                new_indices[at] = index
                if weighted:
                    if entry < prefetched:
                        prefetch(scales + pattern.indices[entry + LOOKAHEAD])
                    # The scales meet first, so that a symmetric matrix stays exactly so.
                    new_values[at] = values[entry] * (scale * scales[index])
            if lacking:
                new_indices[loop + shift] = row
                if weighted:
                    new_values[loop + shift] = scale * scale
                shift += 1
            new_indptr[row + 1] = stop + shift
        return 0

    return survey, copy


_PASSES = {weighted: _passes(weighted) for weighted in (False, True)}


@functools.lru_cache(ENTRIES)
def _jobs(form: Form, self_loops: bool, dtype: np.dtype | None) -> tuple[Job, Job, int]:
    seconds = (form.entries + ROW_WEIGHT * form.rows) * ENTRY_SECONDS
    split = form.split(seconds, ROW_WEIGHT)
    operands = Operand(2), Operand(3), Operand(4), Operand(5)
    record = _Survey(split, form.pattern(), *operands, self_loops)
    survey, copy = _PASSES[dtype is not None]
    # A pattern's values are never read, so one compile serves them all.
    value, real = (np.dtype(np.float32),) * 2 if dtype is None else (form.value_dtype, dtype)
    surveying = survey.compile(Index=form.index_dtype, Value=value)
    copying = copy.compile(Index=form.index_dtype, Value=value, Real=real)
    return (
        Job(surveying, record, split.tasks, seconds),
        Job(copying, _Copy(record, Operand(6), Operand(7), Operand(8)), split.tasks, seconds),
        split.tasks,
    )


def _rebuild(matrix: Csr, self_loops: bool, dtype: np.dtype | None, workers: int | None) -> Csr:
    """With the entries normalised in `dtype`; given None, the pattern alone."""
    rows, entries = matrix.rows, len(matrix.indices)
    if entries + rows > np.iinfo(matrix.indices.dtype).max:
        matrix = Csr(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), *matrix[2:])
    survey, copy, tasks = _jobs(matrix.form, self_loops, dtype)
    index, scales = matrix.indices.dtype, np.empty(0 if dtype is None else rows)
    places, starts = np.empty(rows, index), np.zeros(tasks + 1, np.int64)
    status = survey(workers, *matrix[:3], scales, places, starts[1:])
    matrix.raise_if_broken(status)
    if status & UNSORTED:
        return _rebuild(_without_repeats(matrix), self_loops, dtype, workers)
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
    copy(workers, *matrix[:3], scales, places, starts, indptr, indices, values)
    return Csr(indptr, indices, values, rows, matrix.name)


def _without_repeats(matrix: Csr) -> Csr:
    matrix.check()  # the survey may have stopped early, and SciPy trusts the structure
    arrays = np.ones(len(matrix.indices), bool), matrix.indices, matrix.indptr
    tidy = scipy.sparse.csr_array(arrays, (matrix.rows, matrix.sources), copy=True)
    tidy.sum_duplicates()
    return matrix._replace(indptr=tidy.indptr, indices=tidy.indices, values=tidy.data)


def normalized(matrix: Csr, self_loops: bool, dtype: np.dtype, workers: int | None) -> Csr:
    """D^-1/2 A D^-1/2 in new arrays. Entries keep their order and their repeats."""
    return _rebuild(matrix, self_loops, dtype, workers)


def neighbourhoods(matrix: Csr, self_loops: bool, workers: int | None) -> Csr:
    """The pattern, checked, sorted and without repeats. Its values mean nothing."""
    return _rebuild(matrix, self_loops, None, workers)
