"""The outputs of flat windows alone, for `nan="omit"`, whose sums come from other correlations."""

import numpy as np

from fastconv.core.problem import Problem
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.boxes import Loop, loop_job
from fastconv.cpu.filters.grid import grid_of
from fastconv.cpu.runtime import UNUSED, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job

OPERATIONS = 20  # in FMAs' worth of time


@routine
def _mark_all(
    _settings: Pointer[int],
    _source: Pointer[Real],
    _weights: Pointer[Real],
    sums: Pointer[Real],
    plane_pitch: int,
    row_pitch: int,
    planes: int,
    rows: int,
    columns: int,
) -> int:
    for line in range(planes * rows):
        row = sums + (line // rows * plane_pitch + line % rows * row_pitch)
        for column in range(columns):
            row[column] = np.inf
    return 0


def prepare(problem: Problem) -> Job:
    """A job whose loop writes Inf, which stays wherever `flat_windows` has nothing to correct."""
    grid, address = grid_of(problem), _mark_all.compile(Real=problem.compute)
    loop = Loop(address, lambda _: UNUSED, (1, 1), roundings=0)
    return loop_job(grid, loop, register_tiles.seconds(grid, OPERATIONS))
