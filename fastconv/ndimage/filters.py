"""Each ndimage filter as a `Design`, from its options alone."""

import math
from typing import Any

import numpy as np

from fastconv import kernels
from fastconv.core import dtypes
from fastconv.core.arrays import checked_dtype
from fastconv.core.boundary import FILL
from fastconv.core.geometry import Axis, axes_hint, integer
from fastconv.core.problem import Derivative
from fastconv.ndimage.arguments import (
    checked_axes,
    checked_axis,
    each,
    filtered_axis,
    gaussian_radius,
    is_sequence,
    real,
)
from fastconv.ndimage.chains import (
    FOLDED_TAPS,
    Design,
    Pass,
    Request,
    chain,
    combination,
    fold,
    folds,
)

LEAST_SIGMA = 1e-15  # SciPy leaves an axis alone up to this
MOST_FOLDED_TAPS = 1 << 28  # adding them up takes some seconds
CROSS_AXES = 3  # beyond this, the 3**n weights of a Laplacian are nearly all zeros to step over


def weighted(
    request: Request,
    shape: tuple[int, ...],
    dtype: np.dtype,
    has_zeros: bool,
    flip: bool,
    mode: Any,
    origin: Any,
    axes: Any,
) -> Design:
    """`correlate` and `convolve`. As in SciPy, the weights' axes ascend whatever `axes` says."""
    hint, axes = axes_hint(axes), checked_axes(axes, len(request.shape))
    if len(shape) != len(axes) or 0 in shape:
        raise RuntimeError(
            f"weights.ndim ({np.count_nonzero(shape)}) must match len(axes) ({len(axes)}), with no "
            f"empty axis; weights has shape {shape}{hint}"
        )
    if is_sequence(mode):
        raise RuntimeError(
            f"A sequence of modes is not supported; got {mode!r}. fastconv.correlate takes a "
            "boundary for each axis"
        )
    origins = _by_axis(each("origin", origin, len(axes)), axes, len(request.shape))
    filtered = {
        number: filtered_axis(request.shape[number], taps, mode, origins[number], flip)
        for number, taps in zip(sorted(axes), shape, strict=True)
    }
    options = {"flip": flip, "conjugate": not flip, "skip_zeros": has_zeros}
    dtype = checked_dtype("weights", dtype)
    return Design(request.correlation(request.geometry(filtered), dtype, **options))


def _by_axis(values: list, axes: list[int], ndim: int) -> list:
    """One value for each axis of the input. SciPy follows `axes` only when that omits some."""
    given = dict(zip(axes if len(axes) < ndim else range(ndim), values, strict=True))
    return [given.get(number, 0) for number in range(ndim)]


def weighted_line(
    request: Request,
    shape: tuple[int, ...],
    dtype: np.dtype,
    flip: bool,
    mode: Any,
    origin: Any,
    axis: Any,
) -> Design:
    if len(shape) != 1 or 0 in shape:
        raise RuntimeError(f"no filter weights given: weights has shape {shape}, but must be 1-D")
    number = checked_axis(axis, len(request.shape))
    return weighted(request, shape, dtype, False, flip, mode, [origin], number)


def _pass(request: Request, number: int, weights: np.ndarray, mode: Any, origin: Any = 0) -> Pass:
    return Pass(number, filtered_axis(request.shape[number], len(weights), mode, origin), weights)


def _is_too_long_to_hold(axis: Axis) -> bool:
    """Whether a kernel is so much longer than its axis that only its folded form is made."""
    if not folds(axis):
        return False
    if axis.taps > MOST_FOLDED_TAPS:
        raise ValueError(
            f"the filter has {axis.taps} taps on an axis of {axis.size} samples, but one that is "
            "longer than its axis may have 2**28: reduce size, sigma or radius"
        )
    return axis.taps > FOLDED_TAPS


def _box_pass(request: Request, number: int, size: int, mode: Any, origin: Any) -> Pass:
    axis = filtered_axis(request.shape[number], size, mode, origin)
    if not _is_too_long_to_hold(axis):
        return Pass(number, axis, kernels.box(size))
    counts = fold(number, axis, lambda first, stop: np.ones(stop - first))
    return counts._replace(weights=counts.weights / size)


def _reads_cval(passes: list[Pass]) -> bool:
    return any(step.axis.boundary == FILL for step in passes)


def _average(request: Request, passes: list[Pass]) -> Design:
    """A mean of values that fit the result fits too, so rounding error must not overflow it."""
    fits = np.can_cast(request.source, request.result) and (
        request.holds_cval() or not _reads_cval(passes)
    )
    return chain(request._replace(clip=request.clip or fits), passes)


