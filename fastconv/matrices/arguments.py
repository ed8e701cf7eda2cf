"""Checks the arguments of the matrix builders, whichever device then runs them."""

from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import checked_dtype
from fastconv.core.caching import cached_by_options
from fastconv.core.geometry import checked_shape, make_geometry, per_axis
from fastconv.core.matrix_shapes import ANY_SIZE, MatrixWindows, find_windows
from fastconv.core.options import frozen

_INT = frozenset({int})


def checked_order(order: Any) -> str:
    if not isinstance(order, str) or order not in ("C", "F"):
        raise ValueError(f"order must be 'C' (windows by rows) or 'F' (by columns), not {order!r}")
    return order


def checked_input_shape(shape: Any) -> tuple[int, ...]:
    """A tuple of ints, which can be a key. `MatrixShape` checks the sizes."""
    if type(shape) is tuple and _INT.issuperset(map(type, shape)):
        return shape
    return (shape,) if type(shape) is int else checked_shape("input_shape", frozen(shape))


def checked_windows(
    ndim: int, kernel_shape: Any, mode: Any, boundary: Any, stride: Any, dilation: Any
) -> MatrixWindows:
    taps = checked_shape("kernel_shape", kernel_shape, 1)
    taps = per_axis("kernel_shape", taps if np.ndim(kernel_shape) else taps[0], ndim)
    axes = make_geometry(
        (ANY_SIZE,) * ndim, taps, mode=mode, boundary=boundary, stride=stride, dilation=dilation
    )
    return find_windows(axes, isinstance(mode, str) and mode == "valid")


class KernelForm:
    """The windows and dtype of the matrix A, and how a kernel becomes its weights."""

    def __init__(
        self,
        kernel_shape: tuple[int, ...],
        dtype: np.dtype,
        ndim: int,
        mode: Any,
        boundary: Any,
        fillvalue: Any,
        stride: Any,
        dilation: Any,
        flip: Any,
    ) -> None:
        checked_dtype("kernel", dtype)
        if ndim != len(kernel_shape) or 0 in kernel_shape:
            raise ValueError(
                f"kernel must have at least one tap along each axis of input_shape, which has "
                f"{ndim}, but has shape {kernel_shape}"
            )
        if dtypes.checked_fill(fillvalue, np.dtype(complex), False) != 0:
            raise ValueError(
                f"fillvalue must be 0, not {fillvalue!r}: with any other the correlation is not "
                "linear, so no matrix gives it. Use correlate(..., fillvalue=), or add its result "
                "for an input of zeros to the product"
            )
        self.windows = checked_windows(ndim, kernel_shape, mode, boundary, stride, dilation)
        integers = dtypes.is_integer(dtype)
        self.dtype = dtypes.INT64 if integers else np.promote_types(dtype, dtypes.FLOAT32)
        self._may_not_fit = integers and not np.can_cast(dtype, dtypes.INT64)
        self.reversal = self.windows.axes.reversal if flip else ()
        self._conjugate = dtype.kind == "c" and not flip

    def weights(self, kernel: np.ndarray) -> np.ndarray:
        """A new array in C order, with the weight of each tap."""
        if self._may_not_fit and int(kernel.max()) >= 2**63:
            raise weights_overflow()
        weights = (kernel[self.reversal] if self.reversal else kernel).astype(self.dtype, "C")
        return np.conjugate(weights, out=weights) if self._conjugate else weights


def weights_overflow() -> OverflowError:
    return OverflowError(
        "an entry of the matrix does not fit int64: cast the kernel, with .astype(np.float64)"
    )


find_kernel_form = cached_by_options(KernelForm)
