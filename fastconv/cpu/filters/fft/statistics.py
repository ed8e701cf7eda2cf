"""The facts of a region, on which its scale and the estimate of its error rest."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.filters.fft.tile_state import (
    EXCLUDED,
    LIMIT,
    MEAN,
    NORM,
    PEAK,
    ROOM_BYTES,
    SIGNED,
    Region,
    addresses,
    extents_of,
    row_of,
    size_of,
)
from fastconv.cpu.filters.fft.work_sharing import Team
from fastconv.cpu.runtime import Pointer, Scratch, call, routine
from fastconv.cpu.simd import lanes, muladd, multiply, splat, total
from fastconv.cpu.simd.compare import (
    binade,
    larger,
    largest,
    load_between,
    magnitude,
    one_unless_less,
    smaller,
    within,
)

SQUARABLE = 2.0**40  # numbers further from 1 are scaled before they are squared


class _Question(NamedTuple):
    region: Region
    limit: float
    scale: float


class _Answer(NamedTuple):
    peak: float
    squares: float
    mass: float
    excluded: float
    depth: float  # the magnitude of the most negative number


class Survey(NamedTuple):
    team: Pointer[Team]
    run: int
    step: int
    portions: int
    widest: float  # the greatest magnitude that can be scaled, and the inverse of the least
    question: Pointer[_Question]
    answers: Pointer[_Answer]


@routine
def _survey_portion(job: Pointer[Survey], _: Pointer[Any], index: int) -> int:
    (region, limit, scale), portions = job[0].question[0], job[0].portions
    (planes, rows, columns), width = extents_of(region), lanes(region.start)
    top, bottom, left, right = 0, rows.size, 0, columns.size
    if bottom >= portions:
        top, bottom = bottom * index // portions, bottom * (index + 1) // portions
    else:
        left, right = right * index // portions, right * (index + 1) // portions
    peak = squares = mass = excluded = least = splat(region.start, 0)
    for slab in range(region.layer_count * planes.size):
        layer, plane = slab // planes.size, slab % planes.size
        for r in range(top, bottom):
            row, j = row_of(region, layer, plane, r), left
            while j < right:
                a = load_between(row + j, 0, right - j)
                b = load_between(row + (j + width), 0, right - j - width)
                least, a, b = smaller(smaller(a, b), least), magnitude(a), magnitude(b)
                excluded += one_unless_less(a, limit) + one_unless_less(b, limit)
                a, b, j = within(a, limit), within(b, limit), j + 2 * width
                peak, mass = larger(larger(a, b), peak), mass + (a + b)
                a, b = multiply(a, scale), multiply(b, scale)
                squares += muladd(a, a, b * b)
    job[0].answers[index] = _Answer(
        largest(peak) * 1.0,
        total(squares) * 1.0,
        total(mass) * 1.0,
        total(excluded) * 1.0,
        largest(magnitude(least)) * 1.0,
    )
    return 0


@routine
def survey(job: Pointer[Survey], region: Region, limit: float, facts: Pointer[float]) -> int:
    """The peak, 2-norm and mean of the magnitudes under `limit`, and the count of the others."""
    s, scale = job[0], 1.0
    while True:
        s.question[0] = _Question(region, limit, scale)
        call(s.team[0].share, s.team, s.step, job, s.portions)
        peak = squares = mass = excluded = depth = 0.0
        for index in range(s.portions):
            answer = s.answers[index]
            peak, squares = answer.peak if answer.peak > peak else peak, squares + answer.squares
            mass = mass + answer.mass
            excluded = excluded + answer.excluded
            depth = depth + answer.depth
        if (scale != 1) | (peak * s.widest < 1) | ((peak * SQUARABLE > 1) & (peak < SQUARABLE)):
            break
        scale = 1 / binade(peak if peak < s.widest else s.widest)
    facts[PEAK], facts[NORM], facts[MEAN] = peak, math.sqrt(squares) / scale, mass / size_of(region)
    facts[EXCLUDED], facts[SIGNED], facts[LIMIT] = excluded, depth, limit
    return 0


def describe(team: Team, dtype: np.dtype, portions: int) -> Survey:
    return Survey(
        team=team,
        **addresses(dtype, run=survey, step=_survey_portion),
        portions=portions,
        widest=2.0 ** (90 if dtype == np.float32 else 900),
        question=Scratch(ROOM_BYTES),
        answers=Scratch(8 * len(_Answer._fields) * portions),
    )
