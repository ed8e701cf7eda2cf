"""Which method serves one problem: for any kernel, and for one that turns out to have structure."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv import plan
from fastconv.core.caching import once
from fastconv.core.factors import LEAST_BOX_TAPS, integer_factors
from fastconv.core.problem import NEEDS_STEPS, Problem, Runner
from fastconv.cpu import tuning

LEAST_FFT_TAPS = 32  # with fewer, direct sums win at every size
SHORT_FACTOR_TAPS = 25  # passes of so few beat the FFT too, which spares planning one
MOST_MIRRORED_TAPS = 31 * 31  # with more, no loop that uses a symmetry beats the FFT
REMEMBERED_TAPS = 128
Structure = tuple[bool, bool]  # whether the kernel is factored, and whether its weights are equal


def _prepare(method: plan.Method, problem: Problem) -> Runner:
    if problem.omits_nan and method.name == "fft":  # which has no loop to run twice on a box
        return Runner(lambda *_: NEEDS_STEPS)
    return method.prepare(problem)


class Route:
    """Each choice is made when a call first needs it. With `chain`, calls bring the factors."""

    def __init__(self, problem: Problem, method: str, device: str, chain: bool) -> None:
        self._problem, self._method, self._device, self._chain = problem, method, device, chain
        self._methods: dict[Structure, tuple[plan.Method, Problem]] = {}
        self._runners: dict[Structure, Runner] = {}
        self.given = problem.rules and problem.rules.weights  # the dtype of the caller's weights
        geometry, self._chooses = problem.geometry, (method, device) == ("auto", "cpu")
        filtered = sum(axis.taps > 1 for axis in geometry)
        structure_helps = (
            not geometry.is_bank
            and (self._chooses or method == "separable")
            and (chain or not self._is_too_quick_to_beat)
        )
        self.may_want_box = structure_helps and filtered == 1 and geometry.taps >= LEAST_BOX_TAPS
        # False once it is known that factors would not help, which spares calls the search.
        self.may_want_factors = structure_helps and filtered > 1
        self.may_want_parities = (
            (structure_helps or (method, device) == ("direct", "cpu"))
            and not geometry.is_bank
            and filtered == 2
            and problem.compute.kind == "f"
            and geometry.taps <= MOST_MIRRORED_TAPS
        )
        self._mirrored: dict[tuple[int, int], Route] = {}
        # Finding its structure takes a good share of a short call, and programs repeat a kernel.
        self.remembers = self.may_want_parities and not chain and geometry.taps <= REMEMBERED_TAPS
        self.last: tuple[Any, Any] = None, None  # the values of a kernel, and what they led to

    def mirrored(self, parities: tuple[int, int]) -> "Route":
        """The route for kernels that have these symmetries."""
        if parities == (0, 0):
            return self
        if parities not in self._mirrored:
            problem = self._problem._replace(parities=parities)
            self._mirrored[parities] = Route(problem, self._method, self._device, self._chain)
        return self._mirrored[parities]

    @once
    def _is_too_quick_to_beat(self) -> bool:
        """Whether direct sums end before any other method starts, so no other model need run."""
        (direct,) = plan.candidates("correlate", "direct", "cpu")
        return self._chooses and direct.cost(self._problem) < tuning.FFT_CALL_SECONDS

    @once
    def _dense_method(self) -> plan.Method:
        problem = self._problem
        is_short = problem.geometry.taps < LEAST_FFT_TAPS and not problem.uniform
        name = (
            "direct" if (self._chooses and is_short) or self._is_too_quick_to_beat else self._method
        )
        return plan.choose("correlate", name, self._device, problem)

    @once
    def estimate(self) -> tuple[str, float]:
        """The method and cost of a call whose weights have no structure but what it promises."""
        if self._chain and self.wants_factors:
            method, problem = self._choose((True, self._problem.uniform))
            return method.name, method.cost(problem)
        return self._dense_method.name, self._dense_method.cost(self._problem)

    @once
    def dense(self) -> Runner:
        return _prepare(self._dense_method, self._problem)

    def _choose(self, structure: Structure) -> tuple[plan.Method, Problem]:
        if structure not in self._methods:
            factored, uniform = structure
            problem = self._problem._replace(factored=factored, uniform=uniform)
            method = plan.choose("correlate", self._method, self._device, problem)
            self._methods[structure] = method, problem
        return self._methods[structure]

    def structured(self, structure: Structure) -> Runner:
        if structure not in self._runners:
            self._runners[structure] = _prepare(*self._choose(structure))
        return self._runners[structure]

    @once
    def find_factors(self) -> Callable[[np.ndarray], np.ndarray | None]:
        if self._problem.exact:
            return integer_factors
        return plan.candidates("correlate", "separable", "cpu")[0].code.factor_finder(self._problem)

    @once
    def wants_factors(self) -> bool:
        # A chain's derivatives are known only by its factors.
        if (
            self.may_want_factors
            and self._chooses
            and not (self._chain and self._problem.derivatives)
        ):
            search = tuning.FACTORING_TAP_SECONDS * self._problem.geometry.taps + (
                tuning.INTEGER_FACTORING_SECONDS
                if self._problem.exact
                else tuning.FLOAT_FACTORING_SECONDS
            )
            method, problem = self._choose((True, self._problem.uniform))
            # The search runs on one thread.
            seconds = method.cost(problem) + (0 if self._chain else 2 * search)
            is_short = max(axis.taps for axis in problem.geometry) <= SHORT_FACTOR_TAPS
            (rival,) = (
                plan.candidates("correlate", "direct", "cpu") if is_short else (self._dense_method,)
            )
            self.may_want_factors = seconds < rival.cost(self._problem)
        return self.may_want_factors
