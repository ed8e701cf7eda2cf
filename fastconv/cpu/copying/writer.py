"""Moves a box of sums into the result: rounds them, checks their range, and lays them out."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.core.problem import NOT_A_NUMBER, OUT_OF_RANGE
from fastconv.cpu.copying.reader import BoxAxis, Interval
from fastconv.cpu.runtime import (
    Pointer,
    Real,
    Routine,
    advance,
    element,
    inline,
    itemsize,
    routine,
    view,
)
from fastconv.cpu.simd.rounding import nearest_whole, round_line

Result = Annotated[Any, "Result"]


class Writing(NamedTuple):
    spans: Pointer[BoxAxis]  # planes, rows, columns and depth
    sums: Pointer[Real]
    plane_pitch: int
    row_pitch: int
    contiguous: int  # along a row of the result
    limits: Pointer[Real]  # the least and the greatest sum that fits
    greatest: Pointer[Any]  # may lie between two floats
    clip: int


@inline
def _write_cast(sums: Pointer, pitch: int, result: Pointer, step: int, count: int, _: Any) -> int:
    for i in range(count):
        advance(result, i * step)[0] = sums[i * pitch]
    return 0


@inline
def _write_bools(sums: Pointer, pitch: int, result: Pointer, step: int, count: int, _: Any) -> int:
    for i in range(count):
        advance(result, i * step)[0] = sums[i * pitch] != element(sums, 0)
    return 0


@inline
def _write_integers(
    sums: Pointer, pitch: int, result: Pointer, step: int, count: int, writing: Writing
) -> int:
    low, high, greatest = writing.limits[0], writing.limits[1], view(writing.greatest, result)[0]
    misfit, not_a_number = False, False
    for i in range(count):
        value = nearest_whole(sums[i * pitch])
        raised = value if value > low else low
        fitted = raised if raised < high else high
        advance(result, i * step)[0] = greatest if value > high else element(result, fitted)
        misfit |= fitted != value
        not_a_number |= value != value
    return NOT_A_NUMBER if not_a_number else OUT_OF_RANGE if misfit and not writing.clip else 0


@inline
def _write_small_integers(
    sums: Pointer, pitch: int, result: Pointer, step: int, count: int, writing: Writing
) -> int:
    """For integers that mostly fit the fraction of the floats they come from."""
    if round_line(sums, pitch, result, step, count, writing.clip):
        return 0
    return _write_integers(sums, pitch, result, step, count, writing)


def write_box(job: Pointer[Writing], box: Pointer[Interval], corner: Pointer[Result]) -> int:
    """The arguments of every writer, which returns a status."""
    raise NotImplementedError


@functools.cache
def _writer(write_line: Callable[..., int]) -> Routine:
    @routine
    def write(job: Pointer[Writing], box: Pointer[Interval], corner: Pointer[Result]) -> int:
        writing, width, status = job[0], box[2].length, 0
        spans, depth = writing.spans, writing.spans[3]
        for p in range(box[0].length):
            for i in range(box[1].length):
                sums = writing.sums + (p * writing.plane_pitch + i * writing.row_pitch)
                row = advance(corner, p * spans[0].result_stride + i * spans[1].result_stride)
                if writing.contiguous:
                    status |= write_line(sums, 1, row, itemsize(row), width * depth.size, writing)
                    continue
                for d in range(depth.size):
                    channel, step = advance(row, d * depth.result_stride), spans[2].result_stride
                    status |= write_line(sums + d, depth.size, channel, step, width, writing)
        return status

    return write


def writer(compute: np.dtype, result: np.dtype) -> int:
    """The address of the writer for these dtypes."""
    small = compute.kind == "f" and (compute.itemsize == 8 or result.itemsize <= 2)
    integers = _write_small_integers if small and result.isnative else _write_integers
    write_line = {"f": _write_cast, "b": _write_bools}.get(result.kind, integers)
    write_line = _write_cast if compute == result else write_line
    return _writer(write_line).compile(Real=compute, Result=result)
