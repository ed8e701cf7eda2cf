"""What the rows add up to: who wins each case, and by how much."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean

import numpy as np

from ..case import MODEL, RANDOM
from ..results import LOAD_AVERAGE, Results, Row, Status
from ..units import magnitude, phrase, times

DEFAULT = "fastconv"
CORE = "matrix_product"  # the operation that sets fastconv's own forms side by side
# The default call runs one of the named methods, so the two differ by noise alone unless by this.
CLEAR_LEAD = 1.1


@dataclass(frozen=True)
class Contest:
    """The rows of one case, fastest first."""

    rows: list[Row]

    @property
    def values(self) -> dict[str, str]:
        return self.rows[0].params | {"workers": str(self.rows[0].workers)}

    @property
    def ranked(self) -> list[Row]:
        return [row for row in self.rows if row.seconds]

    @property
    def default(self) -> Row | None:
        return next((row for row in self.ranked if row.backend == DEFAULT), None)

    @property
    def winner(self) -> Row | None:
        """What to use: the fastest, but the default call wherever it is not clearly beaten."""
        if not (default := self.default):
            return next(iter(self.ranked), None)
        better = (
            row
            for row in self.ranked
            if row.beats(default) and (not row.ours or default.time >= CLEAR_LEAD * row.time)
        )
        return next(better, default)

    def rival_of(self, entrant: Row) -> Row | None:
        """The fastest of the other side, ours or the peers. Failing that, a peer's is a peer."""
        others = [r for r in self.ranked if r is not entrant and not (r.ours and entrant.ours)]
        return min(others, key=lambda row: row.ours == entrant.ours, default=None)

    @property
    def lead(self) -> float | None:
        rival = self.winner and self.rival_of(self.winner)
        return rival.time / self.winner.time if self.winner and rival else None

    @property
    def is_tie(self) -> bool:
        rival = self.winner and self.rival_of(self.winner)
        return bool(self.winner and rival and self.winner.ties(rival))

    @property
    def margin(self) -> str:
        """The winner's lead in words."""
        return "tie" if self.is_tie else times(self.lead) if self.lead else ""

    def place(self, entrant: Row) -> str:
        """One more than the number that clearly beat it, and whether it ties with another."""
        others = [row for row in self.ranked if row is not entrant]
        if not (entrant.seconds and others):
            return ""
        number = 1 + sum(row.beats(entrant) for row in others)
        return f"{number} tie" if any(map(entrant.ties, others)) else str(number)


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One backend against its rival in each case."""

    backend: str
    cases: int
    ties: int
    mean: float  # geometric
    worst: float
    worst_case: str
    rivals: list[str]  # the most frequent first


@dataclass(frozen=True, kw_only=True)
class Group:
    """The cases of one operation in one suite."""

    title: str
    contests: list[Contest]
    varying: list[str]  # the keys that tell the cases apart; figures run along the first

    @classmethod
    def of(cls, title: str, contests: list[Contest]) -> "Group":
        first, *others = contests[0].values
        varying = [key for key in others if len({c.values.get(key) for c in contests}) > 1]
        return cls(title=title, contests=contests, varying=[first, *varying])

    def split(self, fits: Callable[["Group"], bool]) -> list["Group"]:
        """Parts that each fit a figure: by the key with the fewest values, or else by halves."""
        if fits(self):
            return [self]
        if keys := self.varying[1:]:
            key = min(keys, key=lambda key: len(self.options(key)))
            parts = [
                [contest for contest in self.contests if contest.values.get(key, "") == value]
                for value in self.options(key)
            ]
        else:
            middle = len(self.contests) // 2
            parts = [self.contests[:middle], self.contests[middle:]]
        return [piece for part in parts for piece in Group.of(self.title, part).split(fits)]

    @cached_property
    def rows(self) -> list[Row]:
        return [row for contest in self.contests for row in contest.rows]

    def options(self, key: str) -> list[str]:
        """A key's values: by magnitude if they are numbers or shapes, else as they came."""
        values = list(dict.fromkeys(contest.values.get(key, "") for contest in self.contests))
        return sorted(values, key=magnitude) if all(map(magnitude, values)) else values

    def label(self, contest: Contest, keys: list[str] | None = None) -> str:
        keys = self.varying if keys is None else keys
        return ", ".join(phrase(key, contest.values.get(key, "")) for key in keys)

    @property
    def setting(self) -> str:
        """What all the cases share."""
        first = self.contests[0]
        return self.label(first, [key for key in first.values if key not in self.varying])

    def series(self) -> dict[str, dict[str, Contest]]:
        """The contests by the label of their other keys, and then by their first key."""
        table: dict[str, dict[str, Contest]] = defaultdict(dict)
        for contest in self.contests:
            table[self.label(contest, self.varying[1:])][contest.values[self.varying[0]]] = contest
        return table

    def wins(self) -> Counter[str]:
        """Of the cases in which there was a rival to beat."""
        return Counter(c.winner.backend for c in self.contests if c.winner and c.lead)

    def clear_wins(self, backend: str) -> int:
        return replace(self, contests=[c for c in self.contests if not c.is_tie]).wins()[backend]

    @property
    def is_core(self) -> bool:
        return self.rows[0].operation == CORE

    @property
    def is_random(self) -> bool:
        """Random cases share no values, so they have no grid to print or to draw."""
        return self.rows[0].suite.startswith(RANDOM)

    @property
    def has_times(self) -> bool:
        return any(row.seconds for row in self.rows)

    def standing(self, backend: str) -> Standing | None:
        """A backend against its rival in each case that it ran."""
        entries = [
            (rival.time / row.time, rival.backend, contest, row.ties(rival))
            for contest in self.contests
            for row in contest.ranked
            if row.backend == backend and (rival := contest.rival_of(row))
        ]
        if not entries:
            return None
        ratios, rivals, contests, tied = zip(*entries, strict=True)
        worst_case = self.label(contests[ratios.index(min(ratios))])
        by_frequency = [name for name, _ in Counter(rivals).most_common()]
        return Standing(
            backend=backend,
            cases=len(ratios),
            ties=sum(tied),
            mean=geometric_mean(ratios),
            worst=min(ratios),
            worst_case=worst_case,
            rivals=by_frequency,
        )

    def champion(self) -> str | None:
        """Of the backends that won a case and ran the most, the one that led by most overall.

        Beside the default call, a named method has to win most of the cases.
        """

        def merit(backend: str) -> tuple[int, float]:
            standing = self.standing(backend)
            return (standing.cases, standing.mean) if standing else (0, 0)

        wins, ran = self.wins(), {row.backend: row.ours for row in self.rows if row.seconds}
        names = (
            DEFAULT if ran[name] and DEFAULT in ran and 2 * count <= wins.total() else name
            for name, count in wins.items()
        )
        return max(names, key=merit, default=None)

    def against_peers(self) -> list[Standing]:
        """The default call's standing, or each named method's if the default did not run."""
        contested = [c for c in self.contests if any(not row.ours for row in c.ranked)]
        names = dict.fromkeys(row.backend for c in contested for row in c.ranked if row.ours)
        part = replace(self, contests=contested)
        standings = map(part.standing, [DEFAULT] if DEFAULT in names else names)
        return [standing for standing in standings if standing]

    def notes(self) -> dict[str, str]:
        return {
            name: rows[0].note
            for name, rows in by_backend([r for r in self.rows if r.note]).items()
        }

    def absent(self) -> dict[str, Row]:
        """Backends that are missing or decline throughout, which one line can report."""
        idle = Status.MISSING, Status.UNSUPPORTED
        active = {row.backend for row in self.rows if row.status not in idle}
        return {row.backend: row for row in self.rows if row.backend not in active}


