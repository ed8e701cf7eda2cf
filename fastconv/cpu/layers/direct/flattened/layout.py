"""Lays a layer's boxes out as flattened planes, in which every tap is one offset.

A *cell* is an output, or in a transposed layer one output of each phase. Along each axis, the taps
of one remainder modulo the stride share a *copy* of the samples with a halo, or else each tap has a
copy of its own. Cells in a halo are computed and dropped, so sharing saves copies and costs
products. Whole images follow each other in a plane, as its outermost axis.
"""

import itertools
import math
import operator
from typing import NamedTuple

from fastconv.core.caching import cached
from fastconv.core.geometry import Axis
from fastconv.core.layer import Layer, Phase, output_shape, transposed_length, transposed_phases
from fastconv.core.strided_axes import StridedAxis
from fastconv.cpu import tuning
from fastconv.cpu.layers.costs import transposes_in_vectors
from fastconv.cpu.layers.direct.flattened.register_tile import SWEEPS, TileShape
from fastconv.cpu.layers.tasks import WORKSPACE_BYTES, TiledAxis, fewest_along, three_axes
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.simd import lanes_of
from fastconv.cpu.simd.masked import QUICK_MASKS
from fastconv.cpu.simd.shuffles import SHUFFLED_SPACINGS

BOX_BYTES = 192 << 10  # a block of planes, and the sums of a few tiles
STAGE_BYTES = 192 << 10
GROUPS_BYTES = 16 << 10  # small groups are copied together while they fit the L1 cache
MOST_TAPS = 1024  # one accumulator adds those of a channel, and then the stage adds the blocks
MOST_BLOCKS = 512
MOST_PHASES, MOST_INTERLEAVED = 512, 8  # the latter along a row, by shuffles
BLOCK_TERMS = 512
FEW_INPUTS, MOST_INPUTS = 16, 128  # in a block: few where there are few outputs to use them
LEAST_ROOM, MOST_ROOM = 128, 4096  # the samples of a plane
STAGED_OUTPUTS = 24  # whose sums share the L2 cache with a block
ROW_CELLS = 32  # starting a row costs as much as this many more cells
SHARED_OUTPUTS = 48  # that repay a copy of the samples for themselves
FAR_BYTES = 512  # weights of input channels so far apart soon evict each other
UNCOPIED_OUTPUTS = 8  # more of them gain from planes that do not compete for the cache


class FlattenedTap(NamedTuple):
    copy: int
    shift: int  # within that copy
    weight: int


class FlattenedAxis(NamedTuple):
    tiled: TiledAxis  # its tiles are cells, and its taps the halo and one more
    copies: list[int]  # where each starts, from the first
    taps: list[list[FlattenedTap]]  # of each phase


