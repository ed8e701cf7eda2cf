"""A layer on arrays of any dtype, reduced to layers on native float32 or float64."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import checked_dtype
from fastconv.core.big_integers import sum_in_limbs
from fastconv.core.caching import cached
from fastconv.core.float_mode import in_standard_mode
from fastconv.core.problem import NOT_A_NUMBER
from fastconv.core.results import overflow, store_exact
from fastconv.nn.arguments import LayerSpec, are_whole_elements
from fastconv.nn.floats import FloatLayer, find_float_layer

FLOAT64_BITS = 52  # sums of whole numbers below this many bits are exact
Call = Callable[[np.ndarray, np.ndarray, Any, int | None, dict | None], np.ndarray]


@cached
def find_call(spec: LayerSpec, shape: tuple[int, ...], dtype: np.dtype, strides: tuple) -> Call:
    """What computes the layer for this input: `call(x, weight, bias, workers, memo)`.

    A caller whose weights never change keeps their other forms in `memo`.
    """
    result = dtypes.result_dtype(checked_dtype("input", dtype), spec.weights, spec.dtype)
    plain = dtype == result and dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and spec.is_ready(dtype)
    if plain and len(shape) == spec.filters.ndim + 2 and are_whole_elements(strides, dtype):
        layouts = shape, dtype, strides, spec.weight[2]
        return FloatLayer(spec.filters, spec.method, *layouts, spec.reused).compute
    spec.filters.geometry(shape)
    if len(shape) == spec.filters.ndim + 1:
        batched = find_call(spec, (1, *shape), dtype, (0, *strides))
        return lambda x, *others: batched(x[None], *others)[0]
    if result.kind == "c":
        return functools.partial(_complex, spec, result)
    if dtypes.is_integer(result) and dtypes.is_integer(dtype) and dtypes.is_integer(spec.weights):
        return functools.partial(_exact, spec, result)
    return functools.partial(_rounded, spec, result)


def _readable(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return array.astype(dtype, copy=not are_whole_elements(array.strides, dtype))


def _compute_dtype(
    x: np.ndarray, weight: np.ndarray, bias: Any, result: np.dtype, memo: dict | None
) -> np.dtype:
    compute = dtypes.float_compute_dtype(x.dtype, result)
    if compute != dtypes.FLOAT32:
        return compute
    if memo and (known := memo.get("holds weights")) is not None:
        return known
    for array in weight, bias:
        if compute == dtypes.FLOAT32 and array is not None and array.dtype.char in "dD":
            compute = dtypes.dtype_to_hold(array)
    if memo is not None:
        memo["holds weights"] = compute
    return compute


def _in_floats(
    spec: LayerSpec,
    compute: np.dtype,
    x: np.ndarray,
    weight: np.ndarray,
    bias: Any,
    workers: int | None,
    memo: dict | None,
    exact: bool = False,
) -> np.ndarray:
    converted = memo.get(compute.str) if memo else None
    if converted is None:
        bias = None if bias is None else bias.astype(compute)
        converted = _readable(weight, compute), bias
        if memo is not None and in_standard_mode():
            memo[compute.str] = converted
    x, (weight, bias) = _readable(x, compute), converted
    layouts = x.shape, compute, x.strides, weight.strides
    reused = spec.reused and memo is not None
    layer = find_float_layer(spec.filters, spec.method, *layouts, reused, exact)
    return layer.compute(x, weight, bias, workers, memo)


@np.errstate(all="ignore")
def _rounded(
    spec: LayerSpec,
    result: np.dtype,
    x: np.ndarray,
    weight: np.ndarray,
    bias: Any,
    workers: int | None,
    memo: dict | None,
) -> np.ndarray:
    compute = _compute_dtype(x, weight, bias, result, memo)
    sums = _in_floats(spec, compute, x, weight, bias, workers, memo)
    if result.kind == "f":
        return sums.astype(result, copy=False)
    if np.isnan(sums).any():
        raise overflow(NOT_A_NUMBER, result)
    whole = sums if result.kind == "b" else np.rint(sums)
    # float64 cannot hold the ends of the 64-bit ranges, but Python compares with them exactly.
    whole = whole.astype(object) if result.itemsize == 8 else whole
    return store_exact(whole, np.empty_like(sums, result), spec.clip)


def _exact(
    spec: LayerSpec,
    result: np.dtype,
    x: np.ndarray,
    weight: np.ndarray,
    bias: Any,
    workers: int | None,
    memo: dict | None,
) -> np.ndarray:
    terms = max(1, weight.size // max(1, spec.filters.groups * spec.filters.outputs))
    bound = terms * dtypes.largest_magnitude(x) * dtypes.largest_magnitude(weight)
    bound += 0 if bias is None else dtypes.largest_magnitude(bias)
    compute = dtypes.exact_compute_dtype(bound)
    if compute is not None and compute.kind == "f":
        sums = _in_floats(spec, compute, x, weight, bias, workers, memo, exact=True)
        return store_exact(sums.astype(np.int64), np.empty_like(sums, result), spec.clip)

    def products(samples: np.ndarray, weights: np.ndarray, _: int) -> np.ndarray:
        sums = _in_floats(spec, dtypes.FLOAT64, samples, weights, None, workers, None, exact=True)
        return sums.astype(np.int64)

    total = sum_in_limbs(products, x, weight, 0, terms, FLOAT64_BITS)
    if bias is not None:
        np.moveaxis(total, 1, -1)[...] += bias.astype(object)
    return store_exact(total, np.empty_like(total, result), spec.clip)


@np.errstate(all="ignore")
def _complex(
    spec: LayerSpec,
    result: np.dtype,
    x: np.ndarray,
    weight: np.ndarray,
    bias: Any,
    workers: int | None,
    memo: dict | None,
) -> np.ndarray:
    """As in PyTorch, the weights are not conjugated."""
    compute = _compute_dtype(x, weight, bias, result, memo)

    def part(samples: np.ndarray, weights: np.ndarray, shift: Any = None) -> np.ndarray:
        return _in_floats(spec, compute, samples, weights, shift, workers, None)

    y = part(x.real, weight.real, None if bias is None else bias.real).astype(result)
    if bias is not None:
        np.moveaxis(y.imag, 1, -1)[...] = bias.imag
    if x.dtype.kind == "c":
        y.imag += part(x.imag, weight.real)
    if weight.dtype.kind == "c":
        y.imag += part(x.real, weight.imag)
    if x.dtype.kind == weight.dtype.kind == "c":
        y.real -= part(x.imag, weight.imag)
    return y
