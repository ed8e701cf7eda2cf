import numpy as np
import pytest
from scipy import ndimage, signal

from fastconv.bench.accuracy import expect_correlation
from fastconv.bench.measure.diagnosis import cause

PADDING = [(1, 1), (1, 1)]
KERNEL = np.random.default_rng(0).normal(size=(3, 3))


def problem(dtype):
    x = np.random.default_rng(1).uniform(1, 2, (200, 300)).astype(dtype)
    x[:50] *= 1e-4
    x[-20:] = 0
    kernel = KERNEL.astype(dtype)
    return expect_correlation(x, kernel, PADDING), signal.correlate2d(x, kernel, "same")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_right_result_is_within_a_few_eps(dtype):
    check, y = problem(dtype)
    assert 0 < check(y).largest <= check(y).own < 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("where", [(0, 0), (123, 77), (100, 299), (190, 5)])
@pytest.mark.parametrize("damage", [30_000, np.nan, np.inf])
def test_one_wrong_output_anywhere_is_found(dtype, where, damage):
    check, y = problem(dtype)
    y[where] += damage * np.finfo(dtype).eps
    assert f"at {list(where)}" in check(y).complaint(ours=True)
    assert f"at {list(where)}" in check(y).complaint(ours=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noise_in_dark_windows_fails_ours_and_passes_a_peer(dtype):
    check, y = problem(dtype)
    y[:40] += 10 * np.finfo(dtype).eps
    assert "its own window" in check(y).complaint(ours=True)
    assert not check(y).complaint(ours=False)


def test_what_is_not_the_array_is_named():
    check, y = problem(np.float32)
    assert "shape (300, 200)" in check(y.T).complaint()
    assert "shape ()" in check(None).complaint()
    assert "dtype <U" in check(y.astype(str)).complaint()


def test_nan_must_reach_its_windows_and_no_others():
    x = np.ones((20, 20))
    x[5, 5], x[15, 0] = np.nan, np.inf
    check, y = expect_correlation(x, KERNEL, PADDING), signal.correlate2d(x, KERNEL, "same")
    assert not check(y).complaint()
    assert check(np.full_like(y, np.nan)).complaint(ours=False)
    assert check(np.nan_to_num(y, posinf=0, neginf=0)).complaint(ours=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_data_values_may_overflow_their_own_windows_and_excuse_no_others(dtype):
    x = np.random.default_rng(3).uniform(1, 2, (40, 40)).astype(dtype)
    x[:9, :9] = np.finfo(dtype).min
    check = expect_correlation(x, 4 * KERNEL, PADDING)
    y = ndimage.correlate(x, 4 * KERNEL, mode="constant")
    assert not np.isfinite(y).all()
    assert check(y).own < 10
    y[30, 30] += 1
    assert "at [30, 30]" in check(y).complaint(ours=False)


def test_a_weight_of_zero_may_or_may_not_meet_a_nan():
    x, cross = np.ones((9, 9)), np.array([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])
    x[4, 4] = np.nan
    check = expect_correlation(x, cross, PADDING)
    assert not check(ndimage.correlate(x, cross, mode="constant")).complaint()
    assert not check(signal.correlate2d(x, cross, "same")).complaint()


def one_spike(x, k):
    return signal.correlate2d(x, k, "same") + 0.01 * (np.arange(x.size) == 777).reshape(x.shape)


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        (lambda x, k: signal.convolve2d(x, k, "same"), "flipped kernel"),
        (lambda x, k: signal.correlate2d(x, k, "full")[:-4, :-4], "shifted by [2, 2]"),
        (
            lambda x, k: ndimage.correlate(x, k, mode="constant", origin=(0, -1)),
            "shifted by [0, -1]",
        ),
        (lambda x, k: signal.convolve2d(x, k)[4:, 4:], "flipped kernel, and shifted by [-2, -2]"),
        (lambda x, k: signal.correlate2d(x, k, "same", "symm"), "border only"),
        (
            lambda x, k: signal.correlate2d(x, k, "same").astype("f4"),
            "low precision",
        ),
        (
            lambda x, k: signal.correlate2d(x.astype("f2"), k, "same"),
            "low precision",
        ),
        (lambda x, k: 2 * signal.correlate2d(x, k, "same"), ""),
        (one_spike, ""),
    ],
)
def test_a_wrong_result_gets_its_cause_where_that_can_be_recognised(backend, expected):
    rng = np.random.default_rng(4)
    x, kernel = rng.uniform(1, 2, (40, 50)), rng.normal(size=(5, 5))
    right, flipped = (expect_correlation(x, k, [(2, 2)] * 2) for k in (kernel, np.flip(kernel)))
    y = backend(x, kernel)
    assert cause(right(y), flipped(y)) == expected


def test_integers_are_rounded_and_clipped_but_not_truncated():
    x = np.random.default_rng(2).integers(0, 256, (30, 30), np.uint8)
    check = expect_correlation(x, KERNEL, PADDING)
    exact = signal.correlate2d(x, KERNEL, "same").clip(0, 255)
    assert not check(exact.round().astype(np.uint8)).complaint()
    assert check(exact.astype(np.uint8)).complaint()
