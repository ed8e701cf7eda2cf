"""The direct method: no matrix. It takes the quickest of four loops.

A vector holds one pixel of many groups (`depthwise`), or neighbouring pixels of a row
(`channels_first`) or of a whole box (`flattened`). `per_channel` runs the filters' own loop.
"""

import math
from types import ModuleType

from fastconv.core.caching import cached
from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu.layers.direct import channels_first, depthwise, flattened, per_channel
from fastconv.cpu.simd import lanes_of

FEW_TAPS = 25  # up to here the other loops are always quicker than `per_channel`


@cached
def _best_loop(layer: Layer) -> tuple[float, ModuleType]:
    times = [(flattened.cost(layer), flattened)]
    if not layer.transposed:
        times += [(loop.cost(layer), loop) for loop in (depthwise, channels_first)]
        is_dense = all(axis.stride == axis.dilation == 1 for axis in layer.geometry)
        may_win = (
            is_dense and layer.groups < lanes_of(layer.dtype) and layer.geometry.taps > FEW_TAPS
        )
        if may_win or all(seconds == math.inf for seconds, _ in times):  # its cost is slow to find
            times.append((per_channel.cost(layer), per_channel))
    return min(times, key=lambda pair: pair[0])


def supports(layer: Layer) -> bool:
    return not layer.transposed or cost(layer) < math.inf


def cost(layer: Layer) -> float:
    return _best_loop(layer)[0]


def prepare(layer: Layer) -> LayerRunner:
    return _best_loop(layer)[1].prepare(layer)
