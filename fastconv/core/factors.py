"""Finding the 1-D factors of a kernel that is an outer product."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

# How far each weight may lie from the product of its factors, in eps of that weight. Bounding
# each weight, not a norm, is what keeps every output within its own window's bound.
TOLERANCE = 64
SEARCH_SECONDS = 25e-6


def may_factor(kernel: np.ndarray) -> bool:
    """Rejects most kernels within a microsecond, by one minor of their corners."""
    row = kernel.size // len(kernel)
    diagonal, other = kernel.item(0) * kernel.item(-1), kernel.item(row - 1) * kernel.item(-row)
    return abs(diagonal - other) <= 1e-4 * abs(other) + 1e-60


def factorise(weights: np.ndarray, exact: bool) -> list[np.ndarray] | None:
    """One vector for each axis, whose outer product is `weights`; whole numbers if `exact`."""
    wide = weights.astype(np.int64 if exact else np.float64)
    pivot: Any = np.unravel_index(np.argmax(np.abs(wide)), wide.shape)
    lines = [wide[(*pivot[:a], slice(None), *pivot[a + 1 :])] for a in range(wide.ndim)]
    if not wide[pivot] or not np.isfinite(wide[pivot]):
        return None if wide[pivot] else lines
    if exact:
        factors = [line // np.gcd.reduce(line) for line in lines]
        scale = np.prod([factor[i] for factor, i in zip(factors, pivot, strict=True)])
        factors[-1] = factors[-1] * (wide[pivot] // scale) if scale else factors[-1]
        # Rebuilt from Python's integers, since a wrong guess can wrap around in int64.
        same = np.array_equal(outer([factor.astype(object) for factor in factors]), wide)
        return factors if same else None
    factors = [line / wide[pivot] for line in lines[:-1]] + [lines[-1]]
    product, limits = outer(factors), np.finfo(weights.dtype)
    allowed = TOLERANCE * (float(limits.eps) * np.abs(wide) + float(limits.smallest_subnormal))
    return factors if (np.abs(product - wide) <= allowed).all() else None


def outer(factors: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.multiply.outer, factors)


def join_factors(factors: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The weights of a factored problem. Factors of one tap are folded into the first other."""
    scale = np.prod([factor[0] for factor in factors if len(factor) == 1] or 1)
    first, *others = (factor for factor in factors if len(factor) > 1)
    return np.concatenate([first * scale, *others, [1]], dtype=dtype, casting="unsafe")
