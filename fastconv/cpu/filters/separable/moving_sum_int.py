"""The separable method for equal weights on integers of up to 16 bits, by running sums.

Integers add and subtract exactly, so nothing is carried from one window to the next, as it would be
in floats. Down the rows, each column's sum gains the row that enters and loses the one that leaves.
Across, a window is the difference of two prefix sums, which may wrap around in int32 unharmed.
"""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.core import dtypes
from fastconv.core.problem import Problem, Runner
from fastconv.cpu.copying.rectangles import Source
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.boxes import Loop, box_job
from fastconv.cpu.filters.grid import AxisLayout, Grid, grid_of
from fastconv.cpu.filters.separable import moving_sum_float
from fastconv.cpu.runtime import Pointer, Routine, Scratch, inline, routine
from fastconv.cpu.runtime.indices import pulled_in
from fastconv.cpu.runtime.numba_internals import pack_array
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType, emit_advance
from fastconv.cpu.simd import (
    VectorType,
    add,
    emit_convert,
    emit_load_bits,
    lanes,
    lanes_of,
    load,
    load_rows,
    muladd,
    splat,
    store,
    zero_strip,
)
from fastconv.cpu.simd.compare import nearest
from fastconv.cpu.simd.scans import neighbour_sums, no_neighbours

MAX_DEPTH = 4  # each is compiled apart
LINE_SAMPLES, LEAST_ROWS = 1024, 32  # of a box: two lines of sums stay in L1
MEAN_TOLERANCE = 6 * 2.0**-23  # weights this near 1 / taps make a mean
OPERATIONS = 6  # in FMAs' worth of time, less the widening of the samples that other loops need


class _Unwidened(Grid):
    """The reader leaves the samples as narrow as they are."""

    @property
    def buffer_dtype(self) -> np.dtype:
        source = self.problem.source
        return np.dtype(np.uint8) if source.kind == "b" else source.newbyteorder("=")

    def layouts(self, box: tuple[int, ...]) -> list[AxisLayout]:
        """With room for a row's last strip to run past its end."""
        *others, columns = super().layouts((*box[:2], box[2] + lanes_of(np.int32)))
        return [*others, columns._replace(box=box[2])]


class _Sums(NamedTuple):
    plane_pitch: int
    row_pitch: int
    height: int
    span: int  # the samples in one row of a window, depth included
    second_factor: int
    divisor: int  # the taps of a window, if a mean has to be exact; otherwise 0
    down: Pointer[np.int32]
    prefixes: Pointer[np.int32]  # after one vector of zeros
    zeros: Pointer[Source]


@intrinsic
def _changes(_: Any, entering: PointerType, leaving: PointerType, like: Any) -> Intrinsic:
    """One row's samples less another's, as a strip like `like`."""
    width = like.dtype.lanes

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        nbytes, vectors = entering.itemsize(context), []
        for offset in range(0, like.count * width * nbytes, width * nbytes):
            rows = (emit_advance(builder, row, WORD(offset)) for row in args[:2])
            bits = (emit_load_bits(builder, row, nbytes, width) for row in rows)
            vectors.append(
                builder.sub(
                    *(emit_convert(context, builder, b, entering, like.dtype) for b in bits)
                )
            )
        return pack_array(builder, vectors)

    return like(entering, leaving, like), emit


@intrinsic
def _as_floats(_: Any, integers: VectorType) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.sitofp(args[0], context.get_value_type(signature.return_type))

    return VectorType(types.float32)(integers), emit


@intrinsic
def _as_integers(_: Any, floats: VectorType) -> Intrinsic:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.fptosi(args[0], context.get_value_type(signature.return_type))

    return VectorType(types.int32)(floats), emit


@inline
def _slide(down: Pointer, entering: Pointer, leaving: Pointer, like: Any) -> Any:
    """Move a strip of the columns' sums one row on."""
    sums = add(load_rows(down, lanes(down), like), _changes(entering, leaving, like))
    store(down, sums)
    return sums


