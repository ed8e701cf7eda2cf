"""The im2col method: copy windows into a matrix, then multiply it by the flattened kernel.

Only a part of the matrix exists at a time, in shared memory: a tile's outputs by a few taps.
It is stored tap by tap, so that a warp's accesses fall into different banks.
"""

from collections.abc import Callable
from typing import Any

from fastconv.core.problem import Problem, Runner
from fastconv.cuda.filters import kernel as tiles
from fastconv.cuda.filters.tiling import GpuTiling, ThreadBlock
from fastconv.cuda.language import lang

LARGEST_BLOCK = ThreadBlock(run=4, lanes=64, rows=2)
MATRIX_VECTORS = 1024  # 16 kB

supports = tiles.supports


def adding(tiling: GpuTiling) -> Callable:
    rows, columns, pitch, run_step = tiling.rows, tiling.columns, tiling.pitch, tiling.run_step
    run, threads = tiling.block.run, tiling.block.threads
    matrix_taps = min(columns.taps, MATRIX_VECTORS * tiling.vector // (run * threads))
    elements = matrix_taps * run * threads

    @lang.inline
    def add(sums: Any, corner: Any, kernel: Any, height: int, width: int) -> Any:
        matrix = lang.at(lang.shared_memory(kernel, elements), lang.thread_index())
        for a in range(height):
            for first in range(0, width, matrix_taps):
                taps = min(matrix_taps, width - first)
                for t in range(taps):
                    offset = a * rows.tap_step * pitch + (first + t) * columns.tap_step
                    samples = lang.load_run(lang.at(corner, offset), run_step, run)
                    lang.store_run(lang.at(matrix, t * run * threads), threads, samples, run)
                for t in range(taps):
                    weight = lang.at(
                        kernel, a * rows.weight_step + (first + t) * columns.weight_step
                    )
                    column = lang.at(matrix, t * run * threads)
                    sums = lang.slide(sums, column, threads, 0, weight, 0, 0, 1)
        return sums

    return add


def cost(problem: Problem) -> float:
    return tiles.seconds(problem, 12)  # three accesses to shared memory, at a quarter of the rate


def prepare(problem: Problem) -> Runner:
    return tiles.tiled_runner(problem, __name__, LARGEST_BLOCK)
