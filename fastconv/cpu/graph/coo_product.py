"""A X for a matrix that is not stored by rows: each entry adds its source's row to its target's.

For narrow rows this costs less than sorting the entries. Each of a fixed number of parts has sums
of its own, which a second job adds up, so threads share nothing and change no bit.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu.graph.csr import refuse
from fastconv.cpu.graph.features import Layout, layout_of, padded_rows
from fastconv.cpu.graph.other_formats import (
    MOST_PARTS,
    UNREADABLE,
    Entries,
    Format,
    Reader,
    index_dtype,
    make_reader,
    read_chunk,
    units_of,
)
from fastconv.cpu.graph.tasks import Form, even_start, task_count
from fastconv.cpu.products.sparse import BROKEN, RUN_TERMS, add_run
from fastconv.cpu.runtime import Operand, Pointer, Real, Routine, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import add, lanes, lanes_of, muladd, zero_tile
from fastconv.cpu.simd.rows import load_row, splat_each, store_row

WIDEST_BYTES = 4 * VECTORS.bytes  # of a row; wider ones repay the sort
ENTRY_SECONDS, ROW_SECONDS = 1.5e-9, 1.5e-9


class _Scattering(NamedTuple):
    reader: Pointer[Reader]
    source: Pointer[Real]
    source_pitch: int
    sums: Pointer[Real]  # for each part, a run's for each row, and then the earlier runs'
    terms: Pointer[np.uint16]  # for each part and row; RUN_TERMS or more once a run has ended
    target: Pointer[Real]
    target_pitch: int
    columns: int
    tasks: int  # that add up the parts


@functools.cache
def _loops(vectors: int, filled: int, kept: int) -> tuple[Routine, Routine]:
    """A row of sums is `vectors` of `kept` lanes. None overlap, so that stores are forwarded."""
    width, last_kept = vectors * kept, (vectors - 1) * kept

    @routine
    def scatter(job: Pointer[_Scattering], part: int) -> int:
        reading, source, pitch, all_sums, all_terms, _, _, columns, _ = job[0]
        reader, zeros = reading[0], zero_tile(source, 1, vectors)
        rows, (first, stop) = reader.sizes[0].rows, units_of(reader, part)
        sums, terms = all_sums + 2 * part * rows * width, all_terms + part * rows
        last = columns - lanes(source) if vectors > 1 else 0
        for i in range(rows * width):
            sums[i] = 0
        for row in range(rows):
            terms[row] = np.uint16(0)
        for unit in range(first, stop, reader.units_a_chunk):
            count = read_chunk(reading, unit, stop)
            if count == UNREADABLE:
                return BROKEN
            for i in range(count):
                target = reader.rows[i]
                place, seen = sums + target * width, terms[target] + 1
                samples = load_row(source + reader.sources[i] * pitch, 0, last, filled, zeros)
                run = load_row(place, 0, last_kept, kept, zeros)
                run = muladd(samples, splat_each(reader.values + i, zeros), run)
                if seen % RUN_TERMS == 0:
                    earlier, total = place + rows * width, zeros
                    if seen > RUN_TERMS:
                        total = load_row(earlier, 0, last_kept, kept, zeros)
                    total, run = add_run(total, run)
                    store_row(earlier, 0, last_kept, kept, total)
                    seen = RUN_TERMS
                store_row(place, 0, last_kept, kept, run)
                terms[target] = seen
        return 0

    @routine
    def add_parts(job: Pointer[_Scattering], task: int) -> int:
        reader, source, _, sums, terms, target, pitch, columns, tasks = job[0]
        rows, parts, zeros = reader[0].sizes[0].rows, reader[0].parts, zero_tile(source, 1, vectors)
        last = columns - lanes(source) if vectors > 1 else 0
        for row in range(even_start(rows, 1, tasks, task), even_start(rows, 1, tasks, task + 1)):
            total = zeros
            for part in range(parts):
                place = sums + (2 * part * rows + row) * width
                total = add(total, load_row(place, 0, last_kept, kept, zeros))
                if terms[part * rows + row] >= RUN_TERMS:
                    total = add(total, load_row(place + rows * width, 0, last_kept, kept, zeros))
            store_row(target + row * pitch, 0, last, filled, total)
        return 0

    return scatter, add_parts


@cached
def _jobs(
    format: Format, form: Form, source_layout: tuple, target_layout: tuple
) -> tuple[Job, Job, int, int]:
    """The two jobs, the number of parts, and the width of a row of sums."""
    source, target = Layout(*source_layout), Layout(*target_layout)
    columns, _, dtype = source
    vectors, filled = -(-columns // lanes_of(dtype)), min(columns, lanes_of(dtype))
    kept = 1 << (filled - 1).bit_length()
    reader = make_reader(format, form, dtype, MOST_PARTS // vectors)
    scattering = form.entries * format.unit_entries * ENTRY_SECONDS
    adding = form.rows * reader.parts * ROW_SECONDS
    tasks = task_count(adding, form.rows)
    sides = Operand(4), source.pitch, Operand(5), Operand(6), Operand(7), target.pitch
    record = _Scattering(reader, *sides, columns, tasks)
    scatter, add_parts = (
        loop.compile(Real=dtype, Index=index_dtype(format, form))
        for loop in _loops(vectors, filled, kept)
    )
    jobs = Job(scatter, record, reader.parts, scattering), Job(add_parts, record, tasks, adding)
    return *jobs, reader.parts, vectors * kept


def scatter(
    matrix: Entries, source: np.ndarray, target: np.ndarray, workers: int | None
) -> np.ndarray:
    """target = matrix · source, which is `readable` and has rows of at most WIDEST_BYTES."""
    layouts = layout_of(source), layout_of(target)
    spread, add_parts, parts, width = _jobs(matrix.format, matrix.form, *layouts)
    sums = padded_rows(2 * parts * matrix.rows, width, source.dtype)
    operands = *matrix.operands, source, sums, np.empty(parts * matrix.rows, np.uint16), target
    if spread(workers, *operands):
        refuse(matrix, source.dtype)
    add_parts(workers, *operands)
    return target
