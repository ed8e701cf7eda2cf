"""What a job is built for, and how its rows are shared among tasks.

Sampled subgraphs and batches differ in size at every call, and building a job takes longer than
running a small one. So a job is built for rough sizes, and reads the exact ones from an operand.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.products.sparse import Pattern
from fastconv.cpu.runtime import Operand, Pointer, inline

ROUGH_BITS = 2
TOO_NARROW = 8  # a task's status, beside BROKEN


class NeedsFloat64(ArithmeticError):
    """float32 cannot hold a value on the way to the result.

    A scan of the entries would take a tenth of a product's time. So the loops that cast them ask
    the processor afterwards whether anything overflowed or underflowed.
    """


def narrows(given: np.dtype, dtype: np.dtype) -> bool:
    """Whether a cast between these real dtypes can turn a value into 0 or Inf."""
    return given.kind == "f" and given.itemsize > dtype.itemsize


class SparseClass(NamedTuple):
    """All that a job knows of a sparse matrix. The counts are rough."""

    rows: int
    sources: int
    entries: int
    index_dtype: np.dtype
    value_dtype: np.dtype


class RowTasks(NamedTuple):
    """Tasks of equal work, for a job whose first operands are a CSR matrix's."""

    pattern: Pointer[Pattern]
    multiple: int  # tasks start at multiples of this row
    row_weight: int  # a row by itself costs as much as this many entries
    tasks: int


def roughly(count: int) -> int:
    """Rounded up, by half at most."""
    dropped = (count >> ROUGH_BITS).bit_length()
    return -(-count >> dropped) << dropped


@cached
class SparseSizes:
    """A matrix's class, and the operand that holds its exact `Sizes`."""

    def __init__(self, rows: int, sources: int, entries: int, *dtypes: np.dtype) -> None:
        self.operand = np.array((rows, sources, entries), np.int64)
        self.form = SparseClass(roughly(rows), roughly(sources), roughly(entries), *dtypes)


def task_count(seconds: float, most: int) -> int:
    """Balances the cost of claiming tasks against that of waiting for the last one."""
    return max(1, min(most, math.isqrt(int(seconds / tuning.GRAPH_CLAIM_SECONDS))))


def split_rows(seconds: float, most: int, row_weight: float, multiple: int = 1) -> RowTasks:
    pattern = Pattern(Operand(0), Operand(1), Operand(2))
    return RowTasks(pattern, multiple, max(1, round(row_weight)), task_count(seconds, most))


@inline
def even_start(count: int, multiple: int, tasks: int, task: int) -> int:
    """Where a task starts, and the one before stops, if all items are equal work."""
    start = -(-count // multiple) * task // tasks * multiple
    return start if start < count else count


@inline
def first_row(split: RowTasks, task: int) -> int:
    """Where a task starts, and the one before stops. It never falls, even if `indptr` does."""
    sizes, indptr, _ = split.pattern[0]
    rows, _, entries = sizes[0]
    if task == split.tasks:
        return rows
    before = (entries + rows * split.row_weight) * task // split.tasks
    low, high = 0, rows // split.multiple if task else 0
    while low < high:
        middle = (low + high) >> 1
        row = middle * split.multiple
        if indptr[row] + row * split.row_weight < before:
            low = middle + 1
        else:
            high = middle
    return low * split.multiple
