"""The direct method: Y[i, j] = Σ X[i + a, j + b]·K[a, b], with no matrix in between."""

from fastconv.core.problem import Problem, Runner
from fastconv.cpu.filters.direct import differences, dot_products, tall_tiles, tiled

LOOPS = (tiled, tall_tiles, differences, dot_products)


def supports(problem: Problem) -> bool:
    return not problem.factored


def cost(problem: Problem) -> float:
    return min(loop.cost(problem) for loop in LOOPS)


def prepare(problem: Problem) -> Runner:
    return min(LOOPS, key=lambda loop: loop.cost(problem)).prepare(problem)
