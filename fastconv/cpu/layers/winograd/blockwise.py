"""Winograd's products for many weights and few tiles, with no packing beforehand.

A task transforms one block of a panel at a time, and adds its products to M at once. So U, which is
up to four times the size of the weights, never leaves the cache.
"""

from typing import NamedTuple

from fastconv.cpu.layers.channels import count_columns
from fastconv.cpu.layers.packing import RangePacking, describe_range_packing
from fastconv.cpu.layers.winograd.choose import BLOCK_INPUTS, WinogradDesign
from fastconv.cpu.layers.winograd.packing import (
    WinogradPacking,
    block_pitch,
    describe_packing,
    pack_block,
    prefetch_block,
)
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, routine


class BlockwiseProducts(NamedTuple):
    packing: Pointer[WinogradPacking]  # into room for one block
    plain: Pointer[RangePacking]  # for repairs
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
    u, first_panels = t.packing[0], t.plain[0].first_panels
    points = u.to_points.rows * u.to_points.columns
    share = u.line_count // (2 * points) + 1
    for index in range(first_panels[number], first_panels[number + 1]):
        p = u.panels[index]
        column = p.first_column - p.range_column
        group = column // t.columns
        for first in range(0, u.inputs, BLOCK_INPUTS):
            product = t.adding if first else t.opening
            count = pack_block(t.packing, index, first, u.packed, u.tap_pitch)
            product[0].runs[0] = dense.DenseRun(group * u.inputs + first, count)
            line = u.line_count // 2
            for point in range(points):
                line = prefetch_block(u, p, first + count, line, share)
                left, right = samples + point * sample_pitch, u.packed + point * u.tap_pitch
                target = sums + (point * sum_pitch + column)
                dense.multiply(product, left, right, target, tiles, p.width)
    return 0


def describe_blockwise(design: WinogradDesign, product: dense.Product) -> BlockwiseProducts:
    """`product` is for all the blocks. The job's last operands are the weights and the bias."""
    layer, dtype, columns = design.layer, design.layer.dtype, count_columns(design.layer)
    block, plain = Scratch(dtype, design.points * block_pitch(layer)), describe_range_packing(layer)
    arrays = Operand(2), Operand(3), block, Scratch(dtype, columns)
    opening = product._replace(runs=Scratch(dense.DenseRun, 1), block_count=1)
    return BlockwiseProducts(
        packing=describe_packing(layer, design.pair, *arrays),
        plain=plain,
        columns=columns // layer.groups,
        opening=opening,
        adding=opening._replace(adds=True),
    )
