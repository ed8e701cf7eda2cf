"""Finds the outputs of a tile that the samples outside their windows may have harmed.

Those samples cancel in an output, but their rounding errors do not. With a pixel's *mass* m = Σ|x|
over the channels of a group, an output's error is about eps·max|w|·√Σ(growth·m)² over the tile.
It is in doubt unless that is within the bound, which is 1000·eps·max|w|·Σm over its window.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastconv.cpu.layers.patches import Patches
from fastconv.cpu.layers.tasks import Division, box_pitches
from fastconv.cpu.layers.winograd.algorithms import Algorithm
from fastconv.cpu.layers.winograd.choose import Design
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Pointer, Real, Scratch, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.numba_internals import alloca_once_value, for_range_slice
from fastconv.cpu.runtime.pointer import WORD, Intrinsic, PointerType
from fastconv.cpu.simd import (
    VectorType,
    emit_llvm,
    emit_shuffle,
    lanes,
    lanes_of,
    load,
    muladd,
    splat,
    store,
    total,
)
from fastconv.cpu.simd.masked import emit_item, emit_lanes

ALLOWED_EPS = 750  # of the 1000, since the root of squares is an estimate
TRANSFORM_EPS = 2  # the rounding of all three transforms
SMALL_GROWTH = 16  # as of F(2, 3) along both axes


class Doubts(NamedTuple):
    weigh: int
    find: int
    inputs: int  # of one group, before any are joined
    pitch: int  # of a pixel in the buffer
    pixels: int  # from one group's masses to the next
    places: Pointer[int]  # of a tile's pixels, from its first
    place_count: int
    outputs: int  # of a tile
    factors: Pointer[Real]  # [vector of outputs][place][allowance, growth²][lane]
    least: float  # a smaller square may have lost its digits
    masses: Pointer[Real]
    marks: Pointer[int]  # [group][tile]: a bit for each output in doubt


@intrinsic
def _masses(_: Any, samples: PointerType, pitch: Any, channels: Any) -> Intrinsic:
    """Σ|x| over the channels of as many pixels as a vector has lanes."""
    vector = VectorType(samples.element)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        kind = context.get_value_type(vector)
        sums = [alloca_once_value(builder, kind(None)) for _ in range(kind.count)]
        with for_range_slice(builder, WORD(0), args[2], WORD(kind.count)) as (channel, _):
            inside = emit_lanes(builder, kind, WORD(0), builder.sub(args[2], channel))
            for pixel, slot in enumerate(sums):
                at = builder.add(builder.mul(args[1], WORD(pixel)), channel)
                sizes = emit_llvm(builder, "fabs", emit_item(builder, args[0], at, kind))
                sizes = builder.select(inside, sizes, kind(None))
                builder.store(builder.fadd(builder.load(slot), sizes), slot)
        rows = [builder.load(slot) for slot in sums]
        halves = [list(range(first, 2 * kind.count, 2)) for first in (0, 1)]
        while len(rows) > 1:  # add neighbouring lanes, which makes one vector of two
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*(emit_shuffle(builder, *p, h) for h in halves)) for p in pairs]
        return rows[0]

    return vector(samples, types.int64, types.int64), emit


@intrinsic
def _beyond(_: Any, errors: VectorType, limits: VectorType) -> Intrinsic:
    """A bit for each lane whose error is not below a finite limit."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        kind = args[0].type
        overflowed = builder.fcmp_ordered("==", args[1], kind([np.inf] * kind.count))
        bits = builder.or_(builder.fcmp_unordered(">=", *args), overflowed)
        return builder.zext(builder.bitcast(bits, ir.IntType(kind.count)), WORD)

    return types.int64(errors, limits), emit


@routine
def _weigh(
    settings: Pointer[Doubts], buffer: Pointer[Real], last_tile: int, first: int, channels: int
) -> int:
    """Add the buffer's channels, which start at number `first`, to their groups' masses."""
    d, channel = settings[0], 0
    pixels = last_tile // d.pitch + d.places[d.place_count - 1] + 1
    while channel < channels:
        group = (first + channel) // d.inputs
        done = first + channel - group * d.inputs
        count, masses = clamp(d.inputs - done, 1, channels - channel), d.masses + group * d.pixels
        for pixel in range(0, pixels, lanes(buffer)):
            sums = _masses(buffer + (pixel * d.pitch + channel), d.pitch, count)
            store(masses + pixel, sums + load(masses + pixel) if done else sums)
        channel += count
    return 0


