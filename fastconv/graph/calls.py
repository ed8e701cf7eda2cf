"""Brings each kind of A X W down to the real products: dense, complex, empty, or a list.

W is None for A X. The last operand, W or else X, has the result's dtype and columns.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate
from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT64, real_part
from fastconv.cpu import tuning
from fastconv.cpu.graph import products
from fastconv.cpu.graph.dense_product import row_seconds
from fastconv.cpu.graph.features import SMALLER, RowLayout, readable
from fastconv.cpu.graph.products import Weights
from fastconv.cpu.graph.tasks import NeedsFloat64
from fastconv.graph.formats import Sparse, from_dense

DENSITY_SAMPLES = 1021


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def in_range(
    product: Callable, matrix: Any, x: np.ndarray, w: Weights, workers: int | None
) -> np.ndarray:
    """The product, summed in float64 if the matrix has entries beyond the result's range."""
    try:
        return product(matrix, x, w, workers)
    except NeedsFloat64:
        last = x if w is None else w
    wide = last.astype(np.promote_types(last.dtype, FLOAT64))
    operands = (wide, None) if w is None else (x, wide)
    return rounded(product(matrix, *operands, workers), last.dtype)


def check_sources(
    name: str, shape: tuple, dtype: np.dtype, features: tuple, result: np.dtype
) -> None:
    if shape[1] != features[0]:
        raise ValueError(
            f"X has shape {features}, but {name} of shape {shape} needs it to have {shape[1]} rows"
        )
    if dtype.kind == "c" and result.kind != "c":
        raise TypeError(f"{name} is complex, but X and W are real: cast X to complex")


def check_sparse(matrix: Sparse, x: np.ndarray, result: np.dtype) -> None:
    if matrix.sources != len(x) or matrix.values.dtype.kind == "c":
        check_sources(
            matrix.name, (matrix.rows, matrix.sources), matrix.values.dtype, x.shape, result
        )


def _as_reals(x: np.ndarray, w: Weights, workers: int | None) -> tuple[np.ndarray, Any]:
    """Real operands whose product, viewed as complex, is x · w: each weight is a 2×2 matrix."""
    if w is not None and x.dtype.kind != "c":
        return x, np.ascontiguousarray(w).view(real_part(w.dtype))
    # Our copy is several times as fast as NumPy's, and moves a complex64 as one float64.
    rows = readable(x.view(FLOAT64), FLOAT64, workers) if x.dtype == np.complex64 else x
    pairs = (rows if rows.strides[1] == x.itemsize else rows.copy()).view(real_part(x.dtype))
    if w is None:
        return pairs, None
    turns = np.empty((len(w), 2, w.shape[1]), w.dtype)
    turns[:, 0], turns.real[:, 1], turns.imag[:, 1] = w, -w.imag, w.real
    return pairs, turns.view(real_part(w.dtype)).reshape(2 * len(w), -1)


def _multiply(x: np.ndarray, w: Weights, workers: int | None) -> tuple[np.ndarray, bool]:
    """x · w, and whether that proves w finite."""
    if w is None:
        return x, True
    rows, reals = _as_reals(x, w, workers) if w.dtype.kind == "c" else (x, w)
    result, is_finite = products.multiplier(rows, reals.shape[1], reals.dtype)(rows, reals, workers)
    return result.view(w.dtype), is_finite


def propagate(
    matrix: Sparse, x: np.ndarray, w: Weights, workers: int | None, hops: int = 1
) -> np.ndarray:
    """matrix^hops · x · w. A complex matrix takes one hop."""
    last = x if w is None else w
    check_sparse(matrix, x, dtype := last.dtype)
    if not (last.size and matrix.values.size):
        matrix.check()
        return allocate((matrix.rows, last.shape[1]), dtype, SMALLER, np.zeros)
    if not hops:
        return _multiply(x, w, workers)[0]
    if dtype.kind != "c":
        return products.convolve(matrix, x, w, hops, workers)
    reals = _as_reals(x, w, workers)
    if matrix.values.dtype.kind != "c":
        return products.convolve(matrix, *reals, hops, workers).view(dtype)
    result, turned = (
        products.convolve(matrix.with_values(part.copy()), *reals, 1, workers).view(dtype)
        for part in (matrix.values.real, matrix.values.imag)
    )
    with np.errstate(all="ignore"):
        result += 1j * turned
    return result


