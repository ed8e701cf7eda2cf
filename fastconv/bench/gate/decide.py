"""From noisy ratios to verdicts: screen every case, then confirm the suspects on new pairs.

One observation is the log of HEAD's time over BASE's in one fresh pair of processes. Most noise
lasts as long as a process does, so samples from the same pair are not independent evidence.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

import numpy as np
from scipy.special import stdtrit

SCREENING_PAIRS = 4
CONFIRMING_PAIRS = (8, 14, 20)  # the totals at which the suspects are judged
CLEARING_CONFIDENCE = 0.95
FALSE_ALARM_RATE = 0.01  # for the whole run, however many cases it has
TRIMMED_SHARE = 0.2  # of the pairs at each end, so that one disturbed pair decides nothing

Key = TypeVar("Key", bound=Hashable)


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
    cases: Sequence[Key],
    measure_pair: Callable[[Sequence[Key]], Mapping[Key, float]],
    threshold: float,
) -> dict[Key, tuple[Verdict, Estimate]]:
    """Judge each case against `threshold`, a fraction, on as few pairs as will do.

    `measure_pair` times the given cases in a fresh pair and returns their log ratios. A case that
    it leaves out has failed, and is left out of the result too.
    """
    limit = 1 + threshold
    decided: dict[Key, tuple[Verdict, Estimate]] = {}

    def observe(samples: dict[Key, list[float]], pairs: int) -> dict[Key, list[float]]:
        """Add `pairs` observations, settle the cases that are the same, and return the others."""
        for _ in range(pairs):
            if samples:
                ratios = measure_pair(list(samples))
                samples = {case: [*samples[case], ratio] for case, ratio in ratios.items()}
        for case, log_ratios in samples.items():
            found = estimate(log_ratios, CLEARING_CONFIDENCE)
            if found.high < limit and found.ratio > 1 / limit:
                decided[case] = Verdict.SAME, found
        return {case: samples[case] for case in samples if case not in decided}

    # Suspects were picked for looking bad, so what screening saw of them is thrown away.
    screened = observe({case: [] for case in cases}, SCREENING_PAIRS)
    suspects: dict[Key, list[float]] = {case: [] for case in screened}
    judgements = len(suspects) * len(CONFIRMING_PAIRS)
    for before, total in zip((0, *CONFIRMING_PAIRS), CONFIRMING_PAIRS, strict=False):
        suspects = observe(suspects, total - before)
        last = total == CONFIRMING_PAIRS[-1]
        for case in list(suspects):
            found = estimate(suspects[case], 1 - FALSE_ALARM_RATE / judgements)
            # Stop early only on an interval past the threshold. At the end it must exclude 1.
            verdict = _verdict(found, limit, clear_of=1 if last else limit)
            if last or verdict != Verdict.INCONCLUSIVE:
                decided[case] = verdict, found
                del suspects[case]
    return decided


def _verdict(found: Estimate, limit: float, clear_of: float) -> Verdict:
    if found.ratio > limit and found.low > clear_of:
        return Verdict.SLOWER
    if found.ratio < 1 / limit and found.high < 1:
        return Verdict.FASTER
    return Verdict.INCONCLUSIVE
