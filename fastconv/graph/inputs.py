"""Checks the arguments, and turns a matrix of any format into CSR arrays without changing it."""

from typing import Any

import numpy as np
import scipy.sparse

from fastconv.core.arrays import as_array, checked_dtype
from fastconv.core.dtypes import FLOAT32, FLOAT64, INT64
from fastconv.cpu.graph.csr import Csr

INT32 = np.dtype(np.int32)
VALUES = FLOAT32, FLOAT64  # the loops read these in place


def dense(name: str, value: Any, *axes: str) -> np.ndarray:
    """An array of numbers that has these axes."""
    if type(value) is not np.ndarray and scipy.sparse.issparse(value):
        raise TypeError(f"{name} must be dense, not {type(value).__name__}: pass {name}.toarray()")
    array = as_array(name, value)
    checked_dtype(name, array.dtype)
    if array.ndim != len(axes):
        raise ValueError(f"{name} has shape {array.shape}, but must be ({', '.join(axes)})")
    return array


def require_real(name: str, array: np.ndarray) -> None:
    if array.dtype.kind == "c":
        raise TypeError(f"{name} has dtype {array.dtype}, but must be real here")


def is_list_of_matrices(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not value or scipy.sparse.issparse(value[0]) or np.ndim(value[0]) == 2
    return isinstance(value, np.ndarray) and value.ndim == 3


def as_csr(name: str, matrix: Any) -> Csr:
    """Repeated entries stay apart, since adding them here would round, or wrap small integers."""
    if not scipy.sparse.issparse(matrix):
        return _from_dense(name, dense(name, matrix, "targets", "sources"))
    if len(matrix.shape) != 2:
        raise ValueError(f"{name} has shape {matrix.shape}, but must be (targets, sources)")
    if matrix.format != "csr":
        matrix = _converted(name, matrix)
    indptr, indices, values, sources, *_ = _compressed(name, matrix, *matrix.shape)
    return Csr(indptr, indices, _floats(name, values), sources, name)


def _floats(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype not in VALUES:
        complex_ = checked_dtype(name, values.dtype).kind == "c"
        return values.astype(np.complex128 if complex_ else FLOAT64)
    return np.ascontiguousarray(values)


def _from_dense(name: str, matrix: np.ndarray) -> Csr:
    rows, sources = matrix.shape
    places = np.flatnonzero(matrix != 0)
    indptr = np.searchsorted(places, np.arange(rows + 1) * sources)
    targets = np.repeat(np.arange(rows), np.diff(indptr))
    indices, index = places - targets * sources, INT32 if matrix.size < 2**31 else INT64
    values = _floats(name, matrix[targets, indices])
    return Csr(indptr.astype(index), indices.astype(index), values, sources, name)


def _compressed(name: str, matrix: Any, rows: int, sources: int) -> Csr:
    """The arrays of a CSR, CSC or BSR matrix, after every check that takes no pass over them."""
    indptr, indices, values = matrix.indptr, matrix.indices, matrix.data
    if indptr.dtype != indices.dtype or indices.dtype not in (INT32, INT64):
        if indptr.dtype.kind not in "iu" or indices.dtype.kind not in "iu":
            found = f"{indptr.dtype} and {indices.dtype}"
            raise _broken(name, f"its indptr and indices must be integers, not {found}")
        indptr, indices = indptr.astype(INT64), indices.astype(INT64)
    if indptr.shape != (rows + 1,):
        raise _broken(name, f"its indptr has shape {indptr.shape}, not ({rows + 1},)")
    block = matrix.blocksize if matrix.format == "bsr" else ()
    if indices.ndim != 1 or values.shape != indices.shape + block:
        raise _broken(name, f"its indices have shape {indices.shape}, and its data {values.shape}")
    first, entries = indptr.item(0), indptr.item(rows)
    if first != 0 or not 0 <= entries <= len(indices):
        span = f"from {first} to {entries}, not from 0 to at most {len(indices)}"
        raise _broken(name, f"its indptr runs {span}")
    contiguous = np.ascontiguousarray
    return Csr(contiguous(indptr), contiguous(indices[:entries]), values[:entries], sources, name)


def _converted(name: str, matrix: Any) -> Any:
    """SciPy's conversions trust the structure, so it is checked first."""
    rows, sources = matrix.shape
    if matrix.format == "csc":
        _compressed(name, matrix, sources, rows).check()
    elif matrix.format == "bsr":
        height, width = matrix.blocksize
        _compressed(name, matrix, rows // height, sources // width).check()
        matrix = matrix.tocsr(copy=True)
        matrix.eliminate_zeros()  # they pad the blocks, and are no edges
    elif matrix.format == "lil":
        if list(map(len, matrix.rows)) != list(map(len, matrix.data)) or len(matrix.rows) != rows:
            raise _broken(name, "its rows and its data differ in length")
    else:
        try:  # the constructors check
            if matrix.format == "dia":
                return scipy.sparse.dia_array((matrix.data, matrix.offsets), matrix.shape).tocsr()
            entries = matrix.tocoo()
            matrix = scipy.sparse.coo_array((entries.data, entries.coords), matrix.shape)
        except ValueError as error:
            raise _broken(name, str(error)) from None
        matrix.has_canonical_format = True  # or the repeats would be added up
    return matrix.tocsr()


def _broken(name: str, fault: str) -> ValueError:
    return ValueError(f"{name} is a broken sparse matrix: {fault}")


def as_square_csr(matrix: Any) -> Csr:
    csr = as_csr("A", matrix)
    if csr.rows != csr.sources:
        raise ValueError(f"A has shape {(csr.rows, csr.sources)}, but must be square here")
    require_real("A", csr.values)
    return csr


def as_edges(edges: Any, num_nodes: int) -> np.ndarray:
    pairs = as_array("edges", edges)
    if pairs.shape in ((0,), (2, 0)):
        return np.empty((2, 0), INT32)
    if pairs.ndim != 2 or len(pairs) != 2:
        hint = "; transpose a list of pairs" if pairs.shape[1:] == (2,) else ""
        raise ValueError(
            f"edges has shape {pairs.shape}, but must be (2, E): sources, then targets{hint}"
        )
    if pairs.dtype.kind not in "iu":
        raise TypeError(
            f"edges has dtype {pairs.dtype}, but must hold integers: the nodes' numbers"
        )
    if pairs.min() < 0 or int(pairs.max()) >= num_nodes:
        edge = ((pairs < 0) | (pairs >= num_nodes)).any(axis=0).argmax()
        raise ValueError(
            f"edges[:, {edge}] is {pairs[:, edge].tolist()}, which is out of range: nodes must be "
            f"0 or more, and below num_nodes={num_nodes}"
        )
    return pairs.astype(INT32 if num_nodes < 2**31 else INT64, copy=False)
