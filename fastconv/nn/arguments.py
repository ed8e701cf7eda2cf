"""PyTorch's arguments, checked, and the geometry that they give an input."""

from typing import Any, NamedTuple

import numpy as np

from fastconv import plan
from fastconv.core.arrays import checked_dtype
from fastconv.core.boundary import FILL, MIRROR, NEAREST, WRAP
from fastconv.core.geometry import MAX_REACH, Axis, Geometry, flag, integer, per_axis
from fastconv.core.layer import output_shape

PADDING_MODES = {"zeros": FILL, "reflect": MIRROR, "replicate": NEAREST, "circular": WRAP}


class LayerOptions(NamedTuple):
    """A layer's arguments, as the caller gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    padding_mode: Any = "zeros"
    transposed: bool = False
    output_padding: Any = 0


def _integers(name: str, value: Any, count: int, least: int) -> list[int]:
    if isinstance(value, tuple | list) and len(value) == 1:
        (value,) = value
    numbers = [integer(name, number, least) for number in per_axis(name, value, count)]
    if max(numbers) > MAX_REACH:
        raise ValueError(f"{name} must be under 2**48, not {value!r}")
    return numbers


def _sides(padding: Any, count: int) -> list[tuple[int, int]]:
    """(before, after) for each axis, each given as a number or as that pair."""
    if isinstance(padding, tuple) and len(padding) == 1:
        padding *= count
    elif isinstance(padding, tuple) and len(padding) == 2 and count == 1:
        raise ValueError(f"padding has one entry for each axis: write [{padding}] for two sides")
    sides = per_axis("padding", padding, count)
    if any(isinstance(pair, tuple) and len(pair) != 2 for pair in sides):
        raise ValueError(f"padding needs a number or (before, after) for each axis, not {padding}")
    return [(a, b) for a, b in (_integers("padding", pair, 2, 0) for pair in sides)]


class LayerFilters:
    """All that follows from the weight's shape and the options, checked."""

    def __init__(self, shape: tuple[int, ...], options: LayerOptions) -> None:
        self.shape, self.taps = shape, shape[2:]
        self.transposed = flag("transposed", options.transposed)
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
            names = ["valid"] if self.transposed else ["valid", "same", "causal"]
            if padding not in names:
                raise ValueError(f"padding must be numbers or one of {names} here, not {padding!r}")
            axes = zip(self.taps, self.dilations, strict=True)
            causal = tuple(((taps - 1) * dilation, 0) for taps, dilation in axes)
            self.same, padding = padding == "same", causal if padding == "causal" else 0
        self.paddings = _sides(padding, self.ndim)

    def geometry(self, shape: tuple[int, ...]) -> tuple[Geometry, tuple[int, ...]]:
        """The spatial axes of an input of this shape, checked, and their lengths in the result."""
        if len(shape) - self.ndim not in (1, 2):
            raise self._refusal(
                shape,
                f"the input needs {self.ndim + 2} dimensions (batch, channels and "
                f"{self.ndim} of space), or {self.ndim + 1} without a batch",
            )
        channels, *sizes = shape[-self.ndim - 1 :]
        if channels != self.groups * self.inputs:
            raise self._refusal(
                shape,
                f"with groups={self.groups}, expected the input to have "
                f"{self.groups * self.inputs} channels, but got {channels}",
            )
        if 0 in sizes:
            raise self._refusal(shape, "only the batch and the channels may be empty")
        axes = Geometry(map(self._axis, range(self.ndim), sizes))
        if min(lengths := output_shape(axes, self.transposed)) < 1:
            if self.transposed:
                raise self._refusal(shape, f"padding={self.paddings} crops the whole output away")
            raise self._refusal(
                shape,
                f"the dilated kernel, {[a.extent for a in axes]}, can't be greater than "
                f"the padded input, {[a.size + a.before + a.after for a in axes]}",
            )
        return axes, lengths

    def _refusal(self, shape: tuple[int, ...], reason: str) -> ValueError:
        return ValueError(f"input has shape {shape} and weight has shape {self.shape}: {reason}")

    def _axis(self, number: int, size: int) -> Axis:
        taps, stride, dilation = self.taps[number], self.strides[number], self.dilations[number]
        before, after = self.paddings[number]
        after -= self.extras[number]
        if self.same:
            total = max(0, (size - 1) // stride * stride + (taps - 1) * dilation + 1 - size)
            before, after = total // 2, total - total // 2
        if (taps - 1) * dilation > MAX_REACH:
            raise ValueError(f"the dilated kernel on axis {number} must be under 2**48")
        return Axis(size, taps, before, after, self.boundary, stride, dilation)


class LayerSpec:
    """A layer without its arrays: the (shape, dtype, strides) of each, and the options, checked."""

    def __init__(
        self,
        ndim: int | None,
        weight: tuple,
        bias: tuple | None,
        method: str,
        dtype: Any,
        clip: bool,
        reused: bool,
        *options: Any,
    ) -> None:
        shape, allowed = weight[0], (1, 2, 3) if ndim is None else (ndim,)
        if len(shape) - 2 not in allowed:
            raise ValueError(
                f"weight has shape {shape}, but needs two dimensions of channels and "
                f"{' or '.join(map(str, allowed))} of taps"
            )
        plan.candidates("layer", method, "cpu")
        self.filters = filters = LayerFilters(shape, LayerOptions(*options))
        self.weights, self.weight, self.bias = checked_dtype("weight", weight[1]), weight, bias
        if bias is not None:
            if bias[0] != (filters.groups * filters.outputs,):
                raise ValueError(
                    f"bias has shape {bias[0]}, but a weight of shape {shape} with "
                    f"groups={filters.groups} needs {(filters.groups * filters.outputs,)}"
                )
            self.weights = np.result_type(self.weights, checked_dtype("bias", bias[1]))
        self.dtype = None if dtype is None else checked_dtype("dtype", dtype)
        self.method, self.clip, self.reused = method, flag("clip", clip), reused

    def is_ready(self, dtype: np.dtype) -> bool:
        """Whether loops for `dtype` can read the weights and the bias as they are."""
        _, weight_dtype, strides = self.weight
        plain_bias = self.bias is None or self.bias[1:] == (dtype, (dtype.itemsize,))
        return plain_bias and weight_dtype == dtype and are_whole_elements(strides, dtype)


def are_whole_elements(strides: tuple[int, ...], dtype: np.dtype) -> bool:
    return not any(stride % dtype.itemsize for stride in strides)
