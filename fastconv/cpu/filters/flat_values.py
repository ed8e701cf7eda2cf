"""The outputs of flat windows alone, for `nan="omit"`, whose sums come from other correlations."""

import numpy as np

from fastconv.core.problem import Problem
from fastconv.cpu import tuning
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import grid_of
from fastconv.cpu.runtime import UNUSED, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job


@routine
def _mark_all(_settings: Pointer[int], box: Box, _weights: Pointer[Real]) -> int:
    for line in range(box.planes * box.rows):
        row = box.sums + (line // box.rows * box.sums_plane + line % box.rows * box.sums_row)
        for column in range(box.columns):
            row[column] = np.inf
    return 0


def prepare(problem: Problem) -> Job:
    """A job whose loop writes Inf, which stays wherever `flat_windows` has nothing to correct."""
    grid, address = grid_of(problem), _mark_all.compile(Real=problem.compute)
    loop = Loop(address, lambda _: UNUSED, (1, 1), roundings=0)
    return box_job(grid, loop, register_tiles.seconds(grid, tuning.MOVING_SUM_DOWN_FMAS))
