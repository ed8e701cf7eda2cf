"""`im2col` and `col2im` for one kind of call: dtypes, `out=` and exact integers, around a job."""

import math
from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import allocate, checked_dtype, empty_on_huge_pages
from fastconv.core.axis_pattern import most_readers
from fastconv.core.big_integers import sum_in_limbs
from fastconv.core.caching import cached, cached_by_options
from fastconv.core.geometry import Axis, Geometry, flag
from fastconv.core.results import overflow, store_exact, writes_in_place
from fastconv.cpu.matrices.col2im import folding
from fastconv.cpu.matrices.im2col import gathering
from fastconv.cpu.runtime.job import Job
from fastconv.filters.correlation import Correlation
from fastconv.matrices.arguments import checked_order, matrix_geometry

MATRIX_TOO_LARGE = (
    "correlate(..., method='im2col') multiplies by this matrix without storing it, or pass a "
    "np.memmap as out="
)
IMAGE_TOO_LARGE = "pass a np.memmap as out="


def _result_dtype(name: str, source: np.dtype, requested: Any) -> np.dtype:
    checked_dtype(name, source)
    requested = None if requested is None else checked_dtype("dtype", requested)
    return dtypes.result_dtype(source, source, requested)


class Im2col:
    def __init__(self, geometry: Geometry, order: str, fill: np.ndarray, clip: bool) -> None:
        """`fill` is one sample, in the matrix's dtype."""
        self.geometry, self.order, self.fill, self.clip = geometry, order, fill, clip
        self.shape, self.dtype = (geometry.outputs, geometry.taps), fill.dtype
        self._native = self.dtype.newbyteorder("=")

    def __call__(self, x: np.ndarray, out: Any, workers: int | None) -> np.ndarray:
        if out is None:
            matrix = allocate(self.shape, self.dtype, MATRIX_TOO_LARGE, empty_on_huge_pages)
        else:
            matrix, x = out, x if writes_in_place(out, self.shape, x) else x.copy()
        if not matrix.size:
            return matrix
        if x.dtype != self.dtype and x.dtype.newbyteorder("=") != self._native:
            x = self.converted(x, workers)
        _gathering(self, x.dtype, x.strides, matrix.strides)(workers, x, matrix)
        return matrix

    def converted(self, x: np.ndarray, workers: int | None) -> np.ndarray:
        """`x` rounded and range-checked as any result is, by a correlation with a single 1."""
        if np.can_cast(x.dtype, self._native):
            return x.astype(self._native)
        one = np.ones((1,) * x.ndim, bool)
        identity = Geometry(map(Axis, x.shape))
        convert = Correlation(identity, x.dtype, one.dtype, self._native, clip=self.clip)
        try:
            return convert(x, one, None, workers)
        except OverflowError:  # only the samples in some window have to fit
            everywhere = np.broadcast_to(True, self.shape)
            read = Col2im(self.geometry, "C", one.dtype, one.dtype)(everywhere, None, workers)
            return convert(np.where(read, x, x.dtype.type(0)), one, None, workers)


class Col2im:
    def __init__(
        self,
        geometry: Geometry,
        order: str,
        source: np.dtype,
        result: np.dtype,
        average: bool = False,
        clip: bool = False,
    ) -> None:
        self.geometry, self.order, self.average, self.clip = geometry, order, average, clip
        self.shape, self.dtype = geometry.input_shape, result
        self._terms = math.prod(map(most_readers, geometry))
        self._may_round = (
            dtypes.is_integer(source)
            and dtypes.is_integer(result)
            and self._rounds(dtypes.integer_range(source)[1] + 1)
        )

    def _rounds(self, magnitude: int) -> bool:
        """Whether float64 could miss a sum of such integers, or the nearest to their average."""
        return magnitude * self._terms >= 2**52

    def __call__(self, columns: np.ndarray, out: Any, workers: int | None) -> np.ndarray:
        if out is None:
            image = allocate(self.shape, self.dtype, IMAGE_TOO_LARGE)
        elif writes_in_place(out, self.shape, columns):
            image = out
        else:
            out[...] = self(columns, None, workers)
            return out
        if not (image.size and columns.size):
            image[...] = 0
            return image
        if self._may_round and self._rounds(dtypes.largest_magnitude(columns)):
            return store_exact(self._in_limbs(columns, workers), image, self.clip)
        target = image
        if image.dtype.kind == "c" and columns.dtype.kind != "c":
            image.imag, target = 0, image.real
        job = _folding(self, columns.dtype, columns.strides, target.dtype, target.strides)
        if status := job(workers, target, columns):
            raise overflow(status, self.dtype)
        return image

    def _in_limbs(self, columns: np.ndarray, workers: int | None) -> np.ndarray:
        add = type(self)(self.geometry, self.order, dtypes.INT64, dtypes.FLOAT64)

        def sums(limb: np.ndarray, *_: Any) -> np.ndarray:
            return add(limb, None, workers).astype(np.int64)

        total = sum_in_limbs(sums, columns, np.ones(1, int), 0, self._terms)
        if not self.average or self.dtype.kind == "b":
            return total
        counts = np.maximum(sums(np.broadcast_to(1, columns.shape)), 1).astype(object)
        below, twice_rest = total // counts, total % counts * 2
        return below + (twice_rest + below % 2 > counts)  # ties go to even


@cached
def _gathering(call: Im2col, source: np.dtype, source_strides: tuple, strides: tuple) -> Job:
    fill = call.fill.astype(source)
    return gathering(call.geometry, call.order, fill, source_strides, call.dtype, strides)


@cached
def _folding(call: Col2im, *layouts: Any) -> Job:
    return folding(call.geometry, call.order, call.average, call.clip, *layouts)


@cached_by_options
def find_im2col(shape: tuple, source: np.dtype, kernel_shape: Any, *options: Any) -> Im2col:
    mode, boundary, fillvalue, stride, dilation, order, dtype, clip = options
    result = _result_dtype("x", source, dtype)
    geometry = matrix_geometry(shape, kernel_shape, mode, boundary, stride, dilation)
    fill = np.array([dtypes.checked_fill(fillvalue, result, dtypes.is_integer(result))], result)
    return Im2col(geometry, checked_order(order), fill, flag("clip", clip))


@cached_by_options
def find_col2im(
    shape: tuple, source: np.dtype, input_shape: Any, kernel_shape: Any, *options: Any
) -> Col2im:
    average, mode, boundary, fillvalue, stride, dilation, order, dtype, clip = options
    result = _result_dtype("columns", source, dtype)
    geometry = matrix_geometry(input_shape, kernel_shape, mode, boundary, stride, dilation)
    dtypes.checked_fill(fillvalue, np.dtype(complex), False)
    if shape != (geometry.outputs, geometry.taps):
        raise ValueError(
            f"columns has shape {shape}, but with these options im2col gives "
            f"{(geometry.outputs, geometry.taps)}: a row for each of {geometry.output_shape} "
            f"windows, and a column for each of {geometry.kernel_shape} taps"
        )
    return Col2im(
        geometry, checked_order(order), source, result, flag("average", average), flag("clip", clip)
    )
