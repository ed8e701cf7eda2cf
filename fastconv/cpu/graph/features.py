"""Dense matrices with one row for each node, and copies that lay them out for the loops."""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import FRESH_BYTES, allocate, empty_on_huge_pages
from fastconv.core.caching import cached
from fastconv.cpu.copying.rectangles import Run, copy_rectangles
from fastconv.cpu.graph.tasks import even_start, measure_rows, task_count
from fastconv.cpu.products.dense import padded_columns
from fastconv.cpu.runtime import Operand, Pointer, Real, advance, call, inline, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes_of, prefetch

SMALLER = "take fewer nodes or features at a time"
COPIED_BYTE_SECONDS = 0.15e-9
ALIGNED_ELEMENTS = 1 << 15  # fewer do not repay the search for a cache line
SHORT_RUN_BYTES = 1200
COPIED_ROWS = 64  # tasks start at multiples of this row


class Layout(NamedTuple):
    """How the rows of a dense matrix lie, however many there are."""

    columns: int
    strides: tuple[int, ...]
    dtype: np.dtype

    @property
    def pitch(self) -> int:
        return self.strides[0] // self.dtype.itemsize

    def is_readable(self, dtype: np.dtype) -> bool:
        """Whether loops that compute in `dtype` can take the rows where they are."""
        contiguous = self.columns == 1 or self.strides[1] == dtype.itemsize
        return self.dtype == dtype and contiguous and self.strides[0] % dtype.itemsize == 0


def layout_of(matrix: np.ndarray) -> tuple:
    """A `Layout`'s fields. As a key of the caches, a plain tuple is three times as quick."""
    return matrix.shape[1], matrix.strides, matrix.dtype


def _aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    if shape[0] * shape[1] * dtype.itemsize >= FRESH_BYTES:
        return empty_on_huge_pages(shape, dtype)
    return aligned_empty(shape[0] * shape[1], dtype).reshape(shape)


def new_rows(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """A contiguous matrix. It starts on a cache line, which also speeds the next layer."""
    if rows * columns < ALIGNED_ELEMENTS:
        return np.empty((rows, columns), dtype)
    return allocate((rows, columns), dtype, SMALLER, _aligned)


@cached
def _pitch(columns: int, dtype: np.dtype) -> int:
    return columns if 2 * columns <= lanes_of(dtype) else padded_columns(columns, dtype)


def padded_rows(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """Room for rows that start on a vector, unless that would more than double them."""
    return new_rows(rows, _pitch(columns, dtype), dtype)


def aligned_rows(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    return padded_rows(rows, columns, dtype)[:, :columns]


class Copy(NamedTuple):
    """Reads rows of any layout and real dtype."""

    loop: int
    runs: Pointer[Run]
    row_stride: int
    column_stride: int


def copy_from(source: Layout, dtype: np.dtype) -> Copy:
    loop = copy_rectangles.compile(Source=source.dtype, Real=dtype)
    return Copy(loop, [Run(1, 0, 0)] * 3, *source.strides)


@inline
def copy_rows(
    copy: Copy, source: Pointer, target: Pointer, pitch: int, rows: int, columns: int
) -> None:
    loop, runs, row_stride, column_stride = copy
    if pitch == columns and row_stride == columns * column_stride:
        rows, columns = 1, rows * columns
    # A block in Fortran order is many short runs, which the processor does not fetch by itself.
    for column in range(columns if 0 < rows * row_stride <= SHORT_RUN_BYTES < column_stride else 0):
        for offset in range(0, rows * row_stride, CACHE_LINE):
            prefetch(advance(source, column * column_stride + offset))
    runs[1], runs[2] = Run(rows, row_stride, pitch), Run(columns, column_stride, 1)
    call(loop, source, target, runs)


class _Copying(NamedTuple):
    rows: Pointer[int]
    source: Pointer[Any]
    target: Pointer[Real]
    pitch: int
    columns: int
    copy: Copy
    tasks: int


@routine
def _copy_task(job: Pointer[_Copying], task: int) -> int:
    rows, source, target, pitch, columns, copy, tasks = job[0]
    first = even_start(rows[0], COPIED_ROWS, tasks, task)
    count = even_start(rows[0], COPIED_ROWS, tasks, task + 1) - first
    corner = advance(source, first * copy.row_stride)
    copy_rows(copy, corner, target + first * pitch, pitch, count, columns)
    return 0


@cached
def _copy_job(rows: int, layout: tuple, pitch: int, dtype: np.dtype) -> Job:
    source = Layout(*layout)
    seconds = rows * source.columns * dtype.itemsize * COPIED_BYTE_SECONDS
    tasks, copy = task_count(seconds, rows // COPIED_ROWS), copy_from(source, dtype)
    record = _Copying(Operand(0), Operand(1), Operand(2), pitch, source.columns, copy, tasks)
    return Job(_copy_task.compile(Real=dtype), record, tasks, seconds)


def readable(x: np.ndarray, dtype: np.dtype, workers: int | None) -> np.ndarray:
    """`x` itself if loops that compute in `dtype` can take it, or else a copy."""
    if x.dtype == dtype and (x.flags.c_contiguous or Layout(*layout_of(x)).is_readable(dtype)):
        return x
    (count, rows), copy = measure_rows(len(x)), padded_rows(len(x), x.shape[1], dtype)
    _copy_job(rows, layout_of(x), copy.shape[1], dtype)(workers, count, x, copy)
    return copy[:, : x.shape[1]]
