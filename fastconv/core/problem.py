"""What a correlation method is asked to do."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.dtypes import real_part
from fastconv.core.geometry import Axis, Geometry

# A run's status has these bits; 0 is success.
OUT_OF_RANGE, NOT_A_NUMBER = 1, 2  # of an integer result
NEEDS_STEPS = 1 << 38  # this kernel or method cannot leave out NaN box by box
WANTS_PRECISION = 1 << 39  # too many nearly flat windows need more than float32
NOT_COMPILED = 1 << 40  # it stopped for a routine that is compiled on demand
OVERFLOWED = 1 << 41  # a float may have, on the way
MAY_HIDE_INF = 1 << 42  # outputs that should be ±Inf may be NaN
REMARKS = OVERFLOWED | MAY_HIDE_INF  # with these a run still goes to its end


class Rules(NamedTuple):
    """How a filter's floats must come out, beyond the window bound: see docs/results.md."""

    weights: np.dtype  # of the caller's own weights, which a run gets after the method's operands
    eps: float  # the finer of the weights' and the result's
    complex_kernel: bool
    ignores_offset: bool
    is_part: bool  # of a larger filter, whose other parts may add their terms in another order
    omits_nan: bool = False  # a window is flat if its other samples are


class Derivative(NamedTuple):
    """Weights that are odd about their middle tap, or heavy enough there, to sum as differences."""

    axes: tuple[int, ...]  # several cross at that tap, with zeros between the arms
    is_odd: bool
    total: float  # Σk


class Problem(NamedTuple):
    """A real correlation between two arrays, described without their contents.

    A method reads `source`, sums in `compute` (float32, float64, int16 or int64) and writes
    `result`, rounded to nearest and range-checked if an integer dtype. Strides are in bytes.
    """

    geometry: Geometry
    source: np.dtype
    source_strides: tuple[int, ...]
    result: np.dtype
    result_strides: tuple[int, ...]
    compute: np.dtype
    fill: tuple[Any, ...] = (0,)  # one value, or one for each index of `fill_axis`
    fill_axis: int | None = None
    clip: bool = False
    exact: bool = False  # the samples and weights are integers, and each sum must be exact
    skip_zeros: bool = False  # a weight of zero takes no part, even against NaN
    factored: bool = False  # the weights are a 1-D factor for each axis of several taps, then a 1
    uniform: bool = False  # all weights of the kernel, or of each factor, are equal
    # 1 if reversing the kernel's two axes leaves its finite weights as they are, -1 if that negates
    # them, or else 0; then the same for its last axis alone. Only for callers that mend overflows.
    parities: tuple[int, int] = (0, 0)
    derivatives: tuple[Derivative, ...] = ()  # the kernel, or some factors; the first goes first
    rules: Rules | None = None
    # With these, the arrays may be smaller than the geometry says, and have their own strides: for
    # each axis, its number in the arrays, or None.
    array_axes: tuple[int | None, ...] = ()
    may_merge: bool = True  # False if strides that allow merging here may not in those arrays
    peak_accuracy: bool = False  # errors may follow the largest sample, not only their own window
    omits_nan: bool = False  # each sum is over the other samples, and scaled to all of Σk


class Runner(NamedTuple):
    """A method, prepared for one problem."""

    # (workers, source, result, *operands) -> status
    run: Callable[..., int]
    # Weights in C order and the compute dtype -> operands. None passes them as they are.
    pack: Callable[[np.ndarray], tuple] | None = None


def split_complex(problem: Problem, complex_kernel: bool) -> Problem:
    """The real problem over the same memory, with an axis for the real and imaginary parts.

    A real kernel filters both parts alike. A complex one is a bank of two real kernels, one for
    each part of the result, with one tap for each part of the input: see `split_weights`.
    """
    source, result, (fill,) = real_part(problem.source), real_part(problem.result), problem.fill
    real = problem._replace(source=source, result=result, fill=(fill.real, fill.imag))
    if not complex_kernel:
        return real._replace(
            geometry=Geometry((*problem.geometry, Axis(2))),
            source_strides=(*problem.source_strides, source.itemsize),
            result_strides=(*problem.result_strides, result.itemsize),
            array_axes=problem.array_axes and (*problem.array_axes, None),
            fill_axis=None if fill.real == fill.imag else len(problem.geometry),
        )
    parts = problem.source.itemsize // source.itemsize
    return real._replace(
        geometry=Geometry((Axis(2, bank=True), Axis(parts, taps=parts), *problem.geometry)),
        source_strides=(0, source.itemsize, *problem.source_strides),
        result_strides=(result.itemsize, 0, *problem.result_strides),
        array_axes=problem.array_axes and (None, None, *problem.array_axes),
        fill_axis=1,
    )


def split_weights(weights: np.ndarray, source: np.dtype, compute: np.dtype) -> np.ndarray:
    real, imaginary = weights.real, weights.imag
    if source.kind != "c":
        return np.array([[real], [imaginary]], compute)
    bank = np.array([[real, imaginary], [imaginary, real]], compute)
    np.negative(bank[0, 1, ...], bank[0, 1, ...])
    return bank
