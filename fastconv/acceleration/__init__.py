"""`accelerate()`: SciPy's own functions run on fastconv, in programs that nobody edits."""

import threading
from typing import Any, Self

from fastconv.acceleration.report import CallLog
from fastconv.core import first_use

_active: list["Acceleration"] = []
_changing = threading.Lock()
first_use.locks_for_fork.append(_changing)


class Acceleration:
    """Lasts until `undo()`, or the end of its `with` block."""

    def __init__(self, log: CallLog | None) -> None:
        self._log = log

    def undo(self) -> None:
        """SciPy is as it was once every handle is undone, in any order."""
        _set_active(self, False)

    def report(self) -> str:
        """The calls that were served, those left to SciPy with the reason, and their times."""
        if self._log is None:
            raise ValueError("no calls were recorded: use accelerate(report=True)")
        return self._log.table()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __reduce__(self) -> tuple:
        """Unpickling a handle accelerates the process that does it."""
        return accelerate, ()

    def __repr__(self) -> str:
        return f"<fastconv acceleration, {'on' if self in _active else 'undone'}>"


def accelerate(*, report: bool = False) -> Acceleration:
    """Run SciPy's filters and convolutions on fastconv from now on, whoever calls them.

    A call that would differ from SciPy's by more than rounding, or be slower, still goes to SciPy.
    This holds for all threads, and for the worker processes that are made meanwhile. The handle's
    `undo()`, or the end of its `with` block, ends it. With `report`, the handle's `report()` says
    what became of each call.
    """
    handle = Acceleration(CallLog() if report else None)
    _set_active(handle, True)
    return handle


def _set_active(handle: Acceleration, is_active: bool) -> None:
    patching = first_use.load("fastconv.acceleration.patching")
    # `multiprocessing` pickles these settings for each process that it spawns.
    inherited: dict[str, Any] = first_use.load("multiprocessing").current_process()._config
    with _changing:
        handles = [other for other in _active if other is not handle] + [handle] * is_active
        if handles:
            patching.patch([each._log for each in handles if each._log])
            inherited["fastconv"] = handles[0]
        else:
            patching.restore()
            inherited.pop("fastconv", None)
        _active[:] = handles
