"""One correlation, from a geometry and dtypes to its result: what every filter function runs."""

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastconv import plan
from fastconv.core import dtypes
from fastconv.core.arrays import (
    STAGGERED_BYTES,
    allocate,
    contiguous_strides,
    empty_apart_from,
)
from fastconv.core.big_integers import sum_in_limbs
from fastconv.core.caching import cached, cached_by_type, once
from fastconv.core.factors import is_uniform, join_factors, may_factor, outer, parities
from fastconv.core.first_use import load
from fastconv.core.float_mode import in_standard_mode
from fastconv.core.geometry import Geometry
from fastconv.core.problem import (
    NOT_COMPILED,
    WANTS_PRECISION,
    Derivative,
    Problem,
    Rules,
    split_complex,
    split_weights,
)
from fastconv.core.results import store_exact, writes_in_place
from fastconv.core.size_classes import least_of_narrow_class, narrow_class, size_class
from fastconv.core.slabs import in_pieces, slabs
from fastconv.cpu import tuning
from fastconv.cpu.runtime.routines import compile_demanded
from fastconv.filters.auto import Route
from fastconv.filters.by_class import Shape, least_shape, rough_strides, shape_rule

# The dtype and strides of the samples, and the strides of the result. None stands for C order.
Layout: TypeAlias = tuple[np.dtype, tuple | None, tuple | None]
Prepared: TypeAlias = tuple[Callable[..., int], tuple]  # what to run, and the kernel's operands

MEMO_ENTRIES = 8
LIMB_SAMPLES = 1 << 16  # at a time, since each takes several Python integers
TOO_LARGE = "pass a Dask array as the input, or write to a zarr array, or a np.memmap apart from it"


