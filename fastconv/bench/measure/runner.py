"""Times the backends of a case against one another, each in its own process."""

import contextlib
import pickle
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..case import RANDOM, Case
from ..operations import operations
from ..process import Failure, Process
from ..results import Results, Row, Status
from ..timer import ROUNDS
from .backends import BackendName

FEWEST_ROUNDS = 3
SECONDS_EACH = 0.25  # a slow backend leaves after FEWEST_ROUNDS once its calls have taken this
SLOW_CALL = 0.25  # seconds; a call this long averages the noise itself, and is timed once
GRACE_SECONDS = 40  # beyond the timeout, for a built-in backend to import and compile
LIMITS_SECONDS = 120
THREAD_VARIABLES = "OMP", "OPENBLAS", "MKL", "NUMBA"
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}  # has PyTorch ask for them, as NumPy does by itself
# NumPy is everyone's; the time to import fastconv is fastconv's own.
BOOT = """
import numpy, time
start = time.perf_counter()
import fastconv
seconds = time.perf_counter() - start
from fastconv.bench import memory, process
from fastconv.bench.measure import worker
if {confined}:
    memory.confine()
process.serve(worker.BackendWorker(seconds))
"""


class CaseRunner:
    """Adds rows to `results`, case by case. An interruption loses no row that has a time."""

    def __init__(self, results: Results, scratch: Path, timeout: float) -> None:
        self.results, self.scratch, self.timeout = results, scratch, timeout
        self.processes: dict[tuple[str, int, str], Process] = {}
        self.measured_limits: dict[tuple[Any, ...], Any] = {}
        self.rows_by_peak: dict[tuple[Process, str], list[Row]] = defaultdict(list)
        self.order = random.Random(0)

    def close(self) -> None:
        for process in self.processes.values():
            process.close()

    def measure(self, case: Case, backends: list[BackendName]) -> None:
        operation = operations()[case.operation]
        inputs = operation.inputs(case)
        for name, value in ("inputs", inputs), ("check", operation.check(case, inputs)):
            with (self.scratch / name).open("wb") as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        del inputs, value

        entered: list[tuple[Row, Process]] = []
        try:
            for backend in backends:
                row, process = _blank_row(case, backend), self._process(backend.name, case)
                with _recording_failure(row):
                    self._refuse_if_hopeless(row)
                    grace = GRACE_SECONDS * (backend.source is None)
                    self._fill(row, process, "prepare", backend, case, self.scratch, grace=grace)
                    self._fill(row, process, "first_call", grace=grace * (row.ours or row.fresh))
                    self._fill(row, process, "second_call")
                entered.append((row, process))
            self._race(entered)
            for row, process in entered:
                with _recording_failure(row):
                    if row.samples:
                        self._fill(row, process, "parts")
                    if process.child:
                        process.ask("release", timeout=self.timeout)
            timed = [row for row, _ in entered if row.samples]
            if timed and not case.suite.startswith(RANDOM):  # every one has a size of its own
                self._add_limits(case, timed)
        finally:
            self.results.rows += _ranked([row for row, _ in entered])

    def _race(self, entered: list[tuple[Row, Process]]) -> None:
        """Replace each second call's time, which was taken on cold memory, with real samples."""
        racing = [pair for pair in entered if pair[0].samples and pair[0].samples[0] < SLOW_CALL]
        for turn in range(ROUNDS):
            self.order.shuffle(racing)
            for row, process in racing:
                if row.samples and (turn < FEWEST_ROUNDS or sum(row.samples) < SECONDS_EACH):
                    with _recording_failure(row):
                        estimate = min(row.samples)
                        if turn == 0 and estimate < 0.01:  # cold memory inflated it many times
                            estimate = process.ask("sample", estimate, timeout=self.timeout)
                        sample = process.ask("sample", estimate, timeout=self.timeout)
                        row.samples = [*row.samples, sample] if turn else [sample]

    def _fill(
        self, row: Row, process: Process, method: str, *arguments: Any, grace: float = 0
    ) -> None:
        vars(row).update(process.ask(method, *arguments, timeout=self.timeout + grace))

    def _process(self, name: str, case: Case) -> Process:
        key = name, case.workers or 1, operations()[case.operation].device
        if key not in self.processes:
            _, workers, device = key
            boot = BOOT.format(confined=device == "cpu")  # a GPU's driver maps more than it uses
            threads = {f"{library}_NUM_THREADS": str(workers) for library in THREAD_VARIABLES}
            self.processes[key] = Process(boot, threads | HUGE_PAGES)
        return self.processes[key]

    def _refuse_if_hopeless(self, row: Row) -> None:
        """Do not wait again for a backend that ran out of time on no more work than this."""
        for old in self.results.rows:
            if (
                old.status == Status.TOO_SLOW
                and (old.backend, old.operation) == (row.backend, row.operation)
                and old.flops <= row.flops
                and old.traffic <= row.traffic
                and old.workers >= row.workers
            ):
                raise Failure(Status.TOO_SLOW, f"not tried, after it timed out on {old.case}")

    def _add_limits(self, case: Case, rows: list[Row]) -> None:
        """A machine whose limits cannot be measured still gets its times."""
        process = self._process("", case)
        operation, workers = operations()[case.operation], case.workers or 1
        work = operation.work(case)

        def measured(name: str, *arguments: Any, size: Any = None) -> Any:
            key = name, process, size
            if key not in self.measured_limits:
                request = name, operation.device, *arguments
                self.measured_limits[key] = process.ask("limit", *request, timeout=LIMITS_SECONDS)
            return self.measured_limits[key]

        try:
            self.results.machine |= measured("hardware")
            bandwidth = measured("bandwidth", work, workers, size=(work.read, work.written))
            # Taken anew at each size, and the best stands for all: one try may meet a busy moment.
            size = case["dtype"], work.read if work.flops else 0
            peak = measured("peak_flops", case["dtype"], workers, size=size)
        except Failure as failure:
            self.results.machine["Limits"] = f"not measured: {failure.detail}"
            return
        sharing = self.rows_by_peak[process, case["dtype"]]
        sharing += rows
        peak = max(peak, sharing[0].peak_flops or 0)
        for row in sharing:
            row.peak_flops = peak
        for row in rows:
            row.bandwidth = bandwidth


def _blank_row(case: Case, backend: BackendName) -> Row:
    operation = operations()[case.operation]
    work = operation.work(case)
    keys = dict.fromkeys([*operation.axes, *case.params])
    return Row(
        suite=case.suite,
        operation=case.operation,
        title=operation.title,
        case=case.label,
        params={key: operation.keys[key].spell(case[key]) for key in keys},
        workers=case.workers or 1,
        flops=float(work.flops),
        bytes_read=int(work.read),
        bytes_written=int(work.written),
        backend=backend.name,
        ours=backend.ours,
    )


@contextlib.contextmanager
def _recording_failure(row: Row) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        row.status, row.detail, row.samples = failure.status, failure.detail, []


def _ranked(rows: list[Row]) -> list[Row]:
    for row in rows:
        # Noise only ever adds time, often for many rounds together, and the minimum rewards luck.
        row.seconds = sorted(row.samples)[len(row.samples) // 4] if row.samples else None
    if peers := [row.seconds for row in rows if row.seconds and not row.ours]:
        for row in rows:
            row.ratio = min(peers) / row.seconds if row.seconds else None
    return rows
