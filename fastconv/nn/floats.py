"""A layer on real floats, from shapes and strides to its result.

A new shape only finds its class of sizes. All planning belongs to the class.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import SURELY_FITS, all_finite, allocate, contiguous_strides
from fastconv.core.caching import cached
from fastconv.core.geometry import Geometry
from fastconv.core.layer import Layer, images_moved, output_shape
from fastconv.core.layer_sizes import class_axis, class_batch, class_strides
from fastconv.cpu.runtime.aligned import bytes_to_line
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.nn.arguments import LayerFilters, LayerOptions
from fastconv.nn.auto import LayerStep, choose_arrangement, has_gaps
from fastconv.nn.nonfinite import transposed_apart

TOO_LARGE = "split the batch, or the image into overlapping tiles"
ALIGNED_BYTES = 16 << 10  # a smaller result gains less from alignment than finding it costs
FILLED_RUN = 256  # elements


def _is_channels_last(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    space = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1]
    return 0 < abs(strides[1]) <= min(space, default=0)


def _result_strides(shape: tuple[int, ...], itemsize: int, channels_last: bool) -> tuple[int, ...]:
    if not channels_last:
        return contiguous_strides(shape, itemsize)
    image, *space, channel = contiguous_strides((shape[0], *shape[2:], shape[1]), itemsize)
    return image, channel, *space


class _ClassPlan(NamedTuple):
    steps: list[LayerStep]
    has_gaps: bool
    zeros: np.ndarray  # in place of a bias
    # The steps multiply more or less padding than the definition, which shows if a weight is NaN
    # or Inf. Such a weight spoils every output of its phase, so one output of each tells.
    skips_taps: bool = False
    probe: tuple = ()
    images_axis: int | None = None  # the spatial axis that the steps take the images for


@cached
def _class_plan(
    filters: LayerFilters,
    method: str,
    geometry: Geometry,
    batch: int,
    dtype: np.dtype,
    strides: tuple[int, ...],
    channels_last: bool,
    weight_strides: tuple[int, ...],
    reused: bool,
    exact: bool,
) -> _ClassPlan:
    channels, transposed = filters.groups * filters.outputs, filters.transposed
    zeros, shape = np.zeros(channels, dtype), (batch, channels, *output_shape(geometry, transposed))
    if not (batch and channels and filters.inputs):
        return _ClassPlan([], True, zeros)
    split, whole, *taps = (stride // dtype.itemsize for stride in weight_strides)
    by_channel = (
        (split * filters.inputs, whole, split)
        if transposed
        else (split * filters.outputs, split, whole)
    )
    layer = Layer(
        geometry=geometry,
        batch=batch,
        groups=filters.groups,
        inputs=filters.inputs,
        outputs=filters.outputs,
        dtype=dtype,
        source_strides=strides,
        result_strides=_result_strides(shape, 1, channels_last),
        weight_strides=(*by_channel, *taps),
        transposed=transposed,
        reused=reused,
        exact=exact,
    )
    images_axis, arranged, parts = choose_arrangement(layer, method)
    steps = [LayerStep(part, method, len(parts), transposed) for part in parts]
    plan = _ClassPlan(steps, has_gaps(arranged, parts), zeros, images_axis=images_axis)
    if not transposed:
        return plan._replace(skips_taps=parts[0].layer.geometry.taps < geometry.taps)
    phases = [phase.axis for along in layer.phases(trim=False) for phase in along]
    is_padded = any(len(axis.interior()) < axis.outputs for axis in phases)
    return plan._replace(probe=(0, ..., *(slice(a.stride) for a in geometry)) if is_padded else ())


def _are_finite(weight: np.ndarray, memo: dict | None) -> bool:
    memo, key = {} if memo is None else memo, f"finite {weight.dtype.char}"
    if (finite := memo.get(key)) is None:
        finite = memo[key] = all_finite(weight)
    return finite


def _fill(result: np.ndarray, bias: np.ndarray) -> None:
    """NumPy would take a few last channels one pixel at a time, so it gets many pixels at once."""
    if result.strides[1] != result.itemsize or not 0 < len(bias) < FILLED_RUN < result.size:
        result.swapaxes(1, -1)[...] = bias
        return
    flat, run = result.ravel("K"), bias[None].repeat(FILLED_RUN // len(bias), 0).ravel()
    rest = len(flat) % len(run)
    flat[:rest], flat[rest:].reshape(-1, len(run))[...] = run[:rest], run


class FloatLayer:
    """The input has a batch axis, all strides are whole elements, and the bias is contiguous."""

    def __init__(
        self,
        filters: LayerFilters,
        method: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        strides: tuple[int, ...],
        weight_strides: tuple[int, ...],
        reused: bool = False,
        exact: bool = False,
    ) -> None:
        self._filters, self._method, self._dtype, itemsize = filters, method, dtype, dtype.itemsize
        geometry, lengths = filters.geometry(shape)
        batch, channels_last = shape[0], _is_channels_last(shape, strides)
        self._shape = batch, filters.groups * filters.outputs, *lengths
        self._strides = _result_strides(self._shape, itemsize, channels_last)
        self._size = math.prod(self._shape)
        if self._size * itemsize >= SURELY_FITS:
            allocate(self._shape, dtype, TOO_LARGE)  # refuses before any planning
        self._is_small = self._size * itemsize < ALIGNED_BYTES
        strides = tuple([stride // itemsize for stride in strides])
        if batch and method != "toeplitz":  # whose matrix is for one shape
            geometry = Geometry([class_axis(axis, filters.transposed) for axis in geometry])
            batch = class_batch(batch, geometry)
            strides = class_strides(shape, strides, (batch, shape[1], *geometry.input_shape))
        layouts = dtype, strides, channels_last, weight_strides
        plan = _class_plan(filters, method, geometry, batch, *layouts, reused, exact)
        self._steps, self._has_gaps, self._zeros, self._skips_taps, self._probe, self._axis = plan

    def compute(
        self, x: np.ndarray, weight: np.ndarray, bias: Any, workers: int | None, memo: dict | None
    ) -> np.ndarray:
        if self._skips_taps and not _are_finite(weight, memo):
            return _apply(x, workers, self._filters, "im2col", bias, weight)
        if self._is_small:
            result = np.ndarray(self._shape, self._dtype, None, 0, self._strides)
        else:  # vectors that straddle cache lines cost double, here and in the next layer
            memory = allocate((self._size + CACHE_LINE,), self._dtype, TOO_LARGE)
            start = bytes_to_line(memory)
            result = np.ndarray(self._shape, self._dtype, memory, start, self._strides)
        bias = self._zeros if bias is None else bias
        if self._has_gaps:
            _fill(result, bias)
        source, target, taps = x, result, weight
        if self._axis is not None:
            order = images_moved(x.ndim - 2, self._axis)
            source, target = x.transpose(order)[None], result.transpose(order)[None]
            taps = weight[(slice(None),) * (2 + self._axis) + (None,)]
        for step in self._steps:
            step.run(source, target, taps, bias, workers, memo)
        if self._probe and not (all_finite(result[self._probe]) or all_finite(weight)):
            return transposed_apart(
                self._filters.geometry(x.shape)[0],
                weight,
                functools.partial(_apply, x, workers, self._filters, self._method, bias),
                functools.partial(_apply, x, workers, _one_tap(self._filters), "auto", None),
            )
        return result


find_float_layer = cached(FloatLayer)


def _apply(
    x: np.ndarray,
    workers: int | None,
    filters: LayerFilters,
    method: str,
    bias: Any,
    weight: np.ndarray,
) -> np.ndarray:
    layer = find_float_layer(filters, method, x.shape, x.dtype, x.strides, weight.strides)
    return layer.compute(x, weight, bias, workers, None)


@cached
def _one_tap(filters: LayerFilters) -> LayerFilters:
    shape = *filters.shape[:2], *[1] * filters.ndim
    return LayerFilters(shape, LayerOptions(groups=filters.groups, transposed=True))
