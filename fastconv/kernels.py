"""Designed kernels: weights for `fastconv.correlate`.

Kernels of whole numbers are int64, so that integer samples give exact results; the others are
float64. Cast a kernel with `.astype(np.float32)` to keep a float32 image in float32.
"""

import functools
import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.polynomial.hermite_e import hermeval
from numpy.typing import ArrayLike

from fastconv.core import dtypes
from fastconv.core.arrays import allocate, as_array, checked_dtype
from fastconv.core.factors import outer
from fastconv.core.geometry import PerAxis, checked_shape, integer, per_axis
from fastconv.core.options import frozen
from fastconv.signal import convolve

__all__ = ["box", "compose", "derivative", "gaussian", "laplacian"]
MAX_ORDER = 64  # its binomial coefficients still fit int64
MAX_ACCURACY = 256
_TOO_LARGE = "ask for a smaller kernel"


def laplacian(neighbors: int = 4) -> np.ndarray:
    """The 3×3 Laplacian: ones at the 4 or 8 neighbours, and −4 or −8 at the centre.

    It is unscaled: on a unit grid, 4 neighbours approximate ∇²f, and 8 approximate 3∇²f.
    """
    if integer("neighbors", neighbors) not in (4, 8):
        raise ValueError(f"neighbors must be 4 or 8, not {neighbors}")
    corner = neighbors == 8
    return np.array([[corner, 1, corner], [1, -neighbors, 1], [corner, 1, corner]], np.int64)


