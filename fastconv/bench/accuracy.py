"""How far a result is from the right answer, in units of eps·Σ|x||k|."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

BOUND = 1000.0
CHUNK = 1 << 15  # outputs compared at a time, so that the temporaries stay in cache
SAMPLED_PRODUCTS = 1 << 20
# A float64 FFT's error stayed under 6 eps of max|x|·Σ|k| on photographs, spikes and sinusoids.
FFT_SLACK = 32 * np.finfo(np.float64).eps


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The worst output's error, against its own window sum and against the largest one."""

    own: float
    largest: float
    fault: str = ""  # what is wrong, where a number cannot say it

    @classmethod
    def faulty(cls, fault: str) -> "Accuracy":
        return cls(own=math.inf, largest=math.inf, fault=fault)

    def complaint(self, ours: bool = True, tolerance: float = BOUND) -> str:
        """Why the result is wrong, or "" if it is right. Ours meet the stricter measure."""
        error, basis = (self.own, "its own") if ours else (self.largest, "the largest")
        if self.fault or error <= tolerance:
            return self.fault
        return f"an output is off by {error:.3g} eps of {basis} window sum; {tolerance:g} allowed"


Check = Callable[[Any], Accuracy]


@dataclass(frozen=True, kw_only=True)
class Expected:
    """A check of every output against `values`, which are NaN where it must not be finite."""

    values: np.ndarray
    sums: np.ndarray  # Σ|x||k| of each output
    dtype: str  # of the result; an integer result may also be rounded
    slack: float = 0.0  # the error of `values` and `sums` themselves

    def __call__(self, result: Any) -> Accuracy:
        result = np.asarray(result)
        if result.shape != self.values.shape:
            return Accuracy.faulty(f"the result has shape {result.shape}, not {self.values.shape}")
        if result.dtype.kind not in "iufc":
            return Accuracy.faulty(f"the result has dtype {result.dtype}, not {self.dtype}")
        rounded = np.dtype(self.dtype).kind in "iu"
        eps = float(np.finfo(np.result_type(self.dtype, np.float32) if rounded else self.dtype).eps)
        flat = result.ravel(), self.values.ravel(), self.sums.ravel()
        own = worst = 0.0
        for start in range(0, result.size, CHUNK):
            got, right, sums = (array[start : start + CHUNK] for array in flat)
            error = np.abs(got - right)
            if not np.isfinite(error.max()):
                if (np.isfinite(got) == np.isnan(right)).any():
                    return Accuracy.faulty("NaN or Inf is in the wrong outputs")
                error[np.isnan(right)] = 0
            error -= self.slack + 0.5 * rounded
            worst = max(worst, float(error.max()))
            with np.errstate(over="ignore"):
                own = max(own, float((error / (sums + max(self.slack, 1e-300))).max()))
        return Accuracy(own=own / eps, largest=worst / eps / max(float(self.sums.max()), 1e-300))


@dataclass(frozen=True, kw_only=True)
class CorrelationCheck:
    """Every output against an FFT, and a sample against long sums, which have no FFT noise."""

    whole: Expected
    sample: Expected
    where: tuple[np.ndarray, ...]

    def __call__(self, result: Any) -> Accuracy:
        whole = self.whole(result)
        if whole.fault:
            return whole
        sample = self.sample(np.asarray(result)[self.where])
        return Accuracy(own=max(whole.own, sample.own), largest=max(whole.largest, sample.largest))


@dataclass(frozen=True, kw_only=True)
class MatrixCheck:
    """Judges a matrix by its product with positive random data, in which every entry counts."""

    probe: np.ndarray
    product: Check
    output_shape: tuple[int, ...]

    def __call__(self, matrix: Any) -> Accuracy:
        shape = math.prod(self.output_shape), self.probe.size
        if np.shape(matrix) != shape:
            return Accuracy.faulty(f"the matrix has shape {np.shape(matrix)}, not {shape}")
        return self.product((matrix @ self.probe.ravel()).reshape(self.output_shape))


