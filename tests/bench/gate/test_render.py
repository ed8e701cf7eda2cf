import json

import pytest
from markdown_it import MarkdownIt

from fastconv.bench.gate import render
from fastconv.bench.gate.decide import Estimate, Verdict
from fastconv.bench.gate.outcome import Finding, Outcome, matches
from fastconv.bench.gate.revisions import Revision

MACHINE = {"CPU": "Some CPU", "Threads": "2"}
TIMED = {
    "estimate": Estimate(ratio=1.05, low=1.04, high=1.06, confidence=0.99, pairs=8),
    "base_seconds": 1,
    "head_seconds": 1.05,
}


def outcome(*findings, base="main"):
    return Outcome(
        base=Revision(base, "1234abcd" * 5),
        head=Revision("working tree", None),
        threshold_percent=3,
        findings=[*findings],
    )


def finding(verdict, **fields):
    timed = verdict in ("same", "slower", "faster", "inconclusive")
    return Finding("a case", verdict=Verdict(verdict), **(TIMED if timed else {}), **fields)


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [
        ("same faster new skipped", 0),
        ("same inconclusive", 0),
        ("same slower", 1),
        ("same wrong", 1),
        ("broken", 1),
        ("slower inconclusive inconclusive", 1),
        ("same inconclusive inconclusive new new", 2),
        ("new skipped", 2),
    ],
)
def test_exit_codes(verdicts, code):
    found = outcome(*map(finding, verdicts.split()))
    assert found.exit_code == json.loads(render.as_json(found, MACHINE))["exit_code"] == code


@pytest.mark.parametrize(
    ("base", "head", "rose"),
    [(4e6, 8e6, True), (0, 2e6, True), (1e4, 5e5, False), (1e8, 1.1e8, False), (None, 1e9, False)],
)
def test_only_a_clear_rise_in_memory_is_flagged(base, head, rose):
    found = outcome(finding("same", base_peak_bytes=base, head_peak_bytes=head))
    above_the_fold = render.as_markdown(found, MACHINE).partition("<details>")[0]
    assert ("peak memory rose from" in above_the_fold) == rose
    assert found.exit_code == 0


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("direct", True),
        ("kernel=3x3  correlate2d", True),
        ("corr* size=512*", True),
        ("*", True),
        ("correlate", False),
        ("direct kernel=7x7", False),
        ("", False),
    ],
)
def test_patterns_match_whole_words(pattern, expected):
    assert matches("correlate2d direct size=512x512 kernel=3x3", [pattern]) == expected


def test_the_gravest_come_first_with_their_figures():
    lines = render.as_markdown(outcome(finding("faster"), finding("slower")), MACHINE).splitlines()
    rows = [line for line in lines if "a case" in line]
    assert "**Failed: 1 slower, 1 faster**" in lines
    assert rows[0] == "| **slower** | `a case` | 1 s | 1.05 s | 1.050 | 1.040 to 1.060 | 8 |  |"


def test_names_and_messages_stay_text():
    text = "`a|b`` <img src=x> [c](d)\n# *e*"
    found = outcome(Finding(text, verdict=Verdict.BROKEN, detail=text), base=text)
    page = MarkdownIt().enable("table").render(render.as_markdown(found, MACHINE))
    assert page.count("<code>`a|b`` &lt;img src=x&gt; [c](d) # *e*</code>") == 3
    assert page.count("<td") == len(render.COLUMNS)
