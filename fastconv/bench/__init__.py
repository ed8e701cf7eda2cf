"""Verified, side-by-side timing of fastconv and its peers.

The suites, the operations and their checks touch only fastconv's public names, so they can be
loaded from a checkout and used on any installed revision. This file stays light for that reason.
"""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .case import RANDOM_CASES

if TYPE_CHECKING:
    from .results import Row

TIMEOUT = 20.0


def run(
    *suites: str | Path,
    input: str | Path | Iterable[str | Path] | None = None,
    size: Any = (),
    kernel: Any = (),
    dtype: Any = (),
    workers: int | Iterable[int] | None = None,
    only: str | Iterable[str] = (),
    backend: str | Path | Iterable[str | Path] = (),
    out: str | Path | None = None,
    timeout: float = TIMEOUT,
    seed: int = 0,
    cases: int = RANDOM_CASES,
) -> list["Row"]:
    """Do what `fastconv bench` does, and return one row for each case and backend.

    The arguments are the command's options. Each takes one value or several; a size or kernel is
    a number for a square, or text such as "480x640"; a kernel may also be a file. Files are written
    only if `out` is given. A mistake raises ValueError. Ctrl-C warns, and returns the rows so far.
    """
    from .measure.schedule import schedule
    from .measure.session import execute
    from .report.page import write_report

    values = {"size": size, "kernel": kernel, "dtype": dtype, "workers": workers}
    planned = schedule(
        suites, values, input=input, only=only, backend=backend, seed=seed, count=cases
    )
    folder = None if out is None else Path(out)
    results = execute(planned, folder, timeout)
    if not results.complete:
        warnings.warn("the benchmark was interrupted; these rows are a part", stacklevel=2)
    if folder and results.rows:
        write_report({"": results}, folder)
    return results.rows
