"""The steps of `nan="omit"` on whole arrays, around sums that do not come from one box's loop.

All arrays of a step have one size and C order, and all but masks one native dtype.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.filters.gaps import split_line
from fastconv.cpu.runtime import Operand, Pointer, Real, ShapeOf, routine, view
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

TASK_SAMPLES = 1 << 13


class _Arrays(NamedTuple):
    shape: Pointer[int]
    a: Pointer[Real]
    b: Pointer[Real]
    c: Pointer[Real]
    d: Pointer[Real]


@routine
def _count_tasks(job: Pointer[_Arrays]) -> int:
    return -(-job[0].shape[0] // TASK_SAMPLES)


@routine
def _mark(job: Pointer[_Arrays], index: int) -> int:
    (shape, samples, marked, flags, _), first = job[0], index * TASK_SAMPLES
    samples, marked, mask = samples + first, marked + first, view(flags, np.uint8) + first
    for i in range(clamp(shape[0] - first, 0, TASK_SAMPLES)):
        sample = samples[i]
        marked[i] = np.nan if mask[i] else sample
    return 0


@routine
def _split(job: Pointer[_Arrays], index: int) -> int:
    (shape, samples, values, presence, has_gaps), first = job[0], index * TASK_SAMPLES
    count = clamp(shape[0] - first, 0, TASK_SAMPLES)
    if split_line(samples + first, values + first, presence + first, count):
        view(has_gaps, np.uint8)[0] = 1
    return 0


@routine
def _finish(job: Pointer[_Arrays], index: int) -> int:
    (shape, totals, shares, flats, out), first = job[0], index * TASK_SAMPLES
    totals, shares, flats, out = totals + first, shares + first, flats + first, out + first
    for i in range(clamp(shape[0] - first, 0, TASK_SAMPLES)):
        mean, flat = totals[i] / shares[i], flats[i]
        out[i] = flat if (abs(flat) < np.inf) & (mean == mean) else mean
    return 0


@cached
def _job(task: Any, dtype: np.dtype, size: int) -> Job:
    """For up to `size` samples."""
    record = _Arrays(ShapeOf(0), *map(Operand, range(4)))
    seconds = 3 * size * dtype.itemsize * tuning.SUM_BYTE_SECONDS
    tasks, count = -(-size // TASK_SAMPLES), _count_tasks.compile(Real=dtype)
    return Job(task.compile(Real=dtype), record, tasks, seconds, count)


def _run(task: Any, workers: int | None, first: np.ndarray, *others: np.ndarray) -> None:
    first = first.ravel()
    first = first.view(first.real.dtype) if first.dtype.kind == "c" else first
    _job(task, first.dtype, 1 << first.size.bit_length())(workers, first, *others)


def mark(samples: np.ndarray, mask: np.ndarray, workers: int | None) -> np.ndarray:
    """A copy of the samples, with NaN for the masked ones."""
    marked = np.empty(samples.shape, samples.dtype)
    _run(_mark, workers, samples, marked, mask.ravel(), marked)
    return marked


def split(samples: np.ndarray, values: np.ndarray, presence: np.ndarray, workers: Any) -> bool:
    """Fill in the other two, and say whether any sample is NaN. Complex parts count apart."""
    has_gaps = np.zeros(1, bool)
    _run(_split, workers, samples, values, presence, has_gaps)
    return bool(has_gaps[0])


def finish(
    totals: np.ndarray, shares: np.ndarray, flats: np.ndarray, out: np.ndarray, workers: Any
) -> None:
    """The quotients, or where those are numbers the finite `flats`. Complex parts count apart."""
    _run(_finish, workers, totals, shares, flats, out)
