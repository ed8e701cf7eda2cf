from typing import NamedTuple

import numpy as np
import pytest

from fastconv.core.problem import NOT_COMPILED
from fastconv.cpu.runtime import Address, Operand, Pointer, Real, ShapeOf, call, on_demand, routine
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.runtime.numba_internals import TypingError
from fastconv.cpu.runtime.routines import compile_demanded


def job_that_reads(fields, count):
    Pair = NamedTuple("Pair", [(name, int) for name in fields])

    class Settings(NamedTuple):
        pair: Pointer[Pair]

    @routine
    def read_first(job: Pointer[Settings], index: int) -> int:
        return job[0].pair[0].first * count

    return Job(read_first.compile(), Settings(Operand(0)), 1, 0)


def test_records_of_the_same_name_stay_apart():
    words = np.array([1, 2], np.int64)
    assert job_that_reads(("first", "second"), 1)(1, words) == 1
    assert job_that_reads(("second", "first"), 10)(1, words) == 20


class Numbers(NamedTuple):
    values: Pointer[Real]
    finish: Address["doubled"]


@routine
def doubled(values: Pointer[Real], index: int) -> int:
    return int(2 * values[index])


@routine
def even_steps(count: int) -> int:
    return odd_steps(count - 1) + 1 if count else 0


@routine
def odd_steps(count: int) -> int:
    return even_steps(count - 1) + 10 if count else 0


@on_demand
def seldom_needed(values: Pointer[Real]) -> int:
    return int(values[0])


@routine
def by_name_and_address(job: Pointer[Numbers], _: int) -> int:
    values = job[0].values
    return doubled(values, 0) + call(job[0].finish, values, 1) + even_steps(3)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_routines_call_each_other_with_the_dtypes_of_their_arguments(dtype):
    record = Numbers(Operand(0), doubled.compile(Real=dtype))
    job = Job(by_name_and_address.compile(Real=dtype), record, 1, 0)
    assert job(1, np.array([100, 1000], dtype)) == 200 + 2000 + 12


def test_a_routine_on_demand_is_compiled_once_a_call_needs_it():
    @routine
    def task(job: Pointer[Numbers], _: int) -> int:
        return seldom_needed(job[0].values) if job[0].values[0] else 1

    job = Job(task.compile(Real="f8"), Numbers(Operand(0), 0), 1, 0)
    assert (job(1, np.zeros(1)), job(1, np.full(1, 7.0))) == (1, NOT_COMPILED)
    compile_demanded()
    assert job(1, np.full(1, 7.0)) == 7


def too_few(job: Pointer[Numbers], _: int) -> int:
    return call(job[0].finish, job[0].values)


def swapped(job: Pointer[Numbers], index: int) -> int:
    return doubled(index, job[0].values)


def wrong_pointer(job: Pointer[Numbers], index: int) -> int:
    return call(job[0].finish, job, index)


def float_for_int(job: Pointer[Numbers], _: int) -> int:
    return doubled(job[0].values, 0.5)


@pytest.mark.parametrize("function", [too_few, swapped, wrong_pointer, float_for_int])
def test_a_wrong_call_fails_to_compile(function):
    with pytest.raises(TypingError, match="doubled takes"):
        routine(function).compile(Real="f4")


def test_a_record_refuses_a_routine_with_other_arguments():
    with pytest.raises(TypeError, match="lacks the arguments"):
        Job(by_name_and_address.compile(Real="f4"), Numbers(Operand(0), even_steps.compile()), 1, 0)


class Summing(NamedTuple):
    shape: Pointer[int]
    counts: Pointer[int]


@pytest.mark.edges
def test_a_job_fits_itself_to_the_shape_of_an_operand():
    @routine
    def fit(job: Pointer[Summing]) -> int:
        return job[0].shape[0]

    @routine
    def count(job: Pointer[Summing], index: int) -> int:
        job[0].counts[index] += job[0].shape[1]
        return 0

    job = Job(count.compile(), Summing(ShapeOf(0), Operand(1)), 6, 1e-3, fit.compile())
    counts = np.zeros(6, np.int64)
    job(2, np.zeros(4, np.int16), counts)
    assert counts.tolist() == [2, 2, 2, 2, 0, 0]
