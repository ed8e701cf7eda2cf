"""A whole run: from a schedule to rows, saved as they come."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

from ..case import BenchError, Case
from ..files import make_directory
from ..results import Results
from . import machine
from .backends import BackendName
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
    image = planned[0][0].image
    results = Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        input=image.name if image else "built-in",
        machine=machine.describe(),
        versions=machine.versions(),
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
