"""What a call costs beside its arithmetic: tiny calls, first calls and fresh pages."""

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
import {module} as library
for shape, taps, mode in ((64, 64), 3, "same"), ((301, 77), 8, "full"):
    x = np.ones(shape, np.float32).T
    library.correlate2d(x, x[:taps, :taps], mode{options})
    print(time.perf_counter() - start)
    start = time.perf_counter()
"""


def first_calls(cache, module, options=""):
    """Seconds for the import with one call, and for a call of another size, mode and kernel."""
    command = [sys.executable, "-c", FIRST_CALL.format(module=module, options=options)]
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
            run = partial(first_calls, cache, "fastconv", f", method={method!r}")
            (cold, other), (warm, _) = run(), run()
        print(f"{method}: first ever {cold:.2f} s, another size {other:.3f} s, cached {warm:.2f} s")
    print(f"scipy.signal: {min(first_calls('', 'scipy.signal')[0] for _ in range(2)):.2f} s")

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
