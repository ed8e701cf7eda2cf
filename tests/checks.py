"""The result rules as assertions, for every test that compares numbers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from fastconv import reference
from fastconv.plan import METHODS

ROOT = Path(__file__).parents[1]
CPU_METHODS = [row.name for row in METHODS if (row.operation, row.device) == ("correlate", "cpu")]


def assert_within_bound(result, exact, window_sums):
    """Each output is within 1000·eps·Σ|x||k| of `exact`, and non-finite exactly where that is."""
    assert result.shape == exact.shape
    if exact.dtype.kind in "Oiu":
        if result.dtype.kind in "biu":
            assert result.tolist() == (exact != 0 if result.dtype == bool else exact).tolist()
            return
        exact = exact.astype(np.longdouble)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(np.isfinite(result), finite)
    if result.dtype.kind in "iu":
        rounding, eps = 0.5, np.finfo(np.float32 if result.itemsize <= 2 else np.float64).eps
    else:
        rounding, eps = np.finfo(result.dtype).smallest_subnormal, np.finfo(result.dtype).eps
    allowed = 1000 * float(eps) * np.asarray(window_sums, np.longdouble)[finite]
    error = np.abs(result[finite] - exact[finite])
    assert (error <= allowed + rounding * (allowed > 0)).all(), f"off by up to {error.max()}"


def assert_correlation(result, x, kernel, mode="full", definition=reference.correlate, **options):
    """`result` obeys the window bound for this call of a function in `fastconv.reference`."""
    exact = definition(x, kernel, mode, **options)
    options["fillvalue"] = abs(options.get("fillvalue", 0))
    magnitudes = (np.abs(np.asarray(a).astype(np.clongdouble)) for a in (x, kernel))
    assert_within_bound(result, exact, definition(*magnitudes, mode, **options))


def random_array(rng, shape, dtype, separable=False):
    """Small signed values; integers small enough that an int32 holds any test's sums."""
    dtype = np.dtype(dtype)
    if separable:
        product = np.ones((), dtype)
        for size in shape:
            product = np.multiply.outer(product, rng.integers(dtype.kind in "bu", 4, size))
        return np.asarray(product, dtype)
    if dtype.kind in "biu":
        return rng.integers(-9 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 10, shape).astype(
            dtype
        )
    values = rng.standard_normal(shape)
    return np.asarray(
        values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values, dtype
    )


def run_python(*arguments, **environment):
    """Run a fresh interpreter on this checkout."""
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=600
    )
