"""Divides a layer's outputs into tasks.

A *unit* is the few neighbouring outputs that a method computes together. A *patch* is a box of
units in one image, and a *bundle* is the patches of one task. A dilated axis falls apart into
phases, each undilated on every d-th sample, so no loop knows of dilation. Units lie in the same
places however the work is divided, and so the division never changes a result's bits.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fastconv.core.geometry import Axis, Geometry
from fastconv.core.layer import Layer
from fastconv.core.workers import available_cpus

CANDIDATES = 10
TASK_SECONDS = 0.3e-6
STRAGGLING = 0.1  # of a task, by which one thread ends after the others even with equal shares
# Starting a line of samples costs as much as this many more of them: in planes, and channels last.
LINE_SAMPLES = 32, 4
STREAM_SAMPLES = 200  # where memory sets the pace


class Dimension(NamedTuple):
    """An axis of a layer, cut into units."""

    axis: Axis
    unit: int
    source_stride: int
    result_stride: int
    step: int  # between the samples of a phase
    stride: int  # between windows, in steps
    spacing: int  # between the outputs of a phase
    phases: int
    units: int  # in the longest phase

    def samples(self, outputs: Any) -> Any:
        return (outputs - 1) * self.stride + self.axis.taps


def _dimension(axis: Axis, unit: int, source_stride: int, result_stride: int) -> Dimension:
    step = axis.dilation if axis.taps > 1 else axis.stride
    common = math.gcd(axis.stride, step)
    spacing = step // common
    phases, units = min(spacing, axis.outputs), -(-axis.outputs // (spacing * unit))
    return Dimension(
        axis,
        unit,
        source_stride,
        result_stride,
        step,
        axis.stride // common,
        spacing,
        phases,
        units,
    )


def three_axes(layer: Layer) -> list[tuple[Axis, int, int]]:
    """Depth, rows and columns with their strides. Axes without taps are joined if possible."""
    axes: list[tuple[Axis, int, int]] = []
    strides = layer.source_strides[2:], layer.result_strides[2:]
    for axis, source, result in zip(layer.geometry, *strides, strict=True):
        if axes and axis.is_batch and axes[-1][0].is_batch:
            outer, *outer_strides = axes[-1]
            if outer_strides == [source * axis.size, result * axis.size]:
                axes[-1] = Axis(outer.size * axis.size), source, result
                continue
        axes.append((axis, source, result))
    return [(Axis(1), 0, 0)] * (3 - len(axes)) + axes


def dimensions(layer: Layer, unit: Sequence[int] = (1, 1, 1)) -> list[Dimension]:
    return [_dimension(a, u, *s) for (a, *s), u in zip(three_axes(layer), unit, strict=True)]


def spread_rows(layer: Layer) -> Layer:
    """The layer with the last axis's kernel undilated, and as long as before.

    Its patches are whole stretches of rows, for a loop that skips the taps between the real ones.
    """
    *others, last = layer.geometry
    return layer._replace(geometry=Geometry((*others, last._replace(taps=last.extent, dilation=1))))


def box_pitches(shape: Sequence[int], pitch: int) -> list[int]:
    """Of a whole box and then of each of its axes."""
    return [pitch * math.prod(shape[a:]) for a in range(len(shape) + 1)]


def count_units(layer: Layer, cut: list[Dimension]) -> int:
    return layer.batch * math.prod(d.phases * d.units for d in cut)


class Division(NamedTuple):
    dimensions: list[Dimension]
    parts: tuple[int, ...]  # of each phase of each dimension
    bundles: int
    slots: int  # the patches in the largest bundle
    outputs: tuple[int, ...]  # of the largest patch, in whole units
    extents: tuple[int, ...]  # its samples
    units: int  # in the largest bundle
    samples: int


def _division(cut: list[Dimension], parts: Sequence[int], bundles: int, slots: int) -> Division:
    units = [-(-d.units // count) for d, count in zip(cut, parts, strict=True)]
    outputs = tuple(count * d.unit for d, count in zip(cut, units, strict=True))
    extents = tuple(map(Dimension.samples, cut, outputs))
    sizes = slots * math.prod(units), slots * math.prod(extents)
    return Division(cut, tuple(parts), bundles, slots, outputs, extents, *sizes)


def _ever_finer(layer: Layer, cut: list[Dimension], streams: bool) -> Iterator[Division]:
    """Bundles of whole images first, then patches, cut where that repeats the fewest samples."""
    whole, parts, bundles = layer.batch * math.prod(d.phases for d in cut), [1, 1, 1], 1
    while bundles < whole:
        yield _division(cut, parts, bundles, -(-whole // bundles))
        bundles += 1 + bundles // 8
    halos = [max(0, d.axis.taps - d.stride) + 0.1 for d in cut]
    halos[-1] += STREAM_SAMPLES if streams else LINE_SAMPLES[layer.source_strides[1] == 1]
    while True:
        yield _division(cut, parts, whole * math.prod(parts), 1)
        divisible = [a for a, d in enumerate(cut) if parts[a] < d.units]
        if not divisible:
            return
        a = min(divisible, key=lambda a: halos[a] * parts[a] / (cut[a].units * cut[a].unit))
        parts[a] = min(cut[a].units, parts[a] + 1 + parts[a] // 8)


def divide(
    layer: Layer,
    cut: list[Dimension],
    fits: Callable[[Division], bool],
    seconds: Callable[[Division, int], float],
    most_shares: int,
    streams: bool = False,
) -> tuple[Division, int]:
    """The quickest division that fits the caches, and into how many shares to cut the channels.

    `seconds(division, shares)` is the time of all tasks on one thread. `streams` keeps rows long.
    """
    cpus, units = available_cpus(), count_units(layer, cut)

    def makespan(choice: tuple[Division, int]) -> float:
        division, shares = choice
        tasks = division.bundles * shares
        largest = division.units * division.bundles / units
        largest *= -(-most_shares // shares) * shares / most_shares
        rounds = -(-tasks // cpus) + (largest - 1) / 2 + STRAGGLING
        return rounds * (seconds(division, shares) / tasks + TASK_SECONDS)

    candidates = []
    for division in _ever_finer(layer, cut, streams):
        if fits(division):
            candidates.append(division)
            if len(candidates) >= CANDIDATES and division.bundles >= 4 * cpus:
                break
    shares = {min(most_shares, n) for n in (1, 2, 4, cpus // 2 or 1, cpus, 2 * cpus, 4 * cpus)}
    return min(itertools.product(candidates or [division], sorted(shares)), key=makespan)
