"""The far side of one revision's process: it checks and times one tracked case at a time."""

import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import memory
from ..operation import Inputs
from ..process import Failure
from ..results import Status
from .tracked import Tracked

LONGEST_SPACER = 1 << 16


@dataclass(frozen=True)
class Checked:
    """A case that gave the right result."""

    seconds: float  # a rough figure, to size the timed blocks
    peak_bytes: int | None


class Worker:
    """`Pair` calls these methods by name."""

    tracked: Tracked
    inputs: Inputs

    def __init__(self) -> None:
        self.cpus = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []

    def load(self, tracked: Tracked, folder: Path) -> None:
        """Take up a case, and pay for its first call."""
        self.tracked, self.inputs = tracked, pickle.loads((folder / "inputs").read_bytes())
        self._pin(self.cpus)
        tracked.call(self.inputs, np.random.default_rng(0)).run()

    def check(self, tracked: Tracked, folder: Path) -> Checked:
        self.load(tracked, folder)
        call = tracked.call(self.inputs, np.random.default_rng(0))
        peaks = [memory.peak_of(call.run)[1] for _ in range(3)]
        accuracy = pickle.loads((folder / "check").read_bytes())(call.collect(call.run()))
        if complaint := accuracy.complaint():
            raise Failure(Status.WRONG, complaint)
        seconds = min(call.clock(call.run, 1) for _ in range(3))
        return Checked(seconds, None if None in peaks else min(peak or 0 for peak in peaks))

    def block(self, calls: int, seed: int) -> float:
        """Seconds a call. The seed decides the core and the memory, alike for both revisions."""
        rng = np.random.default_rng(seed)
        if self.cpus and self.tracked.case.workers == 1:
            self._pin([self.cpus[seed % len(self.cpus)]])
        call = self.tracked.call(self.inputs, rng)
        # What the call allocates for itself moves too, when something else is in its way.
        spacer = np.empty(int(rng.integers(LONGEST_SPACER)), np.uint8)
        call.clock(call.run, 1 + calls // 8)  # the other revision has just had the caches
        seconds = call.clock(call.run, calls) / calls
        del spacer
        return seconds

    def _pin(self, cpus: list[int]) -> None:
        if sys.platform == "linux":
            os.sched_setaffinity(0, cpus)