def _gaussian_pass(
    request: Request, number: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Pass:
    sigma = real("sigma", sigma)
    radius = gaussian_radius(sigma, truncate, radius)
    if integer("order", order) < 0:
        raise ValueError(f"order must be non-negative, not {order}")
    if sigma == 0:
        raise ZeroDivisionError("sigma is 0; gaussian_filter takes that to leave an axis alone")
    axis = filtered_axis(request.shape[number], 2 * radius + 1, mode)
    if _is_too_long_to_hold(axis) and math.isfinite(sigma):
        return _folded_gaussian(number, axis, abs(sigma), int(order))
    return Pass(number, axis, kernels.gaussian(abs(sigma), 1, order=int(order), radius=radius))


def _folded_gaussian(number: int, axis: Axis, sigma: float, order: int) -> Pass:
    sums = []

    def weights_of(first: int, stop: int) -> np.ndarray:
        offsets = np.arange(first, stop, dtype=float) - axis.before
        bell = kernels.gaussian_bell(offsets, sigma)
        sums.append(bell.sum())
        return kernels.differentiated(bell, offsets, sigma, order)

    step = fold(number, axis, weights_of)
    return step._replace(weights=step.weights / math.fsum(sums))


def gaussian_line(
    request: Request, sigma: Any, axis: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Design:
    number = checked_axis(axis, len(request.shape))
    passes = [_gaussian_pass(request, number, sigma, order, mode, truncate, radius)]
    return chain(request, passes) if order else _average(request, passes)


def gaussian(
    request: Request, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any, axes: Any
) -> Design:
    axes = checked_axes(axes, len(request.shape))
    given = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    sigmas, orders, modes, radii = (each(name, value, len(axes)) for name, value in given.items())
    passes = [
        _gaussian_pass(request, number, sigmas[i], orders[i], modes[i], truncate, radii[i])
        for i, number in enumerate(axes)
        if real("sigma", sigmas[i]) > LEAST_SIGMA
    ]
    return chain(request, passes) if any(orders) else _average(request, passes)


def refuse_derivatives(design: Any, options: tuple) -> None:
    """For `nan="omit"`, given a design's options."""
    order = options[1] if design is gaussian else options[2] if design is gaussian_line else 0
    if np.any(order):
        raise ValueError(
            f"nan='omit' needs order=0, not {order!r}, since a derivative's weights add up to "
            "zero: fill the gaps first, with a blur that omits them"
        )


def gaussian_derivatives(
    request: Request, order: int, sigma: Any, mode: Any, truncate: Any, radius: Any, axes: Any
) -> Design:
    """The gradient's magnitude for order 1, and the Laplacian for order 2."""
    ndim = len(request.shape)
    axes = checked_axes(axes, ndim)
    if order == 2:  # SciPy's gradient blurs every axis, and its Laplacian only `axes`
        sigma = _by_axis(each("sigma", sigma, len(axes)), axes, ndim)
    terms = []
    for number, boundary in zip(axes, each("mode", mode, len(axes)), strict=True):
        orders = [order * (other == number) for other in range(ndim)]
        terms.append(gaussian(request.for_terms(), sigma, orders, boundary, truncate, radius, None))
    return combination(request, terms, magnitude=order == 1)


def uniform_line(request: Request, size: Any, axis: Any, mode: Any, origin: Any) -> Design:
    number = checked_axis(axis, len(request.shape))
    if integer("size", size) < 1:
        raise RuntimeError(f"incorrect filter size: size must be at least 1, not {size}")
    step = _box_pass(request, number, int(size), mode, origin)
    return _average(request, [step] if size > 1 else [])


def uniform(request: Request, size: Any, mode: Any, origin: Any, axes: Any) -> Design:
    axes = checked_axes(axes, len(request.shape))
    given = {"size": size, "mode": mode, "origin": origin}
    sizes, modes, origins = (each(name, value, len(axes)) for name, value in given.items())
    passes = [
        _box_pass(request, number, int(sizes[i]), modes[i], origins[i])
        for i, number in enumerate(axes)
        if real("size", sizes[i]) > 1
    ]
    return _average(request, passes)


def _whole_passes(request: Request, lines: dict[int, Any], modes: dict[int, Any]) -> list[Pass]:
    """Passes of whole weights: as integers, which keeps integers exact, where cval allows that."""
    passes = [_pass(request, n, np.array(line, np.int64), modes[n]) for n, line in lines.items()]
    exact = dtypes.is_integer(request.source) and (
        not _reads_cval(passes)
        or request.holds_cval()
        or (isinstance(request.cval, int) and not dtypes.is_integer(request.result))
    )
    return passes if exact else [p._replace(weights=p.weights.astype(np.float64)) for p in passes]


def edges(request: Request, smoothing: tuple[int, ...], axis: Any, mode: Any) -> Design:
    """`sobel` and `prewitt`: a central difference, and then `smoothing` along the other axes."""
    ndim = len(request.shape)
    number = checked_axis(axis, ndim)
    lines = {number: (-1, 0, 1)} | {other: smoothing for other in range(ndim) if other != number}
    return chain(request, _whole_passes(request, lines, dict(enumerate(each("mode", mode, ndim)))))


def laplace(request: Request, mode: Any, axes: Any) -> Design:
    axes = checked_axes(axes, len(request.shape))
    modes = dict(zip(axes, each("mode", mode, len(axes)), strict=True))
    passes = _whole_passes(request, dict.fromkeys(axes, kernels.derivative(2)), modes)
    if len(passes) < 2:
        return chain(request, passes)
    if request.method not in ("auto", "direct") or len(passes) > CROSS_AXES:
        terms = request.for_terms()
        if dtypes.is_integer(passes[0].weights.dtype):
            terms = terms._replace(result=request.exact_dtype())
        return combination(request, [chain(terms, [step]) for step in passes])
    geometry = request.geometry({step.number: step.axis for step in passes})
    cross = np.zeros(geometry.kernel_shape, passes[0].weights.dtype)
    for step in passes:
        arm = [slice(None) if n == step.number else a.before for n, a in enumerate(geometry)]
        cross[tuple(arm)] += step.weights
    options = {"skip_zeros": True, "derivatives": (Derivative(tuple(axes), False, 0.0),)}
    return Design(request.correlation(geometry, cross.dtype, **options), cross)
