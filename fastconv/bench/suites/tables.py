"""Turns one table of a suite into cases: every list in it is one axis of a grid."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from .. import images
from ..case import BenchError, Case, Key, choice, integer
from ..operations import operations

Table = dict[str, Any]
MOST_CASES = 10_000  # in one table; about a day of timing


def expand(
    table: Table,
    *,
    suite: str,
    place: str = "",
    overrides: Mapping[str, Sequence[Any]] | None = None,
    image: Path | None = None,
) -> Iterator[Case]:
    """`place` says where the table stands, in the message for a mistake."""
    overrides = overrides or {}
    names = choice(*operations())
    backends = table.get("backends", [])
    if not (isinstance(backends, list) and all(isinstance(name, str) for name in backends)):
        raise BenchError(f"{place}, key 'backends': expected a list of names, got {backends!r}")
    if not isinstance(fixed := table.get("fixed", False), bool):
        raise BenchError(f"{place}, key 'fixed': expected true or false, got {fixed!r}")
    if fixed and (image or overrides.keys() & {"size", "kernel"}):
        return

    for name in _parse(f"{place}, key 'operation'", names, table.get("operation", "correlate2d")):
        operation = operations()[name]
        keys = {**operation.keys, "workers": integer(default=0)}
        refuse_unknown(place, table, ["operation", *keys, "backends", "fixed"])
        axes = {}
        for word, key in keys.items():
            if word in overrides:
                axes[word] = _parse(f"--{word}", key, list(overrides[word]))
            elif word in table:
                axes[word] = _parse(f"{place}, key '{word}'", key, table[word])
            elif key.default is None:
                raise BenchError(f"{place}: key '{word}' is missing; expected {key.expected}")
            else:
                axes[word] = [key.default]
        if image and "size" in axes and "size" not in overrides and len(axes["size"][0]) == 2:
            axes["size"] = [images.read(image).shape[:2]]
        if (count := prod(map(len, axes.values()))) > MOST_CASES:
            raise BenchError(f"{place} makes {count:,} cases; the limit is {MOST_CASES:,}")

        for values in product(*axes.values()):
            params = dict(zip(axes, values, strict=True))
            label = " ".join(
                f"{word}={keys[word].spell(value)}"
                for word, value in params.items()
                if word == "dtype" or value != keys[word].default
            )
            workers = params.pop("workers") or None
            yield Case(
                operation=name,
                params=params,
                label=label,
                suite=suite,
                workers=workers,
                image=image,
                backends=tuple(backends),
            )


def _parse(place: str, key: Key, given: Any) -> list[Any]:
    values = []
    for value in given if isinstance(given, list) and given else [given]:
        try:
            values.append(key.parse(value))
        except ValueError:
            raise BenchError(f"{place}: expected {key.expected}, got {value!r}") from None
    return values


def refuse_unknown(place: str, table: Table, known: list[str]) -> None:
    for word in table:
        if word not in known:
            raise BenchError(f"{place}: unknown key {word!r}; expected one of {', '.join(known)}")
