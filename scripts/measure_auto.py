"""Times method="auto" beside the methods that it chooses from, on random shapes.

A method is left out where its cost model expects many times the best one's time. With --layers
the calls are those of `fastconv bench random.layers`, and only `toeplitz` is left out.
"""

import argparse
import contextlib
import functools
import json
import math
from pathlib import Path

import numpy as np

import fastconv
from fastconv import plan
from fastconv.bench.operation import laid_out
from fastconv.bench.operations.layers import CnnLayer
from fastconv.bench.suites import load_suite
from fastconv.bench.timer import best_times
from fastconv.core.dtypes import float_compute_dtype
from fastconv.core.factors import outer
from fastconv.core.geometry import make_geometry
from fastconv.filters.correlation import Correlation

SIZES = {1: (300, 3e6), 2: (24, 2000), 3: (12, 150)}  # of an axis, by the number of axes
MOST_TAPS = {1: 3000, 2: 100, 3: 17}
MOST_PRODUCTS = 3e10
HOPELESS = 6  # times the lowest estimate, beyond the set-up below
SET_UP_SECONDS = 60e-6
TURNS = 6


def draw_case(rng):
    def size(low, high):
        return int(math.exp(rng.uniform(math.log(low), math.log(high))))

    ndim = rng.choice([1, 2, 2, 2, 2, 3])
    shape, width = [size(*SIZES[ndim]) for _ in range(ndim)], size(3, MOST_TAPS[ndim])
    taps = [min(n, width if rng.random() < 0.7 else size(1, width + 1)) for n in shape]
    if math.prod(shape) * math.prod(taps) > MOST_PRODUCTS:
        return draw_case(rng)
    return {
        "shape": tuple(shape),
        "taps": tuple(taps),
        "dtype": str(rng.choice(["float32", "float32", "float64", "uint8"])),
        "mode": str(rng.choice(["same", "same", "full", "valid"])),
        "factored": bool(rng.random() < 0.35 and sum(n > 1 for n in taps) > 1),
    }


def estimates(x, kernel, case):
    geometry = make_geometry(x.shape, kernel.shape, mode=case["mode"])
    correlation = Correlation(geometry, x.dtype, kernel.dtype, x.dtype)
    dense = correlation.problem(x.dtype, x.strides, None, kernel.dtype)
    return {
        row.name: row.cost(dense._replace(factored=row.name == "separable"))
        for row in plan.candidates("correlate", "auto", "cpu")
        if row.name != "separable" or case["factored"]
    }


def measure(case, rng, turns):
    """Each method's estimate, and its best time over turns taken in random order."""
    x = (255 * rng.random(case["shape"], np.float32)).astype(case["dtype"])
    taps = case["taps"]
    kernel = outer([rng.random(n) for n in taps]) if case["factored"] else rng.random(taps)
    kernel = (kernel / kernel.sum()).astype(float_compute_dtype(x.dtype, x.dtype))
    costs = estimates(x, kernel, case)
    limit = HOPELESS * min(costs.values()) + SET_UP_SECONDS
    names = ["auto", *(name for name in costs if costs[name] < limit)]
    call = functools.partial(fastconv.correlate, x, kernel, case["mode"], dtype=x.dtype)
    times = best_times({name: functools.partial(call, name) for name in names}, turns)
    name = " ".join(str(case[key]) for key in ("shape", "taps", "dtype", "mode"))
    return case | {"name": name, "times": times, "estimates": costs}


def measure_filters(seed, count, turns):
    rng = np.random.default_rng(seed)
    return [measure(case, rng, turns) for case in [draw_case(rng) for _ in range(count)]]


def measure_layers(seed, count, turns):
    operation = CnnLayer()
    for case in load_suite("random.layers", seed=seed, count=count):
        inputs, calls = laid_out(case, operation.inputs(case)), {}
        for method in "auto", "direct", "im2col", "winograd":
            with contextlib.suppress(plan.Declined):
                (run := operation.call(case, inputs, method).run)()
                calls[method] = run
        yield {"name": case.name, "times": best_times(calls, turns)}


def slowdown(row):
    return row["times"]["auto"] / min(t for name, t in row["times"].items() if name != "auto")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", action="store_true", help="in place of filters")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("--out", type=Path, help="a JSON file for every time and estimate")
    options = parser.parse_args()
    measure_all = measure_layers if options.layers else measure_filters
    rows = sorted(measure_all(options.seed, options.cases, options.turns), key=slowdown)
    if options.out:
        options.out.write_text(json.dumps(rows))
    for row in rows[-12:]:
        times = ", ".join(f"{name} {t * 1e6:.0f}" for name, t in row["times"].items())
        print(f"{slowdown(row):.2f}× {row['name']}: {times} µs")
    close = sum(slowdown(row) <= 1.15 for row in rows)
    print(f"within 15% of the best: {close} of {len(rows)}; worst {slowdown(rows[-1]):.2f}×")


if __name__ == "__main__":
    main()