def groups(rows: list[Row]) -> list[Group]:
    nested: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        nested[row.suite, row.operation][row.case].append(row)
    found = []
    for (suite, operation), cases in nested.items():
        contests = [Contest(sorted(case, key=lambda row: row.time)) for case in cases.values()]
        repeated = sum(name == operation for _, name in nested) > 1
        title = contests[0].rows[0].title + f" ({suite})" * repeated
        found.append(Group.of(title, contests))
    return found


def pooled(standings: list[Standing]) -> Standing:
    """One backend's standing over several groups, in which every case counts alike."""
    cases = sum(standing.cases for standing in standings)
    mean = math.prod(standing.mean ** (standing.cases / cases) for standing in standings)
    worst = min(standings, key=lambda standing: standing.worst)
    return replace(worst, cases=cases, mean=mean, ties=sum(s.ties for s in standings))


def by_backend(rows: list[Row]) -> dict[str, list[Row]]:
    """Ours first, and then by name."""
    names = sorted({(not row.ours, row.backend) for row in rows})
    return {name: [row for row in rows if row.backend == name] for _, name in names}


def model_totals(rows: list[Row]) -> dict[str, Contest]:
    """For each model, a row for each backend with the sums over its layers, if it ran them all."""
    layers = [row for row in rows if row.suite.endswith(MODEL)]
    dtypes = {(row.suite, row.workers, row.params["layer"]): set[str]() for row in layers}
    for row in layers:
        dtypes[row.suite, row.workers, row.params["layer"]].add(row.params["dtype"])
    by_dtype = all(len(each) > 1 for each in dtypes.values())  # as --dtype asked, and not mixed
    models = defaultdict(list)
    for row in layers:
        words = row.suite, row.params["dtype"] * by_dtype, phrase("workers", str(row.workers))
        models[", ".join(filter(None, words))].append(row)
    return {
        title: Contest(sorted(map(_total, by_backend(own).values()), key=lambda row: row.time))
        for title, own in models.items()
    }


