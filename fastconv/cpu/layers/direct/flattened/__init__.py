"""Any layer on flattened planes: a vector holds neighbouring outputs, whatever the image's shape.

A task copies its boxes of a block of input channels into planes, and register tiles add the
block's terms to the sums of a range of output channels. The weights are read in place, and all
phases of a transposed layer share the copies of the samples. That suits few channels, thin or small
images, and weights that serve only a few pixels.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer, LayerRunner
from fastconv.core.workers import available_cpus
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Run
from fastconv.cpu.layers.boxes import (
    CHANNELS,
    DEPTH,
    IMAGES,
    ROWS,
    BufferPlan,
    LayerBoxes,
    ShiftedCopy,
    WindowEntry,
    clear_buffer,
    copy_boxes,
    corner_of,
    describe_boxes,
    layer_job,
    list_boxes,
    own_share,
)
from fastconv.cpu.layers.direct.flattened.layout import FlattenedDesign, best_design
from fastconv.cpu.layers.direct.flattened.register_tile import (
    SWEEPS,
    PhaseTerms,
    SweepTables,
    add_block,
)
from fastconv.cpu.layers.tasks import division_into
from fastconv.cpu.runtime import (
    Address,
    Operand,
    Pointer,
    Real,
    Routine,
    Scratch,
    advance,
    call,
    itemsize,
    routine,
)
from fastconv.cpu.runtime.indices import clamp, pulled_in
from fastconv.cpu.simd import lanes, lanes_of, load_rows, store, zero_strip
from fastconv.cpu.simd.shuffles import interleaved


class _FlattenedLayer(NamedTuple):
    boxes: Pointer[LayerBoxes]
    sweep: Address[add_block]
    tables: Pointer[SweepTables]
    ranges: int
    groups: int
    inputs: int
    outputs: int
    range_groups: int
    range_outputs: int
    block: int
    group_stride: int  # of the weights
    output_stride: int
    input_stride: int
    source: Pointer[Real]
    result: Pointer[Real]
    weights: Pointer[Real]
    bias: Pointer[Real]


@routine
def _filter_boxes(task: Pointer[_FlattenedLayer], index: int) -> int:
    t = task[0]
    b, count = t.boxes[0], list_boxes(t.boxes, index)
    reading, writing, (first_range, stop) = (
        b.reading[0],
        b.writing[0],
        own_share(b, index, t.ranges),
    )
    box, axes = writing.boxes[0], reading.axes
    length = 1 + (count - 1) * axes[IMAGES].pitch + (box.depth.length - 1) * axes[DEPTH].pitch
    length += (box.rows.length - 1) * axes[ROWS].pitch + box.columns.length - 1
    sample_pitch, target_pitch = axes[CHANNELS].pitch, writing.axes[CHANNELS].pitch
    for k in range(t.range_outputs):
        t.tables[0].target[k] = k * target_pitch
    if reading.pixel_pitch:
        clear_buffer(b, count)
    pieces, held = -(-t.outputs // t.range_outputs), -1
    for number in range(first_range, stop):
        group, k = number // pieces * t.range_groups, number % pieces * t.range_outputs
        groups = clamp(t.groups - group, 1, t.range_groups)
        outputs = clamp(t.outputs - k, 1, t.range_outputs)
        result = t.result + (group * t.outputs + k) * writing.axes[CHANNELS].stride
        target = writing.buffer if writing.pixel_pitch else result + corner_of(writing, 0)
        for c in range(0, t.inputs, t.block):
            inputs, first = clamp(t.inputs - c, 1, t.block), group * t.inputs + c
            source = t.source + first * axes[CHANNELS].stride
            samples = reading.buffer if reading.pixel_pitch else source + corner_of(reading, 0)
            if reading.pixel_pitch and first != held:
                copy_boxes(b.reading, source, samples, groups * inputs, 1)
                held = first
            for g in range(groups):
                offset = (group + g) * t.group_stride + k * t.output_stride + c * t.input_stride
                call(
                    t.sweep,
                    t.tables,
                    samples + g * inputs * sample_pitch,
                    length,
                    t.weights + offset,
                    outputs,
                    t.bias + ((group + g) * t.outputs + k),
                    writing.buffer + g * outputs * writing.channel_pitch,
                    target + g * outputs * target_pitch,
                    c == 0,
                    c + inputs == t.inputs,
                )
        if writing.pixel_pitch:
            copy_boxes(b.writing, result, writing.buffer, groups * outputs, 1)
    return 0


@functools.cache
def _interleaving(phases: int) -> Routine:
    @routine
    def interleave(source: Pointer[Real], target: Pointer[Real], runs: Pointer[Run]) -> int:
        """Writes whole rows. The step of the columns is from one phase to the next."""
        rows, columns, channels, width = runs[0], runs[1], runs[2], lanes(source)
        cells = columns.length // phases if columns.length >= phases * width else 0
        apart, like = columns.step // itemsize(source), zero_strip(source, phases)
        for channel in range(channels.length):
            for row in range(rows.length):
                first, left = advance(source, channel * channels.step + row * rows.step), 0
                line = target + (channel * channels.pitch + row * rows.pitch)
                while left < cells:
                    cell, left = pulled_in(left, width, cells), left + width
                    store(line + phases * cell, interleaved(load_rows(first + cell, apart, like)))
                j = phases * cells
                while j < columns.length:
                    line[j], j = first[j % phases * apart + j // phases], j + 1
        return 0

    return interleave


def cost(layer: Layer) -> float:
    design = best_design(layer)
    return design.seconds if design else math.inf


def _copies(starts: list, pitch: int) -> list[ShiftedCopy]:
    return [
        ShiftedCopy(z, y, x, n * pitch) for n, (z, y, x) in enumerate(itertools.product(*starts))
    ]


def _terms(design: FlattenedDesign) -> tuple[np.ndarray, list[PhaseTerms]]:
    """The `WindowEntry` of each term of each phase: in a whole block, and then in the last one."""
    layer, (_, rows, columns), terms = design.layer, design.axes, []
    down, across = len(rows.copies), len(columns.copies)
    windows = [
        [
            WindowEntry(
                z.shift,
                y.shift,
                x.shift,
                offset=((z.copy * down + y.copy) * across + x.copy) * design.plane,
                tag=z.weight + y.weight + x.weight,
            )
            for z, y, x in itertools.product(*phase)
        ]
        for phase in itertools.product(*(axis.taps for axis in design.axes))
    ]
    next_channel, phases, first = WindowEntry(channel=1, tag=layer.weight_strides[2]), [], 0
    for inputs in dict.fromkeys([design.block, layer.inputs - (design.blocks - 1) * design.block]):
        channels = np.arange(inputs)[:, None, None] * next_channel
        for number, window in enumerate(windows):
            entries = channels + np.array(window, np.int64).reshape(-1, len(next_channel))
            entries = entries.reshape(-1, len(next_channel))
            # In the order of the weights, so that each of their cache lines is used up at once.
            terms.append(entries[np.argsort(WindowEntry(*entries.T).tag, kind="stable")])
            phases.append(PhaseTerms(first, len(entries), number * design.stage_plane))
            first += len(entries)
    return np.concatenate(terms), phases[: len(windows)] + phases[-len(windows) :]


def _divided(alone: FlattenedDesign) -> tuple[FlattenedDesign, int]:
    """The design for this machine's threads, and into how many shares to cut its ranges."""
    cpus, choices = available_cpus(), []
    most = 1 + int(alone.seconds / tuning.FLATTENED_SHORTEST_TASK_SECONDS)
    fewest = int(alone.seconds / tuning.FLATTENED_LONGEST_TASK_SECONDS)
    for tasks in {min(n * cpus, most) for n in (1, 2, 4)}:
        design = FlattenedDesign(alone.layer, alone.axes, tasks) if tasks > alone.sets else alone
        shares = min(design.ranges, -(-max(tasks, fewest) // design.sets))
        count = design.sets * shares
        rounds = -(-count // cpus) + tuning.LAYER_STRAGGLING_SHARE
        choices.append((rounds * design.seconds / count, design, shares))
    return min(choices, key=lambda choice: choice[0])[1:]


def prepare(layer: Layer) -> LayerRunner:
    alone, dtype = best_design(layer), layer.dtype
    assert alone is not None
    design, shares = _divided(alone)
    division = division_into(design.tiled, design.parts[1:], design.sets, design.cells[0])
    copies = _copies([axis.copies for axis in design.axes], design.plane)
    samples = BufferPlan(int(design.is_copied), design.buffer_size, design.sample_pitch, copies)
    copies = _copies([range(axis.spacing) for axis in design.tiled], design.stage_plane)
    stage = BufferPlan(int(design.is_staged), design.stage_size, design.stage_pitch, copies)
    if design.interleaves:
        count = design.tiled[-1].spacing
        stage = stage._replace(
            copies=copies[::count], phase_pitch=design.stage_plane, copy=_interleaving(count)
        )
    (window, phases), rows = _terms(design), np.arange(design.outputs)
    boxes = describe_boxes(layer, division, shares, samples, stage, window, flattened=True)
    tables = SweepTables(
        weights=rows * layer.weight_strides[1],
        biases=rows,
        stage=rows * design.stage_pitch,
        target=Scratch(int, design.outputs),
        terms=boxes.offsets,
        phases=np.array(phases, np.int64),
        phase_count=design.phases,
        ones=np.ones(design.tile.vectors * lanes_of(dtype), dtype),
    )
    record = _FlattenedLayer(
        boxes=boxes,
        sweep=SWEEPS[design.tile].compile(Real=dtype),
        tables=tables,
        ranges=design.ranges,
        groups=layer.groups,
        inputs=layer.inputs,
        outputs=layer.outputs,
        range_groups=design.groups,
        range_outputs=design.outputs,
        block=design.block,
        group_stride=layer.weight_strides[0],
        output_stride=layer.weight_strides[1],
        input_stride=layer.weight_strides[2],
        source=Operand(0),
        result=Operand(1),
        weights=Operand(2),
        bias=Operand(3),
    )
    return LayerRunner(layer_job(layer, _filter_boxes, record, design.sets * shares, alone.seconds))
