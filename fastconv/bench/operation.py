"""What the runner needs to know of an operation, and of a backend that performs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from . import images
from .accuracy import BOUND, Check
from .case import Case, Key
from .timer import Clock, Stages, wall_clock

Inputs = dict[str, Any]


class Unsupported(NotImplementedError):
    """Raised by a backend to decline a case. Any NotImplementedError does the same."""


@dataclass(frozen=True)
class Call:
    """One backend, ready for one case. Only `run` is ranked; it allocates its own result."""

    run: Callable[[], Any]
    collect: Callable[[Any], Any] = np.asarray  # run's result, as the check wants it; not timed
    clock: Clock = wall_clock
    stages: Stages | None = None  # `run`, where it tells its build from its product
    # Steps outside `run` to time too, by name.
    # Each value sets its step up and returns the function to time.
    parts: Mapping[str, Callable[[], Callable[[], Any]]] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)  # bytes worth showing, by name
    tolerance: float | None = None  # in place of the backend's, for this case


@dataclass(frozen=True)
class Backend:
    """One way to do an operation. `prepare` runs in its own process, and imports its library."""

    name: str  # "library" or "library.way"; --only matches either part
    prepare: Callable[[Case, Inputs], Call]
    note: str = ""  # its settings, and how its work differs from ours
    tolerance: float = BOUND  # in eps of the largest window sum
    method: str | None = None  # set on fastconv's own backends alone


@dataclass(frozen=True, kw_only=True)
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

    def fresh(self, inputs: Inputs) -> Inputs:
        """Other contents for one of the inputs, which take as long and give another result."""
        name = next(name for name in ("x", "X", "kernel") if name in inputs)
        contents = np.roll(inputs[name], inputs[name].size // 3 + 1)
        contents.flat[0] = not contents.flat[0]  # or a flat picture would stay as it was
        return {name: contents}

    def flipped(self, inputs: Inputs) -> Inputs:
        """The kernel reversed, if there is one: the commonest mistake in a backend."""
        kernel = inputs.get("kernel")
        return {"kernel": np.flip(kernel)} if isinstance(kernel, np.ndarray) else {}

    def is_checked_by_scipy(self, case: Case) -> bool:
        """Whether `check` compares every output with `scipy.signal.correlate2d`."""
        return False

    def keywords(self, case: Case) -> dict[str, Any]:
        """What a user's backend function gets by keyword, where the case departs from defaults."""
        return {}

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


def laid_out(case: Case, inputs: Inputs) -> Inputs:
    """The inputs with `x` or `X` in the case's layout, which pickling would not keep."""
    layout = case.params.get("layout", "c")
    return inputs | {
        name: images.laid_out(inputs[name], layout) for name in inputs.keys() & {"x", "X"}
    }
