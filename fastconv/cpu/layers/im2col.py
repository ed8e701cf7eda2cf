"""The im2col method: each output pixel's window is a row of a matrix, which multiplies W.

The matrix never exists. With channels last, a window is a few runs of samples in a box, so a row is
just the place of its first sample. A task reads its boxes, and takes the dense product for one
range of output channels after another.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu import tuning
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.boxes import (
    CHANNELS,
    DEPTH,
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
from fastconv.cpu.layers.channels import (
    ChannelRange,
    channel_ranges,
    count_columns,
    pixel_pitch,
)
from fastconv.cpu.layers.packing import (
    RangePacking,
    describe_range_packing,
    pack_range,
    packed_bytes,
    packer,
)
from fastconv.cpu.layers.tasks import (
    WIDEST_DILATION,
    WORKSPACE_BYTES,
    Division,
    TiledAxis,
    divide,
    three_axes,
    tiled_axes,
)
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import UNUSED, Operand, Pointer, Real, routine
from fastconv.cpu.simd import lanes_of

BOX_BYTES = 192 << 10  # a task's samples stay in an L2 cache of 512 kB while the weights pass
FEWEST_ROWS, MOST_ROWS = 64, 400  # that share a pass over the weights


class _Im2colLayer(NamedTuple):
    boxes: Pointer[LayerBoxes]
    product: Pointer[dense.Product]
    ranges: Pointer[ChannelRange]
    range_count: int
    inputs: int
    column_size: int  # the bias and the weights of one output channel
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]
    packs: int  # each range just before its use, into the start of `packed`
    packing: Pointer[RangePacking]


@routine
def _multiply_boxes(task: Pointer[_Im2colLayer], index: int) -> int:
    t = task[0]
    b, rows, held = t.boxes[0], list_tiles(t.boxes, index, DEPTH), -1
    reading, writing, (first, stop) = b.reading[0], b.writing[0], own_share(b, index, t.range_count)
    for number in range(first, stop if rows else first):
        channels = t.ranges[number]
        source = t.source + channels.first_input * reading.axes[CHANNELS].stride
        result = t.result + channels.first_output * writing.axes[CHANNELS].stride
        if reading.pixel_pitch:
            if channels.first_input != held:
                copy_boxes(b.reading, source, reading.buffer, channels.groups * t.inputs, 1)
            source, held = reading.buffer, channels.first_input
        target = writing.buffer if writing.pixel_pitch else result
        columns = channels.outputs if channels.groups == 1 else channels.columns
        if t.packs:
            pack_range(t.packing, number)
        first_column = 0 if t.packs else channels.first_column
        for group in range(channels.groups):
            samples, column = source + group * t.inputs, group * channels.columns
            weights = t.packed + (first_column + column) * t.column_size
            dense.multiply(t.product, samples, weights, target + column, rows, columns)
        if writing.pixel_pitch:
            copy_boxes(b.writing, result, writing.buffer, channels.outputs, 1)
    return 0


def supports(layer: Layer) -> bool:
    return not layer.transposed


def _spacing(layer: Layer) -> int:
    """The dilation along rows that windows take on themselves, so that rows are read whole."""
    last = three_axes(layer)[-1].axis
    short = last.extent <= min(last.size // 2, WIDEST_DILATION)
    return last.dilation if short and layer.inputs >= lanes_of(layer.dtype) else 1


def _is_read_in_place(layer: Layer) -> bool:
    is_unpadded = all(len(axis.interior()) == axis.outputs for axis in layer.geometry)
    return is_unpadded and layer.source_strides[1] == 1


def _is_staged(layer: Layer) -> bool:
    return layer.result_strides[1] != 1


def _run_seconds(layer: Layer, axes: list[TiledAxis]) -> float:
    vectors, channels = (
        layer.pixels * count_columns(layer) / lanes_of(layer.dtype),
        channel_ranges(layer)[0],
    )
    reading = costs.read_seconds(layer, axes, channels.groups * layer.inputs)
    writing = costs.write_seconds(layer, axes, channels.outputs)
    return (
        vectors * costs.product_seconds(layer.terms, layer.outputs, layer.dtype)
        + reading * (tuning.IN_PLACE_SHARE if _is_read_in_place(layer) else 1)
        + writing * (1 if _is_staged(layer) else tuning.IN_PLACE_SHARE)
    )


def cost(layer: Layer) -> float:
    running = _run_seconds(layer, tiled_axes(layer, dense=_spacing(layer) > 1))
    return running + costs.packing_seconds(layer, packed_bytes(layer))


def window_runs(
    layer: Layer, axes: list[TiledAxis], pitch: int, spacing: int = 1
) -> tuple[list[WindowEntry], list[dense.DenseBlock]]:
    """A window as the runs of a row of the product, where neighbouring pixels lie `pitch` apart."""
    planes, rows, columns = (range(tiled.axis.taps) for tiled in axes)
    columns, length = columns[::spacing], layer.inputs
    if pitch * spacing == length:
        columns, length = range(1), length * len(columns)
    taps = list(itertools.product(planes, rows, columns))
    runs, blocks = dense.cut_rows([0] * len(taps), length)
    return [
        WindowEntry(*taps[number * len(taps) // len(runs)], offset=run.start, tag=run.length)
        for number, run in enumerate(runs)
    ], blocks


def prepare(layer: Layer) -> LayerRunner:
    dtype, ranges, spacing = layer.dtype, channel_ranges(layer), _spacing(layer)
    axes = tiled_axes(layer, dense=spacing > 1)
    inputs = max(channels.groups for channels in ranges) * layer.inputs
    pixel_bytes, seconds = inputs * dtype.itemsize, _run_seconds(layer, axes)
    read_seconds = costs.fetch_seconds(pixel_bytes)
    pass_seconds = packed_bytes(layer) * tuning.WEIGHT_STREAM_SECONDS

    def fits(division: Division) -> bool:
        nbytes = division.samples * pixel_bytes
        if division.tiles <= FEWEST_ROWS:
            return nbytes <= WORKSPACE_BYTES
        return nbytes <= BOX_BYTES and division.tiles <= MOST_ROWS

    def total_seconds(division: Division, shares: int) -> float:
        reads = max(shares, layer.groups * layer.inputs / inputs) * division.samples
        spare_rows = 1 / division.tiles  # what the last register tile of a task wastes
        return seconds * (1 + spare_rows) + division.sets * (reads * read_seconds + pass_seconds)

    division, shares = divide(layer, axes, fits, total_seconds, len(ranges))
    pitch = 0 if _is_read_in_place(layer) else pixel_pitch(inputs, dtype)
    widest = max(channels.groups * channels.columns for channels in ranges)
    window, blocks = window_runs(
        layer, axes, pitch or axes[2].step * axes[2].source_stride, spacing
    )
    buffers = (
        BufferPlan(pitch, pitch * division.samples),
        stage_for(division, widest * _is_staged(layer)),
    )
    boxes = describe_boxes(layer, division, shares, *buffers, window)
    tables = boxes.sources, boxes.targets
    # Where one task alone needs a range's weights, their packed form need never leave its cache.
    range_bytes = widest * layer.terms * dtype.itemsize
    packs = not layer.reused and division.sets == 1 and range_bytes <= WORKSPACE_BYTES
    packing: Any = describe_range_packing(layer) if packs else UNUSED
    seconds += packs * packed_bytes(layer) * tuning.WEIGHT_PACK_SECONDS
    record = _Im2colLayer(
        boxes=boxes,
        product=dense.describe(
            dtype, layer.outputs, boxes.offsets, blocks, *tables, division.tiles, biased=True
        ),
        ranges=np.array(ranges, np.int64),
        range_count=len(ranges),
        inputs=layer.inputs,
        column_size=layer.terms + 1,
        source=Operand(0),
        result=Operand(1),
        packed=packing.packing.packed if packs else Operand(2),
        packs=packs,
        packing=packing,
    )
    job = layer_job(layer, _multiply_boxes, record, division.sets * shares, seconds)
    return LayerRunner(job) if packs else LayerRunner(job, packer(layer.without_sizes), "im2col")
