"""Fits the constants of fastconv/cpu/tuning.py to this machine.

It times random calls by each method on one thread, and compares each time with what the call's jobs
expect. Changing one constant at a time shows how the expectations depend on it; least squares on
their logarithms gives the factors that bring them nearest. A constant that no call uses stays.
"""

import argparse
import functools
import re
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse

import fastconv
from fastconv import graph, nn, plan
from fastconv.bench.timer import best_times
from fastconv.core import caching
from fastconv.cpu import tuning
from fastconv.cpu.runtime.job import Job

NUDGE = 1.1
CAUTION = 0.5  # moving a constant by some factor counts as this much of such an error in one call
LEAST_SECONDS = 50e-6  # Python's share of a shorter call is too large


def draw_calls(rng):
    """Sizes are powers of two, so that each is the very size that its class is planned for."""

    def samples(*shape):
        return rng.random(shape, np.float32)

    def size(low, high):
        return 1 << int(rng.integers(low, high + 1))

    taps = int(rng.choice([3, 5, 7, 11, 19, 31]))
    x, line = samples(size(7, 10), size(7, 10)), samples(taps)
    for row in plan.candidates("correlate", "auto", "cpu"):
        kernel = np.outer(line, line) if row.name == "separable" else samples(taps, taps)
        yield functools.partial(fastconv.correlate, x, kernel, "same", row.name)
    x = samples(1, size(4, 7), *[size(4, 6)] * 2)
    weights = samples(size(4, 7), x.shape[1], *[rng.choice([1, 3, 3, 5])] * 2)
    for row in plan.candidates("layer", "auto", "cpu"):
        yield functools.partial(nn.conv2d, x, weights, method=row.name)
    nodes, features = size(11, 15), size(3, 7)
    a = scipy.sparse.random_array((nodes, nodes), density=8 / nodes, dtype="f4", rng=rng).tocsr()
    yield functools.partial(graph.conv, a, samples(nodes, features), samples(features, features))
    yield functools.partial(fastconv.im2col, samples(size(7, 9), size(7, 9)), (3, 3))


def expected_seconds(call):
    """The sum over the jobs that it runs, planned afresh."""
    caching.clear()
    with mock.patch.object(Job, "__call__", autospec=True, side_effect=Job.__call__) as run:
        call()
    return sum(made.args[0].seconds for made in run.call_args_list)


def usable(call):
    try:
        return expected_seconds(call) > LEAST_SECONDS
    except plan.Declined:
        return False


def fit(calls, names):
    """A factor for each constant, and the errors before and after as logarithms."""
    measured = np.log([best_times({"": call})[""] for call in calls])
    expected, slopes = np.log(list(map(expected_seconds, calls))), []
    for name in names:
        with mock.patch.object(tuning, name, getattr(tuning, name) * NUDGE):
            slopes.append((np.log(list(map(expected_seconds, calls))) - expected) / np.log(NUDGE))
    # A steeper slope comes from a change of loop, and says nothing about the model.
    matrix, errors = np.clip(np.transpose(slopes), -1, 1), measured - expected
    damped = matrix.T @ matrix + CAUTION**2 * np.eye(len(names))
    steps = np.linalg.solve(damped, matrix.T @ errors)
    return np.exp(steps), errors, errors - matrix @ steps


def rewritten(source, values):
    def line(match):
        names = match[1].split(", ")
        return f"{match[1]} = " + ", ".join(f"{values[name]:.3g}" for name in names)

    return re.sub(r"(?m)^([A-Z][A-Z0-9_, ]*) = [^#\n]*[^#\s]", line, source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=20, help="each gives about ten calls")
    parser.add_argument("--write", action="store_true", help="put the new values in tuning.py")
    options = parser.parse_args()
    rng, names = np.random.default_rng(options.seed), list(filter(str.isupper, vars(tuning)))
    with fastconv.set_workers(1):
        calls = [call for _ in range(options.draws) for call in draw_calls(rng) if usable(call)]
        factors, before, after = fit(calls, names)
    values = {name: getattr(tuning, name) * f for name, f in zip(names, factors, strict=True)}
    for name, factor in zip(names, factors, strict=True):
        if abs(factor - 1) > 0.05:
            print(f"{name}: {getattr(tuning, name):.3g} → {values[name]:.3g}")
    typical = [np.exp(np.sqrt(np.mean(errors**2))) for errors in (before, after)]
    print("{} calls; typical error {:.2f}×, and about {:.2f}× after".format(len(calls), *typical))
    if options.write:
        path = Path(tuning.__file__)
        path.write_text(rewritten(path.read_text("utf-8"), values), "utf-8")


if __name__ == "__main__":
    main()
