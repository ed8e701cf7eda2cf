"""What this machine can do at best, measured with the threads that the methods use."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.workers import default_workers
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of, load, load_strip, muladd, splat, store

CHAINS = VECTORS.registers * 3 // 4  # independent sums, enough to hide the latency of an FMA
STEPS = 200_000
TASK_BYTES = 64 << 10
MEASURING_SECONDS = 0.1


class _PeakSpin(NamedTuple):
    start: Pointer[Real]
    sums: Pointer[Real]


class _PeakMove(NamedTuple):
    source: Pointer[np.float32]
    target: Pointer[np.float32]
    source_step: int  # 1 copies; 0 fills
    length: int


@routine
def _spin(job: Pointer[_PeakSpin], index: int) -> int:
    spin = job[0]
    sums, half = load_strip(spin.start, CHAINS), splat(spin.start, 0.5)
    for _ in range(STEPS):
        sums = muladd(sums, half, half)
    store(spin.sums, sums)
    return 0


@routine
def _move(job: Pointer[_PeakMove], index: int) -> int:
    move = job[0]
    for at in range(index * move.length, (index + 1) * move.length, lanes(move.target)):
        store(move.target + at, load(move.source + at * move.source_step))
    return 0


def _best_seconds(run: Callable[[], Any]) -> float:
    times: list[float] = []
    end = time.perf_counter() + MEASURING_SECONDS
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def fma_peak(dtype: Any, workers: int | None = None) -> float:
    """Floating-point operations a second, with every operand in a register."""
    workers = workers or default_workers()
    start = np.ones(CHAINS * lanes_of(dtype), dtype)
    record = _PeakSpin(start, Scratch(start.dtype, start.size))
    job = Job(_spin.compile(Real=dtype), record, 4 * workers, 0.01)
    return 2 * start.size * STEPS * 4 * workers / _best_seconds(lambda: job(workers))


def _write_speed(nbytes: int, workers: int | None, source_step: int) -> float:
    tasks = max(1, nbytes // TASK_BYTES)
    source, target = np.ones((2, tasks * TASK_BYTES // 4), np.float32)
    record = _PeakMove(Operand(0), Operand(1), source_step, TASK_BYTES // 4)
    job = Job(_move.compile(), record, tasks, min(0.01, nbytes / 2e10))
    return target.nbytes / _best_seconds(lambda: job(workers, source, target))


def copy_speed(nbytes: int, workers: int | None = None) -> float:
    """Bytes read plus written a second, from one array of `nbytes` into another that exists."""
    return 2 * _write_speed(nbytes, workers, 1)


def fill_speed(nbytes: int, workers: int | None = None) -> float:
    """Bytes written a second, into an array of `nbytes` that exists."""
    return _write_speed(nbytes, workers, 0)
