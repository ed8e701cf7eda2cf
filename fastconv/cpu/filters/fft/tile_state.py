"""What every step knows of the tile in hand, and of its kernel's record."""

from typing import NamedTuple

import numpy as np

from fastconv.cpu.runtime import Pointer, Real, advance, inline, view
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.pointer import address_of

# How a tile ends: unfinished, finished, or asking to be run again without a limit on the time.
# A negative state asks for so many digits.
WAITING, DONE, WANTS_TIME = range(3)

# The facts of an array, all float64. `survey` writes those before GAIN, and `forward` that one.
# A kernel's GRAIN is the power of two of which all its weights are multiples, or 0.
PEAK, NORM, MEAN, EXCLUDED, SIGNED, LIMIT, GAIN, GRAIN, FACTS = range(9)

# Each kernel of a bank has a record, which tiles fill in as they need it. It opens with words:
# the states of that work, then the first and the stop of the nonzero taps on each axis.
SURVEYED, TRANSFORMED, SUPPORT_TRANSFORMED, LAID_OUT, TALLIED, RANKED, HOLES, REACH = range(8)
RECORD_WORDS = REACH + 6
HEADER_BYTES = 8 * (RECORD_WORDS + FACTS) + CACHE_LINE


class TileExtent(NamedTuple):
    first: int  # the zeros before it in the tile, which are not stored
    size: int
    pitch: int


class TileArray(NamedTuple):
    """Planes of rows of numbers, in layers: for each sheet, each part of a complex number."""

    start: Pointer[Real]
    layers: Pointer[int]  # their offsets
    layer_count: int
    extents: Pointer[TileExtent]


class TileEntry(NamedTuple):
    """One number of an array."""

    layer: int
    plane: int
    row: int
    column: int
    value: float


class FftTile(NamedTuple):
    samples: TileArray
    sums: TileArray
    taps: TileArray
    record: Pointer[int]


@inline
def extents_of(array: TileArray) -> tuple[TileExtent, TileExtent, TileExtent]:
    return array.extents[0], array.extents[1], array.extents[2]


@inline
def size_of(array: TileArray) -> int:
    planes, rows, columns = extents_of(array)
    return array.layer_count * planes.size * rows.size * columns.size


@inline
def row_of(array: TileArray, layer: int, plane: int, row: int) -> Pointer:
    plane_pitch, row_pitch = array.extents[0].pitch, array.extents[1].pitch
    return array.start + (array.layers[layer] + plane * plane_pitch + row * row_pitch)


@inline
def kernel_facts(tile: FftTile) -> Pointer:
    return view(tile.record + RECORD_WORDS, np.float64)


@inline
def kernel_store(tile: FftTile) -> Pointer:
    """The rest of the record, on a cache line: the spectra, and then what the guard keeps."""
    end = advance(tile.record, HEADER_BYTES)
    return view(advance(end, -(address_of(end) & (CACHE_LINE - 1))), tile.taps.start)
