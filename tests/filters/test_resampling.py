"""`upfirdn` beside SciPy's and the reference, by each of its loops."""

import numpy as np
import pytest
from scipy import signal

import fastconv
from fastconv import reference
from fastconv.core.resampling import MODES
from fastconv.cpu import resampling
from fastconv.reference.resampling import extended
from tests.checks import assert_within_bound, random_array

# (weights, shape, up, down, axis), by what fills the lanes at any width of vectors.
CASES = {
    "segments": (61, (9000,), 3, 2, 0),
    "segments of channels": (23, (2, 5000, 3), 2, 5, 1),
    "segments of one tap or none": (2, (3000,), 3, 1, 0),
    "segments with a common factor": (50, (7000,), 6, 4, 0),
    "channels": (14, (300, 5, 30), 3, 2, 0),
    "signals": (14, (3, 50, 200), 3, 2, -1),
    "dots without a period": (20_001, (700, 2), 1009, 1000, 0),
    "dots of long windows": (1301, (400, 3), 2, 7, 0),
    "dots with gaps": (5, (2, 4000), 2, 901, 1),
    "dots of few outputs": (9, (4,), 1, 1, 0),
}


def assert_resampled(result, h, x, up=1, down=1, axis=-1, mode="constant", cval=0):
    exact = reference.upfirdn(h, x, up, down, axis, mode, cval)
    amount = down * -(-len(h) // (up * down))  # which keeps the phases
    samples = np.moveaxis(x, axis, -1).astype(np.result_type(result, float))
    with np.errstate(all="ignore"):
        sizes = abs(extended(samples, amount, mode, cval))
    sums = signal.upfirdn(abs(h * 1.0), np.nan_to_num(sizes, posinf=0), up, down)
    sums = sums[..., amount * up // down :][..., : exact.shape[axis]]
    assert_within_bound(result, exact, np.moveaxis(sums, -1, axis))


def assert_as_scipy(*arguments):
    ours, theirs = fastconv.upfirdn(*arguments), signal.upfirdn(*arguments)
    assert (ours.shape, ours.dtype, ours.strides) == (theirs.shape, theirs.dtype, theirs.strides)
    tolerance = 100 * np.finfo(ours.dtype).eps * abs(theirs).max(initial=1)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.edges
@pytest.mark.parametrize("case", CASES)
def test_each_loop_keeps_the_window_bound(case):
    taps, shape, *rates = CASES[case]
    rng = np.random.default_rng(0)
    h, x = random_array(rng, taps, "f4"), random_array(rng, shape, "f4")
    x *= 10 ** rng.uniform(-8, 8, shape)
    for ends in ("constant", 0), ("constant", 2), ("antireflect", 0):
        assert_resampled(fastconv.upfirdn(h, x, *rates, *ends), h, x, *rates, *ends)


@pytest.mark.parametrize("case", CASES)
def test_nan_and_inf_stay_in_their_windows(case):
    taps, shape, *rates = CASES[case]
    rng = np.random.default_rng(1)
    h, x = random_array(rng, taps, "f8"), random_array(rng, shape, "f8")
    x.flat[[x.size // 3, x.size // 2]] = np.nan, np.inf
    result, exact = fastconv.upfirdn(h, x, *rates), reference.upfirdn(h, x, *rates)
    np.testing.assert_allclose(result, exact.astype(float), atol=1e-11)


@pytest.mark.parametrize("mode", MODES)
def test_modes_and_layouts_are_scipys(mode):
    rng = np.random.default_rng(2)
    for _ in range(40):
        shape = [rng.choice([2, 3, 7, 40, 70]) for _ in range(rng.integers(1, 4))]
        axis = int(rng.integers(-len(shape), len(shape)))
        shape[axis] = rng.choice([2, 3, 9, 30, 3000 if len(shape) < 3 else 60])
        dtypes = rng.choice(["f4", "f8", "c8", "c16"], 2)
        h = random_array(rng, rng.integers(1, 60), dtypes[0])[:: rng.choice([1, -2])]
        x = random_array(rng, shape, dtypes[1])
        x = [x, np.asfortranarray(x), np.flip(x), np.repeat(x, 2, -1)[..., ::2]][rng.integers(4)]
        cval = rng.choice([0, 1.5, 2 - 1j]) if "c" in "".join(dtypes) else 1.5
        assert_as_scipy(h, x, *rng.integers(1, 8, 2), axis, mode, cval)


@pytest.mark.parametrize("samples", ["?", "i2", "i8", "f2", ">f4", ">c8"])
def test_dtypes_are_scipys(samples):
    rng = np.random.default_rng(3)
    for weights in "i1", "f4", "c8":
        h, x = random_array(rng, 9, weights), random_array(rng, (500, 2), samples)
        assert_as_scipy(h, x, 3, 2, 0, "line")
    assert fastconv.upfirdn([1, 1], [1, 2], 2.0, mode="Edge").tolist() == [1, 1, 2, 2]


def test_the_workers_change_no_bit():
    rng = np.random.default_rng(4)
    h, x = random_array(rng, 3201, "f4"), random_array(rng, (100_000, 2), "f4")
    results = [fastconv.upfirdn(h, x, 160, 147, 0, workers=n) for n in (1, 2, 5)]
    assert len({result.tobytes() for result in results}) == 1


def test_new_lengths_ratios_and_weights_share_a_job():
    resampling._job.cache_clear()
    for n in range(1, 20):
        fastconv.upfirdn(np.ones(n), np.ones(n + 3), n, n + 1, mode="wrap")
    assert resampling._job.cache_info().misses == 1


def test_a_long_filter_spends_nothing_on_the_zeros_around_a_short_signal():
    h = np.arange(2e6)  # with them, 4e12 products
    np.testing.assert_array_equal(fastconv.upfirdn(h, [1, 2]), np.convolve(h, [1, 2]))
    h[-1] = np.nan  # which does meet them
    assert np.isnan(fastconv.upfirdn(h[-600:], [1, 2])).all()


def test_a_long_sum_keeps_the_bound():
    h = np.full(3_000_000, 0.1, "f4")
    result = fastconv.upfirdn(h, np.ones(1, "f4"), 1, len(h), mode="edge")
    assert result == pytest.approx(len(h) * float(h[0]), rel=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_a_finite_answer_is_finite(dtype):
    h, x = np.float32([1, -1, 1, -1, 0.5]), np.full(3000, np.finfo(dtype).max, dtype)
    np.testing.assert_allclose(fastconv.upfirdn(h, x, mode="edge"), x[0] / 2, rtol=1e-6)


def test_few_samples_and_far_steps():
    h = np.ones(3)
    for mode in set(MODES) - {"constant", "antisymmetric"}:
        assert fastconv.upfirdn(h, [2.0], mode=mode).tolist() == [6, 6, 6]
    assert_as_scipy(h, np.ones(0), 1, 1, 0, "constant", 2)
    assert fastconv.upfirdn(h, np.ones((0, 3))).shape == (0, 5)
    assert fastconv.upfirdn(h, [2, 3], 1, 2**70).tolist() == [2]
    assert fastconv.upfirdn(h, [2, 3], 2**50, 2**50).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("change", "error", "phrase"),
    [
        ({"h": []}, ValueError, "h must be 1-D with non-zero length"),
        ({"h": [[1]]}, ValueError, "h must be 1-D with non-zero length"),
        ({"up": 0}, ValueError, "Both up and down must be >= 1"),
        ({"down": -1}, ValueError, "Both up and down must be >= 1"),
        ({"mode": "mirror"}, ValueError, "Unknown mode: mirror"),
        ({"x": [], "up": 5}, ValueError, "negative dimensions"),
        ({"axis": 1}, IndexError, "out of"),
        ({"x": 3}, IndexError, "out of"),
        ({"axis": 0.0}, TypeError, "integer"),
        ({"cval": 1j}, TypeError, "must be real number"),
        ({"cval": "1"}, TypeError, "number"),
        ({"cval": None}, TypeError, "number"),
        ({"x": np.ones(2, object)}, TypeError, None),
    ],
)
def test_errors_are_scipys(change, error, phrase):
    for upfirdn in signal.upfirdn, fastconv.upfirdn:
        with pytest.raises(error, match=phrase):
            upfirdn(**{"h": [1, 1], "x": [1, 2]} | change)


@pytest.mark.parametrize(
    ("change", "error", "phrase"),
    [
        ({"x": np.ma.masked_equal([1, 2], 2)}, TypeError, "x has masked samples"),
        ({"h": np.ma.masked_equal([1, 2], 2)}, TypeError, "h has masked samples"),
        ({"cval": np.ma.masked}, TypeError, "cval has masked samples"),
        ({"x": [], "mode": "wrap"}, ValueError, "needs samples"),
        ({"up": 2**55}, MemoryError, "resample it in pieces"),
        ({"up": 2**61, "down": 2**61}, ValueError, "positions"),
        ({"workers": 0}, ValueError, "workers"),
    ],
)
def test_other_refusals(change, error, phrase):
    with pytest.raises(error, match=phrase):
        fastconv.upfirdn(**{"h": [1, 1], "x": [1, 2]} | change)
