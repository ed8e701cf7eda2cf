"""Y[i] = Σ A[i, j]·X[j] for a CSR matrix, alone or times W.

(A X) W runs both products on one box of rows after another, so A X never leaves the cache. Tasks
take whole rows, so a hub, a row long enough to keep the other threads waiting, is cut up first.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.graph.csr import Csr, refuse
from fastconv.cpu.graph.dense_product import (
    MOST_BOX_ROWS,
    TILE_ROWS,
    WeightProduct,
    box_end,
    is_spoilt,
    most_tasks,
    multiply_box,
    row_seconds,
    weight_product,
)
from fastconv.cpu.graph.features import aligned_rows
from fastconv.cpu.graph.tasks import RowTasks, SparseClass, first_row, narrows, split_rows
from fastconv.cpu.products import dense
from fastconv.cpu.products.sparse import BROKEN, row_product, sparse_rows
from fastconv.cpu.runtime import Address, Operand, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.runtime.float_state import left_range, watch_range
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.job import Job

MOST_HUBS, HUB_PIECES = 16, 64


class _CsrProduct(NamedTuple):
    split: RowTasks
    multiply: Address[sparse_rows]
    narrows: int
    values: Pointer[Any]
    source: Pointer[Real]
    pitch: int
    columns: int
    sums: Pointer[Real]
    sums_pitch: int


class _FusedProduct(NamedTuple):
    gather: _CsrProduct
    product: WeightProduct


@inline
def _gather_rows(gather: _CsrProduct, sums: Pointer, first: int, stop: int) -> int:
    if gather.narrows:
        watch_range()
    status = call(
        gather.multiply,
        gather.split.pattern,
        gather.values,
        1,
        gather.source,
        gather.pitch,
        sums,
        gather.sums_pitch,
        first,
        stop,
        gather.columns,
    )
    return BROKEN if gather.narrows and left_range() else status


@routine
def _gather_task(job: Pointer[_CsrProduct], task: int) -> int:
    gather = job[0]
    first, stop = first_row(gather.split, task), first_row(gather.split, task + 1)
    return _gather_rows(gather, gather.sums + first * gather.sums_pitch, first, stop)


@inline
def _clear_empty_rows(indptr: Pointer, outputs: WeightProduct, first: int, stop: int) -> None:
    """No weight belongs to their windows, not even one that is not finite."""
    for row in range(first, stop if is_spoilt(outputs, first) else first):
        for column in range(outputs.columns if indptr[row] == indptr[row + 1] else 0):
            outputs.target[row * outputs.pitch + column] = 0


@routine
def _fused_task(job: Pointer[_FusedProduct], task: int) -> int:
    gather, outputs = job[0]
    row, stop = first_row(gather.split, task), first_row(gather.split, task + 1)
    while row < stop:
        end = box_end(row, stop)
        if _gather_rows(gather, gather.sums, row, end):
            return BROKEN
        multiply_box(outputs, gather.sums, row, end)
        _clear_empty_rows(gather.split.pattern[0].indptr, outputs, row, end)
        row = end
    return 0


def entry_seconds(far: bool, row_bytes: int, aligned: bool = False) -> float:
    """NumPy's own rows start inside a cache line, and so reach into one more."""
    lines = row_bytes / CACHE_LINE
    fetching = (math.ceil(lines) + (not aligned)) * tuning.GRAPH_FETCH_SECONDS if far else 0
    return max(tuning.GRAPH_ENTRY_SECONDS, lines * 4 * tuning.FMA_SECONDS, fetching)


