"""What a layer method is asked to do, and how PyTorch's arguments lead to it."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.boundary import FILL, MIRROR, NEAREST, WRAP
from fastconv.core.geometry import MAX_REACH, Axis, Geometry, integer, per_axis

PADDING_MODES = {"zeros": FILL, "reflect": MIRROR, "replicate": NEAREST, "circular": WRAP}
UNTRUSTED = 1  # what a run reports when its outputs have to be computed directly


class Layer(NamedTuple):
    """Y[n, g, k, i] = bias[g, k] + Σ X[n, g, c, geometry.position(i, t)]·W[g, k, c, t].

    All arrays have one native float dtype. Strides count elements: (image, channel, *axes).
    """

    geometry: Geometry  # the spatial axes
    batch: int
    groups: int
    inputs: int  # channels in each group
    outputs: int
    dtype: np.dtype
    source_strides: tuple[int, ...]
    result_strides: tuple[int, ...]
    reused: bool = False  # the weights are packed once for many calls, so packing is free
    exact: bool = False  # samples and weights are whole numbers, and so must the sums be

    @property
    def terms(self) -> int:
        """The products in one output."""
        return self.inputs * self.geometry.taps

    @property
    def pixels(self) -> int:
        return self.batch * self.geometry.outputs


class LayerRunner(NamedTuple):
    """A method, prepared for one layer."""

    # (workers, source, result, *operands) -> 0 or UNTRUSTED
    run: Callable[..., int]
    # (workers, weights, bias), both in C order -> operands; None if these weights are untrusted
    pack: Callable[..., tuple | None]
    packing: Hashable  # runners with equal values pack the same weights alike


class Options(NamedTuple):
    """A layer's arguments, as the caller gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    padding_mode: Any = "zeros"
    transposed: bool = False
    output_padding: Any = 0


class Phase(NamedTuple):
    """Evenly spaced outputs of a layer that are one plain correlation with some of its taps."""

    geometry: Geometry
    outputs: tuple[slice, ...]
    taps: tuple[slice, ...]


def _integers(name: str, value: Any, count: int, least: int) -> list[int]:
    if isinstance(value, tuple | list) and len(value) == 1:
        (value,) = value
    numbers = [integer(name, number, least) for number in per_axis(name, value, count)]
    if max(numbers) > MAX_REACH:
        raise ValueError(f"{name} must be under 2**48, not {value!r}")
    return numbers


