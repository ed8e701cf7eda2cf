"""Runs in one revision's own process, where asv_runner sets up and calls asv benchmarks."""

import os
import pickle
import re
import sys
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

from asv_runner import discovery
from asv_runner.benchmarks.mark import SkipNotImplemented

from .worker import Block, Checked, Skipped, deepened, move_to_core

CACHE = Path("cache.pickle")
LEFT = 113  # the exit code of a process that is done with its case
CHECK_SECONDS = 0.02
LEAST_SECONDS = 1e-9  # a benchmark's own timer may be too coarse to see a call


@dataclass(frozen=True, kw_only=True)
class AsvCase:
    """One benchmark with one combination of its parameters."""

    name: str
    benchmark: str
    values: tuple[str, ...]  # their reprs
    index: int
    combinations: int
    timeout: float | None
    cache_key: str | None
    cache_timeout: float | None


@dataclass(kw_only=True)
class Listing:
    cases: list[AsvCase] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # the benchmarks of other kinds
    error: str = ""  # the first that an import raised


class AsvWorker:
    """`AsvSuite` and `Pair` call these methods by name. A case lasts from `enter` to `leave`."""

    def __init__(self, root: str, forking: bool) -> None:
        self.root, self.forking = root, forking
        self.entered = self.is_set_up = False

    def discover(self, folder: Path) -> Listing:
        _change_to(folder)
        listing = Listing()
        try:
            benchmarks = list(discovery.disc_benchmarks(self.root))
        except Exception as error:
            listing.error = f"{type(error).__name__}: {error}"
            benchmarks = list(discovery.disc_benchmarks(self.root, ignore_import_errors=True))
        for benchmark in benchmarks:
            if benchmark.type == "time" and not _is_raw(benchmark):
                listing.cases += _cases(benchmark)
            else:
                listing.others.append(benchmark.name)
        return listing

    def enter(self, case: AsvCase, folder: Path) -> None:
        """Import the benchmark, and go on in a fork, so that no case sees what another changed."""
        _change_to(folder)
        self.case = case
        self.benchmark = discovery.get_benchmark_from_name(self.root, case.benchmark)
        if sys.platform != "win32" and self.forking and (child := os.fork()):
            # The child answers until `leave`, and this call's return is the answer to that.
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if code < 0:
                os.kill(os.getpid(), -code)
            if code != LEFT:
                os._exit(code)
        else:
            self.entered = True

    def leave(self) -> None:
        if self.entered:
            try:
                if self.is_set_up:
                    self.benchmark.do_teardown()
            finally:
                os._exit(LEFT)

    def fill_cache(self) -> None:
        CACHE.write_bytes(pickle.dumps(self.benchmark.do_setup_cache()))

    def load(self) -> Skipped | None:
        """Set the case up, and pay for its first call."""
        benchmark, case = self.benchmark, self.case
        # Parameters may follow the installed revision, and a repr may differ between processes.
        combinations = list(product(*benchmark.params))
        if case.values in combinations:
            benchmark.set_param_idx(combinations.index(case.values))
        elif len(combinations) == case.combinations:
            benchmark.set_param_idx(case.index)
        else:
            return Skipped("it lacks these parameters")
        if case.cache_key:
            benchmark.set_cache(pickle.loads(CACHE.read_bytes()))
        skipped = benchmark.do_setup()
        self.is_set_up = True
        if skipped:
            return Skipped("the benchmark skips itself")
        benchmark.benchmark_timing = self._take_timer
        try:
            benchmark.do_run()
            self._run(1)
        except SkipNotImplemented:
            return Skipped("the benchmark skips itself")
        return None

    def check(self) -> Checked:
        began = perf_counter()
        samples: list[float] = []
        while perf_counter() < began + CHECK_SECONDS:
            # Where asv chooses the number, many calls share one setup and one start of the timer.
            calls = 1 if self.number else 2 ** len(samples)
            start = perf_counter()
            self._run(calls)
            samples.append((perf_counter() - start) / calls)
        return Checked(seconds=min(samples))

    def block(self, calls: int, runs: int, seed: int) -> Block:
        move_to_core(seed, stay=False)  # the benchmark may use threads
        return deepened(partial(self._runs, calls, runs))()

    def _take_timer(self, timer: Any, *_: Any, number: int, **__: Any) -> tuple[list[float], int]:
        """In place of asv's sampling loop. Its timer repeats teardown and setup as asv does."""
        self.timer, self.number = timer, number
        return [], 1

    def _runs(self, calls: int, runs: int) -> Block:
        return [self._run(calls) for _ in range(runs)]

    def _run(self, calls: int) -> float:
        """Seconds a call. Where `number` is fixed, `calls` counts samples of that many."""
        number, samples = (self.number, calls) if self.number else (calls, 1)
        seconds = sum(self.timer.timeit(number) for _ in range(samples))
        return max(seconds / (number * samples), LEAST_SECONDS)


def _is_raw(benchmark: Any) -> bool:
    return type(benchmark).__name__ == "TimerawBenchmark"  # whose `type` is "time" too


def _cases(benchmark: Any) -> list[AsvCase]:
    combinations = list(product(*benchmark.params))
    cases = []
    for index, values in enumerate(combinations):
        words = (
            _word(value, others) for value, others in zip(values, benchmark.params, strict=True)
        )
        label = (f"{key}={word}" for key, word in zip(benchmark.param_names, words, strict=True))
        cases.append(
            AsvCase(
                name=" ".join([benchmark.name, *label]),
                benchmark=benchmark.name,
                values=values,
                index=index,
                combinations=len(combinations),
                timeout=benchmark.timeout,
                cache_key=benchmark.setup_cache_key,
                cache_timeout=benchmark.setup_cache_timeout,
            )
        )
    return cases


def _word(value: str, others: list[str]) -> str:
    """A repr without its spaces and quotes, so that patterns can match it, if that is unique."""
    words = [re.sub(r"[\s']", "", other) for other in others]
    word = words[others.index(value)]
    return word if words.count(word) == 1 else value


def _change_to(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
