"""A kernel that does nothing but multiply-adds, to measure what a GPU can do at best."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.cuda.language import lang
from fastconv.cuda.runtime.interop import find_queue
from fastconv.cuda.runtime.launch import GpuKernel, Inline, Launch

THREADS, RUN, TAPS = 256, 16, 32


class GpuPeakJob(NamedTuple):
    steps: int


def define() -> Callable:
    def spin(numbers: Any, samples: Any, result: Any, first_block: int, job: GpuPeakJob) -> None:
        sums = lang.zeros(result, RUN)
        for _ in range(job.steps):  # the loads do not change, so they leave the loop
            sums = lang.slide(sums, samples, 1, 0, lang.at(numbers, 0), 1, 0, TAPS)
        lang.store_run(result, 1, sums, RUN)

    return spin


def fma_work(dtype: Any, blocks: int = 1 << 14, steps: int = 64) -> tuple[Callable[[], None], int]:
    """A function that queues the work on the default stream, and its floating-point operations."""
    queue, dtype = find_queue(), np.dtype(dtype)
    numbers = np.random.default_rng(0).uniform(-1, 1, TAPS).astype(dtype)
    kernel = GpuKernel(define, (), (Inline(dtype, TAPS), dtype, dtype), THREADS)
    operands = numbers.tobytes(), queue.upload(numbers), queue.empty((RUN,), dtype)
    run = functools.partial(queue.launch, Launch(kernel, GpuPeakJob(steps), blocks), *operands)
    return run, 2 * blocks * THREADS * steps * RUN * TAPS
