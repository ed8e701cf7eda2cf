"""A problem of any shape, arranged as the tile kernel sees it.

A block computes a tile of rows × columns outputs, with neighbouring threads on neighbouring
columns. Every other axis is *outer*: a block has one output along it. The taps are added in
*passes*, each over as many as fit into shared memory with their halo. One tap always fits, so
every stride, dilation and kernel size has a tiling.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastconv.core.geometry import Axis
from fastconv.core.problem import Problem

WARP = 32
VECTOR_BYTES = 16
TILE_BYTES = 32 << 10  # with a method's own workspace, within the 48 kB that every GPU gives
PASS_TAPS = 1024  # terms in one running sum; longer windows carry from pass to pass
FIXED_TAPS = 32  # a longer 1-D kernel's length is not compiled in, so all lengths share code
LINE_PASS_TAPS = 512
SHORTEST_LINE = 256  # outputs; shorter rows are tiled as a plane
MOST_DEPTH = 64  # a longer last axis fills a tile well enough as the columns
STAGING_COST = 4  # of a sample, in multiply-adds
PASS_COST = 100  # for a thread


class Dimension(NamedTuple):
    """An axis with the steps of each array along it, in elements.

    With a `depth`, each sample is that many elements in a row, such as colours; the kernel sees
    the elements.
    """

    axis: Axis
    source_step: int = 0
    result_step: int = 0
    weight_step: int = 0
    picks_fill: bool = False
    depth: int = 1


class Span(NamedTuple):
    """A tile's rows or columns. Shared memory holds every `spacing`-th sample of the input."""

    outputs: int
    taps: int  # in a pass
    all_taps: int  # 0 if that is not compiled in
    spacing: int
    output_step: int  # in shared memory, as is the next
    tap_step: int
    dilation: int
    weight_step: int
    boundary: int
    depth: int

    @property
    def stride(self) -> int:
        return self.output_step * self.spacing

    @property
    def samples(self) -> int:
        return (self.outputs - 1) * self.output_step + (self.taps - 1) * self.tap_step + 1


class Block(NamedTuple):
    """The shape of a block of threads: each computes a `run` of outputs, kept in registers.

    In a plane the run goes down a column. In a line it goes along the row, `lanes` apart, and
    `segments` groups of lanes follow each other.
    """

    run: int
    lanes: int
    rows: int
    segments: int = 0  # 0 in a plane

    @property
    def threads(self) -> int:
        return self.lanes * self.rows * (self.segments or 1)

    @property
    def tile(self) -> tuple[int, int]:
        if self.segments:
            return self.rows, self.segments * self.lanes * self.run
        return self.rows * self.run, self.lanes


