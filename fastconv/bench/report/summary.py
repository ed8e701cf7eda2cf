"""What the rows add up to: who wins each case, and by how much."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean

from ..case import RANDOM
from ..results import Row, Status
from ..units import magnitude, phrase

DEFAULT = "fastconv"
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
        best = next(iter(self.ranked), None)
        if best and best.ours and self.default and self.default.time < CLEAR_LEAD * best.time:
            return self.default
        return best

    def rival_of(self, entrant: Row) -> Row | None:
        """The fastest of the other side, ours or the peers, or else of its own."""
        others = [row for row in self.ranked if row is not entrant]
        return min(others, key=lambda row: row.ours == entrant.ours, default=None)

    @property
    def lead(self) -> float | None:
        rival = self.winner and self.rival_of(self.winner)
        return rival.time / self.winner.time if self.winner and rival else None


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One backend against its rival in each case."""

    backend: str
    cases: int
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
            (rival.time / row.time, rival.backend, contest)
            for contest in self.contests
            for row in contest.ranked
            if row.backend == backend and (rival := contest.rival_of(row))
        ]
        if not entries:
            return None
        ratios, rivals, contests = zip(*entries, strict=True)
        worst_case = self.label(contests[ratios.index(min(ratios))])
        by_frequency = [name for name, _ in Counter(rivals).most_common()]
        return Standing(
            backend=backend,
            cases=len(ratios),
            mean=geometric_mean(ratios),
            worst=min(ratios),
            worst_case=worst_case,
            rivals=by_frequency,
        )

    def champion(self) -> str | None:
        """Of the backends that won a case and ran the most, the one that led by most overall."""

        def merit(backend: str) -> tuple[int, float]:
            standing = self.standing(backend)
            return (standing.cases, standing.mean) if standing else (0, 0)

        return max(self.wins(), key=merit, default=None)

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
    return replace(min(standings, key=lambda standing: standing.worst), cases=cases, mean=mean)


def by_backend(rows: list[Row]) -> dict[str, list[Row]]:
    """Ours first, and then by name."""
    names = sorted({(not row.ours, row.backend) for row in rows})
    return {name: [row for row in rows if row.backend == name] for _, name in names}


def failures(rows: list[Row]) -> list[Row]:
    """The rows in which fastconv itself is at fault."""
    faults = Status.WRONG, Status.CRASHED
    return [row for row in rows if row.ours and row.status in faults]
