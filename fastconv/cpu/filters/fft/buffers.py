"""Where a round's tile-sized buffers lie."""

import itertools
from typing import Any

import numpy as np

from fastconv.cpu.filters.fft.tiling import FftTiling
from fastconv.cpu.runtime import Operand, Scratch
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.record import whole_lines

LONE_TILE_BYTES = 1 << 20  # the buffers of a smaller one fit the scratch that threads keep


class TileBuffers:
    """Each thread has its own buffers, but those that share one large tile need only one set.

    That set is the operands from `first` on.
    """

    def __init__(self, tiling: FftTiling, first: int) -> None:
        nbytes = tiling.samples * tiling.problem.compute.itemsize
        self._is_shared = tiling.tiles == 1 and nbytes >= LONE_TILE_BYTES
        self._first, self._ends = first, [0]

    def reserve(self, nbytes: int) -> Any:
        if not self._is_shared:
            return Scratch(np.uint8, nbytes)
        self._ends.append(self._ends[-1] + whole_lines(nbytes))
        return Operand(self._first + len(self._ends) - 2)

    def operands(self) -> list[np.ndarray]:
        if not self._is_shared:
            return []
        memory = aligned_empty(self._ends[-1], np.dtype(np.uint8))
        return [memory[start:stop] for start, stop in itertools.pairwise(self._ends)]
