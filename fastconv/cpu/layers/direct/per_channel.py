"""A layer as an ordinary correlation for each output channel, over input channels and space.

It takes kernels of any size, and shares samples between taps best where there is one channel.
"""

import math
from collections.abc import Callable

import numpy as np

from fastconv.core.boundary import NEAREST
from fastconv.core.caching import cached
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.layer import Layer, LayerRunner
from fastconv.core.problem import Problem
from fastconv.cpu import tuning
from fastconv.cpu.filters import direct
from fastconv.cpu.layers import costs


def _correlation(layer: Layer) -> Problem:
    """Over the axes (image, group, output channel, input channel, *space)."""
    each_output = Axis(1, after=layer.outputs - 1, boundary=NEAREST, bank=True)
    channels = Axis(layer.groups, bank=True), each_output, Axis(layer.inputs, layer.inputs)
    image, channel, *space = layer.source_strides
    source = image, channel * layer.inputs, 0, channel, *space
    image, channel, *space = layer.result_strides
    result = image, channel * layer.outputs, channel, 0, *space
    dtype = layer.dtype
    source, result = (tuple(s * dtype.itemsize for s in strides) for strides in (source, result))
    geometry = Geometry((Axis(layer.batch), *channels, *layer.geometry))
    return Problem(geometry, dtype, source, dtype, result, dtype)


def cost(layer: Layer) -> float:
    """Each output channel reads all its inputs anew, and the bias takes a pass of its own."""
    count = layer.batch * layer.groups * layer.outputs
    samples = count * layer.inputs * math.prod(layer.geometry.input_shape)
    step, elements = layer.source_strides[-1], samples + count * layer.geometry.outputs
    return (
        direct.cost(_correlation(layer))
        + costs.move_seconds(elements, abs(step) == 1, step, layer.dtype)
        + count * layer.inputs * tuning.PER_CHANNEL_PLANE_SECONDS
        + tuning.LAYER_STEP_SECONDS
    )


class _PerChannelLayer:
    """The filters' loop is prepared for each shape, which the layer's class does not fix."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    @cached
    def _prepared(self, shape: tuple, strides: tuple, y_shape: tuple, y_strides: tuple) -> Callable:
        layer, itemsize = self._layer, self._layer.dtype.itemsize
        axes = (
            axis._replace(size=size, after=axis.position(outputs - 1) + axis.extent - size)
            for axis, size, outputs in zip(layer.geometry, shape[2:], y_shape[2:], strict=True)
        )
        own = layer._replace(
            geometry=Geometry(axes),
            batch=shape[0],
            source_strides=tuple(stride // itemsize for stride in strides),
            result_strides=tuple(stride // itemsize for stride in y_strides),
        )
        return direct.prepare(_correlation(own)).run

    def run(
        self,
        workers: int | None,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        bias: np.ndarray,
    ) -> None:
        if y.size:  # a phase may have no outputs
            self._prepared(x.shape, x.strides, y.shape, y.strides)(workers, x, y, weights)
        if np.count_nonzero(bias):
            with np.errstate(all="ignore"):
                y += bias.reshape(-1, *[1] * (y.ndim - 2))


def prepare(layer: Layer) -> LayerRunner:
    run = _PerChannelLayer(layer).run
    return LayerRunner(run, lambda _, weights, bias: (weights.copy(), bias.copy()), "plain")
