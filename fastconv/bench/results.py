"""What a run measured, and its file of versioned JSON."""

import json
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, get_args, get_origin

from .case import BenchError
from .files import write_atomically
from .interval import estimate

FORMAT_VERSION = 2
LOAD_AVERAGE = "Load average"  # a key of `Results.machine`, read as the run starts


class Status(StrEnum):
    OK = "ok"
    MISSING = "missing"
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out of memory"
    TOO_SLOW = "too slow"


@dataclass(kw_only=True)
class Row:
    """One backend on one case. Only a row whose status is "ok" has a time."""

    suite: str
    operation: str
    title: str
    case: str
    params: dict[str, str]  # as a suite file spells them; figures run along the first
    workers: int
    flops: float
    bytes_read: int
    bytes_written: int
    backend: str
    ours: bool
    added: bool = False  # a user's file or an installed package's, which has this operation
    note: str = ""
    status: str = Status.OK
    detail: str = ""  # the cause of any other status
    seconds: float | None = None  # for one call; see `interval.estimate`
    low_seconds: float | None = None  # the ends of its interval
    high_seconds: float | None = None
    samples: list[float] = field(default_factory=list)
    ratio: float | None = None  # the best peer's time over this one's
    error: float | None = None  # in eps of the output's own window sum
    checked_by_scipy: bool = False  # every output, against scipy.signal.correlate2d
    load: float | None = None  # the CPUs that other programs took during the timing
    busy: bool = False  # whether that was enough to disturb it
    prepare_seconds: float | None = None
    first_seconds: float | None = None
    fresh: bool = False  # the operation's first case, so the two above hold imports and compiling
    parts: dict[str, float] = field(default_factory=dict)  # seconds
    sizes: dict[str, int] = field(default_factory=dict)  # bytes
    peak_bytes: int | None = None
    peak_flops: float | None = None  # the machine's, measured
    bandwidth: float | None = None  # likewise, in bytes/s, for a job of this size

    @property
    def time(self) -> float:
        """`seconds`, with a row that has none ranked last."""
        return self.seconds or float("inf")

    @property
    def interval(self) -> tuple[float, float]:
        return self.low_seconds or self.time, self.high_seconds or self.time

    def beats(self, other: "Row") -> bool:
        return self.interval[1] < other.interval[0]

    def ties(self, other: "Row") -> bool:
        return not (self.beats(other) or other.beats(self))

    @property
    def gflops(self) -> float | None:
        return self.flops / self.seconds / 1e9 if self.seconds and self.flops else None

    @property
    def traffic(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def share(self) -> float | None:
        """How near the time is to the least that the machine's FLOP/s and bandwidth allow."""
        if not (self.seconds and self.peak_flops and self.bandwidth):
            return None
        return max(self.flops / self.peak_flops, self.traffic / self.bandwidth) / self.seconds


@dataclass(kw_only=True)
class Results:
    created: str
    input: str
    machine: dict[str, str]
    versions: dict[str, str]
    complete: bool = False
    remarks: list[str] = field(default_factory=list)  # how the user's files were understood
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        document = {"format_version": FORMAT_VERSION, **vars(self), "rows": [*map(vars, self.rows)]}
        write_atomically(path, json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        """Read a results file, or the one in a run's directory."""
        path = path / "results.json" if path.is_dir() else path
        try:
            document = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise BenchError(f"cannot read {path} as JSON: {error}") from error
        version = document.pop("format_version", None) if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise BenchError(
                f"{path} has format version {version}, newer than this fastconv's "
                f"{FORMAT_VERSION}; upgrade fastconv to read it"
            )
        try:
            if version not in (1, FORMAT_VERSION):
                raise TypeError(f"format_version is {version!r}")
            results = cls(**document | {"rows": [Row(**row) for row in document.get("rows")]})
            records: list[Results | Row] = [results, *results.rows]
            for record in records:
                for key in fields(record):
                    if not _fits(value := getattr(record, key.name), key.type):
                        raise TypeError(f"{key.name} is {value!r}")
        except TypeError as error:
            raise BenchError(f"{path} does not hold fastconv bench's results: {error}") from error
        if version == 1:
            _upgrade(results)
        return results


def _upgrade(results: Results) -> None:
    """Format 1 has the samples but no intervals, and its times are another statistic of them."""
    results.remarks.append("Its times are lower quartiles, and its load is unknown (format 1).")
    for row in results.rows:
        if row.seconds:
            _, low, high = estimate(row.samples or [row.seconds])
            row.low_seconds, row.high_seconds = min(low, row.seconds), max(high, row.seconds)


def _fits(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(_fits(item, arguments[-1]) for item in items)
    if arguments:
        return any(_fits(value, option) for option in arguments)
    if kind in (int, float):
        return isinstance(value, int | float) and 0 <= value < float("inf")
    return isinstance(value, kind)
