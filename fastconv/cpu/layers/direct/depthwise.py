"""Depthwise and narrowly grouped layers: each element of a vector belongs to a group of its own.

A tile is a few neighbouring pixels of one vector of groups. A task passes over its boxes once for
each *band* of groups. Tiles go down a box before they go across it, so that the rows which they
share are still in the L1 cache. The last vector of groups overlaps the one before it.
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
from fastconv.cpu.layers.tasks import Division, TiledAxis, count_tiles, divide, tiled_axes
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, inline, itemsize, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of
from fastconv.cpu.simd.masked import store_first_rows
from fastconv.cpu.simd.sliding import LENGTH, SlidingVariant, sliding_sums

BOX_BYTES = 288 << 10
TILE_BYTES = 16 << 10  # the samples under a tile's band, in an L1 cache of 32 kB
UNCOPIED_TILE_BYTES = 64 << 10  # in the input itself, whole pixels matter more
VARIANTS = (
    *(SlidingVariant(taps, 1) for taps in (1, 2, 3, 4, 5, 7)),
    *(SlidingVariant(taps, 2) for taps in (3, 5, 7)),
)
_slide = sliding_sums(VARIANTS, broadcast=False)


class _DepthwiseLayer(NamedTuple):
    boxes: Pointer[LayerBoxes]
    sliding: Sliding
    groups: int
    band: int
    bands: int
    inputs: int
    outputs: int
    input_pitch: int  # in the buffer
    terms: int
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]  # [output][vector of groups][bias, then each term][group]


@inline
def _fetch_order(pitch: int, band: int, pixels: int, line: int) -> tuple[int, int]:
    """At each cache line of groups, a tile fetches LENGTH lines for the next row.

    Returns where they start, for each group, and how far apart they lie. Pixels that lie side by
    side are fetched in the order of memory, which is twice as fast.
    """
    return (pixels, line) if pitch <= band else (1, pitch)


@routine
def _filter_boxes(task: Pointer[_DepthwiseLayer], index: int) -> int:
    t = task[0]
    b, tiles, size = t.boxes[0], list_tiles(t.boxes, index, ROWS), lanes(t.packed)
    reading, writing, (first_band, stop) = b.reading[0], b.writing[0], own_share(b, index, t.bands)
    across, pitch = t.sliding.step * reading.axes[COLUMNS].pitch, writing.axes[COLUMNS].pitch
    stride, line = b.plans[ROWS].stride, CACHE_LINE // itemsize(t.packed)
    down, output_down = stride * reading.axes[ROWS].pitch, writing.axes[ROWS].pitch
    next_sample, sample_step = _fetch_order(across, t.band, LENGTH * b.plans[COLUMNS].stride, line)
    next_sum, sum_step = _fetch_order(pitch, t.band, LENGTH, line)
    for band in range(first_band, stop):
        first = clamp(t.groups - size, 0, band * t.band)
        groups = clamp(t.groups - first, 1, t.band)
        last, channel = clamp(groups - size, 0, groups), reading.axes[CHANNELS].stride
        source = t.source + first * t.inputs * channel
        if reading.pixel_pitch:
            for c in range(t.inputs):
                buffer = reading.buffer + c * t.input_pitch
                copy_boxes(b.reading, source + c * channel, buffer, groups, t.inputs)
            source = reading.buffer
        for k in range(t.outputs):
            weights = t.packed + (k * -(-t.groups // size) * size + band * t.band) * (t.terms + 1)
            result = t.result + (first * t.outputs + k) * writing.axes[CHANNELS].stride
            for tile in range(tiles):
                edges, samples = b.edges[tile], source + b.sources[tile]
                top, bottom, inside = edges.top, edges.bottom, bits_between(edges.left, edges.right)
                target = (writing.buffer if writing.pixel_pitch else result) + b.targets[tile]
                for _ in range(edges.height):
                    below, group = target + output_down, 0
                    while group < groups:
                        at, taps = group if group < last else last, weights + group * (t.terms + 1)
                        if not group & (line - 1):
                            ahead, under = samples + group * next_sample, below + group * next_sum
                            prefetch_next(t.sliding, ahead, sample_step, under, sum_step)
                        sums = _slide(
                            t.sliding.window, samples + at, taps, inside, top, bottom, across
                        )
                        store_first_rows(target + at, pitch, sums, edges.width)
                        group += size
                    samples, target, top, bottom = (
                        samples + down,
                        below,
                        top - stride,
                        bottom - stride,
                    )
            if writing.pixel_pitch:
                copy_boxes(b.writing, result, writing.buffer, groups, t.outputs)
    return 0


def _arrange(layer: Layer) -> tuple[list[TiledAxis], SlidingVariant]:
    axes = tiled_axes(layer, (1, 1, LENGTH))
    return axes, sliding.choose_variant(VARIANTS, axes[COLUMNS])


def _is_interleaved(layer: Layer) -> bool:
    return layer.source_strides[1] == layer.inputs == 1


def _is_read_in_place(layer: Layer, axes: list[TiledAxis], variant: SlidingVariant) -> bool:
    suits = layer.groups >= lanes_of(layer.dtype) and layer.terms <= sliding.UNCOPIED_TERMS
    return suits and _is_interleaved(layer) and sliding.can_mask(axes, COLUMNS, variant)


def _is_staged(layer: Layer) -> bool:
    return layer.result_strides[1] * layer.outputs != 1 or layer.groups < lanes_of(layer.dtype)


def cost(layer: Layer) -> float:
    if layer.terms > sliding.MOST_TERMS:
        return math.inf
    (axes, variant), line = _arrange(layer), CACHE_LINE // layer.dtype.itemsize
    vectors = count_tiles(layer, axes) * LENGTH * layer.outputs
    vectors *= -(-layer.groups // lanes_of(layer.dtype))
    together = layer.groups if layer.source_strides[1] == 1 else min(layer.groups, line)
    reading = costs.read_seconds(layer, axes, together, layer.inputs)
    writing = costs.write_seconds(layer, axes, together, layer.outputs)
    return (
        vectors * sliding.vector_seconds(layer.terms, variant, tuning.SLIDING_LOAD_FMAS)
        + reading * (tuning.IN_PLACE_SHARE if _is_read_in_place(layer, axes, variant) else 1)
        + writing * (1 if _is_staged(layer) else tuning.IN_PLACE_SHARE)
        + sliding.packing_seconds(layer)
    )


def _job(layer: Layer, axes: list[TiledAxis], variant: SlidingVariant) -> Job:
    dtype, seconds, (depth, rows, columns) = layer.dtype, cost(layer), axes
    in_place, line = _is_read_in_place(layer, axes, variant), CACHE_LINE // dtype.itemsize
    line_bytes = columns.samples(LENGTH) * layer.terms // columns.axis.taps * CACHE_LINE
    lines = (UNCOPIED_TILE_BYTES if in_place else TILE_BYTES) // line_bytes
    bands = -(-layer.groups // (line * max(1, lines * _is_interleaved(layer))))
    band = dense.padded_columns(-(-layer.groups // bands), dtype)
    bands, pixel_bytes = -(-layer.groups // band), band * layer.inputs * dtype.itemsize

    def fits(division: Division) -> bool:
        return division.samples * pixel_bytes <= BOX_BYTES

    def total_seconds(division: Division, shares: int) -> float:
        reads = division.sets * division.samples * pixel_bytes * (bands + shares)
        return seconds + costs.fetch_seconds(reads)

    division, shares = divide(layer, axes, fits, total_seconds, bands, in_place)
    plane = division.samples * band + lanes_of(dtype)
    samples = BufferPlan(0, 0) if in_place else BufferPlan(band, layer.inputs * plane)
    taps = range(depth.axis.taps), range(rows.axis.taps), range(0, columns.axis.taps, variant.taps)
    window = [
        WindowEntry(depth=z, row=y, column=x, offset=c * plane, tag=y)
        for c, z, y, x in itertools.product(range(layer.inputs), *taps)
    ]
    new_rows = (
        range(max(rows.axis.taps, rows.stride), rows.axis.taps + rows.stride) if in_place else []
    )
    _, step = _fetch_order(columns.step * columns.source_stride, band, LENGTH, line)
    ahead = [
        WindowEntry(row=row, offset=part * LENGTH * step)
        for row in new_rows
        for part in range(variant.stride)
    ]
    stage = stage_for(division, band * _is_staged(layer))
    boxes = describe_boxes(layer, division, shares, samples, stage, window + ahead)
    number, step = VARIANTS.index(variant), columns.stride // variant.stride
    record = _DepthwiseLayer(
        boxes=boxes,
        sliding=sliding.describe_sliding(boxes, number, step, rows.axis.taps, len(ahead), dtype),
        groups=layer.groups,
        band=band,
        bands=bands,
        inputs=layer.inputs,
        outputs=layer.outputs,
        input_pitch=plane,
        terms=layer.terms,
        source=Operand(0),
        result=Operand(1),
        packed=Operand(2),
    )
    return layer_job(layer, _filter_boxes, record, division.sets * shares, seconds)


def prepare(layer: Layer) -> LayerRunner:
    groups, size = layer.groups, lanes_of(layer.dtype)
    shape = dense.padded_columns(groups, layer.dtype), layer.outputs, layer.terms + 1

    def pack(_: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        filters = np.zeros(shape, layer.dtype)
        filters[:groups, :, 0] = bias.reshape(groups, -1)
        filters[:groups, :, 1:] = weights.reshape(groups, -1, layer.terms)
        if groups > size:
            filters[-size:] = filters[groups - size : groups]
        in_vectors = filters.reshape(-1, size, *shape[1:]).transpose(2, 0, 3, 1)
        packed = aligned_empty(filters.size, layer.dtype)
        packed.reshape(in_vectors.shape)[...] = in_vectors
        return (packed,)

    return LayerRunner(_job(layer, *_arrange(layer)), pack, "depthwise")
