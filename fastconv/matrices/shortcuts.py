"""The products of an operator that are quicker as something other than a correlation.

With a stride, few windows share a sample, so laying the samples out takes longer than the sums.
Such an operator's matrix has few entries for each sample, and is kept if it is small.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.geometry import Geometry
from fastconv.cpu.graph.csr import Csr
from fastconv.cpu.graph.products import convolve
from fastconv.cpu.products.sparse import BLOCK_TERMS
from fastconv.matrices.adjoint import Product

KEPT_BYTES = 32 << 20  # of one matrix
# The entries for each sample up to which the matrix wins: for a real vector, for complex ones, and
# for a real batch, along which the sparse product's vectors run.
REAL_ENTRIES, COMPLEX_ENTRIES, BATCH_ENTRIES = 2.5, 6, 32
FEWEST_PHASES = 8  # with fewer, a correlation of one real vector is quicker
LONG_ROW = 16  # entries, from which the sparse product beats SciPy's for one vector


def keeps_matrix(geometry: Geometry, count: int, dtype: np.dtype) -> bool:
    """For products of this dtype with `count` vectors at once."""
    entries, samples = geometry.outputs * geometry.taps, math.prod(geometry.input_shape)
    phases = math.prod(axis.stride for axis in geometry if axis.outputs > 1)
    if (entries + samples) * (dtype.itemsize + 4) > KEPT_BYTES or not entries * samples * count:
        return False
    if dtype.kind == "c":
        return phases > 1 and entries <= COMPLEX_ENTRIES * samples
    if count == 1:
        return phases >= FEWEST_PHASES and entries <= REAL_ENTRIES * samples
    is_dilated = any(axis.dilation > 1 and axis.taps > 1 for axis in geometry)
    return (phases > 1 or is_dilated) and entries <= BATCH_ENTRIES * samples


def by_matrix(matrix: Any, is_batch: bool) -> Product | None:
    """For a CSR or CSC matrix. None if it is empty, or its sums are too long for SciPy's loop."""
    dtype, sources = matrix.dtype, matrix.shape[1]
    if not matrix.nnz:
        return None
    has_long_rows = dtype.kind == "f" and matrix.nnz >= LONG_ROW * matrix.shape[0]
    if has_long_rows or (is_batch and dtype.kind != "c"):
        rows = matrix.tocsr()
        csr = Csr(rows.indptr, rows.indices, rows.data, sources, "the operator")
        return lambda x, workers: convolve(
            csr, np.asarray(x, dtype).reshape(sources, -1), None, 1, workers
        )
    terms = np.diff(matrix.indptr) if matrix.format == "csr" else np.bincount(matrix.indices)
    if terms.max() > BLOCK_TERMS:
        return None
    return lambda x, _: matrix @ np.asarray(x, dtype).reshape(sources, -1)


def only_scales(geometry: Geometry, dtype: np.dtype) -> bool:
    """One tap on each sample, in a dtype that a correlation would convert or take apart."""
    same = all(
        axis.taps == axis.stride == 1 and axis.before == axis.after == 0 for axis in geometry
    )
    return same and dtype.kind != "f"


def by_scaling(weight: np.ndarray) -> Product:
    return np.errstate(all="ignore")(lambda x, _: np.multiply(x, weight, dtype=weight.dtype))


def exactly(
    product: Product, weights: np.ndarray, source: np.dtype, general: Callable[[], Product]
) -> Product:
    """`product`, which wraps around, for as long as no integer sum can pass 64 bits."""
    if weights.dtype.kind != "i":
        return product
    most, general = (2**63 - 1) // (dtypes.magnitude_sum(weights) or 1), cache(general)
    if dtypes.integer_range(source)[1] < most:
        return product
    return lambda x, workers: (product if dtypes.largest_magnitude(x) <= most else general())(
        x, workers
    )
