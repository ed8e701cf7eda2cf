"""The Toeplitz method: build the doubly blocked Toeplitz matrix of a box, and apply it.

Block (i, i + a) of the matrix is the Toeplitz matrix of kernel row a, and is constant along each
diagonal. So a CSR matrix with one entry for each diagonal of each block holds all of it: an entry
is a weight and the sample at which its diagonal starts, and the sparse product carries it along
the whole row of outputs. Every box has this same matrix, because the reader extends the
boundaries and supplies the fill value.
"""

import sys
from typing import Any, NamedTuple

from fastconv.core.problem import Problem, Runner
from fastconv.cpu import tuning
from fastconv.cpu.filters import register_tiles
from fastconv.cpu.filters.box import Box, Loop, offset_in, part_of
from fastconv.cpu.filters.boxes import box_job
from fastconv.cpu.filters.grid import AxisLayout, grid_of
from fastconv.cpu.filters.register_tiles import Stencil
from fastconv.cpu.products.sparse import VECTORS_A_PASS, Pattern, Sizes, row_product, sparse_rows
from fastconv.cpu.runtime import Address, Pointer, Real, Scratch, call, element, inline, routine
from fastconv.cpu.runtime.indices import at_least, clamp
from fastconv.cpu.simd import lanes, lanes_of

MATRIX_ENTRIES = 512  # later block rows repeat the first ones, further along the diagonal


class _BoxMatrix(NamedTuple):
    stencil: Stencil
    multiply: Address[sparse_rows]
    block_rows: int
    pattern: Pointer[Any]
    indptr: Pointer[int]
    indices: Pointer[int]
    values: Pointer[Real]


@inline
def _build(matrix: _BoxMatrix, box: Box, weights: Pointer, rows: int) -> None:
    stencil, entries = matrix.stencil, 0
    matrix.indptr[0] = 0
    for row in range(rows):
        for number in range(stencil.block_count):
            block = stencil.blocks[number]
            for r in range(block.height):
                start = offset_in(box, block.first) + (row + r * stencil.row_jump) * box.sample_row
                taps = weights + (block.weights + r * stencil.weight_row)
                for c in range(block.width):
                    weight = taps[c * stencil.weight_column]
                    if weight != element(weights, 0) or not stencil.skip_zeros:
                        matrix.indices[entries] = start + c * stencil.tap_column
                        matrix.values[entries] = weight
                        entries += 1
        matrix.indptr[row + 1] = entries


@routine
def apply_matrix(settings: Pointer[_BoxMatrix], box: Box, weights: Pointer[Real]) -> int:
    matrix, narrowest = settings[0], VECTORS_A_PASS * lanes(weights)
    _build(matrix, box, weights, clamp(box.rows, 1, matrix.block_rows))
    for plane in range(box.planes):
        for row in range(0, box.rows, matrix.block_rows):
            size = clamp(box.rows - row, 1, matrix.block_rows), at_least(box.columns, narrowest)
            part = part_of(box, plane, row, 0, size)
            call(
                matrix.multiply,
                matrix.pattern,
                matrix.values,
                1,
                part.samples,
                1,
                part.sums,
                part.sums_row,
                0,
                part.rows,
                part.columns,
            )
    return 0


def supports(problem: Problem) -> bool:
    return not problem.factored


def cost(problem: Problem) -> float:
    return register_tiles.seconds(
        grid_of(problem), tuning.TOEPLITZ_TAP_FMAS * problem.geometry.taps + tuning.TILE_FMAS
    )


def prepare(problem: Problem) -> Runner:
    compute, taps = problem.compute, problem.geometry.taps
    block_rows, samples = max(1, MATRIX_ENTRIES // taps), VECTORS_A_PASS * lanes_of(compute)

    def settings(layouts: list[AxisLayout]) -> _BoxMatrix:
        indptr, indices = Scratch(int, block_rows + 1), Scratch(int, block_rows * taps)
        return _BoxMatrix(
            register_tiles.make_stencil(problem, layouts, False),
            row_product(samples, compute, "int64"),
            block_rows,
            Pattern(Sizes(block_rows, sys.maxsize, block_rows * taps), indptr, indices),
            indptr,
            indices,
            Scratch(compute, block_rows * taps),
        )

    grid, seconds = grid_of(problem), cost(problem)
    in_place = min(problem.source_strides, default=0) >= 0  # a column index cannot be negative
    loop = Loop(
        apply_matrix.compile(Real=compute),
        settings,
        (1, samples),
        register_tiles.roundings(problem),
        in_place,
    )
    return Runner(box_job(grid, loop, seconds))
