"""One correlation, from a geometry and dtypes to its result: what every filter function runs."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastconv import plan
from fastconv.core import dtypes
from fastconv.core.arrays import allocate, checked_out, contiguous_strides, overlaps
from fastconv.core.factors import integer_factors, is_uniform, join_factors, may_factor, outer
from fastconv.core.geometry import Geometry
from fastconv.core.limbs import sum_in_limbs, write_exact
from fastconv.core.problem import Problem, Runner, overflow, split_complex, split_weights
from fastconv.core.regions import in_pieces, slabs
from fastconv.cpu.factors import float_factors

CACHED_ROUTES = 256
MEMO_ENTRIES = 8
UNBEATABLE_SECONDS = 10e-6  # below any other method's set-up, so their models need not run
SHORTCUT_BYTES = 1 << 22
LIMB_SAMPLES = 1 << 16  # at a time, since each takes several Python integers
FLOAT_SEARCH_SECONDS, INTEGER_SEARCH_SECONDS = 5e-6, 40e-6  # to find a kernel's factors
TAP_SEARCH_SECONDS = 1.5e-9
TOO_LARGE = "pass a np.memmap as out=, or a Dask array as the input"


class Correlation:
    """All that follows from shapes, dtypes and options; the arrays come with each call.

    `flip` reverses the kernel along its taps and `conjugate` conjugates it. With `chain`, a call
    passes a list of one real 1-D factor for each axis in place of their outer product.
    `uniform` promises that all weights are equal.
    `dtype_argument` is what the caller's users pass to widen the result.
    """

    device = "cpu"

    def __init__(
        self,
        geometry: Geometry,
        source: np.dtype,
        kernel: np.dtype,
        result: np.dtype | None = None,
        *,
        method: str = "auto",
        fill: Any = 0,
        flip: bool = False,
        conjugate: bool = False,
        clip: bool = False,
        skip_zeros: bool = False,
        chain: bool = False,
        uniform: bool = False,
        dtype_argument: str = "dtype",
    ) -> None:
        plan.candidates("correlate", method, self.device)
        self.geometry, self.shape = geometry, geometry.output_shape
        self.source, self.dtype = source, dtypes.result_dtype(source, kernel, result)
        self.method, self.clip, self.skip_zeros, self.chain = method, clip, skip_zeros, chain
        self._uniform, self._dtype_argument = uniform, dtype_argument

        integers = dtypes.is_integer(source) and dtypes.is_integer(kernel)
        fill = dtypes.checked_fill(fill, self.dtype, integers)
        self.fill = fill if geometry.reads_fill else 0
        self._exact = integers and isinstance(fill, int) and self.dtype.kind != "c"
        self._compute = dtypes.float_compute_dtype(source, self.dtype)
        # A real kernel serves a complex input as it is; any other complex result needs both parts.
        self._complex_kernel = self.dtype.kind == "c" and (kernel.kind == "c" or source.kind != "c")
        self._widen_source = isinstance(self.fill, complex) and source.kind != "c"

        # Twice the lanes of float32, for the small kernels that 8-bit images mostly meet.
        self._adds_shorts = self.device == "cpu" and method != "fft" and geometry.taps < 128

        self._kernel_shape = geometry.kernel_shape
        self._reversal = geometry.reversal if flip else ()
        self._conjugate = conjugate and kernel.kind == "c"
        self._is_trivial = not (geometry.outputs and geometry.taps)
        self._shortcuts: dict[tuple, Any] = {}

    @classmethod
    @functools.lru_cache(CACHED_ROUTES, typed=True)
    def find(cls, *arguments: Any, **options: Any) -> "Correlation":
        return cls(*arguments, **options)

    def __getstate__(self) -> dict:
        """Copies and pickles leave out the shortcuts, which hold this process's addresses."""
        return vars(self) | {"_shortcuts": {}}

    def on(self, geometry: Geometry) -> "Correlation":
        """The same correlation for the geometry of one of its regions."""
        return self if geometry == self.geometry else _on(self, geometry)

    def __call__(
        self,
        x: np.ndarray,
        kernel: Any,
        out: np.ndarray | None = None,
        workers: int | None = None,
        memo: dict | None = None,
    ) -> np.ndarray:
        """Filter `x`. A caller whose kernel never changes keeps its packed form in `memo`."""
        if out is None and (shortcut := self._shortcuts.get((x.strides, x.dtype))):
            run, wants_factors = shortcut
            weights = kernel[self._reversal] if self._reversal else kernel
            weights = np.ascontiguousarray(weights, self._compute)
            if not (wants_factors and may_factor(weights)):
                result = np.empty(self.shape, self.dtype)
                if status := run(workers, x, result, weights):
                    raise overflow(status, self.dtype, self._dtype_argument)
                return result
        if out is None:
            result = allocate(self.shape, self.dtype, TOO_LARGE)
        else:
            result = checked_out(out, self.shape)
            if overlaps(out, x) or (
                any(overlaps(out, f) for f in kernel) if self.chain else overlaps(out, kernel)
            ):
                # Through a copy, so that an overflow leaves the input unharmed.
                out[...] = self(x, kernel, None, workers, memo)
                return out
        if self._is_trivial:
            result[...] = 0
            return result
        if self._widen_source and x.dtype.kind != "c":
            for region in slabs(self.geometry):
                samples, weights = region.samples(x).astype(self.dtype), region.weights(kernel)
                self.on(region.geometry)(samples, weights, result[region.outputs], workers)
            return result

        compute = self._exact_compute(x, kernel) if self._exact else self._compute
        if compute is None and self.dtype.kind == "f":
            return _inexact(self)(x, kernel, result, workers)
        if compute is None:
            status = self._run_in_limbs(x, kernel, result, workers)
        else:
            key = x.dtype, x.strides, None if out is None else out.strides, compute
            prepared = memo and memo.get(key)
            if not prepared:
                route = find_route(self, *key)
                prepared = self._prepare(route, kernel, compute)
                if out is None and result.nbytes < SHORTCUT_BYTES:
                    self._keep_shortcut((x.strides, x.dtype), kernel, route)
                if memo is not None and len(memo) < MEMO_ENTRIES:
                    memo[key] = prepared
            status = prepared[0](workers, x, result, *prepared[1])
        if status:
            raise overflow(status, self.dtype, self._dtype_argument)
        return result

    def _keep_shortcut(self, layout: tuple, kernel: Any, route: "_Route") -> None:
        """Spare small calls the steps above, for weights that need none of them."""
        if self._exact or self.chain or self.dtype.kind == "c":
            return
        if route.wants_factors and may_factor(self._weights(kernel).astype(self._compute)):
            return
        if len(self._shortcuts) >= MEMO_ENTRIES or route.runner(False).pack:
            return
        if kernel.shape == self._kernel_shape or not self._reversal:
            self._shortcuts[layout] = route.runner(False).run, route.wants_factors

    def _exact_compute(self, x: np.ndarray, kernel: Any) -> np.dtype | None:
        """The dtype in which these integers add exactly; None if 64 bits are too few."""
        gain = math.prod(map(dtypes.magnitude_sum, kernel if self.chain else [kernel]))
        low, high = dtypes.integer_range(self.source)
        bound = max(gain, 1) * max(-low, high, abs(self.fill))
        if bound >= 2**53:  # only now is a pass over the samples worth its time
            bound = max(2**24, gain * max(self._largest_magnitude(x), abs(self.fill), 1))
        if bound < 2**15 and self._adds_shorts:
            return dtypes.INT16
        return dtypes.exact_compute_dtype(bound)

    def _largest_magnitude(self, x: np.ndarray) -> int:
        return max(map(dtypes.largest_magnitude, in_pieces(x)))

    def _weights(self, kernel: Any) -> np.ndarray:
        """The kernel as the correlation sees it, with an axis for each of the input's."""
        weights = outer(kernel) if self.chain else kernel
        if weights.shape != self._kernel_shape:
            weights = weights.reshape(self._kernel_shape)
        if self._reversal:
            weights = weights[self._reversal]
        return weights.conj() if self._conjugate else weights

    def _prepare(self, route: "_Route", kernel: Any, compute: np.dtype) -> tuple[Any, Sequence]:
        factors, uniform = None, self._uniform
        if self.chain and route.wants_factors:
            factors = join_factors([f[::-1] for f in kernel] if self._reversal else kernel, compute)
        elif self._complex_kernel:
            source = self.dtype if self._widen_source else self.source
            weights = split_weights(self._weights(kernel), source, compute)
        else:
            weights = np.ascontiguousarray(self._weights(kernel), compute)
            if route.wants_factors and may_factor(weights):
                factors = (integer_factors if self._exact else float_factors)(weights)
                uniform = uniform or is_uniform(weights)
        if factors is None:
            runner = route.runner(False)
        else:
            runner, weights = route.runner(True, uniform), factors
        return runner.run, runner.pack(weights) if runner.pack else (weights,)

    def _run_in_limbs(self, x: np.ndarray, kernel: Any, result: np.ndarray, workers: Any) -> int:
        method = "direct" if self.method == "separable" else self.method  # limbs do not factor

        def correlate(geometry: Geometry, x: np.ndarray, weights: np.ndarray, fill: int) -> Any:
            limb = self.find(geometry, x.dtype, weights.dtype, method=method, fill=fill)
            return limb(x, weights, None, workers)

        weights = self._weights(kernel)
        for region in slabs(self.geometry, LIMB_SAMPLES):
            limb = functools.partial(correlate, region.geometry)
            arrays = region.samples(x), region.weights(weights)
            total = sum_in_limbs(limb, *arrays, self.fill, self.geometry.taps)
            if status := write_exact(total, result[region.outputs], self.clip):
                return status
        return 0

    def problem(
        self, source: np.dtype, strides: tuple, out_strides: tuple | None, compute: np.dtype
    ) -> Problem:
        problem = Problem(
            self.geometry,
            source,
            strides,
            self.dtype,
            out_strides or contiguous_strides(self.shape, self.dtype.itemsize),
            compute,
            (self.fill,),
            clip=self.clip,
            exact=self._exact,
            skip_zeros=self.skip_zeros,
            uniform=self._uniform,
        )
        return split_complex(problem, self._complex_kernel) if self.dtype.kind == "c" else problem