class Correlation:
    """All that follows from shapes, dtypes and options; the arrays come with each call.

    `flip` reverses the kernel along its taps and `conjugate` conjugates it. With `chain`, a call
    passes a list of one real 1-D factor for each axis in place of their outer product.
    `uniform` promises that all weights are equal, and `derivatives` that they are odd or even.
    With `ignores_offset`, a float32 result follows the differences between its samples alone.
    `peak_accuracy` allows errors in proportion to the largest sample, and waives the result rules.
    `keeps_rules=False` waives only those. `omits_nan` is for `Omission`.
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
        derivatives: tuple[Derivative, ...] = (),
        ignores_offset: bool = False,
        peak_accuracy: bool = False,
        sums_in_float64: bool = False,
        keeps_rules: bool = True,
        omits_nan: bool = False,
        dtype_argument: str = "dtype",
    ) -> None:
        plan.candidates("correlate", method, self.device)
        self.geometry, self.shape = geometry, geometry.output_shape
        self.source, self.dtype = source, dtypes.result_dtype(source, kernel, result)
        self.method, self.clip, self.skip_zeros, self.chain = method, clip, skip_zeros, chain
        self._uniform, self.dtype_argument = uniform, dtype_argument

        integers = dtypes.is_integer(source) and dtypes.is_integer(kernel)
        fill = dtypes.checked_fill(fill, self.dtype, integers)
        self.fill = fill if geometry.reads_fill else 0
        self._exact = integers and isinstance(fill, int) and self.dtype.kind != "c"
        self._peak_accuracy = peak_accuracy and self.device == "cpu"
        self._exact &= not (self._peak_accuracy and self.dtype.kind == "f")
        self._keeps_rules = keeps_rules and not self._peak_accuracy
        self.omits_nan = omits_nan
        self._compute = dtypes.float_compute_dtype(source, self.dtype)
        self._ignores_offset = ignores_offset and self.dtype.char in "fF" and kernel.kind != "c"
        rounds_samples = self._ignores_offset and not (
            np.can_cast(source, np.complex64) and dtypes.is_float32(self.fill)
        )
        suits_fill = all(map(dtypes.suits_float32, map(abs, (fill.real, fill.imag))))
        if sums_in_float64 or rounds_samples or not suits_fill:
            self._compute = dtypes.FLOAT64
        self._narrows = self._compute == dtypes.FLOAT32 and kernel.char in "dD"
        # A real kernel serves a complex input as it is; any other complex result needs both parts.
        self._complex_kernel = self.dtype.kind == "c" and (kernel.kind == "c" or source.kind != "c")
        self._ignores_offset &= not self._complex_kernel
        self._derivatives = () if self._complex_kernel else derivatives
        self._kernel, self._is_part = kernel, False
        self.has_headroom = self._exact  # so that no sum can overflow on the way
        self._widen_source = isinstance(self.fill, complex) and source.kind != "c"

        # Twice the lanes of float32, for the small kernels that 8-bit images mostly meet.
        self._adds_shorts = self.device == "cpu" and method != "fft" and geometry.taps < 128
        if self._exact:
            low, high = dtypes.integer_range(source)
            self._largest_possible = max(-low, high, abs(self.fill))

        self._kernel_shape, self._is_bank = geometry.kernel_shape, geometry.is_bank
        self._is_plain = not (self._is_bank or self._complex_kernel or chain)
        self._reversal = geometry.reversal if flip else ()
        self._conjugate = conjugate and kernel.kind == "c"
        self._is_trivial = not (geometry.outputs and geometry.taps)
        # An input of fewer samples has a result too small to need care in its placing.
        samples, nbytes = math.prod(geometry.input_shape), geometry.outputs * self.dtype.itemsize
        self._few_samples = (samples + 1) * STAGGERED_BYTES // max(nbytes, 1) - 1
        self.least: Shape | None = None  # of its inputs, if it serves a class of sizes
        self._output_shape: Callable[[Shape], Shape] | None = None  # None if the input's

    @classmethod
    @cached_by_type
    def find(cls, *arguments: Any, **options: Any) -> "Correlation":
        return cls(*arguments, **options)

    @classmethod
    @cached_by_type
    def find_shared(cls, geometry: Geometry, *arguments: Any, **options: Any) -> "Correlation":
        """`find`, but the one for the input's whole size class if there is such a one."""
        shape = geometry.input_shape
        for largest in () if geometry.is_bank else (size_class(shape), narrow_class(shape)):
            wide = cls.find(geometry.resized(largest), *arguments, **options).widened
            if wide.least and all(map(operator.ge, shape, wide.least)):
                return wide
        return cls.find(geometry, *arguments, **options)

    def on(self, geometry: Geometry) -> "Correlation":
        """The same correlation for the geometry of one of its regions."""
        return self if geometry == self.geometry else _on(self, geometry)

    @once
    def widened(self) -> "Correlation":
        """The same for smaller inputs too, down to its `least`, unless that would be slower."""
        least = least_shape(self.geometry)
        if least is None or self._is_trivial or self._widen_source:
            return self
        if self.dtype.kind == "c" and self.geometry[-1].is_batch:  # which joins the two parts
            return self
        wide, layout = copy.copy(self), (self.source, None, None)
        wide.least, wide._output_shape = least, shape_rule(self.geometry)
        method, seconds = find_route(wide, layout, self._compute).estimate
        if method == "fft":  # whose tiles take as long however little of them a smaller input fills
            # In a volume that waste is cubed, and a kernel near its input's size changes with it.
            filtered = [axis.size for axis in self.geometry if axis.taps > 1]
            if len(filtered) > 2 or 2 * self.geometry.taps > math.prod(filtered):
                return self
            narrow = self.geometry.input_shape
            if seconds < tuning.FFT_OWN_PLAN_SECONDS:
                narrow = least_of_narrow_class(narrow)
            wide.least = tuple(
                n if axis.is_batch else max(n, m)
                for axis, n, m in zip(self.geometry, least, narrow, strict=True)
            )
        return wide if seconds <= find_route(self, layout, self._compute).estimate[1] else self

    def sized(self, input_shape: Shape) -> "Correlation":
        """The same for inputs of just this shape."""
        return self if self.least is None else _sized(self, input_shape)

    def __call__(
        self,
        x: np.ndarray,
        kernel: Any,
        out: np.ndarray | None = None,
        workers: int | None = None,
        memo: dict | None = None,
    ) -> np.ndarray:
        """Filter `x`. A caller whose kernel never changes keeps its packed form in `memo`."""
        shape, strides = self.shape, None
        if self.least:
            shape = self._output_shape(x.shape) if self._output_shape else x.shape
            strides = None if x.flags.c_contiguous else rough_strides(x.strides, x.itemsize)
        else:
            strides = x.strides
        if out is None:
            layout: Layout = x.dtype, strides, None
            if x.size < self._few_samples:
                result = np.empty(shape, self.dtype)
            else:
                create = functools.partial(empty_apart_from, x)
                result = allocate(shape, self.dtype, TOO_LARGE, create)
        elif writes_in_place(out, shape, x, *(kernel if self.chain else (kernel,))):
            result, layout = out, (x.dtype, strides, out.strides)
            if self.least:
                rough = None if out.flags.c_contiguous else rough_strides(out.strides, out.itemsize)
                layout = x.dtype, strides, rough
        else:
            out[...] = self(x, kernel, None, workers, memo)
            return out
        prepared = memo and memo.get(layout)
        if not prepared:
            if self._exact or self._is_trivial or self._widen_source:
                prepared = self._prepare_special(layout, kernel)
            else:
                compute = self.float_compute(kernel) if self._narrows else self._compute
                prepared = self._prepare(find_route(self, layout, compute), kernel, compute)
            if memo is not None and len(memo) < MEMO_ENTRIES and in_standard_mode():
                memo[layout] = prepared
        if status := prepared[0](workers, x, result, *prepared[1]):
            while status & NOT_COMPILED:
                compile_demanded()
                status = prepared[0](workers, x, result, *prepared[1])
            if status & WANTS_PRECISION:
                in_float64(self)(x, kernel, result, workers)
            elif status:
                mend = load("fastconv.filters.mending").mend
                mend(self.sized(x.shape), status, x, kernel, result, workers)
        return result

    def flat_values(self, x: np.ndarray, kernel: Any, out: Any, workers: int | None) -> np.ndarray:
        """The outputs of the windows that are flat but for NaN; NaN if that is all, else Inf."""
        result = np.empty(self.shape, self.dtype) if out is None else out  # in C order
        job, given = _flat_job(self, x.dtype, x.strides, self.float_compute(kernel))
        weights = self._given(self.weights(kernel), given)
        while job(workers, x, result, weights, weights) & NOT_COMPILED:
            compile_demanded()
        return result

    def _prepare_special(self, layout: Layout, kernel: Any) -> Prepared:
        if self._is_trivial:
            return _clear, ()
        if self._widen_source and layout[0].kind != "c":
            return self._run_widened, (kernel,)
        gain = self._gain(kernel) if self._exact else 0
        compute = self._exact_for_any_samples(gain) if self._exact else self.float_compute(kernel)
        if compute is None:
            return self._run_measured, (kernel, gain, layout, {})
        return self._prepare(find_route(self, layout, compute), kernel, compute)

    def _run_widened(self, workers: Any, x: np.ndarray, result: np.ndarray, kernel: Any) -> int:
        """A complex fill value needs complex samples beside it."""
        for slab in slabs(self.geometry):
            samples, weights = slab.samples(x).astype(self.dtype), slab.weights(kernel)
            self.on(slab.geometry)(samples, weights, result[slab.outputs], workers)
        return 0

    def _run_measured(
        self,
        workers: Any,
        x: np.ndarray,
        result: np.ndarray,
        kernel: Any,
        gain: int,
        layout: Layout,
        memo: dict,
    ) -> int:
        """For integers so wide that the samples decide which dtype adds them exactly."""
        compute = self._exact_for_samples(x, gain)
        if compute is None and self.dtype.kind == "f":
            in_float64(self)(x, kernel, result, workers)
            return 0
        if compute is None:
            return self.sized(x.shape)._run_in_limbs(x, kernel, result, workers)
        if compute not in memo:
            memo[compute] = self._prepare(find_route(self, layout, compute), kernel, compute)
        run, operands = memo[compute]
        return run(workers, x, result, *operands)

    def float_compute(self, kernel: Any) -> np.dtype:
        """float64 for weights that float32 cannot hold, even if it holds the samples and sums."""
        if not self._narrows:
            return self._compute
        return dtypes.dtype_to_hold(outer(kernel) if self.chain else kernel)

    def _gain(self, kernel: Any) -> int:
        if self.chain:
            return math.prod(map(dtypes.magnitude_sum, kernel))
        if self._is_bank:  # an output meets only one of its kernels
            most = self.geometry.taps * dtypes.largest_magnitude(kernel)
            return min(most, dtypes.magnitude_sum(kernel))
        return dtypes.magnitude_sum(kernel)

    def _exact_for_any_samples(self, gain: int) -> np.dtype | None:
        """The dtype in which all such integers add exactly, unless a look at them is worthwhile."""
        bound = (gain or 1) * self._largest_possible
        if bound < 2**15 and self._adds_shorts:
            return dtypes.INT16
        return dtypes.exact_compute_dtype(bound) if bound < 2**53 else None

    def _exact_for_samples(self, x: np.ndarray, gain: int) -> np.dtype | None:
        """The dtype in which these integers add exactly; None if 64 bits are too few."""
        largest = max(self._largest_magnitude(x), abs(self.fill), 1)
        return dtypes.exact_compute_dtype(max(2**24, gain * largest))

    def _exact_compute(self, x: np.ndarray, kernel: Any) -> np.dtype | None:
        gain = self._gain(kernel)
        return self._exact_for_any_samples(gain) or self._exact_for_samples(x, gain)

    def _largest_magnitude(self, x: np.ndarray) -> int:
        return max(map(dtypes.largest_magnitude, in_pieces(x)))

    def weights(self, kernel: Any) -> np.ndarray:
        """The kernel as the correlation sees it, with an axis for each of the input's."""
        weights = outer(kernel) if self.chain else kernel
        if weights.shape != self._kernel_shape:
            weights = weights.reshape(self._kernel_shape)
        if self._reversal:
            weights = weights[self._reversal]
        return weights.conj() if self._conjugate else weights

    def _given(self, weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The weights for `Problem.rules`: exact, contiguous, and one kernel after another."""
        if self._is_bank:
            weights = weights.transpose(
                np.argsort([not a.bank for a in self.geometry], stable=True)
            )
        if self._complex_kernel:
            dtype = np.promote_types(dtype, np.complex64)
        return np.ascontiguousarray(weights, dtype)

    def _prepare(self, route: Route, kernel: Any, compute: np.dtype) -> Prepared:
        if not (route.remembers and in_standard_mode()):
            return self._prepare_anew(route, kernel, compute)
        values, (known, prepared) = (kernel.tobytes(), kernel.dtype), route.last
        if values != known:
            prepared = self._prepare_anew(route, kernel.copy(), compute)
            if len(prepared[1]) == 2:  # and nothing packed, which may be large
                route.last = values, prepared
        return prepared

    def _prepare_anew(self, route: Route, kernel: Any, compute: np.dtype) -> Prepared:
        factors, uniform, whole = None, False, self.weights(kernel)
        if route.may_want_parities:
            route = route.mirrored(parities(whole))
        if self.chain and route.wants_factors:
            weights = factors = join_factors(kernel, compute)
        elif self._complex_kernel:
            source = self.dtype if self._widen_source else self.source
            weights = split_weights(whole, source, compute)
        else:
            weights = np.ascontiguousarray(whole, compute)
            if route.may_want_factors and may_factor(weights) and route.wants_factors:
                factors = route.find_factors(weights)
            uniform = (route.may_want_box or factors is not None) and is_uniform(weights)
        if factors is not None or uniform:
            run, pack = route.structured((factors is not None, uniform or self._uniform))
        else:
            run, pack = route.dense
        if route.given is None or (route.given is compute and self._is_plain):
            given = weights
        else:
            given = self._given(whole, route.given)
        weights = weights if factors is None else factors
        return run, (*pack(weights), given) if pack else (weights, given)

    def _run_in_limbs(self, x: np.ndarray, kernel: Any, result: np.ndarray, workers: Any) -> int:
        method = "direct" if self.method == "separable" else self.method  # limbs do not factor

        def correlate(geometry: Geometry, x: np.ndarray, weights: np.ndarray, fill: int) -> Any:
            limb = self.find(geometry, x.dtype, weights.dtype, method=method, fill=fill)
            return limb(x, weights, None, workers)

        weights = self.weights(kernel)
        for slab in slabs(self.geometry, LIMB_SAMPLES):
            limb = functools.partial(correlate, slab.geometry)
            arrays = slab.samples(x), slab.weights(weights)
            total = sum_in_limbs(limb, *arrays, self.fill, self.geometry.taps)
            store_exact(total, result[slab.outputs], self.clip, self.dtype_argument)
        return 0

    def _rules(self, compute: np.dtype) -> Rules:
        kernel = dtypes.real_part(self._kernel)
        precisions = [np.finfo(kernel if kernel.kind == "f" else np.float64).eps]
        precisions += [np.finfo(self.dtype).eps] if self.dtype.kind in "fc" else []
        return Rules(
            weights=compute if np.can_cast(kernel, compute) else dtypes.FLOAT64,
            eps=float(min(precisions)),
            complex_kernel=self._complex_kernel,
            ignores_offset=self._ignores_offset,
            is_part=self._is_part,
        )

    def problem(
        self, source: np.dtype, strides: tuple | None, out_strides: tuple | None, compute: np.dtype
    ) -> Problem:
        problem = Problem(
            self.geometry,
            source,
            strides or contiguous_strides(self.geometry.input_shape, source.itemsize),
            self.dtype,
            out_strides or contiguous_strides(self.shape, self.dtype.itemsize),
            compute,
            (self.fill,),
            clip=self.clip,
            exact=self._exact,
            skip_zeros=self.skip_zeros,
            uniform=self._uniform,
            derivatives=() if self._exact else self._derivatives,
            rules=self._rules(compute) if self._keeps_rules and not self._exact else None,
            array_axes=tuple(range(len(self.geometry))) if self.least else (),
            may_merge=not (self.least and (strides or out_strides)),
            peak_accuracy=self._peak_accuracy,
            omits_nan=self.omits_nan,
        )
        return split_complex(problem, self._complex_kernel) if self.dtype.kind == "c" else problem


@cached
def _on(whole: Correlation, geometry: Geometry) -> Correlation:
    part = copy.copy(whole)
    part.geometry, part.shape = geometry, geometry.output_shape
    part._kernel_shape, part._is_part = geometry.kernel_shape, True
    return part


@cached
def _sized(wide: Correlation, input_shape: Shape) -> Correlation:
    exact = copy.copy(wide)
    exact.geometry, exact.least = wide.geometry.resized(input_shape), None
    exact.shape = exact.geometry.output_shape
    return exact


@cached
def in_float64(narrow: Correlation) -> Correlation:
    """For sums that float32 cannot hold, or that pass 64 bits on their way to a float result."""
    wide = copy.copy(narrow)
    wide._exact = wide._narrows = wide.has_headroom = False
    wide._compute = dtypes.FLOAT64
    if wide.method == "separable" and not wide.chain:  # its weights may factor only in float32
        wide.method = "auto"
    return wide


@cached
def _flat_job(
    correlation: Correlation, source: np.dtype, strides: tuple, compute: np.dtype
) -> tuple[Callable[..., int], np.dtype]:
    problem = correlation.problem(source, strides, None, compute)
    rules = correlation._rules(compute)._replace(is_part=True, omits_nan=True)
    return load("fastconv.cpu.filters.flat_values").prepare(
        problem._replace(rules=rules)
    ), rules.weights


@cached
def find_route(correlation: Correlation, layout: Layout, compute: np.dtype) -> Route:
    problem = correlation.problem(*layout, compute)
    return Route(problem, correlation.method, correlation.device, correlation.chain)


def _clear(_: Any, __: np.ndarray, result: np.ndarray) -> int:
    result[...] = 0
    return 0
