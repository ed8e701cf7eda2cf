"""What the gate and asv follow from commit to commit: a case with one of our methods."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from ..case import Case, is_named
from ..operation import Call, Inputs, Operation, laid_out
from ..operations import operations
from ..suites import load_suite

PAGE = 4096
ALIGNMENT = 16  # what malloc promises, and so what users' arrays have
LARGEST_RECYCLED = 32 << 20  # glibc maps fresh pages for any larger block
OURS_TOO = "fastconv", "separable"  # names that are also part of a peer's


@dataclass(frozen=True)
class Tracked:
    case: Case
    method: str

    @property
    def name(self) -> str:
        return f"{self.case.operation} {self.method} {self.case.label}"

    @property
    def operation(self) -> Operation:
        return operations()[self.case.operation]

    def call(self, inputs: Inputs, rng: np.random.Generator) -> Call:
        """The public call, on copies of the inputs at new places in memory.

        Where an array lies changes its time by several percent for as long as it lies there.
        Moving it turns that bias into noise, which averages out.
        """
        moved = {name: _moved(value, rng) for name, value in inputs.items()}
        return self.operation.call(self.case, laid_out(self.case, moved), self.method)

    def clutter(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Untouched memory which, while it is held, moves what the call allocates for itself."""
        result = min(max(self.operation.work(self.case).written, PAGE), LARGEST_RECYCLED)
        # Blocks of all sizes fill the heap's holes, or one hole would take every result.
        sizes = np.sort(np.exp(rng.uniform(np.log(PAGE / 4), np.log(2 * result), 48)))
        blocks = [np.empty(int(size), np.uint8) for size in sizes[::-1]]
        # The last ends at a seeded page offset, where the result is then likely to start.
        free = np.empty(result, np.uint8).ctypes.data
        return [*blocks, np.empty(result // PAGE * PAGE + _gap(free, rng), np.uint8)]


def load_tracked(suites: Iterable[str | Path]) -> list[Tracked]:
    """Each case of the suites, once for each of our methods in its `backends`, or for "auto"."""
    found = (
        Tracked(case, method)
        for suite in suites
        for case in load_suite(suite)
        for method in _methods(case)
    )
    return list({tracked.name: tracked for tracked in found}.values())


@cache
def has_device(device: str) -> bool:
    if device == "cpu":
        return True
    from numba import cuda

    return cuda.is_available()


def _methods(case: Case) -> list[str]:
    # Not from the method table: asv needs the same list whichever commit is installed.
    peers = [peer.name for peer in operations()[case.operation].peers()]
    ours = [
        "auto" if name == "fastconv" else name.removeprefix("fastconv.")
        for name in case.backends
        if name in OURS_TOO or not any(is_named(peer, name) for peer in peers)
    ]
    return ours or ["auto"]


def _gap(address: int, rng: np.random.Generator) -> int:
    """Bytes from `address` to the next one with a seeded offset in its page."""
    return (ALIGNMENT * int(rng.integers(PAGE // ALIGNMENT)) - address) % PAGE


def _moved(value: Any, rng: np.random.Generator) -> Any:
    if isinstance(value, scipy.sparse.csr_array | scipy.sparse.csr_matrix):
        matrix = copy.copy(value)
        for part in ("data", "indices", "indptr"):
            setattr(matrix, part, _moved(getattr(value, part), rng))
        return matrix
    if not (isinstance(value, np.ndarray) and value.flags.forc):
        return value
    buffer = np.empty(value.nbytes + PAGE, np.uint8)
    offset = _gap(buffer.ctypes.data, rng)
    array = np.ndarray(value.shape, value.dtype, buffer.data, offset, value.strides)
    array[...] = value
    return array
