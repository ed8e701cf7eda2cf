"""The flattened loop's register tile: some output channels by some vectors of neighbouring cells.

Each term loads its samples at an offset in the planes, and broadcasts one weight for each channel
from wherever the caller keeps it. So nothing is packed, and a list of terms serves any kernel.
"""

from typing import NamedTuple

from fastconv.cpu.runtime import Pointer, Real, Routine, routine
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.simd import add, lanes, zero_tile
from fastconv.cpu.simd.masked import add_products, load_each, row_pointers, store_each


class TileShape(NamedTuple):
    channels: int
    vectors: int


class SweepTerm(NamedTuple):
    sample: int
    weight: int


class PhaseTerms(NamedTuple):
    first_term: int
    terms: int
    stage: int  # where its sums start


class SweepTables(NamedTuple):
    """Where each output channel's weights, bias and sums lie, from those of the first."""

    weights: Pointer[int]
    biases: Pointer[int]
    stage: Pointer[int]
    target: Pointer[int]
    terms: Pointer[SweepTerm]
    phases: Pointer[PhaseTerms]  # those of a whole block, then those of the last one
    phase_count: int
    ones: Pointer[Real]


def add_block(
    tables: Pointer[SweepTables],
    samples: Pointer[Real],
    length: int,
    weights: Pointer[Real],
    outputs: int,
    bias: Pointer[Real],
    stage: Pointer[Real],
    target: Pointer[Real],
    opens: int,
    closes: int,
) -> None:
    """Add a block of input channels to the sums on the stage, or with `opens` to the bias.

    The last tile overlaps the one before it, so until a block `closes` the sums and leaves them
    in `target`, each tile has a place of its own on the stage.
    """


def _tile_loop(channels: int, vectors: int) -> Routine:
    @routine
    def sweep(
        tables: Pointer[SweepTables],
        samples: Pointer[Real],
        length: int,
        weights: Pointer[Real],
        outputs: int,
        bias: Pointer[Real],
        stage: Pointer[Real],
        target: Pointer[Real],
        opens: int,
        closes: int,
    ) -> int:
        t, width = tables[0], vectors * lanes(samples)
        last = length - width if length > width else 0
        base, table = (target, t.target) if closes else (stage, t.stage)
        for k in range(0, outputs, channels):
            filters = row_pointers(weights, t.weights, k, outputs - 1, channels)
            for number in range(t.phase_count):
                phase, left = t.phases[closes * t.phase_count + number], 0
                terms, count = t.terms + phase.first_term, phase.terms
                while left < length:
                    cell, j = left if left < last else last, 0
                    tile, corner = zero_tile(samples, channels, vectors), samples + cell
                    while j < count:
                        tile = add_products(
                            tile, filters, terms[j].weight, corner + terms[j].sample
                        )
                        j += 1
                    if opens:
                        biases = row_pointers(bias, t.biases, k, outputs - 1, channels)
                        tile = add_products(tile, biases, 0, t.ones)
                    else:
                        earlier = stage + (phase.stage + left)
                        so_far = row_pointers(earlier, t.stage, k, outputs - 1, channels)
                        tile = add(tile, load_each(so_far, tile))
                    place = base + (phase.stage + (cell if closes else left))
                    store_each(row_pointers(place, table, k, outputs - 1, channels), tile)
                    left += width
        return 0

    return sweep


# The sums, the samples and a weight fit 16 registers, or 32.
_SHAPES = (1, 8), (2, 4), (3, 3), (4, 3), (6, 2), (8, 1)
_LARGER_SHAPES = ((4, 5), (6, 4), (8, 2), (8, 3)) if VECTORS.registers == 32 else ()
SWEEPS = {TileShape(*shape): _tile_loop(*shape) for shape in _SHAPES + _LARGER_SHAPES}
