"""Lays a layer's patches out as flat planes, in which every tap is one offset.

A *cell* is an output, or in a transposed layer one output of each phase. A *patch* is a box of
cells, the images being its first axis. Along each axis, the taps of one remainder modulo the stride
share a stream of samples with a halo, or else each tap has a stream of its own. Cells in a halo are
computed and dropped, so sharing saves copies and costs products.
"""

import itertools
import math
from typing import NamedTuple

from fastconv.core.caching import cached, once
from fastconv.core.geometry import Axis
from fastconv.core.layer import Layer, Phase, output_shape
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.direct.flattened.register_tile import SWEEPS, Tile
from fastconv.cpu.layers.direct.flattened.transfer import Boxes, Streams
from fastconv.cpu.layers.tasks import box_pitches
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.simd import lanes_of

MOST_TAPS = 1024  # one accumulator adds those of a channel, and then the stage adds the blocks
MOST_BLOCKS = 512
MOST_PHASES = 512
BLOCK_TERMS = 512
FEW_INPUTS, MOST_INPUTS = 16, 128  # in a block: few where there are few outputs to use them
LEAST_ROOM, MOST_ROOM = 128, 4096  # the samples of a plane
STAGED_OUTPUTS = 24  # whose sums share the second cache with a block
ROW_CELLS = 32  # starting a row costs as much as this many more cells
SHARED_OUTPUTS = 48  # that repay a copy of the samples for themselves
FAR_BYTES = 512  # weights of input channels so far apart soon evict each other
UNCOPIED_OUTPUTS = 8  # more of them gain from planes that do not compete for the cache


class Tap(NamedTuple):
    stream: int
    shift: int
    weight: int


class Strand(NamedTuple):
    """One axis of a layer."""

    cells: int
    samples: Streams
    outputs: Streams  # one for each phase
    taps: list[list[Tap]]  # of each phase


