"""Transforms the weights to U[range of channels][point][panel], in the order of their use."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.layer import Layer
from fastconv.cpu import tuning
from fastconv.cpu.layers import packing as plain
from fastconv.cpu.layers.channels import Panel, count_columns, cut_panels
from fastconv.cpu.layers.weights import WeightGathering, describe_gathering, gather
from fastconv.cpu.layers.winograd.algorithms import Algorithm
from fastconv.cpu.layers.winograd.choose import BLOCK_INPUTS, faintest
from fastconv.cpu.layers.winograd.transforms import (
    WEIGHTS,
    WinogradPasses,
    describe_transform,
    transform_inputs,
)
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, inline, routine
from fastconv.cpu.runtime.aligned import aligned_empty, row_pitch
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import prefetch


class WinogradPacking(NamedTuple):
    gathering: Pointer[WeightGathering]
    to_points: WinogradPasses
    panels: Pointer[Panel]
    inputs: int
    planes: int
    taps: int  # of a plane
    faint: float
    filters: Pointer[Real]  # [tap][input][output], of one block
    tap_pitch: int
    lines: Pointer[int]  # a weight in each cache line of the first block
    line_count: int
    weights: Pointer[Real]
    bias: Pointer[Real]
    packed: Pointer[Real]
    biases: Pointer[Real]  # by column


@inline
def _is_faint(t: WinogradPacking, weights: Pointer) -> bool:
    """Whether all a filter's weights are so small that their transform loses digits."""
    g, found = t.gathering[0], False
    for c in range(t.inputs):
        for tap in range(g.lines * g.taps):
            place = g.starts[tap // g.taps] + tap % g.taps * g.tap_stride
            size = abs(weights[c * g.input_stride + place])
            if not size < t.faint:
                return False
            found |= size > 0
    return found


@inline
def prefetch_block(t: WinogradPacking, p: Panel, first: int, line: int, count: int) -> int:
    """Some lines of a block, too scattered for the hardware to foresee. Returns the next line."""
    weights = t.weights + (p.first_weight + first * t.gathering[0].input_stride)
    stop = clamp(line + count, 0, t.line_count) if first < t.inputs else 0
    while line < stop:
        prefetch(weights + t.lines[line])
        line += 1
    return line


@routine
def pack_block(
    settings: Pointer[WinogradPacking], index: int, first: int, target: Pointer[Real], pitch: int
) -> int:
    """A panel's block of inputs from `first` on, to points `pitch` apart. Returns how many."""
    t = settings[0]
    p, g, band = t.panels[index], t.gathering[0], t.to_points.band
    count, weights = clamp(t.inputs - first, 1, BLOCK_INPUTS), t.weights + p.first_weight
    gather(
        t.gathering,
        weights + first * g.input_stride,
        count,
        p.outputs,
        p.width,
        t.filters,
        t.tap_pitch,
    )
    size, apart = count * p.width, (t.to_points.read_columns * t.tap_pitch, t.tap_pitch)
    line, share = 0, t.line_count * band // (2 * t.planes * size)  # the products fetch the rest
    for plane in range(t.planes):
        filters = t.filters + plane * t.taps * t.tap_pitch
        rows = target + plane * t.inputs * p.width
        for i in range(0, size, band):
            channels = clamp(size - i, 1, band)
            line = prefetch_block(t, p, first + count, line, share)
            transform_inputs(t.to_points, channels, filters + i, apart, rows + i, pitch)
    for k in range(0 if first else p.width):
        t.biases[p.first_column + k] = t.bias[p.first_output + k] if k < p.outputs else 0
        if k < p.outputs and _is_faint(t, weights + k * g.output_stride):
            t.biases[p.first_column + k] = np.nan  # which sends its outputs to be repaired
    return count


@routine
def _pack_panel(task: Pointer[WinogradPacking], index: int) -> int:
    t = task[0]
    p, terms = t.panels[index], t.planes * t.inputs
    points = t.to_points.rows * t.to_points.columns
    panel = t.packed + (p.range_column * points + p.first_column - p.range_column) * terms
    for first in range(0, t.inputs, BLOCK_INPUTS):
        pack_block(task, index, first, panel + first * p.width, p.range_width * terms)
    return 0


def block_pitch(layer: Layer) -> int:
    """Room for one tap or one point of a block."""
    width = dense.panel_widths(layer.outputs, layer.dtype)[0]
    return row_pitch(min(layer.inputs, BLOCK_INPUTS) * width, layer.dtype.itemsize)


def _block_lines(layer: Layer) -> np.ndarray:
    outputs = min(layer.outputs, dense.panel_widths(layer.outputs, layer.dtype)[0])
    counts = outputs, min(layer.inputs, BLOCK_INPUTS), *layer.geometry.kernel_shape
    axes = (np.arange(n) * step for n, step in zip(counts, layer.weight_strides[1:], strict=True))
    line = CACHE_LINE // layer.dtype.itemsize
    return np.unique(sum(np.ix_(*axes)) // line) * line


def describe_packing(
    layer: Layer, pair: tuple[Algorithm, Algorithm], *arrays: Pointer[Real]
) -> WinogradPacking:
    """The arrays are the last four fields."""
    taps, pitch = pair[0].taps * pair[1].taps, block_pitch(layer)
    (weights, bias, packed, biases), lines = arrays, _block_lines(layer)
    return WinogradPacking(
        gathering=describe_gathering(layer),
        to_points=describe_transform(pair, WEIGHTS, layer.dtype),
        panels=cut_panels(layer),
        inputs=layer.inputs,
        planes=layer.geometry.taps // taps,
        taps=taps,
        faint=faintest(layer.dtype),
        filters=Scratch(layer.dtype, layer.geometry.taps * pitch),
        tap_pitch=pitch,
        lines=lines,
        line_count=len(lines),
        weights=weights,
        bias=bias,
        packed=packed,
        biases=biases,
    )


@cached
def packer(layer: Layer, pair: tuple[Algorithm, Algorithm]) -> Callable[..., tuple]:
    dtype, columns = layer.dtype, count_columns(layer)
    record = describe_packing(layer, pair, *map(Operand, range(4)))
    size = pair[0].points * pair[1].points * record.planes * layer.inputs * columns
    seconds = size * dtype.itemsize * tuning.WINOGRAD_WEIGHTS_SECONDS
    job = Job(_pack_panel.compile(Real=dtype), record, len(cut_panels(layer)), seconds)
    pack_plainly = plain.packer(layer)

    def pack(workers: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        packed, biases = aligned_empty(size, dtype), np.empty(columns, dtype)
        job(workers, weights, bias, packed, biases)
        return packed, biases, *pack_plainly(workers, weights, bias)

    return pack
