"""A X for a CSR matrix, alone or fused with W.

(A X) W runs both products on one block of rows after another, so A X never leaves the cache.
Tasks take whole rows, so a hub that would keep one thread busy is cut into pieces beforehand.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu.graph import dense_product as mix
from fastconv.cpu.graph.csr import Csr, refuse
from fastconv.cpu.graph.dense_product import GRANULE, STORED_BYTE_SECONDS, Mix, block_end, mix_rows
from fastconv.cpu.graph.features import Layout, aligned_rows, layout_of
from fastconv.cpu.graph.tasks import Form, Split, first_row, narrows, split_rows
from fastconv.cpu.products import dense
from fastconv.cpu.products.sparse import BROKEN, row_product
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.runtime.float_state import left_range, watch_range
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.tuning import FMA_SECONDS

ROW_SECONDS = 6e-9  # the branch that ends a row is mispredicted
ENTRY_SECONDS = 1e-9
LINE_SECONDS = 3e-9  # to fetch a scattered cache line from memory
HUB_SECONDS = 300e-6  # ten times what it costs to cut a row out
MOST_HUBS, HUB_PIECES = 16, 64


class _Gather(NamedTuple):
    split: Split
    multiply: int
    narrows: int
    values: Pointer[Any]
    source: Pointer[Real]
    pitch: int
    columns: int
    sums: Pointer[Real]
    sums_pitch: int


class _Fused(NamedTuple):
    gather: _Gather
    mix: Mix


@inline
def _gather_rows(gather: _Gather, sums: Pointer, first: int, stop: int) -> int:
    split, multiply, narrows, values, source, pitch, columns, _, sums_pitch = gather
    if narrows:
        watch_range()
    status = call(
        multiply, split.pattern, values, 1, source, pitch, sums, sums_pitch, first, stop, columns
    )
    return BROKEN if narrows and left_range() else status


@routine
def _gather_task(job: Pointer[_Gather], task: int) -> int:
    gather = job[0]
    first, stop = first_row(gather.split, task), first_row(gather.split, task + 1)
    return _gather_rows(gather, gather.sums + first * gather.sums_pitch, first, stop)


@inline
def _clear_empty_rows(indptr: Pointer, outputs: Mix, first: int, stop: int) -> None:
    """A weight that is not finite spoils its column in every row, even those without entries."""
    spoilt, top = False, outputs.target + first * outputs.pitch
    for column in range(outputs.columns):
        spoilt |= top[column] - top[column] != top[column] - top[column]
    for row in range(first, stop if spoilt else first):
        for column in range(outputs.columns if indptr[row] == indptr[row + 1] else 0):
            outputs.target[row * outputs.pitch + column] = 0


@routine
def _fused_task(job: Pointer[_Fused], task: int) -> int:
    gather, outputs = job[0]
    row, stop = first_row(gather.split, task), first_row(gather.split, task + 1)
    while row < stop:
        end = block_end(row, stop)
        if _gather_rows(gather, gather.sums, row, end):
            return BROKEN
        mix_rows(outputs, gather.sums, row, end)
        _clear_empty_rows(gather.split.pattern[0].indptr, outputs, row, end)
        row = end
    return 0


def entry_seconds(far: bool, row_bytes: int, aligned: bool = False) -> float:
    """NumPy's own rows start inside a cache line, and so reach into one more."""
    lines = row_bytes / CACHE_LINE
    fetching = (math.ceil(lines) + (not aligned)) * LINE_SECONDS if far else 0
    return max(ENTRY_SECONDS, lines * 4 * FMA_SECONDS, fetching)


