"""The processor's floating-point registers, as the pool's threads see them."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from fastconv.core.float_mode import float_mode, in_standard_mode
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.float_state import left_range, overflowed, watch_range
from fastconv.cpu.runtime.host import IS_ARM, IS_X86
from fastconv.cpu.runtime.job import Job

pytestmark = pytest.mark.skipif(not (IS_X86 or IS_ARM), reason="needs known registers")
COUNT = 200_000  # enough for the workers to wake and take their share


class Squaring(NamedTuple):
    values: Pointer[Real]
    flags: Pointer[int]


@routine
def square(job: Pointer[Squaring], index: int) -> int:
    watch_range()
    job[0].values[index] *= job[0].values[index]
    job[0].flags[index] = (1 if left_range() else 0) + (2 if overflowed() else 0)
    return 0


def squares(values, workers):
    values, flags = values.copy(), np.full(len(values), -1, np.int64)
    job = Job(square.compile(Real="f8"), Squaring(Operand(0), Operand(1)), len(values), 0.01)
    job(workers, values, flags)
    return values, flags


def test_each_thread_records_its_own_overflows_and_underflows():
    values = np.resize([1e200, 3.3, 1e-200, np.inf], COUNT)
    with ThreadPoolExecutor(3) as callers:
        for found, flags in callers.map(squares, [values] * 6, range(1, 7)):
            np.testing.assert_array_equal(found, np.resize([np.inf, 3.3 * 3.3, 0, np.inf], COUNT))
            np.testing.assert_array_equal(flags, np.resize([3, 0, 1, 0], COUNT))


def test_workers_take_on_the_callers_mode_and_then_the_next_ones(odd_mode):
    values = np.random.default_rng(0).uniform(1, 2, COUNT) * np.resize([1, 1e-160], COUNT)
    standard = values * values
    with float_mode(odd_mode):
        assert not in_standard_mode()
        odd, found = values * values, [squares(values, workers)[0] for workers in (1, 4, 4, 4)]
        with float_mode():
            assert in_standard_mode()
    assert (odd != standard).mean() > 0.2
    np.testing.assert_array_equal(found, [odd] * 4)
    np.testing.assert_array_equal(squares(values, 4)[0], standard)
