"""A CSR matrix as the loops take it, and the errors for a broken one."""

from typing import Any, NoReturn

import numpy as np

from fastconv.cpu.graph.tasks import NeedsFloat64, SparseSizes, narrows

CACHED_BYTES = 4 << 20  # prefetching gains nothing on a source of this size
NEAR_BYTES = 256 << 10
SAMPLES = 61


def broken(name: str, fault: str) -> ValueError:
    return ValueError(f"{name} is a broken sparse matrix: {fault}")


def check_indptr(name: str, indptr: np.ndarray) -> None:
    if (falls := indptr[1:] < indptr[:-1]).any():
        at = falls.argmax()
        found = f"indptr[{at}] is {indptr[at]} and indptr[{at + 1}] is {indptr[at + 1]}"
        raise broken(name, f"its indptr must never decrease, but {found}")


def check_indices(name: str, part: str, indices: np.ndarray, length: int) -> None:
    if (strays := (indices < 0) | (indices >= length)).any():
        at = strays.argmax()
        found = f"{part}[{at}] is {indices[at]}"
        raise broken(name, f"{found}, which is out of range for an axis of length {length}")


def refuse(matrix: Any, dtype: np.dtype) -> NoReturn:
    """Say why a loop that took the entries of a `Csr` or `Entries` as `dtype` gave up."""
    matrix.check()
    if narrows(matrix.values.dtype, dtype):
        raise NeedsFloat64
    raise RuntimeError(f"{matrix.name} was changed during the call")


class Csr:
    """Contiguous arrays whose lengths agree. Each loop checks their contents as it reads them."""

    __slots__ = "form", "indices", "indptr", "name", "operands", "rows", "sources", "values"

    def __init__(
        self, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, sources: int, name: str
    ) -> None:
        self.indptr, self.indices, self.values = indptr, indices, values
        self.rows, self.sources, self.name = len(indptr) - 1, sources, name
        sizes = SparseSizes(self.rows, sources, len(indices), indices.dtype, values.dtype)
        self.form, self.operands = sizes.form, (sizes.operand, indptr, indices, values)

    def with_values(self, values: np.ndarray) -> "Csr":
        return Csr(self.indptr, self.indices, values, self.sources, self.name)

    def is_far(self, row_bytes: int) -> bool:
        """Whether the rows that it gathers lie scattered outside the caches.

        That shows in how much a sample of the entries differ from those a row later.
        """
        entries = len(self.indices)
        if self.sources * row_bytes <= CACHED_BYTES or entries <= 2 * SAMPLES:
            return False
        step, gap = entries // SAMPLES, min(round(entries / self.rows) or 1, SAMPLES)
        later = self.indices[gap::step]
        jumps = np.abs(later - self.indices[::step][: len(later)])
        return bool(4 * np.count_nonzero(jumps > NEAR_BYTES // row_bytes) > SAMPLES)

    def check(self) -> None:
        """Raise an error that says what is wrong with the structure, if anything is."""
        check_indptr(self.name, self.indptr)
        check_indices(self.name, "indices", self.indices, self.sources)
