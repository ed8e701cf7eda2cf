"""Writes a CSR matrix into a dense one of zeros."""

from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.dtypes import real_part
from fastconv.cpu.matrices.axes import units_per_task
from fastconv.cpu.products.sparse import Index
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job

SECONDS_PER_BYTE = 5e-11  # for the system to clear the pages


class _Scattering(NamedTuple):
    data: Pointer[Real]
    indices: Pointer[Index]
    indptr: Pointer[Index]
    dense: Pointer[Real]
    parts: int
    rows: int
    columns: int
    share: int


@routine
def _scatter(settings: Pointer[_Scattering], task: int) -> int:
    job = settings[0]
    stop = (task + 1) * job.share
    for row in range(task * job.share, stop if stop < job.rows else job.rows):
        for part in range(job.parts):
            for entry in range(job.indptr[row], job.indptr[row + 1]):
                at = row * job.columns + job.indices[entry]
                job.dense[at * job.parts + part] = job.data[entry * job.parts + part]
    return 0


@cached
def scattering(shape: tuple[int, int], dtype: np.dtype, index: np.dtype) -> Job:
    """The job (workers, data, indices, indptr, zeros)."""
    rows, columns = shape
    seconds = rows * columns * dtype.itemsize * SECONDS_PER_BYTE
    share, parts = units_per_task(rows, seconds), 2 if dtype.kind == "c" else 1
    operands = Operand(0), Operand(1), Operand(2), Operand(3)
    record = _Scattering(*operands, parts, rows, columns, share)
    task = _scatter.compile(Real=real_part(dtype), Index=index)
    return Job(task, record, -(-rows // share), seconds)
