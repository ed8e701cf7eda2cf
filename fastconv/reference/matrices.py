"""The im2col and Toeplitz matrices, and the adjoint of im2col."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from fastconv.reference.grid import _each, extend, padding, widen


def im2col(
    x: ArrayLike,
    kernel_shape: Any,
    *,
    mode: Any = "valid",
    boundary: Any = "fill",
    fillvalue: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    order: str = "C",
) -> np.ndarray:
    """Row i is the window of output i, flattened. It keeps the dtype of `x`."""
    x = np.asarray(x)
    ndim = x.ndim
    taps, boundaries, strides, dilations = (
        _each(value, ndim) for value in (kernel_shape, boundary, stride, dilation)
    )
    extents = [(k - 1) * d + 1 for k, d in zip(taps, dilations, strict=True)]
    for axis, (before, after) in enumerate(padding(mode, extents)):
        x = extend(x, axis, before, after, boundaries[axis], fillvalue)
    windows = sliding_window_view(x, tuple(extents))
    windows = windows[tuple(slice(None, None, step) for step in strides + dilations)]
    if order == "F":
        windows = windows.transpose(*range(ndim), *reversed(range(ndim, 2 * ndim)))
    return np.array(windows).reshape(-1, math.prod(taps))


def _sources(input_shape: Any, kernel_shape: Any, **options: Any) -> np.ndarray:
    """The flat index of the sample behind each entry of im2col; one past the last for the fill."""
    size = int(np.prod(input_shape))
    numbers = np.arange(size).reshape(input_shape)
    options["fillvalue"] = size
    return im2col(numbers, kernel_shape, **options)


def col2im(
    columns: ArrayLike, input_shape: Any, kernel_shape: Any, average: bool = False, **options: Any
) -> np.ndarray:
    """Each sample is the sum, or the mean, of the entries that im2col copies from it."""
    (columns,), sources = widen(columns), _sources(input_shape, kernel_shape, **options)
    sums = np.zeros(int(np.prod(input_shape)) + 1, columns.dtype)
    with np.errstate(invalid="ignore"):
        np.add.at(sums, sources, columns)
        if average:
            counts = np.bincount(sources.ravel(), minlength=len(sums))
            sums = widen(sums, 1.0)[0] / np.maximum(counts, 1)
    return sums[:-1].reshape(input_shape)


def toeplitz(kernel: ArrayLike, input_shape: Any, flip: bool = False, **options: Any) -> np.ndarray:
    """Dense: entry (i, p) is the sum of the weights with which output i reads sample p."""
    (kernel,) = widen(kernel)
    sources = _sources(input_shape, kernel.shape, **options)
    matrix = np.zeros((len(sources), int(np.prod(input_shape)) + 1), kernel.dtype)
    weights = np.flip(kernel) if flip else np.conj(kernel)
    np.add.at(matrix, (np.arange(len(sources))[:, None], sources), np.ravel(weights))
    return matrix[:, :-1]
