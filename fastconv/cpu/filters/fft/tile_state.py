"""What every step knows of the tile in hand, and of its kernel's record."""

from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.runtime import Pointer, Real, Routine, advance, inline, view
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.pointer import address_of

# How a tile ends. The last three ask to be run again: without a limit on the time, with the guard
# compiled, or with the steps for outliers, blanks and NaN as well.
WAITING, DONE, WANTS_TIME, WANTS_GUARD, WANTS_ALL = range(5)

# The facts of a region, all float64. `survey` writes those before GAIN, and `forward` that one.
# A kernel's GRAIN is the power of two of which all its weights are multiples, or 0.
PEAK, NORM, MEAN, EXCLUDED, SIGNED, LIMIT, GAIN, GRAIN, FACTS = range(9)

# Each kernel of a bank has a record, which tiles fill in as they need it. It opens with words:
# the states of that work, then the first and the stop of the nonzero taps on each axis.
SURVEYED, TRANSFORMED, SUPPORT_TRANSFORMED, LAID_OUT, TALLIED, RANKED, HOLES, REACH = range(8)
RECORD_WORDS = REACH + 6
HEADER_BYTES = 8 * (RECORD_WORDS + FACTS) + CACHE_LINE
ROOM_BYTES = 512  # room for a `Tile`, or any smaller record that is written while it runs


class Extent(NamedTuple):
    first: int  # the zeros before it in the tile, which are not stored
    size: int
    pitch: int


class Region(NamedTuple):
    """Planes of rows of numbers, in layers: for each sheet, each part of a complex number."""

    start: Pointer[Real]
    layers: Pointer[int]  # their offsets
    layer_count: int
    extents: Pointer[Extent]


class Entry(NamedTuple):
    """One number of a region."""

    layer: int
    plane: int
    row: int
    column: int
    value: float


class Tile(NamedTuple):
    samples: Region
    sums: Region
    taps: Region
    record: Pointer[int]


@inline
def extents_of(region: Region) -> tuple[Extent, Extent, Extent]:
    return region.extents[0], region.extents[1], region.extents[2]


@inline
def size_of(region: Region) -> int:
    planes, rows, columns = extents_of(region)
    return region.layer_count * planes.size * rows.size * columns.size


@inline
def row_of(region: Region, layer: int, plane: int, row: int) -> Pointer:
    plane_pitch, row_pitch = region.extents[0].pitch, region.extents[1].pitch
    return region.start + (region.layers[layer] + plane * plane_pitch + row * row_pitch)


@inline
def kernel_facts(tile: Tile) -> Pointer:
    return view(tile.record + RECORD_WORDS, np.float64)


@inline
def kernel_store(tile: Tile) -> Pointer:
    """The rest of the record, on a cache line: the spectra, and then what the guard keeps."""
    end = advance(tile.record, HEADER_BYTES)
    return view(advance(end, -(address_of(end) & (CACHE_LINE - 1))), tile.taps.start)


def addresses(dtype: np.dtype, **routines: Routine) -> dict[str, Any]:
    """The fields of a record that name routines."""
    return {name: routine.compile(Real=dtype) for name, routine in routines.items()}
