"""Everywhere that SciPy is right, `fastconv.ndimage` is SciPy."""

import inspect
import re

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

from fastconv import ndimage
from tests.checks import CPU_METHODS

MODES = st.sampled_from(
    ["reflect", "constant", "constant", "nearest", "mirror", "wrap", "grid-mirror"]
)


@st.composite
def calls(draw, name):
    """An input and the keywords of a valid call."""
    shape = draw(st.lists(st.integers(3, 9), min_size=1, max_size=4))
    ndim, parameters = len(shape), inspect.signature(getattr(ndimage, name)).parameters
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    options, count = {"cval": draw(st.sampled_from([0, 2.5]))}, ndim
    if "axis" in parameters:
        options["axis"] = draw(st.integers(-ndim, ndim - 1))
    elif draw(st.booleans()):
        count = draw(st.integers(1, ndim))
        options["axes"] = [axis - ndim for axis in draw(st.permutations(range(ndim)))[:count]]

    def each(values, count=count):
        if name.endswith("1d"):
            return draw(values)
        return draw(values | st.lists(values, min_size=count, max_size=count))

    options["mode"] = draw(MODES) if "weights" in parameters else each(MODES)
    if "weights" in parameters:
        taps = rng.integers(3, 6, 1 if name.endswith("1d") else count)
        options["weights"] = rng.standard_normal(taps) * (rng.random(taps) < 0.9)
    if "origin" in parameters:
        options["origin"] = each(st.integers(-1, 1))
    if "size" in parameters:
        options["size"] = each(st.sampled_from([3, 4, 7, 40]))
    if "sigma" in parameters:
        sigmas = st.sampled_from([0.3, 1, 1.7, 9] + [0] * (not name.endswith("1d")))
        options["sigma"] = each(sigmas, ndim if "gradient" in name else count)
        options |= draw(st.sampled_from([{}, {"truncate": 2.2}, {"radius": 2}, {"radius": 0}]))
    if "order" in parameters:
        options["order"] = each(st.integers(0, 3))
    return rng.standard_normal(shape), options


def assert_like_scipy(name, x, options, **extras):
    result = getattr(ndimage, name)(x, **options, **extras)
    expected = getattr(scipy.ndimage, name)(x, **options)
    assert result.dtype == expected.dtype
    tolerance = 1000 * np.finfo(result.dtype).eps * max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", ndimage.__all__)
@settings(max_examples=40)
@given(data=st.data())
def test_values(name, data):
    assert_like_scipy(name, *data.draw(calls(name)))


def plain_options(name):
    parameters = inspect.signature(getattr(ndimage, name)).parameters
    weights = [1.0, 2, 4, -3] if name.endswith("1d") else np.outer([1.0, 2], [1, 3, -4])
    options = {"weights": weights, "sigma": 1.2, "size": 4}
    return {key: value for key, value in options.items() if key in parameters}


@pytest.mark.parametrize("name", ndimage.__all__)
class TestEachFunction:
    x = np.random.default_rng(0).standard_normal((14, 17))

    def test_signature(self, name):
        ours, theirs = (
            inspect.signature(getattr(module, name)).parameters
            for module in (ndimage, scipy.ndimage)
        )
        for mine, other in zip(ours.values(), theirs.values(), strict=False):
            if other.kind is not other.VAR_KEYWORD:
                assert (mine.name, mine.kind, mine.default) == (
                    other.name,
                    other.kind,
                    other.default,
                )
        assert list(ours)[-4:] == ["method", "accuracy", "clip", "workers"]
        assert len(ours) > len(theirs)

    @pytest.mark.parametrize("method", CPU_METHODS)
    def test_every_method(self, name, method):
        options = plain_options(name) | {"mode": "constant", "cval": 3}
        assert_like_scipy(name, self.x, options, method=method)

    @pytest.mark.parametrize("mode", ["reflect", "grid-wrap", "grid-constant", "mirror"])
    def test_in_slabs(self, name, mode, thin_slabs):
        options = plain_options(name) | {"mode": mode, "cval": 3}
        assert_like_scipy(name, self.x, options, method="direct")

    def test_complex_input(self, name):
        options = plain_options(name) | {"mode": "constant", "cval": 1 - 2j}
        assert_like_scipy(name, self.x + 1j * self.x[::-1], options)

    def test_float32_input(self, name):
        assert_like_scipy(name, self.x.astype(np.float32), plain_options(name))

    def test_empty_input(self, name):
        assert_like_scipy(name, np.empty((0, 4)), plain_options(name))

    def test_output_may_be_the_input(self, name, thin_slabs):
        x, options = self.x.copy(), plain_options(name) | {"mode": "constant", "cval": 1}
        assert getattr(ndimage, name)(x, output=x, **options) is x
        np.testing.assert_allclose(x, getattr(scipy.ndimage, name)(self.x, **options), atol=1e-12)

    @pytest.mark.parametrize("mode", ["mirror", "wrap", "constant"])
    def test_dask_input(self, name, mode):
        da = pytest.importorskip("dask.array")
        x, options = da.from_array(self.x, ((1, 2, 11), 6)), plain_options(name)
        lazy = getattr(ndimage, name)(x, mode=mode, cval=2, **options)
        assert lazy.chunks == x.chunks
        expected = getattr(scipy.ndimage, name)(self.x, mode=mode, cval=2, **options)
        da.utils.assert_eq(lazy, expected, atol=1e-12)


