"""A layer on arrays of any dtype, reduced to layers on native float32 or float64."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv import plan
from fastconv.core import dtypes
from fastconv.core.arrays import checked_dtype
from fastconv.core.caching import cached_by_arguments
from fastconv.core.layer import Filters, Options
from fastconv.core.limbs import sum_in_limbs, write_exact
from fastconv.core.problem import NOT_A_NUMBER, overflow
from fastconv.nn.routes import Route

CACHED_CALLS = 256
FLOAT64_BITS = 52  # sums of whole numbers below this many bits are exact
Call = Callable[[np.ndarray, np.ndarray, Any, int | None, dict | None], np.ndarray]


class Spec:
    """A layer without its arrays: their shapes and dtypes, and the options, checked."""

    def __init__(
        self,
        ndim: int | None,
        weight_shape: tuple[int, ...],
        weight_dtype: np.dtype,
        bias_shape: tuple[int, ...] | None,
        bias_dtype: np.dtype | None,
        method: str,
        dtype: Any,
        clip: bool,
        reused: bool,
        *options: Any,
    ) -> None:
        allowed = (1, 2, 3) if ndim is None else (ndim,)
        if len(weight_shape) - 2 not in allowed:
            raise ValueError(
                f"weight has shape {weight_shape}, but needs two dimensions of channels and "
                f"{' or '.join(map(str, allowed))} of taps"
            )
        plan.candidates("layer", method, "cpu")
        self.filters = filters = Filters(weight_shape, Options(*options))
        if bias_shape not in (None, (filters.groups * filters.outputs,)):
            raise ValueError(
                f"bias has shape {bias_shape}, but a weight of shape {weight_shape} with "
                f"groups={filters.groups} needs {(filters.groups * filters.outputs,)}"
            )
        self.weights = checked_dtype("weight", weight_dtype)
        if bias_dtype is not None:
            self.weights = np.result_type(self.weights, checked_dtype("bias", bias_dtype))
        self.dtype = None if dtype is None else checked_dtype("dtype", dtype)
        self.method, self.clip, self.reused = method, clip, reused


find_spec = cached_by_arguments(Spec)
_route = functools.lru_cache(CACHED_CALLS)(Route)


@functools.lru_cache(CACHED_CALLS)
def find_call(spec: Spec, shape: tuple[int, ...], dtype: np.dtype, strides: tuple) -> Call:
    """What computes the layer for this input: `call(x, weight, bias, workers, memo)`."""
    result = dtypes.result_dtype(checked_dtype("input", dtype), spec.weights, spec.dtype)
    spec.filters.phases(shape)
    if len(shape) == spec.filters.ndim + 1:
        batched = find_call(spec, (1, *shape), dtype, (0, *strides))
        return lambda x, *others: batched(x[None], *others)[0]
    plain = dtype == result and dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
    if plain and not any(stride % dtype.itemsize for stride in strides):
        return _route(spec.filters, spec.method, shape, dtype, strides, spec.reused)
    if result.kind == "c":
        return functools.partial(_complex, spec, result)
    if dtypes.is_integer(result) and dtypes.is_integer(dtype) and dtypes.is_integer(spec.weights):
        return functools.partial(_exact, spec, result)
    return functools.partial(_rounded, spec, result)


def _in_floats(
    spec: Spec, compute: np.dtype, x: np.ndarray, *others: Any, exact: bool = False
) -> np.ndarray:
    x = x.astype(compute)
    route = _route(spec.filters, spec.method, x.shape, compute, x.strides, spec.reused, exact)
    return route(x, *others)


def _store(sums: np.ndarray, like: np.ndarray, dtype: np.dtype, clip: bool) -> np.ndarray:
    """Whole numbers of any dtype, as an integer array in the layout of `like`."""
    result = np.empty_like(like, dtype)
    if status := write_exact(sums, result, clip):
        raise overflow(status, dtype)
    return result


def _rounded(spec: Spec, result: np.dtype, x: np.ndarray, *others: Any) -> np.ndarray:
    compute = dtypes.float_compute_dtype(x.dtype, result)
    sums = _in_floats(spec, compute, x, *others)
    if result.kind == "f":
        with np.errstate(over="ignore"):
            return sums.astype(result, copy=False)
    if np.isnan(sums).any():
        raise overflow(NOT_A_NUMBER, result)
    whole = sums if result.kind == "b" else np.rint(sums)
    # float64 cannot hold the ends of the 64-bit ranges, but Python compares with them exactly.
    return _store(whole.astype(object) if result.itemsize == 8 else whole, sums, result, spec.clip)


def _exact(
    spec: Spec, result: np.dtype, x: np.ndarray, weight: np.ndarray, bias: Any, *others: Any
) -> np.ndarray:
    terms = max(1, weight.size // max(1, spec.filters.groups * spec.filters.outputs))
    bound = terms * dtypes.largest_magnitude(x) * dtypes.largest_magnitude(weight)
    bound += 0 if bias is None else dtypes.largest_magnitude(bias)
    compute = dtypes.exact_compute_dtype(bound)
    if compute is not None and compute.kind == "f":
        sums = _in_floats(spec, compute, x, weight, bias, *others, exact=True)
        return _store(sums.astype(np.int64), sums, result, spec.clip)

    def products(samples: np.ndarray, weights: np.ndarray, _: int) -> np.ndarray:
        sums = _in_floats(spec, dtypes.FLOAT64, samples, weights, None, others[0], None, exact=True)
        return sums.astype(np.int64)

    total = sum_in_limbs(products, x, weight, 0, terms, FLOAT64_BITS)
    if bias is not None:
        np.moveaxis(total, 1, -1)[...] += bias.astype(object)
    return _store(total, total, result, spec.clip)


def _complex(
    spec: Spec,
    result: np.dtype,
    x: np.ndarray,
    weight: np.ndarray,
    bias: Any,
    workers: int | None,
    _: dict | None,
) -> np.ndarray:
    """As in PyTorch, the weights are not conjugated."""
    compute = dtypes.float_compute_dtype(x.dtype, result)

    def part(samples: np.ndarray, weights: np.ndarray, shift: Any = None) -> np.ndarray:
        return _in_floats(spec, compute, samples, weights, shift, workers, None)

    real = part(x.real, weight.real, None if bias is None else bias.real)
    y = real.astype(result)
    with np.errstate(all="ignore"):
        if bias is not None:
            np.moveaxis(y.imag, 1, -1)[...] = bias.imag
        if x.dtype.kind == "c":
            y.imag += part(x.imag, weight.real)
        if weight.dtype.kind == "c":
            y.imag += part(x.real, weight.imag)
        if x.dtype.kind == weight.dtype.kind == "c":
            y.real -= part(x.imag, weight.imag)
    return y
