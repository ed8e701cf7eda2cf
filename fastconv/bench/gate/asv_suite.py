"""Another project's asv benchmarks, as the gate runs them."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asv.config import Config
from asv.util import UserError

from ..case import BenchError
from ..process import Failure
from .asv_project import AsvProject, matrix_variables
from .asv_worker import AsvCase, Listing
from .outcome import select
from .pair import TIMEOUT, Pair, Side
from .suite import Suite

NAMES_IN_A_NOTE = 20
MAKE_WORKER = """
import runpy
clutter = runpy.run_path({start!r})["start"]({root!r})
from fastconv.bench.gate.asv_worker import AsvWorker
worker = AsvWorker({root!r}, {forking})
"""


class AsvSuite(Suite):
    """As in asv, the benchmarks are those of the checkout, whichever revision is installed."""

    def __init__(self, path: Path, only: Sequence[str]) -> None:
        try:
            config = Config.load(str(path))
        except (UserError, ValueError) as error:
            raise BenchError(f"{path}: {error}") from error
        self.only, self.default_timeout = only, config.default_benchmark_timeout
        self.project = project = AsvProject.from_config(config, path.parent)
        self.root = (path.parent / config.benchmark_dir).resolve()
        if not self.root.is_dir():
            raise BenchError(f"{path}: its benchmark_dir, {self.root}, is not a folder")
        forking = sys.platform == "linux" and config.launch_method != "spawn"
        start = str(Path(__file__).with_name("asv_start.py"))
        self.make_worker = MAKE_WORKER.format(start=start, root=str(self.root), forking=forking)
        self.environment = project.variables | matrix_variables(config, "env_nobuild")
        self.environment |= {"PYTHONDONTWRITEBYTECODE": "1"}  # in the checkout
        self.cases: dict[str, AsvCase] = {}
        self.caches: dict[Path, Failure | None] = {}  # how each folder's `setup_cache` ended

    def names(self, pair: Pair) -> list[str]:
        answers = pair.on_both(lambda side: side.ask("discover", side.folder, timeout=TIMEOUT))
        base, head = (Listing(error=a.detail) if isinstance(a, Failure) else a for a in answers)
        at_head = {case.benchmark for case in head.cases}
        lost = [case for case in base.cases if case.benchmark not in at_head]
        self.cases = {case.name: case for case in [*head.cases, *lost]}
        self.notes = notes = []
        if others := sorted({*base.others, *head.others}):
            shown = ", ".join(others[:NAMES_IN_A_NOTE]) + ", ..." * (len(others) > NAMES_IN_A_NOTE)
            notes.append(f"Left out {len(others)} of other kinds than time_*: {shown}")
        if head.error:
            notes.append(f"Not all of the benchmarks import with HEAD: {head.error}")
        if not self.cases:
            raise BenchError(". ".join([f"found no time_* benchmark in {self.root}", *notes]))
        return select(list(self.cases), self.only)

    def check(self, pair: Pair, name: str, scratch: Path) -> list[Any]:
        return pair.on_both(self._check, name)

    def load(self, side: Side, name: str) -> Any:
        side.ask("enter", self.cases[name], self._folder(side, name), timeout=TIMEOUT)
        return side.ask("load", timeout=self.timeout(name))

    def unload(self, side: Side, name: str) -> None:
        if side.child:
            with contextlib.suppress(Failure):  # a process that did not fork just ends
                side.ask("leave", timeout=self.timeout(name))

    def timeout(self, name: str) -> float:
        return self.cases[name].timeout or self.default_timeout

    def _folder(self, side: Side, name: str) -> Path:
        """Benchmarks that share a `setup_cache` run where it did, among the files that it left."""
        case = self.cases[name]
        return side.folder / f"{hash(case.cache_key or name):x}"

    def _check(self, side: Side, name: str) -> Any:
        if self.cases[name].cache_key:
            self._fill_cache(side, name)
        try:
            return self.load(side, name) or side.ask("check", timeout=self.timeout(name))
        finally:
            self.unload(side, name)

    def _fill_cache(self, side: Side, name: str) -> None:
        """Once for each revision, in a process of its own."""
        case, folder = self.cases[name], self._folder(side, name)
        if folder not in self.caches:
            sharers = (n for n, other in self.cases.items() if other.cache_key == case.cache_key)
            timeout = case.cache_timeout or max(map(self.timeout, sharers))
            try:
                side.ask("enter", case, folder, timeout=TIMEOUT)
                try:
                    self.caches[folder] = side.ask("fill_cache", timeout=timeout)
                except Failure as failure:
                    self.caches[folder] = Failure(failure.status, f"setup_cache: {failure.detail}")
            finally:
                self.unload(side, name)
        if outcome := self.caches[folder]:
            raise outcome
