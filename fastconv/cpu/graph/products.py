"""Y = A X W for real operands, in whichever order costs less.

W has the result's dtype. For A X it is None, and X has that dtype.
"""

from collections.abc import Sequence

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.graph.coo_product import WIDEST_BYTES, scatter
from fastconv.cpu.graph.csr import Csr
from fastconv.cpu.graph.csr_product import entry_seconds, gather
from fastconv.cpu.graph.dense_product import multiply_into, row_seconds
from fastconv.cpu.graph.features import aligned_rows, new_rows, readable
from fastconv.cpu.graph.other_formats import Entries
from fastconv.cpu.graph.tasks import SparseClass
from fastconv.cpu.graph.to_csr import by_rows, in_place

Weights = np.ndarray | None


@cached
def gathers_first(
    form: SparseClass, far: bool, shape: tuple[int, int], dtype: np.dtype, hops: int
) -> bool:
    """Whether (A X) W costs less than A (X W), for W of this shape."""
    depth, columns = shape

    def seconds(gathered: int, weighed_rows: int, stored_rows: int, aligned: bool) -> float:
        row_bytes = gathered * dtype.itemsize
        return (
            hops * form.entries * entry_seconds(far, row_bytes, aligned)
            + weighed_rows * row_seconds(depth, columns, dtype)
            + stored_rows * row_bytes * tuning.GRAPH_BYTE_SECONDS
        )

    between = (hops - 1) * form.rows
    after = seconds(columns, form.sources, form.sources + between, True)
    return seconds(depth, form.rows, between, False) <= after + tuning.GRAPH_STORING_SECONDS


def multiply(x: np.ndarray, weights: np.ndarray, workers: int | None) -> tuple[np.ndarray, bool]:
    """x · weights, and whether its first row is finite."""
    result = new_rows(len(x), weights.shape[1], weights.dtype)
    return result, multiply_into(x, weights, result, workers)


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
    fused = weights is not None and gathers_first(matrix.form, far, weights.shape, dtype, hops)
    source = readable(x, dtype, workers) if fused else _as_source(x, weights, workers)
    for _ in range(hops - 1):
        sums = aligned_rows(matrix.rows, source.shape[1], dtype)
        source = gather(matrix, far, workers, source, sums)
    if fused:
        return gather(matrix, far, workers, source, last, result)
    return gather(matrix, far, workers, source, result)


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
