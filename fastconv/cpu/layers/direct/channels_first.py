"""Layers of few channels a group, on planes: the lanes of a vector are neighbouring pixels.

A task slides down one group's patches for each output channel. Nothing is transposed, and with
zero padding nothing is copied, so this is the quickest way for channels-first arrays.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.direct.register_tile import (
    HAS_MASKS,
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
from fastconv.cpu.layers.tasks import (
    Dimension,
    Division,
    count_units,
    dimensions,
    divide,
    spread_rows,
)
from fastconv.cpu.runtime import Operand, Pointer, Real, call, itemsize, routine
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of
from fastconv.cpu.simd.masked import store_first

VARIANTS = tuple(Variant(taps, s if taps > 1 else 1, s) for taps in (1, 3, 5, 7) for s in (1, 2))
_slide = sliding_sums(VARIANTS, broadcast=True)


class _Task(NamedTuple):
    access: Access
    window: Window
    spread: int
    groups: int
    shares: int
    inputs: int
    outputs: int
    input_pitch: int  # in the buffer
    filter_size: int
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]


@routine
def _filter_bundle(task: Pointer[_Task], index: int) -> int:
    t = task[0]
    a, p = t.access, t.access.patches[0]
    share, size, pitch = index // p.bundles, lanes(t.packed), p.rows.output_pitch
    bundle, first = index - share * p.bundles, t.groups * share // t.shares
    units = call(a.list_units, a.patches, bundle)
    for group in range(first, t.groups * (share + 1) // t.shares):
        source = t.source + group * t.inputs * a.source_channel
        if p.buffer_slot:
            for c in range(t.inputs):
                plane, buffer = source + c * a.source_channel, a.buffer + c * t.input_pitch
                call(a.read, a.patches, bundle, plane, 1, 1, buffer, group - first)
            source = a.buffer
        for k in range(group * t.outputs, (group + 1) * t.outputs):
            weights, result = t.packed + k * t.filter_size, t.result + k * a.result_channel
            for unit in range(units):
                kept, width, top, bottom, begin, end = p.units[unit]
                samples, inside = source + p.sources[unit], bits_between(top, bottom)
                target = (a.stage if p.stage_slot else result) + p.targets[unit]
                left, last = 0, width - size
                while True:  # the last vector overlaps the one before it
                    j = left * t.spread
                    if not j * itemsize(weights) & (CACHE_LINE - 1):
                        prefetch_next(
                            t.window,
                            samples + j,
                            t.window.pitch,
                            target + (left + LENGTH * pitch),
                            pitch,
                        )
                    sums = _slide(t.window, samples + j, weights, inside, begin - j, end - j)
                    store_first(target + left, pitch, sums, kept)
                    if left >= last:
                        break
                    left = left + size if left + size < last else last
            if p.stage_slot:
                call(a.write, a.patches, bundle, a.stage, result, 1, 1)
    return 0


def _spacing(layer: Layer) -> int:
    """The dilation along rows that tiles take on themselves, to keep their lanes adjacent."""
    dilation = layer.geometry[-1].dilation
    return dilation if dilation <= costs.WIDEST_DILATION else 1


def _cut(layer: Layer) -> list[Dimension]:
    layer = spread_rows(layer) if _spacing(layer) > 1 else layer
    return dimensions(layer, (1, LENGTH, lanes_of(layer.dtype)))


def _variant(cut: list[Dimension]) -> Variant:
    return choose_variant(VARIANTS, cut[1].axis.taps, cut[1].stride, cut[2].stride)


def _in_place(layer: Layer, cut: list[Dimension]) -> bool:
    """A padded copy repays itself once its samples are used a few dozen times."""
    seldom = layer.outputs * layer.geometry.taps <= costs.UNCOPIED_TERMS
    seldom &= layer.inputs <= costs.UNCOPIED_INPUTS
    adjacent = cut[2].step * cut[2].source_stride == 1
    return HAS_MASKS and seldom and adjacent and can_guard(cut, 1, _variant(cut))


def seconds(layer: Layer) -> float:
    cut, dtype = _cut(layer), layer.dtype
    if cut[2].stride > 2 or layer.terms > MOST_TERMS:
        return math.inf
    channels, columns = layer.groups * layer.outputs, cut[2]
    vectors = count_units(layer, cut) * LENGTH * channels
    total = vectors * costs.sliding_seconds(layer.terms, _variant(cut))
    if _in_place(layer, cut):
        at_edges = min(1, 2 / cut[1].units + 2 / columns.units) * layer.geometry.reads_fill
        total *= 1 + at_edges * costs.GUARD_LOSS
        samples = layer.batch * layer.groups * layer.inputs * math.prod(layer.geometry.input_shape)
        total += costs.move_seconds(samples, True, 1, dtype) * costs.IN_PLACE_SHARE
    else:
        total += costs.read_seconds(layer, cut, 1)
    if columns.spacing * columns.result_stride != 1 or columns.axis.outputs < lanes_of(dtype):
        total += costs.write_seconds(layer, cut, 1)
    return total + costs.packing_seconds(layer, channels * layer.terms * dtype.itemsize)


def _job(layer: Layer, cut: list[Dimension], variant: Variant) -> Job:
    dtype, estimate, (_, rows, columns) = layer.dtype, seconds(layer), cut
    pixel_bytes, size = layer.inputs * dtype.itemsize, lanes_of(dtype)
    in_place = _in_place(layer, cut)

    def fits(division: Division) -> bool:
        return division.samples * pixel_bytes <= costs.PLANES_BYTES

    def total_seconds(division: Division, shares: int) -> float:
        reads = division.samples * pixel_bytes * costs.READ_SECONDS + costs.PATCH_SECONDS
        return estimate + division.bundles * reads * (layer.groups + shares)

    division, shares = divide(layer, cut, fits, total_seconds, layer.groups)
    narrow = columns.units // division.parts[2] < 2 and columns.axis.outputs % size
    staged = narrow or columns.spacing * columns.result_stride != 1
    pitches = int(not in_place), int(bool(staged))
    access, patches = make_access(layer, division, *pitches, layer.inputs, whole=2)
    input_pitch = division.slots * patches.buffer_slot + size
    planes = np.arange(layer.inputs) * (layer.source_strides[1] if in_place else input_pitch)
    offsets = np.add.outer(
        planes,
        tap_offsets(patches, division)[:, :: variant.taps, :: _spacing(layer)].swapaxes(1, 2),
    )
    pitch = patches.rows.sample_pitch * rows.stride // variant.stride
    reach = LENGTH * variant.stride
    new_rows = range(reach + variant.taps // 2, 2 * reach, LENGTH) if in_place else []
    ahead = [row * pitch for row in new_rows] if layer.inputs == 1 else []
    task = _Task(
        access,
        make_window(
            VARIANTS.index(variant),
            pitch,
            offsets,
            _spacing(layer),
            size * variant.spread,
            ahead,
            dtype,
        ),
        variant.spread,
        layer.groups,
        shares,
        layer.inputs,
        layer.outputs,
        input_pitch,
        layer.terms + 1,
        *map(Operand, range(3)),
    )
    return Job(_filter_bundle.compile(Real=dtype), task, patches.bundles * shares, estimate)


def prepare(layer: Layer) -> LayerRunner:
    cut = _cut(layer)

    def pack(_: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        by_columns = weights.reshape(-1, cut[1].axis.taps, layer.geometry[-1].taps).swapaxes(1, 2)
        packed = np.empty((len(bias), 1 + layer.terms), layer.dtype)
        packed[:, 0], packed[:, 1:] = bias, by_columns.reshape(len(bias), -1)
        return (packed,)

    return LayerRunner(_job(layer, cut, _variant(cut)), pack, "planes")