@pytest.mark.parametrize("name", ["gaussian_laplace", "gaussian_gradient_magnitude"])
def test_terms_with_their_own_modes_in_slabs_and_chunks(name, thin_slabs):
    x, options = TestEachFunction.x, {"sigma": 0.6, "mode": ["wrap", "mirror"]}
    assert_like_scipy(name, x, options)
    da = pytest.importorskip("dask.array")
    lazy = getattr(ndimage, name)(da.from_array(x, 5), **options)
    da.utils.assert_eq(lazy, getattr(scipy.ndimage, name)(x, **options), atol=1e-12)


@pytest.mark.parametrize("name", ["correlate", "convolve", "correlate1d", "convolve1d"])
@pytest.mark.parametrize("x", [np.float32([1, 2, 3, 4, 5]), np.arange(5) * (1 + 2j)])
def test_complex_weights(name, x):
    assert_like_scipy(name, x, {"weights": [1j, 2 - 1j], "mode": "constant", "cval": 2})


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("gaussian_filter", 3.0, {"sigma": 1}),
        ("laplace", 3.0, {}),
        ("correlate", 3.0, {"weights": 2.0}),
        ("gaussian_laplace", [1.0, 2], {"sigma": 1, "axes": ()}),
        ("uniform_filter", [1.0, 2], {"size": 0}),
        ("uniform_filter", [1.0, 2, 5], {"size": 2.5}),
        ("gaussian_filter", [[1.0, 2, 5]], {"sigma": np.array([3, 2]), "mode": "mirror"}),
        ("laplace", [[1.0, 2, 5]], {"mode": "mirror"}),
        ("sobel", [[1.0, 2, 5]], {"output": "f4"}),
    ],
)
def test_unusual_calls(name, x, options):
    assert_like_scipy(name, x, options)


X, K = np.ones((4, 5)), np.ones((3, 3))


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda m: m.correlate(X, K[0]), "must match len(axes)"),
        (lambda m: m.correlate(X, K, axes=1), "must match len(axes)"),
        (lambda m: m.correlate(X, K[:0]), "must match len(axes)"),
        (lambda m: m.correlate(X, K, mode=["wrap"] * 2), "A sequence of modes is not supported"),
        (lambda m: m.correlate(X, K, mode="symm"), "boundary mode not supported"),
        (lambda m: m.correlate(X, K, origin=2), "Invalid origin"),
        (lambda m: m.convolve(X, K[:2], origin=(1, 0)), "Invalid origin"),
        (lambda m: m.correlate(X, K, origin=[0]), "sequence argument must have length"),
        (lambda m: m.correlate(X, K, output=np.empty(3)), "output shape not correct"),
        (lambda m: m.correlate(X, K, output="U3"), "output must have numeric dtype"),
        (lambda m: m.correlate(X, K * 1j, output=X.copy()), "output must have complex dtype"),
        (lambda m: m.correlate(X, K * 1j, cval=1j), "Cannot provide a complex-valued cval"),
        (lambda m: m.correlate(X, K, cval=1j), "complex"),
        (lambda m: m.correlate(X, K, output=np.broadcast_to(0.0, X.shape)), "read-only"),
        (lambda m: m.correlate1d(X, []), "no filter weights given"),
        (lambda m: m.convolve1d(X, K), "no filter weights given"),
        (lambda m: m.correlate1d(X, K[0], axis=2), "out of bounds"),
        (lambda m: m.gaussian_filter(X, 1, order=-1), "order must be non-negative"),
        (lambda m: m.gaussian_filter(X, [1, 2, 3]), "sequence argument must have length"),
        (lambda m: m.gaussian_filter(X, 1, radius=1.5), "Radius must be a nonnegative integer"),
        (lambda m: m.gaussian_filter(X, 1, axes=(0, -2)), "axes must be unique"),
        (lambda m: m.gaussian_filter(X, 1, axes=2), "axis"),
        (lambda m: m.gaussian_filter(X, 1, axes=[2]), "out of range"),
        (lambda m: m.gaussian_filter(X, 1, axes=[0.5]), "cannot be interpreted as an integer"),
        (lambda m: m.gaussian_filter(X * 1j, 1, output=float), "output must have complex dtype"),
        (lambda m: m.gaussian_filter1d(X, -1), "Radius must be a nonnegative integer"),
        (lambda m: m.gaussian_filter1d(X, 0), ""),
        (lambda m: m.uniform_filter1d(X, 0), "incorrect filter size"),
        (lambda m: m.uniform_filter(X, 3, origin=2), "invalid origin"),
        (lambda m: m.sobel(X, axis=-3), "out of bounds"),
    ],
)
def test_the_same_errors(call, phrase):
    with pytest.raises(Exception, match=re.escape(phrase) or None) as theirs:
        call(scipy.ndimage)
    with pytest.raises(theirs.type, match=re.escape(phrase) or None):
        call(ndimage)


def test_promoting_the_output_warns_at_every_call():
    for _ in range(2):
        with pytest.warns(UserWarning, match="promoting specified output dtype") as caught:
            assert ndimage.uniform_filter(X * 1j, output=np.float32).dtype == np.complex64
        assert caught[0].filename == __file__
