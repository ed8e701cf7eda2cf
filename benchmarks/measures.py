"""What asv records of a tracked case, once its result has been checked."""

import math
from functools import cache

import numba  # noqa: F401
import numpy as np

from fastconv.bench import images, memory
from fastconv.bench.gate.tracked import has_device

from .commits import skipping_what_is_lacking

# asv forks each benchmark from one process, so Numba and the photograph are loaded there, once.
images.read(None)


class _Measures:
    """A subclass has `cases`: the tracked case for each combination of its parameters."""

    version = "1"  # raise it when old results stop being comparable; asv then drops them
    repeat = (5, 200, 0.15)  # at least 5 samples a process, then until 0.15 s have passed
    warmup_time = 0.02

    def setup(self, *values):
        """asv calls this before every sample, so each one finds its arrays somewhere else."""
        inputs, self.error = _verified(type(self), values)
        tracked, rng = self.cases[values], np.random.default_rng()
        self.call, self.clutter = tracked.call(inputs, rng), tracked.clutter(rng)
        self.call.clock(self.call.run, 1)

    def time_call(self, *_):
        self.call.clock(self.call.run, 1)  # the clock waits for a GPU

    def track_peak_memory(self, *_):
        """What one call adds, result included. asv's own peakmem would count the check's arrays."""
        peak = memory.peak_of(self.call.run)[1]
        return math.nan if peak is None else peak

    track_peak_memory.unit = "bytes"


@cache
def _verified(group, values):
    """The case's inputs and its error. A wrong result fails all of its benchmarks."""
    tracked = group.cases[values]
    operation = tracked.operation
    if not has_device(operation.device):
        raise NotImplementedError(f"there is no {operation.device} device")
    memory.settle_allocator()
    inputs = operation.inputs(tracked.case)
    with skipping_what_is_lacking():
        call = tracked.call(inputs, np.random.default_rng(0))
        result = call.collect(call.run())
    accuracy = operation.check(tracked.case, inputs)(result)
    if complaint := accuracy.complaint():
        raise AssertionError(f"{tracked.name} is wrong: {complaint}")
    return inputs, accuracy.own
