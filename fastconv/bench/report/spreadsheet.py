"""The rows as CSV."""

import csv
import io
from dataclasses import asdict
from typing import Any

from ..results import Results
from .summary import groups


def as_csv(runs: dict[str, Results]) -> bytes:
    """A line for each row of each named run, with a column for each key, part and size."""
    lines = []
    for name, results in runs.items():
        places = {
            id(r): c.place(r) for g in groups(results.rows) for c in g.contests for r in c.rows
        }
        for row in results.rows:
            line = {"run": name, **asdict(row), "gflops": row.gflops, "share": row.share}
            line |= {"place": places[id(row)]} | line.pop("params")
            line |= {f"{part}_seconds": value for part, value in line.pop("parts").items()}
            line |= {f"{what}_bytes": value for what, value in line.pop("sizes").items()}
            samples = line.pop("samples") or [None]
            lines.append(line | {"min_seconds": min(samples), "max_seconds": max(samples)})
    columns = list(dict.fromkeys(column for line in lines for column in line))
    text = io.StringIO()
    table: list[list[Any]] = [
        columns,
        *([line.get(column) for column in columns] for line in lines),
    ]
    csv.writer(text).writerows(map(_inert, cells) for cells in table)
    return text.getvalue().encode(errors="replace")


def _inert(cell: Any) -> Any:
    """A leading quote keeps a spreadsheet from running text as a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
