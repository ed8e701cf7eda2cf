"""Correlation as a matrix product: im2col rearranges the input, and toeplitz builds the operator.

SciPy's sparse packages are imported by the calls that return their types, not with fastconv.
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from fastconv.core.arrays import as_array
from fastconv.core.geometry import Mode, PerAxis
from fastconv.core.workers import checked_workers
from fastconv.filtering import result_dtype_for
from fastconv.matrices.arguments import check_device, find_kernel_form
from fastconv.matrices.columns import find_col2im, find_im2col
from fastconv.matrices.stored import build_csr, build_dense

FORMATS = "csr", "dense", "blocks"


def im2col(
    x: ArrayLike,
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
    check_device(device)
    x = as_array("x", x)
    if out is not None:
        dtype = result_dtype_for(out, dtype)
    options = mode, boundary, fillvalue, stride, dilation, order, dtype, clip
    return find_im2col(x.shape, x.dtype, kernel_shape, *options)(x, out, checked_workers(workers))


def col2im(
    columns: ArrayLike,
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
    check_device(device)
    columns = as_array("columns", columns)
    if out is not None:
        dtype = result_dtype_for(out, dtype)
    options = mode, boundary, fillvalue, stride, dilation, order, dtype, clip
    found = find_col2im(columns.shape, columns.dtype, input_shape, kernel_shape, average, *options)
    return found(columns, out, checked_workers(workers))


def toeplitz(
    kernel: ArrayLike,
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
        an array, and "blocks" a `BlockToeplitz`, which stores each distinct block once.
    """
    check_device(device)
    if not isinstance(format, str) or format not in FORMATS:
        raise ValueError(f"format must be 'csr', 'dense' or 'blocks', not {format!r}")
    kernel, workers = as_array("kernel", kernel), checked_workers(workers)
    options = mode, boundary, fillvalue, stride, dilation, flip
    form = find_kernel_form(kernel.shape, kernel.dtype, input_shape, *options)
    if format == "blocks":
        from fastconv.matrices.operators import BlockToeplitz

        return BlockToeplitz(form.geometry, form.weights(kernel), workers)
    build = build_csr if format == "csr" else build_dense
    return build(form.geometry, form.weights(kernel), workers)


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
    """`toeplitz` as a `scipy.sparse.linalg.LinearOperator` that stores only a copy of the kernel.

    It takes the same options, so "same" pads k//2 before an axis. Products in both directions run
    as correlations, and `.H` and `.T` are exact for every boundary, stride and dilation, which a
    flipped kernel is not. Its `output_shape` and `input_shape` give flat vectors their shape back.
    """
    from fastconv.matrices.operators import CorrelationOperator

    check_device(device)
    kernel, workers = as_array("kernel", kernel), checked_workers(workers)
    options = mode, boundary, fillvalue, stride, dilation, flip
    form = find_kernel_form(kernel.shape, kernel.dtype, input_shape, *options)
    return CorrelationOperator(form.geometry, form.weights(kernel), workers)
