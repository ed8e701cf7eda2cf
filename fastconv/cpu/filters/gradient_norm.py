"""Y[i] = √(Σ X[t, i]²): the length of a gradient, from its stacked components."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.problem import OVERFLOWED
from fastconv.cpu import tuning
from fastconv.cpu.runtime import Operand, Pointer, Real, ShapeOf, routine
from fastconv.cpu.runtime.float_state import overflowed, watch_range
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

TASK_SAMPLES = 2048  # their sums stay in L1


class _Lengths(NamedTuple):
    components: Pointer[Real]
    lengths: Pointer[Real]
    terms: int
    shape: Pointer[int]


@routine
def _count_tasks(job: Pointer[_Lengths]) -> int:
    return -(-job[0].shape[0] // TASK_SAMPLES)


@routine
def _measure(job: Pointer[_Lengths], index: int) -> int:
    task, first = job[0], index * TASK_SAMPLES
    size = clamp(task.shape[0] - first, 0, TASK_SAMPLES)
    values, lengths = task.components + first, task.lengths + first
    watch_range()
    for i in range(size):
        lengths[i] = values[i] * values[i]
    for _ in range(1, task.terms):
        values += task.shape[0]
        for i in range(size):
            lengths[i] += values[i] * values[i]
    for i in range(size):
        lengths[i] = math.sqrt(lengths[i])
    return OVERFLOWED if overflowed() else 0


@cached
def _job(dtype: np.dtype, count: int, size: int) -> Job:
    """For up to `size` lengths."""
    record = _Lengths(Operand(0), Operand(1), count, ShapeOf(1))
    tasks, seconds = -(-size // TASK_SAMPLES), count * size * tuning.GRADIENT_SAMPLE_SECONDS
    return Job(
        _measure.compile(Real=dtype), record, tasks, seconds, _count_tasks.compile(Real=dtype)
    )


def magnitude(components: np.ndarray, out: np.ndarray, workers: int | None) -> None:
    """Both arrays are C-contiguous, of one native float32 or float64 dtype."""
    job = _job(out.dtype, len(components), 1 << out.size.bit_length())
    if job(workers, components, out.ravel()):  # a square can overflow where its root would not
        with np.errstate(all="ignore"):
            np.copyto(out, np.hypot.reduce(components, initial=0), where=np.isinf(out))
