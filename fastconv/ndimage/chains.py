"""Chains of 1-D passes and sums of chains, kept in floats and rounded once."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastconv.core import dtypes
from fastconv.core.big_integers import sum_in_limbs
from fastconv.core.boundary import FILL, MIRROR, SYMM, WRAP
from fastconv.core.caching import once
from fastconv.core.first_use import load
from fastconv.core.float_mode import lasting
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.problem import Derivative
from fastconv.core.results import store_exact
from fastconv.core.slabs import Slab
from fastconv.filters.correlation import Correlation
from fastconv.filters.stepwise import Stepwise, add_into, working_dtype

# Fused passes filter the halo of each box again and again. These are the most taps an axis at
# which that still costs less than a temporary, for two fused axes and for three.
FUSED_TAPS, FUSED_BOX_TAPS = {2: 70, 3: 9}, 180
# In narrow rows the halo is a greater share. Each temporary costs about this many products for a
# sample, and this many more for the steps around it.
TEMPORARY_PRODUCTS, STEP_PRODUCTS = 16, 400_000
DERIVATIVE_TAPS, DERIVATIVE_EPS = 512, 800  # the longest single sum, and its share of the 1000 eps
ROW_TAPS = 21  # the direct loop shares loads between the taps of a longer row
ROUNDING = 8 * float(np.finfo(np.float64).eps)  # of Σ|k|

FOLDED_TAPS = 1 << 16  # at a time


class Request(NamedTuple):
    """What every filter is told, besides its own options."""

    shape: tuple[int, ...]
    source: np.dtype
    result: np.dtype
    cval: complex
    method: str
    sums_in_float64: bool
    clip: bool
    keeps_rules: bool = True
    omits_nan: bool = False

    def correlation(self, geometry: Geometry, kernel: np.dtype, **options: Any) -> Correlation:
        exact = dtypes.is_integer(self.source) and dtypes.is_integer(kernel)
        fill = self.cval if geometry.reads_fill else 0
        return Correlation.find(
            geometry,
            self.source,
            kernel,
            self.result,
            method=self.method,
            fill=dtypes.checked_fill(fill, self.result, exact, "cval", "output"),
            clip=self.clip,
            ignores_offset=True,
            sums_in_float64=self.sums_in_float64,
            keeps_rules=self.keeps_rules,
            omits_nan=self.omits_nan,
            dtype_argument="output",
            **options,
        )

    def geometry(self, filtered: dict[int, Axis]) -> Geometry:
        return Geometry(filtered.get(n) or Axis(size) for n, size in enumerate(self.shape))

    def holds_cval(self) -> bool:
        """Whether cval is a whole number in the range of an integer result."""
        if not (isinstance(self.cval, int) and dtypes.is_integer(self.result)):
            return False
        low, high = dtypes.integer_range(self.result)
        return low <= self.cval <= high

    def exact_dtype(self) -> np.dtype:
        """A dtype that holds integer samples exactly, between passes of small whole weights."""
        return dtypes.INT64 if self.source.itemsize == 8 else dtypes.FLOAT64

    def for_terms(self) -> "Request":
        """The request for a term of a `Combination`."""
        work = working_dtype(self.source, self.result, self.source.kind == "c")
        return self._replace(result=work, clip=False)


class Design(NamedTuple):
    """A filter, called like a `Correlation`, and its weights unless the caller brings them."""

    operation: Any
    weights: Any = None


class Pass(NamedTuple):
    number: int  # of the axis
    axis: Axis
    weights: np.ndarray


class _Group(NamedTuple):
    axes: list[int]
    uniform: bool
    derivatives: tuple[Derivative, ...]


def chain(request: Request, passes: Sequence[Pass]) -> Design:
    """These passes in turn, each with its own input extended. No passes copy the input."""
    if not passes:
        one = np.ones((1,) * len(request.shape), np.int64)
        return Design(request.correlation(request.geometry({}), one.dtype), one)
    passes = [_folded(step) for step in passes]
    geometry = request.geometry({step.number: step.axis for step in passes})
    factors = [np.ones(1, passes[0].weights.dtype)] * len(geometry)
    for step in passes:
        factors[step.number] = step.weights
    groups, dtype = _groups(request, passes), factors[0].dtype
    if len(groups) > 1:
        return Design(Passes(request, geometry, groups, dtype), factors)
    return Design(_fused(request, geometry, dtype, groups[0]), factors)


def _fused(request: Request, geometry: Geometry, kernel: np.dtype, group: _Group) -> Correlation:
    options = {"uniform": group.uniform, "derivatives": group.derivatives}
    return request.correlation(geometry, kernel, chain=True, **options)


def _has_both_signs(step: Pass) -> bool:
    return step.weights.min() < 0 < step.weights.max()


def _as_differences(request: Request, group: list[Pass]) -> list[Pass]:
    """Those of both signs; and a short blur along rows, for which that costs nothing."""
    is_short_row = [(step.number + 1, step.axis.taps <= ROW_TAPS) for step in group] == [
        (len(request.shape), True)
    ]
    if is_short_row and not dtypes.is_integer(request.result):
        return group
    return [step for step in group if _has_both_signs(step)]


def _derivative(step: Pass) -> Derivative | None:
    """The pass as differences of samples, where those keep the window bound."""
    weights, taps = step.weights, len(step.weights)
    if taps % 2 == 0 or not 1 < taps <= DERIVATIVE_TAPS:
        return None
    if (weights == -weights[::-1]).all():
        return Derivative((step.number,), True, 0.0)
    # Every term then carries the middle sample, and the error of the sum grows with it.
    size, middle = float(abs(weights).sum()), abs(float(weights[taps // 2]))
    if (taps / 2 + 1) * (middle + size) > DERIVATIVE_EPS * middle:
        return None
    return Derivative((step.number,), False, _snapped(math.fsum(weights.tolist()), size))


def _snapped(total: float, size: float) -> float:
    """Σk, but exactly 0 or 1 where it is that to within the rounding of Σ|k|."""
    nearer = float(total > 0.5)
    return nearer if abs(total - nearer) <= ROUNDING * size else total


def _folded(step: Pass) -> Pass:
    """The pass with its taps added together where they always read the same sample."""
    if not folds(step.axis):
        return step
    return fold(step.number, step.axis, lambda first, stop: step.weights[first:stop])


def folds(axis: Axis) -> bool:
    return 2 * max(axis.size, 1) < axis.taps - 1


def fold(number: int, axis: Axis, weights_of: Callable[[int, int], np.ndarray]) -> Pass:
    """`_folded`, from the weights of one range of taps at a time, so that none need hold all."""
    size = max(axis.size, 1)
    periods = {WRAP: size, SYMM: 2 * size, MIRROR: max(1, 2 * size - 2)}
    period = periods.get(axis.boundary)
    before = period // 2 if period else min(size, axis.before)
    after = period - 1 - before if period else min(size, axis.after)
    weights, count = np.zeros(before + 1 + after), max(FOLDED_TAPS, size)
    sums, size_sum = [], 0.0
    for first in range(0, axis.taps, count):
        stop = min(first + count, axis.taps)
        places = np.arange(first, stop) + (before - axis.before)
        places = places % period if period else places.clip(0, before + after)
        piece = weights_of(first, stop)
        weights += np.bincount(places, piece, len(weights))
        sums.append(piece.sum())
        size_sum += abs(piece).sum()
    # The rounding of these long sums must not change what becomes of a flat window.
    heaviest, total = abs(weights).argmax(), _snapped(math.fsum(sums), size_sum)
    weights[heaviest] += total - math.fsum(weights.tolist())
    return Pass(number, axis._replace(taps=len(weights), before=before, after=after), weights)


def _groups(request: Request, passes: Sequence[Pass]) -> list[_Group]:
    """The axes in the order of their passes, together where one separable method runs them."""
    groups: list[list[Pass]] = []
    for step in reversed(passes):
        if groups and _fuses(request, [step, *groups[0]]):
            groups[0].insert(0, step)
        else:
            groups.insert(0, [step])
    return [
        _Group(
            axes=[step.number for step in group],
            uniform=_is_uniform(group),
            derivatives=tuple(filter(None, map(_derivative, _as_differences(request, group)))),
        )
        for group in groups
    ]


def _fuses(request: Request, passes: Sequence[Pass]) -> bool:
    """A fused chain extends only its input, so later passes see cval as earlier ones filter it."""
    first, *later = passes
    keeps_cval = (
        request.cval == 0
        or math.isclose(first.weights.sum(), 1, rel_tol=1e-14)
        or all(step.axis.boundary != FILL for step in later)
    )
    # Only the known derivatives can keep an offset out of their own pass of a fused chain, and
    # only if no factor of one tap is folded into their weights.
    signed = [step for step in passes if _has_both_signs(step)]
    keeps_offset = not signed or (
        all(map(_derivative, signed)) and all(len(step.weights) > 1 for step in passes)
    )
    is_able = keeps_cval and keeps_offset and request.method in ("auto", "separable")
    return is_able and _fusing_pays(request, passes)


def _fusing_pays(request: Request, passes: Sequence[Pass]) -> bool:
    *earlier, last = (step.axis for step in sorted(passes, key=lambda step: step.number))
    if len(passes) == 2 and _is_uniform(passes):  # whose cost does not grow with the window
        return max(last.taps, earlier[0].taps) <= FUSED_BOX_TAPS
    wasted = sum(axis.taps for axis in earlier) * (last.taps - 1) / max(last.size, 1)
    return (
        max(step.axis.taps for step in passes) <= FUSED_TAPS.get(len(passes), 0)
        and (wasted - TEMPORARY_PRODUCTS) * math.prod(request.shape) < STEP_PRODUCTS
    )


def _is_uniform(passes: Sequence[Pass]) -> bool:
    return all((step.weights == step.weights[0]).all() for step in passes)


def _in_limbs(
    request: Request, run: Callable[[Request, np.ndarray], np.ndarray], x: np.ndarray, factors: list
) -> np.ndarray:
    """A chain of whole weights as Python integers: it is linear in the samples and cval."""

    def products(limb: np.ndarray, _: np.ndarray, cval: int) -> np.ndarray:
        return run(request._replace(source=limb.dtype, result=limb.dtype, cval=cval), limb)

    cval = request.cval if isinstance(request.cval, int) else 0  # any other is never read
    gain = math.prod(map(dtypes.magnitude_sum, factors))
    return sum_in_limbs(products, x, np.ones(1, int), cval, gain)


class Passes(Stepwise):
    """A chain whose groups of axes are filtered one after another."""

    dtype_argument = "output"

    def __init__(
        self,
        request: Request,
        geometry: Geometry,
        groups: list[_Group],
        kernel: np.dtype,
    ) -> None:
        super().__init__(geometry, request.result)
        self._request, self._groups, self._kernel = request, groups, kernel
        self.source, self.fill, self.clip = request.source, request.cval, request.clip
        self._work = request.for_terms().result
        if dtypes.is_integer(request.source) and dtypes.is_integer(kernel):
            self._work = request.exact_dtype()
        self._steps = []
        for group, filtered in zip(groups, self._geometries(geometry), strict=True):
            between = request._replace(result=self._work, clip=False)
            step = request if group is groups[-1] else between
            self._steps.append(_fused(step, filtered, kernel, group))
            request = request._replace(source=self._work)

    @once
    def widened(self) -> Self:
        return self._with_widened("_steps")

    def _geometries(self, geometry: Geometry) -> Iterator[Geometry]:
        shape = geometry.input_shape
        for group in self._groups:
            filtered = {number: geometry[number] for number in group.axes}
            yield (step := self._request._replace(shape=shape).geometry(filtered))
            shape = step.output_shape

    def _prepare(self, geometry: Geometry, factors: list[np.ndarray]) -> list[tuple]:
        one, parts = np.ones(1, self._kernel), self._geometries(geometry)
        return [
            (step.on(part), [f if n in group.axes else one for n, f in enumerate(factors)], {})
            for step, part, group in zip(self._steps, parts, self._groups, strict=True)
        ]

    def flat_values(self, x: np.ndarray, kernel: list, out: Any, workers: int | None) -> np.ndarray:
        """As a `Correlation`'s: a window is flat if its lines are, and their values are equal."""
        for step, factors, _ in (steps := self._prepare(self.geometry, kernel)):
            x = step.flat_values(x, factors, out if step is steps[-1][0] else None, workers)
        return x

    def compute(
        self,
        slab: Slab,
        x: np.ndarray,
        kernel: list[np.ndarray],
        out: np.ndarray,
        workers: int | None,
        memo: dict,
    ) -> None:
        geometry, values = slab.geometry, slab.samples(x)
        if not (steps := memo.get(geometry)):
            steps = memo.setdefault(geometry, lasting(self._prepare, geometry, kernel))
        try:
            for step, factors, kept in steps[:-1]:
                values = step(values, factors, None, workers, kept)
        except OverflowError:  # of int64 between the passes, though the result may fit or clip

            def run(request: Request, x: np.ndarray) -> np.ndarray:
                passes = Passes(request, geometry, self._groups, self._kernel)
                return passes(x, kernel, None, workers)

            total = _in_limbs(self._request, run, slab.samples(x), kernel)
            store_exact(total, out, self._request.clip, "output")
        else:
            step, factors, kept = steps[-1]
            step(values, factors, out, workers, kept)


