"""Supersets of the correlation and convolution functions in `scipy.signal`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastconv.core.arrays import as_array, as_operand
from fastconv.core.geometry import Mode, PerAxis, checked_axes
from fastconv.filters import resampling
from fastconv.filters.calls import run
from fastconv.filters.containers import as_input
from fastconv.filters.omit_nan import omits_nan


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    *,
    method: str = "auto",
    accuracy: str = "window",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    out: Any = None,
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """Cross-correlate two 2-D arrays: Y[i, j] = Σ X[i + a, j + b]·conj(K[a, b]).

    A drop-in for `scipy.signal.correlate2d`; `correlate` describes the arguments. As in SciPy,
    "same" mode pads (k-1)//2 before an axis of k taps here, but k//2 in every other function, so
    an even kernel is centred one sample earlier.
    """
    options = (
        "correlate2d",
        mode,
        method,
        boundary,
        fillvalue,
        1,
        1,
        None,
        accuracy,
        "propagate",
        dtype,
        clip,
    )
    return run(in1, in2, out, workers, device, options)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    *,
    method: str = "auto",
    accuracy: str = "window",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    out: Any = None,
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """Convolve two 2-D arrays: correlate with the kernel flipped, and not conjugated.

    A drop-in for `scipy.signal.convolve2d`; `correlate` describes the arguments. "same" mode pads
    k//2 before an axis of k taps.
    """
    options = (
        "convolve2d",
        mode,
        method,
        boundary,
        fillvalue,
        1,
        1,
        None,
        accuracy,
        "propagate",
        dtype,
        clip,
    )
    return run(in1, in2, out, workers, device, options)


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    method: str = "auto",
    *,
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    accuracy: str = "window",
    nan: str = "propagate",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    out: Any = None,
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """Cross-correlate two arrays of any number of dimensions, as `scipy.signal.correlate` does.

    Parameters
    ----------
    in1, in2
        The input and the kernel, which is conjugated if complex. Neither is changed.
    mode
        "full", "same", "valid", or a (before, after) padding for each filtered axis; a negative
        amount crops, which selects a range of lags. "same" pads k//2 before an axis, where k is
        the dilated extent of the kernel. In "valid" mode either array may be the larger one.
    method
        "auto", or a name from `fastconv.plan.METHODS`. It changes the time, and not the answer
        beyond rounding.
    boundary
        What lies beyond `a b c d`, for all filtered axes or for each: "fill", "wrap", "nearest"
        (a a|a b), "symm" (b a|a b) or "mirror" (c b|a b).
    fillvalue
        The sample beyond a "fill" boundary.
    stride
        Keep every so many outputs, from the first.
    dilation
        The distance between neighbouring taps.
    axes
        The axes to filter; the others are a batch. The kernel has one dimension for each of
        these, or as many as the input, and then its other axes broadcast: a filter bank.
    accuracy
        "window" keeps each output within 1000·eps·Σ|x||k| over its own window. "peak" allows
        1000·eps·max|x|·Σ|k|, as a plain FFT needs, and is faster on data of a wide range.
    nan
        "propagate" lets a NaN reach the windows that hold it. "omit" leaves NaN and masked
        samples out, and multiplies each output by Σk / Σk(present).
    dtype
        The result's dtype; by default that of `out`, or `np.result_type(in1, in2)`. Integer
        results are rounded to nearest, and raise OverflowError where they do not fit.
    clip
        Saturate integer results that do not fit instead.
    out
        An array to write into: NumPy's, xarray's, zarr's or h5py's. It may overlap the inputs.
    workers
        The number of threads; see `set_workers`. It never changes the result.
    device
        "cpu" or "cuda"; by default, where the input lives. The result is where the input is.
    """
    options = (
        "correlate",
        mode,
        method,
        boundary,
        fillvalue,
        stride,
        dilation,
        axes,
        accuracy,
        nan,
        dtype,
        clip,
    )
    return run(in1, in2, out, workers, device, options)


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    method: str = "auto",
    *,
    boundary: str | Sequence[str] = "fill",
    fillvalue: complex = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    accuracy: str = "window",
    nan: str = "propagate",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    out: Any = None,
    workers: int | None = None,
    device: str | None = None,
) -> Any:
    """Convolve two arrays of any number of dimensions, as `scipy.signal.convolve` does.

    This is `correlate` with the kernel flipped and not conjugated, and takes the same arguments.
    "same" mode pads k//2 before an axis, where k is the dilated extent of the kernel.
    """
    options = (
        "convolve",
        mode,
        method,
        boundary,
        fillvalue,
        stride,
        dilation,
        axes,
        accuracy,
        nan,
        dtype,
        clip,
    )
    return run(in1, in2, out, workers, device, options)


def fftconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    axes: PerAxis | None = None,
    *,
    accuracy: str = "window",
    nan: str = "propagate",
) -> Any:
    """`scipy.signal.fftconvolve`'s shapes and dtypes, by whichever method is fastest.

    Unlike a plain FFT, a NaN reaches only the windows that hold it, and zeros give zeros.
    `correlate` describes `accuracy` and `nan`.
    """
    x, kernel = as_input("in1", in1, omits_nan(nan)), as_array("in2", in2)
    if len(x.shape) != kernel.ndim:
        raise ValueError(
            f"in1 and in2 should have the same dimensionality, not {x.shape} and {kernel.shape}"
        )
    if not (all(x.shape) and kernel.size):
        return np.array([])
    if not (isinstance(mode, str) and mode in ("full", "same", "valid")):
        raise ValueError(f"acceptable mode flags are 'valid', 'same', or 'full'; mode is {mode!r}")
    named = checked_axes(axes, kernel.ndim)
    # SciPy multiplies along an axis on which either array has one sample, whatever the mode.
    transformed = [axis for axis in named if 1 not in (x.shape[axis], kernel.shape[axis])]
    dtype = np.promote_types(x.dtype, kernel.dtype)
    if transformed:
        are_floats = x.dtype.kind in "fc" and kernel.dtype.kind in "fc"
        dtype = np.promote_types(dtype, np.float32 if are_floats else np.float64)
    if nan == "omit" and mode != "valid":  # all taps count towards Σk, also those beyond x
        transformed = list(named)
    if mode == "same":  # of the first array's shape along every axis
        middle = [
            slice(None)
            if size > 1 or axis in transformed
            else slice((taps - 1) // 2, (taps + 1) // 2)
            for axis, (size, taps) in enumerate(zip(x.shape, kernel.shape, strict=True))
        ]
        kernel = np.asarray(kernel[tuple(middle)])
    options: dict[str, Any] = {"accuracy": accuracy, "nan": nan, "dtype": dtype}
    if not transformed:
        x = as_operand("in1", x, nan == "omit")  # a stored array takes no new axis
        return convolve(x[np.newaxis], kernel[np.newaxis], mode, axes=0, **options)[0]
    return convolve(x, kernel, mode, axes=transformed, **options)


def oaconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    axes: PerAxis | None = None,
    *,
    accuracy: str = "window",
    nan: str = "propagate",
) -> Any:
    """`scipy.signal.oaconvolve`'s shapes and dtypes. The same as `fftconvolve`."""
    return fftconvolve(in1, in2, mode, axes, accuracy=accuracy, nan=nan)


def upfirdn(
    h: ArrayLike,
    x: ArrayLike,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: complex = 0,
    *,
    workers: int | None = None,
) -> np.ndarray:
    """Upsample, filter and downsample along one axis, as `scipy.signal.upfirdn` does.

    y[m] = Σ x[i]·h[m·down − i·up], with no work on inserted zeros or dropped outputs. The result
    has ⌈((n − 1)·up + len(h)) / down⌉ samples of dtype `np.result_type(h, x, np.float32)`.

    Parameters
    ----------
    h, x
        The filter's weights, in one dimension, and the input. Neither is changed.
    up, down
        Put up − 1 zeros between the samples, and keep every down-th output from the first.
    axis
        The axis of time; the others are a batch.
    mode
        What lies beyond `a b c d`: "constant", "wrap", "edge" (a a|a b), "symmetric" (b a|a b),
        "reflect" (c b|a b), "antisymmetric" (−b −a|a b), "antireflect" (2a−c 2a−b|a b), or the
        line through the last two samples, "smooth", or through both ends, "line".
    cval
        The sample beyond the ends in "constant" mode.
    workers
        The number of threads; see `set_workers`. It never changes the result.
    """
    return resampling.run(h, x, up, down, axis, mode, cval, workers)
