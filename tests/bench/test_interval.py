import numpy as np
import pytest

from fastconv.bench.interval import estimate, is_settled


@pytest.mark.parametrize("count", [9, 30, 200])
def test_the_interval_holds_the_true_median(count):
    runs = np.random.default_rng(count).lognormal(0, 0.3, (400, count))
    assert np.mean([low <= 1 <= high for _, low, high in map(estimate, runs.tolist())]) > 0.93


def test_a_burst_of_noise_moves_nothing():
    samples = [1.0] * 8 + [2.5]
    assert (estimate(samples), is_settled(samples)) == ((1, 0.97, 1.03), True)
    assert estimate(samples, busy=True) == (1, 0.92, 1.08)


def test_one_stall_widens_the_interval_and_leaves_the_time():
    assert estimate([1.0] * 8 + [19.0]) == (1, 0.97, 3)


def test_a_cost_that_only_some_calls_pay_counts():
    samples = ([1.0] * 7 + [9.0]) * 20
    time, low, high = estimate(samples)
    assert 1.5 < low < time == 2 < high
    assert not is_settled(samples)
