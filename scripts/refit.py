"""Fits the constants of fastconv/cpu/tuning.py to this machine, for one family of loops at a time.

It times random calls by each loop on one thread, and compares each time with the loop's estimate.
Changing one constant at a time shows how the estimates depend on it; least squares on their
logarithms gives the factors that bring them nearest. A constant that no call uses stays.

A layer's estimates are for the largest shape of its class, so only their ratios are fitted.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import re
import types
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse

import fastconv
from fastconv import graph, plan
from fastconv.bench.operation import laid_out
from fastconv.bench.operations.layers import CnnLayer
from fastconv.bench.suites import load_suite
from fastconv.bench.timer import best_times
from fastconv.core import caching
from fastconv.core.layer import LayerPart
from fastconv.cpu import tuning
from fastconv.cpu.layers import im2col, winograd
from fastconv.cpu.layers.direct import channels_first, depthwise, flattened
from fastconv.cpu.runtime.job import Job
from fastconv.nn import auto, floats

NUDGE, ROUNDS, TURNS = 1.1, 2, 2
CAUTION = 0.5  # moving a constant by some factor counts as this much of such an error in one call
LEAST_SECONDS = 50e-6  # Python's share of a shorter call is too large
HOPELESS = 3  # times the least estimate for a layer
UNITS = {"FMA_SECONDS", "DENSE_TERM_FMAS"}  # these stay, and the others are relative to them
LAYER_LOOPS = im2col, winograd, depthwise, channels_first, flattened


class Timing(NamedTuple):
    seconds: float
    estimate: Callable[[], float]
    rivals: int | None = None  # timings of one layer share this number


def seconds_of(call):
    return best_times({"": call}, TURNS)[""]


def jobs_seconds(call):
    """What the jobs that it runs expect."""
    with mock.patch.object(Job, "__call__", autospec=True, side_effect=Job.__call__) as run:
        call()
    return sum(made.args[0].seconds for made in run.call_args_list)


def time_calls(draw, seed, count):
    """Sizes are powers of two, so that each is the very size that its class is planned for."""
    rng = np.random.default_rng(seed)

    def size(low, high):
        return 1 << int(rng.integers(low, high + 1))

    for call in itertools.chain.from_iterable(draw(rng, size) for _ in range(count)):
        with contextlib.suppress(plan.Declined):
            if jobs_seconds(call) > LEAST_SECONDS:
                yield Timing(seconds_of(call), functools.partial(jobs_seconds, call))


def draw_filters(rng, size):
    taps = int(rng.choice([3, 5, 7, 11, 19, 31]))
    x, dense = rng.random((size(7, 10), size(7, 10)), "f4"), rng.random((taps, taps), "f4")
    for row in plan.candidates("correlate", "auto", "cpu"):
        kernel = np.outer(*dense[:2]) if row.name == "separable" else dense
        yield functools.partial(fastconv.correlate, x, kernel, "same", row.name)


def draw_matrices(rng, size):
    nodes, features = size(11, 15), size(3, 7)
    a = scipy.sparse.random_array((nodes, nodes), density=8 / nodes, dtype="f4", rng=rng).tocsr()
    x, w = (rng.random((rows, features), "f4") for rows in (nodes, features))
    yield functools.partial(graph.conv, a, x, w)
    yield functools.partial(fastconv.im2col, rng.random((size(7, 9), size(7, 9)), "f4"), (3, 3))


class OneLoop(NamedTuple):
    """Stands for a row of the table of methods."""

    cost: Callable
    prepare: Callable

    def supports(self, _):
        return True

    def chosen(self, *_):
        return self


def only(loop):
    """Within this, every part of a layer takes the one loop."""
    return mock.patch.object(auto, "_quickest", OneLoop(loop.cost, loop.prepare).chosen)


def ways_to_run(given):
    """Each loop, with what `choose_arrangement` would return for it."""
    for axis, layer in auto.arrangements(given).items():
        yield from ((loop, (axis, layer, list(layer.parts(trim=True)))) for loop in LAYER_LOOPS)
        if layer.transposed:
            yield flattened, (axis, layer, [LayerPart(layer, (), ())])


def layer_seconds(loop, way):
    _, layer, parts = way
    if loop is winograd and not all(winograd.supports(part.layer) for part in parts):
        return np.inf
    with only(loop):
        return auto._cost(layer, "auto", parts)


def time_layers(seed, count):
    """The calls of `fastconv bench random.layers`."""
    operation = CnnLayer()
    for number, drawn in enumerate(load_suite("random.layers", seed=seed, count=count)):
        case = dataclasses.replace(drawn, workers=1)
        inputs = laid_out(case, operation.inputs(case))
        caching.clear()
        with mock.patch.object(auto, "arrangements", wraps=auto.arrangements) as arrange:
            operation.call(case, inputs, "auto").run()
        ways = list(ways_to_run(*arrange.call_args.args))
        estimates = [functools.partial(layer_seconds, *way) for way in ways]
        limit = HOPELESS * min(estimate() for estimate in estimates)
        for (loop, way), estimate in zip(ways, estimates, strict=True):
            if estimate() < limit:
                caching.clear()
                with only(loop), mock.patch.object(floats, "choose_arrangement", return_value=way):
                    seconds = seconds_of(operation.call(case, inputs, "auto").run)
                yield Timing(seconds, estimate, number)


FAMILIES = {
    "filters": functools.partial(time_calls, draw_filters),
    "layers": time_layers,
    "matrices": functools.partial(time_calls, draw_matrices),
}


def constants_behind(timing):
    names = set()

    class Watched(types.ModuleType):
        def __getattribute__(self, name):
            names.add(name)
            return super().__getattribute__(name)

    caching.clear()
    tuning.__class__ = Watched
    try:
        timing.estimate()
    finally:
        tuning.__class__ = types.ModuleType
    return set(filter(str.isupper, names)) - UNITS


def log_estimates(timings):
    caching.clear()
    return np.log([timing.estimate() for timing in timings])


def among_rivals(timings, values):
    """Each timing's values, less their mean over its rivals if it has any."""
    rivals, values = np.array([timing.rivals for timing in timings]), values.copy()
    for number in set(rivals) - {None}:
        values[rivals == number] -= values[rivals == number].mean(axis=0)
    return values


