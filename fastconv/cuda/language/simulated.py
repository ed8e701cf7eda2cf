"""What each intrinsic means, in plain Python for Numba's simulator.

Arguments named `length`, `taps` or `wide`, and the sample steps of `slide`, must be constants.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import cuda

Run: TypeAlias = Any
_shared: dict[tuple, np.ndarray] = {}
_atomic = threading.Lock()


class Pointer:
    """A place in a flat array. Unlike on a GPU, any access outside the array raises."""

    def __init__(self, elements: np.ndarray, offset: int = 0) -> None:
        self.elements, self.offset = elements, offset

    def _places(self, indices: Any) -> Any:
        places = self.offset + indices
        if (places.min(initial=0) if isinstance(places, np.ndarray) else places) < 0:
            raise IndexError(f"index {places} is before the start of the array")
        return places

    def __getitem__(self, indices: Any) -> Any:
        return self.elements[self._places(indices)]

    def __setitem__(self, indices: Any, values: Any) -> None:
        self.elements[self._places(indices)] = values


def inline(function: Callable) -> Callable:
    """Marks a function that kernels call. As on a GPU, its arithmetic never warns."""
    return np.errstate(all="ignore")(function)


def adopt(function: Callable) -> Callable:
    """`inline` for a function of `core`, and for those that it calls."""
    return function


@cuda.jit(device=True)
def thread_index() -> int:
    return int(cuda.threadIdx.x)


@cuda.jit(device=True)
def block_index() -> int:
    return int(cuda.blockIdx.x)


@cuda.jit(device=True)
def barrier() -> None:
    cuda.syncthreads()


def _shared_array(dtype: np.dtype, length: int) -> Pointer:
    caller = sys._getframe(2)
    key = caller.f_code, caller.f_lineno, dtype, length
    if key not in _shared:
        _shared.setdefault(key, np.full(length * dtype.itemsize, 0xFF, np.uint8).view(dtype))
    return Pointer(_shared[key])


def forget_shared_memory() -> None:
    """So that the next launch finds NaN or -1 wherever it has not written."""
    _shared.clear()


def shared_memory(like: Pointer, length: int) -> Pointer:
    """The block's own array of `like`'s type, one for each line that asks."""
    return _shared_array(like.elements.dtype, length)


def shared_indices(length: int) -> Pointer:
    return _shared_array(np.dtype(np.int32), length)


def at(pointer: Pointer, offset: int) -> Pointer:
    return Pointer(pointer.elements, pointer.offset + int(offset))


def misalignment(pointer: Pointer) -> int:
    """How many elements `pointer` lies past a multiple of 16 bytes."""
    size = pointer.elements.itemsize
    return (pointer.elements.ctypes.data + pointer.offset * size) % 16 // size


def divide(number: int, divisor: int) -> tuple[int, int]:
    """`divmod` of numbers that are not negative."""
    assert number >= 0
    return divmod(number, divisor)


def divide_small(number: int, divisor: int) -> tuple[int, int]:
    """`divide` in 32 bits."""
    assert number < 2**32
    return divide(number, divisor)


def within(index: int, size: int) -> bool:
    """One comparison for both ends."""
    assert size >= 0
    return 0 <= index < size


def nearest(value: Any) -> Any:
    return np.rint(value) if value.dtype.kind == "f" else value


@np.errstate(all="ignore")
def convert(value: Any, like: Pointer) -> Any:
    return like.elements.dtype.type(value)


@np.errstate(all="ignore")
def write(pointer: Pointer, value: Any) -> None:
    """Store `value`, converted to the pointer's type."""
    pointer[0] = value


def raise_to_magnitude(largest: Pointer, value: Any) -> None:
    """Atomically make an unsigned `largest[0]` at least as large as |value|."""
    with _atomic:
        largest[0] = max(int(largest[0]), abs(int(value)))


def zeros(like: Pointer, length: int) -> Run:
    return np.zeros(length, like.elements.dtype)


def pick(run: Run, index: int) -> Any:
    """`run[index]`, without the check that would keep a loop over it from being unrolled."""
    return run[index]


def put(run: Run, index: int, value: Any) -> Run:
    """A copy of `run` with `value` at `index`."""
    return np.where(np.arange(len(run)) == index, value, run)


def load_run(pointer: Pointer, step: int, length: int) -> Run:
    return pointer[step * np.arange(length)]


@np.errstate(all="ignore")
def store_run(pointer: Pointer, step: int, run: Run, count: int) -> None:
    """`write` the first `count` values, or all of them if there are fewer."""
    kept = run[: max(count, 0)]
    pointer[step * np.arange(len(kept))] = kept


def start_copy(shared: Pointer, source: Pointer, step: int, length: int, wide: bool) -> None:
    """Convert values into shared memory, by `await_copies`. A `wide` copy is 16 aligned bytes."""
    assert not wide or (step == 1 and misalignment(shared) == misalignment(source) == 0)
    store_run(shared, 1, load_run(source, step, length), length)


def await_copies() -> None:
    """Wait for this thread's copies."""


@np.errstate(all="ignore")
def slide(
    sums: Run,
    samples: Pointer,
    output_step: int,
    tap_step: int,
    weights: Pointer,
    weight_step: int,
    first: int,
    taps: int,
) -> Run:
    """sums[i] + Σ samples[i·output_step + t·tap_step]·weights[t·weight_step].

    t takes `taps` values from `first`. Each sample is loaded once, however many sums it reaches.
    """
    outputs = output_step * np.arange(len(sums))
    for tap in range(first, first + taps):
        sums = sums + samples[outputs + tap * tap_step] * weights[tap * weight_step]
    return sums


@np.errstate(all="ignore")
def carry(totals: Run, sums: Run) -> tuple[Run, Run]:
    """Kahan's step: totals + sums, and what rounding lost of that where it is finite."""
    added = totals + np.asarray(sums)
    return added, np.where(np.isfinite(added), sums - (added - totals), 0)
