"""`nan="omit"`: Y = Σ x·k over the present samples, divided by their share of Σk.

Most filters do that box by box, in `cpu/filters/gaps.py`. The others take separate steps: those
that need the FFT, several passes or a GPU, complex ones, and kernels whose shares cancel.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastconv.core import dtypes, slabs
from fastconv.core.caching import cached, once
from fastconv.core.first_use import load
from fastconv.core.float_mode import lasting
from fastconv.core.geometry import Geometry
from fastconv.core.slabs import Slab
from fastconv.filters.correlation import Correlation
from fastconv.filters.stepwise import NeedsSteps, Stepwise, add_into, working_dtype

SUM_ERROR = 1000 * float(np.finfo(np.float64).eps)  # of Σ|k|, in any method's float64 sum
HARMLESS_CANCELLING = 16  # Σ|k| / |Σk|


class Shares(NamedTuple):
    """What follows from the kernel's values."""

    weights: Any  # k / Σk
    signed: bool  # so a sum of them can cancel
    tolerance: float  # a sum below this part of Σ|k| is rounding error, and counts as 0
    dtype: np.dtype  # that holds the least of them


def omits_nan(nan: Any) -> bool:
    if not (isinstance(nan, str) and nan in ("propagate", "omit")):
        raise ValueError(f"nan must be 'propagate' or 'omit', not {nan!r}")
    return nan == "omit"


@cached
def _step(build: Callable[..., Any], source: np.dtype, kernel: np.dtype, **changes: Any) -> Any:
    return build(source, kernel, **changes)


class Omission(Stepwise):
    """`plain`, leaving out NaN and masked samples.

    `build(source, kernel, result=..., **changes)` makes another like `plain`, from these dtypes.
    """

    def __init__(self, plain: Any, kernel: np.dtype, build: Callable[..., Any]) -> None:
        super().__init__(plain.geometry, plain.dtype)
        self._plain, self._kernel, self._build = plain, kernel, build
        self._marked = working_dtype(plain.source, plain.dtype, plain.source.kind == "c")
        self._exact_boxes: Correlation | None = None
        is_real = plain.dtype.kind != "c" and plain.fill == plain.fill  # a NaN fill is present
        if type(plain) is Correlation and is_real and plain.geometry.outputs * plain.geometry.taps:
            source = plain.source if plain.source.kind == "f" else self._marked
            self._exact_boxes = build(source, kernel, result=plain.dtype, omits_nan=True)
        self._in_boxes = self._exact_boxes  # or one for the whole class of sizes

    @once
    def widened(self) -> Self:
        wide = copy.copy(self)
        if self._in_boxes:
            wide._in_boxes, wide.least = self._in_boxes.widened, self._in_boxes.widened.least
        return wide

    def on(self, geometry: Geometry) -> Self:
        part = super().on(geometry)
        part.least, part._in_boxes = None, self._exact_boxes and self._exact_boxes.on(geometry)
        return part

    def __call__(
        self,
        x: np.ndarray,
        kernel: Any,
        out: np.ndarray | None = None,
        workers: int | None = None,
        memo: dict | None = None,
    ) -> np.ndarray:
        if self._in_boxes:
            try:
                if type(x) is np.ndarray and x.dtype.kind == "f":
                    return self._in_boxes(x, kernel, out, workers, memo)
                if x.size <= slabs.SLAB_SAMPLES and out is None and _is_masked(x):
                    marked = _with_nan(x, self._marked, workers)
                    return self._in_boxes(marked, kernel, None, workers, memo)
            except NeedsSteps:
                pass
        exact = self.on(self.geometry.resized(x.shape)) if self.least else self
        kept = None if memo is None else memo.setdefault(Omission, {})
        return Stepwise.__call__(exact, x, kernel, out, workers, kept)

    @np.errstate(all="ignore")
    def shares(self, kernel: Any) -> Shares:
        """Raises ValueError for a kernel by whose sum nothing can be scaled."""
        if isinstance(kernel, list):  # the factors of an average
            least = np.prod([factor[factor > 0].min() for factor in kernel])
            return Shares(kernel, False, SUM_ERROR, dtypes.dtype_to_hold(np.array([least])))
        weights = kernel.astype(np.result_type(kernel, np.float64))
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
        signed = kernel.dtype.kind == "c" or bool((weights < 0).any())
        is_narrow = kernel.dtype.char not in "dD"  # then the plain filter's sums are so too
        dtype = dtypes.FLOAT32 if is_narrow else dtypes.dtype_to_hold(weights)
        return Shares(weights, signed, tolerance, dtype)

    def compute(
        self,
        slab: Slab,
        x: np.ndarray,
        kernel: Any,
        out: np.ndarray,
        workers: int | None,
        memo: dict,
    ) -> None:
        shares = memo.get(Shares) or memo.setdefault(Shares, lasting(self.shares, kernel))
        geometry, samples = slab.geometry, slab.samples(x)

        def run(step: Any, samples: np.ndarray, weights: Any, out: Any = None) -> np.ndarray:
            # In a bank, slabs of one geometry differ in their weights.
            is_lasting = (weights is kernel or weights is shares.weights) and not geometry.is_bank
            kept = memo.setdefault((step, geometry), {}) if is_lasting else None
            return step.on(geometry)(samples, slab.weights(weights), out, workers, kept)

        def share_of(part: np.ndarray, weights: Any, dtype: np.dtype, fill: int, out: Any) -> Any:
            options = {"result": dtype, "fill": fill, "method": "auto", "keeps_rules": False}
            return run(_step(self._build, part.dtype, dtype, **options), part, weights, out)

        if not (samples.dtype.kind in "fc" or _is_masked(samples)):
            run(self._plain, np.asarray(samples), kernel, out)
            return
        marked = _with_nan(samples, np.promote_types(self._marked, shares.dtype), workers)
        if self._exact_boxes and type(x) is not np.ndarray:
            with contextlib.suppress(NeedsSteps):
                run(self._exact_boxes, marked, kernel, out)
                return
        work = np.promote_types(marked.dtype, "c8") if self.dtype.kind == "c" else marked.dtype
        # One block, which the allocator keeps: several would each get new pages for every slab.
        rooms = np.empty((3, max(marked.size, out.size)), work)
        values, presence = (np.ndarray(marked.shape, marked.dtype, room) for room in rooms[:2])
        share, flat, total = (np.ndarray(out.shape, work, room) for room in rooms)  # in their turn
        steps = load("fastconv.cpu.filters.gap_steps")
        if not steps.split(marked, values, presence, workers):
            run(self._plain, np.asarray(samples), kernel, out)
            return

        summing = _step(self._build, marked.dtype, self._kernel, result=work)
        run(summing, values, kernel, total)
        if shares.signed or work.kind == "c":
            with np.errstate(all="ignore"):
                total /= _wide_shares(share_of, presence.real, shares)
            share.fill(1 + 1j if work.kind == "c" else 1)
        else:  # 0 only where `total` is: NaN
            share_of(presence, shares.weights, work, 1, share)
        summing.on(geometry).flat_values(marked, slab.weights(kernel), flat, workers)
        in_place = out.dtype == work and out.flags.c_contiguous
        steps.finish(total, share, flat, out if in_place else total, workers)
        if not in_place:
            add_into(out, total[np.newaxis], self._plain.clip, self._plain.dtype_argument, workers)


