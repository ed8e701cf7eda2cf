"""The FFT's guard on data that defeats a plain FFT. tests/test_methods.py covers the geometries."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import fastconv
from fastconv.cpu.fft import rounds
from fastconv.cpu.fft.rounds import CRUDE, FLOOR, GHOST
from tests.checks import assert_correlation, assert_within_bound, random_array

SHAPE, TAPS = (150, 190), 25


def gaussian():
    line = np.exp(-0.5 * np.linspace(-4, 4, TAPS) ** 2)
    return np.outer(line, line)


def disk():
    return 1.0 * (gaussian() > 1e-3)


def stars(rng, sky):
    return sky + 1e5 * rng.random(SHAPE) ** 4 * (rng.random(SHAPE) < 5e-4)


def holed(rng, value, share):
    return np.where(rng.random(SHAPE) < share, value, 1 + rng.random(SHAPE))


IMAGES = {
    "noise": lambda rng: rng.standard_normal(SHAPE),
    "flat": lambda rng: np.full(SHAPE, 0.1),
    "black": lambda rng: rng.random(SHAPE) * (np.hypot(*np.indices(SHAPE)) < 90),
    "stars": lambda rng: stars(rng, rng.standard_normal(SHAPE)),
    "stars on black": lambda rng: stars(rng, 0),
    "decay": lambda rng: rng.random(SHAPE) * np.logspace(0, -25, SHAPE[1]),
    "nan": lambda rng: holed(rng, np.nan, 3e-4),
    "inf": lambda rng: holed(rng, -np.inf, 3e-4),
    "spike": lambda rng: holed(rng, 1e30, 1e-4),
}
KERNELS = {
    "noise": lambda rng: rng.standard_normal((TAPS, TAPS)),
    "gaussian": lambda rng: gaussian(),
    "zero-sum": lambda rng: gaussian() - gaussian().mean(),
    "disk": lambda rng: disk(),
}


def check(x, kernel, mode="full"):
    """The direct method in float64 is the yardstick: on these sizes it loses a few eps."""
    result = fastconv.correlate(x, kernel, mode, "fft")
    wide = np.result_type(result, float)
    exact, sums = (
        fastconv.correlate(f(x.astype(wide)), f(kernel.astype(wide)), mode, "direct")
        for f in (np.array, abs)
    )
    assert_within_bound(result, exact, sums)
    return result


@pytest.fixture
def eager(monkeypatch):
    """Direct sums look so dear that even small problems go through every round."""
    monkeypatch.setattr(fastconv.cpu.fft.direct, "cost", lambda problem: 0.04)
    fastconv.correlation.find_route.cache_clear()
    yield
    fastconv.correlation.find_route.cache_clear()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("image", IMAGES)
def test_hard_data_keeps_the_bound(image, kernel, dtype, eager):
    rng = np.random.default_rng(0)
    x, k = IMAGES[image](rng).astype(dtype), KERNELS[kernel](rng).astype(dtype)
    result = check(x, k)
    np.testing.assert_array_equal(fastconv.correlate(x, k, "full", "fft", workers=1), result)
    check(x.ravel(), k.ravel(), "same")
    check(x.reshape(15, 38, 50), k.reshape(5, 5, 25), "same")


def turned(rng, values, dtype):
    """The same magnitudes at random angles, if the dtype has any."""
    if np.dtype(dtype).kind == "c":
        values = values * np.exp(2j * np.pi * rng.random(values.shape))
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("image", IMAGES)
def test_hard_complex_data_keeps_the_bound(image, kernel, dtype, eager):
    rng = np.random.default_rng(0)
    real = IMAGES[image](rng)
    x, k = turned(rng, real, dtype), turned(rng, KERNELS[kernel](rng), dtype)
    result = check(x, k)
    np.testing.assert_array_equal(fastconv.correlate(x, k, "full", "fft", workers=1), result)
    check(x.ravel(), k.ravel(), "same")
    x.real, x.imag = 0, real
    check(x, k.real.astype(dtype), "same")


@pytest.mark.edges
@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize(
    ("shape", "kernel_shape", "options"),
    [
        ((701,), (130,), {"fillvalue": 2}),
        ((45, 67), (9, 14), {}),
        ((45, 67), (9, 5), {"stride": (2, 1), "dilation": (1, 3)}),
        ((2, 3, 211), (1, 3, 40), {"axes": 2}),
        ((40, 37, 2), (11, 8, 2), {"axes": (0, 1), "boundary": "symm"}),
        ((12, 13, 21), (4, 5, 6), {}),
    ],
)
def test_the_guard_at_the_edges_of_small_tiles(shape, kernel_shape, options, dtype, eager):
    rng = np.random.default_rng(7)
    x, kernel = (random_array(rng, size, dtype) for size in (shape, kernel_shape))
    x.ravel()[x.size // 3 : -x.size // 4] = 0
    x.ravel()[-1] = np.nan
    result = fastconv.correlate(x, kernel, "full", "fft", **options)
    assert_correlation(result, x, kernel, "full", **options)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("image", ["noise", "flat", "black", "nan"])
def test_ordinary_data_needs_no_direct_round(image, dtype, eager, monkeypatch):
    for name in ("_direct", "_partly_direct"):
        monkeypatch.setattr(rounds.Rounds, name, None)
    rng = np.random.default_rng(1)
    for kernel in ("noise", "zero-sum"):
        x, k = IMAGES[image](rng), KERNELS[kernel](rng)
        check(turned(rng, x, dtype), turned(rng, k, dtype), "same")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_corners_of_an_autocorrelation_keep_the_bound(dtype):
    x = np.random.default_rng(5).random((190, 200)).astype(dtype)
    exact = scipy.signal.fftconvolve(*(a.astype(np.longdouble) for a in (x, x[::-1, ::-1])))
    assert_within_bound(fastconv.correlate(x, x, "full", "fft"), exact, exact)


@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_only_the_boxes_around_a_spike_go_direct(dtype, monkeypatch):
    monkeypatch.setattr(rounds.Rounds, "_direct", None)
    x = np.ones((900, 1100), dtype)
    x[500, 600] = 1e30
    check(x, gaussian().astype(dtype), "same")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "powers", [(0.9, -0.9), (-0.9, 0.9), (0.5, 0.3), (-0.5, -0.3), (-1.02, 0.5)]
)
def test_huge_and_tiny_magnitudes(powers, dtype):
    rng = np.random.default_rng(2)
    scales = [float(np.finfo(dtype).max) ** power for power in powers]
    x, k = IMAGES["black"](rng) * scales[0], KERNELS["noise"](rng) * scales[1]
    check(x.astype(dtype), k.astype(dtype), "same")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_tap_reaches_every_output(value):
    kernel = gaussian()
    kernel[3, 4] = value
    assert not np.isfinite(fastconv.correlate(np.ones(SHAPE), kernel, "same", "fft")).any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_skipped_zeros_do_not_meet_nan(dtype, eager):
    x = IMAGES["nan"](np.random.default_rng(3)).astype(dtype)
    exact = scipy.ndimage.correlate(x.astype(float), disk())
    assert_within_bound(fastconv.ndimage.correlate(x, disk(), method="fft"), exact, exact)


@pytest.mark.parametrize("bits", [1, 8, 18, 21, 26])
def test_integers_are_exact(bits, eager):
    rng = np.random.default_rng(bits)
    x, k = (rng.integers(0, 2**bits, size) for size in (3000, 500))
    np.testing.assert_array_equal(fastconv.convolve(x, k, method="fft"), np.convolve(x, k))
    sparse = rng.random(3000) < 1e-3
    found = fastconv.convolve(sparse, k > 0, method="fft")
    np.testing.assert_array_equal(found, np.convolve(sparse, k > 0))


@pytest.mark.parametrize("taps", [60, 500])
@pytest.mark.parametrize("bits", [1, 7, 21])
def test_integers_are_exact_in_a_float_result(bits, taps, eager):
    """Small sums are added in int16 or float32 by the direct loop, which a transform cannot do."""
    rng = np.random.default_rng(bits)
    x, k = (
        rng.integers(0, 2**bits, size, np.min_scalar_type(2**bits - 1)) for size in (3000, taps)
    )
    x[1000:2000] = 0
    exact = np.convolve(x.astype(np.int64), k)
    np.testing.assert_array_equal(fastconv.convolve(x, k, method="fft", dtype=float), exact)
    np.testing.assert_array_equal(fastconv.fftconvolve(x, k), exact)


def test_integers_past_64_bits_keep_the_bound_in_a_float_result():
    x, k = (np.random.default_rng(6).integers(0, 2**40, size) for size in (3000, 500))
    exact = np.convolve(x.astype(np.longdouble), k)
    assert_within_bound(fastconv.convolve(x, k, method="fft", dtype=float), exact, exact)


def test_zeros_with_tiny_numbers_give_zeros():
    """At this size the first round is the precise one, whose scale would overflow."""
    zeros, tiny = np.zeros((190, 200)), np.full((190, 200), 1e-306)
    assert not fastconv.correlate(zeros, tiny, "full", "fft").any()


def adversaries(rng, shape, taps):
    """Pairs whose rounding errors line up: tones, and patterns that match a shifted kernel."""
    for _ in range(30):
        rates = rng.integers(0, 33, len(shape)) / rng.choice([64, 60, 61.7])
        tone = np.cos(2 * np.pi * np.tensordot(rates, np.indices(shape), 1) + rng.random())
        window, pattern, x = tuple(map(slice, taps)), rng.choice([-1.0, 1.0], taps), np.zeros(shape)
        yield tone, tone[window]
        yield tone, np.ones(taps)
        yield tone, pattern
        x[window] = pattern * tone[window]
        yield x, pattern
        yield x, x[window]
        yield np.full(shape, rng.random()), np.full(taps, rng.random())


@pytest.mark.parametrize(
    ("shape", "taps"), [((4096,), (2049,)), ((128, 120), (65, 61)), ((216, 200), (109, 101))]
)
def test_the_error_estimate_has_a_margin(shape, taps, monkeypatch):
    """Each pair fills about one tile, and with an endless allowance the guard repairs nothing."""
    monkeypatch.setattr(rounds, "ALLOWED", 1e30)
    fastconv.correlation.find_route.cache_clear()
    worst = 0.0
    for x, k in adversaries(np.random.default_rng(4), shape, taps):
        x, k = x.astype(np.float32), k.astype(np.float32)
        exact = scipy.signal.correlate(x.astype(float), k.astype(float), "full")
        valid = tuple(slice(t - 1, size) for t, size in zip(taps, shape, strict=True))
        error = abs(fastconv.correlate(x, k, "valid", "fft") - exact[valid]).max()
        norms, gain = (
            np.linalg.norm(x) * np.linalg.norm(k),
            abs(np.fft.fftn(k, shape, range(k.ndim))).max(),
        )
        estimate = min(
            CRUDE * norms, GHOST * norms + FLOOR * max(abs(exact).max(), abs(x).max() * gain)
        )
        worst = max(worst, error / (np.finfo(np.float32).eps * estimate))
    fastconv.correlation.find_route.cache_clear()
    assert 0 < worst < 0.4
