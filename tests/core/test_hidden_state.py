"""Caches change no answer, whatever holds an option, and stay within their budget."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import fastconv
from fastconv import matrices, ndimage, nn
from fastconv.core import caching

X = np.random.default_rng(0).random((12, 12))
K = X[:3, :3].copy()


class Index:
    """Hashes by identity and changes in place, as a tensor does."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value

    def __iadd__(self, step):
        self.value += step
        return self


class Real:
    __init__, __iadd__ = Index.__init__, Index.__iadd__

    def __float__(self):
        return float(self.value)


class Quantity(np.ndarray):
    """As in astropy, its elements are arrays again, and it has no `tolist`."""

    def __iter__(self):
        return (self[n, ...] for n in range(len(self)))

    def item(self):
        return self

    def tolist(self):
        raise NotImplementedError


WITH_AN_INTEGER = {
    "stride": lambda n: fastconv.correlate(X, K, stride=n),
    "in a tuple": lambda n: fastconv.correlate(X, K, dilation=(n, 1)),
    "in a list of pairs": lambda n: fastconv.convolve(X, K, [(n, 0), [1, n]]),
    "size": lambda n: ndimage.uniform_filter(X, n),
    "im2col": lambda n: matrices.im2col(X, (n, 2)),
    "toeplitz": lambda n: matrices.toeplitz(K, (n, 5), mode="same", format="dense"),
    "layer": lambda n: nn.conv2d(X[None], K[None, None], padding=(n, 0)),
}
WITH_A_REAL = {
    "sigma": lambda v: ndimage.gaussian_filter(X, (v, 1)),
    "cval": lambda v: ndimage.sobel(X, mode="constant", cval=v),
    "fillvalue": lambda v: fastconv.correlate2d(X, K, fillvalue=v),
    "kernel": lambda v: fastconv.kernels.gaussian(v),
}


@pytest.mark.parametrize("holder", [Index, Real, np.array])
def test_an_option_changed_in_place_is_read_again(holder):
    for name, call in (WITH_A_REAL | ({} if holder is Real else WITH_AN_INTEGER)).items():
        option = holder(2)
        np.testing.assert_array_equal(call(option), call(2), name)
        option += 3
        np.testing.assert_array_equal(call(option), call(5), name)


def test_plans_and_layers_keep_the_values_of_their_options():
    stride = Index(2)
    plan = fastconv.Plan(K, X.shape, X.dtype, stride=[stride, 1])
    layer = nn.Conv(K[None, None], stride=stride)
    stride += 1
    caching.clear()
    assert plan(X, np.empty((7, 14), np.float32)).shape == pickle.loads(pickle.dumps(plan))(X).shape
    assert layer(X[None]).shape == (1, 5, 5)


def test_an_array_subclass_or_an_iterator_is_an_option_like_a_list():
    expected = ndimage.gaussian_filter(X, [1, 2])
    for sigma in np.array([1.0, 2]).view(Quantity), np.ma.array([1, 2]), iter([1, 2]), range(1, 3):
        np.testing.assert_array_equal(ndimage.gaussian_filter(X, sigma), expected)
    with pytest.raises(TypeError, match="sigma must be a real number, not masked"):
        ndimage.gaussian_filter(X, np.ma.array([1, 2], mask=[0, 1]))


@pytest.mark.parametrize("one", [1.0, np.float64(1), 1 + 0j])
def test_a_refusal_does_not_depend_on_an_earlier_call_with_an_equal_value(one):
    for call in (
        lambda n: fastconv.correlate(X, K, stride=(n, 2)),
        lambda n: fastconv.correlate(X, K, ((n, 2), (0, 0))),
        lambda n: ndimage.gaussian_filter(X, 1, (n, 0)),
        lambda n: matrices.im2col(X, (n, 2)),
        lambda n: nn.conv2d(X[None], K[None, None], stride=(n, 2)),
    ):
        call(1)
        with pytest.raises(TypeError, match="must be an integer"):
            call(one)


@pytest.mark.parametrize("zeros", [(0.0, -0.0), (-0.0, 0.0), (np.float32(0), np.float32("-0"))])
def test_a_fill_value_keeps_the_sign_of_its_zero(zeros):
    caching.clear()
    for zero in zeros:
        corner = matrices.im2col(X, 3, mode="same", fillvalue=zero)[0, 0]
        assert np.signbit(corner) == np.signbit(zero)


LINE = np.ones(30_000)
SWEEPS = {
    "weights and spectra": lambda n: ndimage.gaussian_filter1d(LINE, 2000 + 20 * n),
    "passes": lambda n: ndimage.gaussian_filter(LINE.reshape(2, -1), (1, 1000 + 20 * n)),
    "index tables": lambda n: fastconv.correlate(LINE[:9000], LINE[: 9000 - n], "valid", "im2col"),
    "small plans": lambda n: [fastconv.correlate(LINE[: 9 + n], LINE[:k]) for k in range(1, 9)],
}


@pytest.mark.parametrize("name", SWEEPS)
def test_the_caches_stay_within_their_budget(name, monkeypatch):
    call, budget = SWEEPS[name], 1_000_000
    monkeypatch.setattr(caching, "BUDGET_BYTES", budget)
    call(0)  # compiles, and gives this thread its scratch memory
    tracemalloc.start()
    try:
        for n in range(1, 41):
            call(n)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
        caching.clear()
        gc.collect()
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept - left <= budget
    assert left < 4 * budget
