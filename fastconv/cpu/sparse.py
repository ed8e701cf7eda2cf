"""The one sparse product: rows of a CSR matrix times a dense one, vectorised along its columns."""

from typing import Annotated, Any

from fastconv.cpu.native import Pointer, Real, routine
from fastconv.cpu.simd import add, lanes, load_strip, muladd, store, zero_strip

Index = Annotated[Any, "Index"]
VECTORS_A_PASS = 8  # independent sums, to hide the latency of the FMAs
RUN_TERMS = 512  # longer rows are added in partial sums, and those in partial sums again


@routine
def multiply_rows(
    indptr: Pointer[Index],
    indices: Pointer[Index],
    values: Pointer[Real],
    dense: Pointer[Real],
    dense_pitch: int,
    sums: Pointer[Real],
    sums_pitch: int,
    rows: int,
    columns: int,
) -> int:
    """sums[i, j] = Σ values[e]·dense[indices[e]·dense_pitch + j], over the entries e of row i."""
    zeros, width = zero_strip(dense, VECTORS_A_PASS), VECTORS_A_PASS * lanes(dense)
    last = columns - width if columns > width else 0
    for row in range(rows):
        first, stop = indptr[row], indptr[row + 1]
        for left in range(0, columns, width):
            column = left if left < last else last
            total, group, run = zeros, zeros, zeros
            for entry in range(first, stop):
                strip = load_strip(dense + (indices[entry] * dense_pitch + column), VECTORS_A_PASS)
                run = muladd(strip, values[entry], run)
                terms = entry - first + 1
                if terms & (RUN_TERMS - 1) == 0:
                    group, run = add(group, run), zeros
                    if terms & (RUN_TERMS * RUN_TERMS - 1) == 0:
                        total, group = add(total, group), zeros
            store(sums + (row * sums_pitch + column), add(total, add(group, run)))
    return 0
