"""A plan serves a class of shapes: every member gets the right values, whatever came before."""

import tracemalloc

import numpy as np
import pytest
import scipy.ndimage

import fastconv
from fastconv import ndimage
from fastconv.core import caching
from fastconv.cpu.runtime.job import Job
from tests.checks import assert_correlation, random_array

VIEWS = [
    lambda x: x,
    np.asfortranarray,
    lambda x: np.pad(x, 3)[(slice(3, -3),) * x.ndim],
    lambda x: np.flip(np.flip(x).copy()),
    lambda x: np.repeat(x, 2, -1)[..., ::2],
]


def random_shape(rng, ndim):
    longest = {1: 9000, 2: 300, 3: 70}[ndim]
    return tuple(int(np.exp(rng.uniform(1, np.log(longest)))) for _ in range(ndim))


@pytest.mark.edges
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "c8"])
@pytest.mark.parametrize("method", ["auto", "im2col", "toeplitz", "fft"])
def test_any_member_of_a_class_is_right(dtype, method):
    rng = np.random.default_rng(0)
    for _ in range(60 if method in ("auto", "fft") else 12):
        ndim = int(rng.integers(1, 4))
        shape = random_shape(rng, ndim)
        axes = sorted(rng.choice(ndim, min(ndim, rng.integers(1, 4)), replace=False).tolist())
        x = VIEWS[rng.integers(len(VIEWS))](random_array(rng, shape, dtype))
        taps = [min(shape[a], int(rng.integers(1, 10))) for a in axes]
        kernel = random_array(rng, taps, dtype if rng.random() < 0.3 else "f4")
        mode = ["full", "same", "valid"][rng.integers(3)]
        options = {
            "axes": axes,
            "boundary": ["fill", "wrap", "symm", "mirror"][rng.integers(4)],
            "fillvalue": int(rng.integers(2)),
            "stride": int(rng.choice([1, 1, 1, 2, 3])),
        }
        options["dtype"] = np.result_type(x, kernel, "f4")
        y = fastconv.correlate(x, kernel, mode, method, **options)
        out = VIEWS[rng.integers(len(VIEWS))](np.zeros_like(y))
        fastconv.correlate(x, kernel, mode, method, out=out, **options)
        del options["dtype"]
        assert_correlation(y, x, kernel, mode, **options)
        assert_correlation(out, x, kernel, mode, **options)


@pytest.mark.edges
@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("gaussian_filter", 1.5),
        ("uniform_filter", 5),
        ("uniform_filter", 23),
        ("laplace", None),
        ("gaussian_filter", 9.3),
        ("gaussian_laplace", 1.2),
    ],
)
def test_ndimage_on_any_member_of_a_class(dtype, name, argument):
    rng, arguments = np.random.default_rng(1), [argument] * bool(argument)
    for number in range(30):
        shape = list(random_shape(rng, 2))
        shape.insert(place := number % 3, int(rng.choice([1, 3, 20, 70])))
        axes = [axis for axis in range(3) if axis != place]
        x = VIEWS[number % len(VIEWS)](rng.uniform(0, 200, shape).astype(dtype))
        x[:, :9] = 7
        options = {"axes": axes, "output": "f4" if "laplace" in name else None}
        y = getattr(ndimage, name)(x, *arguments, **options)
        exact = getattr(scipy.ndimage, name)(x.astype(float), *arguments, axes=axes)
        np.testing.assert_allclose(y, exact, atol=0.501 if y.dtype == "u1" else 2e-3)


def test_new_shapes_of_a_class_build_no_job(monkeypatch):
    rng, kernel = np.random.default_rng(2), np.arange(25, dtype="f4").reshape(5, 5)

    def filter_some():
        x = rng.random(rng.integers(24, 97, 2), np.float32)
        fastconv.correlate2d(x, kernel, "same")
        ndimage.gaussian_filter(x, rng.uniform(1.4, 1.6))
        ndimage.gaussian_filter(x, tuple(rng.uniform(1.4, 1.6, 2)), (0, 1))
        ndimage.gaussian_filter1d(x, rng.uniform(1.4, 1.6))
        ndimage.gaussian_gradient_magnitude(x, rng.uniform(1.4, 1.6))
        ndimage.gaussian_laplace(x[:64, :64], 1.5)
        fastconv.convolve(x.ravel()[:4000], kernel.ravel())
        fastconv.fftconvolve(rng.random(rng.integers(15_000, 18_000)), np.arange(2000.0))
        ndimage.gaussian_filter(rng.random(rng.integers(33, 40, 3)), 1)

    for _ in range(40):  # meets each of their few classes and layouts
        filter_some()
    built, build = [], Job.__init__
    monkeypatch.setattr(Job, "__init__", lambda *given: built.append(1) or build(*given))
    for _ in range(20):
        filter_some()
    assert not built


def test_bits_do_not_depend_on_earlier_shapes():
    rng = np.random.default_rng(3)
    images = [rng.random(rng.integers(24, 300, 2), np.float32) for _ in range(8)]
    forwards = [ndimage.uniform_filter(x, 15) for x in images]
    caching.clear()
    for x, y in reversed(list(zip(images, forwards, strict=True))):
        np.testing.assert_array_equal(ndimage.uniform_filter(x, 15), y)


def test_a_refusal_names_the_callers_own_shape():
    with pytest.raises(ValueError, match=r"\(100, 50\)"):
        fastconv.correlate(np.ones((100, 50)), np.ones((128, 3)), axes=1)


@pytest.mark.parametrize("shape", [(40, 50), (3, 50), (1, 50), (300,), (20, 21, 22)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gaussian_filter", {}),
        ("gaussian_filter", {"order": 1}),
        ("gaussian_filter1d", {"axis": 0, "order": 1}),
        ("gaussian_filter1d", {"order": 2}),
        ("gaussian_gradient_magnitude", {"axes": -1}),
        ("gaussian_gradient_magnitude", {}),
    ],
)
def test_a_sigma_gets_its_own_weights_from_a_shared_design(shape, name, options):
    x = np.random.default_rng(4).random(shape)
    uneven = [] if "1d" in name else [s[: x.ndim] for s in ((1.4, 1.6, 0), (0, 2.1, 0.1))]
    for sigma in 0.1, 0.13, 1.4, 1.45, 1.6, 9.9, 10.1, *uneven:
        y = getattr(ndimage, name)(x, sigma, **options)
        expected = getattr(scipy.ndimage, name)(x, sigma, **options)
        np.testing.assert_allclose(y, expected, 1e-13, 1e-14)


def test_a_few_lags_of_a_long_kernel_get_a_plan_of_their_own():
    x = np.random.default_rng(5).random(100_000)
    fastconv.correlate(x, x, "valid")
    tracemalloc.start()
    result = fastconv.correlate(x, x, "valid")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes  # the class's FFT would hold several spectra
    np.testing.assert_allclose(result, x @ x)
