"""A case is one problem to time: an operation and a value for each of its keys."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any


class BenchError(ValueError):
    """A mistake in what the user asked for. Its message is one line that names the cause."""


@dataclass(frozen=True, kw_only=True)
class Key:
    """One key of a suite file. `parse` raises ValueError for a value that is not `expected`."""

    expected: str
    parse: Callable[[Any], Any]
    default: Any = None  # None makes the key required


@dataclass(frozen=True, kw_only=True)
class Case:
    operation: str
    params: dict[str, Any]  # every key of the operation; shapes are tuples
    label: str  # the keys that tell it from others: "size=512x512 kernel=3x3 dtype=float32"
    suite: str = ""
    workers: int | None = None  # None is every CPU
    image: Path | None = None  # None is the built-in photograph
    backends: tuple[str, ...] = ()  # the suite's choice of backends; empty is all of them

    def __getitem__(self, key: str) -> Any:
        return self.params[key]

    @property
    def name(self) -> str:
        return f"{self.operation} {self.label}"


def is_named(backend: str, pattern: str) -> bool:
    """By the whole name or either part of it, any of which may be a glob."""
    names = [backend, *backend.split(".")]
    return pattern in names or any(fnmatchcase(name, pattern) for name in names)


def spell(value: Any) -> str:
    """A key's value as a suite file spells it."""
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def shape(ndim: int, default: int | None = None) -> Key:
    """A key for `ndim` positive lengths: "480x640", or one number for all of them."""

    def parse(value: Any) -> tuple[int, ...]:
        parts = re.split("[xX×]", str(value))
        lengths = tuple(map(int, parts))
        # A leading zero is what a comma leaves of "1,024".
        if len(parts) not in (1, ndim) or min(lengths) < 1 or parts[0].startswith("0"):
            raise ValueError(value)
        return lengths * (ndim // len(lengths))

    example = f', or {ndim} of them as "{spell((7, 5, 3)[:ndim])}"' if ndim > 1 else ""
    return Key(
        expected=f"a positive whole number{example}",
        parse=parse,
        default=default and (default,) * ndim,
    )


def integer(default: int | None = None, minimum: int = 1) -> Key:
    def parse(value: Any) -> int:
        if (number := int(str(value))) < minimum:
            raise ValueError(value)
        return number

    return Key(expected=f"a whole number from {minimum} up", parse=parse, default=default)


def choice(*options: str) -> Key:
    """A key for one of `options`. The first is the default."""
    return Key(
        expected=f"one of {', '.join(options)}",
        parse=lambda v: options[options.index(v)],
        default=options[0],
    )


def dtypes(*names: str) -> Key:
    """`choice`, which from Python also takes NumPy's types."""
    key = choice(*names)
    return replace(key, parse=lambda value: key.parse(getattr(value, "__name__", value)))


def text(default: str | None = None) -> Key:
    return Key(expected="some text", parse=str, default=default)
