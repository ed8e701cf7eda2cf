"""A X for a matrix that is not stored by rows: each entry adds its source's row to its target's.

For narrow rows this costs less than sorting the entries. Each of a fixed number of parts has sums
of its own, which a second job adds up, so threads share nothing and change no bit.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.graph.csr import refuse
from fastconv.cpu.graph.features import new_rows
from fastconv.cpu.graph.other_formats import (
    MOST_PARTS,
    UNREADABLE,
    Entries,
    EntryReader,
    SparseFormat,
    index_dtype,
    items_of,
    list_entries,
    make_reader,
)
from fastconv.cpu.graph.tasks import SparseClass, even_start, task_count
from fastconv.cpu.products.sparse import BLOCK_TERMS, BROKEN, add_block
from fastconv.cpu.runtime import Address, Operand, Pointer, Real, Routine, call, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.job import SECONDS_PER_THREAD, Job
from fastconv.cpu.simd import add, lanes, lanes_of, muladd, zero_tile
from fastconv.cpu.simd.rows import load_row, splat_each, store_row

WIDEST_BYTES = 4 * VECTORS.bytes  # of a row; wider ones repay the sort


class _CooProduct(NamedTuple):
    reader: Pointer[EntryReader]
    source: Pointer[Real]
    source_pitch: int
    sums: Pointer[Real]  # for each part, a block's for each row, and then the earlier blocks'
    terms: Pointer[np.uint16]  # for each part and row; BLOCK_TERMS or more once a block has ended
    target: Pointer[Real]
    target_pitch: int
    columns: int
    tasks: int  # that add up the parts
    finish: Address["_add_parts"]  # if set, the only part runs the only such task


def _add_parts(job: Pointer[_CooProduct], task: int) -> int:
    raise NotImplementedError


@functools.cache
def _loops(vectors: int, filled: int, kept: int) -> tuple[Routine, Routine]:
    """A row of sums is `vectors` of `kept` lanes. None overlap, so that stores are forwarded."""
    width, last_kept = vectors * kept, (vectors - 1) * kept

    @routine
    def scatter(job: Pointer[_CooProduct], part: int) -> int:
        reading, source, pitch = job[0].reader, job[0].source, job[0].source_pitch
        reader, zeros = reading[0], zero_tile(source, 1, vectors)
        rows, (first, stop) = reader.sizes[0].rows, items_of(reader, part)
        sums, terms = job[0].sums + 2 * part * rows * width, job[0].terms + part * rows
        last = job[0].columns - lanes(source) if vectors > 1 else 0
        for i in range(rows * width):
            sums[i] = 0
        for row in range(rows):
            terms[row] = np.uint16(0)
        for item in range(first, stop, reader.items_a_list):
            count = list_entries(reading, item, stop)
            if count == UNREADABLE:
                return BROKEN
            for i in range(count):
                target = reader.rows[i]
                place, seen = sums + target * width, terms[target] + 1
                samples = load_row(source + reader.sources[i] * pitch, 0, last, filled, zeros)
                block = load_row(place, 0, last_kept, kept, zeros)
                block = muladd(samples, splat_each(reader.values + i, zeros), block)
                if seen % BLOCK_TERMS == 0:
                    earlier, total = place + rows * width, zeros
                    if seen > BLOCK_TERMS:
                        total = load_row(earlier, 0, last_kept, kept, zeros)
                    total, block = add_block(total, block)
                    store_row(earlier, 0, last_kept, kept, total)
                    seen = BLOCK_TERMS
                store_row(place, 0, last_kept, kept, block)
                terms[target] = seen
        return call(job[0].finish, job, 0) if job[0].finish else 0

    @routine
    def add_parts(job: Pointer[_CooProduct], task: int) -> int:
        reader, source, sums, terms = job[0].reader, job[0].source, job[0].sums, job[0].terms
        target, pitch, tasks = job[0].target, job[0].target_pitch, job[0].tasks
        rows, parts, zeros = reader[0].sizes[0].rows, reader[0].parts, zero_tile(source, 1, vectors)
        last = job[0].columns - lanes(source) if vectors > 1 else 0
        for row in range(even_start(rows, 1, tasks, task), even_start(rows, 1, tasks, task + 1)):
            total = zeros
            for part in range(parts):
                place = sums + (2 * part * rows + row) * width
                total = add(total, load_row(place, 0, last_kept, kept, zeros))
                if terms[part * rows + row] >= BLOCK_TERMS:
                    total = add(total, load_row(place + rows * width, 0, last_kept, kept, zeros))
            store_row(target + row * pitch, 0, last, filled, total)
        return 0

    return scatter, add_parts


@cached
def _jobs(
    format: SparseFormat,
    form: SparseClass,
    columns: int,
    dtype: np.dtype,
    step: int,
    target_step: int,
) -> tuple[Job, Job | None, int, int]:
    """The two jobs, the number of parts, and the width of a row of sums."""
    vectors, filled = -(-columns // lanes_of(dtype)), min(columns, lanes_of(dtype))
    kept = 1 << (filled - 1).bit_length()
    reader = make_reader(format, form, dtype, MOST_PARTS // vectors)
    scattering = form.entries * format.item_entries * tuning.GRAPH_SCATTER_SECONDS
    adding = form.rows * reader.parts * tuning.GRAPH_SCATTER_SECONDS
    is_alone = reader.parts == 1 and adding < 2 * SECONDS_PER_THREAD
    tasks = 1 if is_alone else task_count(adding, form.rows)
    scatter, add_parts = (
        loop.compile(Real=dtype, Index=index_dtype(format, form))
        for loop in _loops(vectors, filled, kept)
    )
    record = _CooProduct(
        reader=reader,
        source=Operand(4),
        source_pitch=step // dtype.itemsize,
        sums=Operand(5),
        terms=Operand(6),
        target=Operand(7),
        target_pitch=target_step // dtype.itemsize,
        columns=columns,
        tasks=tasks,
        finish=add_parts if is_alone else 0,
    )
    second = None if is_alone else Job(add_parts, record, tasks, adding)
    return Job(scatter, record, reader.parts, scattering), second, reader.parts, vectors * kept


def scatter(
    matrix: Entries, source: np.ndarray, target: np.ndarray, workers: int | None
) -> np.ndarray:
    """target = matrix · source, which is `readable` and has rows of at most WIDEST_BYTES."""
    layouts = source.shape[1], source.dtype, source.strides[0], target.strides[0]
    spread, add_parts, parts, width = _jobs(matrix.format, matrix.form, *layouts)
    sums = new_rows(2 * parts * matrix.rows, width, source.dtype)
    operands = *matrix.operands, source, sums, np.empty(parts * matrix.rows, np.uint16), target
    if spread(workers, *operands):
        refuse(matrix, source.dtype)
    if add_parts:
        add_parts(workers, *operands)
    return target