def errors(timings):
    measured = np.log([timing.seconds for timing in timings])
    return among_rivals(timings, measured - log_estimates(timings))


def fit(timings):
    """Sets the constants in `tuning`, and returns their former values."""
    used = list(map(constants_behind, timings))
    former = {name: getattr(tuning, name) for name in sorted(set().union(*used))}
    moved = np.zeros(len(former))
    for _ in range(ROUNDS):
        expected, slopes = log_estimates(timings), np.zeros((len(timings), len(former)))
        for column, name in enumerate(former):
            rows = [row for row, names in enumerate(used) if name in names]
            with mock.patch.object(tuning, name, getattr(tuning, name) * NUDGE):
                nudged = log_estimates([timings[row] for row in rows])
            slopes[rows, column] = (nudged - expected[rows]) / np.log(NUDGE)
        # A steeper slope comes from a change of loop, and says nothing about the model.
        matrix = among_rivals(timings, slopes.clip(-1, 1))
        damped = matrix.T @ matrix + CAUTION**2 * np.eye(len(former))
        moved += np.linalg.solve(damped, matrix.T @ errors(timings) - CAUTION**2 * moved)
        for (name, value), factor in zip(former.items(), np.exp(moved), strict=True):
            setattr(tuning, name, float(f"{value * factor:.2g}"))
    return former


def spelt(value):
    """Times are in nanoseconds, or from one microsecond on in those."""
    power = 0 if value >= 1e-3 else 6 if value >= 1e-6 else 9
    return f"{value * 10**power:g}" + f"e-{power}" * (power > 0)


def rewritten(source, former):
    """With the values that `tuning` has now, on the lines where any has moved."""

    def line(match):
        values = {name: getattr(tuning, name) for name in match[1].split(", ")}
        if all(former.get(name, value) == value for name, value in values.items()):
            return match[0]
        return f"{match[1]} = " + ", ".join(map(spelt, values.values()))

    return re.sub(r"(?m)^([A-Z][A-Z0-9_, ]*) = [^#\n]*[^#\s]", line, source)


def typical_error(timings):
    return f"{np.exp(np.sqrt(np.mean(errors(timings) ** 2))):.2f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES, help="matrices are builders and graphs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=200, help="each gives a few calls")
    parser.add_argument("--write", action="store_true", help="put the new values in tuning.py")
    options = parser.parse_args()
    with fastconv.set_workers(1):
        timings = list(FAMILIES[options.family](options.seed, options.draws))
        before, former = typical_error(timings), fit(timings)
        for name, value in former.items():
            if abs(getattr(tuning, name) / value - 1) > 0.05:
                print(f"{name}: {value:g} → {getattr(tuning, name):g}")
        print(f"{len(timings)} calls; typical error {before}, and {typical_error(timings)} after")
    if options.write:
        path = Path(tuning.__file__)
        path.write_text(rewritten(path.read_text("utf-8"), former), "utf-8")


if __name__ == "__main__":
    main()
