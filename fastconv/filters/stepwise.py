"""Filters of several correlations, run slab by slab so that their temporaries stay small."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import allocate
from fastconv.core.geometry import Geometry
from fastconv.core.results import writes_in_place
from fastconv.core.slabs import Slab, slabs
from fastconv.filters.correlation import TOO_LARGE


class Stepwise(ABC):
    """Called like a `Correlation`. A subclass says how to compute one slab."""

    def __init__(self, geometry: Geometry, dtype: np.dtype) -> None:
        self.geometry, self.dtype = geometry, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.geometry.output_shape

    def on(self, geometry: Geometry) -> Self:
        """The same filter for the geometry of one of its regions."""
        part = copy.copy(self)
        part.geometry = geometry
        return part

    def __call__(
        self,
        x: np.ndarray,
        kernel: Any,
        out: np.ndarray | None = None,
        workers: int | None = None,
        memo: dict | None = None,
    ) -> np.ndarray:
        if out is None:
            result = allocate(self.shape, self.dtype, TOO_LARGE)
        elif writes_in_place(out, self.shape, x, kernel if isinstance(kernel, np.ndarray) else x):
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
