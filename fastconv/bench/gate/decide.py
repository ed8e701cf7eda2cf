"""From noisy ratios to verdicts: screen every case, then confirm the suspects on new pairs.

One observation is the log of HEAD's time over BASE's in one fresh pair of processes. Most noise
lasts as long as a process does, so samples from the same pair are not independent evidence.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from time import monotonic
from typing import Any

import numpy as np
from scipy.special import stdtrit

SCREENING_PAIRS = 4
CONFIRMING_PAIRS = (4, 8, 14, 20, 28, 36, 48, 60)  # the totals at which the suspects are judged
ENOUGH_PAIRS = 20  # more go only to cases that may still be either unchanged or past the threshold
PATIENCE_SECONDS = 120  # and only while the timing has taken less than this
LEAST_DEPARTURE = 0.05  # of the mean's log ratio from the usual call's; less may be interruptions
CLEARING_CONFIDENCE = 0.95
FALSE_ALARM_RATE = 0.01  # for the whole run, however many cases it has
TRIMMED_SHARE = 0.2  # of the pairs at each end, so that one disturbed pair decides nothing


class Verdict(StrEnum):
    """What the gate says of one case, the gravest first."""

    WRONG = "wrong"
    BROKEN = "broken"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    FASTER = "faster"
    NEW = "new"
    SAME = "same"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Mean:
    """Stands for a case's mean time, where the case itself stands for its usual call's.

    The usual call is measured more finely, but only the mean holds a cost that few calls pay.
    """

    case: Hashable


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """HEAD's time over BASE's, with its confidence interval."""

    ratio: float
    low: float
    high: float
    confidence: float
    pairs: int


def estimate(log_ratios: Sequence[float], confidence: float) -> Estimate:
    """The trimmed mean, with Tukey and McLaughlin's t interval."""
    ordered = np.sort(log_ratios)
    pairs = len(ordered)
    cut = int(TRIMMED_SHARE * pairs)
    kept = ordered[cut : pairs - cut]
    winsorized = np.clip(ordered, kept[0], kept[-1])
    error = math.sqrt(pairs * winsorized.var() / (len(kept) * (len(kept) - 1)))
    margin = error * stdtrit(len(kept) - 1, (1 + confidence) / 2)
    ratio, low, high = (math.exp(kept.mean() + shift) for shift in (0, -margin, margin))
    return Estimate(ratio=ratio, low=low, high=high, confidence=confidence, pairs=pairs)


def decide(
    cases: Sequence[Hashable],
    measure_pair: Callable[[Sequence[Any]], Mapping[Any, float]],
    threshold: float,
) -> dict[Any, tuple[Verdict, Estimate]]:
    """Judge each case against `threshold`, a fraction, on as few pairs as will do.

    `measure_pair` times the given cases in a fresh pair and returns their log ratios. A case that
    it leaves out has failed, and is left out of the result too. A `Mean` is in the result only
    where its ratio kept departing from its case's.
    """
    limit, deadline = 1 + threshold, monotonic() + PATIENCE_SECONDS
    decided: dict[Any, tuple[Verdict, Estimate]] = {}
    latest: dict[Any, float] = {}  # each case's median log ratio

    def departs(mean: Mean) -> bool:
        return abs(latest[mean] - latest[mean.case]) > LEAST_DEPARTURE

    def observe(samples: dict[Any, list[float]], pairs: int) -> dict[Any, list[float]]:
        """Add `pairs` observations, settle the cases that are the same, and return the others."""
        for _ in range(pairs):
            if samples:
                ratios = measure_pair(list(samples))
                samples = {case: [*samples[case], ratio] for case, ratio in ratios.items()}
        latest.update({case: float(np.median(ratios)) for case, ratios in samples.items()})
        unsettled = {}
        for case, log_ratios in samples.items():
            found = estimate(log_ratios, CLEARING_CONFIDENCE)
            same = found.high < limit and found.ratio > 1 / limit
            if isinstance(case, Mean):
                if departs(case) and not same:
                    unsettled[case] = log_ratios
            elif same:
                decided[case] = Verdict.SAME, found
            else:
                unsettled[case] = log_ratios
        return unsettled

    # Suspects were picked for looking bad, so what screening saw of them is thrown away.
    screened = observe({case: [] for case in cases}, SCREENING_PAIRS)
    suspects: dict[Any, list[float]] = {case: [] for case in screened}
    judgements = len(suspects) * len(CONFIRMING_PAIRS)
    for before, total in zip((0, *CONFIRMING_PAIRS), CONFIRMING_PAIRS, strict=False):
        suspects = observe(suspects, total - before)
        enough = total >= ENOUGH_PAIRS
        last = total == CONFIRMING_PAIRS[-1] or (enough and monotonic() > deadline)
        for case in list(suspects):
            found = estimate(suspects[case], 1 - FALSE_ALARM_RATE / judgements)
            # An early alarm needs an interval past half the threshold. Later it must exclude 1.
            verdict = _verdict(found, limit, clear_of=1 if enough else math.sqrt(limit))
            resolved = enough and not found.low < 1 < found.high
            if last or resolved or verdict != Verdict.INCONCLUSIVE:
                decided[case] = verdict, found
                del suspects[case]
    return decided


def _verdict(found: Estimate, limit: float, clear_of: float) -> Verdict:
    if found.ratio > limit and found.low > clear_of:
        return Verdict.SLOWER
    if found.ratio < 1 / limit and found.high < 1:
        return Verdict.FASTER
    return Verdict.INCONCLUSIVE