def _cropped(part: Axis, whole: Axis, own: Axis) -> Axis:
    """A term's `own` axis for a `part` of the `whole` one. Of fewer taps, it skips some samples."""
    before, after = part.before + own.before - whole.before, part.after + own.after - whole.after
    return part._replace(taps=own.taps, before=before, after=after)


class Combination(Stepwise):
    """The sum of several filters of one input, or with `magnitude` the root of their squares'."""

    def __init__(self, request: Request, terms: Sequence[Any], magnitude: bool) -> None:
        # Along each axis, the windows of the terms that filter it, if those agree.
        columns = [set(axes) for axes in zip(*(term.geometry for term in terms), strict=True)]
        widest = [{axis for axis in axes if not axis.is_batch} or axes for axes in columns]
        self.shares_geometry = all(len(axes) == 1 for axes in widest)
        super().__init__(Geometry(map(min, widest)), request.result)
        self.terms, self._magnitude, self._request = terms, magnitude, request
        self._are_alike = all(term.geometry == self.geometry for term in terms)

    @once
    def widened(self) -> Self:
        return self._with_widened("terms")

    def on(self, geometry: Geometry) -> Self:
        """Only for terms that share their geometry."""
        part = super().on(geometry)
        part.terms = [
            term.on(Geometry(map(_cropped, geometry, self.geometry, term.geometry)))
            for term in self.terms
        ]
        return part

    def compute(
        self,
        slab: Slab,
        x: np.ndarray,
        kernel: list,
        out: np.ndarray,
        workers: int | None,
        memo: dict,
    ) -> None:
        values = np.empty((len(self.terms), *out.shape), self.terms[0].dtype)
        for number, term in enumerate(self.terms):
            part = slab if self._are_alike else slab.within(term.geometry)
            geometry = part.geometry
            kept = memo.setdefault((number, geometry), {})
            try:
                term.on(geometry)(part.samples(x), kernel[number], values[number], workers, kept)
            except OverflowError:  # of an int64 term, though the sum may fit or clip
                parts = zip((slab.within(t.geometry) for t in self.terms), kernel, strict=True)
                total = sum(self._exact_term(*pair, x, workers) for pair in parts)
                store_exact(np.asarray(total, object), out, self._request.clip, "output")
                return
        self._combine(values, out, workers)

    def _exact_term(self, part: Slab, factors: list, x: Any, workers: int | None) -> np.ndarray:
        def term(request: Request, x: np.ndarray) -> np.ndarray:
            correlation = request.correlation(part.geometry, dtypes.INT64, chain=True)
            return correlation(x, factors, None, workers)

        return _in_limbs(self._request, term, part.samples(x), factors)

    def combine_chunks(self, *chunks: np.ndarray, workers: int) -> np.ndarray:
        out = np.empty(chunks[0].shape, self.dtype)
        if out.size:
            self._combine(np.array(chunks, order="C"), out, workers)
        return out

    def _combine(self, values: np.ndarray, out: np.ndarray, workers: int | None) -> None:
        magnitude = load("fastconv.cpu.filters.gradient_norm").magnitude
        if self._magnitude and values.dtype.kind == "c":  # as in SciPy, of squares and not moduli
            with np.errstate(all="ignore"):
                values = np.sqrt(np.square(values).sum(0, keepdims=True))
        elif self._magnitude:
            in_place = out.dtype == values.dtype and out.flags.c_contiguous
            lengths = np.asarray(out) if in_place else np.empty_like(values[0])
            magnitude(values, lengths, workers)
            if in_place:
                return
            values = lengths[np.newaxis]
        add_into(out, values, self._request.clip, "output", workers)


def combination(request: Request, terms: Sequence[Design], magnitude: bool = False) -> Design:
    if not terms:
        return chain(request, [])
    operations, weights = zip(*terms, strict=True)
    return Design(Combination(request, operations, magnitude), weights)
