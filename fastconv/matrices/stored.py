"""The Toeplitz matrix with every entry stored: as CSR, or dense."""

import math
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate, empty_on_huge_pages, memory_bytes, too_large
from fastconv.core.axis_pattern import index_dtype
from fastconv.core.caching import cached
from fastconv.core.csr_arrays import unchecked_csr
from fastconv.core.dtypes import magnitude_sum
from fastconv.core.geometry import Axis
from fastconv.core.matrix_shapes import MatrixShape, MatrixWindows, find_shape
from fastconv.cpu.matrices.toeplitz_csr import CsrBuilder, building
from fastconv.cpu.matrices.toeplitz_dense import scattering
from fastconv.matrices.arguments import weights_overflow

NO_MATRIX = "linear_operator() multiplies by it without storing it"
CSR_TOO_LARGE = f"format='blocks' stores each block once, and {NO_MATRIX}"
DENSE_TOO_LARGE = f"format='csr' leaves out its zeros, and {NO_MATRIX}"


def _unfolded_entries(axis: Axis) -> int:
    """The (output, tap) pairs that read inside the input. A boundary only adds entries to them."""
    offsets = axis.position(0, np.arange(axis.taps))
    first, stop = (-((offsets - end) // axis.stride) for end in (0, axis.size))
    return int((stop.clip(0, axis.outputs) - first.clip(0, axis.outputs)).sum(dtype=float))


class CsrMaker:
    """Makes the CSR matrices of one shape and dtype."""

    builder: Any = CsrBuilder
    room: Any = staticmethod(memory_bytes)

    def __init__(
        self, windows: MatrixWindows, input_shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        shape = MatrixShape(windows, input_shape)
        self.shape, self._size_class, self._dtype = shape.toeplitz, shape.size_class, dtype
        self._empty: Any = np.empty if shape.is_small else empty_on_huge_pages
        self._may_overflow = dtype.kind == "i" and shape.size_class.folds
        may_not_fit = (
            not shape.is_small and self._bytes(self.shape[0] * windows.taps) >= self.room()
        )
        if may_not_fit:  # counting the borders takes time, so a hopeless size is refused first
            self._check_room(math.prod(map(_unfolded_entries, shape.geometry)))
        self._builder = self.builder(shape, dtype)
        if may_not_fit:
            self._check_room(self._builder.entries)

    @property
    def nbytes(self) -> int:
        return self._bytes(self._builder.entries)

    def _bytes(self, entries: int) -> int:
        index = index_dtype(entries, *self.shape).itemsize
        return entries * (self._dtype.itemsize + index) + (self.shape[0] + 1) * index

    def _too_large(self, entries: int) -> MemoryError:
        return too_large(f"a CSR matrix of shape {self.shape}", self._bytes(entries), CSR_TOO_LARGE)

    def _check_room(self, entries: int) -> None:
        if self._bytes(entries) >= self.room():
            raise self._too_large(entries)

    def arrays(self, weights: np.ndarray, workers: int | None) -> tuple[np.ndarray, ...]:
        """(data, indices, indptr)."""
        if self._may_overflow:
            self.check_sums(weights, workers)
        return self._fill(weights, workers)

    def check_sums(self, weights: np.ndarray, workers: int | None) -> None:
        if self._may_overflow and magnitude_sum(weights) >= 2**63:
            # Sums that wrap on the way still end right if they fit, which their halves tell.
            high, low = (self._fill(half, workers)[0] for half in np.divmod(weights, 2**32))
            high += low >> 32
            if np.any(high != high.astype(np.int32)):
                raise weights_overflow()

    def _fill(self, weights: np.ndarray, workers: int | None) -> tuple[np.ndarray, ...]:
        builder = self._builder
        try:
            data = self._empty((builder.entries,), self._dtype)
            indices = self._empty((builder.entries,), builder.index)
            indptr = self._empty((self.shape[0] + 1,), builder.index)
        except MemoryError:
            raise self._too_large(builder.entries) from None
        if builder.entries:
            job, wide = building(self._size_class, self._dtype, builder.index)
            job(workers, np.asarray(weights, wide), data, indices, indptr, *builder.operands)
        else:
            indptr[:] = 0
        return data, indices, indptr

    def matrix(self, weights: np.ndarray, workers: int | None) -> Any:
        return unchecked_csr(self.arrays(weights, workers), self.shape, is_canonical=True)


find_csr = cached(CsrMaker)


def build_csr(
    windows: MatrixWindows, input_shape: tuple, weights: np.ndarray, workers: int | None
) -> Any:
    return find_csr(windows, input_shape, weights.dtype).matrix(weights, workers)


def build_dense(
    windows: MatrixWindows, input_shape: tuple, weights: np.ndarray, workers: int | None
) -> np.ndarray:
    dtype = weights.dtype
    dense = allocate(find_shape(windows, input_shape).toeplitz, dtype, DENSE_TOO_LARGE, np.zeros)
    if dense.size:
        data, indices, indptr = find_csr(windows, input_shape, dtype).arrays(weights, workers)
        job = scattering(dense.nbytes.bit_length(), dtype, indices.dtype)
        job(workers, data, indices, indptr, dense)
    return dense
