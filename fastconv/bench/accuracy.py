"""How far a result is from the right answer, in units of eps·Σ|x||k|."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

BOUND = 1000.0
CHUNK = 1 << 15  # outputs compared at a time, so that the temporaries stay in cache
SAMPLED_PRODUCTS = 1 << 20
# A float64 FFT's error stayed under 6 eps of max|x|·Σ|k| on photographs, spikes and sinusoids.
FFT_SLACK = 32 * np.finfo(np.float64).eps
Position = tuple[Any, ...]


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The worst output's error, against its own window sum and against the largest one."""

    own: float
    largest: float
    own_at: Position = ()
    largest_at: Position = ()
    fault: str = ""  # what is wrong, where a number cannot say it
    # The outputs and what they were compared with, in which `diagnosis` looks for a cause.
    evidence: tuple[np.ndarray, "Expected"] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def faulty(cls, fault: str, at: Position = ()) -> "Accuracy":
        return cls(own=math.inf, largest=math.inf, own_at=at, largest_at=at, fault=fault)

    @classmethod
    def worst(cls, *parts: "Accuracy") -> "Accuracy":
        largest = max(parts, key=lambda part: part.largest)
        own = max(parts, key=lambda part: (bool(part.fault), part.own))
        return replace(own, largest=largest.largest, largest_at=largest.largest_at)

    def placed(self, locate: Callable[..., Position]) -> "Accuracy":
        """For a check of a part of a result: `locate` turns its indices into the result's."""
        own_at, largest_at = (at and locate(*at) for at in (self.own_at, self.largest_at))
        return replace(self, own_at=own_at, largest_at=largest_at)

    def complaint(self, ours: bool = True, tolerance: float = BOUND) -> str:
        """Why the result is wrong, or "" if it is right. Ours meet the stricter measure."""
        error, at = (self.own, self.own_at) if ours else (self.largest, self.largest_at)
        place = f" at [{', '.join(map(str, at))}]" if at else ""
        if self.fault:
            return self.fault + place
        if error <= tolerance:
            return ""
        return (
            f"the output{place} is off by {error:.3g} eps of "
            f"{'its own' if ours else 'the largest'} window sum; {tolerance:g} allowed"
        )


Check = Callable[[Any], Accuracy]


def precision(dtype: Any) -> np.finfo:
    """That of the sums behind a result of `dtype`."""
    return np.finfo(np.result_type(dtype, np.float32))


def huge(dtype: Any) -> float:
    """The size from which a sample's square overflows. Rasters use such values for "no data"."""
    return math.sqrt(precision(dtype).max)


@dataclass(frozen=True, kw_only=True)
class Expected:
    """A check of every output against `values`, which are NaN where it must not be finite.

    An output with a huge sum may overflow. It is judged by that sum alone, and excuses no other.
    """

    values: np.ndarray
    sums: np.ndarray  # Σ|x||k| of each output
    dtype: str  # of the result; an integer result may also be rounded
    slack: float = 0.0  # the error of `values` and `sums` themselves
    margins: tuple[int, ...] = ()  # for each axis, the outputs at its ends that reach the padding

    @property
    def largest_sum(self) -> float:
        return float(self.sums.max(where=self.sums < huge(self.dtype), initial=1e-300))

    @property
    def allowance(self) -> float:
        """The error that does not count."""
        return self.slack + 0.5 * (np.dtype(self.dtype).kind in "iu")

    @np.errstate(all="ignore")
    def __call__(self, result: Any) -> Accuracy:
        result = np.asarray(result)
        if result.shape != self.values.shape:
            return Accuracy.faulty(f"the result has shape {result.shape}, not {self.values.shape}")
        if result.dtype.kind not in "iufc":
            return Accuracy.faulty(f"the result has dtype {result.dtype}, not {self.dtype}")
        flat, largest_sum = (
            (result.ravel(), self.values.ravel(), self.sums.ravel()),
            self.largest_sum,
        )
        own = largest = 0.0, 0  # the error and its flat index
        for start in range(0, result.size, CHUNK):
            got, right, sums = (array[start : start + CHUNK] for array in flat)
            error = np.abs(got - right)
            if not np.isfinite(error.max()):
                misplaced = (np.isfinite(got) != np.isfinite(right)) & (sums < huge(self.dtype))
                if misplaced.any():
                    at = np.unravel_index(start + misplaced.argmax(), result.shape)
                    return Accuracy.faulty("NaN or Inf is in the wrong outputs, first", at)
                error[~(np.isfinite(got) & np.isfinite(right) & np.isfinite(sums))] = 0
            error -= self.allowance
            own = max(own, _peak(error / np.fmax(sums + self.slack, 1e-300), start))
            largest = max(largest, _peak(error / np.fmax(sums, largest_sum), start))
        eps = float(precision(self.dtype).eps)
        return Accuracy(
            own=own[0] / eps,
            largest=largest[0] / eps,
            own_at=np.unravel_index(own[1], result.shape),
            largest_at=np.unravel_index(largest[1], result.shape),
            evidence=(result, self),
        )


