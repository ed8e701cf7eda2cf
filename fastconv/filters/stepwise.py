"""Filters of several correlations, run slab by slab so that their temporaries stay small."""

import copy
import itertools
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import allocate
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.results import writes_in_place
from fastconv.core.slabs import Slab, slabs
from fastconv.filters.by_class import Shape
from fastconv.filters.correlation import TOO_LARGE, Correlation


class NeedsSteps(Exception):
    """A `Correlation` with `omits_nan` cannot serve this call, and may have spoiled `out`."""


class Stepwise(ABC):
    """Called like a `Correlation`. A subclass says how to compute one slab."""

    def __init__(self, geometry: Geometry, dtype: np.dtype) -> None:
        self.geometry, self.dtype = geometry, dtype
        self.least: Shape | None = None  # as in `Correlation`

    @property
    def shape(self) -> tuple[int, ...]:
        return self.geometry.output_shape

    def on(self, geometry: Geometry) -> Self:
        """The same filter for the geometry of one of its regions."""
        part = copy.copy(self)
        part.geometry = geometry
        return part

    def _with_widened(self, name: str) -> Self:
        """For a class of sizes, if that is one slab and the filters in this attribute can."""
        parts = [part.widened for part in getattr(self, name)]
        is_one_slab = len(list(itertools.islice(slabs(self.geometry), 2))) == 1
        # Integers may overflow, and are then added in a way that needs the true geometry.
        if not (is_one_slab and all(part.least for part in parts)) or parts[0].dtype.kind in "iu":
            return self
        wide = copy.copy(self)
        setattr(wide, name, parts)
        wide.least = tuple(map(max, zip(*(part.least for part in parts), strict=True)))
        return wide

    def __call__(
        self,
        x: np.ndarray,
        kernel: Any,
        out: np.ndarray | None = None,
        workers: int | None = None,
        memo: dict | None = None,
    ) -> np.ndarray:
        shape = x.shape if self.least else self.shape  # only ndimage's, which keep it, have a class
        if out is None:
            result = allocate(shape, self.dtype, TOO_LARGE)
        elif writes_in_place(out, shape, x, kernel if isinstance(kernel, np.ndarray) else x):
            result = out
        else:
            out[...] = self(x, kernel, None, workers, memo)
            return out
        memo = {} if memo is None else memo
        for slab in slabs(self.geometry):
            self.compute(slab, x, kernel, result[slab.outputs], workers, memo)
        return result

    @abstractmethod
    def compute(
        self,
        slab: Slab,
        x: np.ndarray,
        kernel: Any,
        out: np.ndarray,
        workers: int | None,
        memo: dict,
    ) -> None:
        """Write the region's outputs to `out`. `x` and `kernel` are whole."""


def working_dtype(source: np.dtype, result: np.dtype, is_complex: bool) -> np.dtype:
    """The dtype of values between the steps, so that the result is rounded only once."""
    real = dtypes.float_compute_dtype(source, result)
    return np.result_type(real, np.complex64) if is_complex else real


def add_into(
    out: np.ndarray, terms: np.ndarray, clip: bool, dtype_argument: str, workers: int | None
) -> None:
    """Store the sum of `terms` over their first axis, rounded and checked like any result."""
    if terms.flags.c_contiguous and out.flags.c_contiguous:  # one axis has fewer classes
        terms, out = terms.reshape(len(terms), out.size), np.asarray(out).reshape(-1)
    count, *shape = terms.shape
    geometry, options = (
        Geometry((Axis(count, count), *map(Axis, shape))),
        (terms.dtype, dtypes.INT8, out.dtype),
    )
    total = Correlation.find_shared(geometry, *options, clip=clip, dtype_argument=dtype_argument)
    total(terms, np.ones(count, dtypes.INT8), out[np.newaxis], workers)
