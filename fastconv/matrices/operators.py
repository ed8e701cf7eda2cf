"""The Toeplitz matrix as a SciPy `LinearOperator`: by itself, or with its blocks."""

import copy
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from fastconv.core import dtypes
from fastconv.core.arrays import as_array, checked_dtype, memory_bytes, too_large
from fastconv.core.caching import cached
from fastconv.core.float_mode import lasting
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.matrix_shapes import MatrixShape, MatrixWindows, find_windows
from fastconv.filters.correlation import Correlation
from fastconv.matrices import shortcuts
from fastconv.matrices.adjoint import Product, transposed
from fastconv.matrices.calls import Im2col
from fastconv.matrices.stored import NO_MATRIX, build_csr, build_dense, find_csr

KEPT_PRODUCTS = 8


class _PreparedProduct(NamedTuple):
    product: Product
    shape: tuple[int, ...]  # in which it takes the vectors
    result_shape: tuple[int, ...]


def _forward(geometry: Geometry, weights: np.ndarray, source: np.dtype) -> Product:
    correlation, memo = (
        Correlation.find_shared(geometry, source, weights.dtype),
        dict[tuple, tuple](),
    )
    return lambda x, workers: correlation(x, weights, None, workers, memo)


def _operand(x: Any) -> Any:
    """SciPy's `@` would drop a mask."""
    return x if isinstance(x, LinearOperator) or issparse(x) or np.isscalar(x) else as_array("x", x)


class CorrelationOperator(LinearOperator):
    """The matrix of a correlation, or its transpose. Threads may share it, and it pickles.

    Attributes
    ----------
    input_shape, output_shape
        The shapes of the arrays that it takes and gives, flattened, as vectors.
    """

    def __init__(self, shape: MatrixShape, weights: np.ndarray, workers: int | None) -> None:
        self._matrix, self._weights, self._workers = shape, weights, workers
        self.input_shape, self.output_shape = shape.input_shape, shape.output_shape
        self._transposed = False
        self._products: dict[tuple, _PreparedProduct] = {}
        self._kept: dict[tuple, Product | None] = {}  # batches of all sizes share a matrix
        self._turns: dict[bool, CorrelationOperator] = {}
        super().__init__(weights.dtype, shape.toeplitz)

    def _multiply(self, vectors: Any, adjoint: bool) -> np.ndarray:
        """`vectors` is one vector, or a matrix whose columns become a batch axis."""
        if type(vectors) is not np.ndarray:
            vectors = as_array("x", vectors.toarray() if issparse(vectors) else vectors)
        key = vectors.dtype, vectors.shape[1:], adjoint
        product, shape, flat = self._products.get(key) or lasting(self._prepare, *key)
        return product(vectors.reshape(shape), self._workers).reshape(flat)

    def _prepare(self, source: np.dtype, batch: tuple, adjoint: bool) -> _PreparedProduct:
        count = math.prod(batch)
        weights = self._weights.conj() if adjoint else self._weights
        geometry = Geometry((*self._matrix.geometry, Axis(count)))
        operands = geometry, weights[..., None], checked_dtype("x", source)
        general = partial(_forward if adjoint == self._transposed else transposed, *operands)
        weights = weights.astype(dtypes.result_dtype(source, weights.dtype, None))
        quick = self._shortcut(weights, count, adjoint)
        product = shortcuts.exactly(quick, weights, source, general) if quick else general()
        shape = self.output_shape if adjoint else self.input_shape
        prepared = _PreparedProduct(product, (*shape, count), (self.shape[adjoint], *batch))
        if len(self._products) >= KEPT_PRODUCTS:
            self._products.clear()
        self._products[source, batch, adjoint] = prepared
        return prepared

    def _shortcut(self, weights: np.ndarray, count: int, adjoint: bool) -> Product | None:
        shape, dtype, turns = self._matrix, weights.dtype, adjoint != self._transposed
        if shortcuts.only_scales(shape.geometry, dtype):
            return shortcuts.by_scaling(weights.reshape(()))
        overflows = dtype.kind == "i" and dtypes.magnitude_sum(weights) >= 2**63
        if overflows or not shortcuts.keeps_matrix(shape.geometry, count, dtype):
            return None
        key = dtype, adjoint, count > 1
        if key not in self._kept:
            matrix = build_csr(shape.windows, shape.input_shape, weights, self._workers)
            self._kept[key] = shortcuts.by_matrix(matrix.T if turns else matrix, count > 1)
        return self._kept[key]

    def dot(self, x: Any) -> Any:
        return LinearOperator.dot(self, x if type(x) is np.ndarray else _operand(x))

    __mul__ = dot

    def __rmul__(self, x: Any) -> Any:
        return super().__rmul__(_operand(x))

    def _matmat(self, vectors: Any) -> np.ndarray:
        return self._multiply(vectors, False)

    def _rmatmat(self, vectors: Any) -> np.ndarray:
        return self._multiply(vectors, True)

    _matvec, _rmatvec = _matmat, _rmatmat

    def _turned(self, conjugated: bool) -> "CorrelationOperator":
        turned = copy.copy(self)
        turned._transposed, turned.shape = not self._transposed, self.shape[::-1]
        turned.input_shape, turned.output_shape = self.output_shape, self.input_shape
        turned._weights = self._weights.conj() if conjugated else self._weights
        return turned

    def _kept_turn(self, conjugated: bool) -> "CorrelationOperator":
        """So that `A.T @ y` in a loop prepares its product once."""
        if conjugated not in self._turns:
            self._turns[conjugated] = self._turned(conjugated)
        return self._turns[conjugated]

    def _transpose(self) -> "CorrelationOperator":
        return self._kept_turn(False)

    def _adjoint(self) -> "CorrelationOperator":
        return self._kept_turn(True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_products", "_kept", "_turns", "_xp"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_products": {}, "_kept": {}, "_turns": {}}
        LinearOperator.__init__(self, self.dtype, self.shape)  # SciPy 1.18 keeps a module, `_xp`

    def tocsr(self) -> Any:
        """The whole matrix as a `scipy.sparse.csr_array`."""
        matrix = build_csr(
            self._matrix.windows, self._matrix.input_shape, self._weights, self._workers
        )
        return matrix.T.tocsr() if self._transposed else matrix

    def toarray(self) -> np.ndarray:
        """The whole matrix, dense."""
        matrix = build_dense(
            self._matrix.windows, self._matrix.input_shape, self._weights, self._workers
        )
        return matrix.T if self._transposed else matrix


