"""The loops that add two samples before they multiply, held to the bound and to every rule."""

import numpy as np
import pytest
import scipy.ndimage

from fastconv import correlate, ndimage
from fastconv.core import caching
from fastconv.cpu import tuning
from fastconv.cpu.filters.direct import tall_tiles
from fastconv.cpu.filters.separable import in_registers
from tests.checks import assert_correlation
from tests.filters.test_rules import (
    assert_flat_stays_flat,
    offset_bound,
    offset_data,
    plateaus,
    window_extremes,
)

ACROSS, TURNED = np.s_[:, ::-1], np.s_[::-1, ::-1]
PLANE = 0, 1
KERNELS = {
    "blur": lambda rng: outer(rng, 5, 1, 1),
    "slope down": lambda rng: outer(rng, 3, -1, 1),
    "slope across": lambda rng: outer(rng, 3, 1, -1),
    "even across": lambda rng: dense(rng, (8, 7), ACROSS, 1),
    "odd across": lambda rng: dense(rng, (5, 6), ACROSS, -1),
    "even when turned": lambda rng: dense(rng, (15, 7), TURNED, 1),
    "odd when turned": lambda rng: dense(rng, (6, 9), TURNED, -1),
}


def outer(rng, taps, down, across):
    u, v = rng.random((2, taps)) + 0.1
    kernel = np.outer(u + down * u[::-1], v + across * v[::-1])
    return kernel / abs(kernel).sum()


def dense(rng, shape, mirror, parity):
    weights = rng.random(shape) + 0.1
    kernel = weights + parity * weights[mirror]
    return kernel / abs(kernel).sum()


@pytest.fixture
def runs(monkeypatch):
    """Takes these loops wherever they can serve, and lists the problems that they did."""
    served = []
    for loop in tall_tiles, in_registers:
        prepare = loop.prepare
        monkeypatch.setattr(loop, "prepare", lambda p, f=prepare: served.append(p) or f(p))
    for name in "SQUARE_TAP", "SQUARE_SEARCH", "TALL_TAP", "TURNED_TAP", "TALL_LOAD":
        monkeypatch.setattr(tuning, f"{name}_FMAS", 0)
    monkeypatch.setattr(tall_tiles, "ADDS_FOR_FREE", True)
    caching.clear()
    yield served
    caching.clear()


@pytest.fixture(params=KERNELS)
def case(request, runs):
    """A generator, a kernel and the method that has a loop for it."""
    rng = np.random.default_rng(0)
    method = "direct" if request.param.startswith(("even", "odd")) else "separable"
    yield rng, KERNELS[request.param](rng), method
    assert any(any(problem.parities) for problem in runs)


@pytest.mark.edges
@pytest.mark.parametrize(
    ("shape", "order", "mode"),
    [
        ((61, 333), "C", "same"),
        ((45, 301), "C", "valid"),
        ((5, 3), "C", "full"),
        ((150, 2), "F", "full"),
    ],
)
def test_each_output_is_the_sum_of_its_window(case, shape, order, mode):
    rng, kernel, method = case
    x, kernel = np.asarray(rng.standard_normal(shape), "f4", order), kernel.astype("f4")
    y = correlate(x, kernel, mode, method, boundary="wrap")
    assert_correlation(y, x, kernel, mode, boundary="wrap")


@pytest.mark.parametrize(
    ("dtype", "colours"),
    [*(pytest.param(*c, marks=pytest.mark.edges) for c in (("f4", 1), ("u1", 3))), ("f8", 3)],
)
def test_a_blur_of_every_size(runs, dtype, colours):
    rng = np.random.default_rng(1)
    x = rng.integers(256, size=(27, 150, colours)).astype(dtype)
    for taps in in_registers.BLUR_TAPS:
        kernel, options = outer(rng, taps, 1, 1), {"axes": PLANE, "fillvalue": 7}
        y = correlate(x, kernel, "same", "separable", dtype=dtype, clip=True, **options)
        exact = scipy.ndimage.correlate(x, kernel, float, "constant", 7, axes=PLANE)
        np.testing.assert_allclose(y, exact, 20 * np.finfo("f4").eps, 0.5 * (dtype == "u1"))
    assert runs or in_registers.VECTORS.bytes < 64  # narrower registers may hold no such window


