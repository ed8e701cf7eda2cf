"""Aᵀ y without the matrix.

A extends the input and then correlates, so Aᵀ correlates y with the reversed kernel, over the
extended input, and then folds the extension back onto the samples that it repeats. With a stride,
each class of positions meets only some of the taps: a correlation of its own, with no zeros
between the values of y. Where those classes are many, or the windows few, Aᵀ y is instead col2im
of the outer product of y and the kernel.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import allocate
from fastconv.core.axis_pattern import folds, most_readers
from fastconv.core.big_integers import sum_in_limbs
from fastconv.core.caching import cached
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.layer import Phase, as_slice, transposed_phases
from fastconv.core.matrix_shapes import MatrixClass, shape_of
from fastconv.core.results import store_exact
from fastconv.cpu import tuning
from fastconv.cpu.matrices.col2im import folding
from fastconv.cpu.runtime.job import Job
from fastconv.filters.correlation import Correlation
from fastconv.matrices.calls import Col2im

TOO_LARGE = "multiply by fewer vectors at a time"
FFT_TAPS = 200  # a longer kernel costs no more
Product = Callable[[np.ndarray, int | None], np.ndarray]  # of the vectors and the workers


def _extension(axis: Axis) -> Axis:
    """One tap on each position that a window can reach, if any of those is folded."""
    if not folds(axis):
        return Axis(axis.size)
    after = axis.position(axis.outputs - 1, axis.taps - 1) + 1 - axis.size
    return Axis(axis.size, 1, axis.before, after, axis.boundary)


def _phases(axis: Axis, extension: Axis) -> list[Phase]:
    spreading = axis._replace(size=axis.outputs, before=axis.before - extension.before)
    return list(transposed_phases(spreading, extension.outputs))


def _by_phases(
    geometry: Geometry, weights: np.ndarray, source: np.dtype, dtype: np.dtype
) -> Product:
    extension, parts = Geometry(map(_extension, geometry)), []
    for phases in itertools.product(*map(_phases, geometry, extension)):
        axes, positions, taps = zip(*phases, strict=True)
        correlation = Correlation.find_shared(Geometry(axes), source, weights.dtype)
        picked, places = weights[*map(as_slice, taps)], tuple(map(as_slice, positions))
        parts.append((correlation, picked, places, dict[tuple, tuple]()))
    shape, whole = extension.output_shape, all(axis.stride == 1 for axis in geometry)

    def extend(y: np.ndarray, workers: int | None) -> np.ndarray:
        if whole:
            correlation, taps, _, memo = parts[0]
            return correlation(y, taps, None, workers, memo)
        extended = allocate(shape, dtype, TOO_LARGE, np.zeros)  # a stride may skip positions
        for correlation, taps, positions, memo in parts:
            correlation(y, taps, extended[positions], workers, memo)
        return extended

    if not any(map(folds, geometry)):
        return extend
    fold, folded = Col2im.find("C", dtype, dtype), shape_of(extension)
    return lambda y, workers: fold(folded, extend(y, workers).reshape(-1, 1), None, workers)


@cached
def _outer_folding(size_class: MatrixClass, real: np.dtype) -> Job:
    return folding(size_class, "C", real, 2, real, len(size_class.geometry), outer=True)


def _by_entries(geometry: Geometry, weights: np.ndarray, dtype: np.dtype) -> Product:
    shape, real, taps = (
        geometry.input_shape,
        dtypes.real_part(dtype),
        np.array(weights, dtype, order="C"),
    )
    if dtype.kind == "c":  # multiplying by a weight is a correlation along the two parts
        geometry = Geometry((*geometry, Axis(2, taps=3, before=1, after=1)))
        taps = np.stack([-taps.imag, taps.real, taps.imag], axis=-1).ravel()
    job = _outer_folding(shape_of(geometry).size_class, real)

    def product(y: np.ndarray, workers: int | None) -> np.ndarray:
        image = allocate(shape, dtype, TOO_LARGE)
        parts = image[..., None].view(real) if dtype.kind == "c" else image
        job(workers, parts, np.ascontiguousarray(y, dtype), taps)
        return image

    return product


def _is_quicker_by_entries(geometry: Geometry, dtype: np.dtype) -> bool:
    extension = Geometry(map(_extension, geometry))
    phases = math.prod(map(len, map(_phases, geometry, extension)))
    passes = any(axis.stride > 1 for axis in geometry) + any(map(folds, geometry))
    position = min(geometry.taps / (phases or 1), FFT_TAPS) * tuning.ADJOINT_TAP_SECONDS
    position += passes * tuning.ADJOINT_POSITION_SECONDS
    by_phases = passes * phases * tuning.ADJOINT_PHASE_SECONDS + extension.outputs * position
    entries = geometry.outputs * geometry.taps * (2 if dtype.kind == "c" else 1)
    return entries * tuning.COL2IM_ENTRY_SECONDS < by_phases


def transposed(geometry: Geometry, weights: np.ndarray, source: np.dtype) -> Product:
    """The transpose of the correlation with `weights`, for vectors of one dtype."""
    dtype, shape = dtypes.result_dtype(source, weights.dtype, None), geometry.input_shape
    if not (geometry.outputs and math.prod(shape)):
        return lambda *_: allocate(shape, dtype, TOO_LARGE, np.zeros)
    if _is_quicker_by_entries(geometry, dtype):
        product, sum_bits = _by_entries(geometry, weights, dtype), 53  # it adds in float64
    else:
        product, sum_bits = _by_phases(geometry, weights, source, dtype), 63
    if dtype.kind != "i":
        return product
    gain = dtypes.magnitude_sum(weights)

    def exact(y: np.ndarray, workers: int | None) -> np.ndarray:
        if gain * dtypes.largest_magnitude(y) < 2**sum_bits:
            return product(y, workers)
        return _in_limbs(geometry, weights, y, sum_bits - 1, workers)

    return exact


def _in_limbs(
    geometry: Geometry, weights: np.ndarray, y: np.ndarray, sum_bits: int, workers: int | None
) -> np.ndarray:
    def products(values: np.ndarray, limb: np.ndarray, _: int) -> np.ndarray:
        return transposed(geometry, limb, values.dtype)(values, workers)

    terms = math.prod(map(most_readers, geometry))
    total = sum_in_limbs(products, y, weights, 0, terms, sum_bits)
    return store_exact(total, np.empty(geometry.input_shape, dtypes.INT64), clip=False)
