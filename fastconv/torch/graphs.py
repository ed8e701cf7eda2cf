"""A X W as an operator of `torch.library`, on the three arrays of a sparse A."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fastconv import graph
from fastconv.torch.tensors import as_array, can_serve, define, on_torch_threads


def _as_scipy(format: str, shape: list[int], first: Tensor, second: Tensor, values: Tensor) -> Any:
    one, two, data = map(as_array, (first, second, values))
    parts = (data, (one, two)) if format == "coo" else (data, two, one)
    return getattr(scipy.sparse, f"{format}_array")(parts, shape=tuple(shape))


def _propagate(x: Tensor, w: Tensor | None, transposed: bool, *matrix: Any) -> Tensor:
    a = _as_scipy(*matrix).T if transposed else _as_scipy(*matrix)
    return torch.from_numpy(on_torch_threads(graph.conv, a, as_array(x), as_array(w))).contiguous()


def _fake_propagate(
    x: Tensor, w: Tensor | None, transposed: bool, format: str, shape: list[int], *_: Any
) -> Tensor:
    return x.new_empty(shape[transposed], (x if w is None else w).shape[1])


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, w, ctx.transposed, ctx.format, ctx.shape, *arrays = inputs
    ctx.save_for_backward(None if w is None else x, w, *arrays)


def _backward(ctx: Any, gradient: Tensor) -> tuple:
    (x, w, *arrays), needs = ctx.saved_tensors, ctx.needs_input_grad
    back = propagate(gradient, None, not ctx.transposed, ctx.format, ctx.shape, *arrays)
    by_x = (back if w is None else back @ w.T) if needs[0] else None
    return by_x, x.T @ back if needs[1] else None, *[None] * 6


propagate = define(
    "propagate(Tensor x, Tensor? w, bool transposed, str format, SymInt[] shape, "
    "Tensor first, Tensor second, Tensor values)",
    _propagate,
    _fake_propagate,
    _save,
    _backward,
)


def _parts(matrix: Any) -> tuple[Any, ...]:
    """The format, the shape, two arrays of indices, and the values."""
    shape = list(matrix.shape)
    if scipy.sparse.issparse(matrix):
        if matrix.format in ("csr", "csc"):
            arrays = matrix.indptr, matrix.indices, matrix.data
        else:
            arrays = *(matrix := matrix.tocoo()).coords, matrix.data
        writable = (np.require(array, None, ["C", "W"]) for array in arrays)
        return matrix.format, shape, *map(torch.from_numpy, writable)
    if matrix.layout == torch.sparse_csr:
        return "csr", shape, matrix.crow_indices(), matrix.col_indices(), matrix.values()
    if matrix.layout == torch.sparse_csc:
        return "csc", shape, matrix.ccol_indices(), matrix.row_indices(), matrix.values()
    entries = matrix.to_sparse_coo()
    return "coo", shape, *entries._indices(), entries._values()


def _as_tensor(matrix: Any) -> Tensor:
    if not scipy.sparse.issparse(matrix):
        return torch.as_tensor(matrix)
    _, shape, *indices, values = _parts(matrix.tocoo())
    return torch.sparse_coo_tensor(torch.stack(indices), values, shape, check_invariants=True)


def graph_conv(A: Any, X: Tensor, W: Tensor | None = None) -> Tensor:
    """A X W, or A X without W, as `fastconv.graph.conv`. It is differentiable in X and W.

    A is a sparse tensor or a `scipy.sparse` matrix, and CSR is the fastest. An A that is dense, or
    needs a gradient itself, goes to PyTorch.
    """
    features = (X,) if W is None else (X, W)
    if not all(isinstance(tensor, Tensor) for tensor in features):
        raise TypeError("X and W must be tensors; fastconv.graph.conv takes arrays")
    is_scipy = scipy.sparse.issparse(A)
    if not (is_scipy or isinstance(A, Tensor | np.ndarray)):
        raise TypeError(f"A must be a tensor or a scipy.sparse matrix, not {type(A).__name__}")
    if A.ndim != 2 or X.ndim != 2 or A.shape[1] != X.shape[0]:
        raise ValueError(
            f"A has shape {tuple(A.shape)} and X has shape {tuple(X.shape)}, but they must be "
            "(targets, sources) and (sources, channels)"
        )
    is_sparse = isinstance(A, Tensor) and A.layout != torch.strided
    is_plain = is_sparse and A.is_cpu and not A.requires_grad and A.dtype != torch.bfloat16
    if (is_scipy or is_plain) and can_serve(*features):
        return propagate(X, W, False, *_parts(A))
    weighed = X if W is None else X @ W
    # PyTorch has sparse products in few dtypes, and autocast would take them to another.
    with torch.autocast(X.device.type, enabled=False):
        matrix = _as_tensor(A).to(X.device)
        dtype = torch.promote_types(torch.promote_types(matrix.dtype, weighed.dtype), torch.float32)
        product = torch.mm if matrix.layout == torch.strided else torch.sparse.mm
        result = product(matrix.to(dtype), weighed.to(dtype))
    return result if result.is_complex() else result.to(weighed.dtype)
