"""Cuts a layer's output channels into chunks, and those into `gemm`'s panels."""

import itertools
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer
from fastconv.cpu.products import dense
from fastconv.cpu.simd import lanes_of

CHUNK_BYTES = 256  # of one pixel's outputs


class Chunk(NamedTuple):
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
    chunk_column: int  # the first of its chunk
    chunk_width: int
    first_output: int
    outputs: int  # the other columns are zeros
    first_weight: int


def _even_cuts(count: int, longest: int) -> list[tuple[int, int]]:
    """Near-equal ranges, of an even number so that they can be shared out evenly."""
    parts = 1 if count <= longest else min(count, -(-count // (2 * longest)) * 2)
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


def cut_chunks(layer: Layer) -> list[Chunk]:
    groups, inputs, outputs, dtype = layer.groups, layer.inputs, layer.outputs, layer.dtype
    columns, panel = dense.padded_columns(outputs, dtype), dense.STRIP * lanes_of(dtype)
    widest = max(panel, CHUNK_BYTES // dtype.itemsize)
    if columns == outputs and max(inputs, outputs) < widest:
        return [
            Chunk(g * inputs, g * outputs, (stop - g) * outputs, g * outputs, stop - g, outputs)
            for g, stop in _even_cuts(groups, -(-widest // (2 * max(inputs, outputs))))
        ]
    cuts = [(a * panel, b * panel) for a, b in _even_cuts(-(-columns // panel), widest // panel)]
    return [
        Chunk(
            g * inputs,
            g * outputs + left,
            min(right, outputs) - left,
            g * columns + left,
            1,
            min(right, columns) - left,
        )
        for g in range(groups)
        for left, right in cuts
    ]


def count_columns(layer: Layer) -> int:
    return layer.groups * dense.padded_columns(layer.outputs, layer.dtype)


def is_staged(layer: Layer) -> bool:
    """Whether the result cannot take whole vectors of a pixel's channels."""
    return layer.result_strides[1] != 1 or layer.outputs % lanes_of(layer.dtype) > 0


def cut_panels(chunks: list[Chunk], layer: Layer) -> np.ndarray:
    panels, columns = [], dense.padded_columns(layer.outputs, layer.dtype)
    group_stride, output_stride = layer.weight_strides[:2]
    for chunk in chunks:
        column = chunk.first_column
        for width in dense.panel_widths(chunk.columns, layer.dtype) * chunk.groups:
            group, k = divmod(column, columns)
            outputs = group * layer.outputs + k, min(width, layer.outputs - k)
            place = column, width, chunk.first_column, chunk.groups * chunk.columns
            panels.append(Panel(*place, *outputs, group * group_stride + k * output_stride))
            column += width
    return np.array(panels, np.int64)
