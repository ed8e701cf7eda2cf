"""Divides a layer's outputs into tasks.

A *tile* is the few neighbouring outputs that a loop computes together, and a *box* is some tiles of
one image. A task takes one *set* of boxes, and one *share* of the channels. A dilated axis falls
apart into phases, each undilated on every d-th sample, so no loop knows of dilation. Tiles lie in
the same places however the work is divided, and so the division never changes a result's bits.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fastconv.core.caching import cached
from fastconv.core.geometry import Axis
from fastconv.core.layer import Layer, output_shape
from fastconv.core.layer_sizes import fewest_outputs
from fastconv.core.strided_axes import UNIT, StridedAxis, merged
from fastconv.core.workers import available_cpus
from fastconv.cpu import tuning

CANDIDATES = 10
WORKSPACE_BYTES = 4 << 20  # for each thread, when even a few tiles outgrow the L2 cache
WIDEST_DILATION = 32  # that a loop takes on along a row; beyond it, phases are cheaper than margins
# Starting a row costs as much as this many more samples: in planes, and with channels last.
ROW_SAMPLES = 32, 4
STREAM_SAMPLES = 200  # where memory sets the pace


class TiledAxis(NamedTuple):
    axis: Axis
    source_stride: int
    result_stride: int
    array_axes: range
    tile: int
    step: int  # between the samples of a phase
    stride: int  # between windows, in steps
    spacing: int  # between the outputs of a phase
    phases: int
    tiles: int  # in the longest phase

    def samples(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + self.axis.taps


@cached
def three_axes(layer: Layer) -> tuple[StridedAxis, ...]:
    """Depth, rows and columns. Axes without taps are joined, or with one output left out."""
    strides = layer.source_strides[2:], layer.result_strides[2:], layer.weight_strides[3:]
    lengths, axes = output_shape(layer.geometry, layer.transposed), []
    for number, (axis, source, result, weight) in enumerate(
        zip(layer.geometry, *strides, strict=True)
    ):
        if lengths[number] > 1 or axis.taps > 1 or axis.before:
            own = range(2 + number, 3 + number)
            axes.append(StridedAxis(axis, source, result, weight, array_axes=own))
    return (UNIT, UNIT, UNIT, *merged(axes))[-3:]


def _tiled(strided: StridedAxis, tile: int) -> TiledAxis:
    axis = strided.axis
    step = axis.dilation if axis.taps > 1 else axis.stride
    common = math.gcd(axis.stride, step)
    spacing = step // common
    return TiledAxis(
        axis=axis,
        source_stride=strided.source_stride,
        result_stride=strided.result_stride,
        array_axes=strided.array_axes,
        tile=tile,
        step=step,
        stride=axis.stride // common,
        spacing=spacing,
        phases=min(spacing, axis.outputs),
        tiles=-(-axis.outputs // (spacing * tile)),
    )


def tiled_axes(
    layer: Layer, tile: Sequence[int] = (1, 1, 1), dense: bool = False
) -> list[TiledAxis]:
    """With `dense`, rows are not cut into phases: the loop skips the samples between the taps."""
    depth, rows, columns = three_axes(layer)
    if dense:
        columns = columns._replace(axis=columns.axis._replace(taps=columns.axis.extent, dilation=1))
    return list(map(_tiled, (depth, rows, columns), tile))


def fewest_along(outputs: Sequence[int], axis: TiledAxis) -> int:
    """The fewest outputs on this axis in the whole class, given those of each spatial axis."""
    return math.prod(fewest_outputs(outputs[number - 2]) for number in axis.array_axes)


def count_tiles(layer: Layer, axes: list[TiledAxis]) -> int:
    return layer.batch * math.prod(axis.phases * axis.tiles for axis in axes)


class Division(NamedTuple):
    axes: list[TiledAxis]
    parts: tuple[int, ...]  # of each phase of each axis
    sets: int
    boxes: int  # in the largest set
    tiles: int
    samples: int


def division_into(axes: list[TiledAxis], parts: Sequence[int], sets: int, boxes: int) -> Division:
    tiles = samples = boxes
    for axis, count in zip(axes, parts, strict=True):
        longest = -(-axis.tiles // count)
        tiles, samples = tiles * longest, samples * axis.samples(longest * axis.tile)
    return Division(axes, tuple(parts), sets, boxes, tiles, samples)


def _ever_finer(layer: Layer, axes: list[TiledAxis], streams: bool) -> Iterator[Division]:
    """Sets of whole images first, then single boxes, cut where that repeats the fewest samples."""
    whole, parts, sets = layer.batch * math.prod(axis.phases for axis in axes), [1, 1, 1], 1
    while sets < whole:
        yield division_into(axes, parts, sets, -(-whole // sets))
        sets += 1 + sets // 8
    halos = [max(0, tiled.axis.taps - tiled.stride) + 0.1 for tiled in axes]
    halos[-1] += STREAM_SAMPLES if streams else ROW_SAMPLES[layer.source_strides[1] == 1]
    losses = [halo / (axis.tiles * axis.tile) for halo, axis in zip(halos, axes, strict=True)]
    while True:
        yield division_into(axes, parts, whole * math.prod(parts), 1)
        divisible = [(losses[a] * parts[a], a) for a in range(3) if parts[a] < axes[a].tiles]
        if not divisible:
            return
        _, a = min(divisible)
        parts[a] = min(axes[a].tiles, parts[a] + 1 + parts[a] // 8)


def divide(
    layer: Layer,
    axes: list[TiledAxis],
    fits: Callable[[Division], bool],
    seconds: Callable[[Division, int], float],
    most_shares: int,
    streams: bool = False,
) -> tuple[Division, int]:
    """The quickest division that fits the caches, and into how many shares to cut the channels.

    `seconds(division, shares)` is the time of all tasks on one thread. `streams` keeps rows long.
    """
    cpus, tiles = available_cpus(), count_tiles(layer, axes)

    def elapsed(choice: tuple[Division, int]) -> float:
        division, shares = choice
        tasks = division.sets * shares
        largest = division.tiles * division.sets / tiles
        largest *= -(-most_shares // shares) * shares / most_shares
        rounds = -(-tasks // cpus) + (largest - 1) / 2 + tuning.LAYER_STRAGGLING_SHARE
        return rounds * (seconds(division, shares) / tasks + tuning.LAYER_TASK_SECONDS)

    candidates = []
    for division in _ever_finer(layer, axes, streams):
        if fits(division):
            candidates.append(division)
            if len(candidates) >= CANDIDATES and division.sets >= 4 * cpus:
                break
    shares = {min(most_shares, n) for n in (1, 2, 4, cpus // 2 or 1, cpus, 2 * cpus, 4 * cpus)}
    return min(itertools.product(candidates or [division], sorted(shares)), key=elapsed)
