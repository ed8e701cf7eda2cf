"""Any layer on flat planes: the lanes of a vector are neighbouring cells, whatever the shape.

A task copies a patch of a block of input channels into planes, and tiles add its terms to the sums
of a chunk of output channels. The weights are read in place, and all phases of a transposed layer
share one copy of the samples. That suits few channels, thin or small images, and weights that serve
only a few pixels.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastconv.core.layer import Layer, LayerRunner
from fastconv.core.workers import available_cpus
from fastconv.cpu.layers.direct.flattened.layout import Design, best_design
from fastconv.cpu.layers.direct.flattened.register_tile import SWEEPS, Phase, Tables
from fastconv.cpu.layers.direct.flattened.transfer import Range, Transfer
from fastconv.cpu.layers.tasks import STRAGGLING, box_pitches
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, call, routine
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import lanes, lanes_of, splat, store

SHORTEST_TASK, LONGEST_TASK = 4e-6, 1e-3  # seconds


class _Side(NamedTuple):
    cells: int
    parts: int
    pitch: int
    source_step: int
    result_step: int


class _WeightStrides(NamedTuple):
    group: int
    output: int
    input: int


class _Task(NamedTuple):
    reading: Pointer[Transfer]
    writing: Pointer[Transfer]
    sides: Pointer[_Side]
    axes: int
    ranges: Pointer[Range]  # the channels, then each side
    sweep: int
    tables: Pointer[Tables]
    patches: int
    shares: int
    chunks: int
    groups: int
    inputs: int
    outputs: int
    chunk_groups: int
    block: int
    chunk_outputs: int
    weight: _WeightStrides
    result_channel: int
    is_staged: int
    first_sample: int  # in the input, if there is no buffer
    sample_pitch: int
    stage_pitch: int
    buffer_size: int
    buffer: Pointer[Real]
    stage: Pointer[Real]
    source: Pointer[Real]
    result: Pointer[Real]
    weights: Pointer[Real]
    bias: Pointer[Real]


@routine
def _filter_patch(task: Pointer[_Task], index: int) -> int:
    t = task[0]
    share, length, corner, source = index // t.patches, 1, 0, t.source + t.first_sample
    patch, reading, writing = index - share * t.patches, t.reading[0], t.writing[0]
    for a in range(t.axes - 1, -1, -1):
        side = t.sides[a]
        part, patch = patch % side.parts, patch // side.parts
        first = side.cells * part // side.parts
        t.ranges[1 + a] = Range(first, side.cells * (part + 1) // side.parts - first)
        length += (t.ranges[1 + a].cells - 1) * side.pitch
        source, corner = source + first * side.source_step, corner + first * side.result_step
    for i in range(0, t.buffer_size, lanes(t.buffer)):  # the padding, for every block
        store(t.buffer + i, splat(t.buffer, 0))
    pieces, held, unwritten = -(-t.outputs // t.chunk_outputs), -1, 1 + t.axes
    for chunk in range(t.chunks * share // t.shares, t.chunks * (share + 1) // t.shares):
        group, k = chunk // pieces * t.chunk_groups, chunk % pieces * t.chunk_outputs
        groups = clamp(t.groups - group, 1, t.chunk_groups)
        outputs = clamp(t.outputs - k, 1, t.chunk_outputs)
        for c in range(0, t.inputs, t.block):
            inputs, first = clamp(t.inputs - c, 1, t.block), group * t.inputs + c
            samples = t.buffer if t.buffer_size else source + first * t.sample_pitch
            if t.buffer_size and first != held:
                t.ranges[0] = Range(first, groups * inputs)
                call(reading.list_runs, t.reading, t.ranges, 1 + t.axes if held < 0 else 1)
                call(reading.copy, t.reading, 0, t.source, t.buffer, 0, 0)
                held = first
            for g in range(groups):
                channel, stage = (group + g) * t.outputs + k, t.stage + g * outputs * t.stage_pitch
                offset = (group + g) * t.weight.group + k * t.weight.output + c * t.weight.input
                call(
                    t.sweep,
                    t.tables,
                    samples + g * inputs * t.sample_pitch,
                    length,
                    t.weights + offset,
                    outputs,
                    t.bias + channel,
                    stage,
                    stage if t.is_staged else t.result + (corner + channel * t.result_channel),
                    0 if c else 1,
                    0 if c + inputs < t.inputs else 1,
                )
        if t.is_staged:
            t.ranges[0] = Range(group * t.outputs + k, groups * outputs)
            call(writing.list_runs, t.writing, t.ranges, unwritten)
            call(writing.copy, t.writing, 0, t.stage, t.result, 0, 0)
            unwritten = 1
    return 0


def seconds(layer: Layer) -> float:
    design = best_design(layer)
    return design.seconds if design else math.inf


def _tables(design: Design, channel_pitch: int, stream_pitches: list[int]) -> Tables:
    layer, terms, phases, first = design.layer, [], [], 0
    axes = [
        [[(stream * apart + shift * pitch, w) for stream, shift, w in taps] for taps in strand.taps]
        for strand, apart, pitch in zip(design.strands, stream_pitches, design.pitches, strict=True)
    ]
    windows = [
        np.array(list(itertools.product(*phase)), np.int64).reshape(-1, len(axes), 2).sum(axis=1)
        for phase in itertools.product(*axes)
    ]
    for inputs in design.block, layer.inputs - (design.blocks - 1) * design.block:
        channels = np.arange(inputs)[:, None, None] * [channel_pitch, layer.weight_strides[2]]
        for number, window in enumerate(windows):
            offsets = (channels + window).reshape(-1, 2)
            # In the order of the weights, so that each of their cache lines is used up at once.
            terms.append(offsets[np.argsort(offsets[:, 1], kind="stable")])
            phases.append(Phase(first, len(offsets), number * design.stage_plane))
            first += len(offsets)
    rows = np.arange(design.outputs)
    return Tables(
        rows * layer.weight_strides[1],
        rows,
        rows * design.stage_pitch,
        rows * (design.stage_pitch if design.is_staged else layer.result_strides[1]),
        np.concatenate(terms),
        np.array(phases, np.int64),
        len(windows),
        np.ones(design.tile.vectors * lanes_of(layer.dtype), layer.dtype),
    )


def _divided(alone: Design) -> tuple[Design, int]:
    """The design for this machine's threads, and into how many shares to cut its chunks."""
    cpus, choices = available_cpus(), []
    for tasks in {min(n * cpus, 1 + int(alone.seconds / SHORTEST_TASK)) for n in (1, 2, 4)}:
        design = Design(alone.layer, alone.strands, tasks) if tasks > 1 else alone
        shares = -(-max(tasks, int(alone.seconds / LONGEST_TASK)) // design.patches)
        shares = min(design.chunks, shares)
        count = design.patches * shares
        choices.append(((-(-count // cpus) + STRAGGLING) * design.seconds / count, design, shares))
    return min(choices, key=lambda choice: choice[0])[1:]


def prepare(layer: Layer) -> LayerRunner:
    alone, dtype = best_design(layer), layer.dtype
    assert alone is not None
    design, shares = _divided(alone)
    channel_pitch = design.sample_pitch if design.is_copied else layer.source_strides[1]
    strands = design.strands
    sample_pitches = box_pitches([len(s.samples.starts) for s in strands], design.plane)
    stage_pitches = box_pitches([len(s.taps) for s in strands], design.stage_plane)
    sides = zip(strands, design.parts, design.pitches, strict=True)
    task = _Task(
        design.reading.transfer(sample_pitches),
        design.writing.transfer(stage_pitches),
        np.array(
            [
                _Side(s.cells, n, pitch, s.samples.step * s.samples.stride, s.outputs.stride)
                for s, n, pitch in sides
            ],
            np.int64,
        ),
        len(strands),
        Scratch(8 * len(Range._fields) * (1 + len(strands))),
        SWEEPS[design.tile].compile(Real=dtype),
        _tables(design, channel_pitch, sample_pitches[1:]),
        design.patches,
        shares,
        design.chunks,
        layer.groups,
        layer.inputs,
        layer.outputs,
        design.groups,
        design.block,
        design.outputs,
        _WeightStrides(*layer.weight_strides[:3]),
        layer.result_strides[1],
        design.is_staged,
        sum(s.samples.starts[0] * s.samples.stride for s in strands),
        channel_pitch,
        design.stage_pitch,
        design.buffer_size,
        Scratch(design.buffer_size * dtype.itemsize),
        Scratch(design.stage_size * dtype.itemsize),
        *map(Operand, range(4)),
    )
    address = _filter_patch.compile(Real=dtype)
    return LayerRunner(Job(address, task, design.patches * shares, alone.seconds))
