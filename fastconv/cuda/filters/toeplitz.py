"""The Toeplitz method: build the doubly blocked Toeplitz matrix of a tile, and apply it.

Staging has extended the boundaries, so every row of the tile's matrix is the first one, shifted.
The block builds that row's column indices and values in shared memory, and each thread takes the
sparse product at its own shifts.
"""

from collections.abc import Callable
from typing import Any

from fastconv.core.problem import Problem, Runner
from fastconv.cuda.filters import kernel as tiles
from fastconv.cuda.filters.tiling import GpuTiling, ThreadBlock
from fastconv.cuda.language import lang

LARGEST_BLOCK = ThreadBlock(run=16, lanes=128, rows=2)

supports = tiles.supports


def adding(tiling: GpuTiling) -> Callable:
    rows, columns, pitch, run_step = tiling.rows, tiling.columns, tiling.pitch, tiling.run_step
    entries, threads = rows.taps * columns.taps, tiling.block.threads

    @lang.inline
    def add(sums: Any, corner: Any, kernel: Any, height: int, width: int) -> Any:
        indices = lang.shared_indices(entries)
        values = lang.shared_memory(kernel, entries)
        for entry in range(lang.thread_index(), height * width, threads):
            a, b = lang.divide_small(entry, width)
            indices[entry] = a * rows.tap_step * pitch + b * columns.tap_step
            values[entry] = kernel[a * rows.weight_step + b * columns.weight_step]
        lang.barrier()
        for entry in range(height * width):
            samples = lang.at(corner, indices[entry])
            sums = lang.slide(sums, samples, run_step, 0, values, 1, entry, 1)
        return sums

    return add


def cost(problem: Problem) -> float:
    return tiles.seconds(problem, 4.5)  # one load from shared memory, at a quarter of the rate


def prepare(problem: Problem) -> Runner:
    return tiles.tiled_runner(problem, __name__, LARGEST_BLOCK)
