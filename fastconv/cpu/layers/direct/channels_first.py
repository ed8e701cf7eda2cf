"""Layers of few channels a group, on planes: a vector holds neighbouring pixels of a row.

For each output channel, a task slides tiles down its boxes of that channel's group. Nothing is
transposed, and with zero padding nothing is copied, so this suits channels-first arrays.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu import tuning
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.boxes import (
    CHANNELS,
    COLUMNS,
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
from fastconv.cpu.layers.direct import sliding
from fastconv.cpu.layers.direct.sliding import Sliding, bits_between, prefetch_next
from fastconv.cpu.layers.tasks import (
    WIDEST_DILATION,
    Division,
    TiledAxis,
    count_tiles,
    divide,
    fewest_along,
    three_axes,
    tiled_axes,
)
from fastconv.cpu.runtime import Operand, Pointer, Real, itemsize, routine
from fastconv.cpu.runtime.host import CACHE_LINE, VECTORS
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of
from fastconv.cpu.simd.masked import store_first_rows
from fastconv.cpu.simd.sliding import HAS_MASKS, LENGTH, SlidingVariant, sliding_sums

BOX_BYTES = 64 << 10
UNCOPIED_INPUTS = 4  # more planes than this compete for the cache
VARIANTS = tuple(
    SlidingVariant(taps, s if taps > 1 else 1, s) for taps in (1, 3, 5, 7) for s in (1, 2)
)
_slide = sliding_sums(VARIANTS, broadcast=True)


class _PlanarLayer(NamedTuple):
    boxes: Pointer[LayerBoxes]
    sliding: Sliding
    spread: int
    groups: int
    inputs: int
    outputs: int
    filter_size: int
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]  # [output channel][bias, then each term]


@routine
def _filter_boxes(task: Pointer[_PlanarLayer], index: int) -> int:
    t = task[0]
    b, tiles, size = t.boxes[0], list_tiles(t.boxes, index, COLUMNS), lanes(t.packed)
    reading, writing, (first, stop) = b.reading[0], b.writing[0], own_share(b, index, t.groups)
    down, pitch = t.sliding.step * reading.axes[ROWS].pitch, writing.axes[ROWS].pitch
    for group in range(first, stop):
        source = t.source + group * t.inputs * reading.axes[CHANNELS].stride
        if reading.pixel_pitch:
            copy_boxes(b.reading, source, reading.buffer, t.inputs, 1)
            source = reading.buffer
        for k in range(group * t.outputs, (group + 1) * t.outputs):
            weights, result = (
                t.packed + k * t.filter_size,
                t.result + k * writing.axes[CHANNELS].stride,
            )
            for tile in range(tiles):
                edges, samples = b.edges[tile], source + b.sources[tile]
                target = (writing.buffer if writing.pixel_pitch else result) + b.targets[tile]
                inside, left, last = bits_between(edges.top, edges.bottom), 0, edges.width - size
                while True:  # the last vector overlaps the one before it
                    j = left * t.spread
                    if not j * itemsize(weights) & (CACHE_LINE - 1):
                        prefetch_next(
                            t.sliding, samples + j, down, target + (left + LENGTH * pitch), pitch
                        )
                    begin, end = edges.left - j, edges.right - j
                    sums = _slide(t.sliding.window, samples + j, weights, inside, begin, end, down)
                    store_first_rows(target + left, pitch, sums, edges.height)
                    if left >= last:
                        break
                    left = left + size if left + size < last else last
            if writing.pixel_pitch:
                copy_boxes(b.writing, result, writing.buffer, 1, 1)
    return 0


def _spacing(layer: Layer) -> int:
    """The dilation along rows that tiles take on themselves, to keep a vector's pixels adjacent."""
    dilation = three_axes(layer)[COLUMNS].axis.dilation
    return dilation if dilation <= WIDEST_DILATION else 1


def _arrange(layer: Layer) -> tuple[list[TiledAxis], SlidingVariant]:
    axes = tiled_axes(layer, (1, LENGTH, lanes_of(layer.dtype)), dense=_spacing(layer) > 1)
    return axes, sliding.choose_variant(VARIANTS, axes[ROWS], axes[COLUMNS].stride)


def _is_read_in_place(layer: Layer, axes: list[TiledAxis], variant: SlidingVariant) -> bool:
    """A padded copy repays itself once its samples are used a few dozen times."""
    seldom = layer.outputs * layer.geometry.taps <= sliding.UNCOPIED_TERMS
    seldom &= layer.inputs <= UNCOPIED_INPUTS
    adjacent = axes[COLUMNS].step * axes[COLUMNS].source_stride == 1
    return HAS_MASKS and seldom and adjacent and sliding.can_mask(axes, ROWS, variant)


