"""Tells ±Inf from NaN among the outputs that an FFT could only mark as not finite.

A sum is infinite where all its non-finite terms are infinite and of one sign. Correlations of small
whole numbers count those terms, with and without their signs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# Of samples and weights, with the fill value changed by the same function as the samples.
Count = Callable[[Callable[[Any], np.ndarray], np.ndarray], np.ndarray]


def _sign(values: Any) -> np.ndarray:
    return np.asarray(values > 0, np.int8) - np.asarray(values < 0, np.int8)


def _is_broken(values: Any) -> np.ndarray:
    return np.asarray(~np.isfinite(values), np.int8)


def _infinite_sign(values: Any) -> np.ndarray:
    return _sign(values) * np.isinf(values)


def restore(out: np.ndarray, count: Count, weights: np.ndarray, skip_zeros: bool) -> None:
    terms = count(_is_broken, np.asarray((weights != 0) | (not skip_zeros), np.int8))
    signs = count(_infinite_sign, _sign(weights))
    if not np.isfinite(weights).all():
        terms += count(lambda x: 1 - _is_broken(x), _is_broken(weights))
        signs += count(lambda x: _sign(x) - _infinite_sign(x), _infinite_sign(weights))
    out[(signs == terms) & (terms > 0)] = np.inf
    out[(signs == -terms) & (terms > 0)] = -np.inf
