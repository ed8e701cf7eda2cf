"""Filters a float32 zarr array and an HDF5 dataset, each call in a process of its own. Linux only.

Prints each call's time, and the whole process's peak resident memory, with the loops compiled.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import re
import tempfile
from pathlib import Path

import numpy as np

import fastconv
from fastconv.bench.timer import wall_clock


def correlate(x, out):
    kernel = np.random.default_rng(0).random((5,) * len(x.shape), np.float32)
    fastconv.correlate(x, kernel, "same", out=out)


def gaussian_filter(x, out):
    fastconv.ndimage.gaussian_filter(x, 2, output=out)


@contextlib.contextmanager
def opened(library, folder, shape, chunks):
    """The input and the output, with the library's own defaults."""
    if library == "zarr":
        import zarr

        group = zarr.open_group(Path(folder, "zarr"))
        yield [group.require_array(name, shape=shape, dtype="f4", chunks=chunks) for name in "xy"]
    else:
        import h5py

        with h5py.File(Path(folder, "h5"), "a") as file:
            yield [file.require_dataset(name, shape, "f4", chunks=chunks) for name in "xy"]


def fill(*place):
    with opened(*place) as (x, _):
        chunk = np.random.default_rng(0).integers(0, 4096, x.chunks).astype(np.float32)
        for corner in itertools.product(*map(range, [0] * chunk.ndim, x.shape, x.chunks)):
            x[tuple(map(slice, corner, np.add(corner, x.chunks)))] = chunk


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def measure(call, in_place, *place):
    with opened(*place) as (x, y):
        call(np.ones((40,) * x.ndim, np.float32), None)
        before = peak_megabytes()
        seconds = wall_clock(lambda: call(x, x if in_place else y))
    print(
        f"{place[0]:5} {call.__name__:16} {in_place=!s:5} {seconds:5.1f} s, "
        f"{peak_megabytes():.0f} MB, of which {before:.0f} before the call"
    )


def apart(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs="+", default=[32768, 32768])
    parser.add_argument(
        "--chunks", type=int, nargs="+", default=[1024, 1024], help="must divide it"
    )
    parser.add_argument("--libraries", nargs="+", default=["zarr", "hdf5"])
    parser.add_argument("--folder", help="where the files go; they take 8 bytes a sample")
    options = parser.parse_args()
    for call in correlate, gaussian_filter:  # compiles
        call(np.random.default_rng(0).random(options.chunks, np.float32), None)
    for library in options.libraries:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            place = library, folder, tuple(options.shape), tuple(options.chunks)
            apart(fill, *place)
            for case in (correlate, False), (gaussian_filter, False), (gaussian_filter, True):
                apart(measure, *case, *place)


if __name__ == "__main__":
    main()
