"""Which calls of `scipy.ndimage` we serve. A rule returns the result, or the reason why not."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv import ndimage
from fastconv.acceleration import reasons
from fastconv.acceleration.reasons import FLOATS, INTEGERS, NUMBERS, Arguments
from fastconv.core.arrays import STAGGERED_BYTES
from fastconv.cpu import tuning
from fastconv.ndimage.arguments import is_sequence

EPS = float(np.finfo(np.float64).eps)
# `correlate1d` takes weights for symmetric if they are so to within EPS, however small they are.
LEAST_PEAK_WEIGHT = 1e-3 * math.sqrt(EPS)
OUR_KEYWORDS = frozenset({"method", "accuracy", "nan", "clip", "workers"})


def _result_dtype(natural: np.dtype, output: Any) -> np.dtype:
    if output is None:
        return natural
    return output.dtype if isinstance(output, np.ndarray) else np.dtype(output)


def _serve(
    ours: Callable[..., Any], arguments: Arguments, natural: np.dtype, result: np.dtype
) -> Any:
    if arguments["input"].dtype not in NUMBERS or (natural.kind == "c") != (result.kind == "c"):
        return reasons.DTYPE
    if not isinstance(arguments["cval"], reasons.REALS):
        return reasons.OPTION
    if isinstance(arguments["output"], np.ndarray):
        arguments["output"] = np.asarray(arguments["output"])
    elif arguments["input"].size * result.itemsize >= STAGGERED_BYTES:  # ours might be a view
        arguments["output"] = np.empty(arguments["input"].shape, result)
    return ours(**arguments, accuracy="double")


def _float_weights(weights: np.ndarray, is_line: bool) -> np.ndarray | str:
    """Those that SciPy would use."""
    weights = weights.astype(complex if weights.dtype.kind == "c" else float, order="C")
    parts = weights.ravel().view(float)
    sizes = abs(parts)
    if not LEAST_PEAK_WEIGHT < sizes.item(sizes.argmax()) < math.inf:
        return reasons.ODD_WEIGHTS
    if not is_line and sizes.item(sizes.argmin()) <= EPS:
        parts[sizes <= EPS] = 0
    return weights


def _whole_weights(weights: np.ndarray, result: np.dtype) -> np.ndarray | str:
    """For an integer result, which is SciPy's if it is exact and fits."""
    if weights.dtype.kind == "c" or weights.item(0) % 1:
        return reasons.TRUNCATES
    least, greatest = weights.item(weights.argmin()), weights.item(weights.argmax())
    if (result.kind == "u" and least < 0) or not -(2**53) < least <= greatest < 2**53:
        return reasons.WRAPS  # nearly always, so it is not worth a try
    whole = weights.astype(np.int64)
    return whole if weights.dtype.kind != "f" or (whole == weights).all() else reasons.TRUNCATES


def _reaches_too_far(shape: tuple[int, ...], taps: tuple[int, ...], axes: Any) -> bool:
    """SciPy's boundaries go their own way after the first reflections."""
    if axes is not None:
        shape = tuple(shape[axis] for axis in sorted(np.atleast_1d(axes) % len(shape)))
    return any(count > 2 * size for size, count in zip(shape, taps, strict=True))


def _overlaps(x: np.ndarray, output: Any) -> bool:
    """Where SciPy adds several terms, its later ones would then read its earlier ones."""
    return isinstance(output, np.ndarray) and np.may_share_memory(x, output)


def _weighted(ours: Callable[..., Any], is_line: bool) -> Callable[[Arguments], Any]:
    def rule(arguments: Arguments) -> Any:
        x, given = arguments["input"], np.asarray(arguments["weights"])
        seconds = x.size * given.size * tuning.SCIPY_NDIMAGE_PRODUCT_SECONDS
        if seconds < (tuning.SERVING_SECONDS if given.ndim < 3 else tuning.PLANNING_SECONDS):
            return reasons.TOO_SMALL
        natural = np.promote_types(x.dtype, np.complex64) if given.dtype.kind == "c" else x.dtype
        result = _result_dtype(natural, arguments["output"])
        if result in FLOATS:
            weights = _float_weights(given, is_line)
        elif result in INTEGERS:
            weights = _whole_weights(given, result) if x.dtype.kind in "iub" else reasons.TRUNCATES
        else:
            return reasons.DTYPE
        if isinstance(weights, str):
            return weights
        if not is_line and _reaches_too_far(x.shape, weights.shape, arguments["axes"]):
            return reasons.LARGE_KERNEL
        if weights.dtype.kind == "c" and _overlaps(x, arguments["output"]):
            return reasons.OVERLAP
        arguments["weights"] = weights
        return _serve(ours, arguments, natural, result)

    return rule


def _named(ours: Callable[..., Any]) -> Callable[[Arguments], Any]:
    """For the filters that bring their own weights."""
    name = ours.__name__
    has_terms, is_line = name.endswith(("laplace", "magnitude")), name.endswith("1d")
    has_whole_weights = name in ("sobel", "prewitt", "laplace")

    def shares_plan(x: np.ndarray, arguments: Arguments) -> bool:
        """Volumes may plan for each shape, and derivatives past the first for each sigma."""
        order: Any = 2 if name == "gaussian_laplace" else arguments.get("order", 0)
        return (is_line or x.ndim < 3) and (max(order) if is_sequence(order) else order) < 2

    def rule(arguments: Arguments) -> Any:
        x, output = arguments["input"], arguments["output"]
        passes = 1 if is_line else x.ndim * x.ndim if has_terms and "sigma" in arguments else x.ndim
        seconds = x.size * passes * tuning.SCIPY_PASS_SAMPLE_SECONDS
        if seconds < tuning.SERVING_SECONDS:
            return reasons.TOO_SMALL
        result = x.dtype if output is None else _result_dtype(x.dtype, output)
        if result in INTEGERS:
            if not (has_whole_weights and x.dtype.kind in "iub") or arguments["cval"] % 1:
                return reasons.TRUNCATES
            if result.kind == "u" or result.itemsize <= x.itemsize < 4:
                return reasons.WRAPS  # too often to be worth a try
        elif result not in FLOATS:
            return reasons.DTYPE
        if seconds < tuning.PLANNING_SECONDS and not shares_plan(x, arguments):
            return reasons.TOO_SMALL
        if type(size := arguments.get("size")) is int and size > max(x.shape):
            return reasons.LARGE_KERNEL  # which costs SciPy's running mean nothing more
        if has_terms:
            if _overlaps(x, output):
                return reasons.OVERLAP
            if not OUR_KEYWORDS.isdisjoint(arguments):
                return reasons.OPTION
            if result.kind == "c":  # the sign of a root would follow the sign of a zero
                return reasons.DTYPE
        return _serve(ours, arguments, x.dtype, result)

    return rule


def _rule_for(name: str) -> Callable[[Arguments], Any]:
    ours = getattr(ndimage, name)
    has_weights = name.startswith(("correlate", "convolve"))
    return _weighted(ours, name.endswith("1d")) if has_weights else _named(ours)


RULES = {name: _rule_for(name) for name in ndimage.__all__}
