"""The results as text in a terminal."""

import re
from collections import Counter, defaultdict
from statistics import geometric_mean
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from .. import units
from ..results import Results, Row, Status
from .columns import columns, interval
from .summary import DEFAULT, Contest, Group, busy_warning, groups, model_totals, pooled

STYLE: dict[str, Any] = {
    "box": box.SIMPLE_HEAD,
    "pad_edge": False,
    "collapse_padding": True,
    "show_edge": False,
}
WORST_SHOWN = 5
TINY_BYTES = 32 << 10  # read and written; below this, a call's fixed cost is most of its time
NARROW = 130  # columns, below which a case's label takes a line of its own
LEGEND = """
interval: where the time lies, with 95% confidence
place:    one more than the number of backends whose intervals lie wholly below
of limit: the least time that the machine's limits allow, over the time
vs peer:  the best peer's time over this one's
error:    the worst output's, in eps of its window's Σ|x||k|"""


def print_run(console: Console, results: Results) -> None:
    if warning := busy_warning(results):
        console.print(_text(warning, "bold yellow"))
    for remark in results.remarks:
        console.print(_text(remark))
    print_results(console, results.rows)


def print_results(console: Console, rows: list[Row]) -> None:
    every = groups(rows)
    if listed := [group for group in every if not group.is_random]:
        _print_cases(console, listed)
    if drawn := [row for group in every if group.is_random for row in group.rows]:
        _print_families(console, drawn)
    for title, totals in model_totals(rows).items():
        console.print(_text(f"\n{title}: the total of its convolutions", "bold"))
        console.print(_totals(totals))


def _totals(contest: Contest) -> Table:
    numbers = (Column(name, justify="right") for name in ("total", "interval", "place"))
    table = Table("backend", *numbers, **STYLE)
    for row in contest.rows:
        cells = [row.status, row.detail]
        if row.seconds:
            cells = [units.seconds(row.time), interval(row), contest.place(row)]
        table.add_row(*map(_text, [row.backend, *cells]))
    return table


def _print_families(console: Console, rows: list[Row]) -> None:
    """Random cases are too many to list: for each family the worst, and then all in one line."""
    numbers = (
        Column(name, justify="right") for name in ("cases", "geometric mean", "slower", "worst")
    )
    table = Table("family", *numbers, **STYLE)
    for suite in dict.fromkeys(row.suite for row in rows):
        own = [row for row in rows if row.suite == suite]
        counts = Counter("right" if row.seconds else row.status for row in own if row.ours)
        counts.update(
            f"{row.status} by {row.backend}"
            for row in own
            if not row.ours and row.status not in (Status.OK, Status.UNSUPPORTED)
        )
        console.print(
            _text(f"\n{suite}: " + ", ".join(f"{n} {what}" for what, n in counts.items()), "bold")
        )
        rated = [(row.ratio, row) for row in own if row.backend == DEFAULT and row.ratio]
        for ratio, row in sorted(rated, key=lambda pair: pair[0])[:WORST_SHOWN]:
            line = (
                f"{units.times(ratio):>6} {units.seconds(row.time):>8} ({interval(row)})  "
                f"{row.operation} {row.case}"
            )
            console.print(_text(line), soft_wrap=True)
        for name, tiny in (suite, False), (f"{suite}, tiny", True):
            if ratios := [ratio for ratio, row in rated if (row.traffic < TINY_BYTES) == tiny]:
                mean, worst = units.times(geometric_mean(ratios)), units.times(min(ratios))
                slower = f"{sum(ratio < 1 for ratio in ratios) / len(ratios):.0%}"
                table.add_row(_text(name), str(len(ratios)), mean, slower, worst)
    if table.rows:
        console.print("\nSpeed as a multiple of the best peer's", style="bold")
        console.print(table)