@cached
def _by_blocks(windows: MatrixWindows) -> tuple[Im2col, MatrixWindows]:
    """What places the blocks, and the windows within one."""
    outer, last = (find_windows(Geometry(a), False) for a in (windows.axes[:-1], windows.axes[-1:]))
    return Im2col(outer, "C", np.array([-1]), False), last


class BlockToeplitz(CorrelationOperator):
    """The Toeplitz matrix with each distinct block stored once. It has `@`, `.T` and `.toarray()`.

    Products are `linear_operator`'s, which read each block's diagonals from the kernel.

    Attributes
    ----------
    blocks
        A read-only `csr_array` for each row of the kernel: its matrix along the last axis.
    placement
        Block row i holds `blocks[a]` in block column `placement[i, a]`, or nowhere if that is -1.
        Blocks that a boundary sends to one place add up. In a transpose the blocks are transposed,
        and `placement` has block columns down its side and block rows as its values.
    """

    def __init__(self, shape: MatrixShape, weights: np.ndarray, workers: int | None) -> None:
        super().__init__(shape, weights, workers)
        (place, last), rows = _by_blocks(shape.windows), weights.reshape(-1, *weights.shape[-1:])
        try:
            along_row = find_csr(last, shape.input_shape[-1:], weights.dtype)
        except MemoryError:  # whose advice is this very format
            raise MemoryError(
                f"one block of {self.shape} needs more than is free; {NO_MATRIX}"
            ) from None
        block_rows, block_columns = map(
            math.prod, (shape.output_shape[:-1], shape.input_shape[:-1])
        )
        nbytes = len(rows) * (along_row.nbytes + 8 * block_rows) + 8 * block_columns
        if nbytes >= memory_bytes():
            raise too_large(f"the blocks of a matrix of shape {self.shape}", nbytes, NO_MATRIX)
        self.blocks = tuple(along_row.matrix(row, workers) for row in rows)
        numbers = np.arange(block_columns).reshape(shape.input_shape[:-1])
        self.placement = place(numbers, None, workers)
        for array in self._arrays():
            array.flags.writeable = False

    def _arrays(self) -> list[np.ndarray]:
        return [self.placement, *(a for b in self.blocks for a in (b.data, b.indices, b.indptr))]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def _turned(self, conjugated: bool) -> "BlockToeplitz":
        turned: Any = super()._turned(conjugated)
        turned.blocks = tuple(b.T.conj(copy=False) if conjugated else b.T for b in self.blocks)
        return turned
