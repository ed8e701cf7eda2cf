"""The general form Y = A X W, and convolution on graphs.

A is a `scipy.sparse` matrix of any format, or a dense one. A[i, j] carries node j's features to
node i. A sparse matrix's stored entries are its edges, and a dense one's non-zeros. A CSR matrix
is read in place; any other is converted at every call.

X has a row of features for each node. Results have the dtype of X and W, at least float32, and A
is cast to it. `workers` is the number of threads, which never changes a result.
"""

import math
import numbers
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from fastconv.core.dtypes import FLOAT32, FLOAT64, real_part
from fastconv.core.geometry import integer
from fastconv.core.workers import checked_workers
from fastconv.cpu.graph import attention, loops, products
from fastconv.cpu.graph.csr import Csr
from fastconv.cpu.graph.features import Features
from fastconv.graph import inputs

__all__ = ["adjacency", "conv", "gat", "gcn", "normalize"]
DENSE_SHARE = 1 / 32  # with more non-zeros than this, listing them costs more than a dense product


def conv(A: Any, X: ArrayLike, W: ArrayLike, *, workers: int | None = None) -> np.ndarray:
    """A X W, for A of shape (O, N), X of (N, C) and W of (C, H). The result is (O, H).

    Given a list of H matrices, each kernel has its own receptive field: column h of the result is
    A[h] X W[:, h]. A NaN or Inf in X reaches only the rows that have an edge from its node.
    """
    workers, (x, w) = checked_workers(workers), _operands(X, W, "outputs")
    if inputs.is_list_of_matrices(A):
        return _conv_each([inputs.as_csr(f"A[{h}]", a) for h, a in enumerate(A)], x, w, workers)
    if not scipy.sparse.issparse(A):
        A = inputs.dense("A", A, "targets", "sources")
        if _suits_dense_product(A, x, w):
            return products.convolve_dense(np.ascontiguousarray(A, x.dtype), x, w, workers)
    return _propagate(inputs.as_csr("A", A), x, w, 1, workers)


def adjacency(
    edges: ArrayLike, num_nodes: int, weights: ArrayLike | None = None, *, undirected: bool = False
) -> scipy.sparse.csr_array:
    """The float64 matrix of a graph: A[target, source] is the weight of that edge, by default 1.

    `edges` has shape (2, E), sources first, like PyTorch Geometric's `edge_index`. Repeated edges
    add up. `undirected` adds the reverse of each edge that is not a loop.
    """
    num_nodes = integer("num_nodes", num_nodes, 0)
    sources, targets = inputs.as_edges(edges, num_nodes)
    values = np.ones(len(sources)) if weights is None else inputs.dense("weights", weights, "E")
    inputs.require_real("weights", values)
    if len(values) != len(sources):
        raise ValueError(f"weights has {len(values)} values, but there are {len(sources)} edges")
    if undirected:
        mirrored = sources != targets
        pairs = (sources, targets), (targets, sources), (values, values)
        sources, targets, values = (np.concatenate([a, b[mirrored]]) for a, b in pairs)
    entries = values.astype(FLOAT64, copy=False), (targets, sources)
    return scipy.sparse.csr_array(entries, (num_nodes, num_nodes))


def normalize(
    A: Any, *, self_loops: bool = True, workers: int | None = None
) -> scipy.sparse.csr_array:
    """D^-1/2 A D^-1/2, with D the row sums: float32 for a float32 A, and otherwise float64.

    `self_loops` first gives a loop of weight 1 to each node whose A[i, i] is 0. A node of degree
    0 gets zeros in its row and column; a negative degree is a ValueError.
    """
    workers, matrix = checked_workers(workers), inputs.as_square_csr(A)
    scaled = loops.normalized(matrix, bool(self_loops), matrix.values.dtype, workers)
    return scipy.sparse.csr_array(
        (scaled.values, scaled.indices, scaled.indptr), (scaled.rows,) * 2
    )


def gcn(
    A: Any, X: ArrayLike, W: ArrayLike, *, hops: int = 1, workers: int | None = None
) -> np.ndarray:
    """normalize(A)^hops X W: a graph convolution that reaches the nodes within `hops` steps.

    To run many layers on one graph, call `normalize` once and then `conv`.
    """
    workers, (x, w) = checked_workers(workers), _operands(X, W, "outputs")
    hops, matrix = integer("hops", hops, 0), inputs.as_square_csr(A)
    return _propagate(
        loops.normalized(matrix, True, real_part(x.dtype), workers), x, w, hops, workers
    )


