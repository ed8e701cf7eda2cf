"""Winograd's products for many weights and few tiles, with no packing beforehand.

A task transforms one block of a panel at a time, and adds its products to M at once. So U, which is
up to four times the size of the weights, never leaves the cache.
"""

from typing import NamedTuple

import numpy as np

from fastconv.cpu.layers import im2col
from fastconv.cpu.layers.channels import Panel, channel_ranges, count_columns, cut_panels
from fastconv.cpu.layers.winograd.choose import BLOCK_INPUTS, WinogradDesign
from fastconv.cpu.layers.winograd.packing import (
    WinogradPacking,
    block_pitch,
    describe_packing,
    pack_block,
)
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, routine


class BlockwiseProducts(NamedTuple):
    packing: Pointer[WinogradPacking]  # into room for one block
    plain_packing: Pointer[im2col.PanelPacking]  # into room for one range
    first_panels: Pointer[int]  # of each range, and then their number
    columns: int  # of a group
    opening: Pointer[dense.Product]
    adding: Pointer[dense.Product]


@routine
def multiply_blocks(
    settings: Pointer[BlockwiseProducts],
    number: int,
    tiles: int,
    samples: Pointer[Real],
    sample_pitch: int,
    sums: Pointer[Real],
    sum_pitch: int,
) -> int:
    """M = V·U for every point of one range, and its biases. The pitches are between points."""
    t = settings[0]
    u = t.packing[0]
    for index in range(t.first_panels[number], t.first_panels[number + 1]):
        p = u.panels[index]
        column = p.first_column - p.range_column
        group = column // t.columns
        for first in range(0, u.inputs, BLOCK_INPUTS):
            product = t.adding if first else t.opening
            count = pack_block(t.packing, index, first, u.packed, u.tap_pitch)
            product[0].runs[0] = dense.DenseRun(group * u.inputs + first, count)
            for point in range(u.to_points.rows * u.to_points.columns):
                left, right = samples + point * sample_pitch, u.packed + point * u.tap_pitch
                target = sums + (point * sum_pitch + column)
                dense.multiply(product, left, right, target, tiles, p.width)
    return 0


@routine
def pack_for_repair(settings: Pointer[BlockwiseProducts], number: int) -> int:
    t = settings[0]
    for index in range(t.first_panels[number], t.first_panels[number + 1]):
        im2col.pack_panel(t.plain_packing, index)
    return 0


def describe_blockwise(design: WinogradDesign, product: dense.Product) -> BlockwiseProducts:
    """`product` is for all the blocks. The job's last operands are the weights and the bias."""
    layer, dtype, ranges = design.layer, design.layer.dtype, channel_ranges(design.layer)
    panels, columns, operands = cut_panels(layer), count_columns(layer), (Operand(2), Operand(3))
    block, fields = Scratch(dtype, design.points * block_pitch(layer)), Panel(*panels.T)
    first_panels = np.searchsorted(fields.first_column, [*(r.first_column for r in ranges), columns])
    in_ranges = fields._replace(first_column=fields.first_column - fields.range_column)
    plain = Scratch(dtype, int(np.max(fields.range_width)) * (layer.terms + 1))
    opening = product._replace(runs=Scratch(dense.DenseRun, 1), block_count=1)
    return BlockwiseProducts(
        packing=describe_packing(layer, design.pair, *operands, block, Scratch(dtype, columns)),
        plain_packing=im2col.describe_packing(layer, np.column_stack(in_ranges), *operands, plain),
        first_panels=first_panels,
        columns=columns // layer.groups,
        opening=opening,
        adding=opening._replace(adds=True),
    )
