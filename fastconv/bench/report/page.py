"""The report: one page that needs no network, its figures as PNG files, and the rows as CSV."""

import base64
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from .. import units
from ..files import write_atomically
from ..results import Results, Row
from . import figures, style, summary
from .columns import columns, interval
from .spreadsheet import as_csv
from .summary import Group

KINDS: dict[str, Callable[[Group], figures.Figures]] = {
    "winners": figures.winners,
    "core": figures.core,
    "scaling": figures.scaling,
    "roofline": figures.roofline,
    "memory": figures.memory,
    "error": figures.error,
    "first-call": figures.first_call,
}
MOST_FIGURES = 12  # of one kind for one operation; the table has every case


@dataclass(frozen=True, kw_only=True)
class Picture:
    data: str  # a PNG in base64
    description: str
    run: str


@dataclass(frozen=True)
class Comparison:
    """One operation in every run: its rows by case, then backend, then run."""

    title: str
    cases: dict[str, dict[str, dict[str, Row]]]

    def speed_ups(self, base: str, other: str) -> dict[str, float]:
        ratios = defaultdict(list)
        for backend, rows in (line for case in self.cases.values() for line in case.items()):
            if all(run in rows and rows[run].seconds for run in (base, other)):
                ratios[backend].append(rows[base].time / rows[other].time)
        return {backend: geometric_mean(values) for backend, values in sorted(ratios.items())}


def run_names(paths: Sequence[Path]) -> list[str]:
    """A distinct short name for each stored run: its directory's, or its file's."""
    names = [
        p.resolve().parent.name if p.name == "results.json" else p.resolve().name for p in paths
    ]
    names = [name.removesuffix(".json") for name in names]
    return [f"{name} ({at})" if names.count(name) > 1 else name for at, name in enumerate(names, 1)]


def write_report(runs: dict[str, Results], out: Path) -> Path:
    """Write the files for one or more named runs into `out`, and return the page's path."""
    write_atomically(out / "results.csv", as_csv(runs))
    groups = {name: summary.groups(results.rows) for name, results in runs.items()}
    comparisons = _comparisons(groups) if len(runs) > 1 else []
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        runs=runs,
        groups=groups,
        comparisons=comparisons,
        pictures=_pictures(groups, comparisons, out),
        colour=style.colour,
        units=units,
        summary=summary,
        interval=interval,
        columns_of=columns,
    )
    write_atomically(out / "index.html", page.encode(errors="replace"))
    return out / "index.html"


def _comparisons(groups: dict[str, list[Group]]) -> list[Comparison]:
    found: dict[str, Comparison] = {}
    for run, its_groups in groups.items():
        for varying, row in ((group.varying, row) for group in its_groups for row in group.rows):
            comparison = found.setdefault(row.operation, Comparison(row.title, {}))
            # Runs that differ in their threads alone are still worth setting side by side.
            case = row.case if "workers" in varying else re.sub(r" workers=\d+", "", row.case)
            comparison.cases.setdefault(case, {}).setdefault(row.backend, {})[run] = row
    return list(found.values())


def _pictures(
    groups: dict[str, list[Group]], comparisons: list[Comparison], out: Path
) -> dict[str, list[Picture]]:
    pictures: dict[str, list[Picture]] = {kind: [] for kind in ["comparison", *KINDS]}
    base, *others = groups

    def add(kind: str, run: str, words: list[str], figure: Figure) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png")
        name = re.sub(r"[^\w]+", "-", " ".join([run * bool(others), *words]).strip())
        write_atomically(out / f"{name[-120:].strip('-')}.png", png.getvalue())
        description = ": ".join([kind, *(text.get_text() for text in figure.texts)])
        pictures[kind].append(
            Picture(
                data=base64.b64encode(png.getvalue()).decode(), description=description, run=run
            )
        )

    # Like operations of different runs go next to each other.
    order = list(dict.fromkeys(group.title for its in groups.values() for group in its))
    drawable = [
        (run, group)
        for run, its in groups.items()
        for group in its
        if group.has_times and not group.is_random
    ]
    drawable.sort(key=lambda entry: order.index(entry[1].title))
    with matplotlib.style.context(["default", style.SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's text has the name whole
        for kind, draw in KINDS.items():
            for run, group in drawable:
                if group.is_core != (kind == "core"):  # whose own figures say it all
                    continue
                stem = [group.rows[0].suite, group.rows[0].operation, kind]
                for number, figure in enumerate(islice(draw(group), MOST_FIGURES), 1):
                    add(kind, run, [*stem, str(number) * (number > 1)], figure)
        for comparison in comparisons:
            for run in others:
                if ratios := comparison.speed_ups(base, run):
                    figure = figures.speed_ups(comparison.title, f"{run} against {base}", ratios)
                    add("comparison", run, [comparison.title, "comparison"], figure)
    return pictures