def _print_cases(console: Console, every: list[Group]) -> None:
    for group in every:
        console.print(Text.assemble("\n", _text(group.title, "bold"), _text(f": {group.setting}")))
        if len(group.absent()) < len({row.backend for row in group.rows}):
            console.print(_measurements(group, width=console.width))
        for cause in _causes(group):
            console.print(_text(cause, "dim"))
    console.print(
        LEGEND if any(group.has_times for group in every) else "\nNothing was timed.", style="dim"
    )
    for group in every:
        if group.wins() and len(group.series()) > 1 and len(group.options(group.varying[0])) <= 6:
            console.print(_text(f"\n{group.title}: the winner and its lead", "bold"))
            console.print(_winners(group))
    if standings := _standings(every):
        console.print("\nSpeed as a multiple of the best peer's", style="bold")
        console.print(standings)


def _standings(every: list[Group]) -> Table | None:
    lines = [(group.title, standing) for group in every for standing in group.against_peers()]
    defaults = [standing for _, standing in lines if standing.backend == DEFAULT]
    if len(defaults) > 1:
        lines.append(("All", pooled(defaults)))
    numbers = (Column(name, justify="right") for name in ("cases", "geometric mean", "worst"))
    table = Table("", "backend", *numbers, "worst at", **STYLE)
    for title, standing in lines:
        ratios = map(units.times, (standing.mean, standing.worst))
        cases = f"{standing.cases}" + f" ({standing.ties} tie)" * bool(standing.ties)
        cells = title, standing.backend, cases, *ratios, standing.worst_case
        table.add_row(*map(_text, cells))
    return table if lines else None


def _measurements(group: Group, width: int) -> Table:
    """A case's label has a column of its own, or in a narrow terminal a line of its own."""
    measured, absent, narrow = columns(group), group.absent(), width < NARROW
    for heading in "GFLOP/s", "GB/s", "of limit", "error":  # the page and the CSV have them all
        if (
            22
            + sum(
                1 + max(len(h), *(len(get(r)) for r in group.rows)) for h, get in measured.items()
            )
            > width
        ):
            measured.pop(heading, None)
    numbers = (Column(_text(heading), justify="right", no_wrap=True) for heading in measured)
    table = Table(*["case"] * (not narrow), Column("backend", overflow="fold"), *numbers, **STYLE)
    for contest in group.contests:
        label = [] if narrow else [_text(group.label(contest))]
        if narrow:
            table.add_row(_text(group.label(contest), "italic"))
        for row in contest.rows:
            if row.backend not in absent:
                style = "bold" if row is contest.winner else "" if row.seconds else "yellow"
                blank = ["–" if narrow else row.status]  # the lines below the table say more
                cells = [get(row) for get in measured.values()] if row.seconds else blank
                table.add_row(*label, *(_text(cell, style) for cell in [row.backend, *cells]))
                label = [Text()] * len(label)
        table.add_section()
    return table


def _causes(group: Group) -> list[str]:
    """Why rows have no time: a line for each cause, however its numbers differ."""
    cases = defaultdict(list)
    for contest in group.contests:
        for row in contest.rows:
            if not row.seconds:
                wording = re.sub(r"\d[\d.e+]*", "", row.detail)
                cases[row.backend, row.status, wording].append((group.label(contest), row.detail))
    lines = []
    for (backend, status, _), ((label, detail), *others) in cases.items():
        if any(other != detail for _, other in others):
            label += f" and {len(others)} more"
        elif others:
            label = f"{1 + len(others)} cases"
        lines.append(f"{backend}, {label}: {status}: {detail}")
    return lines


def _winners(group: Group) -> Table:
    steps = group.options(group.varying[0])
    table = Table("", *(Column(_text(units.pretty(step))) for step in steps), **STYLE)
    for label, contests in group.series().items():
        cells = []
        for contest in map(contests.get, steps):
            winner = contest and contest.winner
            cells.append(f"{winner.backend} {contest.margin}" if contest and winner else "")
        table.add_row(*map(_text, [label, *cells]))
    return table


def printable(words: str) -> str:
    """Names and messages come from users' files: no escape code in them may act."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in words)


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)  # and no markup
