"""Brings a bundle's samples into a padded buffer with channels last, and its outputs back.

Layout, padding and dilation all end here. Where an array already has the layout that a loop
needs, the loop is pointed at the array itself.
"""

from typing import NamedTuple

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.core.layer import Layer
from fastconv.cpu.copying.strided import move
from fastconv.cpu.layers.tasks import Dimension, Division, box_pitches
from fastconv.cpu.runtime import Pointer, Real, Scratch, call, inline, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import source_index
from fastconv.cpu.simd import lanes, splat, store

FAR = 1 << 30  # further than any patch reaches


class Stretch(NamedTuple):
    """A patch along one axis."""

    outputs: int
    start: int  # the position of its first sample
    first: int  # the samples from first to stop lie in the input
    stop: int
    samples: int  # that its windows read
    extent: int  # that its whole units read; the rest are zeros
    source: int  # the offsets of the first sample and of the first output
    result: int


class Unit(NamedTuple):
    height: int  # how many outputs exist, from its first on
    width: int
    top: int  # which of its samples may be read
    bottom: int
    left: int
    right: int


class Span(NamedTuple):
    stretches: Pointer[Stretch]
    total: int
    size: int
    step: int
    stride: int
    unit: int
    source_stride: int
    result_step: int
    sample_pitch: int  # where the loop finds its samples: in the buffer, or in the input
    unit_pitch: int
    output_pitch: int  # where it leaves its outputs: on the stage, or in the result


class Patches(NamedTuple):
    depth: Span
    rows: Span
    columns: Span
    total: int
    bundles: int
    boundary: int
    source_image: int
    result_image: int
    buffer_slot: int  # from one patch of a bundle to the next; 0 if the input is used in place
    stage_slot: int
    move: int
    sources: Pointer[int]  # for each unit of the bundle, from `list_units`
    targets: Pointer[int]
    units: Pointer[Unit]  # left out for units of one output


@inline
def _bundle(patches: Patches, number: int) -> tuple[int, int]:
    first = patches.total * number // patches.bundles
    return first, patches.total * (number + 1) // patches.bundles - first


@inline
def _locate(patches: Patches, index: int) -> tuple[int, Stretch, Stretch, Stretch]:
    depth, rows, columns = patches.depth, patches.rows, patches.columns
    line = index // columns.total
    plane = line // rows.total
    image = plane // depth.total
    z, y = depth.stretches[plane - image * depth.total], rows.stretches[line - plane * rows.total]
    return image, z, y, columns.stretches[index - line * columns.total]


@routine
def list_units(settings: Pointer[Patches], bundle: int) -> int:
    """Fill in where each unit of the bundle reads and writes, and return their number."""
    p, count = settings[0], 0
    depth, rows, columns = p.depth, p.rows, p.columns
    first, slots = _bundle(p, bundle)
    for slot in range(slots):
        image, z, y, x = _locate(p, first + slot)
        source, target = slot * p.buffer_slot, slot * p.stage_slot
        up, down, begin, end = 0, FAR, 0, FAR
        if not p.buffer_slot:
            up, down, begin, end = y.first, y.stop, x.first, x.stop
            source = image * p.source_image + z.source + y.source + x.source
        if not p.stage_slot:
            target = image * p.result_image + z.result + y.result + x.result
        for d in range(z.outputs):
            top, line = 0, source + d * depth.unit_pitch
            while top < y.outputs:
                left, at = 0, line
                to = target + d * depth.output_pitch + top * rows.output_pitch
                while left < x.outputs:
                    p.sources[count], p.targets[count] = at, to + left * columns.output_pitch
                    if rows.unit * columns.unit > 1:
                        i, j = top * rows.stride, left * columns.stride
                        height, width = y.outputs - top, x.outputs - left
                        p.units[count] = Unit(height, width, up - i, down - i, begin - j, end - j)
                    count, left, at = count + 1, left + columns.unit, at + columns.unit_pitch
                top, line = top + rows.unit, line + rows.unit_pitch
    return count


@inline
def _index(span: Span, stretch: Stretch, sample: int, boundary: int) -> int:
    if sample >= stretch.samples:
        return -1
    return source_index(stretch.start + sample * span.step, span.size, boundary)


@routine
def read_bundle(
    settings: Pointer[Patches],
    bundle: int,
    source: Pointer[Real],
    channels: int,
    channel_stride: int,
    buffer: Pointer[Real],
    again: int,
) -> int:
    """With `again`, the buffer already holds this bundle's zeros, from other channels."""
    p = settings[0]
    depth, rows, columns, boundary = p.depth, p.rows, p.columns, p.boundary
    row_step, step = rows.step * rows.source_stride, columns.step * columns.source_stride
    pitch, zeros = columns.sample_pitch, splat(buffer, 0)
    first, slots = _bundle(p, bundle)
    for slot in range(slots):
        image, z, y, x = _locate(p, first + slot)
        samples = source + image * p.source_image
        for d in range(z.extent):
            plane = buffer + (slot * p.buffer_slot + d * depth.sample_pitch)
            at_depth = _index(depth, z, d, boundary)
            for i in range(0 if again and boundary == FILL else y.extent):
                at_row, j = _index(rows, y, i, boundary), 0
                outside = at_depth < 0 or at_row < 0
                line = samples + (at_depth * depth.source_stride + at_row * rows.source_stride)
                gap = x.first if not outside and i >= y.first and i < y.stop else -1
                while j < x.extent:
                    pixel = plane + (i * rows.sample_pitch + j * pitch)
                    at_column = -1 if outside else _index(columns, x, j, boundary)
                    if j == gap and j < x.stop:
                        j = x.stop - 1
                    elif at_column < 0:  # may overrun, into a pixel that is written later
                        for c in range(0, pitch, lanes(buffer)):
                            store(pixel + c, zeros)
                    else:
                        sample = line + at_column * columns.source_stride
                        call(p.move, 1, 1, channels, sample, 0, 0, channel_stride, pixel, 0, 0, 1)
                    j += 1
            if at_depth >= 0 and y.first < y.stop and x.first < x.stop:
                corner = samples + (at_depth * depth.source_stride + y.source + x.source)
                call(
                    p.move,
                    y.stop - y.first,
                    x.stop - x.first,
                    channels,
                    corner + (y.first * row_step + x.first * step),
                    row_step,
                    step,
                    channel_stride,
                    plane + (y.first * rows.sample_pitch + x.first * pitch),
                    rows.sample_pitch,
                    pitch,
                    1,
                )
    return 0


