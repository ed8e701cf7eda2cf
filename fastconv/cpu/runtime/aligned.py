"""Arrays that start on a cache line, since a vector that straddles two costs double."""

import ctypes

import numpy as np

from fastconv.cpu.runtime.host import CACHE_LINE


def bytes_to_line(memory: np.ndarray) -> int:
    """How far into a new array its first cache line starts."""
    # Quicker than `memory.ctypes`, which counts in a small layer's call.
    return -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % CACHE_LINE


def aligned_empty(size: int, dtype: np.dtype) -> np.ndarray:
    memory = np.empty(size + CACHE_LINE // dtype.itemsize, dtype)
    skip = bytes_to_line(memory) // dtype.itemsize
    return memory[skip : skip + size]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def row_pitch(samples: int, itemsize: int) -> int:
    """An odd number of cache lines, so that the rows of a tile fall into different cache sets."""
    return (-(-samples * itemsize // CACHE_LINE) | 1) * CACHE_LINE // itemsize
