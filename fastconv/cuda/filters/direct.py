"""The direct method: a thread slides its run of outputs along the taps, in registers.

In a plane it takes one column of the kernel at a time: run + height − 1 loads from shared memory
feed run × height multiply-adds, and since a warp reads neighbouring samples, no alignment or width
of the kernel causes a bank conflict. A line's outputs are `lanes` apart, so there the taps that are
as far apart take the place of a column.
"""

import math
from collections.abc import Callable
from typing import Any

from fastconv.core.problem import Problem, Runner
from fastconv.cuda.filters import kernel as tiles
from fastconv.cuda.filters.tiling import GpuTiling, ThreadBlock
from fastconv.cuda.language import lang

# By the most taps that each serves, as `make gpu-tiles` prints them; a line takes the last.
# Not yet measured: 15×15 takes about 40 registers and 27 kB, so six blocks share a multiprocessor
# and hide each other's staging, and a run of 16 makes eight multiply-adds of each load.
LARGEST_BLOCKS = {math.inf: ThreadBlock(run=16, lanes=128, rows=2)}
LONGEST_SLIDE = 16  # taps

supports = tiles.supports


def adding(tiling: GpuTiling) -> Callable:
    rows, columns, run_step = tiling.rows, tiling.columns, tiling.run_step
    in_line = tiling.block.segments > 0
    if in_line:
        period = run_step // math.gcd(run_step, columns.tap_step)
        tap_step, weight_step = period * columns.tap_step, period * columns.weight_step
        longest = LONGEST_SLIDE
    else:
        period, longest = columns.taps, min(LONGEST_SLIDE, rows.taps)
        tap_step, weight_step = tiling.pitch * rows.tap_step, rows.weight_step

    @lang.inline
    def add(sums: Any, corner: Any, kernel: Any, height: int, width: int) -> Any:
        for b in range(min(period, width)):
            x, w = lang.at(corner, b * columns.tap_step), lang.at(kernel, b * columns.weight_step)
            taps = (width - b + period - 1) // period if in_line else height
            slides, rest = lang.divide_small(taps, longest)
            for n in range(slides):
                sums = lang.slide(sums, x, run_step, tap_step, w, weight_step, n * longest, longest)
            # Padding the kernel with zeros instead would spread NaN beyond its windows.
            if rest & 8:
                sums = lang.slide(sums, x, run_step, tap_step, w, weight_step, taps - rest, 8)
            if rest & 4:
                sums = lang.slide(sums, x, run_step, tap_step, w, weight_step, taps - rest % 8, 4)
            if rest & 2:
                sums = lang.slide(sums, x, run_step, tap_step, w, weight_step, taps - rest % 4, 2)
            if rest & 1:
                sums = lang.slide(sums, x, run_step, tap_step, w, weight_step, taps - 1, 1)
        return sums

    return add


def cost(problem: Problem) -> float:
    return tiles.seconds(problem, 1.2)


def prepare(problem: Problem) -> Runner:
    taps = problem.geometry.taps
    least = math.inf if taps in problem.geometry.kernel_shape else taps
    largest = next(block for most, block in LARGEST_BLOCKS.items() if least <= most)
    return tiles.tiled_runner(problem, __name__, largest)
