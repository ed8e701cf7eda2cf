"""Resampling by a ratio of whole numbers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastconv.reference.grid import widen


def extended(x: np.ndarray, amount: int, mode: Any, cval: Any = 0) -> np.ndarray:
    """`x` with this many more samples at each end of its last axis."""
    size, amounts = x.shape[-1], [(0, 0)] * (x.ndim - 1) + [(amount, amount)]
    positions = np.arange(-amount, size + amount)
    if mode == "constant":
        return np.pad(x, amounts, constant_values=cval)
    if mode == "antisymmetric":
        return np.pad(x, amounts, "symmetric") * (1 - positions // size % 2 * 2)
    if mode == "antireflect":
        return np.pad(x, amounts, "reflect", reflect_type="odd")
    if mode not in ("smooth", "line"):
        return np.pad(x, amounts, mode)
    apart, distances = min(1, size - 1) if mode == "smooth" else size - 1, np.arange(1, amount + 1)
    before, after = (
        end + distances * (end - other) / max(1, apart)
        for end, other in ((x[..., [0]], x[..., [apart]]), (x[..., [-1]], x[..., [-1 - apart]]))
    )
    return np.concatenate([before[..., ::-1], x, after], -1)


def upfirdn(
    h: ArrayLike,
    x: ArrayLike,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> np.ndarray:
    """Y[m] = Σ X[i]·H[m·down − i·up], over the extended X."""
    h, x, fill = widen(h, np.moveaxis(np.asarray(x), axis, -1), cval * 1.0)
    positions, amount = np.arange(0, (x.shape[-1] - 1) * up + len(h), down), len(h) // up + 1
    total = np.zeros((*x.shape[:-1], len(positions)), x.dtype)
    with np.errstate(invalid="ignore"):
        x = extended(x, amount, mode, fill)
        for back in range(amount):
            taps = positions % up + back * up
            has = taps < len(h)
            total[..., has] += x[..., positions[has] // up - back + amount] * h[taps[has]]
    return np.moveaxis(total, -1, axis)
