"""Marks the outputs of a tile that the samples outside their windows may have harmed.

Those samples cancel in an output, but their rounding errors do not. With a pixel's *mass* m = Σ|x|
over the channels of a group, an output's error is about eps·max|w|·√Σ(growth·m)² over the tile.
It is marked unless that is within the bound, which is 1000·eps·max|w|·Σm over its window.
"""

from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu.layers.boxes import COLUMNS, DEPTH, ROWS, LayerBoxes
from fastconv.cpu.layers.tasks import Division
from fastconv.cpu.layers.winograd.algorithms import Algorithm
from fastconv.cpu.layers.winograd.choose import WinogradDesign, faintest
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Pointer, Real, Scratch, routine
from fastconv.cpu.runtime.aligned import aligned_empty
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes, lanes_of, load, muladd, splat, store, total
from fastconv.cpu.simd.compare import finite_part, less
from fastconv.cpu.simd.shuffles import magnitude_sums

ALLOWED_EPS = 750  # of the 1000, since the root of squares is an estimate
TRANSFORM_EPS = 2  # the rounding of all three transforms
SMALL_GROWTH = 16  # as of F(2, 3) along both axes


class ErrorEstimate(NamedTuple):
    boxes: Pointer[LayerBoxes]  # whose window is the pixels of a tile
    inputs: int
    pixels: int  # from one group's masses to the next
    places: Pointer[int]  # of a tile's masses, from its first
    factors: Pointer[Real]  # [vector of outputs][place][allowance, growth²][output]
    least: float  # a smaller square may have lost its digits
    masses: Pointer[Real]
    marks: Pointer[int]  # [group][tile]: a bit for each output


@routine
def add_masses(settings: Pointer[ErrorEstimate], tiles: int, first: int, channels: int) -> int:
    """Add the buffer's channels, which start at number `first`, to their groups' masses."""
    e, channel = settings[0], 0
    b = e.boxes[0]
    buffer, pitch = b.reading[0].buffer, b.reading[0].pixel_pitch
    pixels = (b.sources[tiles - 1] + b.offsets[2 * b.window_size - 2]) // pitch + 1
    while channel < channels:
        group = (first + channel) // e.inputs
        done = first + channel - group * e.inputs
        count, masses = clamp(e.inputs - done, 1, channels - channel), e.masses + group * e.pixels
        for pixel in range(0, pixels, lanes(buffer)):
            sums = magnitude_sums(buffer + (pixel * pitch + channel), pitch, count)
            store(masses + pixel, sums + load(masses + pixel) if done else sums)
        channel += count
    return 0


@routine
def mark_outputs(settings: Pointer[ErrorEstimate], tiles: int, groups: int) -> int:
    """Fill in the marks, and return other than zero if there are any."""
    e, found = settings[0], 0
    b, width, zeros = e.boxes[0], lanes(e.masses), splat(e.masses, 0)
    axes, tall, wide = b.reading[0].axes, b.plans[ROWS].tile, b.plans[COLUMNS].tile
    pitch = axes[COLUMNS].pitch
    plane, line = axes[DEPTH].pitch // pitch, axes[ROWS].pitch // pitch
    for place in range(b.window_size):
        e.places[place] = (
            b.window[place].depth * plane + b.window[place].row * line + b.window[place].column
        )
    for tile in range(tiles):
        corner, edges, existing = b.sources[tile] // pitch, b.edges[tile], 0
        for row in range(clamp(edges.height, 1, tall)):
            existing |= ((1 << clamp(edges.width, 1, wide)) - 1) << row * wide
        for group in range(groups):
            masses, factors = e.masses + (group * e.pixels + corner), e.factors
            trusted, whole = 0, zeros
            for output in range(0, tall * wide, width):
                allowed, squares = zeros, splat(masses, e.least)
                for place in range(b.window_size):
                    mass = splat(masses, masses[e.places[place]])
                    allowed = muladd(load(factors), mass, allowed)
                    squares = muladd(load(factors + width), mass * mass, squares)
                    factors += 2 * width
                trusted |= less(squares, finite_part(allowed * allowed)) << output
                whole += allowed
            marks = existing & ~trusted
            if marks and total(whole) == 0:  # a tile of zeros has no error
                marks = 0
            e.marks[group * tiles + tile] = marks
            found |= marks
    return found


@cached
def _growth(algorithm: Algorithm) -> np.ndarray:
    """[output, sample]: the sum of all the products that join them, for weights of at most 1."""
    points, taps = np.eye(algorithm.points), np.eye(algorithm.taps)
    weights = np.abs(algorithm.weights(*taps)).sum(axis=1)
    return np.abs(algorithm.sums(*points)) * weights @ np.abs(algorithm.samples(*points))


def _windows(algorithm: Algorithm) -> np.ndarray:
    """[output, sample]: whether the window holds it."""
    taps = np.arange(algorithm.points) - algorithm.stride * np.arange(algorithm.outputs)[:, None]
    return (taps >= 0) & (taps < algorithm.taps)


@cached
def partial_sums(pair: tuple[Algorithm, Algorithm]) -> dense.PartialSums:
    """Shorter ones for large tiles, whose outputs would otherwise be marked on ordinary data."""
    down, across = (_growth(algorithm).max() for algorithm in pair)
    return dense.PartialSums(192 if down * across <= SMALL_GROWTH else 64, 32)


@cached
def _factors(
    down: Algorithm, across: Algorithm, planes: int, terms: int, dtype: np.dtype
) -> np.ndarray:
    """A sum of n equal terms, whose rounding errors all have one sign, is off by up to n/8 eps."""
    allowances = np.kron(_windows(down), _windows(across)) * ALLOWED_EPS
    growths = np.kron(_growth(down), _growth(across)) * (TRANSFORM_EPS + terms / 8)
    outputs, places = len(growths), planes * down.points * across.points
    factors = np.zeros((2, dense.padded_columns(outputs, dtype), places))
    factors[:, :outputs] = np.tile([allowances, growths**2], planes)
    table = aligned_empty(factors.size, dtype)
    table[:] = factors.reshape(2, -1, lanes_of(dtype), places).transpose(1, 3, 0, 2).ravel()
    return table


def describe_estimate(
    design: WinogradDesign,
    division: Division,
    boxes: LayerBoxes,
    terms: int,
    groups: int,
) -> ErrorEstimate:
    """For up to `groups` at a time, whose products pass through up to `terms` additions.

    The buffer needs room for whole vectors of pixels.
    """
    dtype = design.layer.dtype
    pixels = dense.padded_columns(division.samples, dtype)
    return ErrorEstimate(
        boxes=boxes,
        inputs=design.layer.inputs,
        pixels=pixels,
        places=Scratch(int, boxes.window_size),
        factors=_factors(*design.pair, design.planes, terms, dtype),
        least=faintest(dtype),
        masses=Scratch(dtype, groups * pixels),
        marks=Scratch(int, groups * division.tiles),
    )
