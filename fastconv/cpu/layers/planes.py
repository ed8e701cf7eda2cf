"""Layers of few channels a group, on planes: the lanes of a vector are neighbouring pixels.

A task copies one group's patches with their padding, and slides down them for each output
channel. Nothing is transposed, so this is the quickest way for channels-first arrays.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu.layers import tuning
from fastconv.cpu.layers.division import Dimension, Division, count_units, dimensions, divide
from fastconv.cpu.layers.patches import Access, make_access, tap_offsets
from fastconv.cpu.layers.sliding import LENGTH, MOST_TERMS, Variant, choose_variant, sliding_sums
from fastconv.cpu.native import Operand, Pointer, Real, call, routine
from fastconv.cpu.scattered import prefetch_rows, store_first
from fastconv.cpu.simd import lanes, lanes_of
from fastconv.cpu.threads import Job

VARIANTS = tuple(Variant(taps, s if taps > 1 else 1, s) for taps in (1, 3, 5, 7) for s in (1, 2))
_slide = sliding_sums(VARIANTS, broadcast=True)


class _Task(NamedTuple):
    access: Access
    variant: int
    spread: int
    pitch: int
    offsets: Pointer[int]
    lines: int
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
        for c in range(t.inputs):
            source = t.source + (group * t.inputs + c) * a.source_channel
            buffer = a.buffer + c * t.input_pitch
            call(a.read, a.patches, bundle, source, 1, 1, buffer, group - first)
        for k in range(group * t.outputs, (group + 1) * t.outputs):
            weights, result = t.packed + k * t.filter_size, t.result + k * a.result_channel
            for unit in range(units):
                samples = a.buffer + p.sources[unit]
                target = (a.stage if p.stage_slot else result) + p.targets[unit]
                left, last, kept = 0, p.widths[unit] - size, p.heights[unit]
                while True:  # the last vector overlaps the one before it
                    corner = samples + left * t.spread
                    prefetch_rows(target + (left + LENGTH * pitch), pitch, LENGTH)
                    sums = _slide(t.variant, corner, t.pitch, t.offsets, t.lines, weights)
                    store_first(target + left, pitch, sums, kept)
                    if left >= last:
                        break
                    left = left + size if left + size < last else last
            if p.stage_slot:
                call(a.write, a.patches, bundle, a.stage, result, 1, 1)
    return 0


def _cut(layer: Layer) -> list[Dimension]:
    return dimensions(layer, (1, LENGTH, lanes_of(layer.dtype)))


def _variant(cut: list[Dimension]) -> Variant:
    return choose_variant(VARIANTS, cut[1].axis.taps, cut[1].stride, cut[2].stride)


def seconds(layer: Layer) -> float:
    cut, dtype = _cut(layer), layer.dtype
    if cut[2].stride > 2 or layer.terms > MOST_TERMS:
        return math.inf
    vectors = count_units(layer, cut) * LENGTH * layer.groups * layer.outputs
    planes, columns = layer.batch * layer.groups * layer.inputs, cut[2]
    along_rows = lanes_of(dtype) if columns.step * columns.source_stride == 1 else 1
    reading = tuning.move_seconds(planes * math.prod(layer.geometry.input_shape), along_rows, dtype)
    if columns.spacing * columns.result_stride != 1:
        reading += tuning.move_seconds(layer.pixels * layer.groups * layer.outputs, 1, dtype)
    starts = planes * math.prod(d.phases for d in cut) * tuning.PATCH_SECONDS
    return vectors * tuning.sliding_seconds(layer.terms, _variant(cut)) + reading / 2 + starts


def _job(layer: Layer, cut: list[Dimension], variant: Variant) -> Job:
    dtype, estimate, (_, rows, columns) = layer.dtype, seconds(layer), cut
    pixel_bytes, size = layer.inputs * dtype.itemsize, lanes_of(dtype)

    def fits(division: Division) -> bool:
        return division.samples * pixel_bytes <= tuning.PLANES_BYTES

    def total_seconds(division: Division, shares: int) -> float:
        reads = division.samples * pixel_bytes * tuning.READ_SECONDS + tuning.PATCH_SECONDS
        return estimate + division.bundles * reads * (layer.groups + shares)

    division, shares = divide(layer, cut, fits, total_seconds, layer.groups)
    narrow = columns.units // division.parts[2] < 2 and columns.axis.outputs % size
    staged = narrow or columns.spacing * columns.result_stride != 1
    access, patches = make_access(layer, division, 1, 1 if staged else 0, layer.inputs, whole=2)
    input_pitch = division.slots * patches.buffer_slot + size
    offsets = tap_offsets(patches, division)[:, :: variant.taps].swapaxes(1, 2)
    task = _Task(
        access,
        VARIANTS.index(variant),
        variant.spread,
        patches.rows.sample_pitch * rows.stride // variant.stride,
        np.add.outer(np.arange(layer.inputs) * input_pitch, offsets.ravel()),
        layer.terms // variant.taps,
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
        by_columns = weights.reshape(-1, cut[1].axis.taps, cut[2].axis.taps).swapaxes(1, 2)
        return (np.concatenate([bias[:, None], by_columns.reshape(weights.shape)], axis=1),)

    return LayerRunner(_job(layer, cut, _variant(cut)), pack, "planes")
