"""Aᵀ y without the matrix.

A extends the input and then correlates, so Aᵀ correlates y with the reversed kernel, over the
extended input, and then folds the extension back onto the samples that it repeats. With a stride,
each class of positions meets only some of the taps: a correlation of its own, with no zeros
between the values of y.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import allocate
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.limbs import sum_in_limbs, write_exact
from fastconv.core.pattern import folds, most_readers
from fastconv.core.problem import overflow
from fastconv.correlation import Correlation
from fastconv.matrices.columns import Col2im

TOO_LARGE = "multiply by fewer vectors at a time"


class _Phase(NamedTuple):
    axis: Axis  # of the correlation over y
    taps: slice
    positions: slice


def _extension(axis: Axis) -> Axis:
    """One tap on each position that a window can reach, if any of those is folded."""
    if not folds(axis):
        return Axis(axis.size)
    after = axis.position(axis.outputs - 1, axis.taps - 1) + 1 - axis.size
    return Axis(axis.size, 1, axis.before, after, axis.boundary)


def _phases(axis: Axis, extension: Axis) -> list[_Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    period, phases = axis.stride // common, []
    for tap in range(min(axis.taps, period)):
        taps = len(range(tap, axis.taps, period))
        dilation = axis.dilation // common if taps > 1 else 1
        lag, first = divmod(axis.position(0, tap) + extension.before, axis.stride)
        if count := len(range(first, extension.outputs, axis.stride)):
            before, after = lag + (taps - 1) * dilation, count - axis.outputs - lag
            phase = Axis(axis.outputs, taps, before, after, dilation=dilation)
            phases.append(_Phase(phase, slice(tap, None, period), slice(first, None, axis.stride)))
    return phases


class Transposed:
    """The transpose of the correlation with `weights`, for vectors of one dtype."""

    def __init__(self, geometry: Geometry, weights: np.ndarray, source: np.dtype) -> None:
        self._geometry, self._weights = geometry, weights
        self._dtype = dtypes.result_dtype(source, weights.dtype, None)
        self._gain = dtypes.magnitude_sum(weights) if self._dtype.kind == "i" else 0
        self._extension = Geometry(map(_extension, geometry))
        self._strided = any(axis.stride > 1 for axis in geometry)
        # Where windows lie far apart, their entries are fewer than the positions between them.
        self._by_entries = geometry.outputs * geometry.taps <= self._extension.outputs
        folded = geometry if self._by_entries else self._extension
        self._fold = Col2im(folded, "C", self._dtype, self._dtype)
        self._folds = any(map(folds, geometry))
        self._parts = []
        along_axes = map(_phases, geometry, self._extension)
        for phases in () if self._by_entries else itertools.product(*along_axes):
            axes, taps, positions = zip(*phases, strict=True)
            correlation = Correlation(Geometry(axes), source, weights.dtype, flip=True)
            self._parts.append((correlation, weights[taps], positions, dict[tuple, tuple]()))

    def __call__(self, y: np.ndarray, workers: int | None) -> np.ndarray:
        if self._gain and self._gain * dtypes.largest_magnitude(y) >= 2**63:
            return self._in_limbs(y, workers)
        if self._by_entries:
            entries = allocate((self._weights.size, y.size), self._dtype, TOO_LARGE)
            with np.errstate(all="ignore"):
                np.multiply.outer(self._weights.ravel(), y.ravel(), out=entries)
            return self._fold(entries.T, None, workers)
        create = np.zeros if self._strided else np.empty  # a stride may skip positions
        extended = allocate(self._extension.output_shape, self._dtype, TOO_LARGE, create)
        for correlation, weights, positions, memo in self._parts:
            correlation(y, weights, extended[positions], workers, memo)
        return self._fold(extended.reshape(-1, 1), None, workers) if self._folds else extended

    def _in_limbs(self, y: np.ndarray, workers: int | None) -> np.ndarray:
        def products(values: np.ndarray, weights: np.ndarray, _: int) -> np.ndarray:
            return Transposed(self._geometry, weights, values.dtype)(values, workers)

        terms = math.prod(map(most_readers, self._geometry))
        result = np.empty(self._geometry.input_shape, self._dtype)
        if status := write_exact(sum_in_limbs(products, y, self._weights, 0, terms), result, False):
            raise overflow(status, self._dtype)
        return result