def expect_correlation(
    x: np.ndarray,
    kernel: np.ndarray,
    padding: Sequence[tuple[int, int]],
    pad_mode: Any = "constant",
    *,
    stride: Sequence[int] = (),
    dtype: str | None = None,
) -> CorrelationCheck:
    """The check for Σ x·k over each window of `x`, which is extended as `np.pad` does.

    Axes of `x` after the kernel's are channels. The result has `dtype`, or else that of `x`.
    """
    dtype, channels = dtype or x.dtype.name, x.ndim - kernel.ndim
    padded = widened(np.pad(x, [*padding, *[(0, 0)] * channels], pad_mode))
    kernel = widened(kernel).reshape(kernel.shape + (1,) * channels)
    kept = tuple(slice(None, None, step) for step in stride)
    invalid = ~np.isfinite(padded)
    padded[invalid] = 0
    magnitudes = np.abs(padded)
    values = _fft_correlate(padded, kernel)[kept]
    sums = np.maximum(_fft_correlate(magnitudes, np.abs(kernel))[kept], 0)

    where = _sample(values.shape, int(np.clip(SAMPLED_PRODUCTS // kernel.size, 4, 4096)))
    # The largest window joins the sample, so that both checks mean the same by "largest".
    where = tuple(map(np.append, where, np.unravel_index(sums.argmax(), sums.shape)))
    windows = sliding_window_view(padded, kernel.shape)[kept][where].reshape(-1, kernel.size)
    products = windows.astype(np.result_type(windows, np.longdouble)) * kernel.ravel()
    exact, exact_sums = products.sum(axis=1), np.abs(products).sum(axis=1)
    if invalid.any():
        values[_fft_correlate(widened(invalid), np.ones(kernel.shape))[kept] > 0.5] = np.nan
        exact[np.isnan(values[where])] = np.nan
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        values, exact = (np.clip(v, limits.min, limits.max) for v in (values, exact))

    slack = float(FFT_SLACK * magnitudes.max() * np.abs(kernel).sum())
    return CorrelationCheck(
        whole=Expected(values=values, sums=sums, dtype=dtype, slack=slack),
        sample=Expected(values=exact, sums=exact_sums, dtype=dtype),
        where=where,
    )


def widened(values: Any) -> Any:
    """A copy of an array or a sparse matrix, in float64 or complex128."""
    return values.astype(np.result_type(values.dtype, np.float64))


def _sample(shape: tuple[int, ...], count: int) -> tuple[np.ndarray, ...]:
    """Seeded output positions. Clipping puts about a third of them on an edge or a corner."""
    rng = np.random.default_rng(0)
    return tuple(np.clip(rng.uniform(-0.1, 1.1, count) * n, 0, n - 1).astype(int) for n in shape)


def _fft_correlate(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Valid-mode correlation. Only the axes that the kernel spans are transformed."""
    if np.iscomplexobj(kernel):
        return _fft_correlate(x, kernel.real) + 1j * _fft_correlate(x, kernel.imag)
    if np.iscomplexobj(x):
        return _fft_correlate(x.real, kernel) + 1j * _fft_correlate(x.imag, kernel)
    axes = [axis for axis, length in enumerate(kernel.shape) if length > 1] or [0]
    lengths = [scipy.fft.next_fast_len(x.shape[axis], real=True) for axis in axes]
    with scipy.fft.set_workers(-1):
        spectrum = scipy.fft.rfftn(x, lengths, axes)
        spectrum *= scipy.fft.rfftn(np.flip(kernel), lengths, axes)
        circular = scipy.fft.irfftn(spectrum, lengths, axes, overwrite_x=True)
    valid = tuple(slice(k - 1, n) for n, k in zip(x.shape, kernel.shape, strict=True))
    return np.ascontiguousarray(circular[valid])
