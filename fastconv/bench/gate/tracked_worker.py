"""Runs in one revision's own process, where it checks and times one tracked case at a time."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from .. import memory
from ..operation import Inputs
from ..process import Failure
from ..results import Status
from .tracked import Tracked
from .worker import Block, Checked, deepened, move_to_core

STACK_BYTES = 8 << 20
STACK_STEP = 16 << 10  # whole pages on every system


class TrackedWorker:
    """`TrackedSuite` and `Pair` call these methods by name."""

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

    def block(self, calls: int, runs: int, seed: int) -> Block:
        """The seed decides the core and the memory, alike for both revisions."""
        # A new thread has a new stack, and new copies of the buffers that are kept per thread.
        threading.stack_size(STACK_BYTES + STACK_STEP * (seed >> 16 & 63))
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(deepened(partial(self._time, calls, runs, seed))).result()

    def _time(self, calls: int, runs: int, seed: int) -> Block:
        move_to_core(seed, stay=self.tracked.case.workers == 1)
        rng = np.random.default_rng(seed)
        call = self.tracked.call(self.inputs, rng)
        clutter = self.tracked.clutter(rng)
        block = [call.clock(call.run, calls) / calls for _ in range(runs)]
        del clutter
        return block
