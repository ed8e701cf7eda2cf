"""Times the backends of a case against one another, each in its own process."""

import contextlib
import pickle
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from ..case import RANDOM, Case
from ..interval import estimate, is_settled
from ..operations import operations
from ..process import Failure, Process
from ..results import Results, Row, Status
from ..timer import ROUNDS
from .backends import NO_FUNCTION, BackendName
from .load import LoadMeter

FEWEST_ROUNDS = 3
SECONDS_EACH = 0.25  # a slow backend leaves after FEWEST_ROUNDS once its calls have taken this
SLOW_CALL = 0.1  # seconds; for a call this long, the calls that are verified are the samples
# The most that a close race adds to a case, and to one with a backend of the user's.
EXTRA_SECONDS, USERS_EXTRA_SECONDS = 0.3, 3.0
VAGUE = 1.25  # the ratio of an interval's ends above which it earns more samples by itself
GRACE_SECONDS = 40  # beyond the timeout, for a built-in backend to import and compile
LIMITS_SECONDS = 120
# Bytes of the copy that gives a case's bandwidth: more than a call's own cost, and past any cache.
SHORTEST_COPY, LONGEST_COPY = 512 << 10, {"cpu": 512 << 20, "cuda": 4 << 30}
THREAD_VARIABLES = "OMP", "OPENBLAS", "MKL", "NUMBA", "HL"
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
Entry = tuple[Row, Process]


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
        self._write_problems(case)
        entered: list[Entry] = []
        try:
            for backend in backends:
                row, process = _blank_row(case, backend), self._process(backend.name, case)
                with _recording_failure(row):
                    self._refuse_if_hopeless(row)
                    grace = GRACE_SECONDS * (backend.source is None)
                    self._fill(row, process, "prepare", backend, case, self.scratch, grace=grace)
                    self._fill(row, process, "first_call", grace=grace * (row.ours or row.fresh))
                    self._fill(row, process, "second_call", grace=grace)
                row.added &= not row.detail.startswith(NO_FUNCTION)
                entered.append((row, process))
            self._race(entered)
            for row, process in entered:
                with _recording_failure(row):
                    if row.samples:
                        self._fill(row, process, "parts", estimate(row.samples)[0])
                    if process.child:
                        process.ask("release", timeout=self.timeout)
            timed = [row for row, _ in entered if row.samples]
            if timed and not case.suite.startswith(RANDOM):  # every one has a size of its own
                self._add_limits(case, timed)
        finally:
            self.results.rows += _ranked([row for row, _ in entered])

    def _write_problems(self, case: Case) -> None:
        """The case's inputs, other contents for them, and the check of each."""
        operation = operations()[case.operation]
        inputs = operation.inputs(case)
        fresh = operation.fresh(inputs)

        def write(name: str, value: Any) -> None:
            with (self.scratch / name).open("wb") as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

        write("inputs", inputs)
        for number, contents in enumerate([{name: inputs[name] for name in fresh}, fresh]):
            write(f"contents{number}", contents)
            write(f"check{number}", operation.check(case, inputs | contents))

    def _race(self, entered: list[Entry]) -> None:
        """Take samples in turns, and verify each backend on other contents midway and after."""
        racing = [(row, process) for row, process in entered if row.samples]
        quick = [(row, process) for row, process in racing if row.samples[0] < SLOW_CALL]
        slow = {row.backend for row, _ in racing if row.samples[0] >= SLOW_CALL}

        def verify() -> None:
            for row, process in racing:
                if row.samples:
                    with _recording_failure(row):
                        # It may have to prepare again, between two calls.
                        seconds = process.ask("recheck", timeout=3 * self.timeout)
                        row.samples += [seconds] * (row.backend in slow)

        meter = LoadMeter()
        for turn in range(ROUNDS):
            self._round(
                [e for e in quick if turn < FEWEST_ROUNDS or sum(e[0].samples) < SECONDS_EACH],
                replacing=turn == 0,
            )
            if turn == ROUNDS // 2:
                verify()
        extra = USERS_EXTRA_SECONDS if any(row.added for row, _ in racing) else EXTRA_SECONDS
        deadline = perf_counter() + extra
        while (close := _undecided(racing)) and perf_counter() < deadline:
            for _ in range(1 if slow & {row.backend for row, _ in close} else FEWEST_ROUNDS):
                self._round(close)
        verify()
        load, busy = meter.read(entered[0][0].workers)
        for row, _ in racing:
            row.load, row.busy = load, busy

    def _round(self, entries: list[Entry], replacing: bool = False) -> None:
        """One sample each. The first replaces the second call's time, taken on cold memory."""
        for row, process in self.order.sample(entries, len(entries)):
            if row.samples:
                with _recording_failure(row):
                    seconds = median(row.samples)
                    if replacing:  # a sample to throw away, in which the heap grows to its size
                        seconds = process.ask("sample", seconds, timeout=self.timeout)
                    # Samples of one length could fall in step with an occasional cost.
                    seconds *= self.order.uniform(0.75, 1.25)
                    sample = process.ask("sample", seconds, timeout=self.timeout)
                    row.samples = [sample] if replacing else [*row.samples, sample]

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
        fills = work.written > 4 * work.read  # a job that mostly writes is set beside a fill
        copied = work.written if fills else (work.read + work.written) // 2
        copied = min(max(copied, SHORTEST_COPY), LONGEST_COPY[operation.device])

        def measured(name: str, *arguments: Any, size: Any = None) -> Any:
            key = name, process, size
            if key not in self.measured_limits:
                request = name, operation.device, *arguments
                self.measured_limits[key] = process.ask("limit", *request, timeout=LIMITS_SECONDS)
            return self.measured_limits[key]

        try:
            self.results.machine |= measured("hardware")
            bandwidth = measured("bandwidth", fills, copied, workers, size=(fills, copied))
            # Taken anew at each size, and the best stands for all: one try may meet a busy moment.
            size = case["dtype"], copied.bit_length() if work.flops else 0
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
        params={key: operation.keys[key].spell(case[key]) for key in keys} | case.files,
        workers=case.workers or 1,
        flops=float(work.flops),
        bytes_read=int(work.read),
        bytes_written=int(work.written),
        backend=backend.name,
        ours=backend.ours,
        added=backend.source is not None,
        checked_by_scipy=operation.is_checked_by_scipy(case),
    )


@contextlib.contextmanager
def _recording_failure(row: Row) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        row.status, row.detail, row.samples = failure.status, failure.detail, []


def _undecided(entries: list[Entry]) -> list[Entry]:
    """Those whom more samples may part from the leader, the best peer, ours or the user's."""
    timed = sorted(
        (row for row in _ranked([row for row, _ in entries]) if row.samples), key=lambda r: r.time
    )
    watched = timed[:1] + [row for row in timed if not row.ours][:1]
    watched += [row for row in timed if row.added or row.backend == "fastconv"]
    close = {row.backend for row in watched if row.interval[1] > VAGUE * row.interval[0]}
    for row, other in product(watched, timed):
        settled = is_settled(row.samples) and is_settled(other.samples)
        if row is not other and row.ties(other) and not settled:
            close |= {row.backend, other.backend}
    return [(row, process) for row, process in entries if row.backend in close]


def _ranked(rows: list[Row]) -> list[Row]:
    for row in rows:
        times = estimate(row.samples, row.busy) if row.samples else (None, None, None)
        row.seconds, row.low_seconds, row.high_seconds = times
        row.ratio = None
    if peers := [row.seconds for row in rows if row.seconds and not row.ours]:
        for row in rows:
            row.ratio = min(peers) / row.seconds if row.seconds else None
    return rows
