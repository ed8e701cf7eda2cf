"""SciPy's ndimage arguments, refused with the exceptions and phrases that its callers expect."""

import contextlib
import math
import numbers
import operator
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.exceptions import AxisError
from numpy.lib.array_utils import normalize_axis_index

from fastconv.core.arrays import checked_dtype
from fastconv.core.boundary import FILL, MIRROR, NEAREST, SYMM, WRAP
from fastconv.core.geometry import Axis, integer
from fastconv.core.masks import is_labelled, is_lazy, is_stored
from fastconv.core.results import checked_out

NAMES_OF_DTYPES = (type, np.dtype, str)
MODES = {
    "reflect": SYMM,
    "constant": FILL,
    "nearest": NEAREST,
    "mirror": MIRROR,
    "wrap": WRAP,
    "grid-mirror": SYMM,
    "grid-constant": FILL,
    "grid-wrap": WRAP,
}


def is_sequence(value: Any) -> bool:
    return not isinstance(value, str) and np.iterable(value)


def each(name: str, value: Any, count: int) -> list:
    """`value` for each of `count` axes, given one for all or one each."""
    values = list(value) if is_sequence(value) else [value] * count
    if len(values) != count:
        raise RuntimeError(
            f"sequence argument must have length equal to input rank: {name} is {value!r}, for "
            f"{count} axes"
        )
    return values


def real(name: str, value: Any) -> float:
    if not isinstance(value, str):
        with contextlib.suppress(TypeError):
            return float(value)
    raise TypeError(f"{name} must be a real number, not {value!r}")


def checked_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(integer("axis", axis), ndim)


def checked_axes(axes: Any, ndim: int) -> list[int]:
    """Distinct non-negative axes in the order given; all of them for None. There may be none."""
    if axes is None:
        return list(range(ndim))
    if not (np.isscalar(axes) or isinstance(axes, Iterable)):
        raise ValueError(f"axes must be an integer, iterable of integers, or None; got {axes!r}")
    given: Any = axes if is_sequence(axes) else [axes]
    try:
        named = list(map(operator.index, given))
    except TypeError as error:
        raise TypeError(f"axes is {axes!r}, but {error}") from None
    for axis in named:
        if not -ndim <= axis < ndim:
            raise AxisError(f"specified axis: {axis} is out of range for {ndim} dimensions")
    if len({axis % ndim for axis in named}) < len(named):
        raise ValueError(f"axes must be unique; got {axes!r}")
    return [axis % ndim for axis in named]


def filtered_axis(size: int, taps: int, mode: Any, origin: Any = 0, flip: bool = False) -> Axis:
    """An axis with one output for each sample. `flip` places the taps as `convolve` does."""
    if not (isinstance(mode, str) and mode in MODES):
        names = ", ".join(map(repr, MODES))
        raise RuntimeError(f"boundary mode not supported: mode is {mode!r}, not one of {names}")
    origin = integer("origin", origin)
    if not -(taps // 2) <= origin <= (taps - 1) // 2:
        raise ValueError(
            f"Invalid origin: {origin} is an invalid origin for {taps} weights; origin must "
            f"satisfy {-(taps // 2)} <= origin <= {(taps - 1) // 2}"
        )
    before = (taps - 1) // 2 - origin if flip else taps // 2 + origin
    return Axis(size, taps, before, taps - 1 - before, MODES[mode])


def gaussian_radius(sigma: float, truncate: Any, radius: Any) -> int:
    if radius is None:
        reach = real("truncate", truncate) * sigma
        if not math.isfinite(reach):
            raise ValueError(f"sigma and truncate must be finite, not {sigma} and {truncate}")
        radius = int(reach + 0.5)
    if not isinstance(radius, numbers.Integral) or radius < 0:
        raise ValueError(
            f"Radius must be a nonnegative integer. It is {radius!r}, with sigma={sigma} and "
            f"truncate={truncate}"
        )
    return int(radius)


def checked_output(
    output: Any, shape: tuple[int, ...], is_complex: bool, promotes: bool
) -> tuple[np.dtype, Any]:
    """The dtype that `output` asks for, and the array to write into if it is one.

    For a complex result, some of SciPy's functions promote a real dtype and the others refuse it.
    """
    out = None
    is_array = isinstance(output, np.ndarray) or is_lazy(output)
    if is_array or is_labelled(output) or is_stored(output):
        if output.shape != shape:
            raise RuntimeError(f"output shape not correct: {output.shape}, for an input of {shape}")
        out = checked_out(output, shape, "output") if is_array else output
    elif not isinstance(output, NAMES_OF_DTYPES):
        raise TypeError(
            f"output must be a NumPy array, a dtype or None, not {type(output).__name__}"
        )
    elif isinstance(output, str) and output in (*MODES, "full", "same", "valid"):
        raise TypeError(
            f"output is {output!r}, but must be a dtype or an array: the result has the input's "
            "shape, and mode= names the boundary"
        )
    elif isinstance(output, str) and np.dtype(output).kind not in "iufc":
        raise RuntimeError(f"output must have numeric dtype, not {output!r}")
    dtype = checked_dtype("output", output if out is None else out.dtype)
    if is_complex and dtype.kind != "c":
        if not (promotes and isinstance(output, type | np.dtype)):
            raise RuntimeError(f"output must have complex dtype, as the result does, not {dtype}")
        warnings.warn("promoting specified output dtype to complex", stacklevel=4)
        dtype = np.promote_types(dtype, np.complex64)
    return dtype, out
