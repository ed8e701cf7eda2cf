"""The general form and graph convolutions, on dense matrices whose zeros are no edges."""

from typing import Any

import numpy as np


def _wide(array: Any) -> np.ndarray:
    array = np.asarray(array.toarray() if hasattr(array, "toarray") else array)
    return array.astype(np.promote_types(array.dtype, np.longdouble))


def graph_conv(A: Any, X: Any, W: Any) -> np.ndarray:
    """Row i of A X W sums A[i, j]·(X W)[j] over the edges from j to i."""
    A = _wide(A)
    with np.errstate(invalid="ignore"):
        mixed = _wide(X) @ _wide(W)
        rows = [row[row != 0] @ mixed[row != 0] for row in A]
    return np.array(rows, np.result_type(A, mixed)).reshape(len(A), mixed.shape[1])


def normalize(A: Any, *, self_loops: bool = True) -> np.ndarray:
    A = _wide(A)
    if self_loops:
        A += np.diag(A.diagonal() == 0)
    degrees = A.sum(axis=1)
    scales = np.divide(1, np.sqrt(degrees), out=np.zeros_like(degrees), where=degrees != 0)
    return scales[:, None] * A * scales


def gcn(A: Any, X: Any, W: Any, *, hops: int = 1) -> np.ndarray:
    return graph_conv(np.linalg.matrix_power(normalize(A), hops), X, W)


def gat(
    A: Any,
    X: Any,
    W: Any,
    a_source: Any,
    a_target: Any,
    *,
    negative_slope: float = 0.2,
    concat: bool = True,
    self_loops: bool = True,
    return_attention: bool = False,
) -> Any:
    edges = _wide(A) != 0
    if self_loops:
        np.fill_diagonal(edges, True)
    mixed = np.einsum("nc,chf->hnf", _wide(X), _wide(W))
    source, target = (np.einsum("hnf,hf->hn", mixed, _wide(a)) for a in (a_source, a_target))
    attention = np.zeros((len(mixed), *edges.shape), np.longdouble)
    heads = np.zeros_like(mixed)
    for i in np.flatnonzero(edges.any(axis=1)):
        scores = target[:, i, None] + source[:, edges[i]]
        scores = np.where(scores < 0, negative_slope * scores, scores)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        attention[:, i, edges[i]] = weights = weights / weights.sum(axis=1, keepdims=True)
        heads[:, i] = np.einsum("hj,hjf->hf", weights, mixed[:, edges[i]])
    result = np.hstack(list(heads)) if concat else heads.mean(axis=0)
    return (result, attention) if return_attention else result
