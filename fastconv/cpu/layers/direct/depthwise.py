"""Depthwise and narrowly grouped layers: each lane of a vector belongs to a group of its own.

A tile is a few neighbouring pixels of one vector of groups. Tiles go down a patch before they go
across it, so that the rows which they share are still in the first cache. The last vector of groups
overlaps the one before it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.geometry import Geometry
from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.direct.register_tile import (
    LENGTH,
    MOST_TERMS,
    Variant,
    Window,
    bits_between,
    can_guard,
    choose_variant,
    make_window,
    prefetch_next,
    sliding_sums,
)
from fastconv.cpu.layers.patches import Access, make_access, tap_offsets
from fastconv.cpu.layers.tasks import Dimension, Division, count_units, dimensions, divide
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, call, itemsize, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of
from fastconv.cpu.simd.masked import store_first

VARIANTS = (
    *(Variant(taps, 1) for taps in (1, 2, 3, 4, 5, 7)),
    *(Variant(taps, 2) for taps in (3, 5, 7)),
)
_slide = sliding_sums(VARIANTS, broadcast=False)


class _Ahead(NamedTuple):
    """At each cache line of groups, a tile fetches LENGTH lines for the next row, `step` apart."""

    spread: int  # where they start, for each group
    step: int


class _Task(NamedTuple):
    access: Access
    window: Window
    next_samples: _Ahead
    next_sums: _Ahead
    groups: int
    slab: int  # the groups of one pass
    slabs: int
    shares: int
    inputs: int
    outputs: int
    input_pitch: int  # in the buffer
    terms: int
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]  # [output][vector of groups][bias, then each term][lane]


@routine
def _filter_bundle(task: Pointer[_Task], index: int) -> int:
    t = task[0]
    a, p = t.access, t.access.patches[0]
    share, size, pitch = index // p.bundles, lanes(t.packed), p.columns.output_pitch
    bundle, first_slab = index - share * p.bundles, t.slabs * share // t.shares
    units, line = call(a.list_units, a.patches, bundle), CACHE_LINE // itemsize(t.packed)
    for slab in range(first_slab, t.slabs * (share + 1) // t.shares):
        first = clamp(t.groups - size, 0, slab * t.slab)
        groups = clamp(t.groups - first, 1, t.slab)
        last = clamp(groups - size, 0, groups)
        source = t.source + first * t.inputs * a.source_channel
        if p.buffer_slot:
            for c in range(t.inputs):
                plane, buffer = source + c * a.source_channel, a.buffer + c * t.input_pitch
                stride = t.inputs * a.source_channel
                call(a.read, a.patches, bundle, plane, groups, stride, buffer, slab - first_slab)
            source = a.buffer
        for k in range(t.outputs):
            weights = t.packed + (k * -(-t.groups // size) * size + slab * t.slab) * (t.terms + 1)
            result = t.result + (first * t.outputs + k) * a.result_channel
            for unit in range(units):
                height, kept, top, bottom, left, right = p.units[unit]
                samples, inside = source + p.sources[unit], bits_between(left, right)
                target = (a.stage if p.stage_slot else result) + p.targets[unit]
                for _ in range(height):
                    below, group = target + p.rows.output_pitch, 0
                    while group < groups:
                        lane, taps = (
                            group if group < last else last,
                            weights + group * (t.terms + 1),
                        )
                        if not group & (line - 1):
                            (i, across), (j, along) = t.next_samples, t.next_sums
                            prefetch_next(
                                t.window, samples + group * i, across, below + group * j, along
                            )
                        sums = _slide(t.window, samples + lane, taps, inside, top, bottom)
                        store_first(target + lane, pitch, sums, kept)
                        group += size
                    samples, target = samples + p.rows.unit_pitch, below
                    top, bottom = top - p.rows.stride, bottom - p.rows.stride
            if p.stage_slot:
                stride = t.outputs * a.result_channel
                call(a.write, a.patches, bundle, a.stage, result, groups, stride)
    return 0


def _variant(cut: list[Dimension]) -> Variant:
    return choose_variant(VARIANTS, cut[2].axis.taps, cut[2].stride)


def _in_place(layer: Layer, cut: list[Dimension]) -> bool:
    interleaved = layer.source_strides[1] == layer.inputs == 1
    whole_vectors = layer.groups >= lanes_of(layer.dtype)
    small = layer.terms <= costs.UNCOPIED_TERMS
    return interleaved and whole_vectors and small and can_guard(cut, 2, _variant(cut))


def _is_staged(layer: Layer) -> bool:
    return layer.result_strides[1] * layer.outputs != 1 or layer.groups < lanes_of(layer.dtype)


def _run_seconds(layer: Layer) -> float:
    cut, line = dimensions(layer, (1, 1, LENGTH)), CACHE_LINE // layer.dtype.itemsize
    vectors = count_units(layer, cut) * LENGTH * layer.outputs
    vectors *= -(-layer.groups // lanes_of(layer.dtype))
    together = layer.groups if layer.source_strides[1] == 1 else min(layer.groups, line)
    reading = costs.read_seconds(layer, cut, together, layer.inputs)
    writing = costs.write_seconds(layer, cut, together, layer.outputs)
    return (
        vectors * costs.sliding_seconds(layer.terms, _variant(cut))
        + reading * (costs.IN_PLACE_SHARE if _in_place(layer, cut) else 1)
        + writing * (1 if _is_staged(layer) else costs.IN_PLACE_SHARE)
    )


def _turned(layer: Layer) -> Layer:
    """With its last two axes swapped."""

    def swap(values: tuple) -> tuple:
        return *values[:-2], values[-1], values[-2]

    return layer._replace(
        geometry=Geometry(swap(layer.geometry)),
        source_strides=swap(layer.source_strides),
        result_strides=swap(layer.result_strides),
        weight_strides=swap(layer.weight_strides),
    )


def _is_tall(layer: Layer) -> bool:
    """Whether rows are so short that tiles do better to go down the columns."""
    short = len(layer.geometry) > 1 and layer.geometry[-1].outputs < LENGTH
    return short and _run_seconds(_turned(layer)) < _run_seconds(layer)


def seconds(layer: Layer) -> float:
    if layer.terms > MOST_TERMS:
        return math.inf
    nbytes = layer.groups * layer.outputs * layer.terms * layer.dtype.itemsize
    running = _run_seconds(_turned(layer) if _is_tall(layer) else layer)
    return running + costs.packing_seconds(layer, nbytes)


def _ahead(pitch: int, slab: int, pixels: int, dtype: np.dtype) -> _Ahead:
    """Pixels that lie side by side are fetched in the order of memory, which is twice as fast."""
    return _Ahead(pixels, CACHE_LINE // dtype.itemsize) if pitch <= slab else _Ahead(1, pitch)


def _job(layer: Layer) -> Job:
    dtype, estimate, cut = layer.dtype, _run_seconds(layer), dimensions(layer, (1, 1, LENGTH))
    variant, tile_pixels = _variant(cut), cut[2].samples(LENGTH) * layer.terms // cut[2].axis.taps
    interleaved, in_place = layer.source_strides[1] == layer.inputs == 1, _in_place(layer, cut)
    tile_bytes = costs.UNCOPIED_TILE_BYTES if in_place else costs.TILE_BYTES
    lines = max(1, tile_bytes // (tile_pixels * CACHE_LINE)) if interleaved else 1
    widest = lines * CACHE_LINE // dtype.itemsize
    slabs = -(-layer.groups // widest)
    slab = dense.padded_columns(-(-layer.groups // slabs), dtype)
    slabs, pixel_bytes = -(-layer.groups // slab), slab * layer.inputs * dtype.itemsize

    def fits(division: Division) -> bool:
        return division.samples * pixel_bytes <= costs.DEPTHWISE_BYTES

    def total_seconds(division: Division, shares: int) -> float:
        reads = division.bundles * division.samples * pixel_bytes * (slabs + shares)
        return estimate + reads * costs.READ_SECONDS

    division, shares = divide(layer, cut, fits, total_seconds, slabs, in_place)
    pitches = 0 if in_place else slab, slab if _is_staged(layer) else 0
    access, patches = make_access(layer, division, *pitches, layer.inputs, whole=1)
    input_pitch = division.slots * patches.buffer_slot + lanes_of(dtype)
    planes = np.arange(layer.inputs) * input_pitch
    offsets = np.add.outer(planes, tap_offsets(patches, division)[..., :: variant.taps])
    pitch, taps = patches.columns.sample_pitch * cut[2].stride // variant.stride, cut[1].axis.taps
    new_rows = range(max(taps, cut[1].stride), taps + cut[1].stride) if in_place else []
    next_samples = _ahead(pitch, slab, LENGTH * variant.stride, dtype)
    starts = [part * LENGTH * next_samples.step for part in range(variant.stride)]
    ahead = [row * patches.rows.sample_pitch + i for row in new_rows for i in starts]
    task = _Task(
        access,
        make_window(VARIANTS.index(variant), pitch, offsets, 1, 1, ahead, dtype),
        next_samples,
        _ahead(patches.columns.output_pitch, slab, LENGTH, dtype),
        layer.groups,
        slab,
        slabs,
        shares,
        layer.inputs,
        layer.outputs,
        input_pitch,
        layer.terms,
        *map(Operand, range(3)),
    )
    return Job(_filter_bundle.compile(Real=dtype), task, patches.bundles * shares, estimate)


def prepare(layer: Layer) -> LayerRunner:
    groups, size, tall = layer.groups, lanes_of(layer.dtype), _is_tall(layer)
    shape = dense.padded_columns(groups, layer.dtype), layer.outputs, layer.terms + 1

    def pack(_: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        weights = weights.swapaxes(-1, -2) if tall else weights
        filters = np.zeros(shape, layer.dtype)
        filters[:groups, :, 0] = bias.reshape(groups, -1)
        filters[:groups, :, 1:] = weights.reshape(groups, -1, layer.terms)
        if groups > size:
            filters[-size:] = filters[groups - size : groups]
        in_lanes = filters.reshape(-1, size, *shape[1:]).transpose(2, 0, 3, 1)
        packed = aligned_empty(filters.size, layer.dtype)
        packed.reshape(in_lanes.shape)[...] = in_lanes
        return (packed,)

    return LayerRunner(_job(_turned(layer) if tall else layer), pack, ("depthwise", tall))
