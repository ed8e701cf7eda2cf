"""From what the user asked for to cases and their backends. Every mistake is found here."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fastconv.core.workers import default_workers

from .. import memory
from ..case import MODEL, RANDOM_CASES, BenchError, Case
from ..operations import operations
from ..suites import load_suite
from ..suites.tables import MOST_CASES
from ..units import nbytes
from . import backends
from .backends import BackendName

Schedule = list[tuple[Case, list[BackendName]]]
MOST_WORKERS = 1024


def schedule(
    suites: Sequence[str | Path],
    values: Mapping[str, Any],
    *,
    input: Any = None,
    only: Any = None,
    backend: Any = None,
    seed: int = 0,
    count: int = RANDOM_CASES,
) -> Schedule:
    """`values` replace those of the suites' keys. An option is None, one value or several."""
    overrides = {key: parts for key, given in values.items() if (parts := _listed(given))}
    if not 0 < count <= MOST_CASES:
        raise BenchError(f"--cases: expected 1 to {MOST_CASES:,}, got {count}")
    images = list(dict.fromkeys(Path(path).expanduser() for path in _several(input)))
    cpus = default_workers()
    load = partial(load_suite, overrides=overrides, image=images, seed=seed, count=count, cpus=cpus)
    distinct: dict[tuple, Case] = {}
    for case in (case for suite in suites or ["default"] for case in load(suite)):
        workers = case.workers or cpus  # the same case, whether or not its label says so
        key = case.suite, re.sub(r" workers=\d+", "", case.name), workers
        distinct.setdefault(key, replace(case, workers=workers))
    cases = list(distinct.values())
    _refuse_unused_options(cases, overrides, images)
    patterns, extra = _listed(only), backends.supplied([*map(Path, _several(backend))])
    _refuse_unknown_backends(cases, extra, patterns)
    for case in cases:
        _refuse_if_too_large(case)
    planned = [(c, chosen) for c in cases if (chosen := backends.choose(c, extra, patterns))]
    if not planned:
        raise BenchError("these options leave no case to run")
    return planned


def _several(given: Any) -> list[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def _listed(given: Any) -> list[Any]:
    """`_several`, with text split at its commas."""
    return [
        part
        for value in _several(given)
        for part in (map(str.strip, value.split(",")) if isinstance(value, str) else [value])
    ]


def _refuse_unused_options(cases: list[Case], overrides: Mapping, images: list[Path]) -> None:
    keys = {"workers", *(key for case in cases for key in case.params)}
    has_model = any(case.suite.endswith(MODEL) for case in cases)  # which takes --size itself
    if unused := overrides.keys() - keys - ({"size"} if has_model else set()):
        raise BenchError(f"--{min(unused)} applies to no case of this suite")
    if images and "size" not in keys:
        raise BenchError("--input applies to no case of this suite")


def _refuse_unknown_backends(cases: list[Case], extra: list[BackendName], only: list[str]) -> None:
    names = dict.fromkeys(case.operation for case in cases)
    known = [c for name in names for c in backends.built_in(operations()[name])] + extra
    for pattern in only or dict.fromkeys(name for case in cases for name in case.backends):
        if not any(backend.matches(pattern) for backend in known):
            options = ", ".join(dict.fromkeys(backend.name for backend in known))
            place = "--only" if only else "key 'backends'"
            raise BenchError(
                f"{place}: expected one of {options}, got {pattern!r}; --backend adds your own"
            )


def _refuse_if_too_large(case: Case) -> None:
    if (case.workers or 1) > MOST_WORKERS:
        raise BenchError(f"workers: expected at most {MOST_WORKERS}, got {case.workers}")
    size, limit = operations()[case.operation].footprint(case), 2 * memory.allowance()
    if size > limit:
        raise BenchError(
            f"{case.name} is too large: its input and its check would need {nbytes(size)}, "
            f"and {nbytes(limit)} is the limit on this machine"
        )
