"""What the gate needs of a kind of case: fastconv's own, or another project's asv benchmarks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .pair import TIMEOUT, Pair, Side
from .revisions import Project


class Suite(ABC):
    """Its worker answers `block(calls, runs, seed)` for the case that is loaded."""

    project: Project
    make_worker: str  # the code that a `Side` starts with
    environment: Mapping[str, str] = {}
    notes: Sequence[str] = ()  # on what was left out

    @abstractmethod
    def names(self, pair: Pair) -> list[str]:
        """The cases to compare."""

    @abstractmethod
    def check(self, pair: Pair, name: str, scratch: Path) -> list[Any]:
        """Run the case for the first time. Each side gives Checked, Skipped or a Failure."""

    @abstractmethod
    def load(self, side: Side, name: str) -> Any:
        """Make a checked case ready for timing. Gives None if it is."""

    def unload(self, side: Side, name: str) -> None:  # noqa: B027
        """Follows every load, also one that failed."""

    def timeout(self, name: str) -> float:
        return TIMEOUT
