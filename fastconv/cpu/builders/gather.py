"""im2col: matrix[i, t] = the sample under tap t of window i. It only moves bits.

Writes set the pace, so the matrix is written once, from front to back, by whole vectors. The
samples under a segment of one line of windows are first staged in L1, which settles boundaries,
layout and byte order, and lays them so that each window is a few contiguous runs. Each run is then
one vector move, whose excess the next one overwrites. Where windows have no runs, as with
dilation, the staging loop writes straight into the matrix.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.core.boundary import source_index
from fastconv.core.dtypes import real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.pattern import Sweep, exchanged, stretch, sweep_of
from fastconv.cpu.builders.lines import (
    PREFETCH_BYTES,
    Strand,
    choose_line,
    even_share,
    strands,
    units_per_task,
)
from fastconv.cpu.grid import round_up, row_pitch
from fastconv.cpu.native import Operand, Pointer, Scratch, advance, call, inline, itemsize, routine
from fastconv.cpu.native.pointer import Intrinsic, emit_access
from fastconv.cpu.simd import prefetch
from fastconv.cpu.threads import Job

Source = Annotated[Any, "Source"]
Bits = Annotated[Any, "Bits"]

SHORT, MEDIUM, LONG = 16, 32, 64  # bytes a move; the shorter, the fewer cache lines it splits
CACHED_BYTES = 24 << 10  # what a segment may use of L1
LARGEST_STAGE_BYTES = 1 << 20
LARGEST_SEGMENT_BYTES = 1 << 20
BYTES_PER_SECOND = 1.5e10


class _Runs(NamedTuple):
    """How the windows lie in the stage, in bytes."""

    runs: int  # in a window; none if nothing is staged
    length: int
    pitch: int
    window_step: int
    careful_windows: int  # the last few, whose excess would pass the segment's end


class _Other(NamedTuple):
    axis: Sweep
    source_stride: int
    row_stride: int
    tap_stride: int  # in the stage, if there is one
    fill_step: int


class _Gathering(NamedTuple):
    source: Pointer[Source]
    matrix: Pointer[Bits]
    fill: Pointer[Source]
    stage: Pointer[Bits]
    starts: Pointer[int]
    others: Pointer[_Other]
    other_count: int
    lanes: int  # the taps of all the other axes
    line: _Other
    segment: int
    segments: int
    units: int
    units_per_task: int
    spread: int
    runs: Pointer[_Runs]


@intrinsic(prefer_literal=True)
def _move(_: Any, source: Any, target: Any, nbytes: Any) -> Intrinsic:
    count = nbytes.literal_value
    kind = ir.VectorType(ir.IntType(64), count // 8)

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        bits = builder.load(emit_access(builder, args[0], kind, count), align=1)
        builder.store(bits, emit_access(builder, args[1], kind, count), align=1)

    return types.none(source, target, nbytes), emit


def _spreader(width: int) -> Callable[..., None]:
    @inline
    def spread(layout: _Runs, stage: Pointer, matrix: Pointer, windows: int) -> None:
        for window in range(windows):
            run = stage + window * layout.window_step
            for _ in range(layout.runs):
                if width > SHORT:
                    prefetch(matrix + PREFETCH_BYTES)
                _move(run, matrix, width)
                run += layout.pitch
                matrix += layout.length

    return spread


@inline
def _spread_three(layout: _Runs, stage: Pointer, matrix: Pointer, windows: int) -> None:
    """The commonest kernel, where a loop over the runs would cost more than their moves."""
    for window in range(windows):
        run, row = stage + window * layout.window_step, matrix + window * 3 * layout.length
        prefetch(row + PREFETCH_BYTES)
        _move(run, row, SHORT)
        _move(run + layout.pitch, row + layout.length, SHORT)
        _move(run + 2 * layout.pitch, row + 2 * layout.length, SHORT)


_spread_short, _spread_medium, _spread_long = map(_spreader, (SHORT, MEDIUM, LONG))


@routine
def _spread(
    runs: Pointer[_Runs], stage: Pointer[np.uint8], matrix: Pointer[np.uint8], windows: int
) -> int:
    layout, done = runs[0], 0
    if layout.length <= LONG and windows > layout.careful_windows:
        done = windows - layout.careful_windows
        if layout.length <= SHORT and layout.runs == 3:
            _spread_three(layout, stage, matrix, done)
        elif layout.length <= SHORT:
            _spread_short(layout, stage, matrix, done)
        elif layout.length <= MEDIUM:
            _spread_medium(layout, stage, matrix, done)
        else:
            _spread_long(layout, stage, matrix, done)
    at, end = done * layout.runs * layout.length, windows * layout.runs * layout.length
    for window in range(done, windows):
        run = stage + window * layout.window_step
        for _ in range(layout.runs):
            i = 0
            while i < layout.length and at + i + MEDIUM <= end:
                prefetch(matrix + (at + i + PREFETCH_BYTES))
                _move(run + i, matrix + (at + i), MEDIUM)
                i += MEDIUM
            while i < layout.length:
                matrix[at + i] = run[i]
                i += 1
            run += layout.pitch
            at += layout.length
    return 0


@inline
def _copy(source: Pointer, step: int, target: Pointer, pitch: int, count: int) -> None:
    if step == pitch and step == itemsize(target):
        for i in range(count):
            target[i] = source[i]
    else:
        for i in range(count):
            advance(target, i * pitch)[0] = advance(source, i * step)[0]


@routine
def _gather(settings: Pointer[_Gathering], task: int) -> int:
    job = settings[0]
    line, axis, staged = job.line, job.line.axis, job.runs[0].runs > 0
    stop = (task + 1) * job.units_per_task
    for unit in range(task * job.units_per_task, stop if stop < job.units else job.units):
        rest, first = unit // job.segments, unit % job.segments * job.segment
        windows = job.segment if first + job.segment < axis.outputs else axis.outputs - first
        corner = advance(job.matrix, first * line.row_stride)
        for a in range(job.other_count):
            other = job.others[a]
            output, rest = rest % other.axis.outputs, rest // other.axis.outputs
            job.starts[a] = output * other.axis.stride - other.axis.before
            corner = advance(corner, output * other.row_stride)

        # Either one pass over all the samples under the segment, or one over it for each tap.
        passes, count, step, pitch = axis.taps, windows, axis.stride, line.row_stride
        if staged:
            passes, count, step, pitch = 1, (windows - 1) * step + axis.taps, 1, line.tap_stride
        for lane in range(job.lanes):
            source, target = job.source, job.stage if staged else corner
            rest, fill, outside = lane, job.fill, False
            for a in range(job.other_count):
                other = job.others[a]
                tap, rest = rest % other.axis.taps, rest // other.axis.taps
                position = job.starts[a] + tap * other.axis.dilation
                sample = source_index(position, other.axis.size, other.axis.boundary)
                outside |= sample < 0
                source = advance(source, sample * other.source_stride)
                target = advance(target, tap * other.tap_stride)
                fill += tap * other.fill_step
            for tap in range(passes):
                start, done = first * axis.stride + tap * axis.dilation - axis.before, 0
                while done < count:
                    sample, move, length = stretch(
                        start + done * step, step, count - done, axis.size, axis.boundary
                    )
                    samples = advance(source, sample * line.source_stride)
                    if outside or sample < 0:
                        samples, move = fill, 0
                    entries = advance(target, tap * line.tap_stride + done * pitch)
                    _copy(samples, move * line.source_stride, entries, pitch, length)
                    done += length
        if staged:
            call(job.spread, job.runs, job.stage, corner, windows)
    return 0


def _staging(line: Strand, others: list[Strand], item: int) -> tuple[_Runs, int] | None:
    """The stage's layout and the windows in a segment, if the matrix can be written by runs."""
    axis = line.axis
    window = item * axis.taps * math.prod(s.axis.taps for s in others)
    length = axis.taps * line.tap_stride
    if line.row_stride != window or axis.dilation > 1 or not 2 * axis.taps > max(2, axis.stride):
        return None
    runs, step = window // length, axis.stride * line.tap_stride
    most = min(max(CACHED_BYTES // (runs * step), 2 * axis.taps), LARGEST_SEGMENT_BYTES // window)
    segment = even_share(axis.outputs, most)
    pitch = row_pitch((segment - 1) * step + length, 1)
    if runs * pitch > LARGEST_STAGE_BYTES:
        return None
    excess = round_up(length, SHORT if length <= SHORT else MEDIUM) - length
    return _Runs(runs, length, pitch, step, -(-excess // window)), segment


def gathering(
    geometry: Geometry,
    order: str,
    fill: np.ndarray,
    source_strides: tuple[int, ...],
    result: np.dtype,
    result_strides: tuple[int, ...],
) -> Job:
    """The job (workers, x, matrix). `fill` has x's dtype, and `result` may differ in byte order."""
    item = real_part(result).itemsize
    others = strands(geometry, order, source_strides, result_strides)
    line = others.pop(choose_line([s.axis.outputs for s in others]))
    parts = Strand(Axis(2, taps=2), item, 0, item)
    others += [parts] * (result.kind == "c")

    if result_strides[1] == result.itemsize and (staging := _staging(line, others, item)):
        layout, segment = staging
        pitches = [
            s.tap_stride
            if s.tap_stride < layout.length
            else s.tap_stride // layout.length * layout.pitch
            for s in others
        ]
    else:
        if line.axis.taps > line.axis.outputs:
            line = Strand(
                exchanged(line.axis), line.sample_stride, line.tap_stride, line.row_stride
            )
        layout, pitches = _Runs(0, 0, 0, 0, 0), [s.tap_stride for s in others]
        segment = even_share(
            line.axis.outputs, max(64, CACHED_BYTES // (abs(line.row_stride) or 1))
        )

    segments = -(-line.axis.outputs // segment)
    units = segments * math.prod(s.axis.outputs for s in others)
    seconds = geometry.outputs * geometry.taps * result.itemsize / BYTES_PER_SECOND
    share = units_per_task(units, seconds)
    record = _Gathering(
        Operand(0),
        Operand(1),
        fill,
        Scratch(layout.runs * layout.pitch + LONG),
        Scratch(8 * len(others)),
        [
            _Other(sweep_of(s.axis), s.sample_stride, s.row_stride, pitch, int(s is parts))
            for s, pitch in zip(others, pitches, strict=True)
        ][::-1],
        len(others),
        math.prod(s.axis.taps for s in others),
        _Other(sweep_of(line.axis), *line[1:], fill_step=0),
        segment,
        segments,
        units,
        share,
        _spread.compile(),
        layout,
    )
    bits = np.dtype(f"u{item}")
    source = bits if fill.dtype.isnative == result.isnative else bits.newbyteorder()
    return Job(_gather.compile(Source=source, Bits=bits), record, -(-units // share), seconds)
