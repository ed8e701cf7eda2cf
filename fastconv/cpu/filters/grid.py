"""A problem of any shape, arranged as the loops see it, and cut into boxes of outputs.

The loops know three axes, (planes, rows, columns), and vectorise along columns. Further axes come
before those, one output at a time. A short last axis that is not filtered, such as colour, is the
`depth` of each column, so that channels-last rows stay contiguous.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.core.caching import cached
from fastconv.core.problem import Problem
from fastconv.core.strided_axes import UNIT, StridedAxis, merged, strided_axes
from fastconv.cpu import tuning
from fastconv.cpu.runtime.aligned import round_up, row_pitch
from fastconv.cpu.simd import lanes_of

MAX_DEPTH = 64  # a longer last axis fills vectors well enough as the columns
BUFFER_BYTES = 256 << 10  # a box's samples and results stay in L2 together
GAP_BUFFERS = 2  # times as many of both, where NaN is left out
LINE_SAMPLES = 192  # starting a row costs as much as copying this many samples
LONGEST_TASK_SECONDS = 0.02


class AxisLayout(NamedTuple):
    """Where one axis's samples lie for a loop, in elements.

    Tap t of output i is at (t % phases)·phase_pitch + (i + t // phases · jump)·pitch. Splitting
    a strided axis into phases puts consecutive outputs next to each other, so that loops need no
    strided loads; one phase for each tap skips the gaps of a wide dilation.
    """

    strided: StridedAxis
    box: int  # outputs
    phases: int
    jump: int
    pitch: int = 0
    phase_pitch: int = 0
    by_taps: bool = False  # the box is one output, and its taps lie next to each other instead

    @property
    def step(self) -> int:
        """The positions of the input between two neighbours in a phase."""
        return self.strided.axis.dilation if self.by_taps else self.strided.axis.stride

    @property
    def halo(self) -> int:
        return (-(-self.strided.axis.taps // self.phases) - 1) * self.jump

    def offset(self, tap: int) -> int:
        return tap % self.phases * self.phase_pitch + tap // self.phases * self.jump * self.pitch


def layout_of(strided: StridedAxis, box: int) -> AxisLayout:
    axis = strided.axis
    common = math.gcd(axis.stride, axis.dilation)
    shared = AxisLayout(
        strided, box, min(axis.taps, axis.stride // common), axis.dilation // common
    )
    if shared.phases * (box + shared.halo) <= axis.taps * box:
        return shared
    return AxisLayout(strided, box, axis.taps, 1)


def axes_of(problem: Problem) -> list[StridedAxis]:
    """An axis that repeats its one sample needs no extending: its stride is 0 instead."""

    def repeated(strided: StridedAxis) -> StridedAxis:
        axis = strided.axis
        if axis.size > 1 or axis.boundary == FILL:
            return strided
        padded = axis._replace(before=0, after=0, size=axis.size + axis.before + axis.after)
        return strided._replace(axis=padded, source_stride=0)

    axes = map(repeated, strided_axes(problem))
    return [strided for strided in axes if not (strided.axis.is_batch and strided.axis.size == 1)]


class Grid:
    """`strided_axes` ends with planes, rows and columns; `depth` is the axis inside a column."""

    def __init__(self, problem: Problem, fold_depth: bool = True) -> None:
        self.problem = problem
        free = merged(axes_of(problem)) if problem.may_merge else axes_of(problem)
        self.depth = UNIT
        if fold_depth and len(free) > 1:
            last = free[-1].axis
            if last.is_batch and not last.bank and last.size <= MAX_DEPTH:
                self.depth = free.pop()
        # Along these the weights or the fill value change, so a box holds one of their outputs.
        pinned = [d for d in free if d.is_pinned]
        free = [d for d in free if not d.is_pinned]
        free[:0] = [UNIT] * (3 - len(free))

        longest = max(range(len(free)), key=lambda i: free[i].axis.outputs)
        width = free[-1].axis.outputs * self.depth.axis.size
        if width < lanes_of(problem.compute) and free[longest].axis.outputs > 4 * width:
            free.append(free.pop(longest))  # strided copies cost less than empty lanes
        deepest = max(range(len(free) - 1), key=lambda i: free[i].axis.taps)
        if free[-2].axis.taps == 1 < free[deepest].axis.taps:
            free.insert(-1, free.pop(deepest))  # loads are shared between the taps of the rows
        self.strided_axes = pinned + free
        planes, rows, columns = (d.axis.outputs for d in free[-3:])
        self.shape = planes, rows, columns  # of the outputs
        self.outputs = problem.geometry.outputs

    @property
    def buffer_dtype(self) -> np.dtype:
        return self.problem.compute

    @property
    def sums_dtype(self) -> np.dtype:
        """That in which the loop stores its sums."""
        return self.problem.compute

    @property
    def is_plain(self) -> bool:
        """Whether the windows are whole rectangles, one sample apart."""
        *others, rows, columns = (strided.axis for strided in self.strided_axes)
        return not (
            any(axis.taps > 1 or axis.bank for axis in others)
            or any(axis.stride > 1 or axis.dilation > 1 for axis in (rows, columns))
        )

    def layouts(self, box: tuple[int, ...]) -> list[AxisLayout]:
        """How a box's samples lie once the reader has copied them, for each axis."""
        boxes = (1,) * (len(self.strided_axes) - 3) + box
        layouts: list[AxisLayout] = []
        pitch = self.depth.axis.size
        for layout in reversed(list(map(layout_of, self.strided_axes, boxes))):
            phase_pitch = (layout.box + layout.halo) * pitch
            if not layouts:
                phase_pitch = row_pitch(phase_pitch, self.buffer_dtype.itemsize)
            layouts.append(layout._replace(pitch=pitch, phase_pitch=phase_pitch))
            pitch = phase_pitch * layout.phases
        return layouts[::-1]

    def fewest_phases(self) -> int:
        """Those of one box that holds all outputs."""
        return math.prod(layout_of(d, d.axis.outputs).phases for d in self.strided_axes)

    def layouts_in_place(self, layouts: list[AxisLayout]) -> list[AxisLayout] | None:
        """The same for the input itself, if a loop can read its interior without a copy."""
        problem, itemsize = self.problem, self.buffer_dtype.itemsize
        strides = [layout.strided.source_stride for layout in layouts]
        if (
            problem.source == self.buffer_dtype
            and self.is_contiguous(strides[-1], self.depth.source_stride, itemsize)
            and all(w.phases == w.strided.axis.stride == 1 for w in layouts)
            and not any(stride % itemsize for stride in strides)
        ):
            return [w._replace(pitch=s // itemsize) for w, s in zip(layouts, strides, strict=True)]
        return None

    def is_contiguous(self, column_stride: int, depth_stride: int, itemsize: int) -> bool:
        depth = self.depth.axis.size
        return column_stride == depth * itemsize and (depth == 1 or depth_stride == itemsize)

    def choose_box(self, granule: tuple[int, int, int], seconds: float) -> tuple[int, int, int]:
        """Grow a box from `granule`, each time along the axis that saves most copying."""
        shape, depth = self.shape, self.depth.axis.size
        # Threads wait for the last task, and every task has a cost: this balances the two.
        least = tuning.BOX_SECONDS
        wanted = min(max(math.sqrt(seconds * least), 4 * least), LONGEST_TASK_SECONDS)
        most_outputs = self.outputs / depth * wanted / seconds
        outer = math.prod(d.axis.taps for d in self.strided_axes[:-3])
        sideways = abs(self.strided_axes[-2].source_stride) < abs(
            self.strided_axes[-1].source_stride
        )

        @functools.cache
        def span(axis: int, outputs: int) -> int:
            layout = layout_of(self.strided_axes[axis - 3], outputs)
            return layout.phases * (outputs + layout.halo)

        def copied(box: list[int], line: int = 0) -> int:
            sheets, rows, columns = outer * span(0, box[0]), span(1, box[1]), span(2, box[2])
            if sideways and shape[1] > 1:
                return sheets * (rows + line // 4) * (columns * depth + line // 4)
            return sheets * rows * (columns * depth + line)

        room = BUFFER_BYTES // self.problem.compute.itemsize
        room //= GAP_BUFFERS if self.problem.omits_nan else 1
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
