"""Kernels that are an outer product of 1-D factors."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastconv.core.arrays import all_finite

LEAST_BOX_TAPS = 25


def may_factor(kernel: np.ndarray) -> bool:
    """Rejects most kernels within a microsecond, by one minor of their corners."""
    row = kernel.size // next(taps for taps in kernel.shape if taps > 1)
    diagonal, other = kernel.item(0) * kernel.item(-1), kernel.item(row - 1) * kernel.item(-row)
    # A corner may have underflowed in float32, and products that overflow decide nothing.
    return not abs(diagonal - other) > 1e-4 * abs(other) + 1e-40


def is_uniform(kernel: np.ndarray) -> bool:
    """Whether a kernel is a box, and large enough for that to be worth knowing."""
    likely = kernel.size >= LEAST_BOX_TAPS and 0 != kernel.item(0) == kernel.item(kernel.size // 2)
    return likely and bool((kernel == kernel.item(0)).all())


def _parity(kernel: np.ndarray, mirrored: np.ndarray) -> int:
    first, other = kernel.item(0), mirrored.item(0)
    if first == other and kernel.tobytes() == mirrored.tobytes():
        return 1
    return -1 if first == -other and not np.count_nonzero(kernel != -mirrored) else 0


def parities(kernel: np.ndarray) -> tuple[int, int]:
    """`Problem.parities`. The corners reject most kernels within a microsecond."""
    sheet, corner = kernel.squeeze(), abs(kernel.item(0))
    if abs(sheet.item(-1)) != corner != abs(sheet.item(0, -1)):
        return 0, 0
    sheet = sheet if sheet.dtype.kind == "f" else sheet.astype(float)
    found = _parity(sheet, sheet[::-1, ::-1]), _parity(sheet, sheet[:, ::-1])
    return found if found != (0, 0) and all_finite(sheet) else (0, 0)


def integer_factors(weights: np.ndarray) -> np.ndarray | None:
    """The weights of the factored problem, in whole numbers so that every pass stays exact."""
    wide = weights.astype(np.int64)
    pivot: Any = np.unravel_index(np.argmax(np.abs(wide)), wide.shape)
    factors = [wide[(*pivot[:a], slice(None), *pivot[a + 1 :])] for a in range(wide.ndim)]
    if wide[pivot]:
        # Python's integers, since a wrong guess can wrap around in int64.
        factors = [(line // np.gcd.reduce(line)).astype(object) for line in factors]
        factors[-1] *= int(wide[pivot]) // math.prod(
            f[i] for f, i in zip(factors, pivot, strict=True)
        )
    return join_factors(factors, weights.dtype) if np.array_equal(outer(factors), wide) else None


@np.errstate(all="ignore")
def outer(factors: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.multiply.outer, factors)


@np.errstate(all="ignore")
def join_factors(factors: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The weights of a factored problem. Factors of one tap are folded into the first other."""
    scale = math.prod(factor.item(0) for factor in factors if len(factor) == 1)
    first, *others = (factor for factor in factors if len(factor) > 1)
    return np.concatenate(
        [first if scale == 1 else first.astype(dtype) * scale, *others, [1]],
        dtype=dtype,
        casting="unsafe",
    )
