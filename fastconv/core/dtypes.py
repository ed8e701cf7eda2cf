"""Which dtype a result has, and which one its sums are kept in."""

import functools
import math
import sys
from typing import Any

import numpy as np

from fastconv.core.first_use import load

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT8, INT16, INT64 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int64)
# Every integer below the bound, and so every partial sum, is exact in the dtype.
EXACT_SUMS = ((2**24, FLOAT32), (2**53, FLOAT64), (2**63, INT64))
LEAST_FLOAT32, MOST_FLOAT32 = 2.0**-126, float(np.finfo(np.float32).max)
FEW_FLOATS = 25  # Python checks these sooner than NumPy starts
FEW_SAMPLES = 1 << 15
FEW_WEIGHTS = 100  # Python adds these sooner than NumPy starts


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "biu"


def real_part(dtype: np.dtype) -> np.dtype:
    """The dtype of one component, in the same byte order."""
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


@functools.cache
def integer_range(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def range_limits(compute: np.dtype, result: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest sum that fits an integer result, and its own greatest value."""
    if result.kind not in "iu":
        return np.zeros(2, compute), np.zeros(1, result)
    low, high = integer_range(result)
    least, most = integer_range(compute) if compute.kind == "i" else (low, high)
    limits = np.array([max(low, least), min(high, most)], compute)
    if int(limits[1]) > high:
        limits[1] = np.nextafter(limits[1], limits[0])
    return limits, np.array([high], result)


def result_dtype(source: np.dtype, kernel: np.dtype, requested: np.dtype | None) -> np.dtype:
    natural = np.result_type(source, kernel).newbyteorder("=")
    if requested is not None and natural.kind == "c" and requested.kind != "c":
        raise TypeError(f"the result is complex, so it cannot be {requested}: ask for {natural}")
    return natural if requested is None else requested


def float_compute_dtype(source: np.dtype, result: np.dtype) -> np.dtype:
    """float32 where it is precise enough for the result and can hold the samples."""
    source, result = real_part(source), real_part(result)
    narrow_result = result.itemsize <= (2 if is_integer(result) else 4)
    return FLOAT32 if narrow_result and (is_integer(source) or source.itemsize <= 4) else FLOAT64


def suits_float32(magnitude: float) -> bool:
    """Whether float32 holds this weight or fill value with all its precision."""
    return not (0 < magnitude < LEAST_FLOAT32 or MOST_FLOAT32 < magnitude < math.inf)


def dtype_to_hold(weights: np.ndarray) -> np.dtype:
    """float32, unless one of these weights is beyond its range."""
    if weights.dtype.kind == "c":
        return np.promote_types(dtype_to_hold(weights.real), dtype_to_hold(weights.imag))
    if weights.size <= FEW_FLOATS:
        for weight in weights.ravel().tolist():
            if weight and not (
                LEAST_FLOAT32 <= abs(weight) <= MOST_FLOAT32 or suits_float32(abs(weight))
            ):
                return FLOAT64
        return FLOAT32
    sizes = np.abs(weights)
    if sizes.item(sizes.argmin()) >= LEAST_FLOAT32 and sizes.item(sizes.argmax()) <= MOST_FLOAT32:
        return FLOAT32
    beyond = ((sizes > 0) & (sizes < LEAST_FLOAT32)) | ((sizes > MOST_FLOAT32) & (sizes < np.inf))
    return FLOAT64 if beyond.any() else FLOAT32


def exact_compute_dtype(bound: int) -> np.dtype | None:
    """The fastest dtype that adds integers exactly while no sum passes `bound`."""
    for limit, dtype in EXACT_SUMS:
        if bound < limit:
            return dtype
    return None


def largest_magnitude(integers: np.ndarray) -> int:
    if 0 < integers.size <= FEW_SAMPLES:  # argmax starts sooner than max, but may copy
        flat = np.asarray(integers).ravel("K")
        return max(-flat.item(flat.argmin()), flat.item(flat.argmax()))
    return max(-int(integers.min()), int(integers.max())) if integers.size else 0


def magnitude_sum(integers: np.ndarray) -> int:
    """Σ|k|: exact below 2**53, and never too low."""
    if integers.size <= FEW_WEIGHTS:
        return sum(map(abs, integers.ravel().tolist()))
    total = int(np.abs(integers, dtype=np.float64).sum())
    return total if total < 2**53 else total + (total >> 30)


def checked_fill(
    value: Any,
    result: np.dtype,
    exact: bool,
    name: str = "fillvalue",
    dtype_argument: str = "dtype",
) -> complex:
    """The fill value as a Python number: an int wherever sums of integers stay exact with it."""
    array = np.asanyarray(value, object)
    if array.size != 1:
        problem = (
            "must be scalar or an array with one element"
            if array.size
            else "cannot be an empty array"
        )
        raise ValueError(f"`{name}` {problem}; got {value!r}")
    number = array.item()
    if isinstance(number, np.generic | np.ndarray):
        number = complex(number) if number.dtype.kind in "fc" else number.item()
    is_masked = type(array) is not np.ndarray and load("numpy.ma").is_masked(array)
    if is_masked or not isinstance(number, int | float | complex):
        raise ValueError(f"`{name}` must be a number, not {value!r}")
    refusal = f"could not cast `{name}` directly to the output type: {result} cannot hold {value!r}"
    if number.imag:
        if result.kind != "c":
            raise ValueError(f"{refusal}; pass a complex dtype=")
        return number
    real = number.real
    if isinstance(real, int) and abs(real) > sys.float_info.max:
        raise ValueError(refusal)
    whole = isinstance(real, int) or real.is_integer()
    if exact and is_integer(result):
        low, high = integer_range(result)
        if not (whole and low <= real <= high):
            raise ValueError(f"{refusal}; pass a wider {dtype_argument}= that can")
    return int(real) if exact and whole else float(real)


def is_float32(value: complex) -> bool:
    """Whether float32 holds both its parts exactly."""
    with np.errstate(all="ignore"):
        return value != value or complex(np.complex64(value)) == value
