"""Run the tracked cases on two revisions: build, check the results, then time."""

import math
import pickle
import random
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from ..case import BenchError
from ..process import Failure
from ..results import Status
from . import revisions
from .decide import Verdict, decide
from .outcome import Finding, Outcome, matches
from .pair import Pair, Timing
from .revisions import Build
from .tracked import Tracked, has_device, load_tracked
from .worker import Checked


def compare(
    base: str,
    head: str | None,
    suites: Sequence[str],
    only: Sequence[str],
    accept: Sequence[str],
    threshold_percent: float,
    tell: Callable[[str], None],
) -> Outcome:
    """Compare two revisions of the current directory's repository. No `head` is its working tree.

    `tell` gets a line at each stage. Raises BenchError if nothing could be run.
    """
    if not 0 < threshold_percent < math.inf:
        raise BenchError(f"--threshold: expected a positive percentage, got {threshold_percent:g}")
    cases = _select(load_tracked(suites), only)
    repository = revisions.find_repository(Path.cwd())
    sides = [revisions.resolve(repository, name) for name in (base, head)]

    cache = revisions.cache_directory()
    tell(f"Building {sides[0].name} and {sides[1].name}")
    with ThreadPoolExecutor() as threads:
        builds = list(threads.map(lambda side: revisions.build(repository, side, cache), sides))
    revisions.drop_old_builds(cache)

    with tempfile.TemporaryDirectory() as scratch:
        trial = _Trial(cases, builds, Path(scratch), tell)
        findings = trial.run(threshold_percent / 100)
    for finding in findings:
        finding.accepted = finding.verdict == Verdict.SLOWER and matches(finding.name, accept)
    return Outcome(
        base=sides[0], head=sides[1], threshold_percent=threshold_percent, findings=findings
    )


def _select(cases: list[Tracked], only: Sequence[str]) -> list[Tracked]:
    for pattern in only:
        if not any(matches(tracked.name, [pattern]) for tracked in cases):
            raise BenchError(
                f"--only: no case has all the words of {pattern!r}; "
                f"a case is named like {cases[0].name!r}, and the option repeats for several"
            )
    return [tracked for tracked in cases if not only or matches(tracked.name, only)]


class _Trial:
    """The state of one comparison, by case name."""

    def __init__(
        self, cases: list[Tracked], builds: list[Build], scratch: Path, tell: Callable[[str], None]
    ) -> None:
        self.builds, self.tell = builds, tell
        self.cases = {tracked.name: tracked for tracked in cases}
        self.count = f"{len(cases)} case{'s' * (len(cases) != 1)}"
        self.folders = {name: scratch / str(number) for number, name in enumerate(self.cases)}
        self.findings = {name: Finding(name) for name in self.cases}
        self.rough_seconds: dict[str, float] = {}
        self.timings: dict[str, list[Timing]] = defaultdict(list)
        self.pairs = 0
        self.rng = random.Random()  # unseeded, so that a second run is a second opinion

    def run(self, threshold: float) -> list[Finding]:
        self.tell(f"Compiling and checking {self.count}")
        with Pair(*self.builds) as pair:
            for name in self.cases:
                self._check(pair, name)
        decided = decide(list(self.rough_seconds), self._measure_pair, threshold)
        for name, (verdict, estimate) in decided.items():
            finding, timings = self.findings[name], self.timings[name]
            finding.verdict, finding.estimate = verdict, estimate
            finding.base_seconds = median(timing.base_seconds for timing in timings)
            finding.head_seconds = finding.base_seconds * estimate.ratio
            finding.pair_ratios = [math.exp(timing.log_ratio) for timing in timings]
        return list(self.findings.values())

    def _check(self, pair: Pair, name: str) -> None:
        tracked, finding, folder = self.cases[name], self.findings[name], self.folders[name]
        if not has_device(device := tracked.operation.device):
            finding.verdict, finding.detail = Verdict.SKIPPED, f"there is no {device} device"
            return
        folder.mkdir()
        inputs = tracked.operation.inputs(tracked.case)
        (folder / "inputs").write_bytes(pickle.dumps(inputs))
        (folder / "check").write_bytes(pickle.dumps(tracked.operation.check(tracked.case, inputs)))
        base, head = pair.ask_both("check", tracked, folder)
        (folder / "check").unlink()
        if isinstance(base, Checked) and isinstance(head, Checked):
            self.rough_seconds[name] = max(base.seconds, head.seconds)
            finding.base_peak_bytes, finding.head_peak_bytes = base.peak_bytes, head.peak_bytes
        else:
            finding.verdict, finding.detail = _blame(base, head)

    def _measure_pair(self, names: Sequence[str]) -> dict[str, float]:
        self.pairs += 1
        self.tell(f"Pair {self.pairs}: timing {len(names)} of {self.count}")
        log_ratios = {}
        with Pair(*self.builds) as pair:
            for name in self.rng.sample(names, len(names)):
                answers: Any = pair.ask_both("load", self.cases[name], self.folders[name])
                if not any(answers):
                    answers = pair.race(self.rough_seconds[name], self.rng)
                if isinstance(answers, Timing):
                    self.timings[name].append(answers)
                    log_ratios[name] = answers.log_ratio
                else:
                    finding = self.findings[name]
                    finding.verdict, finding.detail = _blame(*answers)
        return log_ratios


def _blame(base: Any, head: Any) -> tuple[Verdict, str]:
    """The verdict and its reason, when at least one side's answer is a Failure."""
    if not isinstance(head, Failure):
        return Verdict.NEW, f"BASE: {base.detail}"
    if head.status == Status.WRONG:
        return Verdict.WRONG, head.detail
    if isinstance(base, Failure) and base.status != Status.WRONG:
        return Verdict.SKIPPED, f"neither revision runs it: {head.detail}"
    return Verdict.BROKEN, head.detail
