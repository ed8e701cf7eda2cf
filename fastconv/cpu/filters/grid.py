"""A problem of any shape, arranged as the loops see it, and cut into boxes of outputs.

The loops know three axes, (planes, rows, columns), and vectorise along columns. Further axes come
before those, one output at a time. A short last axis that is not filtered, such as colour, is the
`depth` of each column, so that channels-last rows stay contiguous.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.arrays import contiguous_strides
from fastconv.core.boundary import FILL
from fastconv.core.caching import cached
from fastconv.core.geometry import Axis
from fastconv.core.problem import Derivative, Problem
from fastconv.cpu.runtime.aligned import round_up, row_pitch
from fastconv.cpu.simd import lanes_of

MAX_DEPTH = 64  # a longer last axis fills vectors well enough as the columns
BUFFER_BYTES = 256 << 10  # a box's samples and results stay in L2 together
LINE_SAMPLES = 192  # starting a row costs as much as copying this many samples
BOX_SECONDS = 1.5e-6  # about what one more box costs, in halo and bookkeeping
LONGEST_TASK_SECONDS = 0.02


class Dimension(NamedTuple):
    axis: Axis
    source_stride: int = 0  # bytes
    result_stride: int = 0
    weight_offset: int = 0  # of this axis's factor, in a factored problem
    weight_stride: int = 0  # in the whole kernel, in elements
    fill_step: int = 0
    derivative: Derivative | None = None
    kernel_stride: int = 0  # in a bank, how many kernels lie between two of its outputs


UNIT = Dimension(Axis(1))


class Window(NamedTuple):
    """Where one axis's samples lie for a loop, in elements.

    Tap t of output i is at (t % phases)·phase_pitch + (i + t // phases · jump)·pitch. Splitting
    a strided axis into phases puts consecutive outputs next to each other, so that loops need no
    strided loads; one phase for each tap skips the gaps of a wide dilation.
    """

    dimension: Dimension
    box: int  # outputs
    phases: int
    jump: int
    pitch: int = 0
    phase_pitch: int = 0
    by_taps: bool = False  # the box is one output, and its taps lie next to each other instead

    @property
    def step(self) -> int:
        """The positions of the input between two neighbours in a phase."""
        return self.dimension.axis.dilation if self.by_taps else self.dimension.axis.stride

    @property
    def halo(self) -> int:
        return (-(-self.dimension.axis.taps // self.phases) - 1) * self.jump

    def offset(self, tap: int) -> int:
        return tap % self.phases * self.phase_pitch + tap // self.phases * self.jump * self.pitch


def window_of(dimension: Dimension, box: int) -> Window:
    axis = dimension.axis
    common = math.gcd(axis.stride, axis.dilation)
    shared = Window(dimension, box, min(axis.taps, axis.stride // common), axis.dilation // common)
    if shared.phases * (box + shared.halo) <= axis.taps * box:
        return shared
    return Window(dimension, box, axis.taps, 1)


def dimensions_of(problem: Problem) -> list[Dimension]:
    geometry = problem.geometry
    weight_strides = contiguous_strides(geometry.kernel_shape, 1)
    bank_strides = contiguous_strides([axis.outputs if axis.bank else 1 for axis in geometry], 1)
    dimensions, offset = [], 0
    for number, axis in enumerate(geometry):
        source_stride = problem.source_strides[number]
        if axis.size == 1 and axis.boundary != FILL:  # one sample everywhere: nothing to extend
            axis, source_stride = axis._replace(before=0, after=0, size=_padded(axis)), 0
        dimension = Dimension(
            axis=axis,
            source_stride=source_stride,
            result_stride=problem.result_strides[number],
            weight_offset=offset * problem.factored,
            weight_stride=weight_strides[number],
            fill_step=int(number == problem.fill_axis),
            derivative=next((d for d in problem.derivatives if number in d.axes), None),
            kernel_stride=bank_strides[number] * axis.bank,
        )
        dimensions.append(dimension)
        offset += axis.taps if axis.taps > 1 else 0
    return [d for d in dimensions if not (d.axis.is_batch and d.axis.size == 1)]


def _padded(axis: Axis) -> int:
    return axis.size + axis.before + axis.after


def _merged(outer: Dimension, inner: Dimension) -> Dimension | None:
    """Two unfiltered axes as one, where both arrays lie that way."""
    size = inner.axis.size
    plain = all(d.axis.is_batch and not d.axis.bank and not d.fill_step for d in (outer, inner))
    if plain and outer[1:3] == (inner.source_stride * size, inner.result_stride * size):
        return inner._replace(axis=Axis(outer.axis.size * size))
    return None


class Grid:
    """`dimensions` ends with planes, rows and columns; `depth` is the axis inside a column."""

    def __init__(self, problem: Problem, fold_depth: bool = True) -> None:
        self.problem = problem
        free: list[Dimension] = []
        for dimension in dimensions_of(problem):
            merged = _merged(free[-1], dimension) if free else None
            free[len(free) - bool(merged) :] = [merged or dimension]

        self.depth = UNIT
        if fold_depth and len(free) > 1:
            last = free[-1].axis
            if last.is_batch and not last.bank and last.size <= MAX_DEPTH:
                self.depth = free.pop()
        # Along these the weights or the fill value change, so a box holds one of their outputs.
        pinned = [d for d in free if d.axis.bank or d.fill_step]
        free = [d for d in free if not (d.axis.bank or d.fill_step)]
        free[:0] = [UNIT] * (3 - len(free))

        longest = max(range(len(free)), key=lambda i: free[i].axis.outputs)
        width = free[-1].axis.outputs * self.depth.axis.size
        if width < lanes_of(problem.compute) and free[longest].axis.outputs > 4 * width:
            free.append(free.pop(longest))  # strided copies cost less than empty lanes
        deepest = max(range(len(free) - 1), key=lambda i: free[i].axis.taps)
        if free[-2].axis.taps == 1 < free[deepest].axis.taps:
            free.insert(-1, free.pop(deepest))  # loads are shared between the taps of the rows
        self.dimensions = pinned + free
        planes, rows, columns = (d.axis.outputs for d in free[-3:])
        self.shape = planes, rows, columns  # of the outputs
        self.outputs = problem.geometry.outputs

    @property
    def buffer_dtype(self) -> np.dtype:
        return self.problem.compute

    def windows(self, box: tuple[int, ...]) -> list[Window]:
        """How a box's samples lie once the reader has copied them, for each dimension."""
        boxes = (1,) * (len(self.dimensions) - 3) + box
        windows: list[Window] = []
        pitch = self.depth.axis.size
        for window in reversed(list(map(window_of, self.dimensions, boxes))):
            phase_pitch = (window.box + window.halo) * pitch
            if not windows:
                phase_pitch = row_pitch(phase_pitch, self.buffer_dtype.itemsize)
            windows.append(window._replace(pitch=pitch, phase_pitch=phase_pitch))
            pitch = phase_pitch * window.phases
        return windows[::-1]

    def fewest_phases(self) -> int:
        """Those of one box that holds all outputs."""
        return math.prod(window_of(d, d.axis.outputs).phases for d in self.dimensions)

    def windows_in_place(self, windows: list[Window]) -> list[Window] | None:
        """The same for the input itself, if a loop can read its interior without a copy."""
        problem, itemsize = self.problem, self.problem.compute.itemsize
        strides = [window.dimension.source_stride for window in windows]
        if (
            problem.source == problem.compute
            and self.is_contiguous(strides[-1], self.depth.source_stride, itemsize)
            and all(w.phases == w.dimension.axis.stride == 1 for w in windows)
            and not any(stride % itemsize for stride in strides)
        ):
            return [w._replace(pitch=s // itemsize) for w, s in zip(windows, strides, strict=True)]
        return None

    def is_contiguous(self, column_stride: int, depth_stride: int, itemsize: int) -> bool:
        depth = self.depth.axis.size
        return column_stride == depth * itemsize and (depth == 1 or depth_stride == itemsize)

    def choose_box(self, granule: tuple[int, int, int], seconds: float) -> tuple[int, int, int]:
        """Grow a box from `granule`, each time along the axis that saves most copying."""
        shape, depth = self.shape, self.depth.axis.size
        # Threads wait for the last task, and every task has a cost: this balances the two.
        wanted = min(max(math.sqrt(seconds * BOX_SECONDS), 4 * BOX_SECONDS), LONGEST_TASK_SECONDS)
        most_outputs = self.outputs / depth * wanted / seconds
        outer = math.prod(d.axis.taps for d in self.dimensions[:-3])
        sideways = abs(self.dimensions[-2].source_stride) < abs(self.dimensions[-1].source_stride)

        @functools.cache
        def span(axis: int, outputs: int) -> int:
            window = window_of(self.dimensions[axis - 3], outputs)
            return window.phases * (outputs + window.halo)

        def copied(box: list[int], line: int = 0) -> int:
            sheets, rows, columns = outer * span(0, box[0]), span(1, box[1]), span(2, box[2])
            if sideways and shape[1] > 1:
                return sheets * (rows + line // 4) * (columns * depth + line // 4)
            return sheets * rows * (columns * depth + line)

        room = BUFFER_BYTES // self.problem.compute.itemsize
        box = list(shape)
        if math.prod(box) > most_outputs or copied(box) > room:
            box = list(map(min, granule, shape))
            room = max(room, 3 * copied(box))
            while True:
                grown = [[*box[:i], min(2 * box[i], shape[i]), *box[i + 1 :]] for i in (2, 1, 0)]
                fit = [
                    g
                    for g in grown
                    if g != box and math.prod(g) <= most_outputs and copied(g) <= room
                ]
                if not fit:
                    break
                box = min(fit, key=lambda g: copied(g, LINE_SAMPLES) / math.prod(g))
        # Equal boxes, each a whole number of granules.
        planes, rows, columns = (
            round_up(-(-size // -(-size // extent)), unit)
            for size, extent, unit in zip(shape, box, granule, strict=True)
        )
        return planes, rows, columns


grid_of = cached(Grid)  # every method's cost, and then the winner, asks for it
