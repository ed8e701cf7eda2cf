from typing import NamedTuple

import numpy as np

from fastconv.cpu.runtime import Operand, Pointer, routine
from fastconv.cpu.runtime.job import Job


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
