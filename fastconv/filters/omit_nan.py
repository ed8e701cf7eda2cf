"""`nan="omit"`: Y = Σ x·k over the present samples, divided by their share of Σk."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core import dtypes
from fastconv.core.first_use import load
from fastconv.core.float_mode import lasting
from fastconv.core.slabs import Slab
from fastconv.filters.correlation import Correlation
from fastconv.filters.stepwise import Stepwise, add_into, working_dtype

SUM_ERROR = 1000 * float(np.finfo(np.float64).eps)  # of Σ|k|, in any method's float64 sum


class Shares(NamedTuple):
    """What follows from the kernel's values."""

    weights: np.ndarray  # k / Σk
    signed: bool  # so a sum of them can cancel
    tolerance: float  # a sum below this part of Σ|k| is rounding error, and counts as 0


def _nan_like(samples: np.ndarray) -> np.ndarray:
    nan = complex(np.nan, np.nan) if samples.dtype.kind == "c" else np.nan
    return np.array(nan, np.promote_types(samples.dtype, np.float32))


class Omission(Stepwise):
    """`plain`, leaving out NaN and masked samples.

    `correlation(geometry, source, kernel, **changes)` builds another like `plain`.
    """

    def __init__(
        self, plain: Correlation, kernel: np.dtype, correlation: Callable[..., Correlation]
    ) -> None:
        super().__init__(plain.geometry, plain.dtype)
        is_complex = plain.dtype.kind == "c"
        self._work = working_dtype(plain.source, plain.dtype, is_complex)
        self._wide = np.result_type(kernel, np.float64)
        real = dtypes.real_part(self._work)
        share = functools.partial(correlation, plain.geometry, np.dtype(bool), method="auto")
        self._steps = {
            "plain": plain,
            "sum": correlation(plain.geometry, plain.source, kernel, result=self._work),
            "share": share(real, result=real, fill=1),
            "signed share": share(self._wide, result=self._wide, fill=1),
            "lost share": share(self._wide, result=self._wide, fill=0),
            "magnitude": share(dtypes.FLOAT64, result=dtypes.FLOAT64, fill=1),
        }

    @np.errstate(all="ignore")
    def shares(self, kernel: np.ndarray) -> Shares:
        """Raises ValueError for a kernel by whose sum nothing can be scaled."""
        weights = kernel.astype(self._wide)
        if not np.isfinite(weights).all():
            raise ValueError(
                "nan='omit' leaves out samples of the input, but the kernel holds NaN or Inf: pass "
                "the samples first and finite weights second"
            )
        banks = [number for number, axis in enumerate(self.geometry) if axis.bank]
        taps = tuple(number for number in range(kernel.ndim) if number not in banks)
        precision = 0 if dtypes.is_integer(kernel.dtype) else float(np.finfo(kernel.dtype).eps)
        tolerance = max(SUM_ERROR, 2 * precision)
        total = weights.sum(taps, keepdims=True)
        if (abs(total) <= tolerance * abs(weights).sum(taps, keepdims=True)).any():
            raise ValueError(
                "nan='omit' multiplies by the sum of the kernel, which is zero to within rounding: "
                "use nan='propagate', or fill the gaps first with a smoothing kernel"
            )
        weights /= total
        return Shares(weights, kernel.dtype.kind == "c" or bool((weights < 0).any()), tolerance)

    def compute(
        self,
        slab: Slab,
        x: np.ndarray,
        kernel: np.ndarray,
        out: np.ndarray,
        workers: int | None,
        memo: dict,
    ) -> None:
        shares = memo.get(Shares) or memo.setdefault(Shares, lasting(self.shares, kernel))
        geometry = slab.geometry

        def run(name: str, samples: np.ndarray, weights: np.ndarray, out: Any = None) -> np.ndarray:
            # In a bank, slabs of one geometry differ in their weights.
            kept = None if geometry.is_bank else memo.setdefault((name, geometry), {})
            step = self._steps[name].on(geometry)
            return step(samples, slab.weights(weights), out, workers, kept)

        samples, ma = slab.samples(x), load("numpy.ma")
        absent, samples = ma.getmask(samples), np.asarray(samples)
        is_marked = absent is np.ma.nomask and samples.dtype.kind == "f"  # by NaN alone
        if samples.dtype.kind in "fc":
            absent = np.isnan(samples) if absent is ma.nomask else np.isnan(samples) | absent
        if not absent.any():
            run("plain", samples, kernel, out)
            return

        total = run("sum", np.where(absent, np.zeros((), samples.dtype), samples), kernel)
        absent, present = np.asarray(absent), np.asarray(~absent)
        if shares.signed:
            share = run("signed share", present, shares.weights)
            # Whole windows keep their plain sums, however badly the kernel's own sum cancels.
            share[run("lost share", absent, shares.weights) == 0] = 1
            size, magnitudes = abs(share), np.asarray(abs(shares.weights))
            with np.errstate(all="ignore"):
                if (size <= shares.tolerance * magnitudes.sum()).any():
                    share[size <= shares.tolerance * run("magnitude", present, magnitudes)] = np.nan
        else:
            share = run("share", present, shares.weights)  # 0 only where `total` is: NaN
        with np.errstate(all="ignore"):
            means = np.divide(total, share, out=total if dtypes.is_integer(out.dtype) else out)
        gaps = samples if is_marked else np.where(absent, _nan_like(samples), samples)
        flat = self._steps["sum"].on(geometry).flat_values(gaps, slab.weights(kernel), workers)
        if (found := np.isfinite(flat)).any():
            with np.errstate(all="ignore"):
                np.copyto(means, flat, where=found & ~np.isnan(means))
        if dtypes.is_integer(out.dtype):
            add_into(out, total[np.newaxis], self._steps["plain"].clip, "dtype", workers)
