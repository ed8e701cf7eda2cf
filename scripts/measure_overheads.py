"""What a call costs beside its arithmetic: tiny calls, compiling and fresh pages."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import scipy.signal

import fastconv
from fastconv.bench.timer import best_times
from fastconv.cpu.peak import copy_speed

METHODS = ("direct", "im2col", "toeplitz")
FIRST_CALL = """
import time, numpy as np
start = time.perf_counter()
import fastconv
for shape, taps, mode in ((64, 64), 3, "same"), ((301, 77), 8, "full"):
    x = np.ones(shape, np.float32).T
    fastconv.correlate2d(x, x[:taps, :taps], mode, method={method!r})
    print(time.perf_counter() - start)
    start = time.perf_counter()
"""


def first_calls(cache, method):
    """Seconds for the import with one call, and for a call of another size, mode and kernel."""
    command = [sys.executable, "-c", FIRST_CALL.format(method=method)]
    printed = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return [float(line) for line in printed.split()]


def main():
    rng = np.random.default_rng(0)
    x, kernel = rng.random((8, 8)), rng.random((3, 3))
    calls = {
        "SciPy": partial(scipy.signal.correlate2d, x, kernel, "same"),
        "fastconv": partial(fastconv.correlate2d, x, kernel, "same"),
        "Plan": partial(fastconv.Plan(kernel, x.shape, x.dtype, mode="same"), x),
    }
    for name, seconds in best_times(calls).items():
        print(f"8x8 with 3x3, {name}: {seconds * 1e6:.1f} µs")

    for method in METHODS:
        with tempfile.TemporaryDirectory() as cache:
            cold, other = first_calls(cache, method)
        print(f"{method}: first ever {cold:.2f} s, another size {other:.3f} s")

    x = rng.random((4096, 4096), np.float32)
    call = partial(fastconv.correlate2d, x, kernel.astype(x.dtype), "same")
    copying = 2 * x.nbytes / copy_speed(x.nbytes)
    calls = {"a new result": call, "out=": partial(call, out=x.copy())}
    for name, seconds in best_times(calls).items():
        print(
            f"3x3 at 4096², {name}: {seconds * 1e3:.1f} ms, {copying / seconds:.0%} of copy speed"
        )


if __name__ == "__main__":
    main()
