"""Brings each kind of A X W down to the real products: dense, complex, empty, or a list."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.arrays import all_finite, allocate
from fastconv.core.caching import cached
from fastconv.core.dtypes import FLOAT64, real_part
from fastconv.cpu import tuning
from fastconv.cpu.graph import products
from fastconv.cpu.graph.dense_product import row_seconds
from fastconv.cpu.graph.features import SMALLER, readable
from fastconv.cpu.graph.tasks import NeedsFloat64, roughly
from fastconv.graph.formats import Sparse, from_dense

DENSITY_SAMPLES = 1021


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def in_range(
    product: Callable, matrix: Any, x: np.ndarray, w: np.ndarray, workers: int | None
) -> np.ndarray:
    """The product, summed in float64 if the matrix has entries beyond the range of w's dtype."""
    try:
        return product(matrix, x, w, workers)
    except NeedsFloat64:
        wide = w.astype(np.promote_types(w.dtype, FLOAT64))
    return rounded(product(matrix, x, wide, workers), w.dtype)


def check_sources(name: str, shape: tuple, dtype: np.dtype, x: np.ndarray, w: np.ndarray) -> None:
    if shape[1] != len(x):
        raise ValueError(
            f"X has shape {x.shape}, but {name} of shape {shape} needs it to have {shape[1]} rows"
        )
    if dtype.kind == "c" and w.dtype.kind != "c":
        raise TypeError(f"{name} is complex, but X and W are real: cast X to complex")


def check_sparse(matrix: Sparse, x: np.ndarray, w: np.ndarray) -> None:
    check_sources(matrix.name, (matrix.rows, matrix.sources), matrix.values.dtype, x, w)


def _as_reals(x: np.ndarray, w: np.ndarray, workers: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Real operands whose product, viewed as complex, is x · w: each weight is a 2×2 block."""
    real = real_part(w.dtype)
    if x.dtype.kind != "c":
        return x, np.ascontiguousarray(w).view(real)
    blocks = np.empty((len(w), 2, w.shape[1]), w.dtype)
    blocks[:, 0], blocks.real[:, 1], blocks.imag[:, 1] = w, -w.imag, w.real
    # Our copy is several times as fast as NumPy's, and moves a complex64 as one float64.
    rows = readable(x.view(FLOAT64), FLOAT64, workers) if x.dtype == np.complex64 else x
    pairs = (rows if rows.strides[1] == x.itemsize else rows.copy()).view(real_part(x.dtype))
    return pairs, blocks.view(real).reshape(2 * len(w), -1)


def _multiply(x: np.ndarray, w: np.ndarray, workers: int | None) -> np.ndarray:
    if w.dtype.kind == "c":
        return products.multiply(*_as_reals(x, w, workers), workers).view(w.dtype)
    return products.multiply(x, w, workers)


def propagate(
    matrix: Sparse, x: np.ndarray, w: np.ndarray, workers: int | None, hops: int = 1
) -> np.ndarray:
    """matrix^hops · x · w. A complex matrix takes one hop."""
    check_sparse(matrix, x, w)
    if not (w.size and matrix.values.size):
        matrix.check()
        return allocate((matrix.rows, w.shape[1]), w.dtype, SMALLER, np.zeros)
    if not hops:
        return _multiply(x, w, workers)
    if w.dtype.kind != "c":
        return products.convolve(matrix, x, w, hops, workers)
    reals = _as_reals(x, w, workers)
    if matrix.values.dtype.kind != "c":
        return products.convolve(matrix, *reals, hops, workers).view(w.dtype)
    result, turned = (
        products.convolve(matrix.with_values(part.copy()), *reals, 1, workers).view(w.dtype)
        for part in (matrix.values.real, matrix.values.imag)
    )
    with np.errstate(all="ignore"):
        result += 1j * turned
    return result


def propagate_each(
    matrices: list[Sparse], x: np.ndarray, w: np.ndarray, workers: int | None
) -> np.ndarray:
    """Column h is matrices[h] · x · w[:, h]."""
    if len(matrices) != w.shape[1] or not matrices:
        raise ValueError(
            f"A lists {len(matrices)} matrices, but needs one for each column of W, of shape "
            f"{w.shape}, and at least one"
        )
    for matrix in matrices:
        check_sparse(matrix, x, w)
        if matrix.rows != matrices[0].rows:
            raise ValueError(
                f"{matrix.name} has {matrix.rows} rows, but A[0] has {matrices[0].rows}"
            )
    if w.dtype.kind == "c" or not (x.size and all(matrix.values.size for matrix in matrices)):
        columns = [propagate(a, x, w[:, h : h + 1], workers) for h, a in enumerate(matrices)]
        return np.hstack(columns)
    return products.convolve_each(matrices, x, w, workers)


@cached
def _listed_share(rows: int, sources: int, width: int, dtype: np.dtype) -> float:
    """With a smaller share of non-zeros, finding them costs less than multiplying the zeros."""
    saved = rows * (row_seconds(sources, width, dtype) - sources * tuning.GRAPH_SCANNED_SECONDS)
    return (saved - tuning.GRAPH_LISTING_SECONDS) / (rows * sources * tuning.GRAPH_FOUND_SECONDS)


def _is_worth_listing(matrix: np.ndarray, w: np.ndarray) -> bool:
    if (share := _listed_share(*map(roughly, matrix.shape), min(w.shape), w.dtype)) <= 0:
        return False
    sample = matrix.flat[:: matrix.size // DENSITY_SAMPLES | 1]
    return int(np.count_nonzero(sample)) < share * len(sample)


def propagate_dense(
    matrix: np.ndarray, x: np.ndarray, w: np.ndarray, workers: int | None
) -> np.ndarray:
    """matrix · x · w, where a zero of the matrix is no edge."""
    check_sources("A", matrix.shape, matrix.dtype, x, w)
    (rows, sources), (depth, columns) = matrix.shape, w.shape
    if matrix.size and w.size and not _is_worth_listing(matrix, w):
        if rows * depth * (sources + columns) < sources * columns * (rows + depth):
            result = _multiply(_multiply(matrix, np.asarray(x, w.dtype), workers), w, workers)
        else:
            result = _multiply(matrix, _multiply(x, w, workers), workers)
        # A zero that met a NaN or an Inf has spoilt a whole column, so any row would show it.
        if all_finite(result[0]):
            return result
    return propagate(from_dense("A", matrix), x, w, workers)
