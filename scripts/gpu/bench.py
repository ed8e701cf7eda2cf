"""`fastconv bench` for a short time on a GPU: it compiles in parallel first, and draws no report.

`fastconv report` makes that from results.json, on any machine.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rich.console import Console

from fastconv.bench import TIMEOUT
from fastconv.bench.measure.schedule import schedule
from fastconv.bench.measure.session import execute
from fastconv.bench.operations import operations
from fastconv.bench.report import summary, table


def pool_of(processes):
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))


def first_call(case, backend):
    """The call, once it has run, and what it gave for the case's check."""
    operation = operations()[case.operation]
    call = backend.load(operation).prepare(case, operation.inputs(case))
    return call, call.collect(call.run())


def fill_caches(case, backend):
    """CuPy's too. Whatever fails here gets its row when it is timed."""
    try:
        first_call(case, backend)
    except Exception as error:
        print(f"{case.name}, {backend.name}: {error}")


def announced(planned):
    for case, backends in planned:
        print(case.name)
        yield case, backends


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    for name in "size", "kernel", "dtype", "only":
        parser.add_argument(f"--{name}", action="append", help="as in fastconv bench")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--compile", type=int, metavar="PROCESSES", help="only compile")
    job.add_argument("--out", type=Path, metavar="DIR", help="time, and save after every case")
    given = parser.parse_args()
    values = {"size": given.size, "kernel": given.kernel, "dtype": given.dtype}
    planned = schedule([given.suite], values, only=given.only)
    if given.compile:
        with pool_of(given.compile) as pool:
            pairs = [(case, backend) for case, backends in planned for backend in backends]
            list(pool.map(fill_caches, *zip(*pairs, strict=True)))
        return 0
    results = execute(planned, given.out, TIMEOUT, announced)
    table.print_run(Console(width=180), results)
    for row in summary.failures(results.rows):
        print(summary.describe(row))
    is_timed = any(row.ours and row.seconds for row in results.rows)
    return 0 if results.complete and is_timed and not summary.failures(results.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
