import itertools
from typing import NamedTuple

import numpy as np
import pytest

from fastconv.cpu.copying.rectangles import Run
from fastconv.cpu.copying.strided import copy_strided
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job


class Task(NamedTuple):
    source: Pointer[Real]
    target: Pointer[Real]
    runs: Pointer[Run]


@routine
def run_copy(task: Pointer[Task], _: int) -> int:
    return copy_strided(task[0].source, task[0].target, task[0].runs)


@pytest.mark.edges
@pytest.mark.parametrize("spacing", [1, 2, 3, 4, 5, "transposed"])
def test_short_and_spaced_rows_touch_nothing_beside_them(spacing):
    job = Job(run_copy.compile(Real=np.dtype("f4")), Task(*map(Operand, range(3))), 1, 0)
    for rows, columns in itertools.product([1, 3, 7, 15, 16, 35], repeat=2):
        samples = np.arange(10 * rows * columns, dtype="f4")
        if spacing == "transposed":
            source = samples.reshape(-1, columns, rows)[:2].swapaxes(1, 2)
        else:
            source = samples.reshape(2, rows, -1)[..., : spacing * columns : spacing]
        room = np.full((2, rows + 1, columns + 1), -1, "f4")
        expected, target = room.copy(), room[:, :-1, :-1]
        expected[:, :-1, :-1] = source
        runs = zip(source.shape, source.strides, np.array(target.strides) // 4, strict=True)
        job(1, source, target, np.array(list(runs), np.int64))
        np.testing.assert_array_equal(room, expected)
