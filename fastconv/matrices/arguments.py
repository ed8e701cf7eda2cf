"""Checks the arguments of the matrix builders, whichever device then runs them."""

import math
from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import checked_dtype, too_large
from fastconv.core.caching import cached_by_options
from fastconv.core.geometry import MAX_REACH, Geometry, checked_shape, make_geometry, per_axis


def checked_order(order: Any) -> str:
    if not isinstance(order, str) or order not in ("C", "F"):
        raise ValueError(f"order must be 'C' (windows by rows) or 'F' (by columns), not {order!r}")
    return order


def matrix_geometry(
    input_shape: Any, kernel_shape: Any, mode: Any, boundary: Any, stride: Any, dilation: Any
) -> Geometry:
    shape = checked_shape("input_shape", input_shape)
    taps = checked_shape("kernel_shape", kernel_shape, 1)
    taps = per_axis("kernel_shape", taps if np.ndim(kernel_shape) else taps[0], len(shape))
    if (samples := math.prod(size or 1 for size in shape)) > MAX_REACH:
        raise too_large(f"an input of shape {shape}", samples, "check input_shape")
    geometry = make_geometry(
        shape, taps, mode=mode, boundary=boundary, stride=stride, dilation=dilation
    )
    if isinstance(mode, str) and mode == "valid" and any(a.size < a.extent for a in geometry):
        raise ValueError(
            f"in 'valid' mode the kernel must fit inside the input, but it spans "
            f"{tuple(axis.extent for axis in geometry)} and the input has shape {shape}: pad with "
            "mode='same' or 'full'"
        )
    return geometry


class KernelForm:
    """The geometry and dtype of the matrix A, and how a kernel becomes its weights."""

    def __init__(
        self,
        kernel_shape: tuple[int, ...],
        dtype: np.dtype,
        input_shape: Any,
        mode: Any,
        boundary: Any,
        fillvalue: Any,
        stride: Any,
        dilation: Any,
        flip: Any,
    ) -> None:
        checked_dtype("kernel", dtype)
        shape = checked_shape("input_shape", input_shape)
        if len(shape) != len(kernel_shape) or 0 in kernel_shape:
            raise ValueError(
                f"kernel must have at least one tap along each axis of input_shape {shape}, but "
                f"has shape {kernel_shape}"
            )
        if dtypes.checked_fill(fillvalue, np.dtype(complex), False) != 0:
            raise ValueError(
                f"fillvalue must be 0, not {fillvalue!r}: with any other the correlation is not "
                "linear, so no matrix gives it. Use correlate(..., fillvalue=), or add its result "
                "for an input of zeros to the product"
            )
        self.geometry = matrix_geometry(shape, kernel_shape, mode, boundary, stride, dilation)
        integers = dtypes.is_integer(dtype)
        self.dtype = dtypes.INT64 if integers else np.promote_types(dtype, dtypes.FLOAT32)
        self._may_not_fit = integers and not np.can_cast(dtype, dtypes.INT64)
        self.reversal = self.geometry.reversal if flip else ()
        self._conjugate = dtype.kind == "c" and not flip

    def weights(self, kernel: np.ndarray) -> np.ndarray:
        """A new array in C order, with the weight of each tap."""
        if self._may_not_fit and int(kernel.max()) >= 2**63:
            raise weights_overflow()
        weights = np.array(kernel[self.reversal], self.dtype, order="C")
        return np.conjugate(weights, out=weights) if self._conjugate else weights


def weights_overflow() -> OverflowError:
    return OverflowError(
        "an entry of the matrix does not fit int64: cast the kernel, with .astype(np.float64)"
    )


find_kernel_form = cached_by_options(KernelForm)
