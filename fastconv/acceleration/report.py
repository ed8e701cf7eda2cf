"""What became of the calls under `accelerate(report=True)`, and how long they took."""

import threading
import time
from collections.abc import Iterable
from typing import Any, Self

from fastconv.core import first_use

SERVED = ""  # in place of a reason


class CallLog:
    def __init__(self) -> None:
        # Calls and seconds, by function, reason and thread, so that no update needs a lock.
        self._totals: dict[tuple[str, str, int], tuple[int, float]] = {}
        self._waited = first_use.seconds_waited()

    def add(self, name: str, reason: str, seconds: float) -> None:
        key = name, reason, threading.get_ident()
        calls, total = self._totals.get(key, (0, 0.0))
        self._totals[key] = calls + 1, total + seconds

    def table(self) -> str:
        rows: dict[tuple[str, str], tuple[int, float]] = {}
        for (name, reason, _), (calls, seconds) in self._totals.copy().items():
            earlier = rows.get((name, reason), (0, 0.0))
            rows[name, reason] = earlier[0] + calls, earlier[1] + seconds
        lines = []
        for title, is_served in ("Served by fastconv", True), ("Left to SciPy", False):
            chosen = {key: row for key, row in rows.items() if (key[1] == SERVED) == is_served}
            totals = (sum(row[column] for row in chosen.values()) for column in (0, 1))
            lines.append(f"{title:44}{_figures(*totals)}")
            for (name, reason), row in sorted(chosen.items(), key=lambda item: -item[1][1]):
                lines.append(f"  {name:42}{_figures(*row)}  {reason}".rstrip())
        waited = first_use.seconds_waited() - self._waited
        return "\n".join([*lines, f"Compiling, not counted above: {waited:.1f} s"])


def _figures(calls: float, seconds: float) -> str:
    return f"{calls:>9,} {'call ' if calls == 1 else 'calls'} {seconds * 1e3:>11,.1f} ms"


def _clock() -> float:
    return time.perf_counter() - first_use.seconds_waited()


class TimedCall:
    """Around one call of a patched function."""

    def __init__(self, name: str, logs: Iterable[CallLog]) -> None:
        self._name, self._logs, self._reason = name, logs, "interrupted"

    def __enter__(self) -> Self:
        self._start = _clock()
        return self

    def keep(self, answer: Any) -> Any:
        self._reason = answer if type(answer) is str else SERVED
        return answer

    def __exit__(self, *_: object) -> None:
        seconds = max(0.0, _clock() - self._start)
        for log in self._logs:
            log.add(self._name, self._reason, seconds)
