"""im2col: matrix[i, t] = the sample under tap t of window i. It only moves bits.

Writes set the pace, so the matrix is written once, from front to back, by whole vectors. A box is
some windows along one axis, the line. The samples under it are first copied to a buffer in L1,
which settles boundaries, layout and byte order, and lays them so that each window is a few
contiguous runs: a dilated line is split into its phases. Each run is then one vector move, whose
excess the next one overwrites. Where windows have no runs, or follow each other in the buffer as
they do in the matrix, the copy goes straight into the matrix.

Where no two entries stand for one sample, that copy in the other direction is col2im.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.core.axis_pattern import stretch
from fastconv.core.boundary import source_index
from fastconv.core.dtypes import real_part
from fastconv.core.geometry import Axis, Geometry
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Source
from fastconv.cpu.matrices.axes import MatrixAxis, choose_line, matrix_axes, matrix_strides
from fastconv.cpu.matrices.nest import PREFETCH_BYTES, Nest, boxes_of, make_nest, nest_job
from fastconv.cpu.runtime import (
    UNUSED,
    Operand,
    Pointer,
    Scratch,
    ShapeOf,
    advance,
    inline,
    itemsize,
    routine,
    view,
)
from fastconv.cpu.runtime.aligned import round_up, row_pitch
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.runtime.pointer import settled
from fastconv.cpu.simd import prefetch
from fastconv.cpu.simd.moves import copy_bytes, move_vector

Bits = Annotated[Any, "Bits"]

SHORT, MEDIUM, LONG = 16, 32, 64  # bytes a move; the shorter, the fewer cache lines it splits
LIBRARY_BYTES = 1024  # from here on, the C library's copy repays its call
LONG_RUN = 16  # taps, from which copying back window by window beats tap by tap
CACHED_BYTES = 24 << 10  # what a box may use of L1
LARGEST_BUFFER_BYTES = 1 << 20
LARGEST_BOX_BYTES, LONGEST_BOX = 1 << 20, 2048


class _WindowRuns(NamedTuple):
    """How the windows lie in the buffer, in bytes."""

    runs: int = 0  # in a window; none if there is no buffer
    length: int = 0
    pitch: int = 0
    starts: Pointer[int] = UNUSED  # of each window's first run
    careful_windows: int = 0  # the last few, whose excess would pass the box's end


class _LinePhases(NamedTuple):
    """Window i lies in phase i % number. Without phases, the samples are copied tap by tap."""

    number: int = 0
    jump: int = 0  # the samples between two windows of a phase
    pitch: int = 0


class _Gathering(NamedTuple):
    nest: Nest  # its last axis is the line
    source: Pointer[Source]
    matrix: Pointer[Bits]
    fill: Pointer[Source]
    parts: int  # of a sample; if two, they are the axis before the line
    buffer: Pointer[Bits]
    starts: Pointer[int]  # of the box's windows along the other axes
    lines: int  # under a window
    phases: _LinePhases
    runs: Pointer[_WindowRuns]
    backwards: int


def _spreader(width: int) -> Callable[..., None]:
    @inline
    def spread(layout: _WindowRuns, buffer: Pointer, matrix: Pointer, windows: int) -> None:
        for window in range(windows):
            run = buffer + layout.starts[window]
            for _ in range(layout.runs):
                if width > SHORT:
                    prefetch(matrix + PREFETCH_BYTES)
                move_vector(run, matrix, width)
                run += layout.pitch
                matrix += layout.length

    return spread


@inline
def _spread_three(layout: _WindowRuns, buffer: Pointer, matrix: Pointer, windows: int) -> None:
    """The commonest kernel, where a loop over the runs would cost more than their moves."""
    for window in range(windows):
        run, row = buffer + layout.starts[window], matrix + window * 3 * layout.length
        prefetch(row + PREFETCH_BYTES)
        move_vector(run, row, SHORT)
        move_vector(run + layout.pitch, row + layout.length, SHORT)
        move_vector(run + 2 * layout.pitch, row + 2 * layout.length, SHORT)


_spread_short, _spread_medium, _spread_long = map(_spreader, (SHORT, MEDIUM, LONG))


@routine
def _spread(
    runs: Pointer[_WindowRuns], buffer: Pointer[np.uint8], matrix: Pointer[np.uint8], windows: int
) -> int:
    layout, done = runs[0], 0
    if layout.length <= LONG and windows > layout.careful_windows:
        done = windows - layout.careful_windows
        if layout.length <= SHORT and layout.runs == 3:
            _spread_three(layout, buffer, matrix, done)
        elif layout.length <= SHORT:
            _spread_short(layout, buffer, matrix, done)
        elif layout.length <= MEDIUM:
            _spread_medium(layout, buffer, matrix, done)
        else:
            _spread_long(layout, buffer, matrix, done)
    at, end = done * layout.runs * layout.length, windows * layout.runs * layout.length
    for window in range(done, windows):
        run = buffer + layout.starts[window]
        for _ in range(layout.runs):
            i = 0
            if layout.length >= LIBRARY_BYTES:
                copy_bytes(run, matrix + at, layout.length)
                i = layout.length
            while i < layout.length and at + i + MEDIUM <= end:
                prefetch(matrix + (at + i + PREFETCH_BYTES))
                move_vector(run + i, matrix + (at + i), MEDIUM)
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
def _find_line(job: _Gathering, line: int, target: Pointer) -> tuple[Any, Any, Any, bool]:
    """For one tap of each other axis: its line, target and fill value, and whether it is that."""
    source, fill, outside = job.source, job.fill + (line & (job.parts - 1)), False
    for a in range(job.nest.depth - 2, -1, -1):
        axis, sample_stride, _, tap_stride = job.nest.axes[a]
        tap, line = line % axis.taps, line // axis.taps
        sample = source_index(job.starts[a] + tap * axis.dilation, axis.size, axis.boundary)
        outside |= sample < 0
        source, target = advance(source, sample * sample_stride), advance(target, tap * tap_stride)
    return source, target, fill, outside


@routine
def _gather(settings: Pointer[_Gathering], task: int) -> int:
    job = settings[0]
    nest, phases, is_buffered = job.nest, job.phases, job.runs[0].runs > 0
    line, cut = nest.axes[nest.depth - 1], nest.cuts[nest.depth - 1]
    axis, (first_box, stop_box) = line.axis, boxes_of(nest, task)
    for box in range(first_box, stop_box):
        rest, first = box // cut.boxes, box % cut.boxes * cut.box
        windows = clamp(axis.outputs - first, 0, cut.box)
        corner = advance(job.matrix, first * line.row_stride)
        for a in range(nest.depth - 2, -1, -1):
            other = nest.axes[a]
            output, rest = rest % other.axis.outputs, rest // other.axis.outputs
            job.starts[a] = output * other.axis.stride - other.axis.before
            corner = advance(corner, output * other.row_stride)

        # Either a pass for each tap, or one for each phase of the samples under the box.
        passes, shift, pass_pitch = axis.taps, axis.dilation, line.tap_stride
        count, step, pitch = windows, axis.stride, line.row_stride
        if phases.number:
            passes, shift, pass_pitch = phases.number, axis.stride, phases.pitch
            count = (windows - 1) // phases.number * phases.jump + axis.taps
            step, pitch = axis.dilation, line.tap_stride
        for i in range(job.lines):
            source, target, fill, outside = _find_line(
                job, i, job.buffer if is_buffered else corner
            )
            for number in range(passes):
                start, done = first * axis.stride + number * shift - axis.before, 0
                while done < count:
                    sample, move, length = stretch(
                        start + done * step, step, count - done, axis.size, axis.boundary
                    )
                    samples = advance(source, sample * line.sample_stride)
                    if outside or sample < 0:
                        samples, move = fill, 0
                    entries = advance(target, number * pass_pitch + done * pitch)
                    if not job.backwards:
                        _copy(samples, move * line.sample_stride, entries, pitch, length)
                    elif not (outside or sample < 0):
                        _copy(entries, pitch, samples, move * line.sample_stride, length)
                    done += length
        if is_buffered:
            _spread(job.runs, view(job.buffer, np.uint8), view(corner, np.uint8), windows)
    return 0


def _by_runs(line: MatrixAxis, window: int) -> tuple[_WindowRuns, _LinePhases, int] | None:
    """With the longest box, if the matrix can be written by runs. A window has so many bytes."""
    axis = line.axis
    common = math.gcd(axis.stride, axis.dilation)
    phases, jump = axis.dilation // common, axis.stride // common
    length, step = axis.taps * line.tap_stride, jump * line.tap_stride
    if line.row_stride != window or not 2 * axis.taps > max(2, jump, 4 * (phases > 1)):
        return None
    runs = window // length
    most = max(CACHED_BYTES // (runs * step), 2 * axis.taps * phases)
    if step == length == window and phases == 1:
        return _WindowRuns(), _LinePhases(phases, jump, 0), CACHED_BYTES // window
    box = max(1, min(axis.outputs, most, LARGEST_BOX_BYTES // window, LONGEST_BOX))
    phase_pitch = (box - 1) // phases * step + length
    pitch = row_pitch(phases * phase_pitch, 1)
    if runs * pitch > LARGEST_BUFFER_BYTES or 2 * phases > max(2, box):
        return None
    excess = round_up(length, SHORT if length <= SHORT else MEDIUM) - length
    turns, phase = np.divmod(np.arange(box, dtype=np.int64), phases)
    layout = _WindowRuns(
        runs=runs,
        length=length,
        pitch=pitch,
        starts=phase * phase_pitch + turns * step,
        careful_windows=-(-excess // window),
    )
    return layout, _LinePhases(phases, jump, phase_pitch), box


def gathering(
    geometry: Geometry,
    order: str,
    fill: np.ndarray,
    source_packed: int,
    result: np.dtype,
    result_packed: int,
    backwards: bool = False,
) -> Job:
    """The job (workers, x, matrix), for a class of shapes and arrays with these `packed_axes`.

    `fill` has x's dtype, and `result` may differ from it in byte order. `backwards` writes the
    samples and reads the matrix.
    """
    swaps = fill.dtype.isnative != result.isnative
    item = (real_part(result) if swaps or result.itemsize > 8 else result).itemsize
    strides, parts = (
        matrix_strides(geometry, result_packed, result.itemsize),
        result.itemsize // item,
    )
    others = matrix_axes(geometry, order, source_packed, result.itemsize, strides)
    line = others.pop(choose_line(others, [a.axis.outputs for a in others]))
    others += [MatrixAxis(Axis(2, taps=2), item, 0, item)] * (parts - 1)

    by_runs = _by_runs(line, geometry.taps * result.itemsize) if result_packed == 2 else None
    if backwards and by_runs and by_runs[0].runs:  # the buffer works only one way
        by_runs = None
    is_long = line.axis.taps > line.axis.outputs or (backwards and line.axis.taps >= LONG_RUN)
    exchanges = not by_runs and is_long
    pitch = line.tap_stride if exchanges else line.row_stride
    runs, phases, box = by_runs or (
        _WindowRuns(),
        _LinePhases(),
        max(64, CACHED_BYTES // (pitch or 1)),
    )
    for number, other in enumerate(others):
        if runs.runs and other.tap_stride >= runs.length:
            others[number] = other._replace(tap_stride=other.tap_stride // runs.length * runs.pitch)

    seconds = geometry.outputs * geometry.taps * result.itemsize * tuning.MATRIX_BYTE_SECONDS
    nest = make_nest(
        [*others, line],
        [*[1] * len(others), box],
        seconds,
        shape=ShapeOf(0),
        ndim=len(geometry),
        matrix_shape=ShapeOf(1),
        column_stride=0 if result_packed else strides[1],
        exchanged=[*[False] * len(others), exchanges],
    )
    record = _Gathering(
        nest=nest,
        source=Operand(0),
        matrix=Operand(1),
        fill=fill,
        parts=parts,
        buffer=Scratch(np.uint8, runs.runs * runs.pitch + LONG),
        starts=Scratch(int, len(others)),
        lines=math.prod(other.axis.taps for other in others),
        phases=phases,
        runs=runs,
        backwards=backwards,
    )
    bits = np.dtype(f"u{item}")
    source = bits.newbyteorder() if swaps else bits
    return nest_job(_gather.compile(Source=source, Bits=bits), record, seconds)
