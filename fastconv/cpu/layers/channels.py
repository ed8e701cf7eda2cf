"""Cuts a layer's output channels into ranges that are computed together, and those into panels."""

import itertools
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.layer import Layer
from fastconv.cpu.products import dense
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.simd import lanes_of

RANGE_BYTES = 256  # of one pixel's outputs


class ChannelRange(NamedTuple):
    """Some output channels of one group, or all those of a few small groups."""

    first_input: int
    first_output: int
    outputs: int
    first_column: int  # among the packed weights, where each group has whole vectors
    groups: int
    columns: int  # of each group


class Panel(NamedTuple):
    first_column: int
    width: int
    range_column: int  # the first of its range
    range_width: int
    first_output: int
    outputs: int  # the other columns are zeros
    first_weight: int


def _even_cuts(count: int, longest: int) -> list[tuple[int, int]]:
    """Near-equal ranges, of an even number so that they can be shared out evenly."""
    parts = 1 if count <= longest else min(count, -(-count // (2 * longest)) * 2)
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


@cached
def _ranges(groups: int, inputs: int, outputs: int, dtype: np.dtype) -> list[ChannelRange]:
    columns, panel = dense.padded_columns(outputs, dtype), dense.STRIP * lanes_of(dtype)
    widest = max(panel, RANGE_BYTES // dtype.itemsize)
    together = -(-widest // (2 * max(inputs, outputs))) if columns == outputs else 1
    cuts = [(a * panel, b * panel) for a, b in _even_cuts(-(-columns // panel), widest // panel)]
    return [
        ChannelRange(
            first_input=group * inputs,
            first_output=group * outputs + left,
            outputs=(stop - group) * (min(right, outputs) - left),
            first_column=group * columns + left,
            groups=stop - group,
            columns=min(right, columns) - left,
        )
        for group, stop in _even_cuts(groups, together)
        for left, right in cuts
    ]


def channel_ranges(layer: Layer) -> list[ChannelRange]:
    return _ranges(layer.groups, layer.inputs, layer.outputs, layer.dtype)


def count_columns(layer: Layer) -> int:
    return layer.groups * dense.padded_columns(layer.outputs, layer.dtype)


def is_staged(layer: Layer) -> bool:
    """Whether the result cannot take whole vectors of a pixel's channels."""
    return layer.result_strides[1] != 1 or layer.outputs % lanes_of(layer.dtype) > 0


def pixel_pitch(channels: int, dtype: np.dtype) -> int:
    """Pixels a power of two apart would compete for the same few sets of the cache."""
    return channels + CACHE_LINE // dtype.itemsize * (channels * dtype.itemsize % 256 == 0)


def cut_panels(layer: Layer) -> np.ndarray:
    panels, columns = [], dense.padded_columns(layer.outputs, layer.dtype)
    group_stride, output_stride = layer.weight_strides[:2]
    for channels in channel_ranges(layer):
        column = channels.first_column
        for width in dense.panel_widths(channels.columns, layer.dtype) * channels.groups:
            group, k = divmod(column, columns)
            panel = Panel(
                first_column=column,
                width=width,
                range_column=channels.first_column,
                range_width=channels.groups * channels.columns,
                first_output=group * layer.outputs + k,
                outputs=min(width, layer.outputs - k),
                first_weight=group * group_stride + k * output_stride,
            )
            panels.append(panel)
            column += width
    return np.array(panels, np.int64)
