"""What the runner needs to know of an operation, and of a backend that performs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from .accuracy import BOUND, Check
from .case import Case, Key

Inputs = dict[str, Any]
PAST_EVERY_CACHE = 512 << 20  # bytes; a larger test of bandwidth would only take longer


class Unsupported(NotImplementedError):
    """Raised by a backend to decline a case. Any NotImplementedError does the same."""


def wall_clock(run: Callable[[], Any], count: int) -> float:
    """Seconds for `count` calls. Each result is freed before the next call, as in a real loop."""
    start = perf_counter()
    for _ in range(count):
        run()
    return perf_counter() - start


@dataclass(frozen=True)
class Call:
    """One backend, ready for one case. Only `run` is ranked; it allocates its own result."""

    run: Callable[[], Any]
    collect: Callable[[Any], Any] = np.asarray  # run's result, as the check wants it; not timed
    clock: Callable[[Callable[[], Any], int], float] = wall_clock
    # Steps to time apart, by name. Each value sets its step up and returns the function to time.
    parts: Mapping[str, Callable[[], Callable[[], Any]]] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)  # bytes worth showing, by name
    tolerance: float | None = None  # in place of the backend's, for this case


@dataclass(frozen=True)
class Backend:
    """A contender. `prepare` runs in the backend's own process, and imports its library there."""

    name: str  # "library" or "library.way"; --only matches either part
    prepare: Callable[[Case, Inputs], Call]
    note: str = ""  # its settings, and how its work differs from ours
    tolerance: float = BOUND  # in eps of the largest window sum
    method: str | None = None  # set on fastconv's own contenders alone


@dataclass(frozen=True)
class Work:
    """The least that a case asks of any backend that follows the definition."""

    flops: float
    read: int  # bytes of input
    written: int  # bytes of result


class Operation(ABC):
    """A kind of problem. A module of `operations` lists its instances in `OPERATIONS`."""

    name: ClassVar[str]  # `operation` in a suite file, and the function in a user's backend file
    title: ClassVar[str]  # a heading in the table and the report
    keys: ClassVar[Mapping[str, Key]]  # must hold "dtype"
    # Figures put the first key along the x axis and give each value of the second a panel.
    axes: ClassVar[tuple[str, str]] = ("size", "kernel")
    family: ClassVar[str | None] = None  # rows of the method table that compete beside "auto"
    device: ClassVar[str] = "cpu"

    def validate(self, case: Case) -> None:  # noqa: B027
        """Raise ValueError if the case's values are impossible together."""

    def footprint(self, case: Case) -> int:
        """Bytes that making the inputs and the check takes. Too many refuses the case at once."""
        return 4 * self.work(case).read

    @abstractmethod
    def work(self, case: Case) -> Work: ...

    @abstractmethod
    def inputs(self, case: Case) -> Inputs:
        """Seeded arguments, which pickle. A user's backend function gets the values in order."""

    @abstractmethod
    def check(self, case: Case, inputs: Inputs) -> Check:
        """Work out the right answer without fastconv. The check must pickle."""

    @abstractmethod
    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        """fastconv's public call for the case."""

    @abstractmethod
    def peers(self) -> list[Backend]: ...

    def ours(self, method: str = "auto") -> Backend:
        name = "fastconv" if method == "auto" else f"fastconv.{method}"
        return Backend(name, partial(self.call, method=method), method=method)

    def peak_flops(self, dtype: str, workers: int) -> float:
        """The device's measured FLOP/s."""
        from fastconv.cpu.limits import fma_peak

        return fma_peak(np.dtype(np.float64 if dtype == "float64" else np.float32), workers)

    def peak_bandwidth(self, work: Work, workers: int) -> float:
        """The device's measured bytes/s, read plus written, on a job of this size and kind."""
        from fastconv.cpu.limits import copy_speed, fill_speed

        if work.written > 4 * work.read:
            return fill_speed(min(work.written, PAST_EVERY_CACHE), workers)
        return copy_speed(min((work.read + work.written) // 2, PAST_EVERY_CACHE), workers)

    def hardware(self) -> dict[str, str]:
        """Facts about a device other than the CPU, for the report."""
        return {}
