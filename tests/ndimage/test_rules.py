"""Where the result rules and SciPy part ways."""

import numpy as np
import pytest
import scipy.ndimage

from fastconv import ndimage

NAN = np.nan
PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30)).astype(np.uint8)


def test_a_nan_leaves_the_mean_with_its_window():
    y = ndimage.uniform_filter1d([3, 3, NAN, 3, 3, 3, 3], 3, mode="nearest")
    np.testing.assert_allclose(y, [3, NAN, NAN, NAN, 3, 3, 3])


@pytest.mark.parametrize("size", [3, 40, 101, 360])
def test_a_huge_sample_harms_no_distant_mean(size):
    x = np.ones((3, 1000))
    x[:, 400], x[1, 800] = 1e300, NAN
    expected = scipy.ndimage.correlate1d(x, np.full(size, 1 / size))
    np.testing.assert_allclose(ndimage.uniform_filter1d(x, size), expected, rtol=1e-13)


def test_integers_are_rounded():
    assert ndimage.correlate(np.ones(4, np.uint8), np.full(6, 1 / 6)).tolist() == [1] * 4


@pytest.mark.parametrize("method", ["auto", "direct"])
@pytest.mark.parametrize(
    "name", ["gaussian_filter", "uniform_filter", "gaussian_gradient_magnitude"]
)
def test_several_passes_are_rounded_once(name, method):
    y = getattr(ndimage, name)(PIXELS, 3, method=method)
    assert y.dtype == np.uint8
    assert np.abs(y - getattr(scipy.ndimage, name)(PIXELS, 3, output=float)).max() < 0.501


@pytest.mark.parametrize(
    ("name", "arguments"), [("sobel", ()), ("laplace", ()), ("gaussian_laplace", (1,))]
)
def test_integers_raise_or_saturate_and_never_wrap(name, arguments):
    x, function = PIXELS.copy(), getattr(ndimage, name)
    with pytest.raises(OverflowError, match="output=, or clip=True"):
        function(x, *arguments, output=x)
    assert (x == PIXELS).all()
    exact = getattr(scipy.ndimage, name)(x, *arguments, output=float)
    assert np.abs(function(x, *arguments, clip=True) - exact.clip(0, 255)).max() < 0.501


@pytest.mark.parametrize(("dtype", "size"), [(np.uint16, 499), (np.int64, 3)])
def test_the_mean_of_saturated_samples_does_not_overflow(dtype, size):
    x = np.full(1200, np.iinfo(dtype).max, dtype)
    for y in ndimage.uniform_filter(x, size), ndimage.gaussian_filter(x, size / 8):
        np.testing.assert_allclose(y, x, rtol=1e-4)


def test_a_mean_still_overflows_where_cval_does_not_fit():
    with pytest.raises(OverflowError):
        ndimage.uniform_filter(PIXELS, 3, mode="constant", cval=1000)


@pytest.mark.parametrize("method", ["auto", "direct", "separable"])
@pytest.mark.parametrize("name", ["sobel", "prewitt", "laplace"])
def test_whole_weights_are_exact_beyond_float64(name, method):
    small = PIXELS.astype(np.int64)
    y = getattr(ndimage, name)(small + 2**59, method=method)
    assert y.tolist() == getattr(scipy.ndimage, name)(small).tolist()


def test_a_fractional_cval_with_integers():
    x = PIXELS.astype(np.int64)
    y = ndimage.sobel(x, mode="constant", cval=0.25)
    assert np.abs(y - scipy.ndimage.sobel(x, output=float, mode="constant", cval=0.25)).max() <= 0.5
    with pytest.raises(ValueError, match=r"cval.*output="):
        ndimage.correlate1d(x, [1, 1], mode="constant", cval=0.25)
    assert ndimage.correlate1d([1, 2], [1, 1], cval=0.25).tolist() == [2, 3]


def test_a_kernel_far_larger_than_the_input():
    assert ndimage.correlate([1.0, 10], np.ones(17)).tolist() == [89, 98]


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap"])
def test_a_blur_far_wider_than_the_input_reaches_only_its_own_windows(mode):
    x = np.array([NAN, 1, 2, 3])
    for origin in -50, 49:
        y = ndimage.uniform_filter1d(x, 100, mode=mode, cval=7, origin=origin)
        expected = scipy.ndimage.correlate1d(x, [0.01] * 100, mode=mode, cval=7, origin=origin)
        np.testing.assert_allclose(y, expected)


