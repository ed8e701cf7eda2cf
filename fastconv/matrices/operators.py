"""The Toeplitz matrix as a SciPy `LinearOperator`: with nothing stored, or with its blocks."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from fastconv.core.arrays import as_array, checked_dtype, memory_bytes, too_large
from fastconv.core.geometry import Axis, Geometry
from fastconv.correlation import Correlation
from fastconv.matrices.adjoint import Transposed
from fastconv.matrices.columns import Im2col
from fastconv.matrices.stored import NO_MATRIX, build_csr, build_dense, find_csr

KEPT_PRODUCTS = 8
Product = Callable[[np.ndarray, int | None], np.ndarray]


def _forward(geometry: Geometry, weights: np.ndarray, source: np.dtype) -> Product:
    correlation, memo = Correlation(geometry, source, weights.dtype), dict[tuple, tuple]()
    return lambda x, workers: correlation(x, weights, None, workers, memo)


class CorrelationOperator(LinearOperator):
    """The matrix of a correlation, or its transpose. Threads may share it, and it pickles.

    Attributes
    ----------
    input_shape, output_shape
        The shapes of the arrays that it takes and gives, flattened, as vectors.
    """

    def __init__(self, geometry: Geometry, weights: np.ndarray, workers: int | None) -> None:
        self._geometry, self._weights, self._workers = geometry, weights, workers
        self.input_shape, self.output_shape = geometry.input_shape, geometry.output_shape
        self._transposed = False
        self._products: dict[tuple, Product] = {}
        super().__init__(weights.dtype, (geometry.outputs, math.prod(self.input_shape)))

    def _multiply(self, vectors: Any, adjoint: bool) -> np.ndarray:
        """`vectors` is one vector, or a matrix whose columns become a batch axis."""
        vectors = as_array("x", vectors.toarray() if issparse(vectors) else vectors)
        count = vectors.shape[1] if vectors.ndim == 2 else 1
        key = vectors.dtype, count, adjoint
        product = self._products.get(key) or self._prepare(*key)
        shape = self.output_shape if adjoint else self.input_shape
        result = product(vectors.reshape(*shape, count), self._workers)
        return result.reshape(self.shape[adjoint], *vectors.shape[1:])

    def _prepare(self, source: np.dtype, count: int, adjoint: bool) -> Product:
        geometry, weights = Geometry((*self._geometry, Axis(count))), self._weights[..., None]
        build = _forward if adjoint == self._transposed else Transposed
        product = build(
            geometry, weights.conj() if adjoint else weights, checked_dtype("x", source)
        )
        if len(self._products) >= KEPT_PRODUCTS:
            self._products.clear()
        self._products[source, count, adjoint] = product
        return product

    def _matmat(self, vectors: Any) -> np.ndarray:
        return self._multiply(vectors, False)

    def _rmatmat(self, vectors: Any) -> np.ndarray:
        return self._multiply(vectors, True)

    _matvec, _rmatvec = _matmat, _rmatmat

    def _transpose(self) -> "CorrelationOperator":
        turned = copy.copy(self)
        turned._transposed, turned.shape = not self._transposed, self.shape[::-1]
        turned.input_shape, turned.output_shape = self.output_shape, self.input_shape
        return turned

    def _adjoint(self) -> "CorrelationOperator":
        turned = self._transpose()
        turned._weights = self._weights.conj()
        return turned

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_products": {}}

    def tocsr(self) -> Any:
        """The whole matrix as a `scipy.sparse.csr_array`."""
        matrix = build_csr(self._geometry, self._weights, self._workers)
        return matrix.T.tocsr() if self._transposed else matrix

    def toarray(self) -> np.ndarray:
        """The whole matrix, dense."""
        matrix = build_dense(self._geometry, self._weights, self._workers)
        return matrix.T if self._transposed else matrix


class BlockToeplitz(CorrelationOperator):
    """The Toeplitz matrix with each distinct block stored once. It has `@`, `.T` and `.toarray()`.

    Products run as correlations, which read each block's diagonals from the kernel.

    Attributes
    ----------
    blocks
        A read-only `csr_array` for each row of the kernel: its matrix along the last axis.
    placement
        Block row i holds `blocks[a]` in block column `placement[i, a]`, or nowhere if that is -1.
        Blocks that a boundary sends to one place add up. In a transpose the blocks are transposed,
        and `placement` has block columns down its side and block rows as its values.
    """

    def __init__(self, geometry: Geometry, weights: np.ndarray, workers: int | None) -> None:
        super().__init__(geometry, weights, workers)
        outer, rows = Geometry(geometry[:-1]), weights.reshape(-1, *weights.shape[-1:])
        along_row = find_csr(Geometry(geometry[-1:]), weights.dtype, workers)
        block_columns = math.prod(outer.input_shape)
        nbytes = len(rows) * (along_row.nbytes + 8 * outer.outputs) + 8 * block_columns
        if nbytes >= memory_bytes():
            raise too_large(f"the blocks of a matrix of shape {self.shape}", nbytes, NO_MATRIX)
        self.blocks = tuple(along_row.matrix(row, workers) for row in rows)
        numbers = np.arange(block_columns).reshape(outer.input_shape)
        self.placement = Im2col(outer, "C", np.array([-1]), False)(numbers, None, workers)
        for array in self._arrays():
            array.flags.writeable = False

    def _arrays(self) -> list[np.ndarray]:
        return [self.placement, *(a for b in self.blocks for a in (b.data, b.indices, b.indptr))]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def _transpose(self) -> "BlockToeplitz":
        turned: Any = super()._transpose()
        turned.blocks = tuple(block.T for block in self.blocks)
        return turned

    def _adjoint(self) -> "BlockToeplitz":
        turned: Any = super()._adjoint()
        turned.blocks = tuple(block.conj(copy=False) for block in turned.blocks)
        return turned
