"""A whole run: from what the user asked for to rows and files."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fastconv.core.workers import default_workers

from . import contenders, images, machine, memory
from .case import BenchError, Case
from .contenders import Contender
from .operations import operations
from .results import Results
from .runner import Runner
from .suite import load_suite
from .units import nbytes

Schedule = list[tuple[Case, list[Contender]]]
MOST_WORKERS = 1024


def schedule(
    suites: Sequence[str | Path],
    overrides: Mapping[str, Sequence[Any]],
    image: Path | None,
    only: Sequence[str],
    files: Sequence[Path],
) -> Schedule:
    """Every case with its contenders. Any mistake is found here, before anything runs."""
    overrides = {key: values for key, values in overrides.items() if values}
    if image:
        images.read(image)
    loaded = (
        case for suite in suites or ["default"] for case in load_suite(suite, overrides, image)
    )
    cases = list({(case.suite, case.name): case for case in loaded}.values())
    if unused := overrides.keys() - {"workers"} - {key for case in cases for key in case.params}:
        raise BenchError(f"--{min(unused)} applies to no case of this suite")

    extra = contenders.supplied(files)
    names = dict.fromkeys(case.operation for case in cases)
    known = [c for name in names for c in contenders.built_in(operations()[name])] + extra
    listed = dict.fromkeys(pattern for case in cases for pattern in case.backends)
    for place, patterns in ("--only", only), ("key 'backends'", listed):
        for pattern in patterns:
            if not any(contender.matches(pattern) for contender in known):
                options = ", ".join(dict.fromkeys(contender.name for contender in known))
                raise BenchError(f"{place}: expected one of {options}, got {pattern!r}")

    for case in cases:
        if (case.workers or 1) > MOST_WORKERS:
            raise BenchError(f"workers: expected at most {MOST_WORKERS}, got {case.workers}")
        if (size := operations()[case.operation].footprint(case)) > 2 * memory.allowance():
            raise BenchError(
                f"{case.name} is too large: its input and its check would need {nbytes(size)}, "
                f"and {nbytes(2 * memory.allowance())} is the limit on this machine"
            )
    return [
        (replace(case, workers=case.workers or default_workers()), chosen)
        for case in cases
        if (chosen := contenders.choose(case, extra, only))
    ]


def execute(
    planned: Schedule,
    out: Path | None,
    timeout: float,
    track: Callable[[Schedule], Iterable[tuple[Case, list[Contender]]]] = iter,
) -> Results:
    """Measure, saving after every case. Ctrl-C returns results that are not `complete`."""
    if not 0 < timeout <= 1e6:
        raise BenchError(f"--timeout: expected seconds above 0, up to a million, got {timeout}")
    if not planned:
        raise BenchError("these options leave no case to run")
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
        contextlib.closing(Runner(results, Path(scratch), timeout)) as runner,
    ):
        for case, chosen in track(planned):
            runner.measure(case, chosen)
            if out:
                results.save(out / "results.json")
        results.complete = True
    if out and results.rows:
        results.save(out / "results.json")
    return results


def make_directory(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise BenchError(f"--out: cannot write in {out}: {error.strerror}") from error