@functools.lru_cache(CACHED_ROUTES)
def _on(whole: Correlation, geometry: Geometry) -> Correlation:
    part = copy.copy(whole)
    part.geometry, part.shape = geometry, geometry.output_shape
    part._kernel_shape = geometry.kernel_shape
    return part


@functools.lru_cache(CACHED_ROUTES)
def _inexact(exact: Correlation) -> Correlation:
    """The same in floats, for integers whose sums pass 64 bits on their way to a float result."""
    rounded = copy.copy(exact)
    rounded._exact, rounded._compute = False, dtypes.FLOAT64
    return rounded


class _Route:
    """The methods for one layout: for any kernel, and for one that turns out to factor."""

    def __init__(self, correlation: Correlation, *layout: Any) -> None:
        self.problem, self._method = correlation.problem(*layout), correlation.method
        self._device = correlation.device
        self._runners: dict[tuple[bool, bool], Runner] = {}
        if (self._method, self._device) == ("auto", "cpu"):
            direct = plan.choose("correlate", "direct", "cpu", self.problem)
            self._method = "direct" if direct.cost(self.problem) < UNBEATABLE_SECONDS else "auto"
        search = INTEGER_SEARCH_SECONDS if self.problem.exact else FLOAT_SEARCH_SECONDS
        search += TAP_SEARCH_SECONDS * self.problem.geometry.taps
        self.wants_factors = self._worth_factoring(
            FLOAT_SEARCH_SECONDS if correlation.chain else search
        )

    def _choose(self, factored: bool, uniform: bool = False) -> tuple[plan.Method, Problem]:
        problem = self.problem._replace(factored=factored, uniform=uniform or self.problem.uniform)
        return plan.choose("correlate", self._method, self._device, problem), problem

    def _worth_factoring(self, search_seconds: float) -> bool:
        geometry = self.problem.geometry
        if sum(axis.taps > 1 for axis in geometry) < 2 or geometry.is_bank:
            return False
        if self._method != "auto" or self._device != "cpu":
            return self._method == "separable"
        dense, factored = (row.cost(problem) for row, problem in map(self._choose, (False, True)))
        return factored + 2 * search_seconds < dense  # the search runs on one thread

    def runner(self, factored: bool, uniform: bool = False) -> Runner:
        if (factored, uniform) not in self._runners:
            row, problem = self._choose(factored, uniform)
            self._runners[factored, uniform] = row.prepare(problem)
        return self._runners[factored, uniform]


find_route = functools.lru_cache(CACHED_ROUTES)(_Route)
