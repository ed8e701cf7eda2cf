import math
from collections import Counter

import numpy as np
import pytest
from scipy.stats import mstats

from fastconv.bench.gate.decide import SCREENING_PAIRS, Mean, Verdict, decide, estimate


class Machine:
    """Pairs that scatter around true ratios. One in thirty is disturbed by some 20%."""

    def __init__(self, ratios, spread=0.014, seed=0):
        self.ratios, self.spread, self.rng = ratios, spread, np.random.default_rng(seed)

    def __call__(self, cases):
        spreads = np.where(self.rng.random(len(cases)) < 1 / 30, 0.2, self.spread)
        noise = self.rng.normal(0, spreads)
        return {case: math.log(self.ratios[case]) + n for case, n in zip(cases, noise, strict=True)}

    def verdicts(self):
        decided = decide(range(len(self.ratios)), self, 0.03)
        return [decided[case][0] for case in range(len(self.ratios))]


def test_the_interval_is_scipys_trimmed_one():
    sample = np.random.default_rng(0).normal(0.05, 0.02, 14)
    found = estimate(sample, 0.99)
    assert math.log(found.ratio) == pytest.approx(mstats.trimmed_mean(sample, (0.2, 0.2)))
    # SciPy's standard error is the large-sample form of the same one.
    low, high = mstats.trimmed_mean_ci(sample, (0.2, 0.2), alpha=0.01)
    assert math.log(found.high / found.low) == pytest.approx(high - low, rel=0.2)


@pytest.mark.parametrize("pairs", [4, 8, 20])
def test_the_interval_covers_as_often_as_it_claims(pairs):
    samples = np.random.default_rng(0).normal(0, 0.01, (1500, pairs))
    covered = [(found := estimate(sample, 0.95)).low < 1 < found.high for sample in samples]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("spread", [0.014, 0.1])
def test_many_unchanged_cases_raise_no_alarm(spread):
    machine = Machine([1.0] * 60, spread)
    assert not any(Verdict.SLOWER in machine.verdicts() for _ in range(20))


def test_five_percent_is_seen_among_many_cases():
    machine = Machine([1.05, 0.95, *[1.0] * 30])
    for _ in range(20):
        slower, faster, *others = machine.verdicts()
        assert (slower, faster) == (Verdict.SLOWER, Verdict.FASTER)
        assert Counter(others)[Verdict.SAME] >= 29


def test_a_fine_threshold_gets_the_pairs_that_it_needs():
    machine = Machine([1.02, *[1.0] * 7], spread=0.016)
    runs = [decide(range(8), machine, 0.01) for _ in range(30)]
    assert sum(run[0][0] == Verdict.SLOWER for run in runs) >= 28
    assert not any(run[case][0] == Verdict.SLOWER for run in runs for case in range(1, 8))


def test_a_long_run_stops_at_enough_pairs(monkeypatch):
    monkeypatch.setattr("fastconv.bench.gate.decide.PATIENCE_SECONDS", -1)
    decided = decide(range(10), Machine([1.0] * 10, spread=0.3), 0.03)
    assert max(found.pairs for _, found in decided.values()) == 20


def test_a_mean_is_judged_only_where_it_departs_from_the_usual_call():
    ratios = {"rare": 1, Mean("rare"): 2, "all": 2, Mean("all"): 2, "none": 1, Mean("none"): 1}
    decided = decide(list(ratios), Machine(ratios), 0.03)
    verdicts = {case: verdict for case, (verdict, _) in decided.items()}
    assert verdicts == {"rare": "same", Mean("rare"): "slower", "all": "slower", "none": "same"}


def test_interruptions_raise_no_alarm_through_the_mean():
    cases = [*range(8), *map(Mean, range(8))]
    spreads = [0.014] * 8 + [0.2] * 8
    rng = np.random.default_rng(0)

    def measure(asked):
        return {case: rng.normal(0, spreads[cases.index(case)]) for case in asked}

    runs = [decide(cases, measure, 0.03) for _ in range(20)]
    verdicts = Counter(verdict for run in runs for verdict, _ in run.values())
    assert verdicts["same"] == 160
    assert verdicts["slower"] == 0
    assert verdicts["inconclusive"] < 8


def test_a_change_well_under_the_threshold_passes():
    assert set(Machine([1.015] * 10, spread=0.005).verdicts()) == {Verdict.SAME}


def test_noise_is_inconclusive_and_not_the_same():
    assert Counter(Machine([1.0] * 20, spread=0.3).verdicts())[Verdict.INCONCLUSIVE] > 10


def test_screening_alone_convicts_nobody():
    ratios = iter([math.log(2)] * SCREENING_PAIRS)
    verdict, found = decide(["a"], lambda _: {"a": next(ratios, 0.0)}, 0.03)["a"]
    assert (verdict, found.ratio) == (Verdict.SAME, 1)


def test_only_suspects_are_measured_again():
    asked = []

    def measure(cases):
        asked.append(cases)
        return {case: 0.5 * (case == "slow") for case in cases}

    decide(["slow", "same"], measure, 0.03)
    assert asked == [["slow", "same"]] * 4 + [["slow"]] * 4


def test_a_case_that_fails_midway_gets_no_verdict():
    answers = iter([{"a": 0.0, "b": 0.0}])
    assert list(decide(["a", "b"], lambda _: next(answers, {"a": 0.0}), 0.03)) == ["a"]
