"""A CSR matrix as the loops take it, and how its rows are shared among tasks."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.cpu.native import Operand, Pointer, inline
from fastconv.cpu.sparse import BROKEN, Index, Pattern

CLAIM_SECONDS = 0.2e-6  # to take a task and find its rows
CACHED_BYTES = 4 << 20  # prefetching gains nothing on a source of this size
NEAR_BYTES = 256 << 10
SAMPLES = 61


class Form(NamedTuple):
    """All that a job depends on."""

    rows: int
    sources: int
    entries: int
    index_dtype: np.dtype
    value_dtype: np.dtype
    far: bool

    def pattern(self) -> Pattern:
        """For a job whose first operands are `indptr` and `indices`."""
        return Pattern(Operand(0), Operand(1), self.entries, self.sources)

    def split(self, seconds: float, row_weight: float, granule: int = 1) -> "Split":
        """Tasks of equal work, where a row by itself costs as much as `row_weight` entries."""
        weight = max(1, round(row_weight))
        tasks = task_count(seconds, self.rows // granule)
        share = -(-(self.entries + self.rows * weight) // tasks)
        return Split(Operand(0), self.rows, granule, weight, share, tasks)


class Csr(NamedTuple):
    """Contiguous arrays whose lengths agree. Each loop checks their contents as it reads them."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    sources: int
    name: str = "A"
    far: bool = False  # whether the rows that it gathers lie scattered outside the caches

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def form(self) -> Form:
        indptr, indices, values, sources, _, far = self
        return Form(len(indptr) - 1, sources, len(indices), indices.dtype, values.dtype, far)

    def gathering(self, row_bytes: int) -> "Csr":
        """With `far` set, by how much a sample of entries differ from those a row later."""
        if self.sources * row_bytes <= CACHED_BYTES or len(self.indices) <= 2 * SAMPLES:
            return self
        step, gap = len(self.indices) // SAMPLES, round(len(self.indices) / self.rows) or 1
        later = self.indices[gap::step]
        jumps = np.abs(later - self.indices[::step][: len(later)])
        return self._replace(far=bool(4 * np.sum(jumps > NEAR_BYTES // row_bytes) > SAMPLES))

    def check(self) -> None:
        """Raise an error that says what is wrong with the structure, if anything is."""
        indptr, indices, _, sources, name, _ = self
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
    granule: int  # tasks start at multiples of this row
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
    low, high = 0, split.rows // split.granule if task else 0
    while low < high:
        middle = (low + high) >> 1
        row = middle * split.granule
        if split.indptr[row] + row * split.row_weight < task * split.share:
            low = middle + 1
        else:
            high = middle
    return low * split.granule
