"""The one table of methods, and the rule for "auto"."""

from types import ModuleType
from typing import Any, NamedTuple

from fastconv.core.first_use import load


class Declined(ValueError, NotImplementedError):
    """The input is valid, but the named method cannot serve it."""


class Method(NamedTuple):
    """A way to carry out an operation on a device.

    Its module, imported on first use, has `supports(problem)`, `cost(problem)` in estimated
    seconds on one thread, `prepare(problem)`, and, if it can decline a problem, `REQUIRES`: what
    it needs, in words.
    """

    operation: str
    name: str
    device: str
    module: str

    @property
    def code(self) -> ModuleType:
        return load(f"fastconv.{self.device}.{self.module}")

    def supports(self, problem: Any) -> bool:
        return self.code.supports(problem)

    def cost(self, problem: Any) -> float:
        return self.code.cost(problem)

    def prepare(self, problem: Any) -> Any:
        return self.code.prepare(problem)


METHODS = (
    Method("correlate", "direct", "cpu", "filters.direct"),
    Method("correlate", "im2col", "cpu", "filters.im2col"),
    Method("correlate", "toeplitz", "cpu", "filters.toeplitz"),
    Method("correlate", "separable", "cpu", "filters.separable"),
    Method("correlate", "fft", "cpu", "filters.fft"),
    Method("layer", "im2col", "cpu", "layers.im2col"),
    Method("layer", "direct", "cpu", "layers.direct"),
    Method("layer", "winograd", "cpu", "layers.winograd"),
    Method("layer", "toeplitz", "cpu", "layers.toeplitz"),
    Method("correlate", "direct", "cuda", "filters.direct"),
    Method("correlate", "im2col", "cuda", "filters.im2col"),
    Method("correlate", "toeplitz", "cuda", "filters.toeplitz"),
)


def candidates(operation: str, name: str, device: str) -> list[Method]:
    """The rows that `name` allows: its own, or for "auto" all of the device's."""
    rows = [row for row in METHODS if (row.operation, row.device) == (operation, device)]
    named = [row for row in rows if isinstance(name, str) and name in ("auto", row.name)]
    if not named:
        flags = ", ".join(repr(flag) for flag in ("auto", *(row.name for row in rows)))
        raise ValueError(f"Acceptable method flags are {flags} on {device}; method is {name!r}")
    return named


def choose(operation: str, name: str, device: str, problem: Any) -> Method:
    """The named method, or for "auto" the one whose cost model promises the least time."""
    named = candidates(operation, name, device)
    if able := [row for row in named if row.supports(problem)]:
        return able[0] if len(able) == 1 else min(able, key=lambda row: row.cost(problem))
    others = [row.name for row in candidates(operation, "auto", device) if row.supports(problem)]
    instead = f"method={others[0]!r}" if others else "device='cpu'"
    raise Declined(f"method={name!r} needs {named[0].code.REQUIRES}; {instead} can do this")
