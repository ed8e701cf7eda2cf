"""`im2col` and `col2im` for any shape: dtypes, `out=` and exact integers, around a job."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import allocate, checked_dtype, empty_on_huge_pages
from fastconv.core.big_integers import sum_in_limbs
from fastconv.core.caching import cached, cached_by_options
from fastconv.core.geometry import Axis, Geometry, flag
from fastconv.core.matrix_shapes import MatrixClass, MatrixShape, MatrixWindows, find_shape
from fastconv.core.problem import WANTS_PRECISION
from fastconv.core.results import overflow, store_exact, writes_in_place
from fastconv.cpu.matrices.axes import packed_axes
from fastconv.cpu.matrices.col2im import folding
from fastconv.cpu.matrices.im2col import gathering
from fastconv.cpu.runtime.job import Job
from fastconv.filters.correlation import Correlation
from fastconv.matrices.arguments import checked_order, checked_windows

MATRIX_TOO_LARGE = (
    "correlate(..., method='im2col') multiplies by this matrix without storing it, or pass a "
    "np.memmap as out="
)
IMAGE_TOO_LARGE = "pass a np.memmap as out="


def _result_dtype(name: str, source: np.dtype, requested: Any) -> np.dtype:
    checked_dtype(name, source)
    requested = None if requested is None else checked_dtype("dtype", requested)
    return dtypes.result_dtype(source, source, requested)


def _clear(image: np.ndarray) -> None:
    """NumPy clears bytes several times as fast as wider numbers."""
    (image.reshape(-1).view(np.uint8) if image.flags.c_contiguous else image).fill(0)


class Im2col:
    def __init__(self, windows: MatrixWindows, order: str, fill: np.ndarray, clip: bool) -> None:
        """`fill` is one sample, in the matrix's dtype."""
        self.windows, self.order, self.fill, self.clip = windows, order, fill, clip
        self.dtype, self._native = fill.dtype, fill.dtype.newbyteorder("=")

    def __call__(self, x: np.ndarray, out: Any, workers: int | None) -> np.ndarray:
        shape = find_shape(self.windows, x.shape)
        packed = 2
        if out is not None:
            x = x if writes_in_place(out, shape.im2col, x) else x.copy()
            matrix, packed = out, packed_axes(out)
        elif shape.is_small:
            matrix = np.empty(shape.im2col, self.dtype)
        else:
            matrix = allocate(shape.im2col, self.dtype, MATRIX_TOO_LARGE, empty_on_huge_pages)
        if not matrix.size:
            return matrix
        if x.dtype != self.dtype and x.dtype.newbyteorder("=") != self._native:
            x = self.converted(x, workers)
        _gathering(self, shape.size_class, x.dtype, packed_axes(x), packed)(workers, x, matrix)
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
            shape = find_shape(self.windows, x.shape)
            everywhere = np.broadcast_to(True, shape.im2col)
            read = Col2im.find("C", one.dtype, one.dtype)(shape, everywhere, None, workers)
            return convert(np.where(read, x, x.dtype.type(0)), one, None, workers)


