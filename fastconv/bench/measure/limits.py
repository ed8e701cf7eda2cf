"""The most that a device can do: its measured FLOP/s, and its bytes/s on a job of a given size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastconv import cuda
from fastconv.cpu.peak import copy_speed, fill_speed, fma_peak

from ..operations.cuda import event_clock, load_cupy
from ..timer import best_times


def peak_flops(device: str, dtype: str, workers: int) -> float:
    if device == "cpu":
        return fma_peak(np.dtype(np.float64 if dtype == "float64" else np.float32), workers)
    from fastconv.cuda.peak import fma_work

    run, operations = fma_work(dtype)
    return operations / _gpu_seconds(run)


def bandwidth(device: str, fills: bool, size: int, workers: int) -> float:
    """Bytes read plus written a second, by a fill or a copy of `size` bytes."""
    if device == "cpu":
        return (fill_speed if fills else copy_speed)(size, workers)
    cupy = load_cupy()
    target = cupy.cuda.alloc(size)
    if fills:
        return size / _gpu_seconds(partial(target.memset_async, 0x5A, size))
    source = cupy.random.random(-(-size // 8)).data
    return 2 * size / _gpu_seconds(partial(target.copy_from_device_async, source, size))


def hardware(device: str) -> dict[str, str]:
    """Facts about a device other than the CPU, for the report."""
    return {"GPU": cuda.describe()} if device == "cuda" else {}


def _gpu_seconds(run: Callable[[], Any]) -> float:
    return best_times({"run": run}, clock=event_clock)["run"]
