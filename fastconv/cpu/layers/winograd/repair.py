"""Computes some outputs of a task again, as plain sums over their own windows, as im2col does."""

from typing import NamedTuple

from fastconv.cpu.layers.boxes import (
    COLUMNS,
    DEPTH,
    ROWS,
    BufferPlan,
    LayerBoxes,
    copy_boxes,
    describe_boxes,
    fit_boxes,
    list_tiles,
)
from fastconv.cpu.layers.channels import ChannelRange, pixel_pitch
from fastconv.cpu.layers.im2col import window_runs
from fastconv.cpu.layers.tasks import Division
from fastconv.cpu.layers.winograd.choose import WinogradDesign
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Pointer, Real, Scratch, routine
from fastconv.cpu.runtime.indices import clamp


class TileRepair(NamedTuple):
    boxes: Pointer[LayerBoxes]  # of its own, since a window needs all its channels at once
    product: Pointer[dense.Product]
    inputs: int
    column_size: int
    marks: Pointer[int]  # [group][tile]: a bit for each output
    spoiled: Pointer[int]  # [tile]: whether all its outputs need repair


@routine
def repair_outputs(
    settings: Pointer[TileRepair],
    index: int,
    ranges: Pointer[ChannelRange],
    source: Pointer[Real],
    packed: Pointer[Real],
    target: Pointer[Real],
    tiles: int,
) -> int:
    """The marked outputs of one range. Returns `tiles`, which is 0 if the samples must be read."""
    r, channels = settings[0], ranges[0]
    b, product = r.boxes[0], r.product[0]
    reading, writing, rows, columns = b.reading[0], b.writing[0], b.plans[ROWS], b.plans[COLUMNS]
    if not tiles:
        fit_boxes(r.boxes)
        tiles = list_tiles(r.boxes, index, DEPTH)
        copy_boxes(b.reading, source, reading.buffer, channels.groups * r.inputs, 1)
    down, across = rows.stride * reading.axes[ROWS].pitch, columns.stride * reading.pixel_pitch
    for group in range(channels.groups):
        count = 0
        for tile in range(tiles):
            marks = -1 if r.spoiled[tile] else r.marks[group * tiles + tile]
            for i in range(clamp(b.edges[tile].height, 1, rows.tile) if marks else 0):
                line = b.targets[tile] + i * writing.axes[ROWS].pitch
                for j in range(clamp(b.edges[tile].width, 1, columns.tile)):
                    product.source_rows[count] = b.sources[tile] + i * down + j * across
                    product.target_rows[count] = line + j * writing.axes[COLUMNS].pitch
                    count += marks >> (i * columns.tile + j) & 1
        if count:
            samples, column = reading.buffer + group * r.inputs, group * channels.columns
            weights = packed + column * r.column_size
            dense.multiply(r.product, samples, weights, target + column, count, channels.columns)
    return tiles


def describe_repair(
    design: WinogradDesign, division: Division, inputs: int, stage_pitch: int, marks: Pointer[int]
) -> TileRepair:
    layer, pitch = design.layer, pixel_pitch(inputs, design.layer.dtype)
    window, blocks = window_runs(layer, design.axes, pitch)
    buffers = BufferPlan(pitch, pitch * division.samples), BufferPlan(stage_pitch, 0)
    boxes = describe_boxes(layer, division, 1, *buffers, window)
    rows = division.tiles * design.pair[0].outputs * design.pair[1].outputs
    tables = Scratch(int, rows), Scratch(int, rows)
    return TileRepair(
        boxes=boxes,
        product=dense.describe(
            layer.dtype, layer.outputs, boxes.offsets, blocks, *tables, rows, biased=True
        ),
        inputs=layer.inputs,
        column_size=layer.terms + 1,
        marks=marks,
        spoiled=Scratch(int, division.tiles),
    )
