"""What a layer method is asked to do, and how a layer falls apart into plain correlations."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.core.geometry import Axis, Geometry


class Phase(NamedTuple):
    """Along one axis: evenly spaced outputs that are a plain correlation with some of the taps."""

    axis: Axis
    outputs: range
    taps: range

    def trimmed(self) -> "Phase":
        """Without the taps at either end that meet nothing but zero padding."""
        axis = self.axis
        first = max(0, -(axis.position(axis.outputs - 1) // axis.dilation))
        stop = min(axis.taps, -((axis.position(0) - axis.size) // axis.dilation))
        if axis.boundary != FILL or not 0 < stop - first < axis.taps:
            return self
        before = axis.before - first * axis.dilation
        after = axis.after - (axis.taps - stop) * axis.dilation
        axis = axis._replace(taps=stop - first, before=before, after=after)
        return Phase(_simplified(axis), self.outputs, self.taps[first:stop])


class LayerPart(NamedTuple):
    """A plain layer that gives some of another one's outputs."""

    layer: "Layer"
    outputs: tuple  # the index of its outputs in the result; empty for all of them
    taps: tuple  # and of its taps in the weights


class Layer(NamedTuple):
    """Y[n, g, k, i] = bias[g, k] + Σ X[n, g, c, geometry.position(i, t)]·W[g, k, c, t].

    Transposed, each X[n, g, c, i]·W[g, k, c, t] is added to Y[n, g, k, geometry.position(i, t)].
    All arrays have one native float dtype, and strides count elements. A method is prepared for
    the layer that stands for a class of sizes (`layer_sizes`), and serves all arrays of the class.
    """

    geometry: Geometry  # the spatial axes of the input
    batch: int
    groups: int
    inputs: int  # channels in each group
    outputs: int
    dtype: np.dtype
    source_strides: tuple[int, ...]  # (image, channel, *axes)
    result_strides: tuple[int, ...]
    weight_strides: tuple[int, ...]  # (group, output, input, *axes)
    transposed: bool = False
    reused: bool = False  # the weights are packed once for many calls, so packing is free
    exact: bool = False  # the weights are whole numbers, so whole samples must give whole sums

    @property
    def terms(self) -> int:
        """The products in one output of a plain layer."""
        return self.inputs * self.geometry.taps

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(output_shape(self.geometry, self.transposed))

    @property
    def without_sizes(self) -> "Layer":
        """The same filters on one window. Their packing depends on nothing else."""
        geometry = Geometry(Axis(axis.taps, axis.taps) for axis in self.geometry)
        return self._replace(geometry=geometry, batch=1, source_strides=(), result_strides=())

    def with_images_at(self, number: int) -> "Layer":
        """The same layer on one image, which has the batch as this spatial axis."""
        axes = list(self.geometry)
        axes.insert(number, Axis(self.batch, boundary=axes[0].boundary))
        order = images_moved(len(self.geometry), number)
        source, result = (
            (0, *(strides[a] for a in order))
            for strides in (self.source_strides, self.result_strides)
        )
        weights = *self.weight_strides[: 3 + number], 0, *self.weight_strides[3 + number :]
        return self._replace(
            geometry=Geometry(axes),
            batch=1,
            source_strides=source,
            result_strides=result,
            weight_strides=weights,
        )

    def phases(self, trim: bool) -> list[list[Phase]]:
        """Those of each axis. Outputs that no tap reaches are in none."""
        lengths = output_shape(self.geometry, self.transposed)
        split = map(transposed_phases if self.transposed else _one_phase, self.geometry, lengths)
        return [[phase.trimmed() if trim else phase for phase in phases] for phases in split]

    def parts(self, trim: bool) -> Iterator[LayerPart]:
        """One for each choice of a phase on every axis. `trim` leaves out idle taps."""
        lengths = output_shape(self.geometry, self.transposed)
        for phases in itertools.product(*self.phases(trim)):
            axes, outputs, taps = zip(*phases, strict=True)
            layer = self._replace(
                geometry=Geometry(axes),
                result_strides=_strides(self.result_strides, outputs),
                weight_strides=_strides(self.weight_strides, taps),
                transposed=False,
            )
            yield LayerPart(
                layer, _index(outputs, lengths), _index(taps, self.geometry.kernel_shape)
            )


class LayerRunner(NamedTuple):
    """A method, prepared for one layer. Without `pack`, its operands are the weights and bias."""

    # (workers, source, result, *operands)
    run: Callable[..., object]
    # (workers, weights as (group, output, input, *taps), bias) -> operands
    pack: Callable[..., tuple] | None = None
    packing: Hashable = None  # runners with equal values pack the same weights alike


def images_moved(ndim: int, number: int) -> tuple[int, ...]:
    """The order of an array's axes for `Layer.with_images_at`, after its one image."""
    return *range(1, 2 + number), 0, *range(2 + number, 2 + ndim)


def output_shape(geometry: Geometry, transposed: bool) -> tuple[int, ...]:
    return tuple(map(transposed_length, geometry)) if transposed else geometry.output_shape


def transposed_length(axis: Axis) -> int:
    return axis.position(axis.size - 1) + axis.extent - axis.after


def as_slice(picks: range) -> slice:
    if len(picks) == 1:  # a step that is never taken may be huge
        return slice(picks.start, picks.start + 1, 1)
    return slice(picks.start, picks.stop if picks.stop >= 0 else None, picks.step)


def _strides(strides: tuple[int, ...], ranges: tuple[range, ...]) -> tuple[int, ...]:
    """Of a view that picks these ranges from the last axes."""
    steps = (as_slice(picks).step for picks in ranges)
    return *strides[: -len(ranges)], *map(operator.mul, strides[-len(ranges) :], steps)


def _index(ranges: tuple[range, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    return () if ranges == tuple(map(range, shape)) else (..., *map(as_slice, ranges))


def _simplified(axis: Axis) -> Axis:
    """The same axis, without steps that are never taken."""
    if axis.outputs == 1:
        axis = axis._replace(stride=1, after=axis.extent - axis.size - axis.before)
    return axis if axis.taps > 1 else axis._replace(dilation=1)


def _one_phase(axis: Axis, length: int) -> Iterator[Phase]:
    yield Phase(_simplified(axis), range(length), range(axis.taps))


def transposed_phases(axis: Axis, length: int) -> Iterator[Phase]:
    """Of `length` outputs, where tap t adds sample i to output `axis.position(i, t)`.

    The outputs of one remainder modulo the stride meet the same few taps, in reverse order.
    """
    common = math.gcd(axis.stride, axis.dilation)
    spacing = axis.stride // common
    for last in range(max(0, axis.taps - spacing), axis.taps):
        before, first = divmod(axis.position(0, last), axis.stride)
        outputs, taps = range(first, length, axis.stride), range(last, -1, -spacing)
        if outputs:
            part = Axis(axis.size, len(taps), before, dilation=axis.dilation // common)
            after = len(outputs) + part.extent - 1 - axis.size - before
            yield Phase(_simplified(part._replace(after=after)), outputs, taps)