@cache
def _loop(depth: int) -> Routine:
    @routine
    def run_sums(
        settings: Pointer[_Sums],
        source: Pointer[Source],
        weights: Pointer[np.float32],
        sums: Pointer[np.float32],
        plane_pitch: int,
        row_pitch: int,
        planes: int,
        rows: int,
        columns: int,
    ) -> int:
        s, width = settings[0], lanes(sums)
        scale, prefixes = moving_sum_float.weight(weights, s.second_factor), s.prefixes + width
        is_mean = abs(scale * s.divisor - 1) < MEAN_TOLERANCE
        columns = columns if columns > width else width
        wide, starts, ends = columns + s.span - depth, prefixes - depth, prefixes + (s.span - depth)
        store(s.prefixes, splat(s.down, 0))
        for plane in range(planes):
            for j in range(0, wide + depth * width, width):
                store(s.down + j, splat(s.down, 0))
            entering, result = source + plane * s.plane_pitch, sums + plane * plane_pitch
            for i in range(rows + s.height - 1):
                leaving = entering - s.height * s.row_pitch if i >= s.height else s.zeros
                j, prefix = 0, zero_strip(s.down, depth)
                recent = no_neighbours(prefix)
                while j < wide:
                    strip = _slide(s.down + j, entering + j, leaving + j, prefix)
                    if i >= s.height - 1:
                        recent = neighbour_sums(strip, recent, 1)
                        prefix = add(prefix, recent[-1])
                        store(prefixes + j, prefix)
                    j += depth * width
                entering += s.row_pitch
                if i < s.height - 1:
                    continue
                j = 0
                while j < columns:
                    at, j = pulled_in(j, width, columns), j + width
                    windows = load(ends + at) - load(starts + at)
                    scaled = muladd(_as_floats(windows), scale, 0)
                    if is_mean:  # the whole part apart, so that a flat window's mean is exact
                        whole = nearest(scaled)
                        rest = muladd(_as_integers(whole), -s.divisor, windows)
                        scaled = muladd(_as_floats(rest), scale, whole)
                    store(result + at, scaled)
                result += row_pitch
        return 0

    return run_sums


def _settings(grid: Grid, layouts: list[AxisLayout]) -> _Sums:
    planes, rows, columns = layouts[-3:]
    depth, span = columns.pitch, columns.strided.axis.taps * columns.pitch
    room = columns.box * depth + span + 5 * lanes_of(np.int32)
    return _Sums(
        planes.pitch,
        rows.pitch,
        rows.strided.axis.taps,
        span,
        moving_sum_float.second_factor(grid),
        grid.problem.geometry.taps * (grid.problem.result.kind == "f"),
        Scratch(4 * room),
        Scratch(4 * room),
        np.zeros(room, grid.buffer_dtype),
    )


def cost(problem: Problem) -> float:
    """Infinite for a problem that this loop cannot serve."""
    source = problem.source
    if not (problem.uniform and dtypes.is_integer(source) and problem.compute == dtypes.FLOAT32):
        return math.inf
    (low, high), fill, grid = dtypes.integer_range(source), problem.fill[0], grid_of(problem)
    if (
        max(-low, high) * problem.geometry.taps >= 2**31
        or not (low <= fill <= high and fill == int(fill))
        or grid.depth.axis.size > MAX_DEPTH
        or not moving_sum_float.is_plain(grid)
    ):
        return math.inf
    return register_tiles.seconds(grid, OPERATIONS)


def prepare(problem: Problem) -> Runner:
    grid, samples = _Unwidened(problem), lanes_of(np.int32)
    address = _loop(grid.depth.axis.size).compile(Source=grid.buffer_dtype)
    loop = Loop(address, partial(_settings, grid), (1, samples), roundings=0, in_place=False)
    box = moving_sum_float.choose_box(
        grid, samples, LINE_SAMPLES, max(LEAST_ROWS, grid.strided_axes[-2].axis.taps)
    )
    return Runner(box_job(grid, box, loop, cost(problem)))
