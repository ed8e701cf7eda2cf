"""Loads a suite's cases: from a TOML file, from an ONNX model, or by drawing them at random."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..case import MODEL, RANDOM, RANDOM_CASES, BenchError, Case, any_shape, word
from ..operations import operations
from .models import read_model
from .random_cases import FAMILIES, draw_table
from .tables import Table, expand, lower_keys, parse_values, refuse_unknown

SUITES = Path(__file__).parent
_UNQUOTED = re.compile(r"[=\[,] *(\d+ *[xX×]|[a-z]\w* *([,\]]|$))")


def describe_suites() -> dict[str, str]:
    files = {
        path.stem: _read(path).get("description", "") for path in sorted(SUITES.glob("*.toml"))
    }
    families = ", ".join(FAMILIES)
    return files | {"random": f"Calls drawn from --seed; random.NAME for one of {families}"}


def suite_names() -> list[str]:
    files = sorted(path.stem for path in SUITES.glob("*.toml"))
    return [*files, "random", *(RANDOM + family for family in FAMILIES)]


def load_suite(
    suite: str | Path,
    overrides: Mapping[str, Sequence[Any]] | None = None,
    image: Path | Sequence[Path] | None = None,
    *,
    seed: int = 0,
    count: int = RANDOM_CASES,
    cpus: int = os.cpu_count() or 1,
) -> list[Case]:
    """The cases of a built-in suite or a file.

    `overrides` replace the values of its keys, and each `image` also sets the size of 2-D cases.
    Each random family has `count` cases, which depend on `seed` alone.
    """
    cases: dict[tuple[str, str], Case] = {}
    impossible = []
    suite = word(suite) if word(suite) in suite_names() else Path(suite).expanduser()
    inputs, remark = [image] if isinstance(image, Path) else image or [], ""
    if word(suite).endswith(MODEL):
        sizes = list((overrides or {}).get("size", []))
        if len(sizes) > 1:
            raise BenchError("--size: a model takes one")
        size = parse_values("--size", any_shape(), sizes)[0] if sizes else ()
        layers, remark = read_model(Path(suite), size)
        tables = [(Path(suite).stem + MODEL, str(suite), table) for table in layers]
    else:
        tables = _tables(suite, seed, count)
    shared: Any = {
        "overrides": overrides,
        "inputs": inputs,
        "folder": Path(suite).parent,
        "cpus": cpus,
    }
    for name, place, table in tables:
        for case in expand(table, suite=name, place=place, **shared):
            try:
                operations()[case.operation].validate(case)
                cases.setdefault((name, case.name), replace(case, remark=remark or case.remark))
            except ValueError as error:
                impossible.append(f"{case.name} is impossible: {error}")
    # Overrides reach every table, so they may well make some of the combinations meaningless.
    if impossible and not (cases and (overrides or image)):
        raise BenchError(impossible[0])
    return list(cases.values())


def _tables(suite: str | Path, seed: int, count: int) -> list[tuple[str, str, Table]]:
    """Each table, after its suite's name and its place for a message."""
    if families := [family for family in FAMILIES if suite in ("random", RANDOM + family)]:
        return [
            (RANDOM + family, "", draw_table(family, seed, n))
            for family in families
            for n in range(count)
        ]
    path = SUITES / f"{suite}.toml" if suite in suite_names() else Path(suite)
    document = lower_keys(str(path), _read(path))
    refuse_unknown(str(path), document, ["description", "cases"])
    tables = document.get("cases")
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise BenchError(f"{path}: key 'cases': expected one or more [[cases]] tables")
    return [(path.stem, f"{path.name}, [[cases]] {n}", table) for n, table in enumerate(tables, 1)]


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
