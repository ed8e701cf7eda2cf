"""Run a suite's cases on two revisions: build, check the results, then time."""

import importlib.util
import math
import os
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
from .decide import Estimate, Mean, Verdict, decide
from .outcome import Finding, Outcome, matches
from .pair import LONGEST_CALL_FOR_MEAN, Pair, Race, Side, Timing
from .revisions import Build
from .suite import Suite
from .tracked_suite import TrackedSuite
from .worker import Checked, Skipped

ASV_CONFIGS = "asv.conf.json", "asv.conf.jsonc"


def compare(
    base: str,
    head: str | None,
    suites: Sequence[str],
    only: Sequence[str],
    accept: Sequence[str],
    threshold_percent: float,
    tell: Callable[[str], None],
) -> Outcome:
    """Compare two revisions of the current directory's project. No `head` is its working tree.

    `tell` gets a line at each stage. Raises BenchError if nothing could be run.
    """
    if not 0 < threshold_percent < math.inf:
        raise BenchError(f"--threshold: expected a positive percentage, got {threshold_percent:g}")
    suite = find_suite(Path.cwd().resolve(), suites, only)
    sides = [revisions.resolve(suite.project.repository, name) for name in (base, head)]

    cache = revisions.cache_directory()
    tell(f"Building {sides[0].name} and {sides[1].name}")
    with ThreadPoolExecutor() as threads:
        builds = list(threads.map(lambda side: revisions.build(suite.project, side, cache), sides))
    revisions.drop_old_builds(cache)

    with tempfile.TemporaryDirectory() as scratch:
        findings = _Trial(suite, builds, Path(scratch), tell).run(threshold_percent / 100)
    for finding in findings:
        finding.accepted = finding.verdict == Verdict.SLOWER and matches(finding.name, accept)
    return Outcome(
        base=sides[0],
        head=sides[1],
        threshold_percent=threshold_percent,
        findings=findings,
        notes=suite.notes,
    )


def find_suite(start: Path, suites: Sequence[str], only: Sequence[str]) -> Suite:
    """That of the nearest project at or above `start`, or else of the repository's only one."""
    for folder in start, *start.parents:
        if (folder / "fastconv" / "__init__.py").is_file():
            return TrackedSuite(folder, suites or ["gate"], only)
        for path in filter(Path.is_file, map(folder.joinpath, ASV_CONFIGS)):
            if suites:
                raise BenchError(
                    f"--suite is for fastconv's cases; use --only with those of {path}"
                )
            if not importlib.util.find_spec("asv"):
                raise BenchError(f"{path} needs asv: pip install asv")
            from .asv_suite import AsvSuite

            return AsvSuite(path, only)
        if (folder / ".git").exists():
            break
    root = revisions.find_repository(start)
    listed = revisions.git(root, "ls-files", "-z", *(f"*/{name}" for name in ASV_CONFIGS))
    configs = [name for name in listed.split("\0") if (root / name).is_file()]
    if len(configs) == 1:
        return find_suite((root / configs[0]).parent, suites, only)
    raise BenchError(
        f"run the gate beside one of {', '.join(configs)}"
        if configs
        else f"{root} holds neither an asv.conf.json nor fastconv's source"
    )


