"""The im2col method: each output pixel's window is a row of a matrix, which multiplies W.

The matrix never exists. With channels last, a window is a few runs of samples in a box, so a row is
just the place of its first sample. A task reads its boxes, and takes the dense product for one
range of output channels after another.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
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
    Panel,
    channel_ranges,
    count_columns,
    cut_panels,
    pixel_pitch,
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
from fastconv.cpu.layers.weights import WeightGathering, describe_gathering, gather
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes_of

BOX_BYTES = 192 << 10  # a task's samples stay in an L2 cache of 512 kB while the weights pass
FEWEST_ROWS, MOST_ROWS = 64, 400  # that share a pass over the weights
PACKED_INPUTS = 32  # at a time, so that their weights stay in the cache until all taps are taken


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
        for group in range(channels.groups):
            samples, column = source + group * t.inputs, group * channels.columns
            weights = t.packed + (channels.first_column + column) * t.column_size
            dense.multiply(t.product, samples, weights, target + column, rows, columns)
        if writing.pixel_pitch:
            copy_boxes(b.writing, result, writing.buffer, channels.outputs, 1)
    return 0


class PanelPacking(NamedTuple):
    gathering: Pointer[WeightGathering]
    panels: Pointer[Panel]
    inputs: int
    terms: int
    weights: Pointer[Real]
    bias: Pointer[Real]
    packed: Pointer[Real]


@routine
def pack_panel(task: Pointer[PanelPacking], index: int) -> int:
    t = task[0]
    p, g = t.panels[index], t.gathering[0]
    panel = t.packed + p.first_column * (t.terms + 1)
    for k in range(p.width):
        panel[k] = t.bias[p.first_output + clamp(k, 0, p.outputs - 1)]
    for c in range(0, t.inputs, PACKED_INPUTS):
        weights, rows = t.weights + (p.first_weight + c * g.input_stride), panel + (1 + c) * p.width
        count = clamp(t.inputs - c, 1, PACKED_INPUTS)
        gather(t.gathering, weights, count, p.outputs, p.width, rows, t.inputs * p.width)
    return 0


def supports(layer: Layer) -> bool:
    return not layer.transposed


def _packed_bytes(layer: Layer) -> int:
    return count_columns(layer) * (layer.terms + 1) * layer.dtype.itemsize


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
    return running + costs.packing_seconds(layer, _packed_bytes(layer))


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


def _job(layer: Layer) -> Job:
    dtype, ranges, spacing = layer.dtype, channel_ranges(layer), _spacing(layer)
    axes = tiled_axes(layer, dense=spacing > 1)
    inputs = max(channels.groups for channels in ranges) * layer.inputs
    pixel_bytes, seconds = inputs * dtype.itemsize, _run_seconds(layer, axes)
    read_seconds = costs.fetch_seconds(pixel_bytes)
    pass_seconds = _packed_bytes(layer) * tuning.WEIGHT_STREAM_SECONDS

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
        packed=Operand(2),
    )
    return layer_job(layer, _multiply_boxes, record, division.sets * shares, seconds)


def describe_packing(layer: Layer, panels: np.ndarray, *arrays: Pointer[Real]) -> PanelPacking:
    """The arrays are the last three fields."""
    return PanelPacking(describe_gathering(layer), panels, layer.inputs, layer.terms, *arrays)


@cached
def packer(layer: Layer) -> Callable[..., tuple]:
    dtype, panels, nbytes = layer.dtype, cut_panels(layer), _packed_bytes(layer)
    record = describe_packing(layer, panels, *map(Operand, range(3)))
    seconds = nbytes * tuning.WEIGHT_PACK_SECONDS
    job = Job(pack_panel.compile(Real=dtype), record, len(panels), seconds)

    def pack(workers: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        packed = aligned_empty(nbytes // dtype.itemsize, dtype)
        job(workers, weights, bias, packed)
        return (packed,)

    return pack


def prepare(layer: Layer) -> LayerRunner:
    return LayerRunner(_job(layer), packer(layer.without_sizes), "im2col")
