"""Chooses Winograd's algorithms for a layer, by what each pair would cost."""

import itertools
import math

import numpy as np

from fastconv.core.arrays import contiguous_strides
from fastconv.core.caching import cached
from fastconv.core.layer import Layer
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.chunks import (
    count_columns,
    is_staged,
)
from fastconv.cpu.layers.tasks import count_units, dimensions
from fastconv.cpu.layers.winograd.algorithms import FAMILIES, Algorithm
from fastconv.cpu.products import dense
from fastconv.cpu.simd import lanes_of


def fitting_pairs(layer: Layer) -> list[tuple[Algorithm, Algorithm]]:
    """The algorithms that fit the rows and the columns."""
    down, across = (FAMILIES.get((d.axis.taps, d.stride), []) for d in dimensions(layer)[1:])
    return [pair for pair in itertools.product(down, across) if pair[0].taps * pair[1].taps > 1]


def _joined_groups(layer: Layer) -> int:
    """How many groups to treat as one, with zeros between them, to fill whole vectors."""
    lanes = lanes_of(layer.dtype)
    return math.gcd(layer.groups, lanes // layer.outputs) if layer.outputs < lanes else 1


def _join_groups(layer: Layer, joined: int) -> Layer:
    if joined == 1:
        return layer
    shape = layer.groups // joined, layer.outputs * joined, layer.inputs * joined
    strides = contiguous_strides((*shape, *layer.geometry.kernel_shape), 1)
    return layer._replace(
        groups=shape[0], outputs=shape[1], inputs=shape[2], weight_strides=strides
    )


class Design:
    """A layer under one pair of algorithms, and what that costs."""

    def __init__(self, original: Layer, pair: tuple[Algorithm, Algorithm]) -> None:
        self.original, self.joined = original, _joined_groups(original)
        self.layer = layer = _join_groups(original, self.joined)
        self.pair, dtype = pair, layer.dtype
        self.cut = dimensions(layer, (1, pair[0].outputs, pair[1].outputs))
        self.points, self.layers = pair[0].points * pair[1].points, self.cut[0].axis.taps
        columns = count_columns(layer)
        self.packed_size = self.points * self.layers * layer.inputs * columns
        nbytes, tiles = self.packed_size * dtype.itemsize, count_units(layer, self.cut)

        padded_inputs = dense.padded_columns(layer.groups * layer.inputs, dtype)
        point_seconds = tiles * self.points * dtype.itemsize * costs.TRANSFORM_SECONDS
        self.input_seconds = point_seconds * self.layers * padded_inputs
        self.input_seconds += costs.read_seconds(layer, self.cut, layer.inputs)
        places = tiles * self.points * self.layers * original.groups
        self.input_seconds += places * costs.DOUBT_SECONDS
        vectors = max(tiles, dense.FEWER_ROWS) * self.points * columns / lanes_of(dtype)
        products = vectors * costs.product_seconds(layer.inputs * self.layers, layer.outputs, dtype)
        products *= costs.POINT_LOSS
        uncached = min(1, max(0, nbytes / costs.CACHED_WEIGHT_BYTES - 1))
        self.pass_seconds = nbytes * (costs.STREAM_SECONDS + uncached * costs.MEMORY_SECONDS / 4)
        self.other_seconds = (
            max(products, nbytes * (costs.CACHE_SECONDS + uncached * costs.MEMORY_SECONDS))
            + point_seconds * columns * costs.SUMS_WEIGHT
            + costs.write_seconds(layer, self.cut, layer.outputs)
            * (1 if is_staged(layer) else costs.IN_PLACE_SHARE)
        )
        self.run_seconds = self.input_seconds + self.other_seconds + self.pass_seconds
        self.pack_seconds = nbytes * costs.PACK_SECONDS
        self.cost = self.run_seconds + costs.packing_seconds(layer, nbytes)

    @property
    def faint(self) -> float:
        """Below this, a number's rounding errors underflow."""
        limits = np.finfo(self.layer.dtype)
        return float(limits.tiny / limits.eps)


@cached
def best_design(layer: Layer) -> Design:
    return min(
        (Design(layer, pair) for pair in fitting_pairs(layer)), key=lambda design: design.cost
    )