def derivative(
    order: int, accuracy: int | None = None, *, axis: int = -1, ndim: int = 1
) -> np.ndarray:
    """A finite difference on a unit grid. For a spacing h, divide by h**order.

    Parameters
    ----------
    order
        Which derivative, up to 64.
    accuracy
        None gives the shortest kernel: order + 1 whole numbers, equal to `order` composed first
        differences, so `derivative(1)` is [-1, 1]. It estimates the derivative at the middle of
        its taps, which for an odd order lies between two samples. An even number p, up to 256,
        gives the central stencil whose error is O(h**p), each weight rounded from an exact ratio.
    axis, ndim
        The kernel has `ndim` dimensions, and its taps lie along `axis`.
    """
    order, ndim = integer("order", order, 0), integer("ndim", ndim, 1)
    axis = normalize_axis_index(integer("axis", axis), ndim)
    if order > MAX_ORDER:
        raise ValueError(f"order must be at most {MAX_ORDER}, not {order}")
    if accuracy is None:
        signed = [(-1) ** (order - tap) * math.comb(order, tap) for tap in range(order + 1)]
        weights = np.array(signed, np.int64)
    else:
        accuracy = integer("accuracy", accuracy, 2)
        if accuracy % 2 or accuracy > MAX_ACCURACY:
            raise ValueError(
                f"accuracy must be an even number up to {MAX_ACCURACY}, as that of a central "
                f"stencil is, or None; got {accuracy}"
            )
        weights = np.array(_central_stencil(order, (order + accuracy - 1) // 2), np.float64)
    return weights.reshape([-1 if number == axis else 1 for number in range(ndim)])


def _central_stencil(order: int, radius: int) -> list[Fraction]:
    """Each weight is the derivative at 0 of the Lagrange polynomial that is 1 at its tap."""
    points, weights = range(-radius, radius + 1), []
    for point in points:
        coefficients, divisor = [1] + [0] * order, 1  # of Π(x − other), up to x**order
        for other in points:
            if other != point:
                shifted = zip([0, *coefficients], coefficients, strict=False)
                coefficients = [lower - other * same for lower, same in shifted]
                divisor *= point - other
        weights.append(Fraction(math.factorial(order) * coefficients[order], divisor))
    return weights


def box(shape: PerAxis, normalize: bool = True) -> np.ndarray:
    """Equal weights: the mean of each window, or with `normalize=False` its sum.

    As in `np.ones`, one number is the shape of a 1-D kernel.
    """
    sizes = checked_shape("shape", shape, 1)
    if normalize not in (True, False):
        raise TypeError(
            f"normalize must be True or False, not {normalize!r}; a shape is one argument, as in "
            "box((3, 5))"
        )
    weights = allocate(sizes, dtypes.FLOAT64 if normalize else dtypes.INT64, _TOO_LARGE)
    weights.fill(1 / weights.size if normalize else 1)
    return weights


@np.errstate(all="ignore")  # the tails underflow
def gaussian(
    sigma: float | Sequence[float],
    ndim: int = 2,
    *,
    order: PerAxis = 0,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> np.ndarray:
    """A sampled Gaussian whose weights sum to 1, or a derivative of it.

    These are the weights of `ndimage.gaussian_filter`. `sigma`, `order` and `radius` take one
    value, or one for each axis.

    Parameters
    ----------
    sigma
        The standard deviation, in samples. 0 leaves an axis alone.
    order
        Correlating with the kernel gives this derivative of the blurred input.
    truncate, radius
        An axis has 2·radius + 1 taps; the default radius is truncate·sigma, rounded.
    """
    if isinstance(ndim, float):  # OpenCV's order, (size, sigma)
        raise TypeError(
            f"ndim must be an integer, not {ndim!r}; sigma comes first, and radius= sets the size"
        )
    sigma, truncate = frozen(sigma), frozen(truncate)
    ndim, truncate = integer("ndim", ndim, 1), _non_negative("truncate", truncate)
    sigmas = [_non_negative("sigma", value) for value in per_axis("sigma", sigma, ndim)]
    orders = [integer("order", value, 0) for value in per_axis("order", order, ndim)]
    radii = [
        int(truncate * deviation + 0.5) if value is None else integer("radius", value, 0)
        for deviation, value in zip(sigmas, per_axis("radius", radius, ndim), strict=True)
    ]
    weights = allocate(tuple(2 * r + 1 for r in radii), dtypes.FLOAT64, _TOO_LARGE)
    weights[...] = outer(list(map(gaussian_line, sigmas, orders, radii)))
    return weights


def _non_negative(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative; got {value!r}")
    return float(value)


def gaussian_line(sigma: float, order: int, radius: int) -> np.ndarray:
    offsets = np.arange(-radius, radius + 1.0)
    if sigma == 0:
        if order:
            raise ValueError(f"a derivative of order {order} needs a positive sigma, not 0")
        return (offsets == 0).astype(np.float64)
    bell = gaussian_bell(offsets, sigma)
    return differentiated(bell / bell.sum(), offsets, sigma, order)


def gaussian_bell(offsets: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(-0.5 * (offsets / sigma) ** 2)


def differentiated(bell: np.ndarray, offsets: np.ndarray, sigma: float, order: int) -> np.ndarray:
    return bell * hermeval(offsets / sigma, [0] * order + [sigma**-order]) if order else bell


def compose(*kernels: ArrayLike) -> np.ndarray:
    """The one kernel that filters as all of these do in turn. Two have S1 + S2 − 1 taps an axis.

    A kernel of fewer dimensions lies along the last axes, as in broadcasting. Near a boundary the
    two ways differ, since each filter in turn would extend its own input.
    """
    if not kernels:
        raise TypeError("compose needs at least one kernel")
    alone = kernels[0] if len(kernels) == 1 else None
    if isinstance(alone, list | tuple) and any(isinstance(item, np.ndarray) for item in alone):
        raise TypeError("each kernel is an argument of its own: call compose(*kernels)")
    arrays = [as_array("each kernel", kernel) for kernel in kernels]
    if not all(array.size for array in arrays):
        raise ValueError(f"no kernel may be empty; got shapes {[a.shape for a in arrays]}")
    dtype = np.result_type(*(checked_dtype("a kernel", array.dtype) for array in arrays))
    if all(dtypes.is_integer(array.dtype) for array in arrays):
        dtype = dtypes.INT64
    ndim = max(array.ndim for array in arrays)
    aligned = (np.array(array, ndmin=ndim) for array in arrays)
    try:
        return functools.reduce(
            functools.partial(convolve, dtype=dtype), aligned, np.ones((1,) * ndim, dtype)
        )
    except OverflowError:
        raise OverflowError("the composed weights do not fit int64: pass float kernels") from None
