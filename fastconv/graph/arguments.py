"""Checks the dense arguments."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastconv.core.arrays import as_array, checked_dtype
from fastconv.core.dtypes import FLOAT32, FLOAT64

COMMON_DTYPES = frozenset((FLOAT32, FLOAT64))  # these skip the checks, which count in a small call


def dense(name: str, value: Any, *axes: str) -> np.ndarray:
    """An array of numbers that has these axes."""
    array = value if type(value) is np.ndarray else as_array(name, value)
    if array.dtype not in COMMON_DTYPES:
        checked_dtype(name, array.dtype)
    if array.ndim != len(axes):
        raise ValueError(f"{name} has shape {array.shape}, but must be ({', '.join(axes)})")
    return array


def require_real(name: str, array: np.ndarray) -> None:
    if array.dtype.kind == "c":
        raise TypeError(f"{name} has dtype {array.dtype}, but must be real here")


def features_alone(X: ArrayLike) -> tuple[np.ndarray, None]:
    """X in the result's dtype, for a call without W."""
    x = dense("X", X, "nodes", "channels")
    return np.asarray(x, np.promote_types(x.dtype, FLOAT32)), None


def features_and_weights(
    X: ArrayLike, W: ArrayLike, axes: tuple[str, ...] = ("channels", "outputs")
) -> tuple[np.ndarray, np.ndarray]:
    """X as it is, and W, which has these axes, in the result's dtype."""
    if (
        type(X) is np.ndarray
        and type(W) is np.ndarray
        and X.dtype == W.dtype in COMMON_DTYPES
        and X.ndim == 2
        and W.ndim == len(axes)
        and X.shape[1] == len(W)
    ):
        return X, W
    x, w = dense("X", X, "nodes", "channels"), dense("W", W, *axes)
    if x.shape[1] != len(w):
        raise ValueError(
            f"W has shape {w.shape}, but X of shape {x.shape} needs it to have {x.shape[1]} rows"
        )
    return x, np.asarray(w, np.promote_types(np.promote_types(x.dtype, w.dtype), FLOAT32))


def attention_vectors(a_source: ArrayLike, a_target: ArrayLike, shape: tuple) -> np.ndarray:
    """Both, stacked, in float64."""
    vectors = np.empty((2, *shape))
    for number, (name, given) in enumerate([("a_source", a_source), ("a_target", a_target)]):
        vector = dense(name, given, "heads", "features")
        require_real(name, vector)
        if vector.shape != shape:
            raise ValueError(f"{name} has shape {vector.shape}, but W needs {shape}")
        vectors[number] = vector
    return vectors


def edge_list(edges: ArrayLike, num_nodes: int) -> np.ndarray:
    pairs = as_array("edges", edges)
    if pairs.shape in ((0,), (2, 0)):
        return np.empty((2, 0), np.int64)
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
    return pairs


def edge_weights(weights: ArrayLike | None, edges: int) -> np.ndarray:
    values = np.ones(edges) if weights is None else dense("weights", weights, "E")
    require_real("weights", values)
    if len(values) != edges:
        raise ValueError(f"weights has {len(values)} values, but there are {edges} edges")
    return values
