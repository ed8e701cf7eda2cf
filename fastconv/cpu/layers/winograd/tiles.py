"""Winograd's task, which takes a bundle of tiles from samples to outputs.

It transforms the samples to V[point][tile][channel]. Then, for one chunk of output channels at a
time, `gemm` gives M[point] = V[point]·U[point], and M is transformed to outputs while it is still
in the cache. Taps along a third axis count as further channels.
"""

import math
from typing import NamedTuple

import numpy as np

from fastconv.cpu.layers import costs
from fastconv.cpu.layers.chunks import (
    Chunk,
    cut_chunks,
    is_staged,
)
from fastconv.cpu.layers.patches import Access, make_access
from fastconv.cpu.layers.tasks import Division, count_units, divide
from fastconv.cpu.layers.winograd.choose import Design
from fastconv.cpu.layers.winograd.doubts import Doubts, describe_doubts, partial_sums
from fastconv.cpu.layers.winograd.repair import Repair, describe_repair
from fastconv.cpu.layers.winograd.transforms import (
    OUTPUTS,
    SAMPLES,
    SLAB_BYTES,
    Passes,
    describe_passes,
    transform_tile,
)
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, call, routine
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job


class _Task(NamedTuple):
    access: Access
    transform_tile: int
    to_points: Pointer[Passes]
    to_outputs: Pointer[Passes]
    point_rows: int
    point_columns: int
    multiply: int
    product: Pointer[dense.Product]
    doubts: Pointer[Doubts]
    repair: Pointer[Repair]
    chunks: Pointer[Chunk]
    chunk_count: int
    shares: int
    inputs: int
    layers: int  # taps along the depth
    layer_pitch: int
    samples: Pointer[Real]  # V
    sample_tile: int
    sample_point: int
    sums: Pointer[Real]  # M
    sum_tile: int
    sum_point: int
    source: Pointer[Real]
    result: Pointer[Real]
    packed: Pointer[Real]  # U
    bias: Pointer[Real]


