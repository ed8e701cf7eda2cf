"""Copies a box of cells between an array and flat planes, in either direction.

Along each axis the planes hold one or more *streams*: evenly spaced elements of the array, with its
boundary. A stream is a few runs, and each choice of a run on every axis is a box for `move`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.cpu.copying.strided import move
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.direct.flattened.interleave import WEAVERS
from fastconv.cpu.runtime import Pointer, Real, Scratch, call, routine
from fastconv.cpu.runtime.indices import clamp, source_index
from fastconv.cpu.simd import lanes_of

MOVED_AXES = 3


class Streams(NamedTuple):
    """Element j of stream s is number starts[s] + j·step along this axis of the array."""

    starts: list[int]
    step: int
    size: int
    stride: int
    halo: int = 0  # the elements beyond one for each cell
    boundary: int = FILL


class Range(NamedTuple):
    first: int
    cells: int


class Run(NamedTuple):
    source: int
    target: int
    length: int  # 0 ends a list


class Track(NamedTuple):
    axis: int  # among the ranges
    scale: int  # the elements of a cell
    starts: Pointer[int]
    streams: int
    step: int
    size: int
    stride: int
    halo: int
    boundary: int
    pitch: int  # in the planes
    stream_pitch: int
    source_step: int
    target_step: int
    runs: Pointer[Run]


class Transfer(NamedTuple):
    tracks: Pointer[Track]  # from the outermost loop inwards
    depth: int
    reading: int
    list_runs: int
    copy: int
    move: int


@routine
def list_runs(transfer: Pointer[Transfer], ranges: Pointer[Range], axes: int) -> int:
    """Prepare to copy these cells. Only the first `axes` have changed since the last time."""
    for level in range(transfer[0].depth):
        t, count = transfer[0].tracks[level], 0
        if t.axis >= axes:
            continue
        extent = ranges[t.axis].cells * t.scale + t.halo
        for stream in range(t.streams):
            start = t.starts[stream] + ranges[t.axis].first * t.scale * t.step
            first = clamp(-(start // t.step), 0, extent)
            stop = clamp(-((start - t.size) // t.step), first, extent)
            j, end = (first, stop) if t.boundary == FILL else (0, extent)
            while j < end:
                length = stop - first if j == first and first < stop else 1
                outer = source_index(start + j * t.step, t.size, t.boundary) * t.stride
                inner = stream * t.stream_pitch + j * t.pitch
                source, target = (outer, inner) if transfer[0].reading else (inner, outer)
                t.runs[count] = Run(source, target, length)
                count, j = count + 1, j + length
        t.runs[count] = Run(0, 0, 0)
    return 0


@routine
def copy(
    transfer: Pointer[Transfer],
    level: int,
    source: Pointer[Real],
    target: Pointer[Real],
    lines: int,
    pixels: int,
) -> int:
    """Copy the listed runs, from track `level` inwards. The last three are `move`'s axes."""
    tracks, left = transfer[0].tracks, transfer[0].depth - level
    t, again = tracks[level], transfer[0].copy
    run = t.runs
    while run[0].length:
        here, there, length = source + run[0].source, target + run[0].target, run[0].length
        if left > MOVED_AXES:
            for _ in range(length):
                call(again, transfer, level + 1, here, there, 0, 0)
                here, there = here + t.source_step, there + t.target_step
        elif left > 1:
            call(again, transfer, level + 1, here, there, pixels, length)
        else:
            line, pixel = tracks[level - 2], tracks[level - 1]
            # fmt: off
            call(transfer[0].move, lines, pixels, length,
                 here, line.source_step, pixel.source_step, t.source_step,
                 there, line.target_step, pixel.target_step, t.target_step)
            # fmt: on
        run += 1
    return 0


class Boxes:
    """How to copy boxes of up to these cells. The first axis is the channels."""

    def __init__(
        self,
        axes: list[Streams],
        cells: list[int],
        pitches: list[int],
        dtype: np.dtype,
        reading: bool,
    ) -> None:
        self._pitches, self._dtype, self._reading, last = pitches, dtype, reading, axes[-1]
        woven = not reading and last.stride == 1 and last.step in WEAVERS
        self._scale = last.step if woven and cells[-1] >= lanes_of(dtype) else 1
        if self._scale > 1:  # the streams of the last axis go as one
            axes = [*axes[:-1], last._replace(starts=[0], step=1)]
            cells = [*cells[:-1], cells[-1] * self._scale]
        self._axes, self._steps = axes, [axis.step * axis.stride for axis in axes]
        self._lengths = [n + axis.halo for n, axis in zip(cells, axes, strict=True)]
        self._order, self._row = self._loops()

    def _loops(self) -> tuple[list[int], int]:
        """The order of the axes, and how many elements then move in one row of vectors, or 1."""
        lengths, steps, pitches, width = (
            self._lengths,
            self._steps,
            self._pitches,
            lanes_of(self._dtype),
        )
        order = sorted(range(len(steps)), key=lambda a: (lengths[a] > 1, -abs(steps[a])))
        inner = max((a for a in range(1, len(steps)) if lengths[a] > 1), default=1)
        *outer, middle = (a for a in order if a != inner)
        joined = steps[middle] == pitches[middle] == lengths[inner]
        row = lengths[inner] * (lengths[middle] if joined else 1)
        if steps[inner] == pitches[inner] == 1 and row >= width:
            return [*outer, middle, inner], row
        if lengths[inner] < width:
            longest = max(range(1, len(steps)), key=lengths.__getitem__)
            return [*(a for a in order if a not in (0, longest)), longest, 0], 1
        if steps[0] == 1 and lengths[0] >= width:
            row = width
        elif not (self._reading and steps[inner] == 2):
            row = 1
        return [*outer, inner, middle], row if pitches[inner] == 1 else 1

    def seconds(self) -> float:
        """For one box of each stream."""
        streams, elements = math.prod(len(a.starts) for a in self._axes), math.prod(self._lengths)
        calls = math.prod(self._lengths[a] for a in self._order[:-MOVED_AXES])
        moving = costs.move_seconds(elements, self._row > 1, 1, self._dtype)
        if self._row > 1:
            rows = elements / self._row * costs.ROW_SECONDS
        else:
            rows = elements / max(self._lengths[a] for a in self._order[-2:]) * costs.LINE_SECONDS
            rows += elements / self._lengths[self._order[-2]] * costs.ROW_SECONDS
        return streams * (moving + rows + calls * costs.BOX_SECONDS)

    def transfer(self, stream_pitches: list[int]) -> Transfer:
        tracks = []
        for a in self._order:
            axis, scale = self._axes[a], self._scale if a == len(self._axes) - 1 else 1
            steps = self._steps[a], (stream_pitches if scale > 1 else self._pitches)[a]
            source_step, target_step = steps if self._reading else steps[::-1]
            runs = len(axis.starts) * (1 if axis.boundary == FILL else self._lengths[a]) + 1
            track = Track(
                a,
                scale,
                np.array(axis.starts, np.int64),
                len(axis.starts),
                *axis[1:],
                self._pitches[a],
                stream_pitches[a],
                source_step,
                target_step,
                Scratch(8 * len(Run._fields) * runs),
            )
            tracks.append(track)
        loops = copy, WEAVERS.get(self._scale, move)
        copiers = (loop.compile(Real=self._dtype) for loop in loops)
        return Transfer(tracks, len(tracks), self._reading, list_runs.compile(), *copiers)
