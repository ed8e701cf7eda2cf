"""Time, peak memory and error of every tracked case: one class for each operation.

FASTCONV_ASV_SUITES replaces the default grid with suite names or files, separated by commas.
"""

import math
import os
import re
from functools import cache
from itertools import product
from pathlib import Path

import numba  # noqa: F401
import numpy as np

from fastconv.bench import images, memory
from fastconv.bench.gate.tracked import has_device, load_tracked
from fastconv.bench.suites import suite_names

from .commits import skipping_what_is_lacking

# asv forks each benchmark from one process, so Numba and the photograph are loaded there, once.
images.read(None)


class _Operation:
    version = "1"  # raise it when old results stop being comparable; asv then drops them
    param_names = ("case", "method")
    repeat = (5, 200, 0.15)  # at least 5 samples a process, then until 0.15 s have passed
    warmup_time = 0.02

    def setup(self, label, method):
        """asv calls this before every sample, so each one finds its arrays somewhere else."""
        inputs, self.error = _verified(type(self), label, method)
        tracked, rng = self.cases[label, method], np.random.default_rng()
        self.call, self.clutter = tracked.call(inputs, rng), tracked.clutter(rng)
        self.call.clock(self.call.run, 1)

    def time_call(self, label, method):
        self.call.clock(self.call.run, 1)  # the clock waits for a GPU

    def track_peak_memory(self, label, method):
        """What one call adds, result included. asv's own peakmem would count the check's arrays."""
        peak = memory.peak_of(self.call.run)[1]
        return math.nan if peak is None else peak

    track_peak_memory.unit = "bytes"

    def track_error(self, label, method):
        """The worst output against SciPy's float64 FFT and exact sums, in eps of its window sum."""
        return self.error

    track_error.unit = "eps"


@cache
def _verified(group, label, method):
    """The case's inputs and its error. A wrong result fails all three of its benchmarks."""
    tracked = group.cases[label, method]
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


def _classes():
    names = os.environ.get("FASTCONV_ASV_SUITES", "history,gate").split(",")
    # asv runs us in a temporary directory.
    here = Path(os.environ.get("ASV_CONF_DIR", ""))
    suites = [name if name in suite_names() else here / name for name in map(str.strip, names)]
    groups = {}
    for tracked in load_tracked(suites):
        label = re.sub(r"\b(size|dtype)=", "", tracked.case.label)  # asv's side bar is narrow
        groups.setdefault(tracked.case.operation, {})[label, tracked.method] = tracked
    for name, cases in groups.items():
        params = [list(dict.fromkeys(axis)) for axis in zip(*cases, strict=True)]
        absent = [key for key in product(*params) if key not in cases]
        attributes = {"cases": cases, "params": params, "skip_params": absent}
        yield name, type(name, (_Operation,), attributes)


globals().update(_classes())
