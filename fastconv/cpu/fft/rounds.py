"""Runs the tiles in rounds, each more careful than the last, until every box is done.

The first round transforms in the compute dtype. A box that the guard cannot settle cheaply waits
for the second, which has 14 to 29 more bits, and after that for the direct loop.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.dtypes import FLOAT32, FLOAT64
from fastconv.core.problem import Problem
from fastconv.cpu import direct, tiles
from fastconv.cpu.aligned import aligned_empty
from fastconv.cpu.boxes import WEIGHTS, Loop, box_task
from fastconv.cpu.fft import convolution, guard, transform
from fastconv.cpu.fft.convolution import (
    GAIN,
    HEADER_BYTES,
    HOLES,
    NORM,
    NOT_FINITE,
    PEAK,
    SCALE,
    Convolution,
    scale_for,
)
from fastconv.cpu.fft.tiling import CYCLE_SECONDS, Tiling, is_complex_product
from fastconv.cpu.fft.transform import (
    ACCUMULATE,
    ADD,
    COMPLETE,
    FINITE,
    FRACTION,
    INVERT,
    IS_NONZERO,
    PLAIN,
    REPLACE,
    WHOLE,
    Region,
)
from fastconv.cpu.grid import Grid, round_up
from fastconv.cpu.host import CACHE_LINE
from fastconv.cpu.native import Operand, Pointer, Real, Scratch, call, element, routine, view
from fastconv.cpu.threads import Job

# The error of a tile, in eps, is taken as the lesser of CRUDE·‖x‖₂‖k‖₂ and
# GHOST·‖x‖₂‖k‖₂ + FLOOR·max(‖y‖∞, ‖x‖∞·max|K|). tests/cpu/test_fft.py checks the margin.
CRUDE, GHOST, FLOOR = 12.0, 0.4, 12.0
ALLOWED = 990  # eps of the window sum; the last roundings take the rest of 1000
# Whole numbers with norms below twice this have a product that rounds back to the exact one.
SPLIT_NORM = 2.0**22
LONGEST_REPAIR_SECONDS = 0.25  # in one task; the direct round has threads and sees Ctrl-C
DONE, WAITING, UNGUARDED = range(3)  # a box; the last asks for the guard to be compiled
STATES = WEIGHTS + 1  # the operand that holds them


class _Tiles(NamedTuple):
    convolution: Pointer[Convolution]
    guard: int
    guarding: Pointer[Any]
    axes: int
    plane_pitch: int
    row_pitch: int
    eps: float
    tolerance: float
    ghost: float
    limit: float  # magnitudes beyond this, or below its inverse, are left to a later round
    exact: int
    split: int
    floats: int  # the result can hold NaN
    sees_holes: int
    facts: Pointer[float]
    state: Pointer[int]


@routine
def _run_tiles(
    settings: Pointer[_Tiles],
    source: Pointer[Real],
    record: Pointer[Real],
    results: Pointer[Real],
    plane_pitch: int,
    row_pitch: int,
    planes: int,
    rows: int,
    columns: int,
) -> int:
    s, kernel = settings[0], view(record, np.float64)
    job, facts, c = s.convolution, s.facts, s.convolution[0]
    steps = c.steps[0]
    extremes = steps.transform[0].extremes
    planes -= c.paired
    across, deep = rows if s.axes < 2 else 1, planes if s.axes < 3 else 1
    planes, rows = planes // deep, rows // across
    s.state[0] = WAITING
    for number in range(deep * across):
        p, r = number // across, number % across
        start = source + (p * s.plane_pitch + r * s.row_pitch)
        sizes = planes + c.planes - 1, rows + c.rows - 1, columns + c.columns - 1
        samples = Region(start, s.plane_pitch, s.row_pitch, sizes[0], sizes[1], sizes[2])
        corner = results + (p * plane_pitch + r * row_pitch)
        sums = Region(corner, plane_pitch, row_pitch, planes, rows, columns)
        written = Region(corner, plane_pitch, row_pitch, planes + c.paired, rows, columns)
        call(c.survey, samples, c.offsets, c.sheets, facts)
        scale, broken = scale_for(facts[NORM], c.norm), int(facts[NOT_FINITE])
        for size in (facts[PEAK], kernel[PEAK], facts[NORM] * kernel[NORM]):
            nonzero = (size > 0) | ((facts[PEAK] > 0) & (kernel[PEAK] > 0))  # it may underflow
            if (size > s.limit) | ((size * s.limit < 1) & nonzero):
                return 0
        lost = kernel[NOT_FINITE] != 0  # such a tap reaches every output
        if (broken | lost) & (1 - s.floats) | broken & (kernel[HOLES] > s.sees_holes):
            return 0
        unit = np.nan if lost else 1 / (scale * kernel[SCALE])
        x_norm, k_norm = facts[NORM] * scale, kernel[NORM] * kernel[SCALE]
        if s.split:  # x⋆k = x⋆fraction(k) + fraction(x)⋆whole(k) + whole(x)⋆whole(k)
            call(c.convolve, job, samples, FINITE, scale, record, 1, 0)
            call(c.convolve, job, samples, FRACTION, scale, record, 0, ADD | INVERT)
            call(steps.gather, steps.transform, steps.work, written, PLAIN, unit, REPLACE)
        part = WHOLE if s.split else FINITE if broken else PLAIN
        call(c.convolve, job, samples, part, scale, record, 0, INVERT)
        part = WHOLE if s.split | s.exact else PLAIN
        mode = (COMPLETE if s.exact else ACCUMULATE) if s.split else REPLACE
        call(steps.gather, steps.transform, steps.work, written, part, unit, mode)

        norms = x_norm * k_norm
        crude, floor = (CRUDE + s.ghost) * norms, facts[PEAK] * scale * kernel[GAIN]
        error = s.ghost * norms + FLOOR * (floor if floor > extremes[0] else extremes[0])
        if s.split:
            if crude * s.eps > 0.5:
                return 0
            taps = c.sheets * c.planes * c.rows * c.columns
            norms = x_norm * math.sqrt(taps) + k_norm * math.sqrt(c.sheets * c.samples)
            crude = (CRUDE + s.ghost) * norms / 2 * (norms > 0) * (x_norm * k_norm > 0)
        error = s.eps * unit * (crude if s.split | s.exact | (crude < error) else error)
        if s.exact:
            if error > 0.25:
                return 0
        elif broken | (extremes[1] < error / s.tolerance + error):
            if not s.guard:
                s.state[0] = UNGUARDED
                return 0
            threshold = error / s.tolerance + error
            if call(s.guard, s.guarding, samples, record, sums, threshold, kernel[SCALE], broken):
                return 0
    s.state[0] = DONE
    return 0


class _Selection(NamedTuple):
    task: int
    record: Pointer[Any]
    states: Pointer[np.uint8]
    state: Pointer[int]


@routine
def _run_if_waiting(job: Pointer[_Selection], index: int) -> int:
    s = job[0]
    if s.states[index] == DONE:
        return 0
    s.state[0] = DONE
    status = call(s.task, s.record, index)
    s.states[index] = element(s.states, s.state[0])
    return status if s.state[0] == DONE else 0


def _selective_job(grid: Grid, box: tuple, loop: Loop, state: Any, seconds: float) -> Job:
    task, record, count = box_task(grid, box, loop)
    selection = _Selection(task, record, Operand(STATES), state)
    return Job(_run_if_waiting.compile(), selection, count, seconds)


class _Banks(NamedTuple):
    transform: int
    convolution: Pointer[Convolution]
    weigh: int
    guarding: Pointer[Any]
    records: Pointer[Real]
    size: int
    parts: Pointer[int]  # for each spectrum: the part of the taps, and whether they are scaled
    part_count: int


@routine
def _prepare_bank(job: Pointer[_Banks], index: int) -> int:
    b = job[0]
    record = b.records + index * b.size
    call(b.transform, b.convolution, record, b.parts, b.part_count)
    if b.weigh:
        call(b.weigh, b.guarding, record, view(record, np.float64)[SCALE])
    return 0


def _boxes(grid: Tiling, box: tuple[int, ...]) -> list[tuple[int, int]]:
    """For each dimension, its outputs and how many of them a box takes."""
    extents = (1,) * (len(grid.dimensions) - 3) + box
    return [(d.axis.outputs, size) for d, size in zip(grid.dimensions, extents, strict=True)]


class Round:
    """One pass over the waiting boxes. `holes` adds the spectrum of where the taps are not zero."""

    def __init__(
        self,
        problem: Problem,
        dtype: np.dtype,
        split: bool,
        holes: bool,
        guarded: bool,
        after: float,
    ) -> None:
        self.tiling = tiling = Tiling(problem, dtype)
        self.boxes = _boxes(tiling, tiling.box)
        if tiling.paired:  # a box has both parts of the result, so no count can serve one alone
            self.boxes[0], holes = (2, 2), False
        banks = tiling.banks // tiling.parts  # a pair's second record only lends its taps
        self.count = math.prod(-(-outputs // size) for outputs, size in self.boxes)
        self._dtype, self._skip_zeros, self.guarded = dtype, problem.skip_zeros, guarded
        windows = tiling.windows(tiling.box)
        sheets = convolution.sheet_taps(tiling, windows)
        extents = [1] * (3 - tiling.axes) + [w.halo + 1 for w in tiling.transformed]
        parts = [(WHOLE, 1), (FRACTION, 1)] if split else [(PLAIN, 1)]
        support = len(parts) if holes else 0
        parts += [(IS_NONZERO, 0)] * holes
        taps = (HEADER_BYTES + guard.BLOCK_BYTES) // dtype.itemsize
        self._taps = slice(taps, taps + len(sheets) * math.prod(extents))
        spectra = round_up(self._taps.stop, CACHE_LINE)
        self._size = size = spectra + len(parts) * len(sheets) * tiling.samples
        offsets = [sum(w.offset(t) for w, t in zip(windows, s, strict=True)) for s in sheets]
        settings = Convolution(
            steps=transform.describe(tiling, split or len(sheets) > tiling.parts),
            survey=convolution.survey.compile(Real=dtype),
            convolve=convolution.convolve.compile(Real=dtype),
            offsets=np.array(offsets),
            sheets=len(sheets),
            paired=tiling.paired,
            planes=extents[0],
            rows=extents[1],
            columns=extents[2],
            taps=taps,
            spectra=spectra,
            samples=tiling.samples,
            norm=SPLIT_NORM if split else 0.0 if problem.exact else 1.0,
        )
        seconds = tiling.seconds * (2.5 if split else 1)
        budget = min(after / tiling.tiles, max(LONGEST_REPAIR_SECONDS, 4 * seconds / tiling.tiles))
        guarding: Any = Scratch(0)
        check = weigh = 0
        if guarded:
            partner, cycles = tiling.paired * banks * size, budget / CYCLE_SECONDS
            guarding = guard.describe(tiling, settings, sheets, support, partner, cycles)
            check, weigh = (r.compile(Real=dtype) for r in (guard.guard, guard.weigh_blocks))
        prepare = convolution.transform_kernel.compile(Real=dtype)
        kernels = _Banks(
            prepare, settings, weigh, guarding, Operand(0), size, np.array(parts), len(parts)
        )
        kernel_seconds = seconds * banks / (banks + 2 * tiling.tiles)
        self._prepare = Job(_prepare_bank.compile(Real=dtype), kernels, banks, kernel_seconds)

        narrow = problem.compute == FLOAT32 or (
            problem.result.kind == "f" and problem.result.itemsize < 8
        )
        # The errors of a complex number's two parts share one bound.
        allowed = ALLOWED / (math.sqrt(2) if is_complex_product(problem) else 1)
        record = _Tiles(
            convolution=settings,
            guard=check,
            guarding=guarding,
            axes=tiling.axes,
            plane_pitch=windows[-3].pitch,
            row_pitch=windows[-2].pitch,
            eps=float(np.finfo(dtype).eps),
            tolerance=allowed * float(np.finfo(FLOAT32 if narrow else FLOAT64).eps),
            ghost=GHOST + len(sheets) // 4,  # the sheets' products are added one by one
            limit=2.0 ** (90 if dtype == FLOAT32 else 900),
            exact=problem.exact,
            split=split,
            floats=problem.result.kind == "f",
            sees_holes=holes,
            facts=Scratch(HEADER_BYTES),
            state=Scratch(8),
        )
        self._lay_out(tiling)
        loop = Loop(_run_tiles.compile(Real=dtype), lambda _: record, (1, 1), in_place=False)
        self.run = _selective_job(*tiling.driven(), loop, record.state, seconds)

    def _lay_out(self, tiling: Tiling) -> None:
        """Point the driver at each bank's record, and work out where the taps go in one."""
        stride = self._size
        for number, dimension in reversed(list(enumerate(tiling.dimensions))):
            if dimension.axis.bank:
                tiling.dimensions[number] = dimension._replace(weight_stride=stride)
                stride *= dimension.axis.outputs
        axes = [d.axis for d in tiling.natural]
        self._shape = [axis.outputs if axis.bank else axis.taps for axis in axes]
        self._order = sorted(tiling.order, key=lambda number: not axes[number].bank)
        self._spaced = any(
            w.phases > 1 or w.halo >= w.dimension.axis.taps for w in tiling.transformed
        )

    def pack(self, weights: np.ndarray, workers: int | None) -> np.ndarray:
        """A record for each bank."""
        banks, windows = self.tiling.banks, self.tiling.transformed
        records = aligned_empty(banks * self._size, self._dtype).reshape(banks, -1)
        taps = weights.reshape(self._shape).transpose(self._order)
        if self._spaced:
            numbers = np.ix_(*(range(w.dimension.axis.taps) for w in windows))
            shape = [w.phases for w in windows] + [w.halo + 1 for w in windows]
            spaced = np.zeros([*taps.shape[: -len(windows)], *shape], weights.dtype)
            pairs = list(zip(windows, numbers, strict=True))
            places: list[Any] = [..., *(tap % w.phases for w, tap in pairs)]
            places += [tap // w.phases * w.jump for w, tap in pairs]
            spaced[tuple(places)] = taps
            taps = spaced
        records[:, self._taps] = taps.reshape(banks, -1)
        records.view(np.float64)[:, HOLES] = self._skip_zeros and not weights.all()
        self._prepare(workers, records)
        return records


def _overlapping(states: np.ndarray, old: list, new: list) -> np.ndarray:
    """The states of other boxes: waiting wherever they share an output with one that waits."""
    if old == new:
        return states
    waiting = states.reshape([-(-outputs // size) for outputs, size in old]) != DONE
    for axis, ((outputs, size), (_, new_size)) in enumerate(zip(old, new, strict=True)):
        firsts = np.arange(0, outputs, new_size)
        lasts = np.minimum(firsts + new_size, outputs) - 1
        counts = np.insert(waiting.cumsum(axis), 0, 0, axis)
        waiting = counts.take(lasts // size + 1, axis) > counts.take(firsts // size, axis)
    return waiting.astype(np.uint8).ravel()


class Rounds:
    """All the rounds of a problem, each built when a call first needs it."""

    def __init__(self, problem: Problem, ladder: list[tuple[np.dtype, bool, float]]) -> None:
        self._problem, self._ladder = problem, ladder
        self._rounds: dict[tuple, Round] = {}

    def _round(self, number: int, holes: bool) -> Round:
        dtype, split, after = self._ladder[number]
        key = number, holes, dtype in _guarded_dtypes and not self._problem.exact
        if key not in self._rounds:
            self._rounds[key] = Round(self._problem, dtype, split, *key[1:], after)
        return self._rounds[key]

    @functools.cached_property
    def _direct(self) -> Any:
        return direct.prepare(self._problem).run

    @functools.cached_property
    def _partly_direct(self) -> tuple[Job, list]:
        problem = self._problem
        grid, seconds = Tiling(problem, problem.compute), direct.cost(problem)
        loop, box = tiles.tiled_loop(grid, direct.stencil, seconds)
        return _selective_job(grid, box, loop, Scratch(8), seconds), _boxes(grid, box)

    def __call__(
        self,
        workers: int | None,
        x: np.ndarray,
        result: np.ndarray,
        weights: np.ndarray,
        packed: dict,
    ) -> int:
        """`packed` keeps the kernel's spectra, for a caller that keeps its operands."""
        number, states, boxes = 0, None, []
        while number < len(self._ladder):
            precise = self._ladder[number][:2] != (self._problem.compute, False)
            current = self._round(number, precise and not self._problem.exact and not weights.all())
            if current not in packed:
                packed[current] = current.pack(weights, workers)
            if states is None:
                states = np.ones(current.count, np.uint8)
            else:
                states = _overlapping(states, boxes, current.boxes)
            status, boxes = current.run(workers, x, result, packed[current], states), current.boxes
            worst = DONE if status else max(states.tobytes()) if len(states) < 64 else states.max()
            if worst == DONE:
                return status
            if worst == UNGUARDED:  # the same boxes come out the same way, now with the guard
                _guarded_dtypes.add(self._ladder[number][0])
            else:
                number += 1
        if states is None or states.all():
            return self._direct(workers, x, result, weights)
        job, direct_boxes = self._partly_direct
        return job(workers, x, result, weights, _overlapping(states, boxes, direct_boxes))


# The guard takes long to compile and plain data never needs it, so it waits for the first doubt.
_guarded_dtypes: set[np.dtype] = set()
