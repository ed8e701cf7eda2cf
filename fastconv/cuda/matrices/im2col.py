"""im2col: matrix[i, t] = X[i·stride + t·dilation], moved as words so that every bit is kept."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core import boundary
from fastconv.core.arrays import contiguous_strides
from fastconv.core.axis_pattern import AxisPattern, pattern_of
from fastconv.core.caching import cached
from fastconv.core.geometry import Axis, Geometry
from fastconv.cuda.language import lang
from fastconv.cuda.matrices.threads import BATCH, THREADS, RowRepeats, represented, share
from fastconv.cuda.runtime.launch import GpuKernel, Launch

source_index = lang.adopt(boundary.source_index)


class GpuIm2colAxis(NamedTuple):
    axis: AxisPattern
    stand_ins: int
    source_step: int
    matrix_step: int
    earlier_taps: int  # the product over the axes before this one


class GpuIm2colJob(NamedTuple):
    levels: tuple[GpuIm2colAxis, ...]  # innermost first
    repeats: RowRepeats
    rows: int  # stand-ins
    taps: int
    source_step: int  # from one repeat to the next
    matrix_step: int
    fills: tuple  # for even and odd entries: the parts of a complex number


def define(depth: int, repeated: int, by_columns: bool) -> Callable:
    def gather(source: Any, matrix: Any, first_block: int, job: GpuIm2colJob) -> None:
        thread = (first_block + lang.block_index()) * THREADS + lang.thread_index()
        row, entry = lang.divide(thread, job.taps)
        if row >= job.rows:
            return
        read, written, rest, count, present = 0, entry, entry, 1, True
        for number in range(depth):
            level = job.levels[number]
            axis, output, tap = level.axis, row, rest
            if number < depth - 1:
                row, output = lang.divide(row, level.stand_ins)
                if by_columns:
                    tap, rest = lang.divide(rest, level.earlier_taps)
                else:
                    rest, tap = lang.divide(rest, axis.taps)
            if number == repeated:
                output, count = represented(job.repeats, output)
            position = output * axis.stride + tap * axis.dilation - axis.before
            sample = source_index(position, axis.size, axis.boundary)
            present &= sample >= 0
            read += sample * level.source_step
            written += output * level.matrix_step

        while present and count >= BATCH:
            samples = lang.load_run(lang.at(source, read), job.source_step, BATCH)
            lang.store_run(lang.at(matrix, written), job.matrix_step, samples, BATCH)
            read, written = read + BATCH * job.source_step, written + BATCH * job.matrix_step
            count -= BATCH
        while count > 0:
            matrix[written] = source[read] if present else lang.pick(job.fills, entry & 1)
            read, written, count = read + job.source_step, written + job.matrix_step, count - 1

    return gather


@cached
def gathering(
    geometry: Geometry, order: str, dtype: np.dtype, strides: tuple[int, ...], fill: bytes
) -> Launch:
    """The launch (source, matrix), for a contiguous matrix that has entries."""
    word = np.dtype(f"u{dtype.alignment}")
    axes, steps = list(geometry), [stride // word.itemsize for stride in strides]
    parts, fills = dtype.itemsize // word.itemsize, np.frombuffer(fill, word)
    if parts > 1 or not axes:  # as the taps that change fastest
        place = len(axes) if order == "C" else 0
        axes.insert(place, Axis(parts, parts))
        steps.insert(place, 1)
    geometry = Geometry(axes)
    sharing, row_steps = share(geometry), contiguous_strides(geometry.output_shape, geometry.taps)
    levels = [
        GpuIm2colAxis(
            axis=pattern_of(axis),
            stand_ins=sharing.stand_ins[number],
            source_step=steps[number],
            matrix_step=row_steps[number],
            earlier_taps=math.prod(geometry.kernel_shape[:number]),
        )
        for number, axis in enumerate(axes)
    ]
    repeated, rows = levels[sharing.axis], math.prod(sharing.stand_ins)
    job = GpuIm2colJob(
        levels=tuple(levels[::-1]),
        repeats=sharing.repeats,
        rows=rows,
        taps=geometry.taps,
        source_step=sharing.lanes * repeated.axis.stride * repeated.source_step,
        matrix_step=sharing.lanes * repeated.matrix_step,
        fills=(fills[0], fills[-1]),
    )
    constants = len(axes), len(axes) - 1 - sharing.axis, order == "F"
    kernel = GpuKernel(define, constants, (word, word), THREADS)
    return Launch(kernel, job, -(-rows * geometry.taps // THREADS))
