"""Suite files: TOML tables in which every list is one axis of a grid of cases."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from .. import images
from ..case import BenchError, Case, Key, choice, integer, spell
from ..operations import operations

SUITES = Path(__file__).parent
MOST_CASES = 10_000  # in one table; about a day of timing
_UNQUOTED = re.compile(r"[=\[,] *(\d+ *[xX×]|[a-z]\w* *([,\]]|$))")


def suite_names() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.toml"))


def describe_suites() -> dict[str, str]:
    return {name: _read(SUITES / f"{name}.toml").get("description", "") for name in suite_names()}


def load_suite(
    suite: str | Path,
    overrides: Mapping[str, Sequence[Any]] | None = None,
    image: Path | None = None,
) -> list[Case]:
    """The cases of a built-in suite or a file.

    `overrides` replace the values of its keys, and an `image` also sets the size of 2-D cases.
    """
    path = SUITES / f"{suite}.toml" if suite in suite_names() else Path(suite)
    document = _read(path)
    _refuse_unknown(str(path), document, ["description", "cases"])
    tables = document.get("cases")
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise BenchError(f"{path}: key 'cases': expected one or more [[cases]] tables")
    cases: dict[str, Case] = {}
    impossible = []
    for number, table in enumerate(tables, 1):
        place = f"{path.name}, [[cases]] {number}"
        for case in _expand(place, table, overrides or {}, path.stem, image):
            try:
                operations()[case.operation].validate(case)
                cases.setdefault(case.name, case)
            except ValueError as error:
                impossible.append(f"{case.name} is impossible: {error}")
    # Overrides reach every table, so they may well make some of the combinations meaningless.
    if impossible and not (cases and (overrides or image)):
        raise BenchError(impossible[0])
    return list(cases.values())


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        known = ", ".join(suite_names())
        raise BenchError(f"{path} is neither a file nor a built-in suite ({known})") from None
    except (OSError, ValueError) as error:
        raise BenchError(f"cannot read {path} as UTF-8 TOML: {error}") from error
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1]
        hint = '; a name or a shape needs quotes, as in "480x640"' * bool(_UNQUOTED.search(line))
        raise BenchError(f"cannot read {path} as TOML: {error}: {line[:200]!a}{hint}") from None


def _expand(
    place: str,
    table: dict[str, Any],
    overrides: Mapping[str, Sequence[Any]],
    suite: str,
    image: Path | None,
) -> Iterator[Case]:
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
        _refuse_unknown(place, table, ["operation", *keys, "backends", "fixed"])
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
                f"{word}={spell(value)}"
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


def _refuse_unknown(place: str, table: dict[str, Any], known: list[str]) -> None:
    for word in table:
        if word not in known:
            raise BenchError(f"{place}: unknown key {word!r}; expected one of {', '.join(known)}")
