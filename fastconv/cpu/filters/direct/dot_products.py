"""The direct method for long windows that share little: one dot product for each output.

Tiles put neighbouring outputs in a vector's lanes. With a handful of outputs most lanes are spare,
and a stride as long as the kernel needs a line of the buffer for every tap. Here a box is one
output, the reader lays its window out as the kernel is, and the lanes hold neighbouring taps.
"""

import math
from typing import NamedTuple

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters.box import Box, Loop
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import AxisLayout, Grid
from fastconv.cpu.runtime import Pointer, Real, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import add, lanes, load_strip, muladd, total, zero_strip

LEAST_TAPS = 1024  # in shorter windows the bookkeeping of a box outweighs what tiles waste
LEAST_TERMS = 64  # of a partial sum


class _DotProduct(NamedTuple):
    taps: int
    terms: int  # that each of the three levels of partial sums adds


@routine
def _dot(settings: Pointer[_DotProduct], box: Box, weights: Pointer[Real]) -> int:
    (taps, terms), source = settings[0], box.samples
    zero, width = zero_strip(source, 4), 4 * lanes(source)
    whole, strip, run = taps - taps % width, zero, terms * width
    for first in range(0, whole, terms * run):
        group = zero
        for start in range(first, clamp(first + terms * run, 0, whole), run):
            block = zero
            for i in range(start, clamp(start + run, 0, whole), width):
                block = muladd(load_strip(source + i, 4), load_strip(weights + i, 4), block)
            group = add(group, block)
        strip = add(strip, group)
    result = total((strip[0] + strip[1]) + (strip[2] + strip[3]))
    for i in range(whole, taps):
        result += source[i] * weights[i]
    box.sums[0] = result
    return 0


class _LoneOutputs(Grid):
    """A grid whose filtered axes come last, in the kernel's order."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, fold_depth=False)
        self.strided_axes.sort(key=lambda d: (not d.is_pinned, d.axis.taps > 1, -d.weight_stride))
        planes, rows, columns = (d.axis.outputs for d in self.strided_axes[-3:])
        self.shape = planes, rows, columns

    def layouts(self, box: tuple[int, ...]) -> list[AxisLayout]:
        layouts, pitch = [], 1
        for strided in reversed(self.strided_axes):
            whole = pitch * strided.axis.taps
            layouts.append(AxisLayout(strided, 1, 1, 1, pitch, whole, by_taps=True))
            pitch = whole
        return layouts[::-1]


def cost(problem: Problem) -> float:
    taps = problem.geometry.taps
    if taps < LEAST_TAPS or problem.skip_zeros or problem.array_axes:
        return math.inf
    grid = _LoneOutputs(problem)
    filtered = [w for w in grid.layouts(()) if w.strided.axis.taps > 1]
    if any(w.pitch != w.strided.weight_stride for w in filtered):
        return math.inf  # the kernels of a bank are interleaved
    columns = grid.strided_axes[-1]
    strided = columns.axis.dilation * columns.source_stride != problem.source.itemsize
    tap = problem.compute.itemsize * tuning.DOT_BYTE_SECONDS + strided * tuning.STRIDED_COPY_SECONDS
    tap += tuning.DOT_ROW_SECONDS / columns.axis.taps
    return grid.outputs * (tuning.DOT_OUTPUT_SECONDS + taps * tap)


def prepare(problem: Problem) -> Runner:
    taps = problem.geometry.taps
    settings = _DotProduct(taps, max(LEAST_TERMS, math.ceil(math.cbrt(taps / 8))))
    address, roundings = _dot.compile(Real=problem.compute), 3 * settings.terms + 70
    loop = Loop(
        address=address,
        settings=lambda _: settings,
        granule=(1, 1),
        roundings=roundings,
        in_place=False,
    )
    return Runner(box_job(_LoneOutputs(problem), loop, cost(problem), (1, 1, 1)))
