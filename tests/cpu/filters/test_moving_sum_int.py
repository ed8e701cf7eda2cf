import numpy as np
import pytest

from fastconv import correlate, ndimage
from fastconv.cpu import tuning
from fastconv.cpu.filters.separable import moving_sum_int
from tests.checks import assert_correlation


@pytest.fixture
def runs(monkeypatch):
    """Takes the running sums wherever they can serve, and lists the problems that they did."""
    served, prepare = [], moving_sum_int.prepare
    monkeypatch.setattr(moving_sum_int, "prepare", lambda p: served.append(p) or prepare(p))
    monkeypatch.setattr(tuning, "INTEGER_MOVING_SUM_FMAS", -3)
    return served


def full_range(shape, dtype):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng(0).integers(low, high, shape, endpoint=True).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "size", "dtype"),
    [
        pytest.param((70, 1200), (13, 31), "u1", marks=pytest.mark.edges),
        pytest.param((5, 3), (7, 3), "u1", marks=pytest.mark.edges),
        pytest.param((40, 50, 3), (12, 16, 1), "u1", marks=pytest.mark.edges),
        ((9, 37, 2), (2, 5, 1), "u1"),
        ((9, 37, 4), (1, 6, 1), "u1"),
        ((3, 20, 90), (1, 9, 25), "?"),
        ((200, 2), (40, 1), ">i2"),
        ((3000,), (101,), "i2"),
    ],
)
@pytest.mark.parametrize(("mode", "boundary"), [("constant", "fill"), ("mirror", "mirror")])
def test_each_mean_is_of_its_own_window(runs, shape, size, dtype, mode, boundary):
    x, box = full_range(shape, dtype), np.full(size, 1 / np.prod(size))
    y = ndimage.uniform_filter(x, size, np.float32, mode, cval=1, method="separable")
    assert runs
    assert_correlation(y, x, box, "same", boundary=boundary, fillvalue=1)


@pytest.mark.parametrize(("side", "served"), [(180, True), (182, False)])
def test_sums_up_to_the_limit_of_int32(runs, side, served):
    x = np.full((side + 1, 900), 65535, np.uint16)
    y = correlate(x, np.ones((side, side), np.float32), "valid", "separable")
    assert bool(runs) == served
    np.testing.assert_allclose(y, 65535 * side**2, rtol=1e-5)


@pytest.mark.parametrize("cval", [0.5, -1, 256, np.nan])
def test_a_fill_value_that_the_samples_cannot_hold(runs, cval):
    x = full_range((30, 70), "u1")
    y = ndimage.uniform_filter(x, 9, np.float32, "constant", cval, method="separable")
    assert not runs
    assert_correlation(y, x, np.full((9, 9), 1 / 81), "same", fillvalue=cval)