class _Trial:
    """The state of one comparison, by case name."""

    def __init__(
        self, suite: Suite, builds: list[Build], scratch: Path, tell: Callable[[str], None]
    ) -> None:
        self.suite, self.builds, self.scratch, self.tell = suite, builds, scratch, tell
        self.findings: dict[str, Finding] = {}
        self.rough_seconds: dict[str, float] = {}
        self.timings: dict[str | Mean, list[Timing]] = defaultdict(list)
        self.pairs = 0
        self.rng = random.Random()  # unseeded, so that a second run is a second opinion

    def run(self, threshold: float) -> list[Finding]:
        with self._new_pair() as pair:
            self.findings = {name: Finding(name) for name in self.suite.names(pair)}
            self.count = f"{len(self.findings)} case{'s' * (len(self.findings) != 1)}"
            self.tell(f"Checking {self.count}")
            for name in self.findings:
                self._check(pair, name)
        brief = [name for name, s in self.rough_seconds.items() if s < LONGEST_CALL_FOR_MEAN]
        decided = decide([*self.rough_seconds, *map(Mean, brief)], self._measure_pair, threshold)
        for name in self.rough_seconds.keys() & decided.keys():  # which lacks those that failed
            finding, key = self.findings[name], _decisive(name, decided)
            finding.verdict, finding.estimate = decided[key]
            finding.base_seconds = median(timing.base_seconds for timing in self.timings[key])
            finding.head_seconds = finding.base_seconds * finding.estimate.ratio
            finding.pair_ratios = [math.exp(timing.log_ratio) for timing in self.timings[key]]
            if key != name:
                finding.detail = (
                    f"by the mean; the usual call's ratio is {decided[name][1].ratio:.3f}"
                )
            elif name not in brief:
                finding.detail = "too long to look for a cost that few calls pay"
        return list(self.findings.values())

    def _new_pair(self) -> Pair:
        # The hash seed lays out every dict and set, so both sides get the same one.
        seed = os.environ.get("PYTHONHASHSEED") or str(self.rng.getrandbits(32))
        environment = {"PYTHONHASHSEED": seed, **self.suite.environment}
        return Pair(
            [
                Side(build, self.scratch / name, self.suite.make_worker, environment)
                for name, build in zip(("base", "head"), self.builds, strict=True)
            ]
        )

    def _check(self, pair: Pair, name: str) -> None:
        finding = self.findings[name]
        base, head = self.suite.check(pair, name, self.scratch)
        if isinstance(base, Checked) and isinstance(head, Checked):
            self.rough_seconds[name] = max(base.seconds, head.seconds)
            finding.base_peak_bytes, finding.head_peak_bytes = base.peak_bytes, head.peak_bytes
        else:
            finding.verdict, finding.detail = _blame(base, head)

    def _measure_pair(self, keys: Sequence[str | Mean]) -> dict[str | Mean, float]:
        names = [name for name in self.rough_seconds if name in keys or Mean(name) in keys]
        self.pairs += 1
        self.tell(f"Pair {self.pairs}: timing {len(names)} of {self.count}")
        timings: dict[str | Mean, Timing] = {}
        with self._new_pair() as pair:
            for name in self.rng.sample(names, len(names)):
                answers: Any = pair.on_both(self.suite.load, name)
                if not any(answers):
                    seconds, timeout = self.rough_seconds[name], self.suite.timeout(name)
                    answers = pair.race(seconds, Mean(name) in keys, timeout, self.rng)
                pair.on_both(self.suite.unload, name)
                if isinstance(answers, Race):
                    timings |= {name: answers.usual(), Mean(name): answers.mean()}
                else:
                    del self.rough_seconds[name]
                    self.findings[name].verdict, self.findings[name].detail = _blame(*answers)
        for key in timings.keys() & keys:
            self.timings[key].append(timings[key])
        return {key: timings[key].log_ratio for key in keys if key in timings}


def _decisive(name: str, decided: dict[Any, tuple[Verdict, Estimate]]) -> str | Mean:
    """The mean where it was judged, unless its noise would hide that the usual call is slower."""
    if Mean(name) not in decided:
        return name
    verdicts = decided[name][0], decided[Mean(name)][0]
    return name if verdicts == (Verdict.SLOWER, Verdict.INCONCLUSIVE) else Mean(name)


def _blame(base: Any, head: Any) -> tuple[Verdict, str]:
    """The verdict and its reason, when at least one side's answer is Skipped or a Failure."""
    if isinstance(head, Skipped):
        return Verdict.SKIPPED, head.detail
    if not isinstance(head, Failure):
        return Verdict.NEW, f"BASE: {base.detail}"
    if head.status == Status.WRONG:
        return Verdict.WRONG, head.detail
    if isinstance(base, Skipped) or (isinstance(base, Failure) and base.status != Status.WRONG):
        return Verdict.SKIPPED, f"neither revision runs it: {head.detail}"
    return Verdict.BROKEN, head.detail
