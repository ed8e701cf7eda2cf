"""Which method serves one problem: for any kernel, and for one that turns out to have structure."""

from collections.abc import Callable

import numpy as np

from fastconv import plan
from fastconv.core.caching import once
from fastconv.core.factors import LEAST_BOX_TAPS, integer_factors
from fastconv.core.problem import Problem, Runner

# Below either, no other method beats the direct one on a dense kernel, so no other model need run.
UNBEATABLE_SECONDS, UNBEATABLE_TAPS = 10e-6, 32
FLOAT_SEARCH_SECONDS, INTEGER_SEARCH_SECONDS = 5e-6, 40e-6  # to find a kernel's factors
TAP_SEARCH_SECONDS = 1.5e-9

Structure = tuple[bool, bool]  # whether the kernel is factored, and whether its weights are equal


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
            and (chain or not self._chooses or self._direct_seconds > UNBEATABLE_SECONDS)
        )
        self.may_want_box = structure_helps and filtered == 1 and geometry.taps >= LEAST_BOX_TAPS
        # False once it is known that factors would not help, which spares calls the search.
        self.may_want_factors = structure_helps and filtered > 1

    @once
    def _direct_seconds(self) -> float:
        return plan.choose("correlate", "direct", "cpu", self._problem).cost(self._problem)

    @once
    def _dense_method(self) -> plan.Method:
        problem = self._problem
        unbeatable = self._chooses and (
            (problem.geometry.taps < UNBEATABLE_TAPS and not problem.uniform)
            or self._direct_seconds < UNBEATABLE_SECONDS
        )
        return plan.choose(
            "correlate", "direct" if unbeatable else self._method, self._device, problem
        )

    @once
    def dense(self) -> Runner:
        return self._dense_method.prepare(self._problem)

    def _choose(self, structure: Structure) -> tuple[plan.Method, Problem]:
        if structure not in self._methods:
            factored, uniform = structure
            problem = self._problem._replace(factored=factored, uniform=uniform)
            method = plan.choose("correlate", self._method, self._device, problem)
            self._methods[structure] = method, problem
        return self._methods[structure]

    def structured(self, structure: Structure) -> Runner:
        if structure not in self._runners:
            method, problem = self._choose(structure)
            self._runners[structure] = method.prepare(problem)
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
            search = INTEGER_SEARCH_SECONDS if self._problem.exact else FLOAT_SEARCH_SECONDS
            search += TAP_SEARCH_SECONDS * self._problem.geometry.taps
            method, problem = self._choose((True, self._problem.uniform))
            # The search runs on one thread.
            seconds = method.cost(problem) + (0 if self._chain else 2 * search)
            self.may_want_factors = seconds < self._dense_method.cost(self._problem)
        return self.may_want_factors
