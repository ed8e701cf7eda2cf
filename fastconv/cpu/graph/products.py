"""Y = A X W for real operands, in whichever order costs less.

W has the result's dtype. For A X it is None, and X has that dtype.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.graph.coo_product import WIDEST_BYTES, scatter
from fastconv.cpu.graph.csr import Csr, refuse
from fastconv.cpu.graph.csr_product import entry_seconds, gather, gathering_job
from fastconv.cpu.graph.dense_product import (
    adds_columns,
    find_job,
    is_finite,
    multiply_into,
    row_seconds,
    weighing_job,
)
from fastconv.cpu.graph.features import (
    RowLayout,
    aligned_rows,
    copy_job,
    new_rows,
    pitch_of,
    readable,
    row_step,
)
from fastconv.cpu.graph.other_formats import Entries
from fastconv.cpu.graph.tasks import SparseClass
from fastconv.cpu.graph.to_csr import by_rows, in_place
from fastconv.cpu.runtime.job import Job

Weights = np.ndarray | None
Multiplier = Callable[[np.ndarray, np.ndarray, int | None], tuple[np.ndarray, bool]]


@cached
def gathers_first(
    form: SparseClass, far: bool, shape: tuple[int, int], dtype: np.dtype, hops: int
) -> bool:
    """Whether (A X) W costs less than A (X W), for W of this shape."""
    depth, columns = shape

    def seconds(gathered: int, weighing: float, stored_rows: int, aligned: bool) -> float:
        row_bytes = gathered * dtype.itemsize
        return (
            hops * form.entries * entry_seconds(far, row_bytes, aligned)
            + weighing
            + stored_rows * row_bytes * tuning.GRAPH_BYTE_SECONDS
        )

    between, tiled = (hops - 1) * form.rows, row_seconds(depth, columns, dtype)
    alone = depth * tuning.GRAPH_COLUMN_TERM_SECONDS if adds_columns(depth, columns) else tiled
    after = seconds(columns, form.sources * alone, form.sources + between, True)
    return seconds(depth, form.rows * tiled, between, False) <= after + tuning.GRAPH_STORING_SECONDS


def multiplier(layout: np.ndarray | RowLayout, columns: int, dtype: np.dtype) -> Multiplier:
    """What gives x · weights for any x of this layout, and whether its first row is finite."""
    rows, depth = layout.shape
    job = find_job(layout, (depth, columns), dtype, columns * dtype.itemsize)

    def multiply(
        x: np.ndarray, weights: np.ndarray, workers: int | None
    ) -> tuple[np.ndarray, bool]:
        result = new_rows(rows, columns, dtype)
        status = job(workers, x, weights, result)
        return result, not status or is_finite(status)

    return multiply


def _as_source(x: np.ndarray, weights: Weights, workers: int | None) -> np.ndarray:
    """x · weights, laid out as the source of a sparse product."""
    if weights is None:
        return readable(x, x.dtype, workers)
    source = aligned_rows(len(x), weights.shape[1], weights.dtype)
    multiply_into(x, weights, source, workers)
    return source


def _scattered(
    matrix: Entries, x: np.ndarray, weights: Weights, result: np.ndarray, workers: int | None
) -> np.ndarray | None:
    """The result, unless the rows that go through the matrix are wide enough to repay a sort."""
    dtype, depth, columns = result.dtype, x.shape[1], result.shape[1]
    pools = 2 * matrix.rows < matrix.sources
    weighs_last = (
        gathers_first(matrix.form, False, (depth, columns), dtype, 1) if pools else depth < columns
    )
    if (depth if weighs_last else columns) * dtype.itemsize > WIDEST_BYTES:
        return None
    if weights is None or not weighs_last:
        return scatter(matrix, _as_source(x, weights, workers), result, workers)
    sums = aligned_rows(matrix.rows, depth, dtype)
    scatter(matrix, readable(x, dtype, workers), sums, workers)
    # A weight that is not finite has also spoilt the rows that have no entries.
    return result if multiply_into(sums, weights, result, workers) else None


class _Steps(NamedTuple):
    """The jobs of a call with a CSR matrix: finding each apart takes longer than a small one."""

    first: Job | None  # writes the source of the sparse product, unless that is X where it lies
    width: int  # of that source
    pitch: int
    fused: bool  # W joins the last job, and not the first
    last: Job
    hub_entries: int


@cached
def _steps(
    form: SparseClass,
    far: bool,
    given: np.dtype,
    step: int | None,
    shape: tuple,
    dtype: np.dtype,
    hops: int,
) -> _Steps:
    """`shape` is W's, or without W the columns of X alone. X has the dtype `given`."""
    size, weighs, first = dtype.itemsize, len(shape) == 2, None
    fused = weighs and gathers_first(form, far, shape, dtype, hops)
    width = shape[0] if fused else shape[-1]
    pitch = pitch_of(width, dtype)
    if weighs and not fused:
        first = weighing_job(form.sources, given, step, shape, dtype, pitch * size)
    elif step is None:
        first = copy_job(form.sources, given, pitch, dtype)
    steps = pitch * size if first else step, shape[-1] * size
    last = gathering_job(form, far, dtype, shape if fused else (width,), *steps)
    return _Steps(first, width, pitch, fused, *last)


def convolve(
    matrix: Csr | Entries, x: np.ndarray, weights: Weights, hops: int, workers: int | None
) -> np.ndarray:
    """matrix^hops · x · weights, for at least one hop, one channel and one output."""
    last = x if weights is None else weights
    dtype, depth, columns = last.dtype, x.shape[1], last.shape[1]
    result = new_rows(matrix.rows, columns, dtype)
    if isinstance(matrix, Entries) and isinstance(matrix := in_place(matrix, workers), Entries):
        if hops == 1 and _scattered(matrix, x, weights, result, workers) is not None:
            return result
        matrix = by_rows(matrix, dtype, workers)
    far = matrix.is_far(min(depth, columns) * dtype.itemsize)
    shape = (depth,) if weights is None else last.shape
    first, width, pitch, fused, job, hub_entries = _steps(
        matrix.form, far, x.dtype, row_step(x, dtype), shape, dtype, hops
    )
    source = new_rows(len(x), pitch, dtype) if first else x
    if first and (fused or weights is None):
        first(workers, x, source)
    elif first:
        first(workers, x, last, source)
    ends = (last, result) if fused else (result,)
    if hops == 1 and len(matrix.indices) < hub_entries:
        if job(workers, *matrix.operands, source, *ends):
            refuse(matrix, dtype)
        return result
    source = source[:, :width]
    for _ in range(hops - 1):
        source = gather(matrix, far, workers, source, aligned_rows(matrix.rows, width, dtype))
    return gather(matrix, far, workers, source, *ends)


def convolve_each(
    matrices: Sequence[Csr | Entries], x: np.ndarray, workers: int | None
) -> np.ndarray:
    """Column h is matrices[h] · x[:, h]."""
    dtype = x.dtype
    result = new_rows(matrices[0].rows, len(matrices), dtype)
    by_columns = readable(x.T, dtype, workers)
    for h, matrix in enumerate(matrices):
        source, column = by_columns[h, :, None], result[:, h : h + 1]
        if isinstance(matrix, Entries):
            scatter(matrix, source, column, workers)
        else:
            gather(matrix, matrix.is_far(dtype.itemsize), workers, source, column)
    return result
