"""What follows a correlation whose loops reported an overflow, or a NaN that may be ±Inf."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import all_finite
from fastconv.core.caching import cached
from fastconv.core.problem import MAY_HIDE_INF, NEEDS_STEPS, OVERFLOWED, REMARKS
from fastconv.core.results import overflow
from fastconv.core.slabs import Slab, in_pieces, slabs
from fastconv.filters import headroom, infinities
from fastconv.filters.correlation import Correlation, in_float64
from fastconv.filters.stepwise import NeedsSteps, add_into

INFINITY_SAMPLES = 1 << 16  # so that the signs of a lone Inf are counted only near it


def mend(
    whole: Correlation, status: int, x: np.ndarray, kernel: Any, result: np.ndarray, workers: Any
) -> None:
    """Put `result` right, or raise if its dtype cannot hold a value."""
    if status & NEEDS_STEPS:
        raise NeedsSteps
    if status & OVERFLOWED and not whole.has_headroom:
        exponent = headroom.sum_exponent(x, whole.fill, whole.weights(kernel), whole.geometry.taps)
        if exponent > np.finfo(whole.float_compute(kernel)).maxexp:
            if whole.omits_nan:
                raise NeedsSteps
            bits = max(0, exponent - np.finfo(np.float64).maxexp)
            _repeat_scaled(whole, bits, x, kernel, result, workers)
            return
    if status & ~REMARKS:
        raise overflow(status, whole.dtype, whole.dtype_argument)
    if status & MAY_HIDE_INF and whole.dtype.kind == "f":
        _restore_infinities(whole, x, whole.weights(kernel), result, workers)


@cached
def _scaled(whole: Correlation, bits: int) -> Correlation:
    """For samples scaled by 2**-bits, with a result as wide as they are."""
    small = copy.copy(in_float64(whole))
    small.has_headroom = True
    small.dtype, small.fill = np.promote_types(whole.dtype, np.float64), whole.fill * 2.0**-bits
    return small


def _repeat_scaled(
    whole: Correlation, bits: int, x: np.ndarray, kernel: Any, result: np.ndarray, workers: Any
) -> None:
    is_integer = dtypes.is_integer(whole.dtype)
    for slab in slabs(whole.geometry):
        part, out = _scaled(whole, bits).on(slab.geometry), result[slab.outputs]
        if not is_integer and all_finite(out):
            continue
        correlate = functools.partial(part, kernel=slab.weights(kernel), workers=workers)
        values = headroom.scaled_down(correlate, slab.samples(x), bits)
        if is_integer:
            add_into(out, values[np.newaxis], whole.clip, whole.dtype_argument, workers)
        else:  # the finite ones keep their bits, whatever lies far away
            with np.errstate(all="ignore"):
                np.copyto(out, values, where=~np.isfinite(out))


def _restore_infinities(
    whole: Correlation, x: np.ndarray, weights: np.ndarray, result: np.ndarray, workers: Any
) -> None:
    def count(slab: Slab, change: Callable, weights: np.ndarray) -> np.ndarray:
        arrays, fill = (change(slab.samples(x)), weights), int(change(whole.fill))
        counter = Correlation.find(slab.geometry, dtypes.INT8, dtypes.INT8, dtypes.INT64, fill=fill)
        return counter(*arrays, None, workers)

    is_everywhere = math.isinf(abs(whole.fill)) or np.isinf(weights).any()
    if not (is_everywhere or any(np.isinf(piece).any() for piece in in_pieces(x))):
        return
    for slab in slabs(whole.geometry, None if is_everywhere else INFINITY_SAMPLES):
        if is_everywhere or np.isinf(slab.samples(x)).any():
            out, counts = result[slab.outputs], functools.partial(count, slab)
            infinities.restore(out, counts, slab.weights(weights), whole.skip_zeros)
