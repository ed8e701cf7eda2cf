"""Which axes the FFT transforms, at what lengths, and how long that takes."""

import bisect
import copy
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.core.geometry import Axis
from fastconv.core.problem import Problem
from fastconv.cpu.grid import UNIT, Grid, Window, dimensions_of, window_of
from fastconv.cpu.host import VECTORS
from fastconv.cpu.simd import lanes_of

# For each radix, the cycles that a complex vector spends in a stage, there and back.
RADICES = {8: 9.5, 5: 8.5, 4: 6.5, 3: 6.0}
COPY_CYCLES = 42  # the same, for the copies, transposes and the product
FOLD_CYCLES = 36  # and for the twists of a signal that is folded into rows
MISS_CYCLES = 7  # and for each doubling of a tile beyond CACHED_BYTES
CACHED_BYTES = 96 << 10
# Past this size the threads' scratch is too large to keep, and is new pages on every call.
KEPT_BYTES, PAGE_CYCLES = 1800 << 10, 30
TILE_CYCLES, ROW_CYCLES = 2500, 90
CYCLE_SECONDS = 0.33e-9
CALL_SECONDS = 36e-6
TAP_SECONDS = 5e-9  # to lay out and weigh a tap, while other threads wait
STRIDED_SECONDS = 1.7e-9  # to read and write a sample whose neighbours in the row lie elsewhere
LONE_TILE, SIGNAL_SHARE = 1.4, 0.72  # as measured, in tiles of an image that threads share out
SUMMED_TAPS = 16  # an axis with one output and so few taps is cheaper summed than transformed
BOX_SAMPLES = 1 << 13  # a box takes small tiles of a batch until it has this many samples
INTERLEAVED = 16  # signals whose samples share cache lines are read together


