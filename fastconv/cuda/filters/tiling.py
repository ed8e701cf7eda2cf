"""Cuts a correlation of any shape into tiles that fit a GPU's shared memory.

A block of threads computes a tile of rows × columns outputs, with neighbouring threads on
neighbouring columns. Every other axis is *outer*: a tile has one output along it. The taps are
added in *passes*, and each pass first *stages* the samples that it reads: it copies them to shared
memory. One tap always fits, so every stride, dilation and kernel size has a tiling.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastconv.core.geometry import Axis
from fastconv.core.problem import Problem
from fastconv.core.strided_axes import UNIT, StridedAxis, lie_together, merged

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


class TileArrangement(NamedTuple):
    """A problem's axes, with strides in elements."""

    outer: list[StridedAxis]  # innermost first
    rows: StridedAxis
    columns: StridedAxis
    depth: int  # each sample is so many columns, such as colours


class TileSide(NamedTuple):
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


class ThreadBlock(NamedTuple):
    """The shape of a block of threads: each computes a `run` of outputs, kept in registers.

    In a *plane* the run goes down a column. In a *line*, where the kernel has one row, it goes
    along the row, `lanes` apart, and `segments` groups of lanes follow each other.
    """

    run: int
    lanes: int  # threads on neighbouring columns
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


class GpuTiling(NamedTuple):
    """All that is compiled into a tile kernel."""

    block: ThreadBlock
    rows: TileSide
    columns: TileSide
    vector: int  # samples in 16 bytes of shared memory
    wide: bool  # rows are copied there 16 bytes at a time
    pitch: int
    outer_axes: int
    outer_taps: bool
    carries: bool  # the passes' sums are added with Kahan's correction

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


def _strided_axes(problem: Problem, weight_steps: tuple[int, ...]) -> list[StridedAxis]:
    # The parts of a complex sample get passes of their own, since each is flat by itself.
    fills_differ = problem.fill[0] != problem.fill[-1]
    return [
        StridedAxis(
            axis=axis,
            source_stride=problem.source_strides[number] // problem.source.itemsize,
            result_stride=problem.result_strides[number] // problem.result.itemsize,
            weight_stride=weight_steps[number] if axis.taps > 1 or axis.bank else 0,
            picks_fill=number == problem.fill_axis and (axis.taps > 1 or fills_differ),
        )
        for number, axis in enumerate(problem.geometry)
        if not (axis.is_batch and axis.size == 1)
    ]


def arrange(problem: Problem, weight_steps: tuple[int, ...]) -> TileArrangement:
    axes = merged(_strided_axes(problem, weight_steps))[::-1]

    def take(rank: Callable[[StridedAxis], tuple]) -> StridedAxis:
        # The weights and the fill value must be the same all over a tile.
        free = [i for i, strided in enumerate(axes) if not strided.is_pinned]
        return axes.pop(max(free, key=lambda i: rank(axes[i]))) if free else UNIT

    last, pixels = (*axes, UNIT, UNIT)[:2]
    depth = last.axis.size
    interleaves = len(axes) > 1 and pixels.axis.stride == 1 and lie_together(pixels, last)
    if interleaves and depth <= MOST_DEPTH:
        lengths = "size", "before", "after", "dilation"
        axis = pixels.axis._replace(**{n: getattr(pixels.axis, n) * depth for n in lengths})
        columns = last._replace(axis=axis, weight_stride=pixels.weight_stride)
        del axes[:2]
    else:
        columns, depth = take(lambda a: (min(a.axis.outputs, 8), -abs(a.result_stride))), 1
    rows = take(lambda a: (a.axis.taps, min(a.axis.outputs, 8)))
    return TileArrangement(axes, rows, columns, depth)


def _power_of_two(needed: int, least: int, most: int) -> int:
    return max(least, min(most, 1 << (needed - 1).bit_length()))


