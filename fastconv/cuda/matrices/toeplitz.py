"""The Toeplitz matrix, written straight into CSR's three arrays, or into a dense one.

The matrix is the Kronecker product of its axes' patterns, so a thread finds its entry's place,
column and weight axis by axis. Small tables describe the rows along each border: how many entries
come before each, and which taps a boundary folds onto the same sample.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core import axis_pattern, boundary
from fastconv.core.axis_pattern import AxisPattern, folds, pattern_of
from fastconv.core.dtypes import INT64, real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.matrix_shapes import MatrixShape
from fastconv.cuda.language import lang
from fastconv.cuda.matrices.threads import THREADS, RowRepeats, represented, share
from fastconv.cuda.runtime.arrays import DeviceArray, Queue
from fastconv.cuda.runtime.launch import GpuKernel, Inline, Launch

INLINE_TABLE_BYTES = 1024

source_index = lang.adopt(boundary.source_index)
entries_before = lang.adopt(axis_pattern.entries_before)
steps_below = lang.adopt(axis_pattern.steps_below)


class GpuToeplitzAxis(NamedTuple):
    axis: AxisPattern
    stand_ins: int
    row_step: int
    column_step: int
    weight_step: int
    inner_entries: int  # the product over the later axes
    starts: int  # where the axis's tables begin
    groups: int  # -1 if nothing folds


class GpuToeplitzJob(NamedTuple):
    levels: tuple[GpuToeplitzAxis, ...]  # innermost first
    repeats: RowRepeats
    rows: int  # stand-ins
    taps: int
    columns: int
    row_step: int  # from one repeat to the next
    column_step: int


def _locating(depth: int, repeated: int, folding: bool) -> Callable:
    @lang.inline
    def locate(job: GpuToeplitzJob, tables: Any, stand_in: int, entry: int, term: int) -> tuple:
        """One of the `terms` weights that add up to an entry of a row; there may be none."""
        row, place, place_step, length, column, weight, terms, count = 0, 0, 0, 1, 0, 0, 1, 1
        for number in range(depth):
            level = job.levels[number]
            axis, output = level.axis, stand_in
            if number < depth - 1:
                stand_in, output = lang.divide(stand_in, level.stand_ins)
            if number == repeated:
                output, count = represented(job.repeats, output)
                output = min(output, axis.outputs - 1)
            starts, border, held = lang.at(tables, level.starts), -1, axis.taps
            if output < axis.interior_first or output >= axis.interior_stop:
                skipped = axis.interior_stop - axis.interior_first
                border = output if output < axis.interior_first else output - skipped
                held = starts[border + 1] - starts[border]
            start = output * axis.stride - axis.before
            entry, tap = lang.divide(entry, max(held, 1))
            if folding and border >= 0 and level.groups >= 0:
                group = lang.at(tables, level.groups + border * (2 * axis.taps + 1))
                members = group[tap + 1] - group[tap]
                term, member = lang.divide(term, members)
                terms, tap = terms * members, group[axis.taps + 1 + group[tap] + member]
                sample = source_index(start + tap * axis.dilation, axis.size, axis.boundary)
            else:
                tap += steps_below(-start, axis.dilation, axis.taps)
                sample = start + tap * axis.dilation
            row += output * level.row_step
            place = entries_before(axis, starts, output) * level.inner_entries + held * place
            if number == repeated:
                place_step = level.inner_entries << job.repeats.lane_bits
            place_step, length = place_step * held, length * held
            column += sample * level.column_step
            weight += tap * level.weight_step
        terms = terms if entry == 0 and length > 0 else 0
        return row, place, place_step, length, column, weight, terms, count

    return locate


def define(depth: int, repeated: int, folding: bool, parts: int, dense: bool) -> Callable:
    locate = _locating(depth, repeated, folding)

    def build(
        weights: Any,
        tables: Any,
        data: Any,
        indices: Any,
        indptr: Any,
        first_block: int,
        job: GpuToeplitzJob,
    ) -> None:
        # The threads after those of the entries write where each row ends.
        thread = (first_block + lang.block_index()) * THREADS + lang.thread_index()
        stand_in, entry = lang.divide(thread, job.taps)
        ends_rows = stand_in >= job.rows
        if ends_rows:
            stand_in, entry = thread - job.rows * job.taps, 0
            if dense or stand_in >= job.rows:
                return
        kernel, table = lang.at(weights, 0), lang.at(tables, 0)
        value, lost, term = lang.zeros(weights, parts), lang.zeros(weights, parts), 0
        while True:
            found = locate(job, table, stand_in, entry, term)
            row, place, place_step, length, column, weight, terms, count = found
            if ends_rows or terms == 0:
                break
            given, term = lang.load_run(lang.at(kernel, weight * parts), 1, parts), term + 1
            if not folding or terms == 1:
                value = given
                break
            value, lost = lang.carry(value, lang.carry(lost, given)[0])
            if term == terms:
                break

        if ends_rows:
            if stand_in == 0:
                indptr[0] = 0
            for i in range(count):
                indptr[row + 1 + i * job.row_step] = place + length + i * place_step
        elif terms:
            if dense:
                place, place_step = row * job.columns + column, job.row_step * job.columns
                place_step += job.column_step
            else:
                place += entry
            for _ in range(count):
                lang.store_run(lang.at(data, place * parts), 1, value, parts)
                if not dense:
                    indices[place] = column
                place, column = place + place_step, column + job.column_step

    return build


def _border_tables(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """The running sum of the entries in the border's rows, and the groups of each if it folds.

    A row's groups are where each entry's taps begin, then the taps in the order of their samples.
    """
    interior = axis.interior()
    outputs = np.r_[: interior.start, interior.stop : axis.outputs].astype(INT64)
    if not folds(axis):
        first, stop = (-((axis.position(outputs) - end) // axis.dilation) for end in (0, axis.size))
        counts = stop.clip(0, axis.taps) - first.clip(0, axis.taps)
        return np.r_[0, counts.cumsum()], np.empty(0, INT64)
    positions = axis.position(outputs[:, np.newaxis], np.arange(axis.taps))
    distinct, where = np.unique(positions, return_inverse=True)
    sources = [boundary.source_index(p, axis.size, axis.boundary) for p in distinct.tolist()]
    samples = np.array(sources)[where].reshape(positions.shape)
    begins = np.diff(np.sort(samples), prepend=-1, append=axis.size) > 0
    groups = np.argsort(~begins, stable=True), np.argsort(samples, stable=True)
    return np.r_[0, (begins.sum(1) - 1).cumsum()], np.hstack(groups).ravel()


class GpuCsrBuilder:
    """Fills the arrays of one geometry and dtype."""

    def __init__(self, shape: MatrixShape, dtype: np.dtype) -> None:
        self._geometry = geometry = Geometry(shape.geometry or [Axis(1)])
        self._dtype, self._sharing = dtype, share(geometry)
        self._levels: list[GpuToeplitzAxis] = []
        tables: list[np.ndarray] = []
        self.entries = 1
        for number, axis in reversed(list(enumerate(geometry))):
            pattern, (starts, groups) = pattern_of(axis), _border_tables(axis)
            used = sum(map(len, tables))
            level = GpuToeplitzAxis(
                axis=pattern,
                stand_ins=self._sharing.stand_ins[number],
                row_step=math.prod(geometry.output_shape[number + 1 :]),
                column_step=math.prod(geometry.input_shape[number + 1 :]),
                weight_step=math.prod(geometry.kernel_shape[number + 1 :]),
                inner_entries=self.entries,
                starts=used,
                groups=used + len(starts) if len(groups) else -1,
            )
            self._levels.append(level)
            tables += starts, groups
            self.entries *= int(axis_pattern.entries_before(pattern, starts, axis.outputs))
        self._tables = np.concatenate(tables).astype(INT64)
        self.index = axis_pattern.index_dtype(self.entries, *shape.toeplitz)
        self._launch = functools.cache(self._make_launch)

    def _make_launch(self, weights: Any, tables: np.dtype | Inline, dense: bool) -> Launch:
        geometry, sharing, real = self._geometry, self._sharing, real_part(self._dtype)
        number = len(geometry) - 1 - sharing.axis
        repeated, rows = self._levels[number], math.prod(sharing.stand_ins)
        job = GpuToeplitzJob(
            levels=tuple(self._levels),
            repeats=sharing.repeats,
            rows=rows,
            taps=geometry.taps,
            columns=math.prod(geometry.input_shape),
            row_step=sharing.lanes * repeated.row_step,
            column_step=sharing.lanes * repeated.axis.stride * repeated.column_step,
        )
        parts = self._dtype.itemsize // real.itemsize
        constants = len(geometry), number, any(map(folds, geometry)), parts, dense
        kernel = GpuKernel(
            define, constants, (weights, tables, real, self.index, self.index), THREADS
        )
        return Launch(kernel, job, -(-rows * (geometry.taps + 1) // THREADS))

    def fill(self, queue: Queue, weights: Any, *arrays: DeviceArray) -> None:
        """Write (data, indices, indptr), or the entries of one dense matrix, which has rows."""
        weight_kind, weights = queue.constant(weights, real_part(self._dtype))
        table_kind, tables = queue.constant(self._tables, INT64, INLINE_TABLE_BYTES)
        launch = self._launch(weight_kind, table_kind, len(arrays) == 1)
        queue.launch(launch, weights, tables, *(arrays * 3)[:3])