@cached
def gathering_job(
    form: SparseClass, far: bool, dtype: np.dtype, shape: tuple, step: int, target_step: int
) -> tuple[Job, int]:
    """The job, and the entries that make a row a hub.

    `shape` is W's, or without W the source's columns alone. The steps are the bytes between rows.
    """
    depth, size, is_fused = shape[0], dtype.itemsize, len(shape) == 2
    entry, row = entry_seconds(far, depth * size), tuning.GRAPH_ROW_SECONDS
    row += (
        row_seconds(depth, shape[-1], dtype)
        if is_fused
        else depth * size * tuning.GRAPH_BYTE_SECONDS
    )
    seconds = form.entries * entry + form.rows * row
    if is_fused and 4 * form.rows * row > seconds:
        most = most_tasks(form.rows, math.prod(shape) * size)
        split = split_rows(seconds, most, row / entry, TILE_ROWS)
    else:
        split = split_rows(seconds, form.rows, row / entry)

    pitch = dense.padded_columns(depth, dtype) if is_fused else target_step // size
    record: Any = _CsrProduct(
        split=split,
        multiply=row_product(depth, dtype, form.index_dtype, form.value_dtype, far=far),
        narrows=narrows(form.value_dtype, dtype),
        values=Operand(3),
        source=Operand(4),
        pitch=step // size,
        columns=depth,
        sums=Scratch(dtype, min(form.rows, MOST_BOX_ROWS) * pitch) if is_fused else Operand(5),
        sums_pitch=pitch,
    )
    if is_fused:
        record = _FusedProduct(record, weight_product(shape, dtype, pitch, target_step // size, 5))
    task = (_fused_task if is_fused else _gather_task).compile(Real=dtype, Index=form.index_dtype)
    least = int(max(tuning.GRAPH_HUB_SECONDS, seconds / MOST_HUBS) / entry)
    return Job(task, record, split.tasks, seconds), least


def _find_job(matrix: Csr, far: bool, arrays: tuple) -> tuple[Job, int]:
    source, target = arrays[0], arrays[-1]
    shape = arrays[1].shape if len(arrays) == 3 else source.shape[1:]
    return gathering_job(
        matrix.form, far, source.dtype, shape, source.strides[0], target.strides[0]
    )


def _hubs(matrix: Csr, least: int) -> list[int]:
    """The rows with at least so many entries: each holds a multiple of that number."""
    indptr, entries = matrix.indptr, len(matrix.indices)
    after = indptr[1:-1].searchsorted(np.arange(0, entries, least).astype(indptr.dtype), "right")
    ends = ((row, indptr.item(row), indptr.item(row + 1)) for row in sorted(set(after.tolist())))
    return [row for row, first, stop in ends if 0 <= first <= stop - least <= entries - least]


def _slice(matrix: Csr, indptr: np.ndarray) -> Csr:
    entries = slice(indptr[0], indptr[-1])
    arrays = indptr - indptr[0], matrix.indices[entries], matrix.values[entries]
    return Csr(*arrays, matrix.sources, matrix.name)


def _around_hubs(
    matrix: Csr, hubs: list[int], far: bool, arrays: tuple, workers: int | None
) -> int:
    """Each piece of a hub is gathered as a row of its own, and a row of ones then adds them up."""

    def run(part: Csr, *arrays: np.ndarray) -> int:
        return _find_job(part, far, arrays)[0](workers, *part.operands, *arrays)

    (source, *weights, target), index = arrays, matrix.indices.dtype
    numbers, status, row = np.arange(HUB_PIECES + 1), 0, 0
    pattern = numbers[::HUB_PIECES].astype(index), numbers[:-1].astype(index)
    ones = Csr(*pattern, np.ones(HUB_PIECES, matrix.values.dtype), HUB_PIECES, matrix.name)
    sums = aligned_rows(HUB_PIECES, source.shape[1], source.dtype)
    for hub in (*hubs, matrix.rows):
        between = _slice(matrix, matrix.indptr[row : hub + 1])
        status |= run(between, source, *weights, target[row:hub])
        if hub < matrix.rows:
            first, stop = matrix.indptr[hub : hub + 2].tolist()
            cuts = (first + (stop - first) * numbers // HUB_PIECES).astype(index)
            status |= run(_slice(matrix, cuts), source, sums)
            status |= run(ones, sums, *weights, target[hub : hub + 1])
        row = hub + 1
    return status


def gather(matrix: Csr, far: bool, workers: int | None, *arrays: np.ndarray) -> np.ndarray:
    """Write matrix · source, given (source, target), or times W too, given (source, W, target).

    The source is `readable`. Returns the target.
    """
    job, least = _find_job(matrix, far, arrays)
    if len(matrix.indices) >= least and (hubs := _hubs(matrix, least)):
        status = _around_hubs(matrix, hubs, far, arrays, workers)
    else:
        status = job(workers, *matrix.operands, *arrays)
    if status:
        refuse(matrix, arrays[0].dtype)
    return arrays[-1]
