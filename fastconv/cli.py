"""The `fastconv` command."""

import codecs
import io
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from fastconv import __version__
from fastconv.acceleration.program import run_program
from fastconv.bench import RANDOM_CASES, TIMEOUT
from fastconv.bench.case import BenchError, Case
from fastconv.bench.files import make_directory
from fastconv.bench.report import summary, table
from fastconv.bench.results import Results
from fastconv.bench.suites import describe_suites

LATEST = Path("reports/latest")
# Click leaves the lines of a paragraph that opens with \b as they are.
SUITES_HELP = "\b\nSuites:\n" + "\n".join(f"  {n:9}{text}" for n, text in describe_suites().items())
Values = list[str] | None
PLAIN = {"µ": "u", "×": "x", "–": "-", "−": "-", "Σ": "S", "′": "'", "→": "->", "²": "2", "…": "."}

app = typer.Typer(
    help="Run a program on fastconv, or benchmark it beside its peers.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fastconv {__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command(epilog=SUITES_HELP)
def bench(
    suites: Annotated[
        Values,
        typer.Argument(
            metavar="SUITE | FILE.toml | MODEL.onnx", help='The cases; "default" if none.'
        ),
    ] = None,
    input: Annotated[list[Path] | None, _option("FILE", "An image, volume or .npy file.")] = None,
    size: Annotated[Values, _option("SIZES", "Input sizes, as in 256,480x640.")] = None,
    kernel: Annotated[Values, _option("SIZES", "As in 3,7,1x9, or files of weights.")] = None,
    dtype: Annotated[Values, _option("NAMES", "As in float32,float64.")] = None,
    workers: Annotated[Values, _option("N", "Threads for each backend; all by default.")] = None,
    only: Annotated[Values, _option("NAME", "Run only these backends, as in auto,opencv.")] = None,
    backend: Annotated[list[Path] | None, _option("FILE.py", "Add your own backend.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 unless every added backend is ok.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="When a call is too slow.")
    ] = TIMEOUT,
    seed: Annotated[int, typer.Option(metavar="N", help="For the random suite.")] = 0,
    cases: Annotated[int, typer.Option(metavar="N", help="In each random family.")] = RANDOM_CASES,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For results and the report.")] = LATEST,
) -> None:
    """Time and verify every backend on the cases of a suite.

    Exits 1 if fastconv is wrong or crashes, 2 for a mistake in the request, and 130 on Ctrl-C.
    """
    from fastconv.bench.measure.backends import supplied
    from fastconv.bench.measure.schedule import schedule
    from fastconv.bench.measure.session import execute
    from fastconv.bench.report.page import write_report

    values = {"size": size, "kernel": kernel, "dtype": dtype, "workers": workers}
    planned = schedule(
        suites or [], values, input=input, only=only, backend=backend, seed=seed, count=cases
    )
    for cause in signal.SIGINT, signal.SIGTERM:  # a background or cancelled job keeps its rows too
        signal.signal(cause, signal.default_int_handler)
    results = execute(planned, out, timeout, _with_progress)
    if results.rows:
        # A file or a pipe has no width to fit, and its lines are better whole.
        table.print_run(Console(width=None if sys.stdout.isatty() else 180), results)
        if sys.stdout.isatty() and (warning := summary.busy_warning(results)):
            typer.echo(f"\n{warning}")  # again, since the first line has scrolled away
        typer.echo(f"Report: {write_report({'': results}, out)}", err=True)
    faults = [*map(summary.describe, summary.failures(results.rows))]
    if strict and results.complete:
        files = [added.name for added in supplied(backend or []) if isinstance(added.source, Path)]
        faults += summary.strict_failures(results.rows, files)
    for fault in faults:
        typer.echo(table.printable(fault), err=True)
    if not results.complete:
        typer.echo(f"Interrupted; {len(results.rows)} rows were kept.", err=True)
    raise typer.Exit(1 if faults else 0 if results.complete else 130)


@app.command()
def gate(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A commit, branch or tag.")],
    head: Annotated[
        str | None, typer.Argument(metavar="HEAD", help="Another; the working tree by default.")
    ] = None,
    suite: Annotated[Values, _option("SUITE | FILE.toml", "The cases; gate by default.")] = None,
    only: Annotated[
        Values, _option("PATTERN", 'Only cases with these words: "direct *=3x3".')
    ] = None,
    accept: Annotated[Values, _option("PATTERN", "Let these cases be slower.")] = None,
    threshold: Annotated[float, typer.Option(metavar="PERCENT", help="The least change.")] = 3,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For gate.md and gate.json.")] = LATEST,
) -> None:
    """Check that HEAD is as fast as BASE, and right.

    In another project, the cases are the time_* benchmarks of its asv.conf.json.
    Exits 1 if a case is slower, wrong or broken, and 2 if it could not measure.
    """
    from fastconv.bench.gate import compare, render
    from fastconv.bench.measure import machine

    make_directory(out)
    render.remove_files(out)
    tell = partial(typer.echo, err=True)
    outcome = compare.compare(base, head, suite or [], only or [], accept or [], threshold, tell)
    render.write_files(outcome, machine.describe(), out)
    typer.echo(render.as_text(outcome))
    raise typer.Exit(outcome.exit_code)


@app.command()
def report(
    results: Annotated[
        list[Path],
        typer.Argument(metavar="RESULTS", help="results.json files, or their directories."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the report.")] = LATEST,
) -> None:
    """Rebuild index.html, its figures and results.csv.

    Several runs are set side by side.
    """
    from fastconv.bench.report.page import run_names, write_report

    runs = dict(zip(run_names(results), map(Results.load, results), strict=True))
    make_directory(out)
    (first_name, first), *others = runs.items()
    for name, run in others:
        for line in summary.differences(first, run):
            typer.echo(table.printable(f"{name} against {first_name}: {line}"))
    typer.echo(f"Report: {write_report(runs, out)}")


@app.command("compile")
def compile_ahead(
    portable: Annotated[
        bool, typer.Option("--portable", help="For other processors too, as a container needs.")
    ] = False,
) -> None:
    """Compile what everyday calls need, so that no first call waits."""
    from rich.progress import track

    from fastconv.precompile import compile_everyday_calls, writable_folder

    folder = writable_folder()
    steps, total = compile_everyday_calls(portable)
    for _ in track(steps, "Compiling", total, console=Console(stderr=True)):
        pass
    typer.echo(f"Machine code: {folder}")


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    context: typer.Context,
    program: Annotated[str, typer.Argument(metavar="SCRIPT", help="Or, after -m, a module.")],
    arguments: Annotated[Values, typer.Argument(metavar="[ARGUMENTS]...")] = None,
    module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    report: Annotated[
        bool, typer.Option("--report", help="End with what became of each call, on stderr.")
    ] = False,
) -> None:
    """Run a Python program with SciPy's filters and convolutions on fastconv."""
    if not (module or Path(program).exists()):
        raise BenchError(f"there is no script {program}")
    # It starts once this parser has ended, which would take its errors and Ctrl-C for our own.
    context.obj.append(partial(run_program, program, arguments or [], module, report))


@app.command()
def info() -> None:
    """Show the CPU, the GPUs and the installed peers."""
    from fastconv import cuda
    from fastconv.bench.measure import machine

    facts = machine.describe() | {"CUDA": cuda.describe()} | machine.versions()
    width = max(map(len, facts))
    for name, value in facts.items():
        typer.echo(f"{name:{width}}  {value}")


def _with_progress(planned: list[tuple[Case, Any]]) -> Iterator[Any]:
    # Drawn only between cases: a refreshing thread would compete with what is being timed.
    with Progress(
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=Console(stderr=True),
        auto_refresh=False,
        expand=True,
    ) as progress:
        task = progress.add_task("", total=len(planned))
        for done, (case, backends) in enumerate(planned):
            progress.update(task, completed=done, description=case.name, refresh=True)
            yield case, backends
        progress.update(task, completed=len(planned), description="")


def _plain(error: Any) -> tuple[str, int]:
    """Stand-ins for the characters that the output's encoding lacks."""
    lacking = error.object[error.start : error.end]
    return "".join(PLAIN.get(character, "?") for character in lacking), error.end


def main() -> None:
    codecs.register_error("fastconv-plain", _plain)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and sys.argv[1:2] != ["run"]:
            stream.reconfigure(errors="fastconv-plain")
    programs: list[Callable[[], None]] = []
    try:
        app(prog_name="fastconv", obj=programs)
    except SystemExit:
        if not programs:
            raise
    except (BenchError, OSError) as error:
        typer.echo(f"fastconv: {error}", err=True)
        sys.exit(2)
    programs[0]()
