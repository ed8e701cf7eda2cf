"""A whole run: from a schedule to rows, saved as they come."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

from ..case import BenchError, Case
from ..files import make_directory
from ..results import LOAD_AVERAGE, Results
from . import machine
from .backends import BackendName
from .load import load_average
from .runner import CaseRunner
from .schedule import Schedule


def execute(
    planned: Schedule,
    out: Path | None,
    timeout: float,
    track: Callable[[Schedule], Iterable[tuple[Case, list[BackendName]]]] = iter,
) -> Results:
    """Measure, saving after every case. Ctrl-C returns results that are not `complete`."""
    if not 0 < timeout <= 1e6:
        raise BenchError(f"--timeout: expected seconds above 0, up to a million, got {timeout}")
    if out:
        make_directory(out)
    inputs = dict.fromkeys(case.image.name if case.image else "built-in" for case, _ in planned)
    results = Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        input=", ".join(inputs),
        machine=machine.describe() | {LOAD_AVERAGE: load_average()},
        versions=machine.versions() | machine.commits(),
        remarks=list(dict.fromkeys(case.remark for case, _ in planned if case.remark)),
    )
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="fastconv-") as scratch,
        contextlib.closing(CaseRunner(results, Path(scratch), timeout)) as runner,
    ):
        for case, chosen in track(planned):
            runner.measure(case, chosen)
            if out:
                results.save(out / "results.json")
        results.complete = True
    if out and results.rows:
        results.save(out / "results.json")
    return results