@routine
def _find(settings: Pointer[Doubts], patches: Pointer[Patches], tiles: int, groups: int) -> int:
    """Fill in the marks, and return other than zero if there are any."""
    d, p, found = settings[0], patches[0], 0
    width, zeros = lanes(d.masses), splat(d.masses, 0)
    for tile in range(tiles):
        corner, unit, existing = p.sources[tile] // d.pitch, p.units[tile], 0
        for row in range(clamp(unit.height, 1, p.rows.unit)):
            existing |= ((1 << clamp(unit.width, 1, p.columns.unit)) - 1) << row * p.columns.unit
        for group in range(groups):
            masses, factors = d.masses + (group * d.pixels + corner), d.factors
            marks, whole = 0, zeros
            for output in range(0, d.outputs, width):
                allowed, squares = zeros, splat(masses, d.least)
                for place in range(d.place_count):
                    mass = splat(masses, masses[d.places[place]])
                    allowed = muladd(load(factors), mass, allowed)
                    squares = muladd(load(factors + width), mass * mass, squares)
                    factors += 2 * width
                marks |= _beyond(squares, allowed * allowed) << output
                whole += allowed
            marks &= existing
            if marks and total(whole) == 0:  # a tile of zeros has no error
                marks = 0
            d.marks[group * tiles + tile] = marks
            found |= marks
    return found


def _growth(algorithm: Algorithm) -> np.ndarray:
    """[output, sample]: the sum of all the products that join them, for weights of at most 1."""
    points, taps = np.eye(algorithm.points), np.eye(algorithm.taps)
    weights = np.abs(algorithm.weights(*taps)).sum(axis=1)
    return np.abs(algorithm.sums(*points)) * weights @ np.abs(algorithm.samples(*points))


def _windows(algorithm: Algorithm) -> np.ndarray:
    """[output, sample]: whether the window holds it."""
    taps = np.arange(algorithm.points) - algorithm.stride * np.arange(algorithm.outputs)[:, None]
    return (taps >= 0) & (taps < algorithm.taps)


def partial_sums(design: Design) -> dense.Sums:
    """Shorter ones for large tiles, whose outputs would otherwise be in doubt on ordinary data."""
    down, across = (_growth(algorithm).max() for algorithm in design.pair)
    return dense.Sums(192 if down * across <= SMALL_GROWTH else 64, 32)


def _factors(design: Design, product: dense.Product) -> np.ndarray:
    """A sum of n equal terms, whose rounding errors all have one sign, is off by up to n/8 eps."""
    (down, across), dtype = design.pair, design.layer.dtype
    blocks, carried = product.block_count, product.carry_blocks
    terms = np.asarray(product.blocks)[:, -1].max() + min(blocks, carried) + blocks // carried
    allowances = np.kron(_windows(down), _windows(across)) * ALLOWED_EPS
    growths = np.kron(_growth(down), _growth(across)) * (TRANSFORM_EPS + terms / 8)
    outputs, places = len(growths), design.layers * design.points
    factors = np.zeros((2, dense.padded_columns(outputs, dtype), places))
    factors[:, :outputs] = np.tile([allowances, growths**2], design.layers)
    table = aligned_empty(factors.size, dtype)
    table[:] = factors.reshape(2, -1, lanes_of(dtype), places).transpose(1, 3, 0, 2).ravel()
    return table


def describe_doubts(
    design: Design, division: Division, product: dense.Product, pitch: int, groups: int
) -> Doubts:
    """For up to `groups` at a time. The buffer needs room for whole vectors of pixels."""
    dtype, (down, across) = design.layer.dtype, design.pair
    tile = np.indices((design.layers, down.points, across.points)).reshape(3, -1)
    pixels = dense.padded_columns(division.samples, dtype)
    return Doubts(
        _weigh.compile(Real=dtype),
        _find.compile(Real=dtype),
        design.original.inputs,
        pitch,
        pixels,
        box_pitches(division.extents, 1)[1:] @ tile,
        tile.shape[1],
        down.outputs * across.outputs,
        _factors(design, product),
        design.faint,
        Scratch(groups * pixels * dtype.itemsize),
        Scratch(groups * division.units * 8),
    )
