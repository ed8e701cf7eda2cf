"""A 64-bit hash of an array's memory, about as quick as reading it.

It sums a one-to-one mix of each word with its place. So a change within one word always shows, and
any other is missed once in about 2⁶⁴.
"""

from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.runtime import Operand, Pointer, inline, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

WORDS = 1 << 13  # of a task
# Those of SplitMix64.
STEP, FIRST, SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class _Hashing(NamedTuple):
    words: Pointer[np.uint64]
    size: int
    sums: Pointer[np.uint64]


@inline
def _mixed(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * FIRST
    word = (word ^ (word >> np.uint64(27))) * SECOND
    return word ^ (word >> np.uint64(31))


@routine
def _hash_words(task: Pointer[_Hashing], index: int) -> int:
    t, first, total, place = task[0], index * WORDS, np.uint64(0), np.uint64(0)
    for i in range(first, clamp(t.size, first, first + WORDS)):
        place += STEP
        total += _mixed(t.words[i] + place)
    t.sums[index] = total
    return 0


@cached
def _job(words: int) -> Job:
    record, seconds = _Hashing(Operand(0), words, Operand(1)), tuning.WEIGHT_MEMORY_SECONDS
    return Job(_hash_words.compile(), record, -(-words // WORDS), 8 * words * seconds)


def fingerprint(array: np.ndarray, workers: int | None) -> bytes:
    """The hash of each 64 kB, and the bytes after the last whole word."""
    memory = array.ravel("K").view(np.uint8)
    words = len(memory) // 8
    sums = np.empty(-(-words // WORDS), np.uint64)
    _job(words)(workers, memory, sums)
    return sums.tobytes() + memory[8 * words :].tobytes()
