"""The direct method, for layers whose groups are too small for a matrix product.

The lanes of a vector hold either many groups (`depthwise`) or neighbouring pixels (`planes`). What
suits neither, such as one long signal or a very large kernel, is an ordinary correlation for each
output channel, with the input channels as one more axis.
"""

import math
from collections.abc import Callable

import numpy as np

from fastconv.core.boundary import NEAREST
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.layer import Layer, LayerRunner
from fastconv.core.problem import Problem
from fastconv.cpu import direct
from fastconv.cpu.layers import depthwise, planes, tuning
from fastconv.cpu.layers.sliding import MOST_TERMS
from fastconv.cpu.simd import lanes_of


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


def _correlation_seconds(layer: Layer) -> float:
    """Each output channel reads all its inputs anew, and the bias takes a pass of its own."""
    count = layer.batch * layer.groups * layer.outputs
    samples = count * layer.inputs * math.prod(layer.geometry.input_shape)
    along_rows = lanes_of(layer.dtype) if abs(layer.source_strides[-1]) == 1 else 1
    return (
        direct.cost(_correlation(layer))
        + tuning.move_seconds(samples + count * layer.geometry.outputs, along_rows, layer.dtype)
        + count * layer.inputs * tuning.PLANE_SECONDS
    )


def supports(layer: Layer) -> bool:
    return True


def _best_way(layer: Layer) -> tuple[float, Callable[[Layer], LayerRunner]]:
    ways = [(depthwise.seconds(layer), depthwise.prepare), (planes.seconds(layer), planes.prepare)]
    if layer.groups < lanes_of(layer.dtype) or layer.terms > MOST_TERMS:
        ways.append((_correlation_seconds(layer), _prepare_correlation))
    return min(ways, key=lambda way: way[0])


def cost(layer: Layer) -> float:
    return _best_way(layer)[0]


def prepare(layer: Layer) -> LayerRunner:
    return _best_way(layer)[1](layer)


def _prepare_correlation(layer: Layer) -> LayerRunner:
    correlate, spread = direct.prepare(_correlation(layer)).run, (-1, *[1] * len(layer.geometry))

    def run(
        workers: int | None, x: np.ndarray, y: np.ndarray, weights: np.ndarray, bias: np.ndarray
    ) -> int:
        correlate(workers, x, y, weights)
        if bias.any():
            with np.errstate(all="ignore"):
                y += bias.reshape(spread)
        return 0

    return LayerRunner(run, lambda _, weights, bias: (weights, bias), "plain")
