"""An outcome as Markdown for a pull request, as JSON, and as lines for a terminal."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from .. import units
from ..files import write_atomically
from .decide import Verdict
from .outcome import Finding, Outcome
from .revisions import Revision

FORMAT_VERSION = 1
COLUMNS = "Verdict", "Case", "BASE", "HEAD", "Ratio", "Interval", "Pairs", "Note"


def write_files(outcome: Outcome, machine: Mapping[str, str], out: Path) -> None:
    write_atomically(out / "gate.md", as_markdown(outcome, machine).encode(errors="replace"))
    write_atomically(out / "gate.json", as_json(outcome, machine).encode())


def remove_files(out: Path) -> None:
    """An earlier run's verdict must not pass for that of a run that stops early."""
    for name in "gate.md", "gate.json":
        (out / name).unlink(missing_ok=True)


def headline(outcome: Outcome) -> str:
    counts = Counter(_verdict(finding) for finding in _gravest_first(outcome))
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    if rises := sum(finding.memory_rose for finding in outcome.findings):
        tally += f"; peak memory rose in {rises}"
    answer = "Passed", "Failed", f"Could not measure ({outcome.doubt})"
    return f"{answer[outcome.exit_code]}: {tally}"


def as_text(outcome: Outcome) -> str:
    rows = [COLUMNS, *(_cells(finding, finding.detail) for finding in _gravest_first(outcome))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join([*lines, "", *outcome.notes, headline(outcome)])


def as_markdown(outcome: Outcome, machine: Mapping[str, str]) -> str:
    findings = _gravest_first(outcome)
    usual = Verdict.SAME, Verdict.SKIPPED
    notable = [f for f in findings if f.verdict not in usual or f.memory_rose]
    others = [finding for finding in findings if finding not in notable]
    parts = [
        f"## Performance gate\n\n**{headline(outcome)}**",
        f"The ratio is the time of HEAD ({_revision(outcome.head)}) over that of BASE "
        f"({_revision(outcome.base)}), and the threshold is {outcome.threshold_percent:g}%. "
        f"Measured on {_code(machine['CPU'])} with {machine['Threads']} threads.",
    ]
    if notable:
        parts.append(_table(notable))
    if any(finding.fails and finding.verdict == Verdict.SLOWER for finding in findings):
        parts.append("If a slowdown is intended, name its cases with `--accept PATTERN`.")
    if others:
        summary = f"<summary>Same or skipped: {len(others)}</summary>"
        parts += [f"<details>{summary}", _table(others), "</details>"]
    parts += map(_code, outcome.notes)
    return "\n\n".join(parts) + "\n"


def as_json(outcome: Outcome, machine: Mapping[str, str]) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "exit_code": outcome.exit_code,
        "summary": headline(outcome),
        "base": asdict(outcome.base),
        "head": asdict(outcome.head),
        "threshold_percent": outcome.threshold_percent,
        "machine": dict(machine),
        "notes": list(outcome.notes),
        "cases": [asdict(f) | {"memory_rose": f.memory_rose} for f in outcome.findings],
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _gravest_first(outcome: Outcome) -> list[Finding]:
    def rank(finding: Finding) -> tuple[int, float]:
        ratio = finding.estimate.ratio if finding.estimate else 1
        return list(Verdict).index(finding.verdict), -ratio

    return sorted(outcome.findings, key=rank)


def _verdict(finding: Finding) -> str:
    return f"{finding.verdict} (accepted)" if finding.accepted else finding.verdict


def _cells(finding: Finding, note: str) -> tuple[str, ...]:
    figures = [""] * 5
    if (found := finding.estimate) and finding.base_seconds and finding.head_seconds:
        times = map(units.seconds, (finding.base_seconds, finding.head_seconds))
        interval = f"{found.low:.3f} to {found.high:.3f}"
        figures = [*times, f"{found.ratio:.3f}", interval, str(found.pairs)]
    if finding.memory_rose:
        peaks = finding.base_peak_bytes, finding.head_peak_bytes
        before, after = (units.nbytes(peak or 0) for peak in peaks)
        note = f"peak memory rose from {before} to {after} {note}".strip()
    return _verdict(finding), finding.name, *figures, note


def _table(findings: list[Finding]) -> str:
    rows = [COLUMNS, ("---", "---", *["--:"] * 5, "---")]
    for finding in findings:
        verdict, name, *rest = _cells(finding, _code(finding.detail))
        rows.append((f"**{verdict}**" if finding.fails else verdict, _code(name), *rest))
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in rows)


def _revision(revision: Revision) -> str:
    if revision.commit is None:
        return "the working tree"
    short = revision.commit[:8]
    return (
        short if revision.commit.startswith(revision.name) else f"{_code(revision.name)}, {short}"
    )


def _code(text: str) -> str:
    """A code span, in which names and error messages are never markup, links or mentions."""
    text = " ".join(text.split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return text and (f"{fence} {text} {fence}" if "`" in text else f"`{text}`")
