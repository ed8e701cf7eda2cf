"""Times `nan="omit"` beside the same filter on the same array without its gaps.

Prints the plain time, and then the ratio for each kind of gap. Each time is the best of several.
"""

import argparse
import timeit
from functools import partial

import numpy as np

import fastconv
from fastconv import kernels, ndimage

GAPS = "none", "1%", "30%", "holes", "masked"


def with_gaps(x, kind):
    """Scattered NaN, squares of NaN that cover a third of the array, or 10% masked."""
    chance = np.random.default_rng(1).random(x.shape)
    if kind == "masked":
        return np.ma.array(x, mask=chance < 0.1)
    if kind == "holes":
        corners = np.ix_(*(np.arange(size) * 5 // size for size in x.shape))
        return np.where(sum(corners) % 3 == 0, np.nan, x)
    return np.where(chance < {"none": 0, "1%": 0.01, "30%": 0.3}[kind], np.nan, x)


def cases(dtype):
    rng = np.random.default_rng(2)
    small, large, long = rng.random((7, 7), dtype), rng.random((51, 51), dtype), rng.random(2001)
    sinc = np.sinc(np.arange(-15, 16) / 3).astype(dtype) * kernels.box(31).astype(dtype)
    images = (48, 48), (500, 500), (3000, 3000)
    for shape in images:
        yield "uniform_filter 3", shape, lambda x, **o: ndimage.uniform_filter(x, 3, **o)
        yield "uniform_filter 15", shape, lambda x, **o: ndimage.uniform_filter(x, 15, **o)
        yield "gaussian_filter 2", shape, lambda x, **o: ndimage.gaussian_filter(x, 2, **o)
        yield "correlate 7x7", shape, lambda x, **o: ndimage.correlate(x, small, **o)
    for shape in images[1:]:
        yield "gaussian_filter 12", shape, lambda x, **o: ndimage.gaussian_filter(x, 12, **o)
        yield "fftconvolve 51x51", shape, lambda x, **o: fastconv.fftconvolve(x, large, **o)
    yield "gaussian_filter 2", (150,) * 3, lambda x, **o: ndimage.gaussian_filter(x, 2, **o)
    long = long.astype(dtype)
    yield "gaussian_filter1d 5", (10**6,), lambda x, **o: ndimage.gaussian_filter1d(x, 5, **o)
    yield "convolve1d sinc 31", (10**6,), lambda x, **o: ndimage.convolve1d(x, sinc, **o)
    yield "fftconvolve 2001", (10**6,), lambda x, **o: fastconv.fftconvolve(x, long, **o)


def seconds(calls, repeats):
    """The best time of each. They take turns, so that a busy moment harms all alike."""
    timers = list(map(timeit.Timer, calls))
    numbers = [max(1, int(0.001 / min(timer.repeat(2, 1)))) for timer in timers]
    rounds = [
        [t.timeit(n) / n for t, n in zip(timers, numbers, strict=True)] for _ in range(repeats)
    ]
    return np.min(rounds, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", default="", help="the cases whose line holds this")
    options, arrays = parser.parse_args(), {}
    print(f"{'':36} {'plain':>10}", *(f"{kind:>6}" for kind in GAPS))
    for name, shape, call in cases(options.dtype):
        if options.only not in (label := f"{name} on {shape}"):
            continue
        if shape not in arrays:
            x = np.random.default_rng(0).random(shape, options.dtype)
            arrays[shape] = x, *(with_gaps(x, kind) for kind in GAPS)
        x, *others = arrays[shape]
        calls = [partial(call, x), *(partial(call, other, nan="omit") for other in others)]
        plain, *omitting = seconds(calls, options.repeats)
        ratios = np.divide(omitting, plain)
        print(f"{label:36} {plain * 1e6:7.0f} µs", *(f"{ratio:6.1f}" for ratio in ratios))


if __name__ == "__main__":
    main()
