"""Gathers weights of any layout into rows of output channels, as packing needs them."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer
from fastconv.cpu.copying.strided import move
from fastconv.cpu.runtime import Pointer, Real, call, routine
from fastconv.cpu.simd import lanes, splat, store


class Gathering(NamedTuple):
    """The taps are `lines` runs, each evenly spaced in the weights."""

    gather: int
    move: int
    starts: Pointer[int]
    lines: int
    taps: int
    tap_stride: int
    input_stride: int
    output_stride: int
    by_inputs: int  # the input channels lie closer together than the taps


@routine
def gather(
    settings: Pointer[Gathering],
    weights: Pointer[Real],
    inputs: int,
    outputs: int,
    width: int,
    target: Pointer[Real],
    tap_pitch: int,
) -> int:
    """target[t·tap_pitch + c·width + k] = weights[k, c, t], or 0 from k = `outputs` on."""
    g = settings[0]
    if outputs < width:
        for tap in range(g.lines * g.taps):
            for i in range(0, inputs * width, lanes(target)):
                store(target + (tap * tap_pitch + i), splat(target, 0))
    channels, taps = (inputs, g.input_stride, width), (g.taps, g.tap_stride, tap_pitch)
    outer, inner = (taps, channels) if g.by_inputs else (channels, taps)
    for line in range(g.lines):
        source, rows = weights + g.starts[line], target + line * g.taps * tap_pitch
        # fmt: off
        call(g.move, outer[0], inner[0], outputs, source, outer[1], inner[1], g.output_stride,
             rows, outer[2], inner[2], 1)
        # fmt: on
    return 0


def describe_gathering(layer: Layer) -> Gathering:
    _, output, channel, *strides = layer.weight_strides
    axes = [(a.taps, s) for a, s in zip(layer.geometry, strides, strict=True) if a.taps > 1]
    taps, stride = axes.pop() if axes else (1, 0)
    while axes and axes[-1][1] == taps * stride:
        taps *= axes.pop()[0]
    starts = np.ravel(sum(np.ix_(*(np.arange(count) * step for count, step in axes))))
    return Gathering(
        gather.compile(Real=layer.dtype),
        move.compile(Real=layer.dtype),
        starts,
        math.prod(count for count, _ in axes),
        taps,
        stride,
        channel,
        output,
        taps == 1 or (layer.inputs > 1 and abs(channel) < abs(stride)),
    )