@pytest.mark.parametrize("sides", [-0.3, -300.1, 0.9])
@pytest.mark.parametrize("fill", [0, 0.5, 300])
def test_bytes_are_rounded_and_clipped(runs, sides, fill):
    x = plateaus(np.random.default_rng(2), (40, 200, 3), "f8", [3, 77, 201, 255]).clip(0, 255)
    x, line, options = x.astype("u1"), [sides, 1 - 2 * sides, sides], {"axes": PLANE}
    kernel, out = np.outer(line, line), np.empty((40, 400, 3), "u1")[:, ::2]
    exact = scipy.ndimage.correlate(x, kernel, float, "constant", fill, **options).clip(0, 255)
    options |= {"mode": "same", "method": "separable", "fillvalue": fill, "dtype": "u1"}
    low, high = window_extremes(x, (3, 3), boundary="nearest")
    for y in (correlate(x, kernel, clip=True, out=o, **options) for o in (None, out)):
        assert abs(y - exact).max() <= 0.51
        assert (y == x)[1:-1, 1:-1][(low == high)[1:-1, 1:-1]].all()
    with pytest.raises(OverflowError):
        correlate(x, kernel, **options)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_flat_stays_flat_and_whole_stays_whole(case, dtype):
    rng, kernel, method = case
    x = plateaus(rng, (70, 170), dtype)
    low, high = window_extremes(x, kernel.shape)
    y = correlate(x, kernel.astype(dtype), "same", method, boundary="symm")
    assert_flat_stays_flat(y, low == high, low, round(kernel.sum()))
    whole = np.sign(kernel) * 3 / 8
    x = rng.integers(2**24 // (3 * kernel.size), size=(30, 170)).astype(dtype)
    exact = scipy.ndimage.correlate(x, whole, float, "constant")
    np.testing.assert_array_equal(correlate(x, whole.astype(dtype), "same", method), exact)


@pytest.mark.parametrize("name", [name for name in KERNELS if name.startswith(("odd", "slope"))])
def test_an_offset_costs_nothing(runs, name):
    rng = np.random.default_rng(3)
    x, kernel = offset_data(rng, (60, 170)), KERNELS[name](rng)
    exact, bound = offset_bound(x, kernel)
    for method in "direct", "separable" if name.startswith("slope") else "auto":
        assert (abs(ndimage.correlate(x, kernel, method=method) - exact) <= bound).all()
    assert runs


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_sum_of_two_samples_may_overflow(case, dtype):
    rng, kernel, method = case
    x = np.finfo(dtype).max * rng.uniform(0.6, 0.9, (40, 90))
    x[:, 60:] *= -1
    x[20:, :30], kernel = x[0, 0], kernel.astype(dtype)
    x[30, 15] *= 0.99  # which the probes for flat windows pass over
    y = correlate(x := x.astype(dtype), kernel, "same", method)
    assert_correlation(y / 1024, x / 1024, kernel, "same")


def test_inf_and_nan_give_what_the_plain_sum_does(case):
    rng, kernel, method = case
    x = rng.standard_normal((50, 90))
    x[9, 9], x[9, 11], x[30, 30:33], x[9, 60], x[40, 70] = np.inf, -np.inf, np.inf, np.nan, -np.inf
    corners = np.ix_([0, -1], [0, -1])
    for corner in 0, np.inf:
        if method == "direct":
            kernel[corners] = np.copysign(corner, kernel[corners])
        windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape)
        with np.errstate(invalid="ignore"):
            exact = (windows * kernel).sum((2, 3))
        np.testing.assert_allclose(correlate(x, kernel, "valid", method), exact, atol=1e-12)


@pytest.mark.edges
@pytest.mark.parametrize("mirror", [np.s_[:], ACROSS, TURNED])
def test_zero_weights_take_no_part_in_ndimage(runs, mirror):
    rng = np.random.default_rng(4)
    x, weights = rng.random((40, 150), "f4"), rng.random((9, 7)) * (rng.random((9, 7)) < 0.4)
    x[20, 70], x[3, 3], kernel = np.nan, np.inf, weights + weights[mirror]
    y = ndimage.correlate(x, kernel, method="direct")
    np.testing.assert_allclose(y, scipy.ndimage.correlate(x, kernel), 1e-5)
    assert runs


@pytest.mark.edges
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_derivative_in_ndimage_goes_before_its_blur(runs, order):
    x = np.float32(101325 + np.random.default_rng(5).standard_normal((37, 150)) / 8)
    for radius in 1, 2:
        y = ndimage.gaussian_filter(x, 1, order, radius=radius)
        exact = scipy.ndimage.gaussian_filter(x - x[0, 0], 1, order, float, radius=radius)
        np.testing.assert_allclose(y, exact, atol=1e-6)
    assert runs


def test_a_kernel_that_changes_in_place_loses_its_symmetry(case):
    rng, kernel, _ = case
    x = rng.random((200, 300))
    first, kept = correlate(x, kernel, "same"), kernel.copy()
    correlate(x, kernel, "same", case[2])
    kernel[1, 0] += 0.5
    np.testing.assert_array_equal(correlate(x, kept, "same"), first)
    exact = scipy.ndimage.correlate(x, kernel, mode="constant")
    np.testing.assert_allclose(correlate(x, kernel, "same"), exact, atol=1e-12)