def _strands(
    phases: list[Phase], length: int, spacing: int, strides: tuple[int, int, int]
) -> list[Strand]:
    """The ways to lay out an axis whose outputs of a phase are `spacing` apart."""
    source, result, weight = strides
    positions: list[dict[int, int]] = [{} for _ in range(min(spacing, length))]
    for axis, outputs, taps in phases:
        positions[outputs.start] = {axis.position(0, i): t * weight for i, t in enumerate(taps)}
    axis, every = phases[0].axis, sorted(set().union(*positions))
    outputs_of = Streams(list(range(len(positions))), min(spacing, length), length, result)
    strands = []
    for stream_of in (lambda position: position % axis.stride), (lambda position: position):
        starts = sorted({stream_of(position): position for position in reversed(every)}.values())
        numbers = {stream_of(start): number for number, start in enumerate(starts)}
        places = {p: (n := numbers[stream_of(p)], (p - starts[n]) // axis.stride) for p in every}
        halo = max(shift for _, shift in places.values())
        samples = Streams(starts, axis.stride, axis.size, source, halo, axis.boundary)
        taps_of = [[Tap(*places[p], w) for p, w in phase.items()] for phase in positions]
        strands.append(Strand(-(-length // spacing), samples, outputs_of, taps_of))
        if not halo:
            break
    return strands


def _cut(strands: tuple[Strand, ...], room: int, patches: int) -> list[int]:
    """Into how many parts to cut each axis, where that repeats the fewest samples."""
    parts, cells = [1] * len(strands), [strand.cells for strand in strands]
    halos = [strand.samples.halo for strand in strands]
    losses = [halo + 0.01 * a for a, halo in enumerate(halos)]
    losses[-1] += ROW_CELLS
    while True:
        volume = math.prod(map(sum, zip(cells, halos, strict=True)))
        too_few = math.prod(parts) < patches and volume > LEAST_ROOM
        divisible = [a for a, count in enumerate(cells) if count > 1 + halos[a]]
        if not (divisible and (volume > room or too_few)):
            return parts
        a = min(divisible, key=lambda a: losses[a] / cells[a])
        parts[a] = min(2 * parts[a], strands[a].cells)
        cells[a] = -(-strands[a].cells // parts[a])


def _block_inputs(layer: Layer) -> int:
    """The input channels whose terms one accumulator adds, however the work is divided."""
    wanted = min(max(FEW_INPUTS, 2 * layer.outputs), MOST_INPUTS)
    most = max(1, min(wanted, BLOCK_TERMS // layer.geometry.taps))
    if layer.inputs > most >= lanes_of(layer.dtype):
        return most - most % lanes_of(layer.dtype)
    return min(layer.inputs, most)


class Design:
    """The patches, chunks of channels and tile for one way of laying out each axis."""

    def __init__(self, layer: Layer, strands: tuple[Strand, ...], tasks: int = 1) -> None:
        self.layer, self.strands, self.block = layer, strands, _block_inputs(layer)
        self.blocks = -(-layer.inputs // self.block)
        self.streams = math.prod(len(strand.samples.starts) for strand in strands)
        self.phases = math.prod(len(strand.taps) for strand in strands)
        self._cut_patches(tasks)
        self.tile = min(SWEEPS, key=self._sweep_seconds)
        width, dtype = self.tile.vectors * lanes_of(layer.dtype), layer.dtype
        self.stage_plane = -(-self.length // width) * width
        self.is_copied = not self._lies_in_input(width)
        self.sample_pitch = row_pitch(self.streams * self.plane, dtype.itemsize)
        self.stage_pitch = row_pitch(self.phases * self.stage_plane, dtype.itemsize)
        self.is_staged = not self._fills_result(width)
        self._cut_channels(-(-tasks // self.patches))
        self.reading = self._boxes([s.samples for s in strands], layer.inputs, self.block, True)
        self.writing = self._boxes([s.outputs for s in strands], layer.outputs, self.outputs, False)

    @property
    def _least_groups(self) -> int:
        """With channels last, only whole vectors of channels are quick to move."""
        layer, line = self.layer, 2 * lanes_of(self.layer.dtype)
        if layer.source_strides[1] != 1 or self.blocks > 1:
            return 1
        return min(layer.groups, -(-line // min(layer.inputs, layer.outputs)))

    def _cut_patches(self, tasks: int) -> None:
        layer = self.layer
        planes = self.block * self.streams + min(layer.outputs, STAGED_OUTPUTS) * self.phases
        room = costs.FLAT_BYTES // (planes * self._least_groups * layer.dtype.itemsize)
        chunks = layer.groups // self._least_groups * -(-layer.outputs // SHARED_OUTPUTS)
        room = min(max(room, LEAST_ROOM), MOST_ROOM)
        self.parts = _cut(self.strands, room, -(-tasks // chunks))
        self.patches = math.prod(self.parts)
        self.cells = [
            -(-s.cells // parts) for s, parts in zip(self.strands, self.parts, strict=True)
        ]
        extents = [n + s.samples.halo for n, s in zip(self.cells, self.strands, strict=True)]
        self.plane, *self.pitches = box_pitches(extents, 1)
        self.length = 1 + sum((n - 1) * p for n, p in zip(self.cells, self.pitches, strict=True))

    def _holds_tile(self, width: int) -> bool:
        """Whether no patch is so short that a tile would pass its end."""
        axes = zip(self.strands, self.parts, self.pitches, strict=True)
        return (
            sum((strand.cells // parts - 1) * pitch for strand, parts, pitch in axes) >= width - 1
        )

    def _lies_in_input(self, width: int) -> bool:
        """Whether a plane of samples is a stretch of the input, to be read there."""
        axes = zip(self.strands, self.cells, self.pitches, strict=True)
        for (cells, samples, *_), n, pitch in axes:
            start, last = samples.starts[0], (cells + samples.halo - 1) * samples.step
            spaced = n + samples.halo > 1 and samples.step * samples.stride != pitch
            if spaced or start < 0 or start + last >= samples.size:
                return False
        few = self.layer.outputs <= UNCOPIED_OUTPUTS
        return few and self.streams == 1 and self._holds_tile(width)

    def _fills_result(self, width: int) -> bool:
        """Whether a plane of sums is a stretch of the result, to be written there."""
        axes = zip(self.strands, self.cells, self.pitches, strict=True)
        alike = all(strand.outputs.stride == pitch for strand, n, pitch in axes if n > 1)
        whole = self.phases == 1 and self.length == math.prod(self.cells)
        return alike and whole and self._holds_tile(width)

    def _cut_channels(self, chunks: int) -> None:
        """A chunk is some output channels of one group, or all those of some groups."""
        layer, height, itemsize = self.layer, self.tile.channels, self.layer.dtype.itemsize
        uses_stage = self.is_staged or self.blocks > 1
        stage_bytes = self.stage_pitch * itemsize * uses_stage
        parts = -(-layer.outputs * stage_bytes // costs.STAGE_BYTES)
        if chunks > layer.groups:
            parts = max(parts, min(-(-chunks // layer.groups), -(-layer.outputs // height)))
        parts += parts % 2 if parts > 1 else 0
        self.outputs = min(layer.outputs, -(-layer.outputs // (max(1, parts) * height)) * height)
        self.groups = 1
        if self.outputs == layer.outputs and self.blocks == 1:
            group_bytes = self.block * self.sample_pitch * itemsize + layer.outputs * stage_bytes
            most = min(costs.TILE_BYTES // group_bytes, layer.groups // chunks)
            self.groups = max(self._least_groups, most)
        teams = -(-layer.groups // self.groups)
        self.chunks = teams * -(-layer.outputs // self.outputs)
        self.reads = self.chunks if self.blocks > 1 else min(max(teams, chunks), self.chunks)
        planes = self.groups * self.block * self.sample_pitch
        # A tile may run past the end of a short plane.
        self.buffer_size = planes + self.stage_plane if self.is_copied else 0
        self.stage_size = self.groups * self.outputs * self.stage_pitch * uses_stage

    def _boxes(self, axes: list[Streams], channels: int, held: int, reading: bool) -> Boxes:
        layer = self.layer
        stride = (layer.source_strides if reading else layer.result_strides)[1]
        every = Streams([0], 1, layer.groups * channels, stride)
        pitches = [self.sample_pitch if reading else self.stage_pitch, *self.pitches]
        return Boxes(
            [every, *axes], [self.groups * held, *self.cells], pitches, layer.dtype, reading
        )

    def _sweep_seconds(self, tile: Tile) -> float:
        """Of one group in one patch."""
        layer, width = self.layer, tile.vectors * lanes_of(self.layer.dtype)
        terms = layer.inputs * math.prod(sum(map(len, strand.taps)) for strand in self.strands)
        tiles = -(-layer.outputs // tile.channels) * -(-self.length // width)
        apart = abs(layer.weight_strides[2]) * layer.dtype.itemsize >= FAR_BYTES
        lines = layer.inputs * self.phases * (apart and layer.inputs > FEW_INPUTS)
        return tiles * costs.tile_seconds(*tile, terms, self.blocks * self.phases, lines)

    @once
    def seconds(self) -> float:
        layer = self.layer
        if (self.buffer_size + self.stage_size) * layer.dtype.itemsize > costs.WORKSPACE_BYTES:
            return math.inf
        reading = self.reading.seconds() * (1 if self.is_copied else costs.IN_PLACE_SHARE)
        moving = self.reads * reading * layer.inputs / self.block
        moving += self.chunks * self.writing.seconds() * self.is_staged
        # Taps that the layer leaves out still share cache lines with those that it uses.
        taps = max(layer.geometry.taps, min(map(abs, layer.weight_strides[1:3])))
        weight_bytes = layer.outputs * layer.inputs * taps * layer.dtype.itemsize
        group = max(self._sweep_seconds(self.tile), weight_bytes * costs.MEMORY_SECONDS)
        patch = layer.groups * group + moving + costs.FLAT_PATCH_SECONDS
        outputs = layer.pixels * layer.groups * layer.outputs * (not self.is_staged)
        return self.patches * patch + outputs * layer.dtype.itemsize * costs.WRITE_SECONDS


@cached
def best_design(layer: Layer) -> Design | None:
    lengths = output_shape(layer.geometry, layer.transposed)
    spacings = [axis.stride if layer.transposed else 1 for axis in layer.geometry]
    too_long = layer.geometry.taps > MOST_TAPS or layer.inputs > MOST_BLOCKS * _block_inputs(layer)
    if too_long or math.prod(map(min, spacings, lengths)) > MOST_PHASES:
        return None
    images = Phase(Axis(layer.batch), range(layer.batch), range(1))
    phases = [[images], *layer.phases(trim=layer.transposed)]
    if not all(phases):
        return None
    image_strides = layer.source_strides[0], layer.result_strides[0], 0
    axes = layer.source_strides[2:], layer.result_strides[2:], layer.weight_strides[3:]
    strides = [image_strides, *zip(*axes, strict=True)]
    ways = map(_strands, phases, [layer.batch, *lengths], [1, *spacings], strides)
    designs = (Design(layer, strands) for strands in itertools.product(*ways))
    best = min(designs, key=lambda design: design.seconds)
    return best if best.seconds < math.inf else None
