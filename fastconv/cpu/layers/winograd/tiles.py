"""Winograd's task, which takes the tiles of its boxes from samples to outputs.

It transforms the samples to V[point][tile][channel]. Then, for one range of output channels at a
time, the dense product gives M[point] = V[point]·U[point], and M is transformed to outputs while it
is still in the cache. Taps along a third axis count as further channels.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu import tuning
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.boxes import (
    CHANNELS,
    COLUMNS,
    DEPTH,
    ROWS,
    BufferPlan,
    LayerBoxes,
    WindowEntry,
    copy_boxes,
    describe_boxes,
    layer_job,
    list_tiles,
    own_share,
    stage_for,
)
from fastconv.cpu.layers.channels import ChannelRange, channel_ranges, is_staged, pixel_pitch
from fastconv.cpu.layers.im2col import FEWEST_ROWS
from fastconv.cpu.layers.packing import pack_range
from fastconv.cpu.layers.tasks import WORKSPACE_BYTES, Division, count_tiles, divide
from fastconv.cpu.layers.winograd.blockwise import (
    BlockwiseProducts,
    describe_blockwise,
    multiply_blocks,
)
from fastconv.cpu.layers.winograd.choose import BLOCK_INPUTS, POINTS_BYTES, WinogradDesign
from fastconv.cpu.layers.winograd.error_estimate import (
    ErrorEstimate,
    add_masses,
    describe_estimate,
    mark_outputs,
    partial_sums,
)
from fastconv.cpu.layers.winograd.repair import TileRepair, describe_repair, repair_outputs
from fastconv.cpu.layers.winograd.transforms import (
    BAND_BYTES,
    OUTPUTS,
    SAMPLES,
    WinogradPasses,
    describe_transform,
    transform_inputs,
    transform_sums,
)
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import UNUSED, Operand, Pointer, Real, Scratch, inline, routine
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job


class _PointValues(NamedTuple):
    """[point][tile][channel]"""

    values: Pointer[Real]
    tile_pitch: int
    point_pitch: int


class _WinogradLayer(NamedTuple):
    boxes: Pointer[LayerBoxes]
    to_points: WinogradPasses
    to_outputs: WinogradPasses
    product: Pointer[dense.Product]
    estimate: Pointer[ErrorEstimate]
    repair: Pointer[TileRepair]
    ranges: Pointer[ChannelRange]
    range_count: int
    inputs: int
    plane_pitch: int  # in V, between the channels of two taps along the depth
    samples: _PointValues  # V
    sums: _PointValues  # M
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]  # U
    bias: Pointer[Real]
    plain: Pointer[Real]  # the weights as repairs take them
    is_blockwise: int
    blockwise: Pointer[BlockwiseProducts]


@inline
def _transform_samples(t: _WinogradLayer, source: Pointer, inputs: int, tiles: int) -> None:
    b, v, band = t.boxes[0], t.samples, t.to_points.band
    buffer, axes = b.reading[0].buffer, b.reading[0].axes
    apart = axes[ROWS].pitch, axes[COLUMNS].pitch
    for first in range(0, inputs, band):
        channels = clamp(inputs - first, 1, band)
        copy_boxes(b.reading, source + first * axes[CHANNELS].stride, buffer, channels, 1)
        add_masses(t.estimate, tiles, first, channels)
        for plane in range(b.plans[DEPTH].taps):
            for tile in range(tiles):
                pixels = buffer + (b.sources[tile] + plane * axes[DEPTH].pitch)
                points = v.values + (tile * v.tile_pitch + plane * t.plane_pitch + first)
                transform_inputs(t.to_points, channels, pixels, apart, points, v.point_pitch)


@routine
def _filter_boxes(task: Pointer[_WinogradLayer], index: int) -> int:
    t = task[0]
    b, tiles, v, m = t.boxes[0], list_tiles(t.boxes, index, DEPTH), t.samples, t.sums
    writing, (first, stop) = b.writing[0], own_share(b, index, t.range_count)
    points, terms = t.to_points.rows * t.to_points.columns, b.plans[DEPTH].taps * t.inputs
    apart, held, marked, repaired = (
        (writing.axes[ROWS].pitch, writing.axes[COLUMNS].pitch),
        -1,
        0,
        0,
    )
    for number in range(first, stop if tiles else first):
        channels = t.ranges[number]
        source = t.source + channels.first_input * b.reading[0].axes[CHANNELS].stride
        if channels.first_input != held:
            _transform_samples(t, source, channels.groups * t.inputs, tiles)
            marked = mark_outputs(t.estimate, tiles, channels.groups)
            held, repaired = channels.first_input, 0

        if t.is_blockwise:
            multiply_blocks(
                t.blockwise, number, tiles, v.values, v.point_pitch, m.values, m.point_pitch
            )
        else:
            weights = t.packed + channels.first_column * points * terms
            for point in range(points):
                for group in range(channels.groups):
                    samples = v.values + (point * v.point_pitch + group * t.inputs)
                    sums = m.values + (point * m.point_pitch + group * channels.columns)
                    dense.multiply(t.product, samples, weights, sums, tiles, channels.columns)
                    weights += channels.columns * terms

        result = t.result + channels.first_output * writing.axes[CHANNELS].stride
        target = writing.buffer if writing.pixel_pitch else result
        width, bias, spoiled = channels.groups * channels.columns, t.bias + channels.first_column, 0
        for tile in range(tiles):
            sums, pixels = m.values + tile * m.tile_pitch, target + b.targets[tile]
            kept = clamp(b.edges[tile].height, 1, b.plans[ROWS].tile), b.edges[tile].width
            status = transform_sums(
                t.to_outputs, width, sums, m.point_pitch, pixels, apart, kept, bias
            )
            t.repair[0].spoiled[tile], spoiled = status, spoiled | status
        if marked or spoiled:
            plain = t.plain
            if t.is_blockwise:
                pack_range(t.blockwise[0].plain, number)
            else:
                plain += channels.first_column * t.repair[0].column_size
            repaired = repair_outputs(
                t.repair, index, t.ranges + number, source, plain, target, repaired
            )
        if writing.pixel_pitch:
            copy_boxes(b.writing, result, writing.buffer, channels.outputs, 1)
    return 0


def tiles_job(design: WinogradDesign) -> Job:
    layer, pair, dtype, ranges = (
        design.layer,
        design.pair,
        design.layer.dtype,
        channel_ranges(design.layer),
    )
    groups = max(channels.groups for channels in ranges)
    plane_pitch = dense.padded_columns(groups * layer.inputs, dtype)
    sample_pitch = pixel_pitch(design.planes * plane_pitch, dtype)
    sum_pitch = max(channels.groups * channels.columns for channels in ranges)
    tile_bytes = design.points * (sample_pitch + sum_pitch) * dtype.itemsize
    held_bytes = design.points * sum_pitch * dtype.itemsize if design.is_blockwise else tile_bytes
    spill_seconds = count_tiles(layer, design.axes) * held_bytes * tuning.WINOGRAD_SPILL_SECONDS
    read_seconds = costs.fetch_seconds(layer.groups * layer.inputs * dtype.itemsize)

    def fits(division: Division) -> bool:
        room = WORKSPACE_BYTES if division.tiles <= FEWEST_ROWS else POINTS_BYTES
        return division.tiles * tile_bytes <= room

    def total_seconds(division: Division, shares: int) -> float:
        inputs = design.input_seconds + division.sets * division.samples * read_seconds
        return (
            inputs * max(1, shares * groups / layer.groups)
            + spill_seconds * max(0, math.log2(division.tiles * held_bytes / POINTS_BYTES))
            + design.other_seconds * (1 + tuning.WINOGRAD_SHORT_TILE_LOSS / division.tiles)
            + division.sets * design.pass_seconds
        )

    def point_values(tile_pitch: int) -> _PointValues:
        point_pitch = row_pitch(division.tiles * tile_pitch, dtype.itemsize)
        return _PointValues(Scratch(dtype, design.points * point_pitch), tile_pitch, point_pitch)

    division, shares = divide(layer, design.axes, fits, total_seconds, len(ranges))
    pitch, stage = (
        min(plane_pitch, BAND_BYTES // dtype.itemsize),
        stage_for(division, sum_pitch * is_staged(layer)),
    )
    samples = BufferPlan(pitch, pitch * dense.padded_columns(division.samples, dtype))
    pixels = itertools.product(range(design.planes), range(pair[0].points), range(pair[1].points))
    boxes = describe_boxes(
        layer, division, shares, samples, stage, [WindowEntry(*p) for p in pixels]
    )
    rows, sums = np.arange(division.tiles), partial_sums(pair)
    if design.is_blockwise:
        sums = sums._replace(terms=BLOCK_INPUTS)
    runs, blocks = dense.cut_rows(
        range(0, design.planes * plane_pitch, plane_pitch), layer.inputs, sums
    )
    tables = rows * sample_pitch, rows * sum_pitch
    product = dense.describe(dtype, layer.outputs, runs, blocks, *tables, len(rows), sums=sums)
    blockwise: Any = describe_blockwise(design, product) if design.is_blockwise else UNUSED
    if design.is_blockwise:
        packed, bias, plain = UNUSED, blockwise.packing.biases, blockwise.plain.packing.packed
        terms = min(layer.inputs, BLOCK_INPUTS) + len(blocks)
    else:
        packed, bias, plain = map(Operand, range(2, 5))
        terms = max(block.terms for block in blocks)
        terms += min(len(blocks), sums.blocks) + len(blocks) // sums.blocks
    estimate = describe_estimate(design, division, boxes, terms, groups)
    record = _WinogradLayer(
        boxes=boxes,
        to_points=describe_transform(pair, SAMPLES, dtype),
        to_outputs=describe_transform(pair, OUTPUTS, dtype),
        product=product,
        estimate=estimate,
        repair=describe_repair(
            design, division, groups * layer.inputs, stage.pixel_pitch, estimate.marks
        ),
        ranges=np.array(ranges, np.int64),
        range_count=len(ranges),
        inputs=layer.inputs,
        plane_pitch=plane_pitch,
        samples=point_values(sample_pitch),
        sums=point_values(sum_pitch),
        source=Operand(0),
        result=Operand(1),
        packed=packed,
        bias=bias,
        plain=plain,
        is_blockwise=design.is_blockwise,
        blockwise=blockwise,
    )
    return layer_job(layer, _filter_boxes, record, division.sets * shares, design.run_seconds)
