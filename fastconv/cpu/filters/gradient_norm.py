"""Y[i] = √(Σ X[t, i]²): the length of a gradient, from its stacked components."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job

TASK_SAMPLES = 2048  # their sums stay in L1
SAMPLE_SECONDS = 0.3e-9


class _Lengths(NamedTuple):
    components: Pointer[Real]
    lengths: Pointer[Real]
    terms: int
    size: int


@routine
def _measure(job: Pointer[_Lengths], index: int) -> int:
    task, first = job[0], index * TASK_SAMPLES
    size = task.size - first if task.size - first < TASK_SAMPLES else TASK_SAMPLES
    values, lengths = task.components + first, task.lengths + first
    for i in range(size):
        lengths[i] = values[i] * values[i]
    for _ in range(1, task.terms):
        values += task.size
        for i in range(size):
            lengths[i] += values[i] * values[i]
    for i in range(size):
        lengths[i] = math.sqrt(lengths[i])
    return 0


@cached
def _job(dtype: np.dtype, count: int, size: int) -> Job:
    record = _Lengths(Operand(0), Operand(1), count, size)
    tasks, seconds = -(-size // TASK_SAMPLES), count * size * SAMPLE_SECONDS
    return Job(_measure.compile(Real=dtype), record, tasks, seconds)


def magnitude(components: np.ndarray, out: np.ndarray, workers: int | None) -> None:
    """Both arrays are C-contiguous, of one native float32 or float64 dtype."""
    _job(out.dtype, len(components), out.size)(workers, components, out)
