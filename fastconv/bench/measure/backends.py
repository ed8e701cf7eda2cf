"""Finds the backends of a case: fastconv's methods, the operation's peers and the user's own."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from fastconv.plan import METHODS

from ..accuracy import BOUND
from ..case import BenchError, Case, is_named, word
from ..operation import Backend, Call, Inputs, Operation, Unsupported
from ..operations import operations
from ..process import USERS_MODULE

NO_FUNCTION = "it has no function"


@dataclass(frozen=True)
class BackendName:
    """What finds a backend, and is all that the runner's own process needs or may safely load."""

    name: str
    ours: bool = False
    source: Path | str | None = None  # a user's file or module

    def matches(self, pattern: str) -> bool:
        """The default call is also known as "auto", and a file by its name."""
        if isinstance(self.source, Path):
            names = self.name.lower(), self.source.name.lower()
            return any(n == word(pattern) or fnmatchcase(n, word(pattern)) for n in names)
        return is_named(self.name, pattern) or (
            self.name == "fastconv" and is_named("auto", pattern)
        )

    def load(self, operation: Operation) -> Backend:
        if self.source is None:
            return _backends(operation)[self.name]
        module = _import(self.source)
        if not hasattr(module, operation.name):
            raise Unsupported(f"{NO_FUNCTION} {operation.name}")
        note, tolerance = getattr(module, "NOTE", ""), getattr(module, "TOLERANCE", BOUND)
        return Backend(
            self.name, partial(_prepare, module), note=str(note), tolerance=float(tolerance)
        )


def built_in(operation: Operation) -> list[BackendName]:
    return [BackendName(b.name, ours=b.method is not None) for b in _backends(operation).values()]


def supplied(files: Sequence[Path]) -> list[BackendName]:
    """The backends in `files`, and those that installed packages announce."""
    sources: list[tuple[str, Path | str]] = []
    for file in dict.fromkeys(file.resolve() for file in files):
        if not (file.is_file() and file.suffix == ".py"):
            raise BenchError(f"--backend: expected an existing .py file, got {file}")
        sources.append((file.stem, file))
    sources += [(point.name, point.module) for point in entry_points(group="fastconv.backends")]

    taken = {c.name for operation in operations().values() for c in built_in(operation)}
    found = []
    for name, source in sources:
        while name.lower() in taken:
            name += "′"
        taken.add(name.lower())
        found.append(BackendName(name, source=source))
    return found


def choose(case: Case, extra: list[BackendName], only: Sequence[str]) -> list[BackendName]:
    """`only` picks among all backends. Without it, the suite picks among the built-in ones."""
    known = built_in(operations()[case.operation])
    if only:
        return [c for c in known + extra if any(map(c.matches, only))]
    return [c for c in known if any(map(c.matches, case.backends or ["*"]))] + extra


@cache
def _backends(operation: Operation) -> dict[str, Backend]:
    wanted = operation.family, operation.device
    methods = ["auto", *(row.name for row in METHODS if (row.operation, row.device) == wanted)]
    return {b.name: b for b in [*map(operation.ours, methods), *operation.peers()]}


@cache
def _import(source: Path | str) -> ModuleType:
    if isinstance(source, str):
        return importlib.import_module(source)
    sys.path.append(str(source.parent))  # last, so that a file named torch.py can import torch
    spec = importlib.util.spec_from_file_location(USERS_MODULE, source)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _prepare(module: ModuleType, case: Case, inputs: Inputs) -> Call:
    prepare = getattr(module, f"prepare_{case.operation}", lambda *arguments: arguments)
    keywords = operations()[case.operation].keywords(case)
    if not isinstance(arguments := prepare(*inputs.values()), tuple | list):
        raise TypeError(
            f"prepare_{case.operation} returned {type(arguments).__name__}, not a tuple of "
            f"arguments for {case.operation}"
        )
    launch = partial(getattr(module, case.operation), *arguments, **keywords)
    collect = getattr(module, "to_numpy", lambda result: result)
    if not hasattr(module, "synchronize"):
        return Call(launch, collect=collect)

    def run() -> Any:
        result = launch()
        module.synchronize()
        return result

    module.synchronize()
    return Call(run, collect=collect)
