"""Runs in a backend's own process, where it prepares, checks and times one case at a time."""

import copy
import pickle
import sys
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from .. import memory, timer
from ..accuracy import Check
from ..case import Case
from ..operation import Backend, Call, laid_out
from ..operations import operations
from ..process import Failure
from ..results import Status
from .backends import BackendName


class BackendWorker:
    """The runner calls these methods by name. Those that return a dict give fields of a Row."""

    backend: Backend
    call: Call
    check: Check

    def __init__(self, import_seconds: float) -> None:
        self.import_seconds = import_seconds  # of fastconv, which its first case is charged with
        self.attempted: set[str] = set()

    def prepare(self, named: BackendName, case: Case, folder: Path) -> dict[str, Any]:
        operation = operations()[case.operation]
        # Copied, so that NumPy allocates the arrays, as it would a user's.
        inputs = laid_out(case, copy.deepcopy(pickle.loads((folder / "inputs").read_bytes())))
        with (folder / "check").open("rb") as file:
            self.check = pickle.load(file)
        start = perf_counter()
        self.backend = named.load(operation)
        self.call = self.backend.prepare(case, inputs)
        seconds = perf_counter() - start
        if named.ours and not self.attempted:
            seconds += self.import_seconds
        fresh = case.operation not in self.attempted
        self.attempted.add(case.operation)
        sizes = dict(self.call.sizes)
        return {
            "note": self.backend.note,
            "prepare_seconds": seconds,
            "sizes": sizes,
            "fresh": fresh,
        }

    def first_call(self) -> dict[str, Any]:
        result, seconds = timer.timed(self.call.run, self.call.clock)
        self._verify(result)
        return {"first_seconds": seconds}

    def second_call(self) -> dict[str, Any]:
        """Free of one-time costs. It is checked too, which catches a backend that spoils inputs."""
        (result, seconds), peak = memory.peak_of(
            lambda: timer.timed(self.call.run, self.call.clock)
        )
        error = self._verify(result)
        del self.check  # it is several times the result's size, and every backend has a copy
        return {"error": error, "peak_bytes": peak, "samples": [seconds]}

    def sample(self, estimate: float) -> float:
        return timer.sample(self.call.run, estimate, self.call.clock)

    def parts(self) -> dict[str, Any]:
        seconds = {}
        for name, set_up in self.call.parts.items():
            run = set_up()
            first = self.call.clock(run, 1)
            rounds = range(1 if first > 0.1 else 5)
            seconds[name] = median(timer.sample(run, first, self.call.clock) for _ in rounds)
        return {"parts": seconds}

    def release(self) -> None:
        for name in "call", "check":
            vars(self).pop(name, None)

    def limit(self, name: str, *arguments: Any) -> Any:
        """A function of `limits`, which is imported late so that peers never load Numba."""
        from . import limits

        return getattr(limits, name)(*arguments)

    def _verify(self, result: Any) -> float:
        if (collected := self.call.collect(result)) is None:
            raise Failure(Status.WRONG, "it returned None")
        accuracy = self.check(collected)
        ours = self.backend.method is not None
        if complaint := accuracy.complaint(ours, self.call.tolerance or self.backend.tolerance):
            raise Failure(Status.WRONG, complaint)
        return min(accuracy.own, sys.float_info.max)