def radices(length: int) -> list[int]:
    """The stages of a transform, first to last."""
    stages = []
    for radix in RADICES:
        while length % radix == 0 and not (radix == 8 and length // 8 % 4 == 2):
            stages.append(radix)
            length //= radix
    return stages


def _stage_cycles(length: int) -> float:
    return sum(RADICES[radix] for radix in radices(length))


@functools.cache
def _lengths(multiple: int) -> list[int]:
    sizes = (odd << power for odd in (1, 3, 5, 9, 15, 25, 27) for power in (0, *range(2, 60)))
    return sorted(size for size in sizes if size > 1 and size % multiple == 0)


class Cut(NamedTuple):
    """One transformed axis: each tile takes `length` samples and gives `box` outputs."""

    length: int
    box: int
    tiles: int
    cycles: float


@functools.lru_cache(1024)
def _cuts(
    axis: Axis, multiple: int, halved: bool, axes: int, zero_fill: bool, itemsize: int
) -> list[Cut]:
    """The few best ways to cut an axis, judged as if the tile's other axes were like it."""
    outputs, lengths = axis.outputs, _lengths(multiple)
    halo = window_of(UNIT._replace(axis=axis), outputs).halo
    # In a tile that spans the axis, the zeros before it can also stand for those after it.
    plain = zero_fill and axis.boundary == FILL and axis.stride == 1
    shared = max(0, min(axis.before, axis.after, halo, outputs - 1)) if plain else 0
    cuts, size = [], 2 if halved else 1
    for stages in lengths[bisect.bisect_right(lengths, halo // size) :]:
        length = size * stages
        tiles = 1 if length >= outputs + halo - shared else -(-outputs // (length - halo))
        cuts.append(Cut(length, -(-outputs // tiles), tiles, _stage_cycles(stages)))
        if tiles == 1 and len(cuts) > 1 and cuts[-2].tiles == 1:
            break
        if length > 16 * halo + 2 ** (15 / axes):
            break

    def judged(cut: Cut) -> float:
        cycles = _tile_cycles(cut.length**axes, cut.length, axes * cut.cycles, itemsize)
        return cycles * (cut.tiles**axes + 1)

    return sorted(cuts, key=judged)[: 7 - axes]


def _tile_cycles(samples: int, columns: float, stage_cycles: float, itemsize: int) -> float:
    nbytes = samples * itemsize
    misses = MISS_CYCLES * math.log2(max(1, nbytes / CACHED_BYTES))
    misses += PAGE_CYCLES * (nbytes > KEPT_BYTES)
    vectors = nbytes / (2 * VECTORS.bytes)
    rows = samples / columns
    return TILE_CYCLES + ROW_CYCLES * rows + vectors * (COPY_CYCLES + stage_cycles + misses)


def is_complex_product(problem: Problem) -> bool:
    """Whether `split_complex` made it from complex samples and a complex kernel."""
    return problem.fill_axis is not None and problem.geometry[problem.fill_axis].taps == 2


class Tiling(Grid):
    """A grid whose last `axes` dimensions are transformed.

    The other dimensions of a box are a batch of tiles. A window's taps on the axes before those,
    and the phases of a strided axis, make up its sheets: plain correlations that are summed.

    A complex product is `paired` if its two parts are its only sheets and a box has an axis to
    spare for them. One transform then takes both parts of the samples and gives both of the result.
    """

    def __init__(self, problem: Problem, dtype: np.dtype) -> None:
        self.problem, self.depth = problem._replace(compute=dtype), UNIT
        self.outputs = problem.geometry.outputs
        # Unlike in a Grid, no axes merge: the tiles must not depend on the result's layout.
        self.natural = dimensions = dimensions_of(problem)
        axes = [dimension.axis for dimension in dimensions]
        free = [i for i, d in enumerate(dimensions) if not (d.axis.bank or d.fill_step)]
        ranked = sorted(free, key=lambda i: (axes[i].taps, axes[i].outputs), reverse=True)
        others = [
            i for i in ranked[1:] if axes[i].taps > (1 if axes[i].outputs > 1 else SUMMED_TAPS)
        ]
        chosen = sorted(ranked[:1] + others[:2])
        self.axes = max(1, len(chosen))
        self.paired = (
            is_complex_product(problem)
            and not problem.skip_zeros
            and 0 < len(chosen) < 3
            and problem.geometry.taps == 2 * math.prod(axes[i].taps for i in chosen)
            and all(axes[i].stride == axes[i].dilation == 1 for i in chosen)
        )
        self.parts = 1 + self.paired
        spare = 3 - self.axes - self.paired
        batch = [i for i in free if axes[i].taps == 1 and i not in chosen][::-1][:spare]
        inner = batch[::-1] + chosen
        outer = [i for i in range(len(axes)) if i not in inner]
        self.order = outer + inner
        padding = [UNIT] * (3 - len(batch) - self.axes)
        self.dimensions = [dimensions[i] for i in outer] + padding
        self.dimensions += [dimensions[i] for i in inner] + ([] if chosen else [UNIT])
        planes, rows, columns = (d.axis.outputs for d in self.dimensions[-3:])
        self.shape = planes, rows, columns
        self.banks = math.prod(axis.outputs for axis in axes if axis.bank)
        self.cuts = min(itertools.product(*self._choices()), key=self._wait)
        self.lengths = tuple(cut.length for cut in self.cuts)
        self.samples = math.prod(self.lengths)
        self._interleaved = self.axes == 1 and bool(batch) and batch[0] > chosen[0]

    def _choices(self) -> list[list[Cut]]:
        lanes, zero_fill = lanes_of(self.problem.compute), not any(self.problem.fill)
        # Rows and columns are transposed in whole squares, and a signal is folded into both.
        multiples = [max(4, lanes) ** 2] if self.axes == 1 else [1, lanes, lanes][-self.axes :]
        transformed = zip(self.dimensions[-self.axes :], multiples, strict=True)
        self._summed = math.prod(d.axis.taps for d in self.dimensions[: -self.axes])
        self._batch = math.prod(d.axis.outputs for d in self.dimensions[: -self.axes])
        self._batch //= self.parts
        self._itemsize = self.parts * self.problem.compute.itemsize
        halved = -1 if self.paired else 0  # the axis whose halves are the parts of a real tile
        return [
            _cuts(d.axis, multiple, number == halved, self.axes, zero_fill, self._itemsize)
            for number, (d, multiple) in enumerate(transformed)
        ]

    def _counts(self, cuts: tuple[Cut, ...]) -> tuple[int, float]:
        """How many tiles there are, and the cycles of one that has a single sheet."""
        tiles, samples, cycles = self._batch, 1, 0.0
        for cut in cuts:
            tiles, samples, cycles = tiles * cut.tiles, samples * cut.length, cycles + cut.cycles
        columns = cuts[-1].length
        if self.axes == 1:
            columns, cycles = self.fold(samples)[1], cycles + FOLD_CYCLES
        return tiles, _tile_cycles(samples, columns / self.parts, cycles, self._itemsize)

    def _wait(self, cuts: tuple[Cut, ...]) -> float:
        tiles, cycles = self._counts(cuts)
        return (
            tiles + tiles % 2 + max(1, self.banks / self.parts / 2)
        ) * cycles  # as two threads see it

    def fold(self, length: int) -> tuple[int, int]:
        """A signal's tile as real rows and columns."""
        return _fold(self.parts * length, max(4, lanes_of(self.problem.compute)))

    @functools.cached_property
    def box(self) -> tuple[int, int, int]:
        box, room = [cut.box for cut in self.cuts], BOX_SAMPLES // self.samples
        if self._interleaved and self.samples <= 16 * BOX_SAMPLES:
            room = max(room, INTERLEAVED)
        for outputs in self.shape[: 3 - self.axes][::-1]:
            box.insert(0, max(1, min(outputs, room)))
            room //= box[0]
        return box[0], box[1], box[2]

    def driven(self) -> tuple[Grid, tuple[int, int, int]]:
        """The grid and box for the driver. A pair's two planes are its parts, read and written."""
        if not self.paired:
            return self, self.box
        bank, parts, *others = self.dimensions
        others[-3] = parts._replace(axis=Axis(2), result_stride=bank.result_stride)
        grid = copy.copy(self)
        grid.dimensions, grid.shape = others, (2, *self.shape[1:])
        return grid, (2, *self.box[1:])

    @functools.cached_property
    def transformed(self) -> list[Window]:
        pairs = zip(self.dimensions[-self.axes :], self.cuts, strict=True)
        return [window_of(dimension, cut.box) for dimension, cut in pairs]

    @property
    def sheets(self) -> int:
        return self._summed * math.prod(window.phases for window in self.transformed)

    @property
    def tiles(self) -> int:
        return self._counts(self.cuts)[0]

    @property
    def seconds(self) -> float:
        """On one thread, but with the time for which a second one would have nothing to do."""
        tiles, cycles = self._counts(self.cuts)
        sheets, banks = self.sheets // self.parts, self.banks // self.parts
        busy = (LONE_TILE if tiles == 1 else tiles) * (SIGNAL_SHARE if self.axes == 1 else 1)
        transforms = busy * (0.4 + 0.6 * sheets) + max(1, 0.4 * banks) * sheets
        copies = self.banks * self.problem.geometry.taps * TAP_SECONDS
        if self.dimensions[-1].source_stride != self.problem.source.itemsize:
            copies += tiles * self.sheets * self.samples * STRIDED_SECONDS
        return CALL_SECONDS + transforms * cycles * CYCLE_SECONDS + copies


@functools.cache
def _fold(length: int, lanes: int) -> tuple[int, int]:
    # Columns stay in L1, unless the tile is so long that their twists would take much memory.
    most, splits = max(128, math.isqrt(length)), []
    for columns in itertools.takewhile(lambda size: size <= most, _lengths(lanes)):
        rows = length // 2 // columns
        if 2 * rows * columns == length and rows % lanes == 0 and math.prod(radices(rows)) == rows:
            splits.append((_stage_cycles(rows) + _stage_cycles(columns) + 1500 / columns, columns))
    columns = min(splits)[1]
    return length // columns, columns