def _total(layers: list[Row]) -> Row:
    if lacking := [row for row in layers if not row.seconds]:
        return replace(lacking[0], detail=f"{len(lacking)} of {len(layers)} layers have no time")
    counts = [int(row.params.get("count", 1)) for row in layers]
    time, low, high = np.dot(counts, [(row.time, *row.interval) for row in layers])
    return replace(layers[0], seconds=time, low_seconds=low, high_seconds=high)


def busy_warning(results: Results) -> str:
    cases = {(row.suite, row.operation, row.case): row for row in results.rows if row.seconds}
    if not (loads := [row.load or 0 for row in cases.values() if row.busy]):
        return ""
    return (
        f"The machine was busy during {len(loads)} of {len(cases)} cases: other programs took up "
        f"to {max(loads):.1f} CPUs. Those times are too long, and their intervals are widened. "
        "Run again when it is quiet."
    )


def failures(rows: list[Row]) -> list[Row]:
    """The rows in which fastconv itself is at fault."""
    faults = Status.WRONG, Status.CRASHED
    return [row for row in rows if row.ours and row.status in faults]


def strict_failures(rows: list[Row], files: list[str]) -> list[str]:
    """Why not every added backend is ok. `files` are the names of those that had to run."""
    added = [row for row in rows if row.added]
    idle = [name for name in files if name not in {row.backend for row in added}]
    return [
        *(describe(row) for row in added if row.status != Status.OK),
        *(f"{name}: it ran on no case" for name in idle),
    ]


def describe(row: Row) -> str:
    return f"{row.backend}, {row.operation} {row.case}: {row.status}: {row.detail}"


def differences(first: Results, other: Results) -> list[str]:
    """What besides the code may explain two runs' times, as "name: before → after"."""

    def facts(results: Results) -> dict[str, str]:
        timed = [row for row in results.rows if row.seconds]
        threads = ", ".join(map(str, sorted({row.workers for row in results.rows})))
        load = "unknown" if all(row.load is None for row in timed) else "quiet"
        found = results.machine | results.versions | {"Input": results.input, "Workers": threads}
        found.pop(LOAD_AVERAGE, None)
        return found | {"Load": "busy" if busy_warning(results) else load}

    before, after = facts(first), facts(other)
    lines = [
        f"{name}: {before.get(name, 'unknown')} → {after.get(name, 'unknown')}"
        for name in before | after
        if before.get(name, "not installed") != after.get(name, "not installed")
    ]
    old, new = ({row.backend for row in run.rows if row.seconds} for run in (first, other))
    for words, names in ("Missing from this run", old - new), ("Only in this run", new - old):
        lines += [f"{words}: {', '.join(sorted(names))}"] * bool(names)
    return lines
