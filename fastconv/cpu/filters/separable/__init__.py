"""The separable method: K[a, b] = u[a]·v[b], so a pass of u and then one of v give the result."""

from collections.abc import Callable

import numpy as np

from fastconv.core.problem import Problem, Runner
from fastconv.cpu.filters.grid import grid_of
from fastconv.cpu.filters.separable import (
    factorize,
    in_registers,
    moving_sum_float,
    moving_sum_int,
    passes,
)

REQUIRES = "one real kernel that is an outer product of 1-D kernels"
LOOPS = (passes, in_registers, moving_sum_int, moving_sum_float)


def supports(problem: Problem) -> bool:
    # A 1-D kernel is its own factor, even with taps for the two parts of a complex sample.
    spatial = [axis for number, axis in enumerate(problem.geometry) if number != problem.fill_axis]
    return problem.factored or sum(axis.taps > 1 for axis in spatial) < 2


def cost(problem: Problem) -> float:
    return min(loop.cost(problem) for loop in LOOPS)


def prepare(problem: Problem) -> Runner:
    return min(LOOPS, key=lambda loop: loop.cost(problem)).prepare(problem)


def factor_finder(problem: Problem) -> Callable[[np.ndarray], np.ndarray | None]:
    """What finds the weights of the factored problem in a dense float kernel."""
    strided_axes = grid_of(problem._replace(factored=True)).strided_axes
    first = next(d.factor_start for d in strided_axes if d.axis.taps > 1)
    eps = factorize.tolerance(problem)
    return lambda weights: factorize.float_factors(weights, first, eps)
