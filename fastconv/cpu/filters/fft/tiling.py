"""Which axes the FFT transforms, at what lengths, and how long that takes."""

import bisect
import itertools
import math
from typing import NamedTuple

from fastconv.core.boundary import FILL
from fastconv.core.caching import cached, once
from fastconv.core.dtypes import FLOAT32, FLOAT64
from fastconv.core.problem import Problem
from fastconv.core.strided_axes import UNIT, StridedAxis
from fastconv.cpu import tuning
from fastconv.cpu.filters.fft.lengths import LEAST_MULTIPLE, folded_columns, multiples, stage_cycles
from fastconv.cpu.filters.grid import AxisLayout, Grid, axes_of, layout_of
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.simd import lanes_of

CACHE_BYTES = 24 << 10, 200 << 10, 4 << 20  # of a tile, past which each level starts to miss

PORTION_BYTES, MOST_PORTIONS = 24 << 10, 32  # of a tile, for the threads that share it
SUMMED_TAPS = 16  # an axis with one output and so few taps is cheaper summed than transformed
THIN = 12  # samples; fewer make poor rows
BOX_SAMPLES = 1 << 13  # a box takes small tiles of a batch until it has this many samples
INTERLEAVED = 16  # signals whose samples share cache lines are read together
GROUP_VECTORS = 4  # of outputs, which direct sums keep in registers


class TileCut(NamedTuple):
    """One transformed axis: each tile takes `length` samples and gives `box` outputs."""

    length: int
    box: int
    tiles: int


Way = tuple[bool, tuple[TileCut, ...]]  # whether the last axis is folded into rows, and the cuts


def _tile_cycles(samples: int, columns: int, stages: float, itemsize: int) -> float:
    nbytes = samples * itemsize
    each = tuning.FFT_L1_MISS_CYCLES, tuning.FFT_L2_MISS_CYCLES, tuning.FFT_L3_MISS_CYCLES
    levels = zip(CACHE_BYTES, each, strict=True)
    misses = sum([cycles * math.log2(nbytes / room) for room, cycles in levels if nbytes > room])
    vectors = nbytes / (2 * VECTORS.bytes)
    return (
        tuning.FFT_TILE_CYCLES
        + tuning.FFT_ROW_CYCLES * samples / columns
        + vectors * (tuning.FFT_COPY_CYCLES + stages + misses)
    )


