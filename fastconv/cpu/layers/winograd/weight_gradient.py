"""Weight gradients by Winograd's method: dW[k, c, t] = Σ X[n, c, i + t − before]·dY[n, k, i].

Each tile of dY is a small kernel, which filters the samples under it to one output for each tap.
So a task takes a band of the inputs and a band of the outputs, and some tiles at a time transforms
them to V[point][tile][c] and U[point][tile][k]. The dense product sums over the tiles, and its
M[point][c][k] is transformed to taps. The error follows all the taps of one pair of channels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cpu import tuning
from fastconv.cpu.copying.rectangles import Run
from fastconv.cpu.copying.strided import copy_strided
from fastconv.cpu.layers.winograd.algorithms import FAMILIES
from fastconv.cpu.layers.winograd.transforms import (
    BAND_BYTES,
    OUTPUTS,
    SAMPLES,
    WEIGHTS,
    WinogradPasses,
    describe_transform,
    transform_inputs,
    transform_sums,
)
from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, Scratch, inline, itemsize, routine
from fastconv.cpu.runtime.aligned import row_pitch
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.runtime.job import Job
from fastconv.cpu.simd import add, lanes, lanes_of, load, splat, store

# By the layer's taps, which are their outputs. Smaller tiles than of 4 save too little.
ALGORITHMS = {a.outputs: a for taps in (1, 4) for a in FAMILIES[taps, 1]}
TILES, ROWS = 64, 16  # the terms and the rows of one product
FEWEST_CHANNELS = 16
TASKS = 16  # that are worth a partial gradient each, where the bands alone give fewer


class _GradientAxis(NamedTuple):
    size: int
    stride: int
    before: int
    tile: int
    extent: int  # the elements that a tile reads


class _TiledArray(NamedTuple):
    """X or dY, and the points of the tiles in hand."""

    array: Pointer[Real]
    images: _GradientAxis
    channels: _GradientAxis  # whose tiles are the bands
    depth: _GradientAxis
    rows: _GradientAxis
    columns: _GradientAxis
    to_points: WinogradPasses
    panels: Pointer[int]  # their widths, and then 0
    points: Pointer[Real]
    point_pitch: int


class _WeightGradient(NamedTuple):
    samples: Pointer[_TiledArray]
    gradient: Pointer[_TiledArray]
    to_taps: WinogradPasses
    product: Pointer[dense.Product]
    tiles: int  # of one product
    products: int  # of one task
    tiles_down: int
    tiles_across: int
    tap_planes: int
    tap_rows: int
    tap_columns: int
    strip: Pointer[Real]  # some tiles side by side, with channels last
    runs: Pointer[Run]
    sums: Pointer[Real]  # M
    sum_pitch: int
    taps: Pointer[Real]  # [tap][k], of one input and one product
    totals: Pointer[Real]  # [c][tap][k]
    zeros: Pointer[Real]
    result: Pointer[Real]
    result_strides: Pointer[int]  # by share, output, input, depth, and tap of a plane


@inline
def _clear(values: Pointer, count: int) -> None:
    for i in range(0, count, lanes(values)):
        store(values + i, splat(values, 0))


@inline
def _overlap(axis: _GradientAxis, first: int, count: int) -> tuple[int, int, int]:
    """Of `count` tiles: the padding before their elements, how many are real, and where."""
    start = first * axis.tile - axis.before
    stop = clamp(start + (count - 1) * axis.tile + axis.extent, 0, axis.size)
    inside = clamp(start, 0, axis.size)
    return inside - start, stop - inside, inside * axis.stride


@routine
def _transform_tiles(
    task: Pointer[_WeightGradient], source: Pointer[_TiledArray], first: int, band: int, shift: int
) -> int:
    """The tiles of one product, `shift` planes further on. Those after the last are zeros."""
    t, a, done = task[0], source[0], 0
    pitch, nbytes, planes = a.channels.tile, itemsize(a.array), t.gradient[0].depth.size
    _, channels, corner = _overlap(a.channels, band, 1)
    while done < t.tiles:
        line, column = divmod(first + done, t.tiles_across)
        plane, row = divmod(line, t.tiles_down)
        count = clamp(t.tiles_across - column, 1, t.tiles - done)
        wide = ((count - 1) * a.columns.tile + a.columns.extent) * pitch
        _, images, n = _overlap(a.images, plane // planes, 1)
        _, depth, z = _overlap(a.depth, plane % planes + shift, 1)
        top, height, y = _overlap(a.rows, row, 1)
        left, width, x = _overlap(a.columns, column, count)
        _clear(t.strip, a.rows.extent * wide)
        if images * depth * height * width:
            t.runs[0] = Run(height, a.rows.stride * nbytes, wide)
            t.runs[1] = Run(width, a.columns.stride * nbytes, pitch)
            t.runs[2] = Run(channels, a.channels.stride * nbytes, 1)
            into = t.strip + (top * wide + left * pitch)
            copy_strided(a.array + (corner + n + z + y + x), into, t.runs)
        for tile in range(count):
            panel, k = a.panels, 0
            while panel[0]:
                pixels = t.strip + (tile * a.columns.tile * pitch + k)
                points = a.points + (k * t.tiles + (done + tile) * panel[0])
                transform_inputs(
                    a.to_points, panel[0], pixels, (wide, pitch), points, a.point_pitch
                )
                panel, k = panel + 1, k + panel[0]
        done += count
    return 0


@routine
def _sum_tiles(task: Pointer[_WeightGradient], index: int) -> int:
    t = task[0]
    v, u, spoiled = t.samples[0], t.gradient[0], 0
    index, output_band = divmod(index, -(-u.channels.size // u.channels.tile))
    index, input_band = divmod(index, -(-v.channels.size // v.channels.tile))
    share, plane = divmod(index, t.tap_planes)
    inputs, outputs = (
        _overlap(v.channels, input_band, 1)[1],
        _overlap(u.channels, output_band, 1)[1],
    )
    width, kept, taps = u.channels.tile, (t.tap_rows, t.tap_columns), t.tap_rows * t.tap_columns
    _clear(t.totals, inputs * taps * width)
    for number in range(share * t.products, (share + 1) * t.products):
        _transform_tiles(task, t.samples, number * t.tiles, input_band, plane)
        _transform_tiles(task, t.gradient, number * t.tiles, output_band, 0)
        for first in range(0, inputs, ROWS):
            rows, apart = clamp(inputs - first, 1, ROWS), (t.tap_columns * width, width)
            for point in range(t.to_taps.rows * t.to_taps.columns):
                left, right = v.points + point * v.point_pitch, u.points + point * u.point_pitch
                sums = t.sums + point * t.sum_pitch
                dense.multiply(t.product, left + first, right, sums, rows, width)
            for row in range(rows):
                sums, total = t.sums + row * width, t.totals + (first + row) * taps * width
                spoiled |= transform_sums(
                    t.to_taps, width, sums, t.sum_pitch, t.taps, apart, kept, t.zeros
                )
                for i in range(0, taps * width, lanes(total)):
                    store(total + i, add(load(total + i), load(t.taps + i)))
    nbytes, strides = itemsize(t.result), t.result_strides
    t.runs[0] = Run(outputs, nbytes, strides[1])
    t.runs[1] = Run(inputs, taps * width * nbytes, strides[2])
    t.runs[2] = Run(taps, width * nbytes, strides[4])
    corner = output_band * width * strides[1] + input_band * v.channels.tile * strides[2]
    copy_strided(t.totals, t.result + (share * strides[0] + corner + plane * strides[3]), t.runs)
    return 1 if spoiled else 0


def suits(x: np.ndarray, gradient: np.ndarray, taps: tuple[int, ...]) -> bool:
    """Whether a layer of one group, with no stride or dilation, fills the vectors and the tiles."""
    axes = list(zip(taps, x.shape[2:], gradient.shape[2:], strict=True))[-2:]
    return (
        min(x.shape[1], gradient.shape[1]) >= FEWEST_CHANNELS
        and math.prod(taps[-2:]) > 1
        and all(n in ALGORITHMS and min(sizes) >= ALGORITHMS[n].taps for n, *sizes in axes)
    )


def _band(channels: int, dtype: np.dtype) -> int:
    bands = -(-channels * dtype.itemsize // BAND_BYTES)
    return dense.padded_columns(-(-channels // bands), dtype)


@cached
def _job(
    dtype: np.dtype, x: tuple, gradient: tuple, taps: tuple, before: tuple, channels_last: bool
) -> tuple[Job, int]:
    """The arrays are (shape, strides), with three axes of space. Also returns the shares."""
    inputs, (batch, outputs, depth, height, width) = x[0][1], gradient[0]
    down, across = pair = ALGORITHMS[taps[1]], ALGORITHMS[taps[2]]
    points, plane = down.points * across.points, taps[1] * taps[2]
    rows, columns = _band(inputs, dtype), _band(outputs, dtype)
    tiles_down, tiles_across = -(-height // down.taps), -(-width // across.taps)
    count = batch * depth * tiles_down * tiles_across
    bands = taps[0] * -(-inputs // rows) * -(-outputs // columns)
    shares = min(-(-TASKS // bands), -(-count // TILES))
    products = -(-count // (shares * TILES))
    tiles = -(-count // (shares * products))

    def tiled(operand: int, layout: tuple, panels: list[int], stage: int) -> _TiledArray:
        sizes = 1, sum(panels), 1, down.taps, across.taps
        extents = (*sizes[:3], down.points, across.points) if stage == SAMPLES else sizes
        padding = (0, 0, *before) if stage == SAMPLES else (0,) * 5
        strides = (stride // dtype.itemsize for stride in layout[1])
        axes = list(map(_GradientAxis, layout[0], strides, padding, sizes, extents))
        pitch = row_pitch(tiles * sum(panels), dtype.itemsize)
        return _TiledArray(
            array=Operand(operand),
            images=axes[0],
            channels=axes[1],
            depth=axes[2],
            rows=axes[3],
            columns=axes[4],
            to_points=describe_transform(pair, stage, dtype),
            panels=np.array([*panels, 0]),
            points=Scratch(dtype, points * pitch),
            point_pitch=pitch,
        )

    size, sum_pitch = inputs * taps[0] * plane, row_pitch(ROWS * columns, dtype.itemsize)
    strides = (1, plane * inputs, inputs) if channels_last else (taps[0] * plane, plane, 1)
    terms = dense.cut_rows(range(0, tiles * rows, rows), 1)
    record = _WeightGradient(
        samples=tiled(0, x, [rows], SAMPLES),
        gradient=tiled(1, gradient, dense.panel_widths(columns, dtype), WEIGHTS),
        to_taps=describe_transform(pair, OUTPUTS, dtype),
        product=dense.describe(
            dtype, columns, *terms, np.arange(ROWS), np.arange(ROWS) * columns, ROWS
        ),
        tiles=tiles,
        products=products,
        tiles_down=tiles_down,
        tiles_across=tiles_across,
        tap_planes=taps[0],
        tap_rows=taps[1],
        tap_columns=taps[2],
        strip=Scratch(dtype, tiles * points * max(rows, columns)),
        runs=Scratch(Run, 3),
        sums=Scratch(dtype, points * sum_pitch),
        sum_pitch=sum_pitch,
        taps=Scratch(dtype, plane * columns),
        totals=Scratch(dtype, rows * plane * columns),
        zeros=np.zeros(columns, dtype),
        result=Operand(2),
        result_strides=np.array([outputs * size, size, *strides]),
    )
    seconds = bands * count * points * rows * columns / lanes_of(dtype) * tuning.FMA_SECONDS
    return Job(_sum_tiles.compile(Real=dtype), record, bands * shares, seconds), shares


def weight_gradient(
    x: np.ndarray,
    gradient: np.ndarray,
    taps: tuple[int, ...],
    before: Sequence[int],
    channels_last: bool,
    workers: int | None,
) -> np.ndarray | None:
    """dW for zero padding, or None if it is not finite, which a plain sum must then settle."""
    missing = 3 - len(taps)
    volumes = [array[:, :, *[None] * missing] for array in (x, gradient)]
    layouts = [(array.shape, array.strides) for array in volumes]
    axes = (*[1] * missing, *taps), (*[0] * missing, *before)
    job, shares = _job(x.dtype, *layouts, *axes, channels_last)
    shape = (*taps, x.shape[1]) if channels_last else (x.shape[1], *taps)
    parts = np.empty((shares, gradient.shape[1], *shape), x.dtype)
    if job(workers, x, gradient, parts):
        return None
    with np.errstate(all="ignore"):
        total = parts.sum(axis=0) if shares > 1 else parts[0]
    return np.moveaxis(total, -1, 1) if channels_last else total
