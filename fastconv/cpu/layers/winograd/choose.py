"""Chooses Winograd's algorithms for a layer, by what each pair would cost."""

import itertools

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.layer import Layer
from fastconv.cpu import tuning
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.channels import channel_ranges, count_columns, is_staged
from fastconv.cpu.layers.im2col import FEWEST_ROWS
from fastconv.cpu.layers.tasks import count_tiles, tiled_axes
from fastconv.cpu.layers.winograd.algorithms import FAMILIES, Algorithm
from fastconv.cpu.products import dense
from fastconv.cpu.simd import lanes_of

CACHED_WEIGHT_BYTES = 16 << 20  # that stay in the last cache from call to call
POINTS_BYTES = 320 << 10  # V and M stay in an L2 cache of 512 kB while the weights pass
BLOCK_INPUTS = 32  # whose weights are transformed together
MOST_BLOCKS = 64  # that are added in turn, with no further partial sums


def fitting_pairs(layer: Layer) -> list[tuple[Algorithm, Algorithm]]:
    """The algorithms that fit the rows and the columns."""
    down, across = (FAMILIES.get((a.axis.taps, a.stride), []) for a in tiled_axes(layer)[1:])
    return [pair for pair in itertools.product(down, across) if pair[0].taps * pair[1].taps > 1]


def faintest(dtype: np.dtype) -> float:
    """Below this, a number's rounding errors underflow."""
    return float(np.finfo(dtype).tiny / np.finfo(dtype).eps)


class WinogradDesign:
    """A layer under one pair of algorithms, and what that costs."""

    def __init__(self, layer: Layer, pair: tuple[Algorithm, Algorithm], is_blockwise: bool) -> None:
        self.layer, self.pair, self.is_blockwise, dtype = layer, pair, is_blockwise, layer.dtype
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
        waiting = nbytes * (tuning.WEIGHT_CACHE_SECONDS + uncached)
        plain = costs.packing_seconds(layer, layer.terms * columns * dtype.itemsize)
        if is_blockwise:
            gathering, waiting = plain - tuning.LAYER_PACKING_SECONDS, 0
            self.pass_seconds = gathering + nbytes * tuning.WINOGRAD_BLOCK_SECONDS
        self.other_seconds = (
            max(products * tuning.WINOGRAD_PRODUCT_LOSS, waiting)
            + channel_bytes * columns * tuning.WINOGRAD_SUMS_SECONDS
            + costs.write_seconds(layer, self.axes, layer.outputs)
            * (1 if is_staged(layer) else tuning.IN_PLACE_SHARE)
        )
        self.run_seconds = self.input_seconds + self.other_seconds + self.pass_seconds
        self.cost = self.run_seconds
        if is_blockwise:  # each set of tiles transforms all the weights, so the sets are large
            channels = layer.inputs + channel_ranges(layer)[0].columns
            held = min(tiles, FEWEST_ROWS) * self.points * channels * dtype.itemsize
            self.cost += (tiles - 1) // FEWEST_ROWS * self.pass_seconds
            self.cost += max(0, held - POINTS_BYTES) * tuning.WINOGRAD_SPILL_SECONDS
        elif not layer.reused:  # repairs need the plain packing
            self.cost += plain + tuning.WINOGRAD_PACKING_SECONDS
            self.cost += nbytes * tuning.WINOGRAD_WEIGHTS_SECONDS


@cached
def best_design(layer: Layer) -> WinogradDesign:
    is_flat = tiled_axes(layer)[0].axis.taps == 1
    may_be_blockwise = is_flat and not layer.reused and layer.inputs <= MOST_BLOCKS * BLOCK_INPUTS
    ways = itertools.product(fitting_pairs(layer), {False, may_be_blockwise})
    designs = (WinogradDesign(layer, *way) for way in ways)
    return min(designs, key=lambda design: design.cost)
