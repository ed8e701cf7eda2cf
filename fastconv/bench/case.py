"""A case is one problem to time: an operation and a value for each of its keys."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

RANDOM = "random."  # opens the name of each suite that is drawn from a seed
RANDOM_CASES = 100  # in each of them, by default
MODEL = ".onnx"  # ends the name of each suite that holds a model's layers


class BenchError(ValueError):
    """A mistake in what the user asked for. Its message is one line that names the cause."""


def spell(value: Any) -> str:
    """A key's value as a suite file spells it."""
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


@dataclass(frozen=True, kw_only=True)
class Key:
    """One key of a suite file. `parse` raises ValueError for a value that is not `expected`."""

    expected: str
    parse: Callable[[Any], Any]
    default: Any = None  # None makes the key required
    spell: Callable[[Any], str] = spell


@dataclass(frozen=True, kw_only=True)
class Case:
    operation: str
    params: dict[str, Any]  # every key of the operation; shapes are tuples
    label: str  # the keys that tell it from others: "size=512x512 kernel=3x3 dtype=float32"
    suite: str = ""
    workers: int | None = None  # None is every CPU
    image: Path | None = None  # None is the built-in photograph
    weights: np.ndarray | None = field(default=None, compare=False)  # from a file; None is seeded
    files: dict[str, str] = field(default_factory=dict)  # those that the label names, by key
    remark: str = ""  # how the user's file was understood, where that needs saying
    backends: tuple[str, ...] = ()  # the suite's choice of backends; empty is all of them

    def __getitem__(self, key: str) -> Any:
        return self.params[key]

    @property
    def name(self) -> str:
        return f"{self.operation} {self.label}"


def is_named(backend: str, pattern: str) -> bool:
    """By the whole name or either part of it, any of which may be a glob."""
    names, pattern = [backend.lower(), *backend.lower().split(".")], pattern.lower()
    return pattern in names or any(fnmatchcase(name, pattern) for name in names)


def word(value: Any) -> str:
    """A name as it is compared: letter case and the spaces around it do not count."""
    return str(value).strip().lower()


def shape(ndim: int) -> Key:
    """A key for `ndim` positive lengths: "480x640", or one number for all of them."""

    def parse(value: Any) -> tuple[int, ...]:
        parts = re.split("[x×]", word(value))
        lengths = tuple(map(int, parts))
        # A leading zero is what a comma leaves of "1,024".
        if len(parts) not in (1, ndim) or min(lengths) < 1 or parts[0].startswith("0"):
            raise ValueError(value)
        return lengths * (ndim // len(lengths))

    example = f', or {ndim} of them as "{spell((7, 5, 3)[:ndim])}"' if ndim > 1 else ""
    return Key(expected=f"a positive whole number{example}", parse=parse)


def any_shape() -> Key:
    """A key for any number of lengths. One number is a square, so a line is spelled "1000x"."""

    def parse(value: Any) -> tuple[int, ...]:
        parts = re.split("[x×]", word(value))
        return (
            shape(1).parse(parts[0])
            if parts[1:] == [""]
            else shape(max(2, len(parts))).parse(value)
        )

    return Key(
        expected='a positive whole number for a square, or lengths as in "7x5x3" and "7x"',
        parse=parse,
        spell=lambda lengths: spell(lengths) + "x" * (len(lengths) == 1),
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
        parse=lambda v: options[options.index(word(v))],
        default=options[0],
    )


def dtypes(*names: str) -> Key:
    """`choice`, which from Python also takes NumPy's types."""
    key = choice(*names)
    return replace(key, parse=lambda value: key.parse(getattr(value, "__name__", value)))


def text(default: str | None = None) -> Key:
    return Key(expected="some text", parse=str, default=default)
