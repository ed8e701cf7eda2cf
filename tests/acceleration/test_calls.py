"""Under `accelerate()` every call does what SciPy's does, but for rounding."""

import re
import warnings

import numpy as np
import pytest
from scipy import ndimage, signal

import fastconv
from fastconv.bench.operations.accelerated import PROGRAMS, Accelerated
from fastconv.bench.suites.tables import expand
from fastconv.cpu import tuning

RNG = np.random.default_rng(0)
X, LINE = RNG.random((40, 50)), RNG.random(3000)
PIXELS, MASK = (X * 255).astype(np.uint8), (X > 0.5).astype(np.uint8)
K = RNG.normal(size=(3, 4))


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    for name in "SERVING_SECONDS", "PLANNING_SECONDS", "LEAST_SERVED_SAMPLES":
        monkeypatch.setattr(tuning, name, 0)


def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except Exception as error:
            result = error
    return result, [(warning.category, str(warning.message)) for warning in caught]


def compare(call):
    """Returns whether the call was served."""
    expected, warned = outcome(call)
    with fastconv.accelerate(report=True) as handle:
        result, ours_warned = outcome(call)
    assert (type(result), ours_warned) == (type(expected), warned)
    if isinstance(expected, Exception):
        assert str(result) == str(expected)
    elif expected.dtype.kind in "fc":
        tolerance = 100 * np.finfo(expected.dtype).eps * np.nanmax(abs(expected))
        np.testing.assert_allclose(result, expected, 0, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)
    served, left = (
        part.split()[0] for part in re.split("by fastconv|to SciPy", handle.report())[1:]
    )
    assert {served, left} == {"0", "1"}
    return served == "1"


def in_place(function, *arguments, x=X):
    x = x.copy()
    return function(x, *arguments, output=x)


SERVED = [
    *(lambda n=n: getattr(ndimage, n)(X, K, mode="wrap") for n in ("correlate", "convolve")),
    *(lambda n=n: getattr(ndimage, n)(X, [1, 2], 0) for n in ("correlate1d", "convolve1d")),
    *(lambda n=n: getattr(ndimage, n)(X, 2) for n in fastconv.ndimage.__all__ if n[0] in "gu"),
    *(lambda n=n: getattr(ndimage, n)(X) for n in ("sobel", "prewitt", "laplace")),
    *(
        lambda n=n: getattr(signal, n)(X, K, "same")
        for n in ("convolve", "correlate", "convolve2d", "correlate2d", "fftconvolve", "oaconvolve")
    ),
    lambda: signal.resample_poly(LINE, 3, 2),
    lambda: signal.savgol_filter(LINE, 11, 3),
    lambda: ndimage.convolve(MASK, np.ones((3, 3))),
    lambda: ndimage.convolve(PIXELS, K + 1j),
    lambda: ndimage.gaussian_filter(np.ma.masked_less(X, 0.5), 2),
    lambda: ndimage.correlate(np.where(X < 0.01, np.nan, X), [[1e-17, 1, 1e-20]]),
    lambda: in_place(ndimage.gaussian_filter, 2),
    lambda: ndimage.sobel(PIXELS, output=np.int16),
    lambda: signal.convolve(LINE.tolist(), [1, 2]),
]
LEFT = [
    lambda: ndimage.gaussian_filter(PIXELS, 2),
    lambda: ndimage.sobel(PIXELS),
    lambda: ndimage.convolve(PIXELS, np.ones((3, 3), int)),
    lambda: ndimage.convolve(PIXELS, [[1, 0.5]]),
    lambda: ndimage.correlate(MASK, np.ones((3, 3), int), mode="constant", cval=0.5),
    lambda: ndimage.uniform_filter(X > 0.5),
    lambda: ndimage.uniform_filter(X.astype(np.float16)),
    lambda: ndimage.correlate(X, K * 1e-17),
    lambda: ndimage.correlate1d(X, [1e-17, 2e-17, 3e-17]),
    lambda: ndimage.correlate(np.array([1.0, 10]), np.ones(17)),
    lambda: ndimage.sobel(X, output=complex),
    lambda: ndimage.sobel(X, cval=[1]),
    lambda: ndimage.sobel(X, mode="symm"),
    lambda: ndimage.gaussian_laplace(X, 2, method="fft"),
    lambda: in_place(ndimage.laplace),
    lambda: in_place(ndimage.convolve, K + 1j, x=X + 1j),
    lambda: signal.correlate2d(PIXELS, PIXELS[:2, :2]),
    lambda: signal.correlate2d(K + 1j, X, "valid"),
    lambda: signal.convolve2d(X, K, boundary="mirror"),
    lambda: signal.convolve(X, K, method="im2col"),
    lambda: signal.convolve(LINE, np.array([1, np.nan, 1])),
    lambda: signal.convolve(X.astype(np.longdouble), K),
    lambda: signal.upfirdn([1, 2], LINE, 0),
]


@pytest.mark.parametrize("call", SERVED)
def test_served_calls_agree_with_scipy(call):
    assert compare(call)


@pytest.mark.parametrize("call", LEFT)
def test_calls_that_would_differ_are_left_to_scipy(call):
    assert not compare(call)


def test_float32_is_summed_in_float64():
    x, weights = LINE.astype(np.float32), RNG.random(101)
    expected = ndimage.correlate1d(x, weights)
    with fastconv.accelerate():
        np.testing.assert_array_equal(ndimage.correlate1d(x, weights), expected)
    assert (fastconv.ndimage.correlate1d(x, weights) != expected).any()


def test_nan_in_an_fft_stays_local_and_scipy_still_warns():
    x = np.r_[np.nan, LINE]
    with fastconv.accelerate():
        with pytest.warns(RuntimeWarning, match="fft convolution on input with NAN") as caught:
            assert np.isnan(signal.convolve(x, np.ones(5), method="fft")).sum() == 5
        assert caught[0].filename == __file__
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            signal.convolve(x, np.ones(5), method="fft")


@pytest.mark.parametrize("name", PROGRAMS)
def test_whole_programs_are_served_and_give_the_same_answers(name):
    pytest.importorskip("skimage")
    case, operation = (
        next(expand({"operation": "program", "program": name, "size": 160}, suite="")),
        Accelerated(),
    )
    inputs = operation.inputs(case)
    check = operation.check(case, inputs)
    with fastconv.accelerate(report=True) as handle:
        result = np.asarray(operation.call(case, inputs, "auto").run())
    assert handle.report().split()[3] != "0"
    assert not check(result).complaint()
    assert check(result * 1.001).complaint()
