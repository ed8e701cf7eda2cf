"""Correlation and convolution on a grid."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_PAD_MODES = {
    "wrap": "wrap",
    "circular": "wrap",
    "nearest": "edge",
    "symm": "symmetric",
    "symmetric": "symmetric",
    "mirror": "reflect",
}


def _each(value: Any, count: int) -> list:
    return [value] * count if np.ndim(value) == 0 else list(value)


def widen(*arrays: ArrayLike) -> list[np.ndarray]:
    """The arrays in one dtype in which their products and sums lose next to nothing."""
    plain = [np.asarray(array) for array in arrays]
    kinds = {array.dtype.kind for array in plain}
    if kinds <= set("biuO"):
        return [np.asarray(array.astype(object) + 0, object) for array in plain]
    return [array.astype(np.clongdouble if "c" in kinds else np.longdouble) for array in plain]


def padding(mode: Any, extents: list[int]) -> list[tuple[int, int]]:
    if not isinstance(mode, str):
        return [(before, after) for before, after in np.reshape(mode, (-1, 2))]
    return [
        {"full": (k - 1, k - 1), "same": (k // 2, (k - 1) // 2), "valid": (0, 0)}[mode]
        for k in extents
    ]


def extend(
    x: np.ndarray, axis: int, before: int, after: int, boundary: str, fillvalue: Any
) -> np.ndarray:
    """`x` padded along one axis, or cropped by a negative amount."""
    size, amounts = x.shape[axis], (max(before, 0), max(after, 0))
    if boundary in _PAD_MODES:
        picks = np.pad(np.arange(size), amounts, mode=_PAD_MODES[boundary])  # type: ignore[call-overload]
    else:
        picks = np.pad(np.arange(size), amounts, constant_values=size)
        filler = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), fillvalue, x.dtype)
        x = np.concatenate([x, filler], axis)
    return x.take(picks[amounts[0] - before : len(picks) - (amounts[1] - after)], axis)


def correlate(
    x: ArrayLike,
    kernel: ArrayLike,
    mode: Any = "full",
    *,
    boundary: Any = "fill",
    fillvalue: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    axes: Any = None,
) -> np.ndarray:
    """Y[i] = Σ X[i·stride + a·dilation]·conj(K[a]), over the extended X."""
    x, kernel, fill = widen(x, kernel, fillvalue)
    axes = list(range(x.ndim)) if axes is None else [axis % x.ndim for axis in np.ravel(axes)]
    if kernel.ndim < x.ndim:
        kernel = np.moveaxis(
            kernel[(..., *[None] * (x.ndim - kernel.ndim))], range(len(axes)), axes
        )
    boundaries, strides, dilations = (_each(v, len(axes)) for v in (boundary, stride, dilation))
    extents = [(kernel.shape[axis] - 1) * d + 1 for axis, d in zip(axes, dilations, strict=True)]
    if (
        isinstance(mode, str)
        and mode == "valid"
        and any(np.greater(extents, np.take(x.shape, axes)))
    ):
        return convolve(np.conj(np.flip(kernel, axes)), x, mode, stride=stride, axes=axes)
    for axis, (before, after), name in zip(axes, padding(mode, extents), boundaries, strict=True):
        x = extend(x, axis, before, after, name, fill)

    total: Any = 0
    for taps in np.ndindex(*(kernel.shape[axis] for axis in axes)):
        samples, weight = [slice(None)] * x.ndim, [slice(None)] * x.ndim
        for axis, tap, s, d, extent in zip(axes, taps, strides, dilations, extents, strict=True):
            samples[axis] = slice(tap * d, tap * d + x.shape[axis] - extent + 1, s)
            weight[axis] = slice(tap, tap + 1)
        with np.errstate(invalid="ignore"):
            total = total + x[tuple(samples)] * np.conj(kernel[tuple(weight)])
    return np.asarray(total)


def convolve(x: ArrayLike, kernel: ArrayLike, mode: Any = "full", **options: Any) -> np.ndarray:
    """`correlate` with the kernel flipped along the filtered axes, and not conjugated."""
    x, kernel = widen(x, kernel)
    flipped = np.flip(kernel, options.get("axes") if kernel.ndim == x.ndim else None)
    return correlate(x, np.conj(flipped), mode, **options)


def correlate2d(
    x: ArrayLike, kernel: ArrayLike, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> np.ndarray:
    """`correlate`, but "same" centres an even kernel one sample earlier."""
    if mode == "same":
        mode = [((k - 1) // 2, k // 2) for k in np.shape(kernel)]
    return correlate(x, kernel, mode, boundary=boundary, fillvalue=fillvalue)


def convolve2d(
    x: ArrayLike, kernel: ArrayLike, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> np.ndarray:
    return convolve(x, kernel, mode, boundary=boundary, fillvalue=fillvalue)
