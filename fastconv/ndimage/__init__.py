"""Drop-ins for the linear filters of `scipy.ndimage`.

Each function has SciPy's arguments, and these besides, by keyword:

method
    "auto", or a name from `fastconv.plan.METHODS`. It changes the time, and not the answer.
accuracy
    "window" sums float32 in float32; "double" in float64 as SciPy does, at about half the speed.
clip
    Saturate integer results that do not fit, instead of raising OverflowError.
workers
    The number of threads; see `fastconv.set_workers`.
nan
    Of the correlations, convolutions, Gaussian blurs and means: "omit" leaves NaN and masked
    samples out, and multiplies each output by Σk / Σk(present).

The result has the input's dtype, unless `output` is another dtype or an array to write into.
Integer results are rounded to nearest, once, after all passes. `mode` extends `a b c d`:
"reflect" (b a|a b), "constant" (with `cval`), "nearest" (a a|a b), "mirror" (c b|a b) or "wrap"
(c d|a b). A Dask array gives a lazy Dask array.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastconv.core.arrays import as_operand
from fastconv.core.geometry import PerAxis
from fastconv.ndimage import filters
from fastconv.ndimage.calls import run

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "prewitt",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]
Modes: TypeAlias = str | Sequence[str]
Sigmas: TypeAlias = float | Sequence[float]
Radii: TypeAlias = int | Sequence[int | None] | None


def _has_zeros(weights: Any) -> bool:
    """Weights without zeros take a faster loop, which does not look for them."""
    return type(weights) is not np.ndarray or int(np.count_nonzero(weights)) < weights.size


def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """Correlate with N-D weights, which are conjugated if complex.

    An axis of k weights is padded with k//2 + origin samples before. A weight of exactly zero
    takes no part, even against NaN.
    """
    kernel = as_operand("weights", weights)
    options = cval, method, accuracy, clip, nan, _has_zeros(kernel), False, mode, origin, axes
    return run(filters.weighted, input, kernel, output, workers, options)


def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """Convolve with N-D weights: correlate with them flipped, and not conjugated.

    An axis of k weights is padded with (k-1)//2 - origin samples before. A weight of exactly zero
    takes no part, even against NaN.
    """
    kernel = as_operand("weights", weights)
    options = cval, method, accuracy, clip, nan, _has_zeros(kernel), True, mode, origin, axes
    return run(filters.weighted, input, kernel, output, workers, options)


def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """Correlate along one axis. Unlike in `correlate`, a zero weight multiplies: 0·NaN is NaN."""
    kernel = as_operand("weights", weights)
    options = cval, method, accuracy, clip, nan, False, mode, origin, axis
    return run(filters.weighted_line, input, kernel, output, workers, options)


def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """Convolve along one axis. Unlike in `convolve`, a zero weight multiplies: 0·NaN is NaN."""
    kernel = as_operand("weights", weights)
    options = cval, method, accuracy, clip, nan, True, mode, origin, axis
    return run(filters.weighted_line, input, kernel, output, workers, options)


def gaussian_filter(
    input: ArrayLike,
    sigma: Sigmas,
    order: PerAxis = 0,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: Radii = None,
    axes: PerAxis | None = None,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """Blur with a Gaussian, or take derivatives of the blur.

    `sigma`, `order`, `mode` and `radius` take one value, or one for each of `axes`. An axis has
    2·radius + 1 taps; the default radius is truncate·sigma, rounded. Sigma 0 leaves an axis alone.
    """
    options = cval, method, accuracy, clip, nan, sigma, order, mode, truncate, radius, axes
    return run(filters.gaussian, input, None, output, workers, options)


def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """`gaussian_filter` along one axis."""
    options = cval, method, accuracy, clip, nan, sigma, axis, order, mode, truncate, radius
    return run(filters.gaussian_line, input, None, output, workers, options)


def gaussian_laplace(
    input: ArrayLike,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: PerAxis | None = None,
    truncate: float = 4.0,
    radius: Radii = None,
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """The sum of the second derivatives of a Gaussian blur along `axes`.

    As in SciPy, each of several modes extends all axes for the derivative along its own.
    """
    options = cval, method, accuracy, clip, "propagate", 2, sigma, mode, truncate, radius, axes
    return run(filters.gaussian_derivatives, input, None, output, workers, options)


def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: PerAxis | None = None,
    truncate: float = 4.0,
    radius: Radii = None,
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """The length of the gradient of a Gaussian blur, from its derivatives along `axes`.

    As in SciPy, `sigma` is for every axis of the input, in `axes` or not: give 0 for a batch axis.
    Each of several modes extends all axes for the derivative along its own.
    """
    options = cval, method, accuracy, clip, "propagate", 1, sigma, mode, truncate, radius, axes
    return run(filters.gaussian_derivatives, input, None, output, workers, options)


def uniform_filter(
    input: ArrayLike,
    size: PerAxis = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """The mean of each box of `size` samples. A NaN reaches only the boxes that hold it."""
    options = cval, method, accuracy, clip, nan, size, mode, origin, axes
    return run(filters.uniform, input, None, output, workers, options)


def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    nan: str = "propagate",
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """`uniform_filter` along one axis."""
    options = cval, method, accuracy, clip, nan, size, axis, mode, origin
    return run(filters.uniform_line, input, None, output, workers, options)


def laplace(
    input: ArrayLike,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: PerAxis | None = None,
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """The sum of the second differences [1, -2, 1] along `axes`."""
    options = cval, method, accuracy, clip, "propagate", mode, axes
    return run(filters.laplace, input, None, output, workers, options)


def sobel(
    input: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """The difference [-1, 0, 1] along `axis`, smoothed with [1, 2, 1] along every other."""
    options = cval, method, accuracy, clip, "propagate", (1, 2, 1), axis, mode
    return run(filters.edges, input, None, output, workers, options)


def prewitt(
    input: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    method: str = "auto",
    accuracy: str = "window",
    clip: bool = False,
    workers: int | None = None,
) -> Any:
    """The difference [-1, 0, 1] along `axis`, smoothed with [1, 1, 1] along every other."""
    options = cval, method, accuracy, clip, "propagate", (1, 1, 1), axis, mode
    return run(filters.edges, input, None, output, workers, options)
