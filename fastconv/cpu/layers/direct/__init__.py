"""The direct method: no matrix. It picks the loop that suits the layer.

The lanes of a vector hold many groups (`depthwise`), or neighbouring pixels of a row (`planes`) or
of a whole patch (`flat`). What suits none of them, such as a very large kernel, is `correlations`.
"""

import math
from types import ModuleType

from fastconv.core.caching import cached
from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu.layers.direct import channels_first, depthwise, flattened, per_channel
from fastconv.cpu.simd import lanes_of

FEW_TAPS = 25  # up to here the other loops are always quicker than `correlations`


def supports(layer: Layer) -> bool:
    return not layer.transposed or flattened.seconds(layer) < math.inf


def _has_long_windows(layer: Layer) -> bool:
    """Whether neighbouring outputs share enough samples for `correlations` to gain by it."""
    dense = all(axis.stride == axis.dilation == 1 for axis in layer.geometry)
    return dense and layer.groups < lanes_of(layer.dtype) and layer.geometry.taps > FEW_TAPS


@cached
def _best_loop(layer: Layer) -> tuple[float, ModuleType]:
    if layer.transposed:
        return flattened.seconds(layer), flattened
    times = [(loop.seconds(layer), loop) for loop in (flattened, depthwise, channels_first)]
    if _has_long_windows(layer) or all(seconds == math.inf for seconds, _ in times):
        times.append((per_channel.seconds(layer), per_channel))
    return min(times, key=lambda pair: pair[0])


def cost(layer: Layer) -> float:
    return _best_loop(layer)[0]


def prepare(layer: Layer) -> LayerRunner:
    return _best_loop(layer)[1].prepare(layer)