@routine
def write_bundle(
    settings: Pointer[Patches],
    bundle: int,
    stage: Pointer[Real],
    result: Pointer[Real],
    channels: int,
    channel_stride: int,
) -> int:
    p = settings[0]
    first, slots = _bundle(p, bundle)
    for slot in range(slots):
        image, z, y, x = _locate(p, first + slot)
        corner = result + (image * p.result_image + z.result + y.result + x.result)
        for d in range(z.outputs):
            call(
                p.move,
                y.outputs,
                x.outputs,
                channels,
                stage + (slot * p.stage_slot + d * p.depth.output_pitch),
                p.rows.output_pitch,
                p.columns.output_pitch,
                1,
                corner + d * p.depth.result_step,
                p.rows.result_step,
                p.columns.result_step,
                channel_stride,
            )
    return 0


def _stretches(d: Dimension, parts: int) -> np.ndarray:
    axis, phase = d.axis, np.arange(d.phases)[:, None]
    ends = np.minimum(
        d.units * np.arange(parts + 1) // parts * d.unit, -((phase - axis.outputs) // d.spacing)
    )
    outputs = np.diff(ends)
    output, outputs = (phase + ends[:, :-1] * d.spacing)[outputs > 0], outputs[outputs > 0]
    start, samples = axis.position(output), d.samples(outputs)
    first = np.minimum(np.maximum(-(start // d.step), 0), samples)
    stop = np.minimum(np.maximum(-((start - axis.size) // d.step), first), samples)
    extent = d.samples(-(-outputs // d.unit) * d.unit)
    source, result = start * d.source_stride, output * d.result_stride
    return np.stack([outputs, start, first, stop, samples, extent, source, result], axis=1)


class Access(NamedTuple):
    """All that a task needs to reach its samples and outputs."""

    patches: Pointer[Patches]
    list_units: int
    read: int
    write: int
    source_channel: int
    result_channel: int
    buffer: Pointer[Real]
    stage: Pointer[Real]


def make_access(
    layer: Layer,
    division: Division,
    pitch: int,
    stage_pitch: int,
    buffers: int = 1,
    whole: int | None = None,
) -> tuple[Access, Patches]:
    """The pitches are those of a pixel in the buffer and on the stage; 0 uses the array itself.

    Along the axis `whole`, a patch is listed as a single unit.
    """
    buffer_slot, *sample_pitches = box_pitches(division.extents, pitch)
    stage_slot, *output_pitches = box_pitches(division.outputs, stage_pitch)
    spans = []
    for a, d in enumerate(division.dimensions):
        stretches, result_step = _stretches(d, division.parts[a]), d.spacing * d.result_stride
        sample_pitch = sample_pitches[a] or d.step * d.source_stride
        pitches = sample_pitch, sample_pitch * d.stride * d.unit, output_pitches[a] or result_step
        shape = (
            len(stretches),
            d.axis.size,
            d.step,
            d.stride,
            d.units * d.unit + 1 if a == whole else d.unit,
        )
        spans.append(Span(stretches, *shape, d.source_stride, result_step, *pitches))
    depth, rows, columns = spans
    count = layer.batch * depth.total * rows.total * columns.total
    patches = Patches(
        depth,
        rows,
        columns,
        count,
        min(count, division.bundles),
        layer.geometry[0].boundary,
        layer.source_strides[0],
        layer.result_strides[0],
        buffer_slot,
        stage_slot,
        move.compile(Real=layer.dtype),
        *(Scratch(8 * words * division.units) for words in (1, 1, len(Unit._fields))),
    )
    slot_bytes = division.slots * layer.dtype.itemsize
    access = Access(
        patches,
        list_units.compile(),
        read_bundle.compile(Real=layer.dtype),
        write_bundle.compile(Real=layer.dtype),
        layer.source_strides[1],
        layer.result_strides[1],
        Scratch(buffers * (buffer_slot * slot_bytes + VECTORS.bytes)),
        Scratch(stage_slot * slot_bytes),
    )
    return access, patches


def tap_offsets(patches: Patches, division: Division) -> np.ndarray:
    """From a window's first sample to each of them, in the kernel's three dimensions."""
    z, y, x = (
        np.arange(d.axis.taps) * span.sample_pitch
        for d, span in zip(division.dimensions, patches[:3], strict=True)
    )
    return z[:, None, None] + y[:, None] + x
