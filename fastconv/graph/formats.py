"""Takes a matrix of any format without changing it, after every check that needs no pass over it.

Repeated entries stay apart, since adding them here would round, or wrap small integers.
"""

import itertools
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastconv.core.arrays import checked_dtype
from fastconv.core.dtypes import FLOAT32, FLOAT64, INT64
from fastconv.cpu.graph.csr import Csr, broken
from fastconv.cpu.graph.other_formats import Entries, SparseFormat
from fastconv.cpu.graph.to_csr import by_rows, in_place
from fastconv.graph.arguments import COMMON_DTYPES, dense, require_real

Sparse = Csr | Entries
INDEX_DTYPES = frozenset(map(np.dtype, (np.int32, np.int64)))
COO, CSC, EDGES = SparseFormat("coo"), SparseFormat("csc"), SparseFormat("edges")


def is_list_of_matrices(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not value or issparse(value[0]) or np.ndim(value[0]) == 2
    return isinstance(value, np.ndarray) and value.ndim == 3


def as_sparse(name: str, matrix: Any) -> Sparse:
    if not issparse(matrix):
        return from_dense(name, dense(name, matrix, "targets", "sources"))
    return from_scipy(name, matrix)


def from_scipy(name: str, matrix: Any) -> Sparse:
    if len(shape := matrix.shape) != 2:
        raise ValueError(f"{name} has shape {shape}, but must be (targets, sources)")
    layout = matrix.format
    if layout == "csr":
        return Csr(*_compressed(name, matrix, shape[0]), shape[1], name)
    if layout == "csc":
        return Entries(CSC, *_compressed(name, matrix, shape[1]), shape, name)
    if layout == "bsr":
        return _from_bsr(name, matrix)
    if layout == "dia":
        return _from_dia(name, matrix)
    if layout == "lil":
        return from_scipy(name, _checked_lil(name, matrix).tocsr())
    if layout == "dok":  # SciPy's own conversion takes several times as long
        places = np.fromiter(itertools.chain.from_iterable(matrix.keys()), INT64)
        values = np.fromiter(matrix.values(), matrix.dtype)
        return from_coordinates(name, COO, places[::2], places[1::2], values, shape)
    entries = matrix if layout == "coo" else matrix.tocoo()
    return from_coordinates(name, COO, entries.row, entries.col, entries.data, shape)


def as_square_csr(matrix: Any, workers: int | None) -> tuple[Csr, np.dtype]:
    """The matrix, and the float dtype of its values."""
    sparse = as_sparse("A", matrix)
    if sparse.rows != sparse.sources:
        raise ValueError(f"A has shape {(sparse.rows, sparse.sources)}, but must be square here")
    require_real("A", sparse.values)
    dtype = FLOAT32 if sparse.values.dtype == FLOAT32 else FLOAT64
    return by_rows(in_place(sparse, workers), dtype, workers), dtype


def from_dense(name: str, matrix: np.ndarray) -> Csr:
    rows, sources = matrix.shape
    places = np.flatnonzero(matrix != 0)
    indptr = np.searchsorted(places, np.arange(rows + 1) * sources)
    targets = np.repeat(np.arange(rows), np.diff(indptr))
    indices, index = places - targets * sources, np.int32 if matrix.size < 2**31 else np.int64
    return Csr(indptr.astype(index), indices.astype(index), matrix[targets, indices], sources, name)


def from_coordinates(
    name: str, format: SparseFormat, rows: Any, sources: Any, values: Any, shape: tuple[int, int]
) -> Entries:
    if values.ndim != 1 or not rows.shape == sources.shape == values.shape:
        shapes = f"{rows.shape}, {sources.shape} and {values.shape}"
        raise broken(name, f"its row, col and data have shapes {shapes}")
    indices = _indices(name, "row and col", rows, sources)
    return Entries(format, *indices, _values(name, values), shape, name)


def _values(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype not in COMMON_DTYPES:
        checked_dtype(name, values.dtype)
    return np.ascontiguousarray(values)


def _indices(name: str, parts: str, one: Any, two: Any) -> tuple[np.ndarray, np.ndarray]:
    """Contiguous, and both int32 or both int64."""
    if (dtype := one.dtype) != two.dtype or dtype not in INDEX_DTYPES:
        if dtype.kind not in "iu" or two.dtype.kind not in "iu":
            raise broken(name, f"its {parts} must be integers, not {dtype} and {two.dtype}")
        one, two = one.astype(INT64), two.astype(INT64)
    return one.ravel(), two.ravel()


def _compressed(
    name: str, matrix: Any, lines: int, block: tuple = ()
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indptr, indices and data of a CSR, CSC or BSR matrix."""
    indptr, indices, values = matrix.indptr, matrix.indices, matrix.data
    if indptr.shape != (lines + 1,):
        raise broken(name, f"its indptr has shape {indptr.shape}, not ({lines + 1},)")
    if indices.ndim != 1 or values.shape != indices.shape + block:
        raise broken(name, f"its indices have shape {indices.shape}, and its data {values.shape}")
    indptr, indices = _indices(name, "indptr and indices", indptr, indices)
    first, entries = indptr.item(0), indptr.item(lines)
    if first != 0 or not 0 <= entries <= len(indices):
        span = f"from {first} to {entries}, not from 0 to at most {len(indices)}"
        raise broken(name, f"its indptr runs {span}")
    if entries < len(indices):
        indices, values = indices[:entries], values[:entries]
    return indptr, indices, _values(name, values)


def _from_bsr(name: str, matrix: Any) -> Sparse:
    (rows, sources), block = matrix.shape, matrix.data.shape[1:]
    if len(block) != 2 or 0 in block or rows % block[0] or sources % block[1]:
        raise broken(name, f"blocks of shape {block} do not tile its shape {matrix.shape}")
    indptr, indices, values = arrays = _compressed(name, matrix, rows // block[0], block)
    if block == (1, 1) and np.count_nonzero(values != 0) == len(values):  # none is padding
        return Csr(indptr, indices, values.ravel(), sources, name)
    return Entries(SparseFormat("bsr", *block), *arrays, matrix.shape, name)


def _from_dia(name: str, matrix: Any) -> Entries:
    offsets, values = matrix.offsets, matrix.data
    if values.ndim != 2 or offsets.shape != values.shape[:1]:
        raise broken(name, f"its offsets have shape {offsets.shape}, and its data {values.shape}")
    indices = _indices(name, "offsets", offsets, offsets)
    format = SparseFormat("dia", width=values.shape[1])
    return Entries(format, *indices, _values(name, values), matrix.shape, name)


def _checked_lil(name: str, matrix: Any) -> Any:
    """SciPy's conversion trusts the lists."""
    rows, values = matrix.rows.tolist(), matrix.data.tolist()
    if len(rows) != matrix.shape[0] or list(map(len, rows)) != list(map(len, values)):
        raise broken(name, "its rows and its data differ in length")
    return matrix
