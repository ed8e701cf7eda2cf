"""Chooses Winograd's algorithms for a layer, by what each pair would cost."""

import itertools

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.layer import Layer
from fastconv.cpu import tuning
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.channels import count_columns, is_staged
from fastconv.cpu.layers.tasks import count_tiles, tiled_axes
from fastconv.cpu.layers.winograd.algorithms import FAMILIES, Algorithm
from fastconv.cpu.products import dense
from fastconv.cpu.simd import lanes_of

CACHED_WEIGHT_BYTES = 16 << 20  # that stay in the last cache from call to call


def fitting_pairs(layer: Layer) -> list[tuple[Algorithm, Algorithm]]:
    """The algorithms that fit the rows and the columns."""
    down, across = (FAMILIES.get((a.axis.taps, a.stride), []) for a in tiled_axes(layer)[1:])
    return [pair for pair in itertools.product(down, across) if pair[0].taps * pair[1].taps > 1]


def faintest(dtype: np.dtype) -> float:
    """Below this, a number's rounding errors underflow."""
    return float(np.finfo(dtype).tiny / np.finfo(dtype).eps)


class WinogradDesign:
    """A layer under one pair of algorithms, and what that costs."""

    def __init__(self, layer: Layer, pair: tuple[Algorithm, Algorithm]) -> None:
        self.layer, self.pair, dtype = layer, pair, layer.dtype
        self.axes = tiled_axes(layer, (1, pair[0].outputs, pair[1].outputs))
        self.points, self.planes = pair[0].points * pair[1].points, self.axes[0].axis.taps
        columns, tiles, terms = (
            count_columns(layer),
            count_tiles(layer, self.axes),
            self.planes * layer.inputs,
        )
        nbytes = self.points * terms * columns * dtype.itemsize

        points, padded_inputs = (
            tiles * self.points,
            dense.padded_columns(layer.groups * layer.inputs, dtype),
        )
        channel_bytes = points * dtype.itemsize
        self.input_seconds = (
            costs.read_seconds(layer, self.axes, layer.inputs)
            + channel_bytes * self.planes * padded_inputs * tuning.WINOGRAD_SAMPLES_SECONDS
            + points * self.planes * layer.groups * tuning.WINOGRAD_CHECK_SECONDS
        )
        vectors = max(tiles, dense.FEWER_ROWS) * self.points * columns / lanes_of(dtype)
        products = vectors * costs.product_seconds(terms, layer.outputs, dtype)
        uncached = min(1, max(0, nbytes / CACHED_WEIGHT_BYTES - 1)) * tuning.WEIGHT_MEMORY_SECONDS
        self.pass_seconds = nbytes * (tuning.WEIGHT_STREAM_SECONDS + uncached / 4)
        self.other_seconds = (
            max(
                products * tuning.WINOGRAD_PRODUCT_LOSS,
                nbytes * (tuning.WEIGHT_CACHE_SECONDS + uncached),
            )
            + channel_bytes * columns * tuning.WINOGRAD_SUMS_SECONDS
            + costs.write_seconds(layer, self.axes, layer.outputs)
            * (1 if is_staged(layer) else tuning.IN_PLACE_SHARE)
        )
        self.run_seconds = self.input_seconds + self.other_seconds + self.pass_seconds
        plain = costs.packing_seconds(layer, layer.terms * columns * dtype.itemsize)  # for repairs
        transforming = tuning.WINOGRAD_PACKING_SECONDS + nbytes * tuning.WINOGRAD_WEIGHTS_SECONDS
        self.cost = self.run_seconds + (0 if layer.reused else plain + transforming)


@cached
def best_design(layer: Layer) -> WinogradDesign:
    designs = (WinogradDesign(layer, pair) for pair in fitting_pairs(layer))
    return min(designs, key=lambda design: design.cost)
