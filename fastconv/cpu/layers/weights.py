"""Gathers weights of any layout into rows of output channels, as packing needs them."""

import math
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer
from fastconv.cpu.copying.rectangles import Run
from fastconv.cpu.copying.strided import copy_strided
from fastconv.cpu.runtime import Pointer, Real, Scratch, itemsize, routine
from fastconv.cpu.simd import lanes, splat, store


class WeightGathering(NamedTuple):
    """The taps are `lines` runs, each evenly spaced in the weights."""

    starts: Pointer[int]
    lines: int
    taps: int
    tap_stride: int
    input_stride: int
    output_stride: int
    runs: Pointer[Run]


@routine
def gather(
    settings: Pointer[WeightGathering],
    weights: Pointer[Real],
    inputs: int,
    outputs: int,
    width: int,
    target: Pointer[Real],
    tap_pitch: int,
) -> int:
    """target[t·tap_pitch + c·width + k] = weights[k, c, t], or 0 from k = `outputs` on."""
    g, nbytes = settings[0], itemsize(weights)
    if outputs < width:
        for tap in range(g.lines * g.taps):
            for i in range(0, inputs * width, lanes(target)):
                store(target + (tap * tap_pitch + i), splat(target, 0))
    for line in range(g.lines):
        g.runs[0] = Run(inputs, g.input_stride * nbytes, width)
        g.runs[1] = Run(g.taps, g.tap_stride * nbytes, tap_pitch)
        g.runs[2] = Run(outputs, g.output_stride * nbytes, 1)
        copy_strided(weights + g.starts[line], target + line * g.taps * tap_pitch, g.runs)
    return 0


def describe_gathering(layer: Layer) -> WeightGathering:
    _, output, channel, *strides = layer.weight_strides
    axes = [(a.taps, s) for a, s in zip(layer.geometry, strides, strict=True) if a.taps > 1]
    taps, stride = axes.pop() if axes else (1, 0)
    while axes and axes[-1][1] == taps * stride:
        taps *= axes.pop()[0]
    return WeightGathering(
        starts=np.ravel(sum(np.ix_(*(np.arange(count) * step for count, step in axes)))),
        lines=math.prod(count for count, _ in axes),
        taps=taps,
        tap_stride=stride,
        input_stride=channel,
        output_stride=output,
        runs=Scratch(Run, 3),
    )
