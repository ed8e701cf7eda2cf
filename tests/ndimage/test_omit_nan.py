"""`nan="omit"` beside its recipe in SciPy: filter the values and the presence, and divide."""

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
from astropy.nddata import CCDData
from astropy.utils.masked import Masked

from fastconv import ndimage

WEIGHTS = np.array([[1.0, 0, 2, 1], [3, 5, 0, 2]])
CALLS = {
    "correlate": ("correlate", WEIGHTS, {"origin": (0, 1)}),
    "convolve": ("convolve", WEIGHTS, {}),
    "both signs": ("correlate", WEIGHTS * [1, 9, -0.1, 1], {}),
    "correlate1d": ("correlate1d", [1, 2, 5], {"axis": 0}),
    "convolve1d": ("convolve1d", [1, 2, 5, 3], {}),
    "gaussian": ("gaussian_filter", 1.0, {}),
    "two passes": ("gaussian_filter", (1, 10), {}),
    "folded": ("gaussian_filter", 60, {}),
    "no pass": ("gaussian_filter", 0, {}),
    "gaussian1d": ("gaussian_filter1d", 0.7, {}),
    "box": ("uniform_filter", (4, 7), {"origin": (1, -2)}),
    "box1d": ("uniform_filter1d", 5, {"axis": 0}),
}


def with_gaps(x):
    x = np.where(np.random.default_rng(1).random(x.shape) < 0.2, np.nan, x)
    x[5:17, 10:24] = np.nan
    return x


X = with_gaps(np.random.default_rng(0).uniform(1, 2, (30, 90)))


def recipe(name, x, argument, cval=0, **options):
    def function(x, cval):
        return getattr(scipy.ndimage, name)(x, argument, cval=cval, **options)

    share = function(1.0 * ~np.isnan(x), 1) / function(np.ones(x.shape), 1)
    return function(np.nan_to_num(x), cval) / np.where(abs(share) < 1e-13, np.nan, share)


@pytest.mark.parametrize("case", CALLS)
@pytest.mark.parametrize("mode", ["reflect", "constant", "wrap"])
def test_each_filter(case, mode, request):
    name, argument, options = CALLS[case]
    function, options = getattr(ndimage, name), options | {"mode": mode, "cval": 3}
    expected = recipe(name, X, argument, **options)
    if mode == "wrap":
        request.getfixturevalue("thin_slabs")
    for x in X, np.ma.masked_invalid(X), da.from_array(X, (11, 40)):
        y = function(x, argument, nan="omit", **options)
        np.testing.assert_allclose(y, expected, rtol=1e-10)
    in_place = X.astype(np.float32)
    assert function(in_place, argument, output=in_place, nan="omit", **options) is in_place
    np.testing.assert_allclose(in_place, expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "direct"])
@pytest.mark.parametrize("sigma", [(1, 1, 0), (1, 2, 3), (0, 10, 1)])
def test_flat_stays_flat_in_one_pass_or_several(method, sigma):
    levels = np.float32([0.1, 101325.3]).repeat(60)[:, np.newaxis]
    whole = np.broadcast_to(levels, (24, 120, 20))
    x = with_gaps(whole)
    y = ndimage.gaussian_filter(x, sigma, nan="omit", method=method)
    np.testing.assert_allclose(y, recipe("gaussian_filter", x.astype(float), sigma), rtol=1e-5)
    for far in np.s_[:, :20], np.s_[:, 100:]:
        assert ((y == whole) | np.isnan(y))[far].all()


def test_complex_samples_are_absent_with_either_part():
    x = X * (1 + 2j)
    x.real = np.nan_to_num(x.real)
    expected = recipe("gaussian_filter", X, 1.5) * (1 + 2j)
    np.testing.assert_allclose(ndimage.gaussian_filter(x, 1.5, nan="omit"), expected)


@pytest.mark.parametrize("container", [np.ma.array, Masked, CCDData])
def test_masked_integers_keep_their_dtype(container):
    pixels, mask = np.uint16([10, 60000, 13, 20]), np.array([False, True, False, False])
    x = container(pixels, mask=mask, **{"unit": "adu"} if container is CCDData else {})
    y = ndimage.uniform_filter(x, 3, nan="omit")
    assert (type(y), y.dtype, y.tolist()) == (np.ndarray, np.uint16, [10, 12, 16, 18])
    with pytest.raises(OverflowError, match=r"NaN.*output="):
        ndimage.uniform_filter(x, 1, nan="omit")
    assert ndimage.uniform_filter(pixels, 1, nan="omit").tolist() == pixels.tolist()


def test_without_gaps_it_is_the_plain_filter():
    x = np.nan_to_num(X).astype(np.float32)
    for sigma in 1, 10:
        y = ndimage.gaussian_filter(x, sigma, nan="omit")
        np.testing.assert_array_equal(y, ndimage.gaussian_filter(x, sigma))


def test_what_cannot_omit_is_refused():
    with pytest.raises(ValueError, match="order=0"):
        ndimage.gaussian_filter(X, 1, (0, 2), nan="omit")
    with pytest.raises(ValueError, match="order=0"):
        ndimage.gaussian_filter1d(X, 1, order=1, nan="omit")
    with pytest.raises(ValueError, match="zero"):
        ndimage.correlate1d(np.ones(9), [1, -2, 1], nan="omit")
    with pytest.raises(ValueError, match="'propagate' or 'omit'"):
        ndimage.uniform_filter(X, nan="skip")
