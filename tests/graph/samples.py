"""Small graphs, and the window bound for A X W."""

import numpy as np
import scipy.sparse

from fastconv import reference
from tests.checks import assert_within_bound

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


def random_matrix(rng, rows, sources=None, density=0.2, dtype=np.float32):
    """Positive weights, and no entry in every seventh row."""
    shape = rows, rows if sources is None else sources
    dense = rng.uniform(0.5, 2, shape) * (rng.random(shape) < density)
    dense[::7] = 0
    return scipy.sparse.csr_array(dense.astype(dtype))


def normal(rng, *shapes, dtype=np.float32):
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def untidy(matrix, rng):
    """The same matrix, with each entry in two halves and each row shuffled."""
    order = np.lexsort((rng.random(2 * matrix.nnz), np.repeat(matrix.tocoo().row, 2))) // 2
    arrays = matrix.data[order] / 2, matrix.indices[order], 2 * matrix.indptr
    return scipy.sparse.csr_array(arrays, matrix.shape)


def hub(edges, weight=1.0):
    """Node 0 hears every node; the others hear nobody."""
    indptr = np.full(edges + 1, edges, np.int32)
    indptr[0] = 0
    arrays = np.full(edges, weight), np.arange(edges, dtype=np.int32), indptr
    return scipy.sparse.csr_array(arrays, (edges, edges))


def assert_product(result, A, X, W):
    A = A.toarray() if scipy.sparse.issparse(A) else np.asarray(A)
    sizes = (np.abs(np.asarray(M, np.clongdouble)) for M in (A, X, W))
    assert_within_bound(result, reference.graph_conv(A, X, W), reference.graph_conv(*sizes))