class Filters:
    """All that follows from the weight's shape and the options, checked."""

    def __init__(self, shape: tuple[int, ...], options: Options) -> None:
        self.shape, self.transposed, self.taps = shape, options.transposed, shape[2:]
        self.ndim = ndim = len(self.taps)
        self.groups = groups = integer("groups", options.groups, 1)
        if 0 in self.taps:
            raise ValueError(f"weight has shape {shape}, but needs a tap or more along each axis")
        if shape[0] % groups:
            raise ValueError(
                f"weight has shape {shape}, but groups={groups} must divide its first dimension"
            )
        split, whole = shape[0] // groups, shape[1]
        self.inputs, self.outputs = (split, whole) if self.transposed else (whole, split)
        self.strides = _integers("stride", options.stride, ndim, 1)
        self.dilations = _integers("dilation", options.dilation, ndim, 1)
        self.extras = _integers("output_padding", options.output_padding, ndim, 0)
        for extra, *steps in zip(self.extras, self.strides, self.dilations, strict=True):
            if extra >= (max(steps) if self.transposed else 1):
                raise ValueError(
                    "output padding must be smaller than either stride or dilation, in a "
                    f"transposed layer; got output_padding={options.output_padding!r}, "
                    f"stride={options.stride!r} and dilation={options.dilation!r}"
                )
        self._read_padding(options.padding, options.padding_mode)

    def _read_padding(self, padding: Any, mode: Any) -> None:
        modes = ["zeros"] if self.transposed else list(PADDING_MODES)
        if not (isinstance(mode, str) and mode in modes):
            raise ValueError(f"padding_mode must be one of {modes} here, not {mode!r}")
        self.boundary, self.same = PADDING_MODES[mode], False
        if isinstance(padding, str):
            names = ["valid"] if self.transposed else ["valid", "same"]
            if padding not in names:
                raise ValueError(f"padding must be numbers or one of {names} here, not {padding!r}")
            self.same, padding = padding == "same", 0
        self.paddings = _integers("padding", padding, self.ndim, 0)

    def phases(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], list[Phase]]:
        """The spatial shape of the result for an input of this shape, and how to compute it."""
        both = f"input has shape {shape} and weight has shape {self.shape}"
        if len(shape) - self.ndim not in (1, 2):
            raise ValueError(
                f"{both}: the input needs {self.ndim + 2} dimensions (batch, channels and "
                f"{self.ndim} of space), or {self.ndim + 1} without a batch"
            )
        channels, *sizes = shape[-self.ndim - 1 :]
        if channels != self.groups * self.inputs:
            raise ValueError(
                f"{both}: with groups={self.groups}, expected the input to have "
                f"{self.groups * self.inputs} channels, but got {channels}"
            )
        if 0 in sizes:
            raise ValueError(f"{both}: only the batch and the channels may be empty")
        axes = [self._axis(number, size) for number, size in enumerate(sizes)]
        if self.transposed:
            lengths = [
                (a.size - 1) * a.stride + a.extent - 2 * a.before + extra
                for a, extra in zip(axes, self.extras, strict=True)
            ]
            if min(lengths) < 1:
                raise ValueError(f"{both}: padding={self.paddings} crops the whole output away")
            return tuple(lengths), _transposed_phases(axes, lengths)
        if not all(axis.outputs for axis in axes):
            raise ValueError(
                f"{both}: the dilated kernel, {[a.extent for a in axes]}, can't be greater than "
                f"the padded input, {[a.size + a.before + a.after for a in axes]}"
            )
        geometry = Geometry(map(_simplified, axes))
        return geometry.output_shape, [Phase(geometry, (), ())]

    def _axis(self, number: int, size: int) -> Axis:
        taps, stride, dilation = self.taps[number], self.strides[number], self.dilations[number]
        before = after = self.paddings[number]
        if self.same:
            total = max(0, (size - 1) // stride * stride + (taps - 1) * dilation + 1 - size)
            before, after = total // 2, total - total // 2
        if (taps - 1) * dilation > MAX_REACH:
            raise ValueError(f"the dilated kernel on axis {number} must be under 2**48")
        return Axis(size, taps, before, after, self.boundary, stride, dilation)


def _simplified(axis: Axis) -> Axis:
    """The same axis, without steps that are never taken."""
    if axis.outputs == 1:
        axis = axis._replace(stride=1, after=axis.extent - axis.size - axis.before)
    return axis if axis.taps > 1 else axis._replace(dilation=1)


def _phases_along(axis: Axis, length: int) -> Iterator[tuple[Axis, slice, slice]]:
    """Aᵀ sends sample i through tap t to output i·stride + t·dilation − before.

    So the outputs of one remainder modulo the stride meet the same few taps, in reverse order.
    """
    common = math.gcd(axis.stride, axis.dilation)
    spacing = axis.stride // common
    for last in range(max(0, axis.taps - spacing), axis.taps):
        before, first = divmod(last * axis.dilation - axis.before, axis.stride)
        if first < length:
            part = Axis(axis.size, last // spacing + 1, before, dilation=axis.dilation // common)
            after = len(range(first, length, axis.stride)) + part.extent - 1 - axis.size - before
            picks = slice(first, None, axis.stride), slice(last, None, -spacing)
            yield _simplified(part._replace(after=after)), *picks


def _transposed_phases(axes: list[Axis], lengths: list[int]) -> list[Phase]:
    phases = []
    for parts in itertools.product(*map(_phases_along, axes, lengths)):
        geometry, outputs, taps = zip(*parts, strict=True)
        phases.append(Phase(Geometry(geometry), outputs, taps))
    return phases
