"""The Toeplitz matrix with every entry stored: as CSR, or dense."""

import math
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate, empty_on_huge_pages, memory_bytes, too_large
from fastconv.core.axis_pattern import folds, index_dtype
from fastconv.core.caching import cached
from fastconv.core.dtypes import magnitude_sum
from fastconv.core.first_use import load
from fastconv.core.geometry import Axis, Geometry
from fastconv.cpu.matrices.toeplitz_csr import CsrBuilder
from fastconv.cpu.matrices.toeplitz_dense import scattering
from fastconv.matrices.arguments import weights_overflow

NO_MATRIX = "linear_operator() multiplies by it without storing it"
CSR_TOO_LARGE = f"format='blocks' stores each block once, and {NO_MATRIX}"
DENSE_TOO_LARGE = f"format='csr' leaves out its zeros, and {NO_MATRIX}"
CACHED_BORDER_ROWS = 4096  # a builder keeps 8 bytes for each


def matrix_shape(geometry: Geometry) -> tuple[int, int]:
    return geometry.outputs, math.prod(geometry.input_shape)


def _unfolded_entries(axis: Axis) -> int:
    """The (output, tap) pairs that read inside the input. A boundary only adds entries to them."""
    offsets = axis.position(0, np.arange(axis.taps))
    first, stop = (-((offsets - end) // axis.stride) for end in (0, axis.size))
    return int((stop.clip(0, axis.outputs) - first.clip(0, axis.outputs)).sum(dtype=float))


class CsrMaker:
    """Makes the CSR matrices of one geometry and dtype."""

    builder: Any = CsrBuilder
    room: Any = staticmethod(memory_bytes)

    def __init__(self, geometry: Geometry, dtype: np.dtype, workers: int | None = None) -> None:
        self.shape, self._geometry, self._dtype = matrix_shape(geometry), geometry, dtype
        # Counting the border's entries takes time, so a hopeless size is refused before that.
        self._check_room(math.prod(map(_unfolded_entries, geometry)))
        self._builder = self.builder(geometry, dtype, workers)
        self._check_room(self._builder.entries)
        self.nbytes = self._bytes(self._builder.entries)
        self._may_overflow = dtype.kind == "i" and any(map(folds, geometry))
        self._type: Any = None
        self._attributes: dict[str, Any] = {}

    def _bytes(self, entries: int) -> int:
        index = index_dtype(self._geometry, entries).itemsize
        return entries * (self._dtype.itemsize + index) + (self.shape[0] + 1) * index

    def _too_large(self, entries: int) -> MemoryError:
        return too_large(f"a CSR matrix of shape {self.shape}", self._bytes(entries), CSR_TOO_LARGE)

    def _check_room(self, entries: int) -> None:
        if self._bytes(entries) >= self.room():
            raise self._too_large(entries)

    def arrays(self, weights: np.ndarray, workers: int | None) -> tuple[np.ndarray, ...]:
        """(data, indices, indptr)."""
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
            data = empty_on_huge_pages((builder.entries,), self._dtype)
            indices = empty_on_huge_pages((builder.entries,), builder.index)
            indptr = empty_on_huge_pages((self.shape[0] + 1,), builder.index)
        except MemoryError:
            raise self._too_large(builder.entries) from None
        if builder.entries:
            builder.fill(workers, np.asarray(weights, builder.wide), data, indices, indptr)
        else:
            indptr[:] = 0
        return data, indices, indptr

    def matrix(self, weights: np.ndarray, workers: int | None) -> Any:
        arrays = self.arrays(weights, workers)
        if self._type is None:
            matrix = load("scipy.sparse").csr_array(arrays, self.shape)
            matrix.has_canonical_format = True
            self._attributes = vars(matrix) | dict.fromkeys(("data", "indices", "indptr"))
            self._type = type(matrix)
        # SciPy's checks take longer than a small build and always end alike, so later matrices
        # take the first one's attributes, as unpickled ones do.
        matrix = self._type.__new__(self._type)
        vars(matrix).update(self._attributes)
        matrix.data, matrix.indices, matrix.indptr = arrays
        return matrix


@cached
def _cached_csr(geometry: Geometry, dtype: np.dtype, kind: Any) -> CsrMaker | None:
    borders = sum(axis.outputs - len(axis.interior()) for axis in geometry)
    return kind(geometry, dtype, 1) if borders <= CACHED_BORDER_ROWS else None


def find_csr(
    geometry: Geometry, dtype: np.dtype, workers: int | None, kind: Any = CsrMaker
) -> CsrMaker:
    return _cached_csr(geometry, dtype, kind) or kind(geometry, dtype, workers)


def build_csr(geometry: Geometry, weights: np.ndarray, workers: int | None) -> Any:
    return find_csr(geometry, weights.dtype, workers).matrix(weights, workers)


def build_dense(geometry: Geometry, weights: np.ndarray, workers: int | None) -> np.ndarray:
    shape = matrix_shape(geometry)
    dense = allocate(shape, weights.dtype, DENSE_TOO_LARGE, np.zeros)
    if dense.size:
        data, indices, indptr = find_csr(geometry, weights.dtype, workers).arrays(weights, workers)
        scattering(shape, dense.dtype, indices.dtype)(workers, data, indices, indptr, dense)
    return dense
