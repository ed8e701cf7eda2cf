"""Winograd's method for a few taps along the last two axes: up to four times fewer products.

A tile mixes samples that share no window. So `error_estimate` marks the outputs that far larger
neighbours may have harmed, and `repair` sums those plainly, with any tile that gave NaN or Inf.
"""

from fastconv.core.layer import Layer, LayerRunner
from fastconv.cpu.layers.winograd.choose import best_design, fitting_pairs
from fastconv.cpu.layers.winograd.packing import packer
from fastconv.cpu.layers.winograd.tiles import tiles_job

REQUIRES = (
    "floats, and along each of the last two axes up to five taps, or three to five at stride 2"
)


def supports(layer: Layer) -> bool:
    return not (layer.exact or layer.transposed) and bool(fitting_pairs(layer))


def cost(layer: Layer) -> float:
    return best_design(layer).cost


def prepare(layer: Layer) -> LayerRunner:
    design = best_design(layer)
    if design.is_blockwise:
        return LayerRunner(tiles_job(design))
    packing = f"winograd {[(a.taps, a.stride, a.outputs) for a in design.pair]}"
    return LayerRunner(tiles_job(design), packer(layer.without_sizes, design.pair), packing)
