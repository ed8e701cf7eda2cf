"""Dense matrices with one row for each node, laid out for whole vectors."""

from typing import NamedTuple

import numpy as np

from fastconv.core.arrays import allocate
from fastconv.cpu.aligned import bytes_to_line
from fastconv.cpu.host import CACHE_LINE
from fastconv.cpu.native import Pointer, inline
from fastconv.cpu.simd import lanes_of

SMALLER = "take fewer nodes or features at a time"


class Features(NamedTuple):
    data: np.ndarray
    rows: int
    columns: int
    pitch: int

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Features":
        """A C-contiguous matrix, in place."""
        rows, columns = matrix.shape
        return cls(matrix, rows, columns, columns)

    @classmethod
    def result(cls, rows: int, columns: int, dtype: np.dtype) -> "Features":
        """An ordinary array, for the caller."""
        return cls(allocate((rows, columns), dtype, SMALLER), rows, columns, columns)

    @classmethod
    def roomy(cls, rows: int, columns: int, dtype: np.dtype) -> "Features":
        """Aligned rows, from any element of which a whole vector can be read."""
        lanes, line = lanes_of(dtype), CACHE_LINE // dtype.itemsize
        pitch = columns if 2 * columns <= lanes else -(-columns // lanes) * lanes
        memory = allocate((rows * pitch + 2 * line,), dtype, SMALLER)
        skip = bytes_to_line(memory) // dtype.itemsize
        return cls(memory[skip:], rows, columns, pitch)

    def matrix(self) -> np.ndarray:
        whole = self.data.reshape(-1)[: self.rows * self.pitch].reshape(self.rows, self.pitch)
        return whole[:, : self.columns]


def gatherable(matrix: np.ndarray) -> Features:
    """The source of a sparse product: `matrix` itself, unless that would read past its end."""
    rows, columns = matrix.shape
    if columns >= lanes_of(matrix.dtype):
        return Features.of(matrix)
    copy = Features.roomy(rows, columns, matrix.dtype)
    copy.matrix()[...] = matrix
    return copy


@inline
def copy_rows(
    source: Pointer, source_pitch: int, target: Pointer, target_pitch: int, rows: int, columns: int
) -> None:
    for row in range(rows):
        for column in range(columns):
            target[row * target_pitch + column] = source[row * source_pitch + column]