def _is_staged(layer: Layer, columns: TiledAxis, parts: int = 1) -> bool:
    """Whether the outputs of a row lie apart, or some box may be narrower than a vector."""
    fewest = fewest_along(layer.geometry.output_shape, columns)
    return columns.spacing * columns.result_stride != 1 or fewest < (2 * parts - 1) * columns.tile


def cost(layer: Layer) -> float:
    (axes, variant), dtype = _arrange(layer), layer.dtype
    if axes[COLUMNS].stride > 2 or layer.terms > sliding.MOST_TERMS:
        return math.inf
    in_place = _is_read_in_place(layer, axes, variant)
    straddling = (
        VECTORS.bytes / CACHE_LINE * tuning.STRADDLING_LOAD_FMAS
    )  # a copy's rows start anywhere
    total = sliding.vector_seconds(
        layer.terms, variant, tuning.SLIDING_LOAD_FMAS if in_place else straddling
    )
    total *= count_tiles(layer, axes) * LENGTH * layer.groups * layer.outputs
    if in_place:
        at_edges = (
            min(1, 2 / axes[ROWS].tiles + 2 / axes[COLUMNS].tiles) * layer.geometry.reads_fill
        )
        total *= 1 + at_edges * tuning.MASKED_TILE_LOSS
        samples = layer.batch * layer.groups * layer.inputs * math.prod(layer.geometry.input_shape)
        total += costs.move_seconds(samples, True, 1, dtype) * tuning.IN_PLACE_SHARE
    else:
        total += costs.read_seconds(layer, axes, 1)
    if _is_staged(layer, axes[COLUMNS]):
        total += costs.write_seconds(layer, axes, 1)
    return total + sliding.packing_seconds(layer)


def _job(layer: Layer, axes: list[TiledAxis], variant: SlidingVariant) -> Job:
    dtype, seconds, (depth, rows, columns) = layer.dtype, cost(layer), axes
    pixel_bytes, size = layer.inputs * dtype.itemsize, lanes_of(dtype)

    def fits(division: Division) -> bool:
        return division.samples * pixel_bytes <= BOX_BYTES

    def total_seconds(division: Division, shares: int) -> float:
        reads = costs.fetch_seconds(division.samples * pixel_bytes) + tuning.LAYER_PLANE_SECONDS
        return seconds + division.sets * reads * (layer.groups + shares)

    division, shares = divide(layer, axes, fits, total_seconds, layer.groups)
    in_place, plane = _is_read_in_place(layer, axes, variant), division.samples + size
    samples = BufferPlan(0, 0) if in_place else BufferPlan(1, layer.inputs * plane, plane)
    stage = stage_for(division, int(_is_staged(layer, columns, division.parts[COLUMNS])))
    across, down = (
        range(0, columns.axis.taps, _spacing(layer)),
        range(0, rows.axis.taps, variant.taps),
    )
    lines = itertools.product(range(layer.inputs), range(depth.axis.taps), across, down)
    window = [WindowEntry(depth=z, row=y, column=x, channel=c, tag=x) for c, z, x, y in lines]
    height = LENGTH * variant.stride
    new_rows = range(height + variant.taps // 2, 2 * height, LENGTH)
    ahead = [WindowEntry(row=row) for row in new_rows if in_place and layer.inputs == 1]
    boxes = describe_boxes(layer, division, shares, samples, stage, window + ahead)
    step, reach = rows.stride // variant.stride, across[-1] + size * variant.spread
    record = _PlanarLayer(
        boxes=boxes,
        sliding=sliding.describe_sliding(
            boxes, VARIANTS.index(variant), step, reach, len(ahead), dtype
        ),
        spread=variant.spread,
        groups=layer.groups,
        inputs=layer.inputs,
        outputs=layer.outputs,
        filter_size=layer.terms + 1,
        source=Operand(0),
        result=Operand(1),
        packed=Operand(2),
    )
    return layer_job(layer, _filter_boxes, record, division.sets * shares, seconds)


def prepare(layer: Layer) -> LayerRunner:
    taps = tuple(strided.axis.taps for strided in three_axes(layer)[ROWS:])

    def pack(_: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        by_columns = weights.reshape(-1, *taps).swapaxes(1, 2)
        packed = np.empty((len(bias), 1 + layer.terms), layer.dtype)
        packed[:, 0], packed[:, 1:] = bias, by_columns.reshape(len(bias), -1)
        return (packed,)

    return LayerRunner(_job(layer, *_arrange(layer)), pack, ("channels first", taps))
