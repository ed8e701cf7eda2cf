"""Block sizes, and the times behind the cost models: measured on one 3 GHz core with AVX2."""

import math
from typing import Any

import numpy as np

from fastconv.core.layer import Layer
from fastconv.cpu.layers.tasks import Dimension
from fastconv.cpu.products import dense
from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.simd import lanes_of
from fastconv.cpu.tuning import FMA_SECONDS

PATCH_BYTES = 192 << 10  # a bundle's samples stay in a second cache of 512 kB while weights pass
WORKSPACE_BYTES = 4 << 20  # for each thread, when even a few rows are more than that
TILES_BYTES = 320 << 10  # Winograd's transformed samples and sums, likewise
DEPTHWISE_BYTES = 224 << 10
PLANES_BYTES = 64 << 10
FLAT_BYTES = 192 << 10  # a block of flat planes, and the sums of a few tiles
STAGE_BYTES = 192 << 10
TILE_BYTES = 16 << 10  # the samples under a depthwise tile, in a first cache of 32 kB
UNCOPIED_TILE_BYTES = 64 << 10  # in the input itself, whole pixels matter more
CACHED_WEIGHT_BYTES = 16 << 20  # that stay in the last cache from call to call
FEWEST_ROWS = 64  # that share a pass over the weights
MOST_ROWS = 400
WIDEST_DILATION = 32  # along a row of a plane; beyond it, phases are cheaper than the margin
UNCOPIED_TERMS = 25  # larger depthwise kernels gain more from an aligned copy than it costs
UNCOPIED_INPUTS = 4  # more planes than this compete for the cache

# Seconds for a byte.
READ_SECONDS = 0.04e-9  # from the input to a buffer
WRITE_SECONDS = 0.025e-9  # from a tile to the result
STREAM_SECONDS = 0.005e-9  # of packed weights in the last cache, beyond what arithmetic hides
MEMORY_SECONDS = 0.05e-9  # of packed weights that the caches cannot hold
CACHE_SECONDS = 0.02e-9  # of those in the last cache, with no arithmetic to hide it
TRANSFORM_SECONDS = 0.028e-9  # of Winograd's points
SPILL_SECONDS = 0.05e-9  # of points, each time that they double beyond the second cache
PACK_SECONDS = 0.12e-9

# Factors.
IN_PLACE_SHARE = 0.5  # of the time of a copy, for what a loop reads or writes where it lies
GUARD_LOSS = 0.7  # what masking the padding adds to a tile
POINT_LOSS = 1.12  # of Winograd's products, since those of one point have few rows
SUMS_WEIGHT = 1.5  # its sums are also written, and read back from the second cache

# Seconds for one of each.
PACKING_SECONDS = 5e-6  # in the interpreter
DOUBT_SECONDS = 0.4e-9  # to judge one pixel of a Winograd tile, for one group
BIAS_SECONDS = 4e-6  # to add it in a pass of its own
FLAT_PATCH_SECONDS = 0.3e-6
BOX_SECONDS = 20e-9  # to start copying a box
ROW_SECONDS = 0.7e-9  # and one of its rows
PLANE_SECONDS = 0.2e-6  # to start on one more plane of a correlation
PATCH_SECONDS = 0.04e-6  # and on one more patch
LINE_SECONDS = 4e-9  # and one of its rows
ELEMENT_SECONDS = 0.35e-9  # to move an element that is no part of a vector


def pixel_pitch(channels: int, dtype: np.dtype) -> int:
    """Pixels a power of two apart would compete for the same few sets of the cache."""
    return channels + CACHE_LINE // dtype.itemsize * (channels * dtype.itemsize % 256 == 0)


def packing_seconds(layer: Layer, nbytes: int) -> float:
    """What packing adds to a call."""
    if layer.reused:
        return 0
    _, *strides = layer.weight_strides
    counts = layer.outputs, layer.inputs, *layer.geometry.kernel_shape
    steps = [stride for stride, count in zip(strides, counts, strict=True) if count > 1]
    weights = layer.groups * math.prod(counts)
    gathering = move_seconds(weights, 1 in steps, min(map(abs, steps), default=1), layer.dtype)
    return PACKING_SECONDS + gathering + nbytes * PACK_SECONDS


def move_seconds(elements: float, in_vectors: bool, step: int, dtype: np.dtype) -> float:
    """Elements `step` apart drag the rest of their cache lines along."""
    line = min(max(1, abs(step)) * dtype.itemsize, CACHE_LINE)
    return elements * (line * READ_SECONDS + (not in_vectors) * ELEMENT_SECONDS)


def _copy_seconds(
    layer: Layer,
    cut: list[Dimension],
    box: list[int],
    step: int,
    together: int,
    apart: int,
    halved: bool = False,
) -> float:
    """For one channel of each phase's box, moved with others whose elements are `apart`.

    `halved` says that every second element is read, which vectors can do.
    """
    width, boxes = lanes_of(layer.dtype), layer.batch * math.prod(d.phases for d in cut)
    if together >= width:
        in_vectors = (
            apart == 1 or (step == 1 and 2 * box[2] > width) or (halved and box[2] >= width)
        )
    else:
        in_vectors = step == together and (together == 1 or apart == 1) and box[2] * step >= width
    nearest = min(abs(step), abs(apart)) if together > 1 else step
    moving = move_seconds(math.prod(box), in_vectors, nearest, layer.dtype)
    starting = box[0] * (PATCH_SECONDS + box[1] * LINE_SECONDS)
    return boxes * (moving + starting / together)


def read_seconds(layer: Layer, cut: list[Dimension], together: int, apart: int = 1) -> float:
    """To read the whole input, `together` channels at a time, and every `apart`-th one."""
    box, step = [d.samples(d.units * d.unit) for d in cut], cut[2].step * cut[2].source_stride
    seconds = _copy_seconds(
        layer, cut, box, step, together, apart * layer.source_strides[1], step == 2
    )
    return layer.groups * layer.inputs * seconds


def write_seconds(layer: Layer, cut: list[Dimension], together: int, apart: int = 1) -> float:
    box = [-(-d.axis.outputs // d.phases) for d in cut]
    step = cut[2].spacing * cut[2].result_stride
    seconds = _copy_seconds(layer, cut, box, step, together, apart * layer.result_strides[1])
    return layer.groups * layer.outputs * seconds


def product_seconds(terms: int, columns: int, dtype: np.dtype) -> float:
    """For one vector of `gemm`'s outputs."""
    narrow = columns <= (dense.STRIP - 1) * lanes_of(dtype)
    return (terms * (1.3 if narrow else 1.03) + 6) * FMA_SECONDS


def tile_seconds(channels: int, vectors: int, terms: int, passes: int, lines: int) -> float:
    """For one of the flat method's tiles, whose weights bring `lines` from the second cache.

    A term loads its weights, two offsets, and samples that straddle cache lines.
    """
    sums, loads = channels * vectors, terms * (channels + 1.5 * vectors + 2) + 8 * lines
    return (max(1.08 * terms * sums, loads) + passes * (2 * sums + 16)) * FMA_SECONDS


def sliding_seconds(terms: int, variant: Any) -> float:
    """For one vector of the direct method's outputs. Unshared, loads set the pace."""
    loads = 1.7 * variant.spread * (variant.stride + 0.3) / variant.taps
    return (terms * max(1.15, loads) + 3) * FMA_SECONDS
