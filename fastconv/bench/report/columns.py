"""The measured columns, which the terminal's table and the report's share."""

from collections.abc import Callable

from .. import units
from ..results import Row
from .summary import Group


def interval(row: Row) -> str:
    return units.interval(row.time, *row.interval) if row.seconds else ""


def columns(group: Group, costs: bool = False) -> dict[str, Callable[[Row], str]]:
    """The measured columns that say something of a group, each as its heading and its cell."""
    rows, contests = group.rows, {id(row): c for c in group.contests for row in c.rows}

    def cell(get: Callable[[Row], float | None], show: Callable[[float], str]) -> Callable:
        return lambda row: "" if (value := get(row)) is None or not row.seconds else show(value)

    def part(name: str) -> Callable[[Row], str]:
        return cell(lambda row: row.parts.get(name), units.seconds)

    def size(name: str) -> Callable[[Row], str]:
        return cell(lambda row: row.sizes.get(name), units.nbytes)

    every = {
        "time": cell(lambda row: row.seconds, units.seconds),
        "interval": interval,
        "place": lambda row: contests[id(row)].place(row),
        "GFLOP/s": cell(lambda row: row.gflops, units.figure),
        "GB/s": cell(lambda row: None if row.flops else row.traffic / row.time / 1e9, units.figure),
        "of limit": cell(lambda row: row.share, units.percent),
        "vs peer": cell(lambda row: row.ratio, units.times),
        **{name: part(name) for row in rows for name in row.parts},
        **{name: size(name) for row in rows for name in row.sizes},
        "error": cell(lambda row: row.error, units.error),
    }
    if costs:
        every |= {
            "memory": cell(lambda row: row.peak_bytes, units.nbytes),
            "prepare": cell(lambda row: row.prepare_seconds, units.seconds),
            "first call": cell(lambda row: row.first_seconds, units.seconds),
        }
    return {name: get for name, get in every.items() if name == "time" or any(map(get, rows))}
