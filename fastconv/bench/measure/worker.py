"""Runs in a backend's own process, where it prepares, checks and times one case at a time."""

import copy
import pickle
import zlib
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import scipy.sparse

from .. import memory, timer
from ..accuracy import Accuracy, precision
from ..case import Case
from ..operation import laid_out
from ..operations import operations
from ..process import Failure
from ..results import Status
from . import diagnosis
from .backends import BackendName


class BackendWorker:
    """The runner calls these methods by name. Those that return a dict give fields of a Row."""

    trial: "Trial"

    def __init__(self, import_seconds: float) -> None:
        self.import_seconds = import_seconds  # of fastconv, which its first case is charged with
        self.attempted: set[str] = set()
        self.shares: list[float] = []  # the product's, in each sample of a call with stages

    def prepare(self, named: BackendName, case: Case, folder: Path) -> dict[str, Any]:
        self.trial = trial = Trial(named, case, folder)
        seconds = trial.prepare_seconds + self.import_seconds * (named.ours and not self.attempted)
        fresh = case.operation not in self.attempted
        self.attempted.add(case.operation)
        return {
            "note": trial.backend.note,
            "prepare_seconds": seconds,
            "sizes": dict(trial.call.sizes),
            "fresh": fresh,
        }

    def first_call(self) -> dict[str, Any]:
        result, seconds = self.trial.run()
        self.trial.verify(result)
        return {"first_seconds": seconds}

    def second_call(self) -> dict[str, Any]:
        """Free of one-time costs, and on other contents."""
        self._take_share()
        self.shares.clear()
        seconds, peak = self.trial.run_on_other_contents()
        return {"error": self.trial.error, "peak_bytes": peak, "samples": [seconds]}

    def recheck(self) -> float:
        seconds, _ = self.trial.run_on_other_contents()
        self._take_share()
        return seconds

    def sample(self, estimate: float) -> float:
        seconds = timer.sample(self.trial.call.run, estimate, self.trial.call.clock)
        self._take_share()
        return seconds

    def parts(self, total: float) -> dict[str, Any]:
        call, seconds = self.trial.call, {}
        if call.stages:
            share = median(self.shares)
            seconds = {"build": total * (1 - share), "product": total * share}
        for name, set_up in call.parts.items():
            run = set_up()
            first = call.clock(run, 1)
            rounds = range(1 if first > 0.1 else 5)
            seconds[name] = median(timer.sample(run, first, call.clock) for _ in rounds)
        return {"parts": seconds}

    def release(self) -> None:
        vars(self).pop("trial", None)

    def limit(self, name: str, *arguments: Any) -> Any:
        """A function of `limits`, which is imported late so that peers never load Numba."""
        from . import limits

        return getattr(limits, name)(*arguments)

    def _take_share(self) -> None:
        if stages := self.trial.call.stages:
            self.shares.append(stages.take_share())


class Trial:
    """One backend on one case, whose inputs hold two sets of contents in turn.

    The arrays stay the same objects, so a result that was kept, by whatever key, is found out.
    Checks are read from `folder` at each use, since each is several times the result's size.
    """

    def __init__(self, named: BackendName, case: Case, folder: Path) -> None:
        self.case, self.folder, self.operation = case, folder, operations()[case.operation]
        # Copied, so that NumPy allocates the arrays, as it would a user's.
        self.inputs = laid_out(case, copy.deepcopy(self._read("inputs")))
        self.prints = _fingerprints(self.inputs)
        self.contents = 0  # which of the two sets
        self.holds_copy: bool | None = None  # as after an upload; unknown until contents change
        self.error = 0.0
        start = perf_counter()
        self.backend = named.load(self.operation)
        self.call = self.backend.prepare(case, self.inputs)
        self.prepare_seconds = perf_counter() - start

    def run(self) -> tuple[Any, float]:
        return timer.timed(self.call.run, self.call.clock)

    def run_on_other_contents(self) -> tuple[float, int | None]:
        """One verified call's seconds, and the first time its peak memory."""
        if self.holds_copy:  # the call that was timed is about to be replaced
            self.verify(self.run()[0])
        self._switch_contents()
        if self.holds_copy is None:
            (result, seconds), peak = memory.peak_of(self.run)
            self.holds_copy = bool(self._complaint(self._accuracy(result, self.contents)))
            if not self.holds_copy:
                return seconds, peak
        if self.holds_copy:
            del self.call
            self.call = self.backend.prepare(self.case, self.inputs)
            self.verify(self.run()[0])  # a first call again, with its one-time costs
            (_, seconds), peak = memory.peak_of(self.run)
            return seconds, peak
        result, seconds = self.run()
        self.verify(result)
        return seconds, None

    def verify(self, result: Any) -> None:
        self._refuse_changed_inputs()
        accuracy = self._accuracy(result, self.contents)
        if complaint := self._complaint(accuracy):
            causes = self._cause(result, accuracy), complaint
            raise Failure(Status.WRONG, ": ".join(filter(None, causes)))

    def _switch_contents(self) -> None:
        self._refuse_changed_inputs()
        self.contents = 1 - self.contents
        for name, value in self._read(f"contents{self.contents}").items():
            if isinstance(value, np.ndarray):
                self.inputs[name].flags.writeable = True  # which a backend may have turned off
                self.inputs[name][...] = value
            else:
                self.inputs[name] = value
        self.prints = _fingerprints(self.inputs)

    def _refuse_changed_inputs(self) -> None:
        for name, fingerprint in _fingerprints(self.inputs).items():
            if fingerprint != self.prints[name]:
                raise Failure(Status.WRONG, f"input changed: it wrote to its argument {name}")

    def _accuracy(self, result: Any, contents: int) -> Accuracy:
        if (collected := self.call.collect(result)) is None:
            raise Failure(Status.WRONG, "it returned None")
        return self._read(f"check{contents}")(collected)

    def _complaint(self, accuracy: Accuracy) -> str:
        """Also keeps the worst error of the right results, up to that of a window's whole sum."""
        ours = self.backend.method is not None
        complaint = accuracy.complaint(ours, self.call.tolerance or self.backend.tolerance)
        if not complaint:
            ceiling = 1 / float(precision(self.case["dtype"]).eps)
            self.error = max(self.error, min(accuracy.own, ceiling))
        return complaint

    def _cause(self, result: Any, accuracy: Accuracy) -> str:
        if self.holds_copy is not None:  # it has been right before
            if self._complaint(self._accuracy(result, 1 - self.contents)):
                return "right at first, but not on a later call"
            return "stale result, which belongs to the input's earlier contents"
        flipped = None
        if kernel := self.operation.flipped(self.inputs):
            check = self.operation.check(self.case, self.inputs | kernel)
            flipped = check(self.call.collect(result))
        return diagnosis.cause(accuracy, flipped)

    def _read(self, name: str) -> Any:
        with (self.folder / name).open("rb") as file:
            return pickle.load(file)


def _fingerprints(value: Any) -> Any:
    """What changes if an array among the inputs does."""
    if isinstance(value, dict):
        return {name: _fingerprints(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [*map(_fingerprints, value)]
    if scipy.sparse.issparse(value):  # whose entries SciPy may sort in place
        return int(value.tocoo().data.view(np.uint8).sum())
    return zlib.crc32(np.ascontiguousarray(value).data) if isinstance(value, np.ndarray) else None