@cached
def _job(form: Form, far: bool, *layouts: tuple) -> tuple[Job, int]:
    """For a source, perhaps W, and a target: the job, and the entries that make a row a hub."""
    source, *weights, target = (Layout(*layout) for layout in layouts)
    depth, dtype = source.columns, source.dtype
    entry, row = entry_seconds(far, depth * dtype.itemsize), ROW_SECONDS
    if weights:
        row += mix.row_seconds(depth, target.columns, dtype)
    else:
        row += depth * dtype.itemsize * STORED_BYTE_SECONDS
    seconds = form.entries * entry + form.rows * row
    if weights and 4 * form.rows * row > seconds:
        most = mix.most_tasks(form.rows, depth * target.columns * dtype.itemsize)
        split = split_rows(seconds, most, row / entry, GRANULE)
    else:
        split = split_rows(seconds, form.rows, row / entry)

    multiply = row_product(depth, dtype, form.index_dtype, form.value_dtype, far=far)
    casting = narrows(form.value_dtype, dtype)
    common = split, multiply, casting, Operand(3), Operand(4), source.pitch, depth
    record: tuple
    if weights:
        pitch = dense.padded_columns(depth, dtype)
        block = Scratch(min(form.rows, mix.MOST_BLOCK_ROWS) * pitch * dtype.itemsize)
        outputs = mix.mix_record(depth, pitch, weights[0], target, 5)
        task, record = _fused_task, _Fused(_Gather(*common, block, pitch), outputs)
    else:
        task, record = _gather_task, _Gather(*common, Operand(5), target.pitch)
    job = Job(task.compile(Real=dtype, Index=form.index_dtype), record, split.tasks, seconds)
    return job, int(max(HUB_SECONDS, seconds / MOST_HUBS) / entry)


def _hubs(matrix: Csr, least: int) -> list[int]:
    """The rows with at least so many entries: each holds a multiple of that number."""
    indptr, entries = matrix.indptr, len(matrix.indices)
    after = indptr[1:-1].searchsorted(np.arange(0, entries, least).astype(indptr.dtype), "right")
    ends = ((row, indptr.item(row), indptr.item(row + 1)) for row in sorted(set(after.tolist())))
    return [row for row, first, stop in ends if 0 <= first <= stop - least <= entries - least]


def _slice(matrix: Csr, indptr: np.ndarray) -> Csr:
    entries = slice(indptr[0], indptr[-1])
    arrays = indptr - indptr[0], matrix.indices[entries], matrix.values[entries]
    return Csr(*arrays, matrix.sources, matrix.name)


def _around_hubs(
    matrix: Csr, hubs: list[int], far: bool, arrays: tuple, workers: int | None
) -> int:
    """Each piece of a hub is gathered as a row of its own, and a row of ones then adds them up."""

    def run(part: Csr, *arrays: np.ndarray) -> int:
        return _job(part.form, far, *map(layout_of, arrays))[0](workers, *part.operands, *arrays)

    (source, *weights, target), index = arrays, matrix.indices.dtype
    numbers, status, row = np.arange(HUB_PIECES + 1), 0, 0
    pattern = numbers[::HUB_PIECES].astype(index), numbers[:-1].astype(index)
    ones = Csr(*pattern, np.ones(HUB_PIECES, matrix.values.dtype), HUB_PIECES, matrix.name)
    sums = aligned_rows(HUB_PIECES, source.shape[1], source.dtype)
    for hub in (*hubs, matrix.rows):
        between = _slice(matrix, matrix.indptr[row : hub + 1])
        status |= run(between, source, *weights, target[row:hub])
        if hub < matrix.rows:
            first, stop = matrix.indptr[hub : hub + 2].tolist()
            cuts = (first + (stop - first) * numbers // HUB_PIECES).astype(index)
            status |= run(_slice(matrix, cuts), source, sums)
            status |= run(ones, sums, *weights, target[hub : hub + 1])
        row = hub + 1
    return status


def gather(matrix: Csr, far: bool, workers: int | None, *arrays: np.ndarray) -> np.ndarray:
    """Write matrix · source, given (source, target), or times W too, given (source, W, target).

    The source is `readable`. Returns the target.
    """
    job, least = _job(matrix.form, far, *map(layout_of, arrays))
    if len(matrix.indices) >= least and (hubs := _hubs(matrix, least)):
        status = _around_hubs(matrix, hubs, far, arrays, workers)
    else:
        status = job(workers, *matrix.operands, *arrays)
    if status:
        refuse(matrix, arrays[0].dtype)
    return arrays[-1]
