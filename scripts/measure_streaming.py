"""Filters a file of big-endian int16 into a file of float32 with each method. Linux only.

Prints the time with both files in the page cache, the time for the same arrays in memory, and the
whole process's peak of private memory (RssAnon) while it streams.
"""

import argparse
import re
import tempfile
import threading
from pathlib import Path

import numpy as np

import fastconv
from fastconv.bench.timer import wall_clock
from fastconv.plan import METHODS

KERNEL = fastconv.kernels.gaussian(1, radius=2).astype(np.float32)


def private_megabytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def run(x, out, method):
    """The seconds of one call, and the peak of private memory during it."""
    peaks, done = [private_megabytes()], threading.Event()

    def watch():
        while not done.wait(0.02):
            peaks.append(private_megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    seconds = wall_clock(
        lambda: fastconv.correlate(x, KERNEL, "same", method, boundary="symm", out=out)
    )
    done.set()
    watcher.join()
    return seconds, max(peaks)


def best(x, out, method):
    seconds, peaks = zip(*(run(x, out, method) for _ in range(3)), strict=True)
    return min(seconds), max(peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000)
    parser.add_argument("--folder", help="where the files go; they take 6 bytes a sample")
    options = parser.parse_args()
    shape = (options.size, options.size)
    methods = [row.name for row in METHODS if (row.operation, row.device) == ("correlate", "cpu")]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        x = np.memmap(Path(folder, "in"), ">i2", "w+", shape=shape)
        out = np.memmap(Path(folder, "out"), np.float32, "w+", shape=shape)
        rows = np.random.default_rng(0).integers(0, 30_000, (101, options.size)).astype(x.dtype)
        for top in range(0, options.size, len(rows)):
            x[top : top + len(rows)] = rows[: options.size - top]
        x.flush()
        print(f"first write of the output file: {run(x, out, 'auto')[0]:.2f} s")
        streamed = {method: best(x, out, method) for method in methods}
        x, out = np.array(x), np.array(out)
    for method, (seconds, peak) in streamed.items():
        in_memory = best(x, out, method)[0]
        print(
            f"{method:10} mapped {seconds:.3f} s, in memory {in_memory:.3f} s: "
            f"{in_memory / seconds:.0%} of the rate, in {peak:.0f} MB"
        )


if __name__ == "__main__":
    main()
