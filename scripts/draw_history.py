"""Draws the main cases' times from commit to commit, out of the results that `asv run` stored.

Usage, beside asv.conf.json: python scripts/draw_history.py [FIGURE.png [MACHINE]]
"""

import math
import subprocess
import sys

import matplotlib
from asv.config import Config
from asv.results import iter_results
from matplotlib.figure import Figure

from fastconv.bench import units
from fastconv.bench.report import style

# Each title's grid in benchmarks/scaling.py, size, kernel and method; in float32, on one thread.
CASES = {
    "correlate2d, 64², 3×3": ("Correlate2d", 64, 3, "auto"),
    "correlate2d, 1024², 3×3": ("Correlate2d", 1024, 3, "auto"),
    "correlate2d, 1024², 63×63": ("LargeKernels", 1024, 63),
    "direct method, 256², 7×7": ("Correlate2d", 256, 7, "direct"),
    "im2col method, 256², 7×7": ("Correlate2d", 256, 7, "im2col"),
    "Toeplitz method, 256², 7×7": ("Correlate2d", 256, 7, "toeplitz"),
    "gaussian_filter, 1024², 17 taps": ("GaussianFilter", 1024, 17),
    "im2col builder, 256², 7×7": ("Im2col", 256, 7),
    "Toeplitz builder, 256², 7×7": ("Toeplitz", 256, 7),
}


def timing(results, grid, size, kernel, *method):
    """The lower quartile, the median and the upper quartile; NaN where the commit has none."""
    name, values = f"scaling.{grid}.time_call", (size, kernel, "float32", 1, *method)
    if name in results.get_all_result_keys():
        params = [[repr(value)] for value in values]
        (median,) = results.get_result_value(name, params)
        (stats,) = results.get_result_stats(name, params)
        if stats:
            return stats["q_25"], median, stats["q_75"]
    return (math.nan,) * 3


def draw(runs, numbers, machine):
    figure = Figure(figsize=(9.5, 7), layout="constrained")
    figure.suptitle(f"Time of a call in float32, on one thread\n{machine}", x=0.01, ha="left")
    figure.supxlabel(
        "Commit number. Bands span the quartiles; a gap is a commit that cannot run the case.",
        size=9,
        color=style.MUTED,
    )
    colour = style.colour("fastconv")
    for axes, (title, case) in zip(
        figure.subplots(3, 3, sharex=True).flat, CASES.items(), strict=True
    ):
        low, median, high = zip(*(timing(results, *case) for results in runs), strict=True)
        axes.plot(numbers, median, color=colour, marker="o", markersize=3.5)
        axes.fill_between(numbers, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.set_title(title, loc="left")
        axes.set_ylim(0, 1.12 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(lambda value, _: units.seconds(value) if value else "0")
        axes.grid(axis="y")
    return figure


def main(path="reports/history.png", machine=None):
    config = Config.load()
    history = ["git", "rev-list", "--reverse", "--first-parent", config.branches[0]]
    commits = subprocess.check_output(history, cwd=config.repo, text=True).split()
    numbers = {commit: number for number, commit in enumerate(commits, 1)}
    stored = [r for r in iter_results(config.results_dir) if r.commit_hash in numbers]
    machines = sorted({results.params["machine"] for results in stored})
    if machine not in machines and (machine or len(machines) != 1):
        sys.exit(f"Name a machine that has results in {config.results_dir}: {machines}")
    runs = [results for results in stored if machine in (None, results.params["machine"])]
    runs.sort(key=lambda results: numbers[results.commit_hash])
    with matplotlib.rc_context(style.SETTINGS):
        figure = draw(runs, [numbers[r.commit_hash] for r in runs], runs[0].params["cpu"])
        figure.savefig(path, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
