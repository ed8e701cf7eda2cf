"""The report's figures. Each function draws one kind, for one operation of one suite."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from .. import units
from ..accuracy import BOUND
from ..results import Row
from ..units import magnitude, pretty
from .style import FAINT, INK, MUTED, canvas, colour, ink_on, legend, log_ticks, marker, short
from .summary import Contest, Group, by_backend

Figures = Iterator[Figure]
MOST_LINES = 40  # of cases in one figure
MOST_COLUMNS, MOST_ROWS = 6, 18  # of a map


def winners(group: Group) -> Figures:
    """A map over the first key and the others, or a bar for each case where there is no grid."""
    if not group.wins():
        return iter(())
    steps, series = group.options(group.varying[0]), group.series()
    gridded = len(steps) <= MOST_COLUMNS and 2 * len(group.contests) >= len(steps) * len(series)
    if gridded and len(series) > 1:
        return map(_map, group.split(lambda part: len(part.series()) <= MOST_ROWS))
    return map(_lead_bars, _listable(group))


def _listable(group: Group) -> list[Group]:
    """The cases that have a result, in parts short enough for a line each."""
    ran = Group.of(group.title, [contest for contest in group.contests if contest.ranked])
    return ran.split(lambda part: len(part.contests) <= MOST_LINES)


def _map(group: Group) -> Figure:
    steps, series = group.options(group.varying[0]), group.series()
    figure, axes = canvas(group.title, group.setting, 0.5 + 0.54 * len(series))
    for y, contests in enumerate(series.values()):
        for x, contest in enumerate(map(contests.get, steps)):
            _cell(axes, x, y, contest, letters=66 // len(steps))
    axes.set(xlim=(-0.5, len(steps) - 0.5), ylim=(len(series) - 0.5, -0.5), xlabel=group.varying[0])
    axes.set_xticks(range(len(steps)), _ticks(steps))
    axes.set_yticks(range(len(series)), map(_stacked, series))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _cell(axes: Axes, x: int, y: int, contest: Contest | None, letters: int) -> None:
    winner = contest and contest.winner
    fill = colour(winner.backend) if winner else FAINT
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=fill, ec="white", lw=2))
    style = {"color": ink_on(fill), "ha": "center", "va": "center", "size": 7}
    if not (contest and winner):
        axes.text(x, y, "no result" if contest else "not run", style, color=MUTED)
        return
    rival = contest.rival_of(winner)
    lead = contest.margin or units.seconds(winner.time)
    axes.text(x, y - 0.28, _nickname(winner, letters), style)
    axes.text(x, y + 0.02, lead, style, weight="bold", size=10.5)
    if rival:
        axes.text(x, y + 0.29, f"vs {_nickname(rival, letters)}", style, size=6.5, alpha=0.85)


def _nickname(row: Row, letters: int) -> str:
    return short(row.backend.removeprefix("fastconv.").removeprefix("scipy."), letters)


def _lead_bars(group: Group) -> Figure:
    bars = []
    for contest in group.contests:
        if (winner := contest.winner) and contest.lead:
            words = f"{contest.margin} {short(winner.backend, 18)}"
            bars.append((group.label(contest), winner.backend, contest.lead, words))
        elif winner:
            bars.append((group.label(contest), winner.backend, 1, short(winner.backend, 18)))
    figure, axes = _bars(group.title, group.setting, bars, "the winner's lead over its rival")
    axes.axvline(1, color=INK, lw=0.8)
    return figure


def scaling(group: Group) -> Figures:
    """Curves along the first key where it is a size; otherwise a line of dots for each case."""
    steps = group.options(group.varying[0])
    curves = {
        label: contests
        for label, contests in group.series().items()
        if sum(bool(contest.ranked) for contest in contests.values()) > 1
    }
    many_stubs = len(steps) < 3 and len(curves) > 4
    if not curves or many_stubs or not all(map(magnitude, steps)):
        yield from map(_dots, _listable(group))
        return
    for label, contests in curves.items():
        present = [step for step in steps if step in contests]
        subtitle = ", ".join(filter(None, [label, group.setting]))
        yield _curves(group, subtitle, present, [contests[step] for step in present])


def _curves(group: Group, subtitle: str, steps: list[str], contests: list[Contest]) -> Figure:
    def rate(row: Row) -> np.ndarray:
        return (row.flops or row.traffic) / 1e9 / np.array([row.time, *row.interval])

    figure, axes = canvas(group.title, subtitle, 3.1)
    axes.set(yscale="log", xlabel=group.varying[0], ylabel=_rate_unit(group))
    _draw_curves(axes, steps, contests, rate, units.figure)
    return figure


def _draw_curves(
    axes: Axes,
    steps: list[str],
    contests: list[Contest],
    measure: Callable[[Row], np.ndarray],
    show: Callable[[float], str],
) -> None:
    """`measure` gives a row's value and the ends of its band. A value of 0 is left out."""
    ends: dict[str, tuple[float, float]] = {}
    drawn = [row for contest in contests for row in contest.ranked if measure(row)[0]]
    for backend, rows in by_backend(drawn).items():
        x = [at for at, contest in enumerate(contests) for row in contest.ranked if row in rows]
        values, *band = np.transpose([*map(measure, rows)])
        axes.fill_between(x, *band, color=colour(backend), alpha=0.16, lw=0)
        axes.plot(x, values, **_look(backend), lw=2.2 if backend == "fastconv" else 1.2)
        ends[backend] = x[-1], values[-1]
    axes.set_xticks(range(len(steps)), _ticks(steps))
    log_ticks(axes.yaxis, show)
    if ends:
        _name_in_margin(axes, ends)