@routine
def _filter_bundle(task: Pointer[_Task], index: int) -> int:
    t = task[0]
    a, p, d, r = t.access, t.access.patches[0], t.doubts[0], t.repair[0]
    share, slab = index // p.bundles, t.to_points[0].slab
    bundle, reads, doubted = index - share * p.bundles, 0, 0
    held, held_for_repair = -1, -1
    tiles = call(a.list_units, a.patches, bundle)
    points, terms = t.point_rows * t.point_columns, t.layers * t.inputs
    for number in range(t.chunk_count * share // t.shares, t.chunk_count * (share + 1) // t.shares):
        chunk = t.chunks[number]
        inputs, width = chunk.groups * t.inputs, chunk.groups * chunk.columns
        for first in range(0, 0 if chunk.first_input == held else inputs, slab):
            channels = slab if first + slab < inputs else inputs - first
            source = t.source + (chunk.first_input + first) * a.source_channel
            call(a.read, a.patches, bundle, source, channels, a.source_channel, a.buffer, reads)
            call(d.weigh, t.doubts, a.buffer, p.sources[tiles - 1], first, channels)
            reads += 1
            for layer in range(t.layers):
                for tile in range(tiles):
                    call(
                        t.transform_tile,
                        t.to_points,
                        channels,
                        a.buffer + (p.sources[tile] + layer * p.depth.sample_pitch),
                        p.rows.sample_pitch,
                        p.columns.sample_pitch,
                        t.samples + (tile * t.sample_tile + layer * t.layer_pitch + first),
                        t.point_columns * t.sample_point,
                        t.sample_point,
                        t.point_rows,
                        0,
                        t.bias,
                    )
        if chunk.first_input != held:
            doubted = call(d.find, t.doubts, a.patches, tiles, chunk.groups * r.joined)
        held = chunk.first_input

        weights = t.packed + chunk.first_column * points * terms
        for point in range(points):
            for group in range(chunk.groups):
                samples = t.samples + (point * t.sample_point + group * t.inputs)
                sums = t.sums + (point * t.sum_point + group * chunk.columns)
                call(t.multiply, t.product, samples, weights, sums, tiles, chunk.columns)
                weights += chunk.columns * terms

        result = t.result + chunk.first_output * a.result_channel
        target = a.stage if p.stage_slot else result
        spoiled = 0
        for tile in range(tiles):
            r.spoiled[tile] = call(
                t.transform_tile,
                t.to_outputs,
                width,
                t.sums + tile * t.sum_tile,
                t.point_columns * t.sum_point,
                t.sum_point,
                target + p.targets[tile],
                p.rows.output_pitch,
                p.columns.output_pitch,
                clamp(p.units[tile].height, 1, p.rows.unit),
                p.units[tile].width,
                t.bias + chunk.first_column,
            )
            spoiled |= r.spoiled[tile]
        if doubted or spoiled:
            source, again = t.source + held * a.source_channel, 1 if held == held_for_repair else 0
            call(r.run, t.repair, bundle, t.chunks + number, source, target, again)
            held_for_repair = held
        if p.stage_slot:
            call(a.write, a.patches, bundle, a.stage, result, chunk.outputs, a.result_channel)
    return 0


def tiles_job(design: Design) -> Job:
    layer, pair, dtype = design.layer, design.pair, design.layer.dtype
    chunks = cut_chunks(layer)
    channels = max(chunk.groups for chunk in chunks) * layer.inputs
    layer_pitch = dense.padded_columns(channels, dtype)
    sample_tile = costs.pixel_pitch(design.layers * layer_pitch, dtype)
    sum_tile = max(chunk.groups * chunk.columns for chunk in chunks)
    tile_bytes = design.points * (sample_tile + sum_tile) * dtype.itemsize
    slabs = layer.groups * layer.inputs / channels

    def fits(division: Division) -> bool:
        few = division.units <= costs.FEWEST_ROWS
        return division.units * tile_bytes <= (costs.WORKSPACE_BYTES if few else costs.TILES_BYTES)

    def total_seconds(division: Division, shares: int) -> float:
        spilled = max(0, math.log2(division.units * tile_bytes / costs.TILES_BYTES))
        transforms = count_units(layer, design.cut) * tile_bytes * spilled * costs.SPILL_SECONDS
        reads = division.bundles * division.samples * channels * slabs * dtype.itemsize
        inputs = design.input_seconds + reads * costs.READ_SECONDS
        products = design.other_seconds * (1 + 0.3 / division.units)  # for the last, short tile
        passes = division.bundles * design.pass_seconds
        return inputs * max(1, shares / slabs) + transforms + products + passes

    division, shares = divide(layer, design.cut, fits, total_seconds, len(chunks))
    pitch = min(layer_pitch, SLAB_BYTES // dtype.itemsize)
    stage_pitch = sum_tile if is_staged(layer) else 0
    access, patches = make_access(layer, division, pitch, stage_pitch)
    rows, starts = np.arange(division.units), np.arange(design.layers) * layer_pitch
    tables = rows * sample_tile, rows * sum_tile
    sample_point, sum_point = (
        row_pitch(len(rows) * n, dtype.itemsize) for n in (sample_tile, sum_tile)
    )
    product = dense.describe(
        dtype, starts, layer.inputs, *tables, len(rows), sums=partial_sums(design)
    )
    doubts = describe_doubts(design, division, product, pitch, channels // design.original.inputs)
    task = _Task(
        access._replace(buffer=Scratch((doubts.pixels + 1) * pitch * dtype.itemsize)),
        transform_tile.compile(Real=dtype),
        describe_passes(pair, SAMPLES, dtype),
        describe_passes(pair, OUTPUTS, dtype),
        pair[0].points,
        pair[1].points,
        dense.multiply.compile(Real=dtype),
        product,
        doubts,
        describe_repair(design, division, channels, stage_pitch, doubts.marks),
        np.array(chunks, np.int64),
        len(chunks),
        shares,
        layer.inputs,
        design.layers,
        layer_pitch,
        Scratch(design.points * sample_point * dtype.itemsize),
        sample_tile,
        sample_point,
        Scratch(design.points * sum_point * dtype.itemsize),
        sum_tile,
        sum_point,
        *map(Operand, range(4)),
    )
    tasks = patches.bundles * shares
    return Job(_filter_bundle.compile(Real=dtype), task, tasks, design.run_seconds)
