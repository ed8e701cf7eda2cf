"""Times fastconv.ndimage beside dask-image on one cluster of local processes.

Needs `distributed` and `dask-image`. Each time runs from the call, which builds the graph, until
the workers hold every chunk of the result.
"""

import argparse
import statistics
import time

import dask.array as da
import numpy as np
from dask_image import ndfilters
from distributed import Client, wait

from fastconv import ndimage
from fastconv.core.workers import available_cpus

CALLS = {
    "gaussian_filter, sigma 2": ("gaussian_filter", 2),
    "correlate, 7×7": ("correlate", np.random.default_rng(0).random((7, 7))),
    "uniform_filter, size 9": ("uniform_filter", 9),
    "sobel": ("sobel",),
}


def timed(module, x, name, *arguments):
    start = time.perf_counter()
    result = getattr(module, name)(x, *arguments).persist()
    wait(result)
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--chunk", type=int, default=2048)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cluster = {"n_workers": available_cpus(), "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(**cluster, dashboard_address=None) as client:
        shape = (options.size, options.size)
        x = da.random.default_rng(0).random(shape, np.float32, chunks=options.chunk).persist()
        wait(x)
        floor = []
        for factor in range(-options.repeats, 0):
            start = time.perf_counter()
            wait(product := (factor * x).persist())
            floor.append(time.perf_counter() - start)
            del product
        print(f"{'one multiplication':26} Dask alone {statistics.median(floor):.3f} s")
        for label, call in CALLS.items():
            times = {ndimage: [], ndfilters: []}
            for module in times:  # each worker imports and compiles before the clock starts
                wait(timed(module, x[::8, ::8], *call)[1])
            for repeat in range(options.repeats):
                # A new name, or the scheduler could hand back the result it still holds.
                fresh = x.map_blocks(np.asarray, name=f"{label}-{repeat}").persist()
                wait(fresh)
                results = []
                for module, seconds in times.items():
                    elapsed, result = timed(module, fresh, *call)
                    seconds.append(elapsed)
                    results.append(result)
            difference = client.compute(abs(results[0] - results[1]).max()).result()
            ours, theirs = map(statistics.median, times.values())
            print(
                f"{label:26} fastconv {ours:.3f} s, dask-image {theirs:.3f} s: "
                f"{theirs / ours:.1f}×; largest difference {difference:.1e}"
            )


if __name__ == "__main__":
    main()
