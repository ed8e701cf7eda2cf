"""The general form Y = A X W, and convolution on graphs.

A is a `scipy.sparse` matrix of any format, or a dense one. A[i, j] carries node j's features to
node i. A sparse matrix's stored entries are its edges, and a dense one's non-zeros. A CSR matrix
is the fastest: convert any other once if it serves many calls.

X has a row of features for each node. Results have the dtype of X and W, at least float32. Sums
are kept in that dtype, or in float64 if an entry of A needs its range. `workers` is the number of
threads, which never changes a result.
"""

import functools
import math
import numbers
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from fastconv.core.dtypes import FLOAT64, INT64, real_part
from fastconv.core.geometry import integer
from fastconv.core.workers import checked_workers
from fastconv.cpu.graph import attention, normalization, to_csr
from fastconv.cpu.graph.tasks import NeedsFloat64
from fastconv.graph import arguments, calls, formats

__all__ = ["adjacency", "conv", "gat", "gcn", "normalize"]


def conv(
    A: Any, X: ArrayLike, W: ArrayLike | None = None, *, workers: int | None = None
) -> np.ndarray:
    """A X W, for A of shape (O, N), X of (N, C) and W of (C, H). The result is (O, H).

    Without W it is A X. Given a list of H matrices, each kernel has its own receptive field: column
    h of the result is A[h] X W[:, h]. A NaN or Inf in X reaches only the rows that have an edge
    from its node.
    """
    x, w = arguments.features_alone(X) if W is None else arguments.features_and_weights(X, W)
    workers = workers if workers is None else checked_workers(workers)
    if type(A) is not np.ndarray and scipy.sparse.issparse(A):
        return calls.in_range(calls.propagate, formats.from_scipy("A", A), x, w, workers)
    if formats.is_list_of_matrices(A):
        matrices = [formats.as_sparse(f"A[{h}]", matrix) for h, matrix in enumerate(A)]
        return calls.in_range(calls.propagate_each, matrices, x, w, workers)
    matrix = arguments.dense("A", A, "targets", "sources")
    return calls.in_range(calls.propagate_dense, matrix, x, w, workers)


def adjacency(
    edges: ArrayLike,
    num_nodes: int,
    weights: ArrayLike | None = None,
    *,
    undirected: bool = False,
    workers: int | None = None,
) -> scipy.sparse.csr_array:
    """The float64 matrix of a graph: A[target, source] is the weight of that edge, by default 1.

    `edges` has shape (2, E), sources first, like PyTorch Geometric's `edge_index`. Repeated edges
    add up. `undirected` adds the reverse of each edge that is not a loop. Without `weights`, an
    edge that is listed in both directions counts once.
    """
    workers, num_nodes = checked_workers(workers), integer("num_nodes", num_nodes, 0)
    sources, targets = arguments.edge_list(edges, num_nodes)
    if undirected and weights is None:
        return _counted_once(sources, targets, num_nodes, workers)
    values, shape = arguments.edge_weights(weights, len(sources)), (num_nodes, num_nodes)
    format = formats.EDGES if undirected else formats.COO
    entries = formats.from_coordinates("edges", format, targets, sources, values, shape)
    return to_csr.canonical(entries, FLOAT64, workers)


def _counted_once(
    sources: np.ndarray, targets: np.ndarray, nodes: int, workers: int | None
) -> scipy.sparse.csr_array:
    """Each pair of nodes gets the count of whichever direction is listed more often.

    The two directions count in the two halves of an int64, so that one sort serves both.
    """
    ones = np.left_shift(1, (sources < targets) * np.uint8(32), dtype=INT64)
    entries = formats.from_coordinates("edges", formats.EDGES, targets, sources, ones, (nodes,) * 2)
    matrix = to_csr.canonical(entries, INT64, workers)
    counts = matrix.data.view(np.int32)
    matrix.data = np.maximum(counts[::2], counts[1::2], dtype=FLOAT64)
    return matrix


def normalize(
    A: Any, *, self_loops: bool = True, workers: int | None = None
) -> scipy.sparse.csr_array:
    """D^-1/2 A D^-1/2, with D the row sums: float32 for a float32 A, and otherwise float64.

    `self_loops` first gives a loop of weight 1 to each node whose A[i, i] is 0. A node of degree
    0 gets zeros in its row and column; a negative degree is a ValueError.
    """
    workers = checked_workers(workers)
    matrix, dtype = formats.as_square_csr(A, workers)
    result = to_csr.to_scipy(normalization.normalized(matrix, bool(self_loops), dtype, workers))
    result.data = calls.rounded(result.data, dtype)
    return result


def gcn(
    A: Any, X: ArrayLike, W: ArrayLike, *, hops: int = 1, workers: int | None = None
) -> np.ndarray:
    """normalize(A)^hops X W: a graph convolution that reaches the nodes within `hops` steps.

    To run many layers on one graph, call `normalize` once and then `conv`.
    """
    workers, (x, w) = checked_workers(workers), arguments.features_and_weights(X, W)
    hops, (matrix, _) = integer("hops", hops, 0), formats.as_square_csr(A, workers)
    normalized = normalization.normalized(matrix, True, real_part(w.dtype), workers)
    propagate = functools.partial(calls.propagate, hops=hops)
    return calls.in_range(propagate, normalized, x, w, workers)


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
    workers = checked_workers(workers)
    x, w = arguments.features_and_weights(X, W, ("channels", "heads", "features"))
    arguments.require_real("X or W", w)
    if not w.size:
        raise ValueError(f"W has shape {w.shape}, but needs a channel, a head and a feature")
    vectors = arguments.attention_vectors(a_source, a_target, w.shape[1:])
    if not (isinstance(negative_slope, numbers.Real) and math.isfinite(negative_slope)):
        raise ValueError(f"negative_slope must be a finite number, not {negative_slope!r}")
    matrix, _ = formats.as_square_csr(A, workers)
    calls.check_sparse(matrix, x, w.dtype)
    edges = normalization.normalized(matrix, bool(self_loops), None, workers)
    options = attention.AttentionOptions(
        float(negative_slope), bool(concat), bool(return_attention)
    )
    try:
        result, weights = attention.attend(edges, x, w, vectors, options, workers)
    except NeedsFloat64:
        wide = attention.attend(edges, x, w.astype(FLOAT64), vectors, options, workers)
        result, weights = (calls.rounded(part, w.dtype) for part in wide)
    if not return_attention:
        return result
    return result, [to_csr.to_scipy(edges.with_values(head)).copy() for head in weights]