def test_even_weights_are_centred_as_in_scipy():
    assert ndimage.convolve([[1.0, 2, 3, 4]], [[1, 10]], mode="constant").tolist() == [
        [12, 23, 34, 40]
    ]


def test_small_weights_count():
    np.testing.assert_allclose(ndimage.correlate([1.0, 2], [1e-17, 2e-17]), [3e-17, 5e-17])
    np.testing.assert_allclose(ndimage.correlate1d([1.0, 2], [1e-17, 0, 2e-17]), [5e-17, 5e-17])


def test_zero_weights_take_no_part_only_where_scipy_skips_them():
    x = np.ones((5, 5))
    x[2, 2] = NAN
    plus = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
    calls = [("correlate", plus), ("convolve", plus), ("correlate1d", plus[0]), ("laplace",)]
    for name, *arguments in [*calls, ("sobel",), ("correlate", np.outer(plus[0], plus[1]))]:
        np.testing.assert_array_equal(
            getattr(ndimage, name)(x, *arguments), getattr(scipy.ndimage, name)(x, *arguments)
        )


def test_weights_changed_in_place_are_seen():
    x, weights = np.array([1, NAN, 3]), np.ones(2)
    assert np.isnan(ndimage.correlate(x, weights)).sum() == 2
    weights[0] = 0
    np.testing.assert_array_equal(ndimage.correlate(x, weights), x)


def test_big_endian_and_half_precision_input():
    x = np.arange(12).reshape(3, 4)
    expected = scipy.ndimage.gaussian_laplace(x, 1, output=float)
    for dtype, native in (">f4", np.float32), (np.float16, np.float16):
        y = ndimage.gaussian_laplace(x.astype(dtype), 1)
        assert y.dtype == native
        np.testing.assert_allclose(y, expected, atol=3e-3)


def test_bad_input_names_its_argument():
    with pytest.raises(TypeError, match="input has masked samples"):
        ndimage.laplace(np.ma.masked_equal([1.0, 2], 1))
    with pytest.raises(TypeError, match="weights has dtype"):
        ndimage.correlate([1.0], ["a"])
    with pytest.raises(TypeError, match="output must be"):
        ndimage.laplace([1.0], output=[0.0])
    with pytest.raises(ValueError, match="method is 'fast'"):
        ndimage.gaussian_filter(PIXELS, 1, method="fast")
    with pytest.raises(ValueError, match="reduce size, sigma or radius"):
        ndimage.gaussian_filter([1.0], 1e12)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "phrase"),
    [
        ("gaussian_filter", [np.inf], ValueError, "sigma and truncate must be finite"),
        ("gaussian_filter", ["2"], TypeError, "sigma must be a real number"),
        ("gaussian_filter1d", [[2]], TypeError, "sigma must be a real number"),
        ("uniform_filter", [None], TypeError, "size must be a real number"),
        ("sobel", [None], TypeError, "axis must be an integer"),
        ("convolve", [np.ones((1, 1, 1)), "same"], TypeError, "mode= names the boundary"),
        ("convolve", [np.ones((3, 3))], RuntimeError, r"pass axes=\(0, 1\)"),
    ],
)
def test_a_newcomers_slips_are_named(function, arguments, error, phrase):
    with pytest.raises(error, match=phrase):
        getattr(ndimage, function)(np.ones((4, 4, 3)), *arguments)


def test_a_kernel_of_zeros_takes_no_part_however_large():
    x = np.full((300, 300), np.nan)
    for shape in (15, 15), (1, 99):
        assert not ndimage.correlate(x, np.zeros(shape)).any()


@pytest.mark.edges
@pytest.mark.parametrize("shape", [(3, 3), (5, 5), (8, 10), (9, 1), (2, 7, 4)])
def test_a_few_zero_weights_hide_what_lies_under_them(shape):
    rng = np.random.default_rng(0)
    clean, weights = rng.random((2, 70, 260)[-len(shape) :], np.float32), rng.random(shape)
    weights.flat[2] = 0
    x = clean.copy()
    x[..., 30, 100], x[..., 50, 3] = np.nan, np.inf
    y, reached = (
        ndimage.correlate(a, weights, method="direct") for a in (x, 1.0 * ~np.isfinite(x))
    )
    np.testing.assert_array_equal(np.isfinite(y), reached == 0)
    unharmed = ndimage.correlate(clean, weights, method="direct")
    np.testing.assert_array_equal(y[reached == 0], unharmed[reached == 0])
