"""What the two loops on sliding tiles share: the choice of a variant, its cost, and prefetching."""

from typing import NamedTuple

import numpy as np

from fastconv.core.boundary import FILL
from fastconv.core.layer import Layer
from fastconv.cpu import tuning
from fastconv.cpu.layers import costs
from fastconv.cpu.layers.boxes import LayerBoxes
from fastconv.cpu.layers.tasks import TiledAxis
from fastconv.cpu.runtime import Pointer, inline
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes_of
from fastconv.cpu.simd.masked import prefetch_rows
from fastconv.cpu.simd.sliding import LENGTH, SlidingVariant, SlidingWindow

MOST_TERMS = 1024  # that one accumulator adds well within the bound
UNCOPIED_TERMS = 25  # larger kernels gain more from an aligned copy than it costs


class Sliding(NamedTuple):
    window: SlidingWindow
    step: int  # between the samples along a line, in pixels
    ahead: int  # after the window's lines come so many that the next tile is the first to read


def choose_variant(
    variants: tuple[SlidingVariant, ...], along: TiledAxis, spread: int = 1
) -> SlidingVariant:
    """The one that shares most loads. A single tap serves any stride, as a larger step."""
    alike = [v for v in variants if v.stride == along.stride and v.spread == spread]
    return max(
        (v for v in alike if along.axis.taps % v.taps == 0), default=SlidingVariant(1, 1, spread)
    )


def can_mask(axes: list[TiledAxis], along: int, variant: SlidingVariant) -> bool:
    """Whether tiles that slide along this axis can read the input itself, padding and all."""
    depth, fills = axes[0].axis, all(tiled.axis.boundary == FILL for tiled in axes)
    slides = axes[along].axis.taps == variant.taps and axes[along].stride == variant.stride
    return fills and slides and len(depth.interior()) == depth.outputs


def vector_seconds(terms: int, variant: SlidingVariant, load_fmas: float) -> float:
    """For one vector of outputs. Where taps share few loads, those set the pace."""
    loads = variant.spread * variant.samples / (LENGTH * variant.taps)
    term = max(tuning.SLIDING_TERM_FMAS, loads * load_fmas)
    return (terms * term + tuning.SLIDING_TILE_FMAS) * tuning.FMA_SECONDS


def packing_seconds(layer: Layer) -> float:
    nbytes = layer.groups * layer.outputs * layer.terms * layer.dtype.itemsize
    return costs.packing_seconds(layer, nbytes * tuning.NUMPY_PACKING_LOSS)


def describe_sliding(
    boxes: LayerBoxes, variant: int, step: int, reach: int, ahead: int, dtype: np.dtype
) -> Sliding:
    window = SlidingWindow(
        variant=variant,
        lines=boxes.offsets,
        line_count=boxes.window_size - ahead,
        reach=reach,
        zeros=np.zeros(2 * lanes_of(dtype), dtype),
    )
    return Sliding(window, step, ahead)


@inline
def prefetch_next(
    s: Sliding, corner: Pointer, pitch: int, target: Pointer, target_pitch: int
) -> None:
    prefetch_rows(target, target_pitch, LENGTH)
    i = 0
    while i < s.ahead:
        prefetch_rows(corner + s.window.lines[s.window.line_count + i].offset, pitch, LENGTH)
        i += 1


@inline
def bits_between(first: int, stop: int) -> int:
    return (-1 << clamp(first, 0, 62)) & ~(-1 << clamp(stop, 0, 62))
