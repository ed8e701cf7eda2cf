"""Transforms the weights to U[chunk][point][panel], in the order that the tiles use them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastconv.cpu.layers import im2col
from fastconv.cpu.layers.chunks import (
    Panel,
    cut_chunks,
    cut_panels,
)
from fastconv.cpu.layers.weights import Gathering, describe_gathering
from fastconv.cpu.layers.winograd.choose import Design
from fastconv.cpu.layers.winograd.transforms import (
    SLAB_BYTES,
    WEIGHTS,
    Passes,
    describe_passes,
    transform_tile,
)
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, call, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes_of


class _Packing(NamedTuple):
    gathering: Pointer[Gathering]
    transform_tile: int
    to_points: Pointer[Passes]
    point_rows: int
    point_columns: int
    panels: Pointer[Panel]
    inputs: int
    layers: int
    taps: int  # of a layer
    filters: Pointer[Real]
    weights: Pointer[Real]
    packed: Pointer[Real]


@routine
def _pack_panel(task: Pointer[_Packing], index: int) -> int:
    t = task[0]
    column, width, chunk_column, chunk_width, _, outputs, first_weight = t.panels[index]
    g, slab, terms = t.gathering[0], t.to_points[0].slab, t.layers * t.inputs
    start = (chunk_column * t.point_rows * t.point_columns + column - chunk_column) * terms
    for first in range(0, t.inputs, slab // width):
        count = clamp(t.inputs - first, 1, slab // width)
        weights = t.weights + (first_weight + first * g.input_stride)
        call(g.gather, t.gathering, weights, count, outputs, width, t.filters, slab)
        for layer in range(t.layers):
            call(
                t.transform_tile,
                t.to_points,
                count * width,
                t.filters + layer * t.taps * slab,
                t.to_points[0].columns * slab,
                slab,
                t.packed + (start + (layer * t.inputs + first) * width),
                t.point_columns * chunk_width * terms,
                chunk_width * terms,
                t.point_rows,
                0,
                t.weights,
            )
    return 0


def _block_diagonal(weights: np.ndarray, joined: int) -> np.ndarray:
    blocks = weights.reshape(-1, joined, weights.shape[1], math.prod(weights.shape[2:]))
    matrix = np.zeros((*blocks.shape[:3], joined, blocks.shape[3]), weights.dtype)
    for i in range(joined):
        matrix[:, i, :, i] = blocks[:, i]
    return matrix


def _faint_filters(weights: np.ndarray, faint: float) -> np.ndarray:
    """(group, output): whether all its weights are so small that their transform loses digits."""
    first: tuple = ..., *[0] * (weights.ndim - 2)
    suspects = np.abs(weights[first]) < faint
    if suspects.any():
        largest = np.abs(weights[suspects]).max(axis=tuple(range(1, weights.ndim - 1)))
        suspects[suspects.nonzero()] = (largest > 0) & (largest < faint)
    return suspects


def packer(design: Design) -> Callable[..., tuple]:
    layer, pair, dtype = design.layer, design.pair, design.layer.dtype
    panels, vectors = cut_panels(cut_chunks(layer), layer), -(-layer.outputs // lanes_of(dtype))
    packing = _Packing(
        describe_gathering(layer),
        transform_tile.compile(Real=dtype),
        describe_passes(pair, WEIGHTS, dtype),
        pair[0].points,
        pair[1].points,
        panels,
        layer.inputs,
        design.layers,
        pair[0].taps * pair[1].taps,
        Scratch(layer.geometry.taps * SLAB_BYTES),
        *map(Operand, range(2)),
    )
    job = Job(_pack_panel.compile(Real=dtype), packing, len(panels), design.pack_seconds)
    pack_plainly, faint = im2col.packer(design.original), design.faint

    def pack(workers: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        packed = aligned_empty(design.packed_size, dtype)
        joined = _block_diagonal(weights, design.joined) if design.joined > 1 else weights
        job(workers, joined, packed)
        # A bias of NaN sends a filter's outputs to be repaired.
        shifts = np.where(_faint_filters(weights, faint).ravel(), np.nan, bias)
        biases = np.zeros((layer.groups, vectors * lanes_of(dtype)), dtype)
        biases[:, : layer.outputs] = shifts.reshape(layer.groups, -1)
        return packed, biases, *pack_plainly(workers, weights, bias)

    return pack
