"""Packs weights as the dense product takes them: all before a job, or a range within its task."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.layer import Layer
from fastconv.cpu import tuning
from fastconv.cpu.layers.channels import Panel, channel_ranges, count_columns, cut_panels
from fastconv.cpu.layers.weights import WeightGathering, describe_gathering, gather
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job

PACKED_INPUTS = 32  # at a time, so that their weights stay in the cache until all taps are taken


class _PanelPacking(NamedTuple):
    gathering: Pointer[WeightGathering]
    panels: Pointer[Panel]
    inputs: int
    terms: int
    weights: Pointer[Real]
    bias: Pointer[Real]
    packed: Pointer[Real]


@routine
def _pack_panel(task: Pointer[_PanelPacking], index: int) -> int:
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


class RangePacking(NamedTuple):
    packing: Pointer[_PanelPacking]  # into room for one range
    first_panels: Pointer[int]  # of each range, and then their number


@routine
def pack_range(settings: Pointer[RangePacking], number: int) -> int:
    t = settings[0]
    for index in range(t.first_panels[number], t.first_panels[number + 1]):
        _pack_panel(t.packing, index)
    return 0


def packed_bytes(layer: Layer) -> int:
    return count_columns(layer) * (layer.terms + 1) * layer.dtype.itemsize


def _describe_packing(layer: Layer, panels: np.ndarray, *arrays: Pointer[Real]) -> _PanelPacking:
    """The arrays are the last three fields."""
    return _PanelPacking(describe_gathering(layer), panels, layer.inputs, layer.terms, *arrays)


@cached
def packer(layer: Layer) -> Callable[..., tuple]:
    dtype, panels, nbytes = layer.dtype, cut_panels(layer), packed_bytes(layer)
    record = _describe_packing(layer, panels, *map(Operand, range(3)))
    seconds = nbytes * tuning.WEIGHT_PACK_SECONDS
    job = Job(_pack_panel.compile(Real=dtype), record, len(panels), seconds)

    def pack(workers: int | None, weights: np.ndarray, bias: np.ndarray) -> tuple:
        packed = aligned_empty(nbytes // dtype.itemsize, dtype)
        job(workers, weights, bias, packed)
        return (packed,)

    return pack


def describe_range_packing(layer: Layer) -> RangePacking:
    """For a job whose operands after the source and the result are the weights and the bias."""
    panels = Panel(*cut_panels(layer).T)
    starts = [*(channels.first_column for channels in channel_ranges(layer)), count_columns(layer)]
    in_ranges = panels._replace(first_column=panels.first_column - panels.range_column)
    room = Scratch(layer.dtype, int(np.max(panels.range_width)) * (layer.terms + 1))
    packing = _describe_packing(layer, np.column_stack(in_ranges), Operand(2), Operand(3), room)
    return RangePacking(packing, np.searchsorted(panels.first_column, starts))
