"""The one timer: seconds for a call, taken over enough calls that the clock does not matter."""

import math
import random
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

Clock = Callable[[Callable[[], Any], int], float]
SAMPLE_SECONDS = 0.006  # long beside the clock and a wake-up, short beside the noise
ROUNDS = 9  # every call gives one sample a round, in a new order, so that all meet one noise


def wall_clock(run: Callable[[], Any], count: int = 1) -> float:
    """Seconds for `count` calls. Each result is freed before the next call, as in a real loop."""
    start = perf_counter()
    for _ in range(count):
        run()
    return perf_counter() - start


def timed(run: Callable[[], Any], clock: Clock = wall_clock) -> tuple[Any, float]:
    """One call's result and its seconds."""
    kept = []
    seconds = clock(lambda: kept.append(run()), 1)
    return kept.pop(), seconds


def sample(run: Callable[[], Any], estimate: float, clock: Clock = wall_clock) -> float:
    """Seconds for one call, which is known to take about `estimate`."""
    count = math.ceil(SAMPLE_SECONDS / estimate)
    if estimate < 2 * SAMPLE_SECONDS:
        clock(run, math.ceil(count / 4))  # something else has just had the cores and the caches
    return clock(run, count) / count


class Stages:
    """A call that builds something and then multiplies by it, and knows each stage's share.

    Timed apart they would not add up, since they meet other caches, pages and idle threads.
    """

    def __init__(self, build: Callable[[], Any] | None, product: Callable[..., Any]) -> None:
        self.build, self.product = build, product
        self.product_seconds = self.seconds = 0.0

    def __call__(self) -> Any:
        if self.build is None:
            return self.product()
        start = perf_counter()
        built = self.build()
        middle = perf_counter()
        result = self.product(built)
        self.product_seconds += perf_counter() - middle
        del built  # freeing is a cost of building
        self.seconds += perf_counter() - start
        return result

    def take_share(self) -> float:
        """The product's share of the time of the calls since this was last asked."""
        share = self.product_seconds / self.seconds if self.seconds else 1.0
        self.product_seconds = self.seconds = 0.0
        return share


def best_times(
    calls: Mapping[str, Callable[[], Any]], rounds: int = ROUNDS, clock: Clock = wall_clock
) -> dict[str, float]:
    """Each call's least time. They take turns in this process, so none may leave threads busy."""
    best = {name: min(clock(run, 1), clock(run, 1)) for name, run in calls.items()}
    for _ in range(rounds):
        for name in random.sample(list(calls), len(calls)):
            best[name] = min(best[name], sample(calls[name], best[name], clock))
    return best
