"""The one driver: runs a routine's numbered tasks on the shared pool."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.arrays import memory_bytes
from fastconv.core.caching import charge
from fastconv.core.problem import REMARKS
from fastconv.core.workers import default_workers
from fastconv.cpu.runtime.host import BOUNDS_CHECKED, CACHE_LINE
from fastconv.cpu.runtime.pool import MAX_WORKERS, POST_BYTES, shared_pool, team_lead
from fastconv.cpu.runtime.record import Layout, pointer_words
from fastconv.cpu.runtime.routines import Compiled
from fastconv.cpu.runtime.signatures import parameters, target_of

SECONDS_PER_THREAD = 3e-6  # with less work than this, the hand-off costs more than it saves
ROUND_SECONDS = 0.05  # how long the interpreter, and so Ctrl-C, waits
KEPT_SCRATCH_BYTES = 16 << 20  # the most that a calling thread keeps between calls


class _PerThread(threading.local):
    scratch = np.empty(0, np.uint8)
    team_lead: Callable[..., int] | None = None


_per_thread = _PerThread()


def on_team(parallel: int, function: Callable, *arguments: Any, **options: Any) -> Any:
    """Call a function, with its jobs on the OpenMP runtime whose `GOMP_parallel` is there."""
    before = _per_thread.team_lead
    try:
        _per_thread.team_lead = team_lead(parallel)
        return function(*arguments, **options)
    finally:
        _per_thread.team_lead = before


@functools.cache
def _check_task(function: Callable, record: type) -> None:
    settings, *others = parameters(function).values()
    if target_of(settings) not in (record, Any) or others != [int]:
        raise TypeError(f"{function.__name__} is no task for a {record.__name__} and an index")


class Job:
    """`task(record, index)` for each index below `count`, prepared to run many times.

    `task` is the address of a routine `(Pointer[Record], int) -> int`. Each thread sees its own
    copy of `record`, with its `Scratch` and the call's `Operand`s filled in. Tasks run in any
    order, so a result is the same for any number of workers as long as `count` is. `seconds` is
    a rough estimate of the whole job on one thread. A job may be called from several threads.

    A job can serve arrays of many sizes. Then `fit` is a routine `(Pointer[Record]) -> int` that
    completes each copy from the operands' `ShapeOf`, and returns how many of the tasks they need.
    """

    def __init__(
        self, task: Compiled, record: tuple, count: int, seconds: float, fit: int = 0
    ) -> None:
        _check_task(task.function, type(record))
        layout, self._pool = Layout(record), shared_pool()
        self._words, self._alive = self._pool.job_words(task, fit, layout), layout.arrays
        charge(sum(array.nbytes for array in (self._words, *self._alive)))  # plans keep their jobs
        self._seat_bytes = POST_BYTES + layout.area_bytes
        self._count, self.seconds = count, seconds
        fitting = memory_bytes() // 4 // self._seat_bytes
        worthwhile = int(seconds / SECONDS_PER_THREAD)
        self._useful_seats = max(1, min(count, MAX_WORKERS, worthwhile, fitting))

    def __call__(self, workers: int | None, *operands: np.ndarray) -> int:
        """Run the tasks on these NumPy arrays. Returns their results, or-ed together.

        Any result but 0 and REMARKS may keep later tasks from running.
        """
        seats, lead = self._useful_seats, self._pool.lead
        if seats > 1:
            seats = min(seats, workers or default_workers())
            if borrowed := _per_thread.team_lead:
                lead = borrowed
            elif self._pool.threads < seats - 1:
                self._pool.grow(seats - 1)
        scratch = _per_thread.scratch
        if len(scratch) < seats * self._seat_bytes + CACHE_LINE:
            scratch = np.empty(seats * self._seat_bytes + CACHE_LINE, np.uint8)
            if len(scratch) <= KEPT_SCRATCH_BYTES:
                _per_thread.scratch = scratch
        if BOUNDS_CHECKED:
            shapes = [np.array(a.shape + a.strides, np.int64) for a in operands]
            words = zip(map(pointer_words, operands), map(pointer_words, shapes), strict=True)
            operands = tuple(np.array(data + shape) for data, shape in words)
        if self.seconds < ROUND_SECONDS:
            return lead(self._words, scratch, operands, 0, self._count, seats)
        return self._run_in_rounds(lead, scratch, operands, seats)

    def _run_in_rounds(
        self, lead: Callable, scratch: np.ndarray, operands: tuple, seats: int
    ) -> int:
        first, status = 0, 0
        share = self._count * ROUND_SECONDS / self.seconds  # tasks a thread, in a round
        while first < self._count and not status & ~REMARKS:
            stop = min(first + seats * max(1, int(share)), self._count)
            start = time.perf_counter()
            status |= lead(self._words, scratch, operands, first, stop, seats)
            share = max(1, share) * min(2, ROUND_SECONDS / (time.perf_counter() - start + 1e-6))
            first = stop
        return status
