"""Correlation as a matrix product: im2col rearranges the input, and toeplitz builds the operator.

SciPy's sparse packages are imported by the calls that return their types, not with fastconv.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastconv.core.arrays import as_array
from fastconv.core.devices import involves_gpu
from fastconv.core.first_use import load
from fastconv.core.geometry import Mode, PerAxis
from fastconv.core.matrix_shapes import find_shape
from fastconv.core.workers import checked_workers
from fastconv.filters.calls import load_gpu, result_dtype_for
from fastconv.matrices.arguments import checked_input_shape, find_kernel_form
from fastconv.matrices.calls import find_col2im, find_im2col
from fastconv.matrices.stored import build_csr, build_dense

OPERATORS = "fastconv.matrices.operators"  # imported on first use, since it loads SciPy's solvers
FORMATS = "csr", "dense", "blocks"


def _take(name: str, value: Any, out: Any, device: Any) -> tuple[Any, Any, Any]:
    """The module for a call that involves a GPU, or None, and the arrays as it takes them."""
    if device is None and type(value) is np.ndarray:
        return None, value, out
    if involves_gpu(device, value):
        return load_gpu(__name__), load_gpu().take_array(name, value), load_gpu().take_out(out)
    return None, as_array(name, value), out


def im2col(
    x: Any,
    kernel_shape: PerAxis,
    *,
    mode: Mode = "valid",
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    order: str = "C",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    out: Any = None,
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """The matrix with one row for each window of `x`, of any number of dimensions.

    `im2col(x, k.shape) @ k.ravel()` is `correlate(x, k, "valid").ravel()` for a real kernel. In
    two dimensions the shape is (H'·W', kh·kw), and row i·W' + j is the window of output (i, j).

    Parameters
    ----------
    kernel_shape
        The taps along each axis of `x`, or one number for all. Give 1 for a batch axis.
    mode, boundary, fillvalue, stride, dilation, dtype, clip, out, workers, device
        As in `correlate`, so "same" pads k//2 before an axis. In "valid" mode the kernel must fit
        inside `x`. The dtype is by default that of `x`, in native byte order.
    order
        "C" flattens each window by rows, "F" by columns. The rows keep their order.
    """
    gpu, x, out = _take("x", x, out, device)
    if out is not None:
        dtype = result_dtype_for(out, dtype)
    options = kernel_shape, mode, boundary, fillvalue, stride, dilation, order, dtype, clip
    found = find_im2col((x.ndim, x.dtype), options)
    workers = workers if workers is None else checked_workers(workers)
    return gpu.im2col(found, x, out, workers, device) if gpu else found(x, out, workers)


def col2im(
    columns: Any,
    input_shape: PerAxis,
    kernel_shape: PerAxis,
    *,
    average: bool = False,
    mode: Mode = "valid",
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    order: str = "C",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    out: Any = None,
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """The adjoint of `im2col`: each sample is the sum of the entries that were copied from it.

    The options are those of `im2col`, so "same" pads k//2 before an axis. Entries that stand for
    the fill value are dropped, whatever it is, and a sample that no window holds is 0.

    `average=True` divides each sum by its number of entries, which undoes `im2col`. The result has
    the dtype of `columns` unless `dtype=` or `out=` says otherwise: integer sums are exact or raise
    OverflowError, and integer averages are rounded to nearest.
    """
    gpu, columns, out = _take("columns", columns, out, device)
    if out is not None:
        dtype = result_dtype_for(out, dtype)
    options = kernel_shape, average, mode, boundary, fillvalue, stride, dilation, order, dtype, clip
    input_shape = checked_input_shape(input_shape)
    windows, found = find_col2im((len(input_shape), columns.dtype), options)
    shape = find_shape(windows, input_shape)
    if columns.shape != shape.im2col:
        raise ValueError(
            f"columns has shape {columns.shape}, but with these options im2col gives "
            f"{shape.im2col}: a row for each of {shape.output_shape} windows, and a column for "
            f"each of {windows.axes.kernel_shape} taps"
        )
    workers = workers if workers is None else checked_workers(workers)
    if gpu:
        return gpu.col2im(found, shape, columns, out, workers, device)
    return found(shape, columns, out, workers)


def toeplitz(
    kernel: Any,
    input_shape: PerAxis,
    *,
    mode: Mode = "valid",
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    flip: bool = False,
    format: str = "csr",
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """The matrix A with `A @ x.ravel() == correlate(x, kernel, mode).ravel()`.

    In two dimensions it is doubly blocked Toeplitz, of shape (H'·W', H·W). Taps that a boundary
    sends to the same sample are added into one entry, and weights of zero are stored. Integer and
    bool weights are widened to int64, and float16 to float32.

    Parameters
    ----------
    mode, boundary, stride, dilation, workers, device
        As in `correlate`, so "same" pads k//2 before an axis. In "valid" mode the kernel must fit
        inside the input.
    fillvalue
        Only 0: with any other the correlation is not linear.
    flip
        Convolve instead: reverse the kernel, and do not conjugate it.
    format
        "csr" gives a canonical `scipy.sparse.csr_array`, with 64-bit indices where needed, "dense"
        an array, and "blocks" a `BlockToeplitz`, which stores each distinct block once. A
        kernel on a GPU gives "csr" as (data, indices, indptr, shape) in its library's arrays.
    """
    if not isinstance(format, str) or format not in FORMATS:
        raise ValueError(f"format must be 'csr', 'dense' or 'blocks', not {format!r}")
    gpu, kernel, _ = _take("kernel", kernel, None, device)
    workers = workers if workers is None else checked_workers(workers)
    options = mode, boundary, fillvalue, stride, dilation, flip
    input_shape = checked_input_shape(input_shape)
    form = find_kernel_form((kernel.shape, kernel.dtype, len(input_shape)), options)
    if gpu:
        return gpu.toeplitz(form, input_shape, kernel, format, workers, device)
    if format == "blocks":
        shape = find_shape(form.windows, input_shape)
        return load(OPERATORS).BlockToeplitz(shape, form.weights(kernel), workers)
    build = build_csr if format == "csr" else build_dense
    return build(form.windows, input_shape, form.weights(kernel), workers)


def linear_operator(
    kernel: ArrayLike,
    input_shape: PerAxis,
    *,
    mode: Mode = "valid",
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    flip: bool = False,
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """`toeplitz` as a `scipy.sparse.linalg.LinearOperator` that copies the kernel.

    It takes the same options, so "same" pads k//2 before an axis. Products run as correlations,
    and `.H` and `.T` are exact for every boundary, stride and dilation, which a flipped kernel is
    not. Its `output_shape` and `input_shape` give flat vectors their shape back. With a stride
    or a dilation, a product may build and keep the matrix, if that is quicker and under 32 MB.
    """
    if involves_gpu(device, kernel):
        raise ValueError("a LinearOperator runs on the CPU; on a GPU, use toeplitz or correlate")
    kernel, workers = as_array("kernel", kernel), checked_workers(workers)
    options = mode, boundary, fillvalue, stride, dilation, flip
    input_shape = checked_input_shape(input_shape)
    form = find_kernel_form((kernel.shape, kernel.dtype, len(input_shape)), options)
    shape = find_shape(form.windows, input_shape)
    return load(OPERATORS).CorrelationOperator(shape, form.weights(kernel), workers)
