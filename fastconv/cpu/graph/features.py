"""Dense matrices with one row for each node, and copies that lay them out for the loops."""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import FRESH_BYTES, allocate, empty_on_huge_pages
from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Run, copy_rectangles
from fastconv.cpu.graph.tasks import even_start, roughly, task_count
from fastconv.cpu.products.dense import padded_columns
from fastconv.cpu.runtime import (
    Address,
    Operand,
    Pointer,
    Real,
    ShapeOf,
    advance,
    call,
    inline,
    routine,
)
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes_of, prefetch

SMALLER = "take fewer nodes or features at a time"
ALIGNED_ELEMENTS = 1 << 15  # fewer do not repay the search for a cache line
SHORT_RUN_BYTES = 1200
COPIED_ROWS = 64  # tasks start at multiples of this row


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
def pitch_of(columns: int, dtype: np.dtype) -> int:
    return columns if 2 * columns <= lanes_of(dtype) else padded_columns(columns, dtype)


def padded_rows(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """Room for rows that start on a vector, unless that would more than double them."""
    return new_rows(rows, pitch_of(columns, dtype), dtype)


def aligned_rows(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    pitch = pitch_of(columns, dtype)
    room = new_rows(rows, pitch, dtype)
    return room if pitch == columns else room[:, :columns]


class RowCopy(NamedTuple):
    """Reads rows of any layout and real dtype."""

    loop: Address[copy_rectangles]
    runs: Pointer[Run]
    shape: Pointer[int]  # of the source: its rows, its columns and their strides
    transposes: int


def copy_from(operand: int, source: np.dtype, dtype: np.dtype, transposes: bool = False) -> RowCopy:
    loop = copy_rectangles.compile(Source=source, Real=dtype)
    return RowCopy(loop, [Run(1, 0, 0)] * 3, ShapeOf(operand), transposes)


@inline
def strides_of(copy: RowCopy) -> tuple[int, int]:
    return copy.shape[2 + copy.transposes], copy.shape[3 - copy.transposes]


@inline
def copy_rows(
    copy: RowCopy, source: Pointer, target: Pointer, pitch: int, rows: int, columns: int
) -> None:
    runs, (row_stride, column_stride) = copy.runs, strides_of(copy)
    if pitch == columns and row_stride == columns * column_stride:
        rows, columns = 1, rows * columns
    # Rows in Fortran order are many short runs, which the processor does not fetch by itself.
    for column in range(columns if 0 < rows * row_stride <= SHORT_RUN_BYTES < column_stride else 0):
        for offset in range(0, rows * row_stride, CACHE_LINE):
            prefetch(advance(source, column * column_stride + offset))
    runs[1], runs[2] = Run(rows, row_stride, pitch), Run(columns, column_stride, 1)
    call(copy.loop, source, target, runs)


class _CopyingRows(NamedTuple):
    source: Pointer[Any]
    target: Pointer[Real]
    pitch: int
    copy: RowCopy
    tasks: int


@routine
def _copy_task(settings: Pointer[_CopyingRows], task: int) -> int:
    job = settings[0]
    first = even_start(job.copy.shape[0], COPIED_ROWS, job.tasks, task)
    count = even_start(job.copy.shape[0], COPIED_ROWS, job.tasks, task + 1) - first
    corner = advance(job.source, first * strides_of(job.copy)[0])
    copy_rows(job.copy, corner, job.target + first * job.pitch, job.pitch, count, job.copy.shape[1])
    return 0


@cached
def copy_job(rows: int, source: np.dtype, pitch: int, dtype: np.dtype) -> Job:
    seconds = rows * pitch * dtype.itemsize * tuning.GRAPH_BYTE_SECONDS
    record = _CopyingRows(
        source=Operand(0),
        target=Operand(1),
        pitch=pitch,
        copy=copy_from(0, source, dtype),
        tasks=task_count(seconds, rows // COPIED_ROWS),
    )
    return Job(_copy_task.compile(Real=dtype), record, record.tasks, seconds)


class RowLayout(NamedTuple):
    """All that a plan knows of a dense matrix."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype


def row_step(x: np.ndarray | RowLayout, dtype: np.dtype) -> int | None:
    """The bytes between rows, if loops that compute in `dtype` can take them where they are."""
    (step, across), size = x.strides, dtype.itemsize
    is_readable = x.dtype == dtype and (across == size or x.shape[1] == 1) and not step % size
    return step if is_readable else None


def readable(x: np.ndarray, dtype: np.dtype, workers: int | None) -> np.ndarray:
    """`x` itself if it has a `row_step`, or else a copy."""
    if (x.dtype == dtype and x.flags.c_contiguous) or row_step(x, dtype) is not None:
        return x
    copy = padded_rows(len(x), x.shape[1], dtype)
    copy_job(roughly(len(x)), x.dtype, copy.shape[1], dtype)(workers, x, copy)
    return copy[:, : x.shape[1]]
