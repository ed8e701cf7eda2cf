"""Writes a CSR matrix into a dense one of zeros."""

from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import real_part
from fastconv.cpu import tuning
from fastconv.cpu.matrices.nest import task_count
from fastconv.cpu.products.sparse import Index
from fastconv.cpu.runtime import Operand, Pointer, Real, ShapeOf, routine
from fastconv.cpu.runtime.job import Job


class _DenseWriting(NamedTuple):
    data: Pointer[Real]
    indices: Pointer[Index]
    indptr: Pointer[Index]
    dense: Pointer[Real]
    parts: int
    shape: Pointer[int]
    tasks: int


@routine
def _scatter(settings: Pointer[_DenseWriting], task: int) -> int:
    job = settings[0]
    rows, columns = job.shape[0], job.shape[1]
    for row in range(rows * task // job.tasks, rows * (task + 1) // job.tasks):
        for part in range(job.parts):
            for entry in range(job.indptr[row], job.indptr[row + 1]):
                at = row * columns + job.indices[entry]
                job.dense[at * job.parts + part] = job.data[entry * job.parts + part]
    return 0


@cached
def scattering(size_bits: int, dtype: np.dtype, index: np.dtype) -> Job:
    """The job (workers, data, indices, indptr, zeros), for bytes of this `bit_length`."""
    seconds = 2 ** (size_bits - 0.5) * tuning.MATRIX_BYTE_SECONDS  # the system clears the pages
    record = _DenseWriting(
        data=Operand(0),
        indices=Operand(1),
        indptr=Operand(2),
        dense=Operand(3),
        parts=2 if dtype.kind == "c" else 1,
        shape=ShapeOf(3),
        tasks=task_count(seconds),
    )
    return Job(_scatter.compile(Real=real_part(dtype), Index=index), record, record.tasks, seconds)
