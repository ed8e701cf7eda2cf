"""Y = A X W, in whichever order costs less.

`gather` is the sparse product and `mix` the dense one. (A X) W runs them on one block of rows
after another, so A X never leaves the cache. A (X W) has to store all of X W first.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import ENTRIES
from fastconv.cpu import gemm
from fastconv.cpu.graph.csr import Csr, Form, Split, first_row, task_count
from fastconv.cpu.graph.features import Features, copy_rows, gatherable
from fastconv.cpu.host import CACHE_LINE
from fastconv.cpu.native import Operand, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.simd import lanes, lanes_of
from fastconv.cpu.sparse import BROKEN, row_product
from fastconv.cpu.threads import Job
from fastconv.cpu.tiles import FMA_SECONDS

BLOCK_ROWS = 96  # a whole number of every tile of the dense product
ROW_SECONDS = 6e-9  # the branch that ends a row is mispredicted
ENTRY_SECONDS = 1e-9
LINE_SECONDS = 3e-9  # to fetch a scattered cache line from memory
STORED_BYTE_SECONDS = 0.1e-9  # to write to fresh memory


class _Gather(NamedTuple):
    multiply: int
    pattern: Pointer[Any]
    values: Pointer[Any]
    source: Pointer[Real]
    pitch: int
    columns: int


class _Mix(NamedTuple):
    multiply: int
    product: Pointer[gemm.Product]
    packed: Pointer[Real]
    target: Pointer[Real]
    pitch: int
    columns: int


class _Gathering(NamedTuple):
    split: Split
    gather: _Gather
    block: Pointer[Real]
    target: Pointer[Real]
    pitch: int


class _Mixing(NamedTuple):
    source: Pointer[Real]
    pitch: int
    rows: int
    task_rows: int
    mix: _Mix


class _Fused(NamedTuple):
    split: Split
    gather: _Gather
    block: Pointer[Real]
    pitch: int
    mix: _Mix


@inline
def _gather_rows(gather: _Gather, sums: Pointer, sums_pitch: int, first: int, stop: int) -> int:
    multiply, pattern, values, source, pitch, columns = gather
    return call(multiply, pattern, values, 1, source, pitch, sums, sums_pitch, first, stop, columns)


@inline
def _mix_rows(mix: _Mix, samples: Pointer, first: int, stop: int) -> None:
    multiply, product, packed, target, pitch, columns = mix
    call(multiply, product, samples, packed, target + first * pitch, stop - first, columns)


@inline
def _block_end(row: int, stop: int) -> int:
    return stop if stop - row < BLOCK_ROWS else row + BLOCK_ROWS


@routine
def _gather_task(job: Pointer[_Gathering], task: int) -> int:
    split, gather, block, target, pitch = job[0]
    first, stop = first_row(split, task), first_row(split, task + 1)
    if gather.columns >= lanes(block):
        return _gather_rows(gather, target + first * pitch, pitch, first, stop)
    for row in range(first, stop, BLOCK_ROWS):
        end = _block_end(row, stop)
        if _gather_rows(gather, block, lanes(block), row, end):
            return BROKEN
        copy_rows(block, lanes(block), target + row * pitch, pitch, end - row, gather.columns)
    return 0


@routine
def _mix_task(job: Pointer[_Mixing], task: int) -> int:
    source, pitch, rows, task_rows, mix = job[0]
    first = task * task_rows
    stop = rows if rows - first < task_rows else first + task_rows
    for row in range(first, stop, BLOCK_ROWS):
        _mix_rows(mix, source + row * pitch, row, _block_end(row, stop))
    return 0


@routine
def _fused_task(job: Pointer[_Fused], task: int) -> int:
    split, gather, block, pitch, mix = job[0]
    stop = first_row(split, task + 1)
    for row in range(first_row(split, task), stop, BLOCK_ROWS):
        end = _block_end(row, stop)
        if _gather_rows(gather, block, pitch, row, end):
            return BROKEN
        _mix_rows(mix, block, row, end)
    return 0


def entry_seconds(form: Form, row_bytes: int, aligned: bool = False) -> float:
    """NumPy's own rows start inside a cache line, and so reach into one more."""
    lines = row_bytes / CACHE_LINE
    fetching = (math.ceil(lines) + (not aligned)) * LINE_SECONDS if form.far else 0
    return max(ENTRY_SECONDS, lines * 4 * FMA_SECONDS, fetching)


