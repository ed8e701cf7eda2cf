"""From a backend's samples to its time, and the interval in which that time is known to lie."""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev

# Where its arrays and code happen to lie changes a process's speed by this much, in every sample
# alike. On a busy machine, so does the company that it gets on a core.
LEAST_DOUBT, LEAST_DOUBT_IF_BUSY = 0.03, 0.08
UNEVEN = 1.3  # a mean this far above the median holds a cost that only some calls pay


def estimate(samples: Sequence[float], busy: bool = False) -> tuple[float, float, float]:
    """The time, and the ends of its 95% interval.

    It is the median, which a burst of noise does not move, unless that hides much of the cost.
    """
    ordered, count = sorted(samples), len(samples)
    # How many samples lie below the true median is binomial, whatever their distribution.
    outside = max(0, int((count + 1) / 2 - 0.98 * math.sqrt(count)) - 1)
    time, low, high = median(ordered), ordered[outside], ordered[-1 - outside]
    if (mean := fmean(ordered)) > UNEVEN * time:
        high = max(high, mean)
        if fmean(ordered[:-1]) > UNEVEN * time:  # one long sample alone proves nothing
            error = 2 * stdev(ordered) / math.sqrt(count)
            time, low, high = mean, max(low, mean - error), mean + error
    doubt = LEAST_DOUBT_IF_BUSY if busy else LEAST_DOUBT
    return time, min(low, time * (1 - doubt)), max(high, time * (1 + doubt))


def is_settled(samples: Sequence[float]) -> bool:
    """Whether more samples would hardly narrow the interval."""
    time, low, high = estimate(samples)
    return high - low < 2.5 * LEAST_DOUBT * time
