"""D^-1/2 (A + loops) D^-1/2, with D the row sums, in two passes over the rows.

The survey checks the structure, sums each row, and finds where a missing loop belongs. The copy
then knows where every task's entries go, and writes them with their loops, scaled.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT32, FLOAT64, INT64
from fastconv.cpu import tuning
from fastconv.cpu.graph.csr import Csr, refuse
from fastconv.cpu.graph.tasks import TOO_NARROW, RowTasks, SparseClass, first_row, split_rows
from fastconv.cpu.graph.to_csr import to_scipy, transposed
from fastconv.cpu.products.sparse import BROKEN, Index, Value, is_broken, outside
from fastconv.cpu.runtime import Operand, Pointer, Real, Routine, itemsize, routine
from fastconv.cpu.runtime.float_state import left_range, watch_range
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import prefetch

NEGATIVE, UNSORTED = 2, 4  # statuses beside BROKEN
NO_LOOP = -1
ROW_WEIGHT = 6  # in entries
LOOKAHEAD = 32


class _RowSurvey(NamedTuple):
    split: RowTasks
    values: Pointer[Value]
    scales: Pointer[float]  # degree^-1/2, or the degree itself if that is negative
    places: Pointer[Index]  # how many of a row's entries come before its new loop, or NO_LOOP
    added: Pointer[int]  # the loops of each task; for the copy, those of the tasks before it
    self_loops: int


class _ScaledCopy(NamedTuple):
    survey: _RowSurvey
    indptr: Pointer[Index]
    indices: Pointer[Index]
    values: Pointer[Real]


def _passes(weighted: bool) -> tuple[Routine, Routine]:
    @routine
    def survey(job: Pointer[_RowSurvey], task: int) -> int:
        split, values, scales, places = job[0].split, job[0].values, job[0].scales, job[0].places
        self_loops = job[0].self_loops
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
        job[0].added[task] = loops
        return status

    @routine
    def copy(job: Pointer[_ScaledCopy], task: int) -> int:
        found = job[0].survey
        split, values, scales, places = found.split, found.values, found.scales, found.places
        sizes, indptr, indices = split.pattern[0]
        _, new_indptr, new_indices, new_values = job[0]
        shift, prefetched = found.added[task], sizes[0].entries - LOOKAHEAD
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
def _jobs(form: SparseClass, self_loops: bool, dtype: np.dtype | None) -> tuple[Job, Job, int]:
    seconds = (form.entries + ROW_WEIGHT * form.rows) * tuning.GRAPH_ENTRY_SECONDS
    split = split_rows(seconds, form.rows, ROW_WEIGHT)
    record = _RowSurvey(
        split=split,
        values=Operand(3),
        scales=Operand(4),
        places=Operand(5),
        added=Operand(6),
        self_loops=self_loops,
    )
    survey, copy = _PASSES[dtype is not None]
    # A pattern's values are never read, so one compile serves them all.
    value, real = (FLOAT32, FLOAT32) if dtype is None else (form.value_dtype, dtype)
    surveying = survey.compile(Index=form.index_dtype, Value=value)
    copying = copy.compile(Index=form.index_dtype, Value=value, Real=real)
    return (
        Job(surveying, record, split.tasks, seconds),
        Job(copying, _ScaledCopy(record, Operand(7), Operand(8), Operand(9)), split.tasks, seconds),
        split.tasks,
    )


def normalized(matrix: Csr, self_loops: bool, dtype: np.dtype | None, workers: int | None) -> Csr:
    """In new arrays, with the entries' order and repeats, in `dtype` unless they need float64.

    Without a dtype it gives the pattern alone: checked, sorted and without repeats.
    """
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
        return normalized(_without_repeats(matrix, workers), self_loops, dtype, workers)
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
        return normalized(matrix, self_loops, FLOAT64, workers)
    return Csr(indptr, indices, values, rows, matrix.name)


def _without_repeats(matrix: Csr, workers: int | None) -> Csr:
    pattern = matrix.with_values(np.zeros(len(matrix.indices), FLOAT32))
    tidy = to_scipy(transposed(transposed(pattern, FLOAT32, workers), FLOAT32, workers))
    tidy.sum_duplicates()
    return Csr(tidy.indptr, tidy.indices, tidy.data, matrix.sources, matrix.name)
