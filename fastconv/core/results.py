"""Where a result goes: `out=`, its overlap with the inputs, and integers that may not fit."""

from typing import Any

import numpy as np

from fastconv.core.dtypes import integer_range
from fastconv.core.mapped import share_a_file
from fastconv.core.masks import own_mask
from fastconv.core.problem import NOT_A_NUMBER, OUT_OF_RANGE


def checked_out(out: Any, shape: tuple[int, ...], name: str = "out") -> np.ndarray:
    if not isinstance(out, np.ndarray) or (
        type(out) is not np.ndarray and own_mask(out) is not None
    ):
        raise TypeError(f"{name} must be a NumPy array without a mask, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"{name} has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only; pass a writable array")
    return out


def writes_in_place(out: Any, shape: tuple[int, ...], *inputs: np.ndarray) -> bool:
    """Check `out`, and say whether it lies apart from the inputs, in memory and in mapped files.

    If not, the caller computes a new array and copies it, so that no output comes from an
    overwritten sample, and an overflow leaves the input unharmed.
    """
    checked_out(out, shape)
    for array in inputs:
        if np.may_share_memory(out, array):
            return False
        if out.base is not None and array.base is not None and share_a_file(out, array):
            return False
    return True


def overflow(status: int, result: np.dtype, dtype_argument: str = "dtype") -> OverflowError:
    if status & NOT_A_NUMBER:
        return OverflowError(
            f"the result holds NaN, which {result} cannot, even with clip=True: "
            f"pass a float {dtype_argument}="
        )
    low, high = integer_range(result)
    return OverflowError(
        f"a value of the result does not fit {result} ({low} to {high}): pass a wider "
        f"{dtype_argument}=, or clip=True to saturate"
    )


def store_exact(
    total: np.ndarray, result: np.ndarray, clip: bool, dtype_argument: str = "dtype"
) -> np.ndarray:
    """Store whole numbers, which may be Python's, in `result`, or raise where they do not fit."""
    if result.dtype.kind in "iu":
        fitted = total.clip(*integer_range(result.dtype))
        if not clip and np.any(fitted != total):
            raise overflow(OUT_OF_RANGE, result.dtype, dtype_argument)
        total = fitted
    with np.errstate(over="ignore"):
        result[...] = total != 0 if result.dtype.kind == "b" else total
    return result