def _layouts(strided: StridedAxis, transposed: bool) -> list[FlattenedAxis]:
    """The ways to lay out one axis: with shared copies, and with one for each tap."""
    axis = strided.axis
    if transposed:
        length, step = transposed_length(axis), 1
        phases = [phase.trimmed() for phase in transposed_phases(axis, length)]
    else:
        length, step, phases = axis.outputs, axis.stride, [Phase(axis, range(1), range(axis.taps))]
    spacing = min(axis.stride, length) if transposed else 1
    weights: list[dict[int, int]] = [{} for _ in range(spacing)]  # of each phase, by position
    for part, outputs, taps in phases:
        weights[outputs.start] = {
            part.position(0, i): t * strided.weight_stride for i, t in enumerate(taps)
        }
    positions, layouts = sorted(set().union(*weights)), []
    for period in (step, positions[-1] - positions[0] + 1) if positions else ():
        starts = sorted({p % period: p for p in reversed(positions)}.values())
        numbers = {start % period: number for number, start in enumerate(starts)}
        places = {p: (n := numbers[p % period], (p - starts[n]) // step) for p in positions}
        halo = max(shift for _, shift in places.values())
        tiled = TiledAxis(
            axis=Axis(axis.size, halo + 1, -starts[0]),
            source_stride=strided.source_stride,
            result_stride=strided.result_stride,
            array_axes=strided.array_axes,
            tile=1,
            step=step,
            stride=1,
            spacing=spacing,
            phases=1,
            tiles=-(-length // spacing),
        )
        by_phase = [[FlattenedTap(*places[p], w) for p, w in phase.items()] for phase in weights]
        layouts.append(FlattenedAxis(tiled, [start - starts[0] for start in starts], by_phase))
        if not halo:
            break
    return layouts


def _cut(
    lengths: list[int], halos: list[int], room: int, boxes: int
) -> tuple[list[int], list[int]]:
    """The parts of each axis and their cells, cut where that repeats the fewest samples."""
    parts, cells = [1] * len(lengths), list(lengths)
    losses = [halo + 0.01 * a for a, halo in enumerate(halos)]
    losses[-1] += ROW_CELLS
    while True:
        volume = math.prod(map(operator.add, cells, halos))
        if volume <= room and (math.prod(parts) >= boxes or volume <= LEAST_ROOM):
            return parts, cells
        divisible = [(losses[a] / n, a) for a, n in enumerate(cells) if n > 1 + halos[a]]
        if not divisible:
            return parts, cells
        _, a = min(divisible)
        parts[a] = min(2 * parts[a], lengths[a])
        cells[a] = -(-lengths[a] // parts[a])


def _block_inputs(layer: Layer) -> int:
    """The input channels whose terms one accumulator adds, however the work is divided."""
    wanted = min(max(FEW_INPUTS, 2 * layer.outputs), MOST_INPUTS)
    most = max(1, min(wanted, BLOCK_TERMS // layer.geometry.taps))
    if layer.inputs > most >= lanes_of(layer.dtype):
        return most - most % lanes_of(layer.dtype)
    return min(layer.inputs, most)


class FlattenedDesign:
    """The boxes, ranges of channels and register tile for one way of laying out each axis.

    Its lists of parts, cells, extents and pitches start with the images.
    """

    def __init__(self, layer: Layer, axes: tuple[FlattenedAxis, ...], tasks: int = 1) -> None:
        self.layer, self.axes, self.tiled = layer, axes, [axis.tiled for axis in axes]
        self.block, self.lanes, itemsize = (
            _block_inputs(layer),
            lanes_of(layer.dtype),
            layer.dtype.itemsize,
        )
        self.blocks = -(-layer.inputs // self.block)
        self.copies = math.prod(len(axis.copies) for axis in axes)
        self.phases = math.prod(axis.spacing for axis in self.tiled)
        self.terms = layer.inputs * math.prod(sum(map(len, axis.taps)) for axis in axes)
        self.least_groups = 1
        if (
            layer.source_strides[1] == self.blocks == 1
        ):  # only whole vectors of channels move quickly
            self.least_groups = min(
                layer.groups, -(-2 * self.lanes // min(layer.inputs, layer.outputs))
            )
        self._cut_boxes(tasks)
        self.tile = min(SWEEPS, key=self._sweep_seconds)
        width = self.tile.vectors * self.lanes
        self.stage_plane = -(-self.plane // width) * width
        self.sample_pitch = row_pitch(self.copies * self.plane, itemsize)
        self.stage_pitch = row_pitch(self.phases * self.stage_plane, itemsize)
        self.is_copied = not (self._lies_in_input() and self._shortest() >= width)
        self.is_staged = not (self._fills_result() and self._shortest() >= width)
        last = self.tiled[-1]
        self.interleaves = (
            1 < last.spacing <= MOST_INTERLEAVED
            and last.result_stride == 1
            and self.cells[-1] >= self.lanes
        )
        self._cut_channels(-(-tasks // self.sets))
        self.seconds = self._seconds()

    def _cut_boxes(self, tasks: int) -> None:
        layer, halos = self.layer, [0, *(tiled.axis.taps - 1 for tiled in self.tiled)]
        planes = self.block * self.copies + min(layer.outputs, STAGED_OUTPUTS) * self.phases
        room = BOX_BYTES // (planes * self.least_groups * layer.dtype.itemsize)
        ranges = layer.groups // self.least_groups * -(-layer.outputs // SHARED_OUTPUTS)
        room, lengths = (
            min(max(room, LEAST_ROOM), MOST_ROOM),
            [layer.batch, *(a.tiles for a in self.tiled)],
        )
        self.parts, self.cells = _cut(lengths, halos, room, -(-tasks // ranges))
        self.sets, self.extents = math.prod(self.parts), list(map(operator.add, self.cells, halos))
        self.plane, *self.pitches = (math.prod(self.extents[a:]) for a in range(5))
        self.length = 1 + sum(map(operator.mul, self.cells, self.pitches)) - sum(self.pitches)

    def _shortest(self) -> int:
        """The least length of a plane in the whole class. A tile may not pass its end."""
        geometry, length, pitch = self.layer.geometry, 1, 1
        spacings = [axis.stride if self.layer.transposed else 1 for axis in geometry]
        outputs = output_shape(geometry, self.layer.transposed)
        cells = [-(-count // spacing) for count, spacing in zip(outputs, spacings, strict=True)]
        for tiled, parts in zip(self.tiled[::-1], self.parts[::-1], strict=False):
            fewest = max(1, fewest_along(cells, tiled) // parts)
            length, pitch = length + (fewest - 1) * pitch, pitch * tiled.samples(fewest)
        return length

    def _are_pitches(self, steps: list[int]) -> bool:
        return all(
            n == 1 or a == b for n, a, b in zip(self.extents, steps, self.pitches, strict=True)
        )

    def _lies_in_input(self) -> bool:
        """Whether a plane of samples is a stretch of the input, to be read there."""
        if self.layer.outputs > UNCOPIED_OUTPUTS or self.copies > 1:
            return False
        steps = [self.layer.source_strides[0], *(a.step * a.source_stride for a in self.tiled)]
        return self._are_pitches(steps) and all(
            0 <= -a.axis.before < a.axis.size - (a.samples(a.tiles) - 1) * a.step
            for a in self.tiled
        )

    def _fills_result(self) -> bool:
        """Whether a plane of sums is a stretch of the result, to be written there."""
        steps = [self.layer.result_strides[0], *(axis.result_stride for axis in self.tiled)]
        return (
            self.phases == 1 and self.length == math.prod(self.cells) and self._are_pitches(steps)
        )

    def _cut_channels(self, ranges: int) -> None:
        """A range is some output channels of one group, or all those of some groups."""
        layer, height, itemsize = self.layer, self.tile.channels, self.layer.dtype.itemsize
        uses_stage = self.is_staged or self.blocks > 1
        stage_bytes = self.stage_pitch * itemsize * uses_stage
        parts = -(-layer.outputs * stage_bytes // STAGE_BYTES)
        if ranges > layer.groups:
            parts = max(parts, min(-(-ranges // layer.groups), -(-layer.outputs // height)))
        parts += parts % 2 if parts > 1 else 0
        self.outputs = min(layer.outputs, -(-layer.outputs // (max(1, parts) * height)) * height)
        self.groups = 1
        if self.outputs == layer.outputs and self.blocks == 1:
            group_bytes = self.block * self.sample_pitch * itemsize + layer.outputs * stage_bytes
            self.groups = max(
                self.least_groups, min(GROUPS_BYTES // group_bytes, layer.groups // ranges)
            )
        teams = -(-layer.groups // self.groups)
        self.ranges = teams * -(-layer.outputs // self.outputs)
        self.reads = self.ranges if self.blocks > 1 else min(max(teams, ranges), self.ranges)
        planes = self.groups * self.block * self.sample_pitch
        # A tile may run past the end of a short plane.
        self.buffer_size = planes + self.stage_plane if self.is_copied else 0
        self.stage_size = self.groups * self.outputs * self.stage_pitch * uses_stage

    def _sweep_seconds(self, tile: TileShape) -> float:
        """Of one group in one set. A term loads weights, two offsets and unaligned samples."""
        layer, sums = self.layer, tile.channels * tile.vectors
        tiles = -(-layer.outputs // tile.channels) * -(-self.length // (tile.vectors * self.lanes))
        apart = abs(layer.weight_strides[2]) * layer.dtype.itemsize >= FAR_BYTES
        lines = layer.inputs * self.phases * (apart and layer.inputs > FEW_INPUTS)
        loads = (
            self.terms * (tile.channels + 1.5 * tile.vectors + 2)
            + lines * tuning.FLATTENED_LINE_FMAS
        )
        starts = (
            self.blocks
            * self.phases
            * (sums * tuning.FLATTENED_TILE_FMAS + tuning.FLATTENED_PASS_FMAS)
        )
        products = self.terms * sums * tuning.FLATTENED_TERM_FMAS
        both = max(products, loads) + min(products, loads) * tuning.FLATTENED_OVERLAP_LOSS
        return tiles * (both + starts) * tuning.FMA_SECONDS

    def _copy_seconds(
        self, channels: int, box: list[int], step: int, in_rows: bool, transposes: bool
    ) -> float:
        """For one copy of some channels of a set of boxes, whose cells lie `step` apart."""
        elements, row = channels * math.prod(box), self.lanes if transposes else box[-1]
        in_vectors = transposes or (in_rows and (row >= self.lanes or (QUICK_MASKS and step == 1)))
        rows = elements / row * tuning.FLATTENED_ROW_SECONDS
        planes = box[0] * box[1] * tuning.LAYER_PLANE_SECONDS
        nbytes = self.layer.dtype.itemsize
        element = nbytes * tuning.LAYER_REARRANGE_SECONDS
        if not transposes:
            element = nbytes * tuning.FLATTENED_BYTE_SECONDS
            element += (min(abs(step) * nbytes, CACHE_LINE) - nbytes) * tuning.FLATTENED_GAP_SECONDS
        element += (not in_vectors) * tuning.FLATTENED_ELEMENT_SECONDS
        return elements * element + rows + planes

    def _seconds(self) -> float:
        layer, last, itemsize = self.layer, self.tiled[-1], self.layer.dtype.itemsize
        if (self.buffer_size + self.stage_size) * itemsize > WORKSPACE_BYTES:
            return math.inf
        inputs, outputs = self.groups * self.block, self.groups * self.outputs
        squares = transposes_in_vectors(inputs, self.extents[-1], layer.dtype)
        step, transposes = last.step * last.source_stride, layer.source_strides[1] == 1 and squares
        in_rows = step in (1, *SHUFFLED_SPACINGS)
        reading = self.copies * self._copy_seconds(inputs, self.extents, step, in_rows, transposes)
        moving = self.reads * reading * layer.inputs / self.block
        moving *= 1 if self.is_copied else tuning.IN_PLACE_SHARE
        if self.is_staged:
            squares = transposes_in_vectors(self.cells[-1], outputs, layer.dtype)
            step = 1 if self.interleaves else last.spacing * last.result_stride
            ways = step == 1, layer.result_strides[1] == 1 and squares
            writing = self._copy_seconds(outputs, self.cells, step, *ways)
            moving += self.ranges * self.phases * writing
        # Taps that the layer leaves out still share cache lines with those that it uses.
        taps = max(layer.geometry.taps, min(map(abs, layer.weight_strides[1:3])))
        weight_bytes = layer.outputs * layer.inputs * taps * itemsize
        group = max(self._sweep_seconds(self.tile), weight_bytes * tuning.WEIGHT_MEMORY_SECONDS)
        if self.blocks > 1 and abs(layer.weight_strides[2]) == 1 < layer.geometry.taps:
            group += weight_bytes * tuning.WEIGHT_SCATTERED_SECONDS
        written = layer.pixels * layer.groups * layer.outputs * itemsize * (not self.is_staged)
        total = self.sets * (layer.groups * group + moving + tuning.LAYER_TASK_SECONDS)
        return total + written * tuning.LAYER_WRITE_SECONDS


@cached
def best_design(layer: Layer) -> FlattenedDesign | None:
    lengths = output_shape(layer.geometry, layer.transposed)
    spacings = [axis.stride if layer.transposed else 1 for axis in layer.geometry]
    too_long = layer.geometry.taps > MOST_TAPS or layer.inputs > MOST_BLOCKS * _block_inputs(layer)
    if too_long or math.prod(map(min, spacings, lengths)) > MOST_PHASES:
        return None
    ways = itertools.product(*(_layouts(axis, layer.transposed) for axis in three_axes(layer)))
    designs = (FlattenedDesign(layer, axes) for axes in ways)
    return min(designs, key=lambda design: design.seconds, default=None)
