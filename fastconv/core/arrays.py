"""Taking arrays from the caller, and making room for results."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from fastconv.core.masks import is_lazy, with_mask

_NUMBERS = frozenset("?bBhHiIlLqQefdFD")
_OMIT_THEM = ", or leave them out with nan='omit', where a filter takes that"
SURELY_FITS = 1 << 26  # bytes; smaller requests are left to the allocator
PAGE_BYTES, HUGE_PAGE_BYTES = 4096, 2 << 20
STAGGERED_BYTES = 1 << 20  # in smaller arrays, finding the addresses would take what it saves
FRESH_BYTES = 32 << 20  # glibc maps new pages for every block this large
CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def checked_dtype(name: str, dtype: Any) -> np.dtype:
    try:
        checked = np.dtype(dtype)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a NumPy dtype such as np.float32, not {dtype!r}") from None
    if checked.char not in _NUMBERS:
        usable = "np.complex128" if checked.kind == "c" else "np.float64"
        found, remedy = "has dtype", f"cast it, for example with .astype({usable})"
        if name.endswith("dtype"):
            found, remedy = "is", f"pass {usable}, for example"
        raise TypeError(
            f"{name} {found} {checked}, but must be bool, integer, float or complex of up to "
            f"double precision: {remedy}"
        )
    return checked


def _read(name: str, value: Any) -> np.ndarray:
    try:
        array = with_mask(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    except (TypeError, RuntimeError) as error:  # such as a tensor that needs gradients
        raise TypeError(f"{name} cannot be read as a NumPy array: {error}") from None
    if array.ndim == 0 and array.item() is value and not isinstance(value, Number | str):
        remedy = ": pass its .toarray()" if hasattr(value, "toarray") else ""
        raise TypeError(f"{name} must be a dense array, not {type(value).__name__}{remedy}")
    return array


def as_array(name: str, value: Any, other_remedy: str = "") -> np.ndarray:
    """`value` as a plain array, without a copy where it is one."""
    if type(value) is np.ndarray:
        return value
    array = _read(name, value)
    if type(array) is np.ndarray:
        return array
    if np.ma.is_masked(array):
        raise TypeError(f"{name} has masked samples: fill them with values first{other_remedy}")
    return np.asarray(array)


def as_operand(name: str, value: Any, omits: bool | None = None) -> Any:
    """`as_array`, except that a Dask array stays lazy.

    For an input, `omits` tells whether the call leaves masked samples out: then they stay masked.
    """
    if type(value) is np.ndarray:
        return value
    if is_lazy(value):
        if any(map(math.isnan, value.shape)):
            raise ValueError(f"{name} has chunks of unknown size: call its .compute_chunk_sizes()")
        return value
    if omits:
        return _read(name, value)
    return as_array(name, value, "" if omits is None else _OMIT_THEM)


def all_finite(array: np.ndarray) -> bool:
    return int(np.count_nonzero(np.isfinite(array))) == array.size  # `all` is slower to start


def contiguous_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape)))


def describe_bytes(nbytes: int) -> str:
    units = ["bytes", "kB", "MB", "GB", "TB", "PB", "EB"]
    power = min(len(units) - 1, (len(str(nbytes)) - 1) // 3)
    return f"{nbytes / 1000**power:.3g} {units[power]}"


@functools.cache
def memory_bytes() -> int:
    """The machine's memory, or the container's share of it."""
    limits = [2**62]
    with contextlib.suppress(OSError):  # a sandbox may hide it
        limits.append(psutil.virtual_memory().total)
    for path in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def too_large(what: str, nbytes: int, alternative: str) -> MemoryError:
    return MemoryError(f"{what} needs {describe_bytes(nbytes)}, more than is free; {alternative}")


def _empty_at(offset: int, page_bytes: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new array that starts at this offset in a page, with room to the end of its last one."""
    count = math.prod(shape)
    room = np.empty(count + 2 * page_bytes // dtype.itemsize, dtype)
    first = (offset - room.ctypes.data) % page_bytes // dtype.itemsize
    return room[first : first + count].reshape(shape)


def empty_on_huge_pages(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, but a large array lies wholly on huge pages, which spares it 500 page faults."""
    if math.prod(shape) * dtype.itemsize < FRESH_BYTES:
        return np.empty(shape, dtype)
    return _empty_at(0, HUGE_PAGE_BYTES, shape, dtype)


def empty_apart_from(source: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, but half a page out of step with `source` if its rows are whole pages.

    A load waits for an earlier store to the same offset in any page, and the allocator starts all
    large arrays at the same one. That can halve the speed of a small kernel.
    """
    if len(shape) < 2 or math.prod(shape[1:]) * dtype.itemsize % PAGE_BYTES:
        return np.empty(shape, dtype)
    return _empty_at((source.ctypes.data + PAGE_BYTES // 2) & -64, PAGE_BYTES, shape, dtype)


def allocate(
    shape: tuple[int, ...], dtype: np.dtype, alternative: str, create: Callable = np.empty
) -> np.ndarray:
    """`np.empty`, refusing at once what an overcommitting system would grant and then kill."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SURELY_FITS or nbytes < memory_bytes():
        try:
            return create(shape, dtype)
        except MemoryError:
            pass
    raise too_large(f"a result of shape {shape} and dtype {dtype}", nbytes, alternative)