def gat(
    A: Any,
    X: ArrayLike,
    W: ArrayLike,
    a_source: ArrayLike,
    a_target: ArrayLike,
    *,
    negative_slope: float = 0.2,
    concat: bool = True,
    self_loops: bool = True,
    return_attention: bool = False,
    workers: int | None = None,
) -> Any:
    """Graph attention, for W of shape (C, heads, F) and each `a` of (heads, F).

    In each head, the edge from j to i scores LeakyReLU(a_target·Wxᵢ + a_source·Wxⱼ), and node i
    sums the Wxⱼ by the softmax of its scores. Only A's pattern counts, so a repeated edge counts
    once. The result is (N, heads·F), or without `concat` the mean of the heads, (N, F).

    With `return_attention` it is (result, matrices): a CSR matrix for each head, whose rows sum
    to 1. A node with no incoming edge has an empty row there, and zeros in the result.
    """
    workers, (x, w) = checked_workers(workers), _operands(X, W, "heads", "features")
    inputs.require_real("X or W", x)
    if not w.size:
        raise ValueError(f"W has shape {w.shape}, but needs a channel, a head and a feature")
    vectors = np.empty((2, *w.shape[1:]))
    for place, name, given in zip(
        vectors, ("a_source", "a_target"), (a_source, a_target), strict=True
    ):
        vector = inputs.dense(name, given, "heads", "features")
        inputs.require_real(name, vector)
        if vector.shape != place.shape:
            raise ValueError(f"{name} has shape {vector.shape}, but W needs {place.shape}")
        place[...] = vector
    if not (isinstance(negative_slope, numbers.Real) and math.isfinite(negative_slope)):
        raise ValueError(f"negative_slope must be a finite number, not {negative_slope!r}")
    matrix = inputs.as_square_csr(A)
    _check_sources(matrix, x)
    edges = loops.neighbourhoods(matrix, bool(self_loops), workers)
    options = float(negative_slope), bool(concat), bool(return_attention)
    result, weights = attention.attend(edges, x, w, vectors, *options, workers)
    if not return_attention:
        return result
    arrays = ((head, edges.indices.copy(), edges.indptr.copy()) for head in weights)
    return result, [scipy.sparse.csr_array(parts, (edges.rows,) * 2) for parts in arrays]


def _operands(X: ArrayLike, W: ArrayLike, *axes: str) -> tuple[np.ndarray, np.ndarray]:
    """X and W in the result's dtype. `axes` are those of W after the first."""
    x, w = inputs.dense("X", X, "nodes", "channels"), inputs.dense("W", W, "channels", *axes)
    if x.shape[1] != len(w):
        raise ValueError(
            f"W has shape {w.shape}, but X of shape {x.shape} needs it to have {x.shape[1]} rows"
        )
    dtype = np.promote_types(np.promote_types(x.dtype, w.dtype), FLOAT32)
    return np.ascontiguousarray(x, dtype), w.astype(dtype, copy=False)


def _check_sources(matrix: Csr, x: np.ndarray) -> None:
    if matrix.sources != len(x):
        raise ValueError(
            f"X has shape {x.shape}, but {matrix.name} of shape {(matrix.rows, matrix.sources)} "
            f"needs it to have {matrix.sources} rows"
        )
    if matrix.values.dtype.kind == "c" and x.dtype.kind != "c":
        raise TypeError(f"{matrix.name} is complex, but X and W are real: cast X to complex")


def _suits_dense_product(matrix: np.ndarray, x: np.ndarray, w: np.ndarray) -> bool:
    """A dense product multiplies the zeros too, which is harmless only beside finite numbers."""
    if matrix.shape[1] != len(x) or "c" in (matrix.dtype.kind, x.dtype.kind) or not w.size:
        return False
    if np.count_nonzero(matrix != 0) <= DENSE_SHARE * matrix.size:
        return False
    largest = float(np.abs(x).max()) * float(np.abs(w).max()) * len(w)
    return largest < float(np.finfo(x.dtype).max)


def _propagate(
    matrix: Csr, x: np.ndarray, w: np.ndarray, hops: int, workers: int | None
) -> np.ndarray:
    _check_sources(matrix, x)
    if not w.size:
        matrix.check()
        return np.zeros((matrix.rows, w.shape[1]), x.dtype)
    if x.dtype.kind == "c":
        return _propagate_complex(matrix, x, w, hops, workers)
    if hops:
        return products.convolve(matrix, x, w, hops, workers)
    return products.mix(x, w, Features.result(len(x), w.shape[1], x.dtype), workers).data


def _propagate_complex(
    matrix: Csr, x: np.ndarray, w: np.ndarray, hops: int, workers: int | None
) -> np.ndarray:
    """As reals: X's two parts are channels, and each weight is a 2×2 block."""
    real = real_part(x.dtype)
    blocks = np.array([[w.real, w.imag], [-w.imag, w.real]]).transpose(2, 0, 3, 1)

    def apply(values: np.ndarray) -> np.ndarray:
        part = matrix._replace(values=np.ascontiguousarray(values))
        weights = blocks.reshape(2 * len(w), -1)
        return _propagate(part, x.view(real), weights, hops, workers).view(x.dtype)

    result = apply(matrix.values.real)
    if matrix.values.dtype.kind == "c":
        with np.errstate(invalid="ignore"):
            result += 1j * apply(matrix.values.imag)
    return result


def _conv_each(
    matrices: list[Csr], x: np.ndarray, w: np.ndarray, workers: int | None
) -> np.ndarray:
    if len(matrices) != w.shape[1] or not matrices:
        raise ValueError(
            f"A lists {len(matrices)} matrices, but needs one for each column of W, of shape "
            f"{w.shape}, and at least one"
        )
    for matrix in matrices:
        _check_sources(matrix, x)
        if matrix.rows != matrices[0].rows:
            raise ValueError(
                f"{matrix.name} has {matrix.rows} rows, but A[0] has {matrices[0].rows}"
            )
    if x.dtype.kind == "c" or not w.size:
        columns = (_propagate(a, x, w[:, h : h + 1], 1, workers) for h, a in enumerate(matrices))
        return np.hstack(list(columns))
    return products.convolve_each(matrices, x, w, workers)
