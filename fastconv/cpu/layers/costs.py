"""The estimated times that several of the layers' loops share."""

import math

import numpy as np

from fastconv.core.layer import Layer
from fastconv.cpu import tuning
from fastconv.cpu.copying.strided import SQUARE_VECTORS
from fastconv.cpu.layers.tasks import TiledAxis
from fastconv.cpu.runtime.host import CACHE_LINE, VECTORS
from fastconv.cpu.simd import lanes_of
from fastconv.cpu.simd.masked import QUICK_MASKS


def fetch_seconds(nbytes: float) -> float:
    return nbytes / VECTORS.bytes * tuning.LAYER_READ_FMAS * tuning.FMA_SECONDS


def move_seconds(elements: float, in_vectors: bool, step: int, dtype: np.dtype) -> float:
    """Elements `step` apart drag the rest of their cache lines along."""
    line = min(max(1, abs(step)) * dtype.itemsize, CACHE_LINE)
    return elements * (fetch_seconds(line) + (not in_vectors) * tuning.LAYER_ELEMENT_SECONDS)


def packing_seconds(layer: Layer, nbytes: int) -> float:
    """What packing adds to a call."""
    if layer.reused:
        return 0
    _, *strides = layer.weight_strides
    counts = layer.outputs, layer.inputs, *layer.geometry.kernel_shape
    steps = [stride for stride, count in zip(strides, counts, strict=True) if count > 1]
    weights = layer.groups * math.prod(counts)
    gathering = move_seconds(weights, 1 in steps, min(map(abs, steps), default=1), layer.dtype)
    return tuning.LAYER_PACKING_SECONDS + gathering + nbytes * tuning.WEIGHT_PACK_SECONDS


def transposes_in_vectors(rows: int, columns: int, dtype: np.dtype) -> bool:
    """Whether `copy_strided` takes squares, for target rows of so many columns."""
    width = lanes_of(dtype)
    is_full = min(rows, width) * columns >= SQUARE_VECTORS * width
    return rows > 1 and (columns >= width or (QUICK_MASKS and is_full))


def _copy_seconds(
    layer: Layer,
    axes: list[TiledAxis],
    box: list[int],
    layout: tuple[int, int, int],
    is_reading: bool,
) -> float:
    """For one channel of each phase's box.

    `layout` is the step along a row, the channels that move together, and the step between those.
    """
    (step, together, apart), dtype, elements = layout, layer.dtype, math.prod(box)
    width, boxes = lanes_of(dtype), layer.batch * math.prod(axis.phases for axis in axes)
    if together == 1 or apart == 1:  # rows of channels, or whole rows of pixels
        row = together * (box[2] if step == together else 1)
        in_vectors = row >= width or (QUICK_MASKS and row > 1)
        moving = move_seconds(elements, in_vectors, step if together == 1 else 1, dtype)
        moving += in_vectors * elements / row * tuning.LAYER_RUN_SECONDS
    else:
        square = (box[2], together) if is_reading else (together, box[2])
        in_vectors = step == 1 and transposes_in_vectors(*square, dtype)
        moving = move_seconds(elements, False, min(abs(step), abs(apart)), dtype)
        if in_vectors:
            filled = min(together, width) * min(box[2], width) / width**2
            moving = elements / math.sqrt(filled) * dtype.itemsize * tuning.LAYER_REARRANGE_SECONDS
    moving += elements * (not in_vectors and not is_reading) * tuning.LAYER_SCATTER_SECONDS
    starting = box[0] * (tuning.LAYER_PLANE_SECONDS + box[1] * tuning.LAYER_ROW_SECONDS)
    return boxes * (moving + starting / together)


def read_seconds(layer: Layer, axes: list[TiledAxis], together: int, apart: int = 1) -> float:
    """To read the whole input, `together` channels at a time, and every `apart`-th one."""
    box, last = [axis.samples(axis.tiles * axis.tile) for axis in axes], axes[2]
    steps = last.step * last.source_stride, together, apart * layer.source_strides[1]
    return layer.groups * layer.inputs * _copy_seconds(layer, axes, box, steps, True)


def write_seconds(layer: Layer, axes: list[TiledAxis], together: int, apart: int = 1) -> float:
    box, last = [-(-tiled.axis.outputs // tiled.phases) for tiled in axes], axes[2]
    steps = last.spacing * last.result_stride, together, apart * layer.result_strides[1]
    return layer.groups * layer.outputs * _copy_seconds(layer, axes, box, steps, False)


def product_seconds(terms: int, columns: int, dtype: np.dtype) -> float:
    """For one vector of the dense product's outputs."""
    narrow = columns <= lanes_of(dtype)
    term = tuning.DENSE_NARROW_TERM_FMAS if narrow else tuning.DENSE_TERM_FMAS
    return (terms * term + tuning.DENSE_TILE_FMAS) * tuning.FMA_SECONDS