@cached
def _cuts(
    outputs: int, halo: int, shared: int, factor: int, axes: int, itemsize: int
) -> list[TileCut]:
    """The few best ways to cut an axis, judged as if the tile's other axes were like it."""
    judged, lengths, spanning = [], multiples(factor), 0
    for number in range(bisect.bisect_right(lengths, halo), len(lengths)):
        length = lengths[number]
        tiles = 1 if length >= outputs + halo - shared else -(-outputs // (length - halo))
        cycles = _tile_cycles(length**axes, length, axes * stage_cycles(length), itemsize)
        repairs = tuning.FFT_REPAIR_COST * (length / (halo + 1)) ** (axes / 2)
        judged.append(
            (cycles * (tiles**axes * (1 + repairs) + tuning.FFT_KERNEL_TILES), length, tiles)
        )
        spanning += tiles == 1
        if spanning > 2 or length > 16 * halo + 2 ** (15 / axes):
            break
    best = sorted(judged)[: 7 - axes]
    return [TileCut(length, -(-outputs // tiles), tiles) for _, length, tiles in best]


def is_complex_product(problem: Problem) -> bool:
    """Whether `split_complex` made it from complex samples and a complex kernel."""
    return problem.fill_axis is not None and problem.geometry[problem.fill_axis].taps == 2


def _transformed_axes(strided_axes: list[StridedAxis], free: list[int]) -> list[int]:
    axes = [strided.axis for strided in strided_axes]
    ranked = sorted(free, key=lambda i: (axes[i].taps, axes[i].outputs), reverse=True)
    others = [i for i in ranked[1:] if axes[i].taps > (1 if axes[i].outputs > 1 else SUMMED_TAPS)]
    chosen = sorted(ranked[:1] + others[:2])
    lengths = {i: axes[i].outputs + axes[i].taps - 1 for i in chosen}
    if chosen and lengths[chosen[-1]] < min(THIN, max(lengths.values()) / 4):
        chosen.sort(key=lengths.__getitem__)
    return chosen


class FftTiling(Grid):
    """A grid whose last `axes` dimensions are transformed.

    The other dimensions of a box are a batch of tiles. A window's taps on the axes before those,
    and the phases of a strided axis, make up its sheets: plain correlations that are summed. A
    complex product has two `parts`, which one transform takes and gives together.

    A `precise` tiling computes float32 in float64, and cuts float64 into digits. It has the
    same boxes as `like`, if that is given.
    """

    def __init__(self, problem: Problem, precise: bool, like: "FftTiling | None" = None) -> None:
        self.narrow = problem.compute == FLOAT32 and not problem.exact
        self.precise, self.least_digits = precise, 1 if self.narrow else 2
        dtype = FLOAT32 if self.narrow and not precise else FLOAT64
        self.problem, self.depth = problem._replace(compute=dtype), UNIT
        self.parts = 1 + (is_complex_product(problem) and not problem.skip_zeros)
        # Unlike in a Grid, no axes merge: the tiles must not depend on the result's layout.
        # The bank of a complex product has a kernel for each part, and the first serves both.
        self.natural = strided_axes = axes_of(problem)[self.parts - 1 :]
        axes = [strided.axis for strided in strided_axes]
        free = [i for i, d in enumerate(strided_axes) if not d.is_pinned]
        chosen = _transformed_axes(strided_axes, free)
        self.axes = max(1, len(chosen))
        batch = [i for i in free if axes[i].taps == 1 and i not in chosen][::-1][: 3 - self.axes]
        inner = batch[::-1] + chosen
        outer = [i for i in range(len(axes)) if i not in inner]
        self.order = outer + inner
        self.strided_axes = [strided_axes[i] for i in outer] + [UNIT] * (3 - len(batch) - self.axes)
        self.strided_axes += [strided_axes[i] for i in inner] + ([] if chosen else [UNIT])
        self._interleaved = self.axes == 1 and bool(batch) and batch[0] > chosen[0]

        others = [d.axis for d in self.strided_axes[: -self.axes]]
        whole = [layout_of(d, d.axis.outputs) for d in self.strided_axes[-self.axes :]]
        self.banks = math.prod(axis.outputs for axis in others if axis.bank)
        self.sheets = math.prod([a.taps for a in others] + [w.phases for w in whole]) // self.parts
        self._batch, self._taps = math.prod(axis.outputs for axis in others), problem.geometry.taps
        self._way: Way = like._way if like else self._search(whole)
        self.folded, self.cuts = self._way
        self.transformed = [w._replace(box=c.box) for w, c in zip(whole, self.cuts, strict=True)]
        self.tiles, self.samples, self.columns, self._cycles = self._measure(self.folded, self.cuts)

    def clips(self, layout: AxisLayout) -> bool:
        """Whether the zeros around a transformed axis can go without being stored."""
        axis = layout.strided.axis
        return (
            axis.boundary == FILL
            and axis.stride == layout.phases == 1
            and not any(self.problem.fill)
        )

    def _search(self, whole: list[AxisLayout]) -> Way:
        # Squares of complex rows and columns are transposed, which sets the lengths' factors.
        columns, itemsize = self._multiple, self.parts * self.problem.compute.itemsize
        rows, sizes = 2 * columns // self.parts, []
        for w in whole:
            axis = w.strided.axis
            # In a tile that spans the axis, the zeros before it can also stand for those after it.
            shared = max(0, min(axis.before, axis.after, w.halo, w.box - 1)) * self.clips(w)
            sizes.append((w.box, w.halo, shared))
        ways: list[Way] = []
        if self.axes > 1:
            planes = 1 if self.axes == 2 else 1 << (rows.bit_length() - 1) // 2
            factors = (planes, rows // planes, columns)[-self.axes :]
            cuts = (
                _cuts(*size, f, self.axes, itemsize) for size, f in zip(sizes, factors, strict=True)
            )
            ways += [(False, way) for way in itertools.product(*cuts)]
        if math.prod(w.box + w.halo for w in whole[:-1]) < 2 * rows < whole[-1].box or not ways:
            thin = [_cuts(*size, 1, 2, itemsize) for size in sizes[:-1]]
            lines = _cuts(
                *sizes[-1], rows * columns, 1, itemsize * math.prod(c[0].length for c in thin)
            )
            ways += [(True, way) for way in itertools.product(*thin, lines)]
        return min(ways, key=self._wait)

    @once
    def _multiple(self) -> int:
        return max(LEAST_MULTIPLE, lanes_of(self.problem.compute))

    def _measure(self, folded: bool, cuts: tuple[TileCut, ...]) -> tuple[int, int, int, float]:
        """How many tiles there are, and the real samples, columns and cycles of one's sheet."""
        tiles, samples = self._batch, self.parts
        for length, _, count in cuts:
            tiles, samples = tiles * count, samples * length
        columns = folded_columns(samples, length, self._multiple) if folded else length
        stages = (
            stage_cycles(samples // columns // 2)
            + stage_cycles(columns)
            + tuning.FFT_FOLD_CYCLES * folded
        )
        return (
            tiles,
            samples,
            columns,
            _tile_cycles(samples, columns, stages, self.problem.compute.itemsize),
        )

    def _wait(self, way: Way) -> float:
        tiles, samples, _, cycles = self._measure(*way)
        repairs = tuning.FFT_REPAIR_COST * math.sqrt(samples * self.sheets / self._taps)
        return (tiles * (1 + repairs) + tuning.FFT_KERNEL_TILES * self.banks) * cycles

    @once
    def seconds(self) -> float:
        problem = self.problem
        # Sheets that lie beyond a border of zeros are not transformed.
        outer = [d.axis for d in self.strided_axes[: -self.axes] if d.axis.taps > 1]
        met = math.prod([min(1, a.size / a.outputs) for a in outer if a.boundary == FILL])
        transforms = (self.least_digits if self.precise else 1) * (
            self.tiles * (0.4 + 0.6 * self.sheets * met)
            + tuning.FFT_KERNEL_TILES * self.banks * self.sheets
        )
        numbers = self.banks * self._taps + problem.geometry.outputs
        copies = numbers * problem.compute.itemsize * tuning.FFT_BYTE_SECONDS
        if self.strided_axes[-1].source_stride != problem.source.itemsize:
            copies += self.tiles * self.sheets * self.samples * tuning.FFT_STRIDED_SECONDS
        return (
            tuning.FFT_CALL_SECONDS + transforms * self._cycles * tuning.FFT_CYCLE_SECONDS + copies
        )

    def seconds_with(self, digits: int) -> float:
        return self.seconds * max(1, digits / self.least_digits)

    @property
    def tile_cycles(self) -> float:
        """Each tile's share of `seconds`."""
        return self.seconds / (tuning.FFT_CYCLE_SECONDS * self.tiles)

    def _padded(self, sizes: list[int]) -> tuple[int, int, int]:
        planes, rows, columns = [1] * (3 - self.axes) + sizes
        return planes, rows, columns

    @property
    def lengths(self) -> tuple[int, int, int]:
        return self._padded([cut.length for cut in self.cuts])

    @once
    def spans(self) -> tuple[int, int, int]:
        """Of one sheet's taps, with zeros between those of a dilated axis."""
        return self._padded([w.halo + 1 for w in self.transformed])

    @once
    def tile_outputs(self) -> tuple[int, int, int]:
        return self._padded([w.box for w in self.transformed])

    @once
    def tile_samples(self) -> tuple[int, int, int]:
        """The most that are stored."""
        pairs = (
            (w.box + w.halo, w.strided.axis.size if self.clips(w) else math.inf)
            for w in self.transformed
        )
        return self._padded([max(1, int(min(pair))) for pair in pairs])

    @once
    def portions(self) -> int:
        nbytes = self.samples * self.problem.compute.itemsize
        return min(1 << (nbytes // (2 * PORTION_BYTES)).bit_length(), MOST_PORTIONS)

    @once
    def group(self) -> tuple[int, int, int]:
        """The outputs that direct sums take together: a vector from each row, or one row's."""
        width = lanes_of(self.problem.compute)
        if self.tile_outputs[1] >= GROUP_VECTORS - 1:
            return 1, GROUP_VECTORS, width
        return 1, 1, GROUP_VECTORS * width

    @once
    def layers(self) -> list[tuple[int, ...]]:
        """The first tap on each dimension, for each part of each sheet."""
        counts = [d.axis.taps for d in self.strided_axes[: -self.axes]]
        firsts = list(itertools.product(*map(range, counts + [w.phases for w in self.transformed])))
        return [first for sheet in range(self.sheets) for first in firsts[sheet :: self.sheets]]

    @once
    def box(self) -> tuple[int, int, int]:
        box, room = [cut.box for cut in self.cuts], BOX_SAMPLES // self.samples
        if self._interleaved and self.samples <= 16 * BOX_SAMPLES:
            room = max(room, INTERLEAVED)
        for strided in self.strided_axes[-3 : -self.axes][::-1]:
            box.insert(0, max(1, min(strided.axis.outputs, room)))
            room //= box[0]
        return box[0], box[1], box[2]

    def layouts(self, box: tuple[int, ...]) -> list[AxisLayout]:
        boxes = (1,) * (len(self.strided_axes) - 3) + box
        others = list(map(layout_of, self.strided_axes[: -self.axes], boxes))
        lengths = [w.box + w.halo for w in others] + list(self.tile_samples[-self.axes :])
        lengths[-1], pitch, layouts = row_pitch(lengths[-1], self.problem.compute.itemsize), 1, []
        for layout, length in zip((others + self.transformed)[::-1], lengths[::-1], strict=True):
            layouts.append(layout._replace(pitch=pitch, phase_pitch=length * pitch))
            pitch *= length * layout.phases
        return layouts[::-1]
