"""The im2col method: each output pixel is a row of the matrix, and `gemm` multiplies it by W.

The matrix never exists. With channels last, a window is a few runs of samples in the patch, so a
row is just the place of its first sample.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.chunks import (
    Chunk,
    Panel,
    count_columns,
    cut_chunks,
    cut_panels,
    is_staged,
)
from fastconv.cpu.layers.patches import Access, make_access, tap_offsets
from fastconv.cpu.layers.tasks import Dimension, Division, dimensions, divide, spread_rows
from fastconv.cpu.layers.weights import Gathering, describe_gathering
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, call, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes_of

PACKED_INPUTS = 32  # at a time, so that their weights stay in the cache until all taps are taken


class _Task(NamedTuple):
    access: Access
    multiply: int
    product: Pointer[dense.Product]
    chunks: Pointer[Chunk]
    chunk_count: int
    shares: int
    inputs: int
    column_size: int  # the bias and the weights of one output channel
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]


@routine
def _multiply_bundle(task: Pointer[_Task], index: int) -> int:
    t = task[0]
    a, patches = t.access, t.access.patches[0]
    share = index // patches.bundles
    bundle, held = index - share * patches.bundles, -1
    rows = call(a.list_units, a.patches, bundle)
    for number in range(t.chunk_count * share // t.shares, t.chunk_count * (share + 1) // t.shares):
        chunk = t.chunks[number]
        source = t.source + chunk.first_input * a.source_channel
        result = t.result + chunk.first_output * a.result_channel
        if patches.buffer_slot:
            if chunk.first_input != held:
                channels = chunk.groups * t.inputs
                call(
                    a.read,
                    a.patches,
                    bundle,
                    source,
                    channels,
                    a.source_channel,
                    a.buffer,
                    held + 1,
                )
            source, held = a.buffer, chunk.first_input
        target = a.stage if patches.stage_slot else result
        for group in range(chunk.groups):
            samples, column = source + group * t.inputs, group * chunk.columns
            weights = t.packed + (chunk.first_column + column) * t.column_size
            call(t.multiply, t.product, samples, weights, target + column, rows, chunk.columns)
        if patches.stage_slot:
            call(a.write, a.patches, bundle, a.stage, result, chunk.outputs, a.result_channel)
    return 0


class _Packing(NamedTuple):
    gathering: Pointer[Gathering]
    panels: Pointer[Panel]
    inputs: int
    terms: int
    weights: Pointer[Real]
    bias: Pointer[Real]
    packed: Pointer[Real]


@routine
def _pack_panel(task: Pointer[_Packing], index: int) -> int:
    t = task[0]
    p, g = t.panels[index], t.gathering[0]
    panel = t.packed + p.first_column * (t.terms + 1)
    for k in range(p.width):
        panel[k] = t.bias[p.first_output + clamp(k, 0, p.outputs - 1)]
    for c in range(0, t.inputs, PACKED_INPUTS):
        weights, rows = t.weights + (p.first_weight + c * g.input_stride), panel + (1 + c) * p.width
        count = clamp(t.inputs - c, 1, PACKED_INPUTS)
        call(g.gather, t.gathering, weights, count, p.outputs, p.width, rows, t.inputs * p.width)
    return 0


def supports(layer: Layer) -> bool:
    return not layer.transposed


def _packed_bytes(layer: Layer) -> int:
    return count_columns(layer) * (layer.terms + 1) * layer.dtype.itemsize


def _spacing(layer: Layer) -> int:
    """The dilation along rows that windows take on themselves, so that rows are read whole."""
    last = layer.geometry[-1]
    short = last.extent <= min(last.size // 2, costs.WIDEST_DILATION)
    return last.dilation if short and layer.inputs >= lanes_of(layer.dtype) else 1


def _cut(layer: Layer) -> list[Dimension]:
    return dimensions(spread_rows(layer) if _spacing(layer) > 1 else layer)


def _in_place(layer: Layer) -> bool:
    return layer.source_strides[1] == 1 and all(
        len(a.interior()) == a.outputs for a in layer.geometry
    )


def _run_seconds(layer: Layer) -> float:
    cut, vectors = _cut(layer), layer.pixels * count_columns(layer) / lanes_of(layer.dtype)
    chunk = cut_chunks(layer)[0]
    reading = costs.read_seconds(layer, cut, chunk.groups * layer.inputs)
    writing = costs.write_seconds(layer, cut, chunk.outputs)
    return (
        vectors * costs.product_seconds(layer.terms, layer.outputs, layer.dtype)
        + reading * (costs.IN_PLACE_SHARE if _in_place(layer) else 1)
        + writing * (1 if is_staged(layer) else costs.IN_PLACE_SHARE)
    )


def cost(layer: Layer) -> float:
    return _run_seconds(layer) + costs.packing_seconds(layer, _packed_bytes(layer))


def _job(layer: Layer, chunks: list[Chunk]) -> Job:
    dtype, seconds = layer.dtype, _run_seconds(layer)
    channels = max(chunk.groups for chunk in chunks) * layer.inputs
    pitch = 0 if _in_place(layer) else costs.pixel_pitch(channels, dtype)
    widest = max(chunk.groups * chunk.columns for chunk in chunks)
    pixel_bytes, weight_bytes = channels * dtype.itemsize, _packed_bytes(layer)

    def fits(division: Division) -> bool:
        nbytes = division.samples * pixel_bytes
        if division.units <= costs.FEWEST_ROWS:
            return nbytes <= costs.WORKSPACE_BYTES
        return nbytes <= costs.PATCH_BYTES and division.units <= costs.MOST_ROWS

    def total_seconds(division: Division, shares: int) -> float:
        reads = max(shares, layer.groups * layer.inputs / channels) * division.samples * pixel_bytes
        spare_rows = 1 / division.units  # what the last tile of a bundle wastes
        return seconds * (1 + spare_rows) + division.bundles * (
            reads * costs.READ_SECONDS + weight_bytes * costs.STREAM_SECONDS
        )

    division, shares = divide(layer, _cut(layer), fits, total_seconds, len(chunks))
    access, patches = make_access(layer, division, pitch, widest if is_staged(layer) else 0)
    starts, length = tap_offsets(patches, division)[..., :: _spacing(layer)], layer.inputs
    if patches.columns.sample_pitch * _spacing(layer) == length:
        starts, length = starts[..., 0], length * starts.shape[-1]
    product = dense.describe(
        dtype, starts.ravel(), length, patches.sources, patches.targets, division.units, True
    )
    task = _Task(
        access,
        dense.multiply.compile(Real=dtype),
        product,
        np.array(chunks, np.int64),
        len(chunks),
        shares,
        layer.inputs,
        layer.terms + 1,
        *map(Operand, range(3)),
    )
    return Job(_multiply_bundle.compile(Real=dtype), task, patches.bundles * shares, seconds)


def packer(layer: Layer) -> Callable[..., tuple]:
    dtype, chunks, nbytes = layer.dtype, cut_chunks(layer), _packed_bytes(layer)
    panels, operands = cut_panels(chunks, layer), map(Operand, range(3))
    packing = _Packing(describe_gathering(layer), panels, layer.inputs, layer.terms, *operands)
    job = Job(_pack_panel.compile(Real=dtype), packing, len(panels), nbytes * costs.PACK_SECONDS)

    def pack(workers: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        packed = aligned_empty(nbytes // dtype.itemsize, dtype)
        job(workers, weights, bias, packed)
        return (packed,)

    return pack


def prepare(layer: Layer) -> LayerRunner:
    return LayerRunner(_job(layer, cut_chunks(layer)), packer(layer), "im2col")
