"""im2col: matrix[i, t] = the sample under tap t of window i. It only moves bits.

Writes set the pace, so the matrix is written once, from front to back, by whole vectors. The
samples under a segment of one line of windows are first staged in L1, which settles boundaries,
layout and byte order, and lays them so that each window is a few contiguous runs: a dilated line
is split into its phases. Each run is then one vector move, whose excess the next one overwrites.
Where windows have no runs, the staging loop writes straight into the matrix.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.core.axis_pattern import Sweep, exchanged, stretch, sweep_of
from fastconv.core.boundary import source_index
from fastconv.core.dtypes import real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.cpu.copying.rectangles import Source
from fastconv.cpu.matrices.axes import (
    PREFETCH_BYTES,
    Strand,
    choose_line,
    even_share,
    strands,
    units_per_task,
)
from fastconv.cpu.runtime import Operand, Pointer, Scratch, advance, call, inline, itemsize, routine
from fastconv.cpu.runtime.aligned import round_up, row_pitch
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.runtime.numba_internals import raw_memcpy
from fastconv.cpu.runtime.pointer import Intrinsic, emit_access, settled
from fastconv.cpu.simd import prefetch

Bits = Annotated[Any, "Bits"]

SHORT, MEDIUM, LONG = 16, 32, 64  # bytes a move; the shorter, the fewer cache lines it splits
LIBRARY_BYTES = 1024  # from here on, the C library's copy repays its call
CACHED_BYTES = 24 << 10  # what a segment may use of L1
LARGEST_STAGE_BYTES = 1 << 20
LARGEST_SEGMENT_BYTES, LONGEST_SEGMENT = 1 << 20, 2048
BYTES_PER_SECOND = 1.5e10


class _Runs(NamedTuple):
    """How the windows lie in the stage, in bytes."""

    runs: int  # in a window
    length: int
    pitch: int
    starts: Pointer[int]  # of each window's first run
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
    phases: int  # of the stage, if there is one. Window i lies in phase i % phases
    jump: int  # the samples between two windows of a phase
    phase_pitch: int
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


@intrinsic
def _copy_bytes(_: Any, source: Any, target: Any, nbytes: Any) -> Intrinsic:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        source, target = (emit_access(builder, end, ir.IntType(8), args[2]) for end in args[:2])
        raw_memcpy(builder, target, source, args[2], 1)

    return types.none(source, target, types.int64), emit


def _spreader(width: int) -> Callable[..., None]:
    @inline
    def spread(layout: _Runs, stage: Pointer, matrix: Pointer, windows: int) -> None:
        for window in range(windows):
            run = stage + layout.starts[window]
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
        run, row = stage + layout.starts[window], matrix + window * 3 * layout.length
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
        run = stage + layout.starts[window]
        for _ in range(layout.runs):
            i = 0
            if layout.length >= LIBRARY_BYTES:
                _copy_bytes(run, matrix + at, layout.length)
                i = layout.length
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
        return
    for _ in range(count >> 2):
        target[0], advance(target, pitch)[0] = source[0], advance(source, step)[0]
        source, target = settled(advance(source, 2 * step)), settled(advance(target, 2 * pitch))
        target[0], advance(target, pitch)[0] = source[0], advance(source, step)[0]
        source, target = settled(advance(source, 2 * step)), settled(advance(target, 2 * pitch))
    for i in range(count & 3):
        advance(target, i * pitch)[0] = advance(source, i * step)[0]


@inline
def _find_lane(job: _Gathering, lane: int, target: Pointer) -> tuple[Any, Any, Any, bool]:
    """For one tap of each other axis: its line, target and fill value, and whether it is that."""
    source, fill, outside = job.source, job.fill, False
    for a in range(job.other_count):
        other = job.others[a]
        tap, lane = lane % other.axis.taps, lane // other.axis.taps
        position = job.starts[a] + tap * other.axis.dilation
        sample = source_index(position, other.axis.size, other.axis.boundary)
        outside |= sample < 0
        source = advance(source, sample * other.source_stride)
        target = advance(target, tap * other.tap_stride)
        fill += tap * other.fill_step
    return source, target, fill, outside


@routine
def _gather(settings: Pointer[_Gathering], task: int) -> int:
    job = settings[0]
    line, axis, staged = job.line, job.line.axis, job.phases > 0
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

        # Either a pass for each phase of the samples under the segment, or one for each tap.
        passes, shift, pass_pitch = axis.taps, axis.dilation, line.tap_stride
        count, step, pitch = windows, axis.stride, line.row_stride
        if staged:
            passes, shift, pass_pitch = job.phases, axis.stride, job.phase_pitch
            count = (windows - 1) // job.phases * job.jump + axis.taps
            step, pitch = axis.dilation, line.tap_stride
        for lane in range(job.lanes):
            source, target, fill, outside = _find_lane(job, lane, job.stage if staged else corner)
            for number in range(passes):
                start, done = first * axis.stride + number * shift - axis.before, 0
                while done < count:
                    sample, move, length = stretch(
                        start + done * step, step, count - done, axis.size, axis.boundary
                    )
                    samples = advance(source, sample * line.source_stride)
                    if outside or sample < 0:
                        samples, move = fill, 0
                    entries = advance(target, number * pass_pitch + done * pitch)
                    _copy(samples, move * line.source_stride, entries, pitch, length)
                    done += length
        if staged:
            call(job.spread, job.runs, job.stage, corner, windows)
    return 0


class _Stage(NamedTuple):
    runs: _Runs
    phases: int
    jump: int
    phase_pitch: int
    segment: int


def _staging(line: Strand, others: list[Strand], item: int) -> _Stage | None:
    """If the matrix can be written by runs."""
    axis = line.axis
    window = item * axis.taps * math.prod(s.axis.taps for s in others)
    common = math.gcd(axis.stride, axis.dilation)
    phases, jump = axis.dilation // common, axis.stride // common
    length, step = axis.taps * line.tap_stride, jump * line.tap_stride
    if line.row_stride != window or not 2 * axis.taps > max(2, jump, 4 * (phases > 1)):
        return None
    runs = window // length
    most = max(CACHED_BYTES // (runs * step), 2 * axis.taps * phases)
    segment = even_share(axis.outputs, min(most, LARGEST_SEGMENT_BYTES // window, LONGEST_SEGMENT))
    phase_pitch = (segment - 1) // phases * step + length
    pitch = row_pitch(phases * phase_pitch, 1)
    if runs * pitch > LARGEST_STAGE_BYTES or 2 * phases > max(2, segment):
        return None
    excess = round_up(length, SHORT if length <= SHORT else MEDIUM) - length
    turns, phase = np.divmod(np.arange(segment, dtype=np.int64), phases)
    layout = _Runs(runs, length, pitch, phase * phase_pitch + turns * step, -(-excess // window))
    return _Stage(layout, phases, jump, phase_pitch, segment)


def gathering(
    geometry: Geometry,
    order: str,
    fill: np.ndarray,
    source_strides: tuple[int, ...],
    result: np.dtype,
    result_strides: tuple[int, ...],
) -> Job:
    """The job (workers, x, matrix). `fill` has x's dtype, and `result` may differ in byte order."""
    swaps = fill.dtype.isnative != result.isnative
    item = (real_part(result) if swaps or result.itemsize > 8 else result).itemsize
    others = strands(geometry, order, source_strides, result_strides)
    line = others.pop(choose_line(others, [s.axis.outputs for s in others]))
    parts = Strand(Axis(2, taps=2), item, 0, item)
    others += [parts] * (item < result.itemsize)

    pitches = [s.tap_stride for s in others]
    if result_strides[1] == result.itemsize and (stage := _staging(line, others, item)):
        length, pitch = stage.runs.length, stage.runs.pitch
        pitches = [step if step < length else step // length * pitch for step in pitches]
    else:
        if line.axis.taps > line.axis.outputs:
            line = Strand(
                exchanged(line.axis), line.sample_stride, line.tap_stride, line.row_stride
            )
        most = max(64, CACHED_BYTES // (abs(line.row_stride) or 1))
        stage = _Stage(_Runs(0, 0, 0, [], 0), 0, 0, 0, even_share(line.axis.outputs, most))

    segments = -(-line.axis.outputs // stage.segment)
    units = segments * math.prod(s.axis.outputs for s in others)
    seconds = geometry.outputs * geometry.taps * result.itemsize / BYTES_PER_SECOND
    share = units_per_task(units, seconds)
    record = _Gathering(
        Operand(0),
        Operand(1),
        fill,
        Scratch(stage.runs.runs * stage.runs.pitch + LONG),
        Scratch(8 * len(others)),
        [
            _Other(sweep_of(s.axis), s.sample_stride, s.row_stride, pitch, int(s is parts))
            for s, pitch in zip(others, pitches, strict=True)
        ][::-1],
        len(others),
        math.prod(s.axis.taps for s in others),
        _Other(sweep_of(line.axis), *line[1:], fill_step=0),
        stage.phases,
        stage.jump,
        stage.phase_pitch,
        stage.segment,
        segments,
        units,
        share,
        _spread.compile(),
        stage.runs,
    )
    bits = np.dtype(f"u{item}")
    source = bits.newbyteorder() if swaps else bits
    return Job(_gather.compile(Source=source, Bits=bits), record, -(-units // share), seconds)