class Tiling(NamedTuple):
    """All that is compiled into a tile kernel."""

    block: Block
    rows: Span
    columns: Span
    vector: int  # samples in 16 bytes of shared memory
    wide: bool  # rows are copied there 16 bytes at a time
    pitch: int
    outer_axes: int
    outer_taps: bool
    carries: bool

    @property
    def elements(self) -> int:
        return -(-(self.rows.samples * self.pitch + self.vector) // self.vector) * self.vector

    @property
    def one_pass(self) -> bool:
        return not self.outer_taps and all(s.taps == s.all_taps for s in (self.rows, self.columns))

    @property
    def run_step(self) -> int:
        """From the samples of one output of a run to those of the next, in shared memory."""
        if self.block.segments:
            return self.block.lanes * self.columns.output_step
        return self.pitch * self.rows.output_step


UNIT = Dimension(Axis(1))


def _folded(outer: Dimension, inner: Dimension) -> Dimension | None:
    """One dimension for two, if the inner one is not filtered and both arrays lie that way."""
    axis, size = outer.axis, inner.axis.size
    if (
        not inner.axis.is_batch
        or any(d.axis.bank or d.picks_fill for d in (outer, inner))
        or outer[1:3] != (inner.source_step * size, inner.result_step * size)
    ):
        return None
    if axis.is_batch:
        return inner._replace(axis=Axis(axis.size * size))
    if axis.stride > 1 or size > MOST_DEPTH:
        return None
    scaled = {name: getattr(axis, name) * size for name in ("size", "before", "after", "dilation")}
    return inner._replace(axis=axis._replace(**scaled), weight_step=outer.weight_step, depth=size)


def _dimensions(problem: Problem, weight_steps: tuple[int, ...]) -> list[Dimension]:
    dimensions: list[Dimension] = []
    for number, axis in reversed(list(enumerate(problem.geometry))):
        dimension = Dimension(
            axis,
            problem.source_strides[number] // problem.source.itemsize,
            problem.result_strides[number] // problem.result.itemsize,
            weight_steps[number] if axis.taps > 1 or axis.bank else 0,
            # The parts of a complex sample get passes of their own, since each is flat by itself.
            number == problem.fill_axis and (axis.taps > 1 or problem.fill[0] != problem.fill[1]),
        )
        if not (axis.is_batch and axis.size == 1):
            folded = _folded(dimension, dimensions[0]) if dimensions else None
            if folded and (folded.depth == 1 or len(dimensions) == 1):
                dimensions[0] = folded
            else:
                dimensions.insert(0, dimension)
    return dimensions


def arrange(
    problem: Problem, weight_steps: tuple[int, ...]
) -> tuple[list[Dimension], Dimension, Dimension]:
    """The outer dimensions, innermost first, then the rows and the columns."""
    dimensions = _dimensions(problem, weight_steps)[::-1]

    def take(rank: Callable[[Dimension], tuple]) -> Dimension:
        # The weights and the fill value must be the same all over a tile.
        free = [i for i, d in enumerate(dimensions) if not (d.axis.bank or d.picks_fill)]
        return dimensions.pop(max(free, key=lambda i: rank(dimensions[i]))) if free else UNIT

    columns = take(lambda d: (d.depth, min(d.axis.outputs, 8), -abs(d.result_step)))
    rows = take(lambda d: (d.axis.taps, min(d.axis.outputs, 8)))
    return dimensions, rows, columns


def _power_of_two(needed: int, least: int, most: int) -> int:
    return max(least, min(most, 1 << (needed - 1).bit_length()))


def _blocks(rows: Axis, columns: Axis, largest: Block) -> Iterator[Block]:
    """The block that suits the result's shape, then ever smaller ones."""
    if rows.taps == 1 and (columns.outputs >= SHORTEST_LINE or rows.outputs == 1):
        # Lanes 8 apart still fill whole sectors, and an odd run keeps them in different banks.
        lanes, run = 8 if columns.taps > 16 else WARP, largest.run - 1
        needed = -(-columns.outputs // (lanes * run))
        height = _power_of_two(rows.outputs // 2, 1, largest.threads // WARP)
        segments = _power_of_two(needed, WARP // lanes, largest.threads // lanes // height)
        block = Block(run, lanes, height, segments)
    else:
        lanes = _power_of_two(columns.outputs, 8, largest.lanes)
        while lanes > WARP and -columns.outputs % lanes > columns.outputs // 8:
            lanes //= 2
        run = _power_of_two(rows.outputs, 4, largest.run)
        height = _power_of_two(
            -(-rows.outputs // run), WARP // lanes or 1, largest.threads // lanes
        )
        block = Block(run, lanes, height)
    yield block
    while block.threads > 2 * WARP or block.run > 4:
        if block.run > 4 and (block.run > 8 or block.threads <= 4 * WARP):
            block = block._replace(run=block.run // 2)
        else:
            halved = "rows" if block.rows > 1 else "segments" if block.segments else "lanes"
            block = block._replace(**{halved: getattr(block, halved) // 2})
        yield block


def _spans(dimension: Dimension, outputs: int, in_line: bool) -> Iterator[Span]:
    """The axis with all its taps in one pass, then with ever fewer."""
    axis = dimension.axis
    fixed = axis.taps <= FIXED_TAPS or not in_line
    taps = axis.taps if fixed else LINE_PASS_TAPS
    while True:
        spacing = math.gcd(axis.stride, axis.dilation) if taps > 1 else axis.stride
        steps = axis.stride // spacing, axis.dilation // spacing if taps > 1 else 0
        fields = axis.dilation, dimension.weight_step, axis.boundary, dimension.depth
        yield Span(outputs, taps, axis.taps if fixed else 0, spacing, *steps, *fields)
        if taps == 1:
            return
        taps = -(-taps // 2)


def choose_tiling(
    problem: Problem, outer: list[Dimension], rows: Dimension, columns: Dimension, largest: Block
) -> Tiling:
    """The tiling that fits into shared memory and spends least on staging it."""
    vector = VECTOR_BYTES // problem.compute.itemsize

    def tiling(block: Block, down: Span, across: Span) -> Tiling:
        wide = problem.source == problem.compute and columns.source_step * across.spacing == 1
        # With rows as far out of step as the input's, a sample is as aligned here as there.
        pitch = across.samples + vector - 1
        pitch += ((rows.source_step * down.spacing if wide else 0) - pitch) % vector
        outer_taps = any(d.axis.taps > 1 for d in outer)
        carries = problem.geometry.taps > PASS_TAPS
        return Tiling(block, down, across, vector, wide, pitch, len(outer), outer_taps, carries)

    def overhead(t: Tiling) -> float:
        passes = -(-rows.axis.taps // t.rows.taps) * -(-columns.axis.taps // t.columns.taps)
        staging = STAGING_COST * t.elements + PASS_COST * t.block.threads
        weight_loads = rows.axis.taps * columns.axis.taps / t.block.run
        return passes * staging / math.prod(t.block.tile) + weight_loads

    tilings = (
        tiling(block, down, across)
        for block in _blocks(rows.axis, columns.axis, largest)
        for down, across in itertools.product(
            _spans(rows, block.tile[0], False), _spans(columns, block.tile[1], block.segments > 0)
        )
        if down.taps * across.taps <= PASS_TAPS
    )
    room = TILE_BYTES // problem.compute.itemsize
    return min((t for t in tilings if t.elements <= room), key=overhead)