def _is_masked(samples: Any) -> bool:
    return (
        type(samples) is not np.ndarray and int(np.count_nonzero(getattr(samples, "mask", 0))) > 0
    )


def _with_nan(samples: Any, dtype: np.dtype, workers: int | None) -> np.ndarray:
    """As floats in C order, with NaN for each absent sample, in both parts if complex."""
    marked, mask = np.asarray(samples, dtype, "C"), getattr(samples, "mask", np.False_)
    if dtype.kind == "c":
        return np.where(np.isnan(marked) | mask, dtype.type(complex(np.nan, np.nan)), marked)
    if mask is np.False_:
        return marked
    return load("fastconv.cpu.filters.gap_steps").mark(marked, mask, workers)


def _wide_shares(share_of: Callable[..., np.ndarray], presence: np.ndarray, shares: Shares) -> Any:
    """In double precision, and NaN where they cancel."""
    if not shares.signed:
        return share_of(presence, shares.weights, dtypes.FLOAT64, 1, None)
    weights, magnitudes = shares.weights, np.asarray(abs(shares.weights))
    share = share_of(presence, weights, weights.dtype, 1, None)
    if magnitudes.sum() > HARMLESS_CANCELLING:  # whole windows still keep their plain sums
        share[share_of(np.asarray(1 - presence), weights, weights.dtype, 0, None) == 0] = 1
    if ((size := abs(share)) <= shares.tolerance * magnitudes.sum()).any():
        most = share_of(presence, magnitudes, dtypes.FLOAT64, 1, None)
        share[size <= shares.tolerance * most] = np.nan
    return share
