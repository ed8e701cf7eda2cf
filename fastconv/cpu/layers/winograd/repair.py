"""Computes some outputs of a bundle again, as plain sums over their own windows, as im2col does."""

from typing import NamedTuple

from fastconv.cpu.layers import costs
from fastconv.cpu.layers.chunks import Chunk
from fastconv.cpu.layers.patches import Access, make_access, tap_offsets
from fastconv.cpu.layers.tasks import Division
from fastconv.cpu.layers.winograd.choose import Design
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import UNUSED, Operand, Pointer, Real, Scratch, call, routine
from fastconv.cpu.runtime.indices import clamp


class Repair(NamedTuple):
    run: int
    access: Access  # of its own, since a window needs all its channels in the buffer at once
    multiply: int
    product: Pointer[dense.Product]
    joined: int
    inputs: int  # of one group, before any are joined
    outputs: int
    column_size: int
    marks: Pointer[int]  # [group][tile]: a bit for each output
    spoiled: Pointer[int]  # [tile]: whether all its outputs need repair
    weights: Pointer[Real]


@routine
def _repair(
    settings: Pointer[Repair],
    bundle: int,
    chunks: Pointer[Chunk],
    source: Pointer[Real],
    target: Pointer[Real],
    held: int,
) -> int:
    """The marked outputs of one chunk. With `held`, the last repair has read the same samples."""
    r, chunk = settings[0], chunks[0]
    a, p, product = r.access, r.access.patches[0], r.product[0]
    tiles, groups = call(a.list_units, a.patches, bundle), chunk.groups * r.joined
    if not held:
        call(a.read, a.patches, bundle, source, groups * r.inputs, a.source_channel, a.buffer, 0)
    down, across = p.rows.stride * p.rows.sample_pitch, p.columns.stride * p.columns.sample_pitch
    columns = r.outputs if r.joined > 1 else chunk.columns
    for group in range(groups):
        rows = 0
        for tile in range(tiles):
            marks = -1 if r.spoiled[tile] else r.marks[group * tiles + tile]
            for i in range(clamp(p.units[tile].height, 1, p.rows.unit) if marks else 0):
                line = p.targets[tile] + i * p.rows.output_pitch
                for j in range(clamp(p.units[tile].width, 1, p.columns.unit)):
                    product.source_rows[rows] = p.sources[tile] + i * down + j * across
                    product.target_rows[rows] = line + j * p.columns.output_pitch
                    rows += marks >> (i * p.columns.unit + j) & 1
        if rows:
            column = chunk.first_column * r.joined + group * chunk.columns
            samples, weights = a.buffer + group * r.inputs, r.weights + column * r.column_size
            call(r.multiply, r.product, samples, weights, target + group * columns, rows, columns)
    return 0


def describe_repair(
    design: Design, division: Division, channels: int, stage_pitch: int, marks: Pointer[int]
) -> Repair:
    layer, dtype = design.original, design.layer.dtype
    access, patches = make_access(layer, division, costs.pixel_pitch(channels, dtype), stage_pitch)
    rows = division.units * design.pair[0].outputs * design.pair[1].outputs
    starts, tables = tap_offsets(patches, division).ravel(), (Scratch(8 * rows), Scratch(8 * rows))
    return Repair(
        _repair.compile(Real=dtype),
        access._replace(stage=UNUSED),
        dense.multiply.compile(Real=dtype),
        dense.describe(dtype, starts, layer.inputs, *tables, rows, biased=True),
        design.joined,
        layer.inputs,
        layer.outputs,
        layer.terms + 1,
        marks,
        Scratch(8 * division.units),
        Operand(4),
    )
