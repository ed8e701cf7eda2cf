import numpy as np
import pytest

from fastconv import correlate, ndimage
from fastconv.core import caching
from fastconv.cpu import tuning
from fastconv.cpu.filters.separable import moving_sum_float, moving_sum_row
from tests.checks import assert_correlation


@pytest.fixture(autouse=True, params=["blocks", "digits"])
def box_runs(request, monkeypatch):
    """Takes the box loop wherever it can serve, and fails a test that never reaches it."""
    prepared, prepare = [], moving_sum_float.prepare
    monkeypatch.setattr(
        moving_sum_float, "prepare", lambda problem: prepared.append(1) or prepare(problem)
    )
    monkeypatch.setattr(tuning, "MOVING_SUM_DOWN_FMAS", -3)
    monkeypatch.setattr(tuning, "MOVING_SUM_LOAD_FMAS", 0.01)
    monkeypatch.setattr(tuning, "MOVING_SUM_STORE_FMAS", 0.02)
    monkeypatch.setattr(tuning, "MOVING_SUM_SCAN_FMAS", 0 if request.param == "blocks" else 99)
    monkeypatch.setattr(tuning, "MOVING_SUM_BLOCK_FMAS", 0)
    monkeypatch.setattr(moving_sum_row, "_best_way", moving_sum_row._best_way.__wrapped__)
    caching.clear()
    yield
    caching.clear()
    assert prepared


@pytest.mark.edges
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((90, 300), (13, 31)),
        ((9, 11), (7, 17)),
        ((300, 70), (101, 1)),
        ((5, 700), (1, 257)),
        ((3000,), (1001,)),
        ((40, 50, 3), (12, 16, 1)),
        ((3, 20, 90), (1, 9, 25)),
        ((200, 2), (40, 1)),
        ((9, 2500), (3, 5)),
    ],
)
def test_each_mean_is_of_its_own_window(shape, size):
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    x.flat[[7, x.size // 2, -9]] = np.nan, 3e38, np.inf
    y = ndimage.uniform_filter(x, size, mode="constant", cval=2, method="separable")
    assert_correlation(y, x, np.full(size, 1 / np.prod(size)), "same", fillvalue=2)


def test_every_width():
    x = np.random.default_rng(0).random((2, 150))
    for width in range(2, 140):
        expected = [np.convolve(row, np.ones(width) / width, "same") for row in x]
        y = ndimage.uniform_filter1d(x, width, mode="constant", method="separable")
        np.testing.assert_allclose(y, expected)


@pytest.mark.parametrize("height", [1024, 1025, 2049, 30_000])
def test_tall_windows_of_equal_terms_keep_the_bound(height):
    x = np.tile(np.linspace(1, 2, 40, dtype=np.float32), (height, 1))
    y = ndimage.uniform_filter1d(x, height, axis=0, method="separable")
    np.testing.assert_allclose(y, x, rtol=600 * np.finfo(np.float32).eps)


@pytest.mark.edges
def test_tall_windows_hold_their_own_rows():
    x = np.random.default_rng(0).integers(-99, 99, (8000, 35)).astype(np.float32)
    totals = np.cumsum(np.pad(x, [(1, 0), (0, 0)]), axis=0)
    y = correlate(x, np.ones((3300, 1), np.float32), "valid", "separable")
    np.testing.assert_array_equal(y, totals[3300:] - totals[:-3300])


def test_a_wide_window_of_equal_terms_keeps_the_bound():
    x = np.full(900_000, 0.7, np.float32)
    y = ndimage.uniform_filter1d(x, 800_001, method="separable")
    np.testing.assert_allclose(y, x, rtol=600 * np.finfo(np.float32).eps)


@pytest.mark.edges
def test_a_moving_average_holds_its_own_samples():
    x = np.random.default_rng(0).integers(-99, 99, 50_000).astype(np.float32)
    totals = np.cumsum(np.pad(x, (1, 0)))
    y = correlate(x, np.ones(9001, np.float32), "valid", "separable")
    np.testing.assert_array_equal(y, totals[9001:] - totals[:-9001])


def test_the_same_bits_with_any_number_of_workers():
    x = np.random.default_rng(0).random((500, 600), np.float32)
    one, three = (ndimage.uniform_filter(x, 21, workers=workers) for workers in (1, 3))
    assert one.tobytes() == three.tobytes()


def test_a_box_kernel_is_recognised_and_a_near_one_is_not():
    x = np.random.default_rng(0).random((70, 300), np.float32)
    kernel = np.full((25, 27), -0.3, np.float32)
    for _ in range(2):
        assert_correlation(correlate(x, kernel, "same", "separable"), x, kernel, "same")
        kernel[3] *= 2
