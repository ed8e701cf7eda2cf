"""Races between sides whose times are made up."""

import itertools
import math
import random

import pytest

from fastconv.bench.gate.pair import Pair


class Side:
    """Every `period`th call does the work of `period` more. A block's first call pays `cold`."""

    def __init__(self, seconds, period=math.inf, cold=0):
        self.seconds, self.period, self.cold, self.count = seconds, period, cold, itertools.count(1)

    def call(self):
        return self.seconds * (1 + (self.period if next(self.count) % self.period == 0 else 0))

    def ask(self, method, calls, runs, seed, timeout):
        block = [sum(self.call() for _ in range(calls)) / calls for _ in range(runs)]
        return [block[0] + self.cold, *block[1:]]


@pytest.mark.parametrize("period", [4, 32, 50])
@pytest.mark.parametrize("seconds", [1e-6, 1e-4, 1e-3, 8e-3, 0.04])
def test_the_mean_holds_a_cost_that_few_calls_pay(seconds, period):
    for seed in range(10):
        pair = Pair([Side(seconds), Side(seconds, period)])
        assert (
            1.5 < math.exp(pair.race(seconds, True, 1, random.Random(seed)).mean().log_ratio) < 2.1
        )


def test_the_cold_start_of_a_block_counts_for_neither_measure():
    race = Pair([Side(1e-3), Side(1e-3, cold=5e-3)]).race(1e-3, True, 1, random.Random(0))
    assert race.usual().log_ratio == 0
    assert race.mean().log_ratio == pytest.approx(0)
