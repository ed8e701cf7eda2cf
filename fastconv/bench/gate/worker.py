"""Runs in one revision's own process, where it checks and times one tracked case at a time."""

import operator
import os
import pickle
import random
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from .. import memory
from ..operation import Inputs
from ..process import Failure
from ..results import Status
from .tracked import Tracked

RUNS = 4  # in a block, each of the same number of calls
STACK_BYTES = 8 << 20
STACK_STEP = 16 << 10  # whole pages on every system


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A case that gave the right result."""

    seconds: float  # a rough figure, to size the timed blocks
    peak_bytes: int | None


class RevisionWorker:
    """`Pair` calls these methods by name."""

    tracked: Tracked
    inputs: Inputs

    def load(self, tracked: Tracked, folder: Path) -> None:
        """Take up a case, and pay for its first call."""
        self.tracked, self.inputs = tracked, pickle.loads((folder / "inputs").read_bytes())
        tracked.call(self.inputs, np.random.default_rng(0)).run()

    def check(self, tracked: Tracked, folder: Path) -> Checked:
        self.load(tracked, folder)
        call = tracked.call(self.inputs, np.random.default_rng(0))
        peaks = [memory.peak_of(call.run)[1] for _ in range(3)]
        accuracy = pickle.loads((folder / "check").read_bytes())(call.collect(call.run()))
        if complaint := accuracy.complaint():
            raise Failure(Status.WRONG, complaint)
        seconds = min(call.clock(call.run, 1) for _ in range(3))
        return Checked(
            seconds=seconds, peak_bytes=None if None in peaks else min(peak or 0 for peak in peaks)
        )

    def block(self, calls: int, seed: int) -> float:
        """Seconds a call. The seed decides the core and the memory, alike for both revisions."""
        rng = np.random.default_rng(seed)
        # A new thread has a new stack, and new copies of the buffers that are kept per thread.
        threading.stack_size(STACK_BYTES + STACK_STEP * int(rng.integers(64)))
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_deepened(partial(self._time, calls, rng))).result()

    def _time(self, calls: int, rng: np.random.Generator) -> float:
        if sys.platform == "linux":
            # Cores differ from moment to moment. A threaded call only starts on the chosen one.
            cpus = os.sched_getaffinity(0)
            os.sched_setaffinity(0, [int(rng.choice(sorted(cpus)))])
            if self.tracked.case.workers != 1:
                os.sched_setaffinity(0, cpus)
        call = self.tracked.call(self.inputs, rng)
        clutter = self.tracked.clutter(rng)
        # The first run finds cold caches, and any may be interrupted. Noise only ever adds time.
        seconds = min(call.clock(call.run, calls) for _ in range(RUNS)) / calls
        del clutter
        return seconds


def _deepened(work: Callable[[], float]) -> Callable[[], float]:
    """`work`, run further down the C stack by a random number of bytes.

    A thread's stack starts on a page, so any change to the chain of calls would otherwise shift
    the loops' spills against the cache lines for good. That alone can be worth 5%. The depth is
    not seeded: two revisions' depths cannot be made equal, and unrelated ones favour neither.
    """
    # Each way passes through C frames of its own size.
    ways: list[Callable[[Callable[[], float]], float]] = [
        lambda inner: inner(),
        lambda inner: next(iter(inner, None)),
        lambda inner: sum(map(operator.call, [inner])),
        lambda inner: max(map(operator.call, [inner])),
    ]
    for way in random.choices(ways, k=random.randrange(32)):
        work = partial(way, work)
    return work
