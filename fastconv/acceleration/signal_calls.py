"""Which calls of `scipy.signal` we serve. A rule returns the result, or the reason why not."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.signal import choose_conv_method

from fastconv import signal
from fastconv.acceleration import reasons
from fastconv.acceleration.reasons import FLOATS, INTEGERS, NUMBERS, Arguments
from fastconv.core.slabs import is_finite_throughout
from fastconv.cpu import tuning

MODES, BOUNDARIES = ("full", "same", "valid"), ("fill", "wrap", "symm")
LEAST_COMPLEX_SAMPLES = 2000  # to resample with complex weights, which takes two passes
SHARED_PLAN_TAPS = 128  # a larger kernel may take the FFT, whose plans serve few shapes
# Programs filter warnings by their text, so this is SciPy's.
FFT_WARNING = (
    "Use of fft convolution on input with NAN or inf results in NAN or inf output. "
    "Consider using method='direct' instead."
)


def _rule(
    scipy_seconds: Callable[[np.ndarray, np.ndarray, Arguments], float],
    serve: Callable[[np.ndarray, np.ndarray, Arguments], Any],
) -> Callable[[Arguments], Any]:
    def rule(arguments: Arguments) -> Any:
        x, kernel = arguments["in1"], arguments["in2"]
        if type(x) is not type(kernel):
            return reasons.NOT_AN_ARRAY
        shares_plan = x.ndim < 3 and kernel.size <= SHARED_PLAN_TAPS
        least = tuning.SERVING_SECONDS if shares_plan else tuning.PLANNING_SECONDS
        if scipy_seconds(x, kernel, arguments) < least:
            return reasons.TOO_SMALL
        if x.dtype not in NUMBERS or kernel.dtype not in NUMBERS:
            return reasons.DTYPE
        if x.ndim != kernel.ndim or arguments["mode"] not in MODES:
            return reasons.OPTION
        if not is_finite_throughout(kernel if kernel.size <= x.size else x):
            return reasons.ODD_WEIGHTS  # ours would also meet the zeros beyond the other array
        result = serve(x, kernel, arguments)
        return result if type(result) is str or result.base is None else result.copy()

    return rule


def _products(x: np.ndarray, kernel: np.ndarray, mode: str) -> int:
    if mode == "valid":
        return (abs(x.size - kernel.size) + 1) * min(x.size, kernel.size)
    return x.size * kernel.size


def _fft_seconds(x: np.ndarray, kernel: np.ndarray, _: Arguments) -> float:
    return tuning.SCIPY_FFT_SECONDS + (x.size + kernel.size) * tuning.SCIPY_FFT_SAMPLE_SECONDS


def _seconds(x: np.ndarray, kernel: np.ndarray, arguments: Arguments) -> float:
    each = tuning.NUMPY_PRODUCT_SECONDS if x.ndim == 1 else tuning.SCIPY_ND_PRODUCT_SECONDS
    direct, method = _products(x, kernel, arguments["mode"]) * each, arguments["method"]
    if x.ndim == 1:
        direct += x.size * tuning.NUMPY_OUTPUT_SECONDS
    if method == "direct" or (method == "auto" and direct < tuning.SERVING_SECONDS):
        return direct
    fft = _fft_seconds(x, kernel, arguments)
    return fft if method == "fft" else min(direct, fft)


def _seconds_2d(x: np.ndarray, kernel: np.ndarray, arguments: Arguments) -> float:
    return _products(x, kernel, arguments["mode"]) * tuning.SCIPY_2D_PRODUCT_SECONDS


@functools.lru_cache(256)
def _scipy_method(shape: tuple[int, ...], kernel_shape: tuple[int, ...], mode: str) -> str:
    """The one that it takes for floats of these shapes."""
    return choose_conv_method(np.broadcast_to(0.0, shape), np.broadcast_to(0.0, kernel_shape), mode)


def _n_dimensional(ours: Callable[..., Any]) -> Callable[[Arguments], Any]:
    def serve(x: np.ndarray, kernel: np.ndarray, arguments: Arguments) -> Any:
        mode, method, dtypes = arguments["mode"], arguments["method"], {x.dtype, kernel.dtype}
        if method not in ("auto", "direct", "fft"):
            return reasons.OPTION
        if not dtypes <= FLOATS | INTEGERS:
            return reasons.DTYPE
        if dtypes <= INTEGERS:  # exact by either method
            method = "direct"
        elif method == "auto" and dtypes <= FLOATS:
            method = _scipy_method(x.shape, kernel.shape, mode)
        elif method == "auto":
            method = choose_conv_method(x, kernel, mode)
        if method == "direct":
            return ours(x, kernel, mode)
        result = ours(x, kernel, mode, accuracy="peak")
        if not is_finite_throughout(x if kernel.size <= x.size else kernel):
            warnings.warn(FFT_WARNING, RuntimeWarning, stacklevel=5)
        return result

    return _rule(_seconds, serve)


def _by_fft(x: np.ndarray, kernel: np.ndarray, arguments: Arguments) -> Any:
    return signal.fftconvolve(x, kernel, arguments["mode"], arguments["axes"], accuracy="peak")


def _two_dimensional(ours: Callable[..., Any]) -> Callable[[Arguments], Any]:
    def serve(x: np.ndarray, kernel: np.ndarray, arguments: Arguments) -> Any:
        boundary, fill = arguments["boundary"], arguments["fillvalue"]
        if x.dtype.kind == kernel.dtype.kind == "b":
            return reasons.DTYPE
        if boundary not in BOUNDARIES or not isinstance(fill, reasons.REALS):
            return reasons.OPTION
        if x.ndim == 2 and (kernel.shape[0] > x.shape[0] or kernel.shape[1] > x.shape[1]):
            return reasons.LARGE_KERNEL
        return ours(x, kernel, arguments["mode"], boundary, fill)

    return _rule(_seconds_2d, serve)


def _resampling(arguments: Arguments) -> Any:
    x, h = arguments["x"], np.asarray(arguments["h"])
    if x.dtype not in NUMBERS or h.dtype not in NUMBERS:
        return reasons.DTYPE
    if not is_finite_throughout(h):
        return reasons.ODD_WEIGHTS
    if h.size < arguments["down"] or (h.dtype.kind == "c" and x.size < LEAST_COMPLEX_SAMPLES):
        return reasons.TOO_SMALL  # in the first case SciPy skips the samples between its windows
    if not isinstance(arguments["cval"], reasons.REALS):
        return reasons.OPTION
    is_padded_with_zeros = arguments["mode"] == "constant" and not arguments["cval"]
    if not is_padded_with_zeros and h.size >= x.shape[arguments["axis"]] * arguments["up"]:
        return reasons.LARGE_KERNEL
    return signal.upfirdn(**arguments)


RULES = {
    "upfirdn": _resampling,
    "correlate": _n_dimensional(signal.correlate),
    "convolve": _n_dimensional(signal.convolve),
    "correlate2d": _two_dimensional(signal.correlate2d),
    "convolve2d": _two_dimensional(signal.convolve2d),
    "fftconvolve": _rule(_fft_seconds, _by_fft),
    "oaconvolve": _rule(_fft_seconds, _by_fft),
}
