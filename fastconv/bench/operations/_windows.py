"""Which samples each output of a correlation reads, worked out with NumPy and not by fastconv."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

Padding = list[tuple[int, int]]


class Boundary(NamedTuple):
    """What other libraries call one of fastconv's boundaries."""

    numpy: Any
    ndimage: str
    opencv: str | None
    signal: str | None


BOUNDARIES = {
    "fill": Boundary("constant", "constant", "BORDER_CONSTANT", "fill"),
    "wrap": Boundary("wrap", "wrap", None, "wrap"),
    "nearest": Boundary("edge", "nearest", "BORDER_REPLICATE", None),
    "symm": Boundary("symmetric", "reflect", "BORDER_REFLECT", "symm"),
    "mirror": Boundary("reflect", "mirror", "BORDER_REFLECT_101", None),
}


@dataclass(frozen=True, kw_only=True)
class Windows:
    size: tuple[int, ...]
    taps: tuple[int, ...]
    padding: Padding
    boundary: str
    stride: tuple[int, ...]
    dilation: int

    @cached_property
    def extents(self) -> list[int]:
        return [(taps - 1) * self.dilation + 1 for taps in self.taps]

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        axes = zip(self.size, self.padding, self.extents, self.stride, strict=True)
        return tuple((size + sum(pad) - extent) // step + 1 for size, pad, extent, step in axes)

    @property
    def is_plain(self) -> bool:
        return self.boundary == "fill" and self.dilation == max(self.stride) == 1

    @property
    def entries(self) -> int:
        """How many taps of all the windows read a sample, and not the fill value."""
        if self.boundary != "fill":
            return prod(self.outputs) * prod(self.taps)
        count = 1
        for axis, (size, step) in enumerate(zip(self.size, self.stride, strict=True)):
            starts = np.arange(self.taps[axis]) * self.dilation - self.padding[axis][0]
            first, stop = np.clip(
                [-(starts // step), -((starts - size) // step)], 0, self.outputs[axis]
            )
            count *= int((stop - first).sum())
        return count

    def view(self, x: np.ndarray, fill: int = 0) -> np.ndarray:
        """The windows of `x`, with the outputs' axes and then the taps'."""
        if any(map(any, self.padding)):
            value = {"constant_values": fill} if self.boundary == "fill" else {}
            x = np.pad(x, self.padding, BOUNDARIES[self.boundary].numpy, **value)
        steps = *self.stride, *[self.dilation] * x.ndim
        return sliding_window_view(x, self.extents)[*(slice(None, None, step) for step in steps)]

    def sources(self, dtype: Any) -> np.ndarray:
        """For each output and tap, the flat index of its sample, or -1 for the fill value."""
        numbers = np.arange(prod(self.size), dtype=dtype).reshape(self.size)
        return self.view(numbers, -1).copy().reshape(-1, prod(self.taps))

    def matrix(self, kernel: np.ndarray) -> scipy.sparse.csr_array:
        """The Toeplitz matrix of the correlation with `kernel`."""
        index = (
            np.int32 if max(prod(self.outputs) * kernel.size, prod(self.size)) < 2**31 else np.int64
        )
        indices = self.sources(index)
        data = np.tile(kernel.conj().ravel(), len(indices))
        indptr = np.arange(0, indices.size + 1, kernel.size, dtype=index)
        if self.boundary == "fill" and any(map(any, self.padding)):
            inside = indices >= 0
            np.cumsum(inside.sum(axis=1), out=indptr[1:])
            indices, data = indices[inside], data[inside.ravel()]
        shape = prod(self.outputs), prod(self.size)
        matrix = scipy.sparse.csr_array((data, indices.ravel(), indptr), shape)
        if self.boundary != "fill":
            matrix.sum_duplicates()
        return matrix
