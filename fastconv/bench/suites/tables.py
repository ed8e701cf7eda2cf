"""Turns one table of a suite into cases: every list in it is one axis of a grid."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import ceil, prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..case import BenchError, Case, Key, choice, integer, spell, word
from ..operations import operations
from ..user_files import KERNEL_SUFFIXES, read_kernel, read_source

Table = dict[str, Any]
MOST_CASES = 10_000  # in one table; about a day of timing
SWEEP = "sweep"  # as a value of `workers`: one thread, all of them, and a number between


class KernelFile(NamedTuple):
    name: str
    weights: np.ndarray


def expand(
    table: Table,
    *,
    suite: str,
    place: str = "",
    overrides: Mapping[str, Sequence[Any]] | None = None,
    inputs: Sequence[Path] = (),
    folder: Path = Path(),
    cpus: int = 1,
) -> Iterator[Case]:
    """`place` says where the table stands, in the message for a mistake.

    The files that the table names are in `folder`, and `inputs` replace its images.
    """
    overrides, table = overrides or {}, lower_keys(place, table)
    backends = table.get("backends", [])
    if not (isinstance(backends, list) and all(isinstance(name, str) for name in backends)):
        raise BenchError(f"{place}, key 'backends': expected a list of names, got {backends!r}")
    if not isinstance(fixed := table.get("fixed", False), bool):
        raise BenchError(f"{place}, key 'fixed': expected true or false, got {fixed!r}")
    if fixed and (inputs or overrides.keys() & {"size", "kernel"}):
        return
    if word(table.get("workers")) == SWEEP:
        table["workers"] = sorted({1, ceil(sqrt(cpus)), cpus})
    images: dict[str, Path | None] = {str(path): path for path in inputs}
    if "input" in table and not inputs:
        names = parse_values(
            f"{place}, key 'input'", Key(expected="a file", parse=str), table["input"]
        )
        images = {name: _file(folder, name) for name in names}

    names_key = choice(*operations())
    for name in parse_values(
        f"{place}, key 'operation'", names_key, table.get("operation", "correlate2d")
    ):
        keys = {**operations()[name].keys, "workers": integer(default=0)}
        others = ["input"] * ("size" in keys) + ["backends", "fixed"]
        refuse_unknown(place, table, ["operation", *keys, *others])
        if fixed and not _takes(keys["dtype"], overrides.get("dtype", [])):
            continue
        for image_name, image in images.items() if images and "size" in keys else [("", None)]:
            # The command's input keeps its size, and a table's does unless the table has one.
            sizes = {}
            if image and "size" not in overrides and (inputs or "size" not in table):
                sizes = _own_size(image, keys["size"], table)
            axes = _axes(place, keys, table | sizes, overrides, folder)
            # Only where it tells cases apart, so that runs on different images still compare.
            files = {"input": image_name} if image and (len(images) > 1 or not inputs) else {}
            blank = Case(
                operation=name,
                params={},
                label="",
                suite=suite,
                image=image,
                files=files,
                remark=read_source(image).remark if image else "",
                backends=tuple(map(word, backends)),
            )
            for values in product(*axes.values()):
                yield _filled(blank, keys, dict(zip(axes, values, strict=True)))


def _takes(key: Key, values: Sequence[Any]) -> bool:
    try:
        for value in values:
            key.parse(value)
    except ValueError:
        return False
    return True


def _axes(
    place: str, keys: dict[str, Key], table: Table, overrides: Mapping, folder: Path
) -> dict[str, list[Any]]:
    axes = {}
    for name, key in keys.items():
        if name == "kernel":
            key = _or_file(key, Path() if name in overrides else folder)
        if name in overrides:
            axes[name] = parse_values(f"--{name}", key, list(overrides[name]))
        elif name in table:
            axes[name] = parse_values(f"{place}, key '{name}'", key, table[name])
        elif key.default is None:
            raise BenchError(f"{place}: key '{name}' is missing; expected {key.expected}")
        else:
            axes[name] = [key.default]
    if (count := prod(map(len, axes.values()))) > MOST_CASES:
        raise BenchError(f"{place} makes {count:,} cases; the limit is {MOST_CASES:,}")
    return axes


def _filled(blank: Case, keys: dict[str, Key], params: dict[str, Any]) -> Case:
    files, weights = blank.files, None
    if isinstance(kernel := params.get("kernel"), KernelFile):
        weights, ndim = kernel.weights, len(params["size"])
        if ndim == 1 and weights.size in weights.shape:  # a row or a column
            weights = weights.ravel()
        weights = np.array(weights, ndmin=ndim, order="C")
        params["kernel"], files = weights.shape, {"kernel": kernel.name} | files
    spelled = {
        name: keys[name].spell(value)
        for name, value in params.items()
        if name == "dtype" or value != keys[name].default
    }
    label = " ".join(f"{name}={text}" for name, text in (spelled | files).items())
    workers = params.pop("workers") or None
    return replace(blank, params=params, label=label, workers=workers, weights=weights, files=files)


def _own_size(image: Path, key: Key, table: Table) -> Table:
    """The image's size for a 2-D case and the volume's for a 3-D one. Others keep the table's."""
    pages, height, width, _ = read_source(image).samples.shape
    given = table.get("size", table.get("kernel"))
    try:
        ndim = len(key.parse(given[0] if isinstance(given, list) and given else given))
    except ValueError:  # a kernel's file, or a mistake that is reported later
        ndim = len(key.parse(1))
    if ndim == 2 or (ndim == 3 and pages > 1):
        return {"size": spell((pages, height, width)[-ndim:])}
    return {}


def _or_file(key: Key, folder: Path) -> Key:
    def parse(value: Any) -> Any:
        if word(value).endswith(KERNEL_SUFFIXES):
            return KernelFile(str(value), read_kernel(_file(folder, value)))
        return key.parse(value)

    return replace(key, expected=f"{key.expected}, or a .npy, .csv or .txt file", parse=parse)


def _file(folder: Path, name: Any) -> Path:
    return folder / Path(str(name).strip()).expanduser()


def parse_values(place: str, key: Key, given: Any) -> list[Any]:
    values = []
    for value in given if isinstance(given, list) and given else [given]:
        try:
            values.append(key.parse(value))
        except BenchError:
            raise
        except ValueError:
            raise BenchError(f"{place}: expected {key.expected}, got {value!r}") from None
    return values


def lower_keys(place: str, table: Table) -> Table:
    lowered = {word(name): value for name, value in table.items()}
    if len(lowered) < len(table):
        raise BenchError(f"{place}: a key is given twice, in different letter case")
    return lowered


def refuse_unknown(place: str, table: Table, known: list[str]) -> None:
    for name in table:
        if name not in known:
            raise BenchError(f"{place}: unknown key {name!r}; expected one of {', '.join(known)}")
