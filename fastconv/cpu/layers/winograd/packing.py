"""Transforms the weights to U[range of channels][point][panel], in the order of their use."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.layer import Layer
from fastconv.cpu import tuning
from fastconv.cpu.layers import im2col
from fastconv.cpu.layers.channels import Panel, count_columns, cut_panels
from fastconv.cpu.layers.weights import WeightGathering, describe_gathering, gather
from fastconv.cpu.layers.winograd.algorithms import Algorithm
from fastconv.cpu.layers.winograd.choose import faintest
from fastconv.cpu.layers.winograd.transforms import (
    WEIGHTS,
    WinogradPasses,
    describe_transform,
    transform_inputs,
)
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job


class _WinogradPacking(NamedTuple):
    gathering: Pointer[WeightGathering]
    to_points: WinogradPasses
    panels: Pointer[Panel]
    inputs: int
    planes: int
    taps: int  # of a plane
    filters: Pointer[Real]
    weights: Pointer[Real]
    packed: Pointer[Real]


@routine
def _pack_panel(task: Pointer[_WinogradPacking], index: int) -> int:
    t = task[0]
    p, band, terms = t.panels[index], t.to_points.band, t.planes * t.inputs
    points, apart = t.to_points.rows * t.to_points.columns, (t.to_points.read_columns * band, band)
    panel = t.packed + (p.range_column * points + p.first_column - p.range_column) * terms
    for first in range(0, t.inputs, band // p.width):
        count = clamp(t.inputs - first, 1, band // p.width)
        weights = t.weights + (p.first_weight + first * t.gathering[0].input_stride)
        gather(t.gathering, weights, count, p.outputs, p.width, t.filters, band)
        for plane in range(t.planes):
            filters, rows = (
                t.filters + plane * t.taps * band,
                panel + (plane * t.inputs + first) * p.width,
            )
            transform_inputs(
                t.to_points, count * p.width, filters, apart, rows, p.range_width * terms
            )
    return 0


def _faint_filters(weights: np.ndarray, faint: float) -> np.ndarray:
    """(group, output): whether all its weights are so small that their transform loses digits."""
    first: tuple = ..., *[0] * (weights.ndim - 2)
    suspects = np.abs(weights[first]) < faint
    if suspects.any():
        largest = np.abs(weights[suspects]).max(axis=tuple(range(1, weights.ndim - 1)))
        suspects[suspects.nonzero()] = (largest > 0) & (largest < faint)
    return suspects


@cached
def packer(layer: Layer, pair: tuple[Algorithm, Algorithm]) -> Callable[..., tuple]:
    dtype, panels, taps = layer.dtype, cut_panels(layer), pair[0].taps * pair[1].taps
    to_points, columns = describe_transform(pair, WEIGHTS, dtype), count_columns(layer)
    record = _WinogradPacking(
        gathering=describe_gathering(layer),
        to_points=to_points,
        panels=panels,
        inputs=layer.inputs,
        planes=layer.geometry.taps // taps,
        taps=taps,
        filters=Scratch(dtype, layer.geometry.taps * to_points.band),
        weights=Operand(0),
        packed=Operand(1),
    )
    size = pair[0].points * pair[1].points * layer.terms // taps * columns
    seconds = size * dtype.itemsize * tuning.WINOGRAD_WEIGHTS_SECONDS
    job = Job(_pack_panel.compile(Real=dtype), record, len(panels), seconds)
    pack_plainly, faint = im2col.packer(layer), faintest(dtype)

    def pack(workers: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        packed = aligned_empty(size, dtype)
        job(workers, weights, packed)
        # A bias of NaN sends a filter's outputs to be repaired.
        shifts = np.where(_faint_filters(weights, faint).ravel(), np.nan, bias)
        biases = np.zeros((layer.groups, columns // layer.groups), dtype)
        biases[:, : layer.outputs] = shifts.reshape(layer.groups, -1)
        return packed, biases, *pack_plainly(workers, weights, bias)

    return pack
