"""col2im: image[p] = Σ matrix[i, t], over the windows i and taps t that read sample p.

A thread gathers one sample, so there are no atomics and the order of each sum is fixed. It descends
the axes, finding on each the (output, tap) pairs that reach it, and adds with Kahan's correction.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core import axis_pattern
from fastconv.core.arrays import contiguous_strides
from fastconv.core.axis_pattern import AxisPattern, exchanged, folds, pattern_of
from fastconv.core.caching import cached
from fastconv.core.dtypes import real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.cuda.language import lang
from fastconv.cuda.matrices.threads import THREADS
from fastconv.cuda.runtime.launch import GpuKernel, Launch

stretch = lang.adopt(axis_pattern.stretch)


class GpuCol2imAxis(NamedTuple):
    axis: AxisPattern
    image_step: int
    row_step: int
    tap_step: int
    reach: int  # nothing folds onto samples this far from both ends


class GpuCol2imJob(NamedTuple):
    levels: tuple[GpuCol2imAxis, ...]
    samples: int
    average: int


@lang.inline
def _add_entry(sums: tuple, entries: Any, image: Any, job: GpuCol2imJob, place: int) -> tuple:
    total, lost, count = sums
    total, lost = lang.carry(total, lang.carry(lost, (lang.convert(entries[0], image),))[0])
    return total, lost, count + 1


def _descending(number: int, inner: Callable, folding: bool) -> Callable:
    @lang.inline
    def descend(sums: tuple, entries: Any, image: Any, job: GpuCol2imJob, place: int) -> tuple:
        level = job.levels[number]
        axis, (sample, rest) = level.axis, lang.divide(place, level.image_step)
        for tap in range(axis.taps):
            output = 0
            while output < axis.outputs:
                start = output * axis.stride + tap * axis.dilation - axis.before
                move, length = axis.stride, axis.outputs - output
                if folding and (sample < level.reach or sample >= axis.size - level.reach):
                    start, move, length = stretch(start, move, length, axis.size, axis.boundary)
                first, hits = (sample - start if move >= 0 else start - sample), 0
                if move == 0:
                    first, hits = 0, length if start == sample else 0
                elif first >= 0:
                    first, gap = (first, 0) if axis.stride == 1 else lang.divide(first, axis.stride)
                    hits = 1 if gap == 0 and first < length else 0
                for i in range(hits):
                    offset = (output + first + i) * level.row_step + tap * level.tap_step
                    sums = inner(sums, lang.at(entries, offset), image, job, rest)
                output += length
        return sums

    return descend


def define(*folding: bool) -> Callable:
    descend = _add_entry
    for number in reversed(range(len(folding))):
        descend = _descending(number, descend, folding[number])

    def fold(matrix: Any, image: Any, first_block: int, job: GpuCol2imJob) -> None:
        place = (first_block + lang.block_index()) * THREADS + lang.thread_index()
        if place < job.samples:
            nothing = lang.zeros(image, 1)
            total, _, count = descend((nothing, nothing, 0), matrix, image, job, place)
            image[place] = total[0] / lang.convert(max(count, 1) if job.average else 1, image)

    return fold


@cached
def folding(
    geometry: Geometry,
    order: str,
    source: np.dtype,
    strides: tuple[int, ...],
    compute: np.dtype,
    average: bool,
) -> Launch:
    """The launch (matrix, image), for a contiguous image of `compute`, or of pairs of it."""
    real, turn = real_part(source), slice(None, None, 1 if order == "C" else -1)
    row_step, tap_step = (stride // real.itemsize for stride in strides)
    axes = list(geometry)
    row_steps = list(contiguous_strides(geometry.output_shape, row_step))
    tap_steps = list(contiguous_strides(geometry.kernel_shape[turn], tap_step)[turn])
    if source.kind == "c" or not axes:
        axes.append(Axis(source.itemsize // real.itemsize))
        row_steps.append(1)
        tap_steps.append(0)
    shape, levels = [axis.size for axis in axes], []
    for axis, image_step, *steps in zip(
        axes, contiguous_strides(shape, 1), row_steps, tap_steps, strict=True
    ):
        reach = max(axis.before, axis.after) + 1 if folds(axis) else 0
        if axis.taps > axis.outputs:  # a thread loops over the taps
            axis, steps = exchanged(axis), steps[::-1]
        levels.append(
            GpuCol2imAxis(
                axis=pattern_of(axis),
                image_step=image_step,
                row_step=steps[0],
                tap_step=steps[1],
                reach=reach,
            )
        )
    constants = tuple(level.reach > 0 for level in levels)
    # Each axis takes about 25 registers, and these counts leave a thread 80, 128 and 255.
    resident = 3 if len(levels) < 3 else 2 if len(levels) < 5 else 1
    kernel = GpuKernel(define, constants, (real, compute), THREADS, resident)
    job = GpuCol2imJob(tuple(levels), math.prod(shape), int(average))
    return Launch(kernel, job, -(-job.samples // THREADS))
