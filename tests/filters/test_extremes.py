"""Valid calls with huge integers, with very long filters, and under a strict `np.errstate`."""

import tracemalloc

import numpy as np
import pytest
import scipy.ndimage

import fastconv
from fastconv import kernels, matrices, ndimage
from fastconv.core import caching

LOW, HIGH = -(2**63), 2**63 - 1


def test_each_kernel_of_an_integer_bank_has_its_own_bound():
    y = fastconv.correlate(np.full((1000, 50), 10**8), np.full((1000, 5), 10**8), axes=1)
    np.testing.assert_array_equal(y, [np.convolve(np.full(50, 10**16), np.ones(5, int))] * 1000)


def exact_pass(x, weights, axis):
    """In Python's integers, with a cval of 2."""
    lines = np.moveaxis(x.astype(object), axis, 0)
    padded = np.full((len(lines) + 2, *lines.shape[1:]), 2, object)
    padded[1:-1] = lines
    return np.moveaxis(sum(w * padded[n : n + len(lines)] for n, w in enumerate(weights)), 0, axis)


@pytest.mark.parametrize("method", ["auto", "separable"])
def test_int64_may_overflow_between_passes(method):
    x = np.random.default_rng(0).choice([LOW, HIGH, 0, 5, 2**62], (9, 7))
    sobel = exact_pass(exact_pass(x, (-1, 0, 1), 1), (1, 2, 1), 0)
    laplace = exact_pass(x, (1, -2, 1), 0) + exact_pass(x, (1, -2, 1), 1)
    options = {"mode": "constant", "cval": 2, "method": method}
    for function, exact in (ndimage.sobel, sobel), (ndimage.laplace, laplace):
        assert function(x, clip=True, **options).tolist() == exact.clip(LOW, HIGH).tolist()
        floats = function(x, output=float, **options)
        np.testing.assert_allclose(floats, exact.astype(float), atol=2**20)
        with pytest.raises(OverflowError, match="does not fit int64"):
            function(x, **options)


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap"])
def test_a_filter_far_longer_than_its_axis_is_scipys(mode):
    x = np.random.default_rng(0).random(11)
    for name, arguments in (
        ("uniform_filter1d", {"size": 70_001, "origin": -34_997}),
        ("gaussian_filter1d", {"sigma": 9000}),
        ("gaussian_filter1d", {"sigma": 3, "order": 1, "radius": 40_000}),
    ):
        ours, scipys = (
            getattr(library, name)(x, mode=mode, cval=3, **arguments)
            for library in (ndimage, scipy.ndimage)
        )
        np.testing.assert_allclose(ours, scipys, atol=1e-10)


@pytest.mark.parametrize("blur", [ndimage.uniform_filter, ndimage.gaussian_filter])
def test_a_filter_far_longer_than_its_axis_takes_little_memory_or_is_refused(blur):
    x, reach = np.ones((64, 64)), 3_000_000 if blur is ndimage.uniform_filter else 400_000
    blur(x, reach + 2)  # compiles
    tracemalloc.start()
    y = blur(x, reach)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(y, 1)
    assert peak < 8e6
    with pytest.raises(ValueError, match=r"2\*\*28"):
        blur(x, 10**12)


GAPPY, NARROW = np.array([1, np.nan, 3, 4]), np.ones((4, 4), np.float32)
UNDERFLOWING = [
    lambda: kernels.gaussian(0.1, 3, radius=9, order=2),
    lambda: ndimage.gaussian_filter1d(np.ones(30), 0.1, radius=9),
    lambda: ndimage.gaussian_filter1d(np.ones(3), 2, order=1, radius=40_000),
    lambda: fastconv.correlate(GAPPY, [1e-310, 3, -1], nan="omit"),
    lambda: fastconv.Plan([1e-310, 3], 4, float, nan="omit")(GAPPY),
    lambda: matrices.im2col(NARROW, 3, mode="same", fillvalue=1e300),
]


@pytest.mark.parametrize("call", UNDERFLOWING)
def test_numpys_error_state_changes_nothing(call):
    caching.clear()
    with np.errstate(all="raise"):
        strict = call()
    np.testing.assert_array_equal(strict, call())
