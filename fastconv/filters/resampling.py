"""Checks the arguments of `upfirdn`, and reduces it to runs with real weights."""

import math
import operator
from typing import Any

import numpy as np

from fastconv.core.arrays import SURELY_FITS, all_finite, allocate, as_array, checked_dtype
from fastconv.core.boundary import FILL
from fastconv.core.caching import cached
from fastconv.core.dtypes import real_part
from fastconv.core.first_use import load
from fastconv.core.resampling import MODES, MOST_STRIP_TAPS, UNCHANGED, Resampling
from fastconv.core.workers import checked_workers
from fastconv.filters import headroom

MOST_POSITIONS = 2**60  # of the upsampled signal, which keeps each inside int64


@cached
def _result_dtypes(h: np.dtype, x: np.dtype) -> tuple[np.dtype, np.dtype]:
    """The result's, and that of its parts."""
    dtype = np.result_type(checked_dtype("h", h), checked_dtype("x", x), np.float32)
    return dtype, real_part(dtype)


def _checked_cval(cval: Any, dtype: np.dtype) -> complex:
    number = as_array("cval", "" if cval is None else cval)
    if number.ndim or number.dtype.kind in "SU":
        raise TypeError(f"cval must be a number, not {cval!r}")
    fill = complex(number)
    if fill.imag and dtype.kind != "c":
        raise TypeError(f"cval must be real number, not complex, since the result is {dtype}")
    return fill if fill.imag else fill.real


def run(h: Any, x: Any, up: Any, down: Any, axis: Any, mode: Any, cval: Any, workers: Any) -> Any:
    h, x = as_array("h", h), as_array("x", x)
    if h.ndim != 1 or not h.size:
        raise ValueError(f"h must be 1-D with non-zero length, not of shape {h.shape}")
    dtype, real = _result_dtypes(h.dtype, x.dtype)
    up, down, axis = int(up), int(down), operator.index(axis)
    if up < 1 or down < 1:
        raise ValueError(f"Both up and down must be >= 1; got {up} and {down}")
    shape, ndim = list(x.shape), x.ndim
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    extension = MODES.get(mode.lower()) if isinstance(mode, str) else None
    if extension is None:
        raise ValueError(f"Unknown mode: {mode}; use one of {', '.join(MODES)}")
    fill = cval if type(cval) in (int, float) else _checked_cval(cval, dtype)
    workers = workers if workers is None else checked_workers(workers)

    size = shape[axis]
    positions = (size - 1) * up + len(h)
    shape[axis] = outputs = (positions - 1) // down + 1
    if outputs < 0 or (outputs and not size and extension[0] != FILL):
        problem = (
            "negative dimensions are not allowed" if outputs < 0 else f"{mode!r} needs samples"
        )
        raise ValueError(f"x is empty along axis {axis}: {problem}")
    if x.size * outputs < SURELY_FITS and size:
        result = np.empty(shape, dtype)
    else:
        result = allocate(tuple(shape), dtype, "resample it in pieces")
    if not result.size:
        return result
    if positions + up > MOST_POSITIONS:
        raise ValueError(f"up={up} spreads {size} samples over more than 2**60 positions")
    down = down if down < positions else positions
    is_long = len(h) > up * MOST_STRIP_TAPS and len(h) > up * size // 8
    skips_fill = is_long and extension[0] == FILL and not fill and all_finite(h)
    call = Resampling(up, down, up // math.gcd(up, down), axis % ndim, ndim, *extension, skips_fill)
    if _resample(call, h, x, fill, result, real, workers):
        _repeat_scaled(call, h, x, fill, result, workers)
    return result


def _resample(
    call: Resampling,
    h: Any,
    x: Any,
    fill: complex,
    result: np.ndarray,
    real: np.dtype,
    workers: Any,
) -> int:
    """Fill in the result, and say whether a sum overflowed."""
    resample = load("fastconv.cpu.resampling").resample
    if h.dtype.kind != "c":
        return resample(call, np.asarray(h, real), x, fill, result, workers)
    h = np.asarray(h, result.dtype)
    if x.dtype.kind != "c" and not fill.imag:
        status = resample(call, h.real, x, fill, result.real, workers)
        return status | resample(call, h.imag, x, fill, result.imag, workers)
    x = x if x.dtype.kind == "c" else x.astype(result.dtype)
    status = resample(call, h.real, x, fill, result, workers)
    if np.count_nonzero(h.imag):  # `resample_poly` casts its real weights to the samples' dtype
        turned = allocate(result.shape, result.dtype, "resample it in pieces")
        status |= resample(call, h.imag, x, fill, turned, workers)
        with np.errstate(all="ignore"):
            result.real -= turned.imag
            result.imag += turned.real
    return status


def _repeat_scaled(
    call: Resampling, h: np.ndarray, x: np.ndarray, fill: complex, result: np.ndarray, workers: Any
) -> None:
    """Replace the outputs that are not finite by sums that have room."""
    growth = 1 if call.change == UNCHANGED else 4 * len(h)  # of the samples beyond the ends
    exponent = headroom.sum_exponent(x, fill, h, len(h) * growth)
    bits, wide = max(0, exponent - np.finfo(float).maxexp), np.promote_types(result.dtype, float)

    def in_float64(samples: np.ndarray) -> np.ndarray:
        sums, scaled_fill = np.empty(result.shape, wide), fill * 2.0**-bits
        _resample(call, h, samples, scaled_fill, sums, real_part(wide), workers)
        return sums

    with np.errstate(all="ignore"):
        np.copyto(result, headroom.scaled_down(in_float64, x, bits), where=~np.isfinite(result))
