"""An array's peak, 2-norm and mean magnitude, which set its scale and the size of its error."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.filters.fft.tile_state import (
    EXCLUDED,
    LIMIT,
    MEAN,
    NORM,
    PEAK,
    SIGNED,
    TileArray,
    extents_of,
    row_of,
    size_of,
)
from fastconv.cpu.filters.fft.work_sharing import Team, share, shared_step
from fastconv.cpu.runtime import Address, Pointer, Scratch, routine
from fastconv.cpu.simd import lanes, muladd, multiply, prefetch, splat, total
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

ROWS_AHEAD = 4  # a tile's rows are too short for the processor to prefetch them itself
SQUARABLE = 2.0**40  # numbers further from 1 are scaled before they are squared


class _SurveyQuestion(NamedTuple):
    array: TileArray
    limit: float
    scale: float


class _SurveyAnswer(NamedTuple):
    peak: float
    squares: float
    mass: float
    excluded: float
    depth: float  # the magnitude of the most negative number


class TileSurvey(NamedTuple):
    team: Pointer[Team]
    step: Address[shared_step]
    portions: int
    widest: float  # the greatest magnitude that can be scaled, and the inverse of the least
    question: Pointer[_SurveyQuestion]
    answers: Pointer[_SurveyAnswer]


@routine
def _survey_portion(job: Pointer[TileSurvey], _: Pointer[Any], index: int) -> int:
    (array, limit, scale), portions = job[0].question[0], job[0].portions
    (planes, rows, columns), width = extents_of(array), lanes(array.start)
    top, bottom, left, right = 0, rows.size, 0, columns.size
    if bottom >= portions:
        top, bottom = bottom * index // portions, bottom * (index + 1) // portions
    else:
        left, right = right * index // portions, right * (index + 1) // portions
    peak = squares = mass = excluded = least = splat(array.start, 0)
    for stacked in range(array.layer_count * planes.size):
        layer, plane = stacked // planes.size, stacked % planes.size
        for r in range(top, bottom):
            row, j = row_of(array, layer, plane, r), left
            while j < right:
                prefetch(row + (j + ROWS_AHEAD * rows.pitch))
                prefetch(row + (j + width + ROWS_AHEAD * rows.pitch))
                a = load_between(row + j, 0, right - j)
                b = load_between(row + (j + width), 0, right - j - width)
                least, a, b = smaller(a, smaller(b, least)), magnitude(a), magnitude(b)
                excluded += one_unless_less(a, limit) + one_unless_less(b, limit)
                a, b, j = within(a, limit), within(b, limit), j + 2 * width
                peak, mass = larger(larger(a, b), peak), mass + (a + b)
                a, b = multiply(a, scale), multiply(b, scale)
                squares += muladd(a, a, b * b)
    job[0].answers[index] = _SurveyAnswer(
        peak=largest(peak) * 1.0,
        squares=total(squares) * 1.0,
        mass=total(mass) * 1.0,
        excluded=total(excluded) * 1.0,
        depth=largest(magnitude(least)) * 1.0,
    )
    return 0


@routine
def survey(job: Pointer[TileSurvey], array: TileArray, limit: float, facts: Pointer[float]) -> int:
    """The peak, 2-norm and mean of the magnitudes under `limit`, and the count of the others."""
    s, scale = job[0], 1.0
    while True:
        s.question[0] = _SurveyQuestion(array, limit, scale)
        share(s.team, s.step, job, s.portions)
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
    facts[PEAK], facts[NORM], facts[MEAN] = peak, math.sqrt(squares) / scale, mass / size_of(array)
    facts[EXCLUDED], facts[SIGNED], facts[LIMIT] = excluded, depth, limit
    return 0


def describe(team: Team, dtype: np.dtype, portions: int) -> TileSurvey:
    return TileSurvey(
        team=team,
        step=_survey_portion.compile(Real=dtype),
        portions=portions,
        widest=2.0 ** (90 if dtype == np.float32 else 900),
        question=Scratch(_SurveyQuestion),
        answers=Scratch(_SurveyAnswer, portions),
    )