class Col2im:
    def __init__(
        self,
        order: str,
        source: np.dtype,
        result: np.dtype,
        average: bool = False,
        clip: bool = False,
    ) -> None:
        self.order, self.dtype, self.average, self.clip = order, result, average, clip
        self.is_exact = dtypes.is_integer(source) and dtypes.is_integer(result)
        self._largest = dtypes.integer_range(source)[1] + 1 if self.is_exact else 0

    @classmethod
    @cached
    def find(cls, *arguments: Any) -> Self:
        return cls(*arguments)

    def _rounds(self, shape: MatrixShape, largest_magnitude: Callable[[], int]) -> bool:
        """Whether float64 could miss a sum of these integers, or the nearest to their average."""
        terms = shape.size_class.most_readers
        return self._largest * terms >= 2**52 and largest_magnitude() * terms >= 2**52

    def __call__(
        self, shape: MatrixShape, columns: np.ndarray, out: Any, workers: int | None
    ) -> np.ndarray:
        if out is None and shape.is_small:
            image = np.empty(shape.input_shape, self.dtype)
        elif out is None:
            image = allocate(shape.input_shape, self.dtype, IMAGE_TOO_LARGE)
        elif writes_in_place(out, shape.input_shape, columns):
            image = out
        else:
            out[...] = self(shape, columns, None, workers)
            return out
        if not (image.size and columns.size):
            image[...] = 0
            return image
        packed = image.ndim if out is None else packed_axes(image)
        layouts = shape.size_class, columns.dtype, packed_axes(columns)
        if copying := _copying_back(self, *layouts, packed):
            job, is_padded = copying
            if is_padded or columns.size < image.size:
                _clear(image)
            job(workers, image, columns)
            return image
        # The job notices a sum that rounds, which spares a scan. Averages need more than that.
        if self.average and self._rounds(shape, partial(dtypes.largest_magnitude, columns)):
            return store_exact(self._in_limbs(shape, columns, workers), image, self.clip)
        target = image
        if image.dtype.kind == "c" and columns.dtype.kind != "c":
            image.imag, target, packed = 0, image.real, 0
        status = _folding(self, *layouts, target.dtype, packed)(workers, target, columns)
        if status & WANTS_PRECISION:
            return store_exact(self._in_limbs(shape, columns, workers), image, self.clip)
        if status:
            raise overflow(status, self.dtype)
        return image

    def _in_limbs(self, shape: MatrixShape, columns: np.ndarray, workers: int | None) -> np.ndarray:
        add = self.find(self.order, dtypes.INT64, dtypes.FLOAT64)

        def sums(limb: np.ndarray, *_: Any) -> np.ndarray:
            return add(shape, limb, None, workers).astype(np.int64)

        total = sum_in_limbs(sums, columns, np.ones(1, int), 0, shape.size_class.most_readers)
        if not self.average or self.dtype.kind == "b":
            return total
        counts = np.maximum(sums(np.broadcast_to(1, columns.shape)), 1).astype(object)
        below, twice_rest = total // counts, total % counts * 2
        return below + (twice_rest + below % 2 > counts)  # ties go to even


@cached
def _gathering(
    call: Im2col, size_class: MatrixClass, source: np.dtype, source_packed: int, packed: int
) -> Job:
    fill = call.fill.astype(source)
    return gathering(size_class.geometry, call.order, fill, source_packed, call.dtype, packed)


@cached
def _copying_back(
    call: Col2im, size_class: MatrixClass, source: np.dtype, source_packed: int, packed: int
) -> tuple[Job, bool] | None:
    """If col2im has nothing to add or cast: its job, and whether entries stand for the fill."""
    geometry = size_class.geometry
    overlap = any(axis.outputs > 1 and axis.stride < axis.extent for axis in geometry)
    if overlap or size_class.folds or source != call.dtype:
        return None
    fill = np.zeros(1, source)
    job = gathering(geometry, call.order, fill, packed, source, source_packed, backwards=True)
    return job, geometry.reads_fill


@cached
def _folding(call: Col2im, size_class: MatrixClass, *layouts: Any) -> Job:
    return folding(
        size_class, call.order, *layouts, average=call.average, clip=call.clip, exact=call.is_exact
    )


@cached_by_options
def find_im2col(ndim: int, source: np.dtype, kernel_shape: Any, *options: Any) -> Im2col:
    mode, boundary, fillvalue, stride, dilation, order, dtype, clip = options
    result = _result_dtype("x", source, dtype)
    windows = checked_windows(ndim, kernel_shape, mode, boundary, stride, dilation)
    fill = np.array([dtypes.checked_fill(fillvalue, result, dtypes.is_integer(result))], result)
    return Im2col(windows, checked_order(order), fill, flag("clip", clip))


@cached_by_options
def find_col2im(
    ndim: int, source: np.dtype, kernel_shape: Any, *options: Any
) -> tuple[MatrixWindows, Col2im]:
    average, mode, boundary, fillvalue, stride, dilation, order, dtype, clip = options
    result = _result_dtype("columns", source, dtype)
    windows = checked_windows(ndim, kernel_shape, mode, boundary, stride, dilation)
    dtypes.checked_fill(fillvalue, np.dtype(complex), False)
    flags = flag("average", average), flag("clip", clip)
    return windows, Col2im.find(checked_order(order), source, result, *flags)
