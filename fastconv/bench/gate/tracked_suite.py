"""fastconv's own cases, as the gate runs them."""

import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..case import BenchError
from .outcome import select
from .pair import TIMEOUT, Pair, Side
from .revisions import Project, find_repository
from .suite import Suite
from .tracked import has_device, load_tracked
from .worker import Skipped


class _Fastconv(Project):
    def install(self, source: Path, site: Path) -> None:
        super().install(source, site)
        if not (site / "fastconv" / "__init__.py").is_file():  # or this copy would be timed
            raise BenchError("it does not install a fastconv package")


class TrackedSuite(Suite):
    make_worker = f"""
import runpy
runpy.run_path({str(Path(__file__).with_name("mount.py"))!r})["mount"]()
from fastconv.bench.gate.tracked_worker import TrackedWorker
worker = TrackedWorker()
"""

    def __init__(self, folder: Path, suites: Sequence[str], only: Sequence[str]) -> None:
        self.cases = {tracked.name: tracked for tracked in load_tracked(suites)}
        self.chosen = select(list(self.cases), only)
        self.folders: dict[str, Path] = {}
        repository = find_repository(folder)
        self.project = _Fastconv(repository, folder.relative_to(repository))

    def names(self, pair: Pair) -> list[str]:
        return self.chosen

    def check(self, pair: Pair, name: str, scratch: Path) -> list[Any]:
        tracked = self.cases[name]
        if not has_device(device := tracked.operation.device):
            return [Skipped(f"there is no {device} device")] * 2
        self.folders[name] = folder = Path(tempfile.mkdtemp(dir=scratch))
        inputs = tracked.operation.inputs(tracked.case)
        (folder / "inputs").write_bytes(pickle.dumps(inputs))
        (folder / "check").write_bytes(pickle.dumps(tracked.operation.check(tracked.case, inputs)))
        answers = pair.on_both(lambda side: side.ask("check", tracked, folder, timeout=TIMEOUT))
        (folder / "check").unlink()
        return answers

    def load(self, side: Side, name: str) -> None:
        side.ask("load", self.cases[name], self.folders[name], timeout=TIMEOUT)
