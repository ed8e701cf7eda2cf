"""What a comparison found, and what follows for the exit code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ..case import BenchError
from .decide import Estimate, Verdict
from .revisions import Revision

# A clear rise in peak memory passes both: pages and threads' scratch blur smaller ones.
MEMORY_FACTOR = 1.25
MEMORY_BYTES = 1 << 20


@dataclass
class Finding:
    """One case. Times are seconds a call, and peaks are the bytes that a call adds."""

    name: str
    verdict: Verdict = Verdict.INCONCLUSIVE
    estimate: Estimate | None = None
    accepted: bool = False
    detail: str = ""
    base_seconds: float | None = None
    head_seconds: float | None = None
    base_peak_bytes: int | None = None
    head_peak_bytes: int | None = None
    pair_ratios: list[float] = field(default_factory=list)  # those of screening first

    @property
    def fails(self) -> bool:
        bad = self.verdict in (Verdict.SLOWER, Verdict.WRONG, Verdict.BROKEN)
        return bad and not self.accepted

    @property
    def memory_rose(self) -> bool:
        base, head = self.base_peak_bytes, self.head_peak_bytes
        if base is None or head is None:
            return False
        return head > max(MEMORY_FACTOR * base, base + MEMORY_BYTES)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    base: Revision
    head: Revision
    threshold_percent: float
    findings: list[Finding]
    notes: Sequence[str] = ()  # on what was left out

    @property
    def doubt(self) -> str:
        """Why passing would prove nothing, or ""."""
        compared = [finding for finding in self.findings if finding.estimate]
        unsure = sum(finding.verdict == Verdict.INCONCLUSIVE for finding in compared)
        if not compared:
            return "no case ran on both revisions"
        if 2 * unsure > len(compared):
            return f"{unsure} of {len(compared)} cases are inconclusive; use a quieter machine"
        return ""

    @property
    def exit_code(self) -> int:
        return 1 if any(finding.fails for finding in self.findings) else 2 if self.doubt else 0


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether all the words of some pattern are in the name. A word may hold * and ?."""
    parts = [*name.split(), *name.partition(" ")[0].split(".")]  # asv's are module.Class.method
    return any(
        pattern.split()
        and all(any(fnmatchcase(part, word) for part in parts) for word in pattern.split())
        for pattern in patterns
    )


def select(names: Sequence[str], only: Sequence[str]) -> list[str]:
    for pattern in only:
        if not any(matches(name, [pattern]) for name in names):
            raise BenchError(
                f"--only: no case has all the words of {pattern!r}; "
                f"a case is named like {names[0]!r}, and the option repeats for several"
            )
    return [name for name in names if not only or matches(name, only)]
