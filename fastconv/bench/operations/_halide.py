"""2-D correlation in Halide: Y[i, j] = Σ X[i + a - top, j + b - left]·K[a, b].

It is compiled for each kernel shape. Threads take bands of rows, and extend a band's borders once.
A tile of outputs then stays in registers while the taps pass, and the kernel's rows are unrolled,
so that a vector of samples, once loaded, serves every row of the tile that reads it.
"""

from functools import cache
from typing import Any

import halide as hl
import numpy as np

from ..operation import Call, Unsupported
from ._windows import Padding

VECTORS_ACROSS = 2  # of a tile, which takes half of the registers
BAND_ROWS = 32
MOST_UNROLLED = 16  # rows of the kernel; more take long to compile, and gain little
EXTENSIONS = {
    "wrap": hl.BoundaryConditions.repeat_image,
    "nearest": hl.BoundaryConditions.repeat_edge,
    "symm": hl.BoundaryConditions.mirror_image,
    "mirror": hl.BoundaryConditions.mirror_interior,
}


def correlate2d(x: np.ndarray, kernel: np.ndarray, padding: Padding, boundary: str) -> Call:
    if x.dtype.name not in ("float32", "float64"):
        raise Unsupported("it is scheduled for float32 and float64")
    axes = zip(x.shape, kernel.shape, padding, strict=True)
    shape = tuple(size + sum(pad) - taps + 1 for size, taps, pad in axes)
    if min(shape) < BAND_ROWS:
        raise Unsupported(f"its tiles need a result of {BAND_ROWS}×{BAND_ROWS} or more")
    (top, _), (left, _) = padding
    pipeline = _compiled(kernel.shape, top, left, boundary, 8 * x.itemsize)

    def run() -> np.ndarray:
        y = np.empty(shape, x.dtype)
        pipeline(x, kernel, y)
        return y

    return Call(run)


@cache
def _compiled(taps: tuple[int, int], top: int, left: int, boundary: str, bits: int) -> Any:
    """Halide's first index is the fastest, so each is [column, row]."""
    number, target = hl.Float(bits), hl.get_host_target()
    samples, weights, zero = hl.ImageParam(number, 2), hl.ImageParam(number, 2), hl.cast(number, 0)
    j, i, tile_j, tile_i, band = (hl.Var(name) for name in ("j", "i", "tj", "ti", "band"))
    window = hl.RDom([hl.Range(0, taps[1]), hl.Range(0, taps[0])])
    extended, total, y = hl.Func("extended"), hl.Func("total"), hl.Func("y")
    if boundary == "fill":
        extended[j, i] = hl.BoundaryConditions.constant_exterior(samples, zero)[j - left, i - top]
    else:
        extended[j, i] = EXTENSIONS[boundary](samples)[j - left, i - top]
    total[j, i] = zero
    total[j, i] += extended[j + window.x, i + window.y] * weights[window.x, window.y]
    y[j, i] = total[j, i]

    lanes = target.natural_vector_size(number)
    tile_rows = 8 if target.has_feature(hl.TargetFeature.AVX512) else 4
    y.split(i, band, i, BAND_ROWS).parallel(band)
    y.tile(j, i, tile_j, tile_i, VECTORS_ACROSS * lanes, tile_rows)
    y.vectorize(tile_j, lanes).unroll(tile_j).unroll(tile_i)
    extended.compute_at(y, band).vectorize(j, lanes)
    total.compute_at(y, j)
    adding = total.update().reorder(j, i, window.y, window.x)
    for stage in total, adding:
        stage.vectorize(j, lanes).unroll(j).unroll(i)
    if taps[0] <= MOST_UNROLLED:
        adding.unroll(window.y)
    return y.compile_to_callable([samples, weights])