def _peak(errors: np.ndarray, start: int) -> tuple[float, int]:
    at = int(errors.argmax())
    return float(errors[at]), start + at


@dataclass(frozen=True, kw_only=True)
class CorrelationCheck:
    """Every output against an FFT or SciPy's loop, and a sample against long sums."""

    whole: Expected
    sample: Expected
    where: tuple[np.ndarray, ...]

    def __call__(self, result: Any) -> Accuracy:
        whole = self.whole(result)
        if whole.fault:
            return whole
        sample = self.sample(np.asarray(result)[self.where])
        sample = sample.placed(lambda at: tuple(axis[at] for axis in self.where))
        return replace(Accuracy.worst(whole, sample), evidence=whole.evidence)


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


@dataclass(frozen=True)
class SeveralChecks:
    """Judges some of a program's results, by their numbers."""

    checks: dict[int, Check]

    def __call__(self, results: Any) -> Accuracy:
        return Accuracy.worst(*(self._judge(results, number) for number in self.checks))

    def _judge(self, results: Any, number: int) -> Accuracy:
        return self.checks[number](results[number]).placed(lambda *at: (number, *at))


def expect_correlation(
    x: np.ndarray,
    kernel: np.ndarray,
    padding: Sequence[tuple[int, int]],
    pad_mode: Any = "constant",
    *,
    stride: Sequence[int] = (),
    dtype: str | None = None,
    by_scipy: bool = False,
) -> CorrelationCheck:
    """The check for Σ x·k over each window of `x`, which is extended as `np.pad` does.

    Axes of `x` after the kernel's are channels. The result has `dtype`, or else that of `x`.
    `by_scipy` takes the values from `scipy.signal.correlate2d`, and not from an FFT.
    """
    dtype, channels = dtype or x.dtype.name, x.ndim - kernel.ndim
    padded = widened(np.pad(x, [*padding, *[(0, 0)] * channels], pad_mode))
    kernel = widened(kernel).reshape(kernel.shape + (1,) * channels)
    kept = tuple(slice(None, None, step) for step in stride)
    valid = _scipy_correlate if by_scipy else _fft_correlate
    invalid = ~np.isfinite(padded)
    padded[invalid] = 0
    # No-data values are summed apart, or their rounding errors would swamp every other window.
    no_data = np.abs(padded) >= huge(dtype)
    extremes = np.where(no_data, padded, 0) if no_data.any() else None
    padded[no_data] = 0
    magnitudes = np.abs(padded)
    values = valid(padded, kernel)[kept]
    sums = np.maximum(_fft_correlate(magnitudes, np.abs(kernel))[kept], 0)

    def reached(samples: np.ndarray, taps: np.ndarray) -> np.ndarray:
        return _fft_correlate(widened(samples), widened(taps))[kept] > 0.5

    every_tap, special = np.ones(kernel.shape), np.zeros(values.shape, bool)
    if extremes is not None:
        special, peak, most = reached(no_data, every_tap), abs(extremes).max(), np.finfo(float).max
        with np.errstate(over="ignore"):
            added = _fft_correlate(extremes / peak, kernel)[kept][special] * peak
            values[special] += np.nan_to_num(added)
            sums[special] = np.clip(peak * np.abs(kernel).sum(), huge(dtype), most)
    if invalid.any():
        touched, spoiled = reached(invalid, every_tap), reached(invalid, kernel != 0)
        sums[touched & ~spoiled] = np.inf  # libraries differ on whether 0·NaN takes part
        values[spoiled] = np.nan
        special |= touched

    where = _sample(values.shape, int(np.clip(SAMPLED_PRODUCTS // kernel.size, 4, 4096)))
    # The largest window joins the sample, so that both checks mean the same by "largest".
    largest = np.where(sums < huge(dtype), sums, 0).argmax()
    where = tuple(map(np.append, where, np.unravel_index(largest, sums.shape)))
    windows = sliding_window_view(padded, kernel.shape)[kept][where].reshape(-1, kernel.size)
    products = windows.astype(np.result_type(windows, np.longdouble)) * kernel.ravel()
    exact = np.where(special[where], values[where], products.sum(axis=1))
    exact_sums = np.where(special[where], sums[where], np.abs(products).sum(axis=1))
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        values, exact = (np.clip(v, limits.min, limits.max) for v in (values, exact))

    slack = float(FFT_SLACK * magnitudes.max() * np.abs(kernel).sum())
    margins = (*map(max, padding), *[0] * channels)
    return CorrelationCheck(
        whole=Expected(values=values, sums=sums, dtype=dtype, slack=slack, margins=margins),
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


def _scipy_correlate(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    from scipy.signal import correlate2d

    return correlate2d(x, kernel.conj(), "valid")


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
