"""Cuts a layer's output channels into chunks, and packs their weights for `gemm`."""

import itertools
from typing import NamedTuple

import numpy as np

from fastconv.cpu import gemm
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


def _even_cuts(count: int, longest: int) -> list[tuple[int, int]]:
    """Near-equal ranges, of an even number so that they can be shared out evenly."""
    parts = 1 if count <= longest else min(count, -(-count // (2 * longest)) * 2)
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


def cut_chunks(groups: int, inputs: int, outputs: int, dtype: np.dtype) -> list[Chunk]:
    columns, panel = gemm.padded_columns(outputs, dtype), gemm.STRIP * lanes_of(dtype)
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


def cut_panels(chunks: list[Chunk], dtype: np.dtype) -> np.ndarray:
    panels = []
    for chunk in chunks:
        column = chunk.first_column
        for width in gemm.panel_widths(chunk.columns, dtype) * chunk.groups:
            panels.append(Panel(column, width, chunk.first_column, chunk.groups * chunk.columns))
            column += width
    return np.array(panels, np.int64)


def pad_groups(filters: np.ndarray, groups: int) -> np.ndarray:
    """Weights or biases, with zeros that give each group whole vectors of output channels."""
    outputs = len(filters) // groups
    columns = gemm.padded_columns(outputs, filters.dtype)
    if columns == outputs:
        return filters
    padded = np.zeros((groups, columns, *filters.shape[1:]), filters.dtype)
    padded[:, :outputs] = filters.reshape(groups, outputs, *filters.shape[1:])
    return padded
