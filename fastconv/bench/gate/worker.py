"""What every revision's process does alike: its answers, and where it runs a timed block."""

import operator
import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

Block = list[float]  # seconds a call, in each of a few runs on end


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A case that ran, with the right result if that is known."""

    seconds: float  # roughly what one more call costs, setup included, to size the timed blocks
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Skipped:
    """A case that declined to run, which is no failure."""

    detail: str


def move_to_core(seed: int, stay: bool) -> None:
    """Cores differ from moment to moment, so both revisions take the one that the seed names."""
    if sys.platform == "linux":
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [sorted(cpus)[seed % len(cpus)]])
        if not stay:
            os.sched_setaffinity(0, cpus)


def deepened(work: Callable[[], Block]) -> Callable[[], Block]:
    """`work`, run further down the C stack by a random number of bytes.

    A thread's stack starts on a page, so any change to the chain of calls would otherwise shift
    the loops' spills against the cache lines for good. That alone can be worth 5%. The depth is
    not seeded: two revisions' depths cannot be made equal, and unrelated ones favour neither.
    """
    # Each way passes through C frames of its own size.
    ways: list[Callable[[Callable[[], Block]], Block]] = [
        lambda inner: inner(),
        lambda inner: next(iter(inner, None)),
        lambda inner: sorted(map(operator.call, [inner]))[0],
        lambda inner: max(map(operator.call, [inner])),
    ]
    for way in random.choices(ways, k=random.randrange(32)):
        work = partial(way, work)
    return work
