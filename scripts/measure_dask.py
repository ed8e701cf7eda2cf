"""Times fastconv.ndimage beside dask-image on one cluster of local processes.

Needs `distributed` and `dask-image`. Each time runs from the call, which builds the graph, until
the workers hold every chunk of the result.
"""

import argparse
import statistics
from functools import partial
from operator import mul

import dask.array as da
import numpy as np
from dask_image import ndfilters
from distributed import Client, wait

from fastconv import ndimage
from fastconv.bench.timer import timed
from fastconv.core.workers import available_cpus

CALLS = {
    "gaussian_filter, sigma 2": ("gaussian_filter", 2),
    "correlate, 7×7": ("correlate", np.random.default_rng(0).random((7, 7))),
    "uniform_filter, size 9": ("uniform_filter", 9),
    "sobel": ("sobel",),
}


def held(function, *arguments):
    """The function's result, once the workers hold all of it."""
    wait(result := function(*arguments).persist())
    return result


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
        floor = [timed(partial(held, mul, x, -n))[1] for n in range(1, options.repeats + 1)]
        print(f"{'one multiplication':26} Dask alone {statistics.median(floor):.3f} s")
        for label, (name, *arguments) in CALLS.items():
            times = {ndimage: [], ndfilters: []}
            for module in times:  # each worker imports and compiles before the clock starts
                held(getattr(module, name), x[::8, ::8], *arguments)
            for repeat in range(options.repeats):
                # A new name, or the scheduler could hand back the result it still holds.
                fresh = x.map_blocks(np.asarray, name=f"{label}-{repeat}").persist()
                wait(fresh)
                results = []
                for module, seconds in times.items():
                    result, elapsed = timed(partial(held, getattr(module, name), fresh, *arguments))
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