def propagate_each(
    matrices: list[Sparse], x: np.ndarray, w: Weights, workers: int | None
) -> np.ndarray:
    """Column h is matrices[h] · x · w[:, h]."""
    name, last = ("X", x) if w is None else ("W", w)
    if len(matrices) != last.shape[1] or not matrices:
        raise ValueError(
            f"A lists {len(matrices)} matrices, but needs one for each column of {name}, of shape "
            f"{last.shape}, and at least one"
        )
    for matrix in matrices:
        check_sparse(matrix, x, last.dtype)
        if matrix.rows != matrices[0].rows:
            raise ValueError(
                f"{matrix.name} has {matrix.rows} rows, but A[0] has {matrices[0].rows}"
            )
    shape = len(x), len(matrices)
    weighed = _multiply(x, w, workers)[0] if x.size else np.zeros(shape, last.dtype)
    if last.dtype.kind != "c" and all(matrix.values.size for matrix in matrices):
        return products.convolve_each(matrices, weighed, workers)
    return np.hstack([propagate(a, weighed[:, [h]], None, workers) for h, a in enumerate(matrices)])


def _listed_share(rows: int, sources: int, width: int, dtype: np.dtype) -> float:
    """With a smaller share of non-zeros, finding them costs less than multiplying the zeros."""
    saved = rows * (row_seconds(sources, width, dtype) - sources * tuning.GRAPH_SCANNED_SECONDS)
    return (saved - tuning.GRAPH_LISTING_SECONDS) / (rows * sources * tuning.GRAPH_FOUND_SECONDS)


def _is_sparser(matrix: np.ndarray, share: float) -> bool:
    sample = matrix.flat[:: matrix.size // DENSITY_SAMPLES | 1]
    return int(np.count_nonzero(sample)) < share * len(sample)


@cached
def _dense_steps(
    matrix: tuple, features: tuple, weights: tuple | None, dtype: np.dtype
) -> tuple[float, bool, Any, Any]:
    """The share to list, whether A X is first, and the products by A and W, for two layouts."""
    a, x = RowLayout(*matrix), RowLayout(*features)
    check_sources("A", a.shape, a.dtype, x.shape, dtype)
    (rows, sources), depth, columns = a.shape, x.shape[1], (weights or x.shape)[1]
    if not rows * sources * depth * columns:
        return 0, False, None, None
    share = _listed_share(rows, sources, min(depth, columns), dtype)
    gathers_first = rows * depth * (sources + columns) < sources * columns * (rows + depth)
    if dtype.kind == "c":
        return share, gathers_first, _multiply, _multiply
    if gathers_first:
        x = RowLayout((rows, depth), (depth * dtype.itemsize, dtype.itemsize), dtype)
    weigh = products.multiplier(x, columns, dtype) if weights else _multiply
    gather = products.multiplier(a, depth if gathers_first else columns, dtype)
    return share, gathers_first, gather, weigh


def propagate_dense(
    matrix: np.ndarray, x: np.ndarray, w: Weights, workers: int | None
) -> np.ndarray:
    """matrix · x · w, where a zero of the matrix is no edge."""
    dtype, shape = (x.dtype, None) if w is None else (w.dtype, w.shape)
    share, gathers_first, gather, weigh = _dense_steps(
        (matrix.shape, matrix.strides, matrix.dtype), (x.shape, x.strides, x.dtype), shape, dtype
    )
    if gather and not (share > 0 and _is_sparser(matrix, share)):
        if gathers_first:
            sums, is_finite = gather(matrix, np.asarray(x, dtype), workers)
            result, still_finite = weigh(sums, w, workers)
            is_finite &= still_finite
        else:
            result, is_finite = gather(matrix, weigh(x, w, workers)[0], workers)
        if is_finite:  # or else a zero may have met a NaN or an Inf
            return result
    return propagate(from_dense("A", matrix), x, w, workers)
