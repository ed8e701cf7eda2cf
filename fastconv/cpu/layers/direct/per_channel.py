"""A layer as an ordinary correlation for each output channel, over input channels and space.

It takes kernels of any size, and shares samples between taps best where there is one channel.
"""

import math

import numpy as np

from fastconv.core.boundary import NEAREST
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.layer import Layer, LayerRunner
from fastconv.core.problem import Problem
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


def seconds(layer: Layer) -> float:
    """Each output channel reads all its inputs anew, and the bias takes a pass of its own."""
    count = layer.batch * layer.groups * layer.outputs
    samples = count * layer.inputs * math.prod(layer.geometry.input_shape)
    step, elements = layer.source_strides[-1], samples + count * layer.geometry.outputs
    return (
        direct.cost(_correlation(layer))
        + costs.move_seconds(elements, abs(step) == 1, step, layer.dtype)
        + count * layer.inputs * costs.PLANE_SECONDS
        + costs.BIAS_SECONDS
    )


def prepare(layer: Layer) -> LayerRunner:
    correlate = direct.prepare(_correlation(layer)).run

    def run(
        workers: int | None, x: np.ndarray, y: np.ndarray, weights: np.ndarray, bias: np.ndarray
    ) -> int:
        correlate(workers, x, y, weights)
        if bias.any():
            with np.errstate(all="ignore"):
                y += bias.reshape(-1, *[1] * (y.ndim - 2))
        return 0

    return LayerRunner(run, lambda _, weights, bias: (np.ascontiguousarray(weights), bias), "plain")