def _mix_seconds(depth: int, columns: int, dtype: np.dtype) -> float:
    """For one row."""
    vectors = -(-columns // lanes_of(dtype))
    return depth * vectors * FMA_SECONDS + columns * dtype.itemsize * STORED_BYTE_SECONDS


def _gather_record(form: Form, columns: int, pitch: int, dtype: np.dtype) -> _Gather:
    multiply = row_product(columns, dtype, form.index_dtype, form.value_dtype, far=form.far)
    return _Gather(multiply, form.pattern(), Operand(2), Operand(3), pitch, columns)


def _mix_record(
    depth: int, source_pitch: int, columns: int, pitch: int, dtype: np.dtype, packed: int
) -> _Mix:
    product = gemm.describe_matrices(dtype, depth, source_pitch, pitch, BLOCK_ROWS)
    multiply = gemm.multiply.compile(Real=dtype)
    return _Mix(multiply, product, Operand(packed), Operand(packed + 1), pitch, columns)


def _split(form: Form, row_bytes: int, row_seconds: float, granule: int = 1) -> tuple[Split, float]:
    entry = entry_seconds(form, row_bytes)
    seconds = form.entries * entry + form.rows * (ROW_SECONDS + row_seconds)
    return form.split(seconds, (ROW_SECONDS + row_seconds) / entry, granule), seconds


@functools.lru_cache(ENTRIES)
def _gather_job(form: Form, columns: int, source_pitch: int, pitch: int, dtype: np.dtype) -> Job:
    row_bytes = columns * dtype.itemsize
    split, seconds = _split(form, row_bytes, row_bytes * STORED_BYTE_SECONDS)
    gather = _gather_record(form, columns, source_pitch, dtype)
    block = Scratch(BLOCK_ROWS * lanes_of(dtype) * dtype.itemsize)
    record = _Gathering(split, gather, block, Operand(4), pitch)
    return Job(
        _gather_task.compile(Real=dtype, Index=form.index_dtype), record, split.tasks, seconds
    )


@functools.lru_cache(ENTRIES)
def _mix_job(rows: int, depth: int, pitch: int, dtype: np.dtype) -> Job:
    seconds, blocks = rows * _mix_seconds(depth, pitch, dtype), -(-rows // BLOCK_ROWS)
    task_rows = BLOCK_ROWS * max(1, blocks // task_count(seconds, blocks))
    mix = _mix_record(depth, depth, pitch, pitch, dtype, 1)
    record = _Mixing(Operand(0), depth, rows, task_rows, mix)
    return Job(_mix_task.compile(Real=dtype), record, -(-rows // task_rows), seconds)


@functools.lru_cache(ENTRIES)
def _fused_job(form: Form, depth: int, source_pitch: int, columns: int, dtype: np.dtype) -> Job:
    mixing = _mix_seconds(depth, columns, dtype)
    split, seconds = _split(form, depth * dtype.itemsize, mixing, BLOCK_ROWS // 2)
    pitch = gemm.padded_columns(depth, dtype)
    gather = _gather_record(form, depth, source_pitch, dtype)
    mix = _mix_record(depth, pitch, columns, columns, dtype, 4)
    record = _Fused(split, gather, Scratch(BLOCK_ROWS * pitch * dtype.itemsize), pitch, mix)
    return Job(
        _fused_task.compile(Real=dtype, Index=form.index_dtype), record, split.tasks, seconds
    )


def gather(matrix: Csr, source: Features, target: Features, workers: int | None) -> Features:
    """target = matrix · source."""
    job = _gather_job(matrix.form, source.columns, source.pitch, target.pitch, source.data.dtype)
    matrix.raise_if_broken(job(workers, *matrix[:3], source.data, target.data))
    return target


def mix(x: np.ndarray, weights: np.ndarray, target: Features, workers: int | None) -> Features:
    """target = x · weights, and zeros in its padding. `x` is C-contiguous, of the same dtype."""
    job = _mix_job(*x.shape, target.pitch, x.dtype)
    job(workers, x, gemm.pack(weights, x.dtype), target.data)
    return target


@functools.lru_cache(ENTRIES)
def _gathers_first(form: Form, depth: int, columns: int, dtype: np.dtype, hops: int) -> bool:
    def seconds(gathered: int, mixed_rows: int, stored_rows: int, aligned: bool) -> float:
        row_bytes = gathered * dtype.itemsize
        return (
            hops * form.entries * entry_seconds(form, row_bytes, aligned)
            + mixed_rows * _mix_seconds(depth, columns, dtype)
            + stored_rows * row_bytes * STORED_BYTE_SECONDS
        )

    before = seconds(depth, form.rows, (hops - 1) * form.rows, False)
    return before <= seconds(columns, form.sources, form.sources + (hops - 1) * form.rows, True)


def convolve(
    matrix: Csr, x: np.ndarray, weights: np.ndarray, hops: int, workers: int | None
) -> np.ndarray:
    """matrix^hops · x · weights, for at least one hop, one channel and one output."""
    dtype, (depth, columns) = x.dtype, weights.shape
    matrix = matrix.gathering(min(depth, columns) * dtype.itemsize)
    form = matrix.form
    result = Features.result(form.rows, columns, dtype)
    # Gathering first would multiply a NaN weight into rows that have no entries.
    fused = _gathers_first(form, depth, columns, dtype, hops) and np.isfinite(weights).all()
    if fused:
        source = gatherable(x)
    else:
        source = mix(x, weights, Features.roomy(form.sources, columns, dtype), workers)
    for _ in range(hops - 1):
        source = gather(matrix, source, Features.roomy(form.rows, source.columns, dtype), workers)
    if not fused:
        return gather(matrix, source, result, workers).data
    job = _fused_job(form, depth, source.pitch, columns, dtype)
    packed = gemm.pack(weights, dtype)
    matrix.raise_if_broken(job(workers, *matrix[:3], source.data, packed, result.data))
    return result.data


def convolve_each(
    matrices: list[Csr], x: np.ndarray, weights: np.ndarray, workers: int | None
) -> np.ndarray:
    """Column h is matrices[h] · x · weights[:, h]."""
    dtype, rows, columns = x.dtype, matrices[0].rows, len(matrices)
    result = Features.result(rows, columns, dtype).data
    mixed = mix(x, weights, Features.result(len(x), columns, dtype), workers).data
    for h, matrix in enumerate(matrices):
        column = Features(result.reshape(-1)[h:], rows, 1, columns)
        gather(matrix.gathering(dtype.itemsize), gatherable(mixed[:, h : h + 1]), column, workers)
    return result


def convolve_dense(
    matrix: np.ndarray, x: np.ndarray, weights: np.ndarray, workers: int | None
) -> np.ndarray:
    """matrix · x · weights by two dense products."""

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return mix(left, right, Features.result(len(left), right.shape[1], x.dtype), workers).data

    (rows, sources), (depth, columns) = matrix.shape, weights.shape
    if rows * depth * (sources + columns) < sources * columns * (rows + depth):
        return product(product(matrix, x), weights)
    return product(matrix, product(x, weights))