def core(group: Group) -> Figures:
    """Each form's build, product and memory against the size and the kernel, and its threads."""

    def part(name: str, row: Row) -> np.ndarray:
        return row.parts.get(name, 0) / row.time * np.array([row.time, *row.interval])

    def held(row: Row) -> np.ndarray:
        return np.full(3, row.sizes["matrix"] + row.bytes_written if row.sizes else 0)

    measures: dict[str, tuple[Callable, Callable]] = {
        "Build time": (partial(part, "build"), units.seconds),
        "Product time": (partial(part, "product"), units.seconds),
        "Memory of matrix and result": (held, units.nbytes),
    }
    for heading, (measure, show) in measures.items():
        for key in "size", "kernel":
            if (line := _along(group, key)) and any(measure(r)[0] for r in line.rows if r.seconds):
                yield _against(line, key, heading, measure, show)
    if line := _along(group, "workers"):
        first = {row.backend: row.time for row in line.contests[0].ranked}

        def speed_up(row: Row) -> np.ndarray:
            return first.get(row.backend, 0) / np.array([row.time, *row.interval])

        yield _against(line, "workers", "Speed-up", speed_up, units.times)


def _along(group: Group, key: str) -> Group | None:
    """The most cases that differ in `key` alone, in its order; of several such, the middle."""
    lines = defaultdict(list)
    for contest in group.contests:
        if contest.ranked:
            lines[group.label(contest, [k for k in group.varying if k != key])].append(contest)
    most = max(map(len, lines.values()))
    longest = [line for line in lines.values() if len(line) == most]
    contests = sorted(longest[len(longest) // 2], key=lambda c: magnitude(c.values[key]))
    return Group(title=group.title, contests=contests, varying=[key]) if most > 1 else None


def _against(line: Group, key: str, heading: str, measure: Callable, show: Callable) -> Figure:
    name = {"size": "image size", "kernel": "kernel size", "workers": "threads"}[key]
    figure, axes = canvas(f"{heading} against {name}", line.setting, 2.2)
    axes.set(yscale="log", xlabel=name)
    _draw_curves(axes, [c.values[key] for c in line.contests], line.contests, measure, show)
    return figure


def _name_in_margin(axes: Axes, ends: dict[str, tuple[float, float]]) -> None:
    """Put each name level with the end of its curve, moved just enough that none overlap."""
    names = sorted(ends, key=lambda name: ends[name][1])
    low, high = np.log(axes.get_ylim())
    heights = (np.log([ends[name][1] for name in names]) - low) / (high - low)
    gaps = min(0.055, 1 / len(names)) * np.arange(len(names))
    heights = np.minimum(np.maximum.accumulate(heights - gaps), 1 - gaps[-1]) + gaps
    for name, height in zip(names, heights, strict=True):
        axes.annotate(
            short(name, 20),
            ends[name],
            (1.04, height),
            textcoords="axes fraction",
            va="center",
            size=8,
            weight="bold" if name == "fastconv" else "normal",
            arrowprops={"arrowstyle": "-", "color": colour(name), "lw": 0.7, "relpos": (0, 0.5)},
        )


def _dots(group: Group) -> Figure:
    contests = group.contests
    backends = by_backend([row for contest in contests for row in contest.ranked])
    height = 0.7 + 0.24 * len(contests) + 0.19 * math.ceil(len(backends) / 3)
    figure, axes = canvas(group.title, group.setting, height)
    for backend, rows in backends.items():
        y = [at for at, contest in enumerate(contests) for row in contest.ranked if row in rows]
        fast, slow = np.transpose([row.interval for row in rows])
        axes.hlines(y, fast, slow, color=colour(backend), alpha=0.4, lw=2)
        axes.plot([row.time for row in rows], y, **_look(backend), ls="", label=short(backend, 20))
    axes.set(xscale="log", xlabel="time (less is better)", ylim=(len(contests) - 0.5, -0.5))
    axes.set_yticks(
        range(len(contests)), [short(group.label(contest), 46) for contest in contests], size=7.5
    )
    axes.grid(True)
    log_ticks(axes.xaxis, lambda time: units.seconds(time).replace(" ", "\n"))
    legend(figure)
    return figure


def roofline(group: Group) -> Figures:
    rows = [row for row in group.rows if row.flops and row.share]
    for peak in dict.fromkeys(row.peak_flops or 0 for row in rows):
        under = [row for row in rows if row.peak_flops == peak]
        backends = by_backend(under)
        subtitle = f"{under[0].params.get('dtype')}, peak {units.figure(peak / 1e9)} GFLOP/s"
        speeds = [row.bandwidth or 0 for row in under]
        slow, fast = min(speeds), max(speeds)
        span = "–".join(dict.fromkeys(units.figure(speed / 1e9) for speed in (slow, fast)))
        height = 2.9 + 0.19 * math.ceil(len(backends) / 3)
        figure, axes = canvas(group.title, f"{subtitle}, bandwidth {span} GB/s", height)
        intensities = [row.flops / row.traffic for row in under] + [peak / fast, peak / slow]
        x = np.geomspace(min(intensities) / 1.6, max(intensities) * 1.6, 400)
        lower, upper = (np.minimum(peak, x * speed) / 1e9 for speed in (slow, fast))
        axes.fill_between(x, lower, upper, color=FAINT, lw=0)
        axes.plot(x, upper, color=INK, lw=1.2)
        for at, (backend, own) in enumerate(backends.items()):
            # Backends share each case's intensity; a slight sideways step keeps them all visible.
            step = 1.03 ** (at - (len(backends) - 1) / 2)
            points = np.array([(row.flops / row.traffic * step, row.gflops) for row in own])
            axes.plot(*points.T, **_look(backend), ls="", label=short(backend, 20))
        axes.set(xscale="log", yscale="log", xlim=(x[0], x[-1]), ylabel="GFLOP/s")
        axes.set_xlabel("FLOP per byte of input and result")
        log_ticks(axes.xaxis, units.figure)
        log_ticks(axes.yaxis, units.figure)
        legend(figure)
        yield figure


def memory(group: Group) -> Figures:
    def size(contest: Contest) -> tuple[int, float]:
        return len(contest.ranked), contest.rows[0].traffic + contest.rows[0].flops

    contest = max(group.contests, key=size)
    peaks = {row.backend: row.peak_bytes for row in contest.ranked if row.peak_bytes is not None}
    if peaks:
        result = contest.rows[0].bytes_written
        subtitle = f"{group.label(contest)}; the result is {units.nbytes(result)} (dotted)"
        figure, axes = _ranking(group.title, subtitle, {**peaks}, units.nbytes, "peak memory added")
        axes.axvline(result, color=MUTED, lw=0.8, ls=":", zorder=0)
        yield figure


def error(group: Group) -> Figures:
    backends = by_backend([row for row in group.rows if row.seconds and row.flops])
    worst = {name: max(row.error or 0 for row in rows) for name, rows in backends.items()}
    if worst:
        subtitle = f"the worst output of any case; fastconv's bound is {BOUND:g}"
        yield _ranking(group.title, subtitle, worst, units.error, "eps of its window's Σ|x||k|")[0]


def first_call(group: Group) -> Figures:
    costs = {
        row.backend: (row.prepare_seconds or 0) + (row.first_seconds or 0)
        for row in group.rows
        if row.fresh and row.seconds
    }
    if costs:
        subtitle = "preparation and one call, with any import or compiling"
        yield _ranking(group.title, subtitle, costs, units.seconds, "time for the first case")[0]


def speed_ups(title: str, subtitle: str, ratios: dict[str, float]) -> Figure:
    bars = [(name, name, ratio, units.times(ratio)) for name, ratio in ratios.items()]
    figure, axes = _bars(title, subtitle, bars, "speed-up, as a geometric mean over shared cases")
    axes.axvline(1, color=INK, lw=0.8)
    return figure


def _ranking(
    title: str, subtitle: str, values: dict[str, float], show: Callable[[float], str], meaning: str
) -> tuple[Figure, Axes]:
    order = sorted(values.items(), key=lambda item: item[1])
    return _bars(title, subtitle, [(name, name, v, show(v)) for name, v in order], meaning)


def _bars(
    title: str, subtitle: str, bars: list[tuple[str, str, float, str]], meaning: str
) -> tuple[Figure, Axes]:
    """Each bar is a label, the backend whose colour it takes, a length, and words at its end."""
    labels, backends, lengths, words = zip(*bars, strict=True)
    figure, axes = canvas(title, subtitle, 0.3 + 0.235 * len(bars))
    drawn = axes.barh(range(len(bars)), lengths, 0.72, color=[*map(colour, backends)])
    axes.bar_label(drawn, words, padding=3, size=8, bbox={"fc": "white", "lw": 0, "pad": 0.5})
    axes.set_yticks(range(len(bars)), [short(label, 36) for label in labels], color=INK)
    axes.set(xticks=[], xlim=(0, max(lengths) or 1), ylim=(len(bars) - 0.5, -0.5), xlabel=meaning)
    axes.spines["bottom"].set_visible(False)
    return figure, axes


def _look(backend: str) -> dict:
    depth = 4 if backend == "fastconv" else 3
    return {"color": colour(backend), "marker": marker(backend), "ms": 4.2, "zorder": depth}


def _rate_unit(group: Group) -> str:
    return f"{'GFLOP/s' if group.rows[0].flops else 'GB/s'} (more is better)"


def _stacked(label: str) -> str:
    """A case's label on up to three lines, so that the map keeps its width."""
    first, _, rest = label.partition(", ")
    return "\n".join([short(first), *textwrap.wrap(rest, 24, max_lines=2, placeholder="…")])


def _ticks(values: list[str]) -> list[str]:
    return [_tick(value).replace("×", "\n×", len(values) > 3) for value in values]


def _tick(value: str) -> str:
    """A square's side with a power, which is half as long."""
    lengths = value.split("x")
    if magnitude(value) and len(set(lengths)) == 1 and len(lengths) in (2, 3):
        return lengths[0] + "²³"[len(lengths) - 2]
    return short(pretty(value), 12)
