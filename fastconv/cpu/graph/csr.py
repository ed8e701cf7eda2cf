"""A CSR matrix as the loops take it, and how its rows are shared among tasks."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.cpu.native import Operand, Pointer, inline
from fastconv.cpu.sparse import BROKEN, Index, Pattern

CLAIM_SECONDS = 0.2e-6  # to take a task and find its rows


class Form(NamedTuple):
    """All that a job depends on."""

    rows: int
    sources: int
    entries: int
    index: np.dtype
    value: np.dtype

    def pattern(self, lookahead: int = 0) -> Pattern:
        """For a job whose first operands are `indptr` and `indices`."""
        return Pattern(Operand(0), Operand(1), self.entries, self.sources, lookahead)

    def split(self, seconds: float, row_weight: float) -> "Split":
        """Tasks of equal work, where a row by itself costs as much as `row_weight` entries."""
        weight = max(1, round(row_weight))
        tasks = task_count(seconds, self.rows)
        share = -(-(self.entries + self.rows * weight) // tasks)
        return Split(Operand(0), self.rows, weight, share, tasks)


class Csr(NamedTuple):
    """Contiguous arrays whose lengths agree. Each loop checks their contents as it reads them."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    sources: int
    name: str = "A"

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def form(self) -> Form:
        indptr, indices, values, sources, _ = self
        return Form(len(indptr) - 1, sources, len(indices), indices.dtype, values.dtype)

    def check(self) -> None:
        """Raise an error that says what is wrong with the structure, if anything is."""
        indptr, indices, _, sources, name = self
        if (falls := indptr[1:] < indptr[:-1]).any():
            at = falls.argmax()
            raise ValueError(
                f"{name} is a broken sparse matrix: its indptr must never decrease, but "
                f"indptr[{at}] is {indptr[at]} and indptr[{at + 1}] is {indptr[at + 1]}"
            )
        if (strays := (indices < 0) | (indices >= sources)).any():
            at = strays.argmax()
            raise ValueError(
                f"{name} is a broken sparse matrix: indices[{at}] is {indices[at]}, which is out "
                f"of range for an axis of length {sources}"
            )

    def raise_if_broken(self, status: int) -> None:
        if status & BROKEN:
            self.check()
            raise RuntimeError(f"{self.name} was changed during the call")


class Split(NamedTuple):
    indptr: Pointer[Index]
    rows: int
    row_weight: int
    share: int
    tasks: int


def task_count(seconds: float, most: int) -> int:
    """Balances the cost of claiming tasks against that of waiting for the last one."""
    return max(1, min(most, math.isqrt(int(seconds / CLAIM_SECONDS))))


@inline
def first_row(split: Split, task: int) -> int:
    """Where a task starts, and the one before stops. It never falls, even if `indptr` does."""
    if task == split.tasks:
        return split.rows
    low, high = 0, split.rows if task else 0
    while low < high:
        middle = (low + high) >> 1
        if split.indptr[middle] + middle * split.row_weight < task * split.share:
            low = middle + 1
        else:
            high = middle
    return low
