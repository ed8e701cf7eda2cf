"""Exact integer correlation whose sums may pass 64 bits on the way, or at the end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.dtypes import largest_magnitude


def _limbs(values: Any, count: int, bits: int) -> list[Any]:
    """Digits in base 2**bits, lowest first. Only the last has a sign."""
    shifted = [values >> min(bits * place, 64) for place in range(count)]
    return [digit & ((1 << bits) - 1) for digit in shifted[:-1]] + shifted[-1:]


def _array_limbs(values: np.ndarray, count: int, bits: int) -> list[np.ndarray]:
    wide = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
    return [np.asarray(limb, np.int64) for limb in _limbs(wide, count, bits)]


def sum_in_limbs(
    products: Callable[[np.ndarray, np.ndarray, int], np.ndarray],
    x: np.ndarray,
    weights: np.ndarray,
    fill: int,
    terms: int,
    sum_bits: int = 62,
) -> np.ndarray:
    """Sums of up to `terms` products, as Python integers, from digits whose sums fit `sum_bits`."""
    bits = (sum_bits - terms.bit_length()) // 2
    x_count = max(largest_magnitude(x), abs(fill)).bit_length() // bits + 1
    weight_limbs = _array_limbs(weights, largest_magnitude(weights).bit_length() // bits + 1, bits)
    x_limbs = zip(_array_limbs(x, x_count, bits), _limbs(fill, x_count, bits), strict=True)
    total: Any = 0
    for i, (x_limb, fill_limb) in enumerate(x_limbs):
        for j, weight_limb in enumerate(weight_limbs):
            total += products(x_limb, weight_limb, fill_limb).astype(object) << (bits * (i + j))
    return np.asarray(total, object)