def _blocks(rows: Axis, columns: Axis, largest: ThreadBlock) -> Iterator[ThreadBlock]:
    """The block that suits the result's shape, then ever smaller ones."""
    if rows.taps == 1 and (columns.outputs >= SHORTEST_LINE or rows.outputs == 1):
        # Lanes 8 apart still fill whole sectors, and an odd run keeps them in different banks.
        lanes, run = 8 if columns.taps > 16 else WARP, largest.run - 1
        needed = -(-columns.outputs // (lanes * run))
        height = _power_of_two(rows.outputs // 2, 1, largest.threads // WARP)
        segments = _power_of_two(needed, WARP // lanes, largest.threads // lanes // height)
        block = ThreadBlock(run, lanes, height, segments)
    else:
        lanes = _power_of_two(columns.outputs, 8, largest.lanes)
        while lanes > WARP and -columns.outputs % lanes > columns.outputs // 8:
            lanes //= 2
        run = _power_of_two(rows.outputs, 4, largest.run)
        height = _power_of_two(
            -(-rows.outputs // run), WARP // lanes or 1, largest.threads // lanes
        )
        block = ThreadBlock(run, lanes, height)
    yield block
    while block.threads > 2 * WARP or block.run > 4:
        if block.run > 4 and (block.run > 8 or block.threads <= 4 * WARP):
            block = block._replace(run=block.run // 2)
        else:
            halved = "rows" if block.rows > 1 else "segments" if block.segments else "lanes"
            block = block._replace(**{halved: getattr(block, halved) // 2})
        yield block


def _sides(strided: StridedAxis, outputs: int, in_line: bool, depth: int) -> Iterator[TileSide]:
    """The axis with all its taps in one pass, then with ever fewer."""
    axis = strided.axis
    fixed = axis.taps <= FIXED_TAPS or not in_line
    taps = axis.taps if fixed else LINE_PASS_TAPS
    while True:
        spacing = math.gcd(axis.stride, axis.dilation) if taps > 1 else axis.stride
        yield TileSide(
            outputs=outputs,
            taps=taps,
            all_taps=axis.taps if fixed else 0,
            spacing=spacing,
            output_step=axis.stride // spacing,
            tap_step=axis.dilation // spacing if taps > 1 else 0,
            dilation=axis.dilation,
            weight_step=strided.weight_stride,
            boundary=axis.boundary,
            depth=depth,
        )
        if taps == 1:
            return
        taps = -(-taps // 2)


def choose_tiling(
    problem: Problem, arrangement: TileArrangement, largest: ThreadBlock
) -> GpuTiling:
    """The tiling that fits into shared memory and spends least on staging it."""
    outer, rows, columns, depth = arrangement
    vector = VECTOR_BYTES // problem.compute.itemsize

    def tiling(block: ThreadBlock, down: TileSide, across: TileSide) -> GpuTiling:
        wide = problem.source == problem.compute and columns.source_stride * across.spacing == 1
        # With rows as far out of step as the input's, a sample is as aligned here as there.
        pitch = across.samples + vector - 1
        pitch += ((rows.source_stride * down.spacing if wide else 0) - pitch) % vector
        return GpuTiling(
            block=block,
            rows=down,
            columns=across,
            vector=vector,
            wide=wide,
            pitch=pitch,
            outer_axes=len(outer),
            outer_taps=any(strided.axis.taps > 1 for strided in outer),
            carries=problem.geometry.taps > PASS_TAPS,
        )

    def overhead(t: GpuTiling) -> float:
        passes = -(-rows.axis.taps // t.rows.taps) * -(-columns.axis.taps // t.columns.taps)
        staging = STAGING_COST * t.elements + PASS_COST * t.block.threads
        weight_loads = rows.axis.taps * columns.axis.taps / t.block.run
        return passes * staging / math.prod(t.block.tile) + weight_loads

    tilings = (
        tiling(block, down, across)
        for block in _blocks(rows.axis, columns.axis, largest)
        for down, across in itertools.product(
            _sides(rows, block.tile[0], False, 1),
            _sides(columns, block.tile[1], block.segments > 0, depth),
        )
        if down.taps * across.taps <= PASS_TAPS
    )
    room = TILE_BYTES // problem.compute.itemsize
    return min((t for t in tilings if t.elements <= room), key=overhead)
