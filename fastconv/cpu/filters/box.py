"""What a method's loop is given: a box of outputs, and the samples that their windows read."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fastconv.cpu.filters.grid import AxisLayout
from fastconv.cpu.runtime import Pointer, Real, inline

# The operands of every correlation: GIVEN holds the caller's own weights. A method may add more.
SOURCE, RESULT, WEIGHTS, GIVEN = range(4)


class Box(NamedTuple):
    """Planes of rows of outputs. Columns count single numbers, so each colour is one."""

    samples: Pointer[Real]  # the first of the first window
    sample_plane: int  # the pitches of the samples, which may lie in a buffer or in the input
    sample_row: int
    sums: Pointer[Real]
    sums_plane: int
    sums_row: int
    planes: int
    rows: int
    columns: int


@inline
def part_of(box: Box, plane: int, row: int, column: int, size: tuple[int, int]) -> Box:
    """So many rows and columns of one plane, from this output on."""
    return Box(
        samples=box.samples + (plane * box.sample_plane + row * box.sample_row + column),
        sample_plane=box.sample_plane,
        sample_row=box.sample_row,
        sums=box.sums + (plane * box.sums_plane + row * box.sums_row + column),
        sums_plane=box.sums_plane,
        sums_row=box.sums_row,
        planes=1,
        rows=size[0],
        columns=size[1],
    )


def sum_box(settings: Pointer[Any], box: Box, weights: Pointer[Real]) -> int:
    """The arguments of every loop, which fills the box's sums.

    It may round a box that is smaller than its granule up to that: the buffers have room for it.
    """
    raise NotImplementedError


class Loop(NamedTuple):
    address: int
    settings: Callable[[list[AxisLayout]], Any]  # its record, for a buffer that is laid out so
    granule: tuple[int, int]  # the fewest rows and columns that it computes
    roundings: int  # that one product can meet in a sum; 0 if flat windows need no correcting
    in_place: bool = True  # whether it can read the input without a copy
    rows_at_once: int = 0  # of samples, of which it needs a line each to stay in L1
    varies_order: bool = False  # an output's place decides the order in which its terms add up
    is_3x3: bool = False  # the direct loop, which has a twin in `flat_windows`


class TapPlace(NamedTuple):
    """Where a tap's sample lies from its window's first, whatever the pitches of the box."""

    offset: int = 0
    planes: int = 0
    rows: int = 0


@inline
def offset_in(box: Box, place: TapPlace) -> int:
    return place.offset + place.planes * box.sample_plane + place.rows * box.sample_row


def place_of(layouts: list[AxisLayout], taps: Iterable[int]) -> TapPlace:
    """Of the tap that has these numbers along the axes."""
    offset, steps = 0, []
    for layout, tap in zip(layouts, taps, strict=True):
        offset += tap % layout.phases * layout.phase_pitch
        steps.append(tap // layout.phases * layout.jump)
    *others, planes, rows, columns = steps
    offset += sum(step * layout.pitch for step, layout in zip(others, layouts, strict=False))
    return TapPlace(offset + columns * layouts[-1].pitch, planes, rows)
