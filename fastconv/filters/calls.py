"""Turns the arguments of `fastconv.signal` into a `Correlation`, once for each kind of call."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.arrays import all_finite, as_operand, checked_dtype
from fastconv.core.boundary import FILL
from fastconv.core.devices import involves_gpu
from fastconv.core.first_use import load
from fastconv.core.geometry import Geometry, checked_axes, flag, make_geometry
from fastconv.core.masks import is_lazy, is_stored
from fastconv.core.slabs import is_finite_throughout
from fastconv.core.workers import checked_workers
from fastconv.filters.by_class import Shape, finder
from fastconv.filters.containers import are_in_memory, as_input, deliver, filter_eagerly
from fastconv.filters.correlation import Correlation
from fastconv.filters.omit_nan import Omission, omits_nan

SPARED_PRODUCTS = 8000  # take as long as the box that each kernel of a bank needs for itself


class Options(NamedTuple):
    function: str  # "correlate2d", "convolve2d", "correlate" or "convolve"
    mode: Any
    method: Any
    boundary: Any
    fillvalue: Any
    stride: Any
    dilation: Any
    axes: Any
    accuracy: Any
    nan: Any
    dtype: Any
    clip: Any


class Filter:
    """One function with its options, for inputs and kernels of one shape and dtype."""

    correlation = Correlation

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype,
        kernel_shape: Shape,
        kernel_dtype: np.dtype,
        *given: Any,
    ) -> None:
        options = Options(*given)
        checked_dtype("in1", dtype), checked_dtype("in2", kernel_dtype)
        self._two_d = options.function.endswith("2d")
        if self._two_d and not len(shape) == len(kernel_shape) == 2:
            raise ValueError(
                f"{options.function} inputs must both be 2-D arrays, not of shapes {shape} and "
                f"{kernel_shape}; {options.function[:-2]} takes any number of dimensions"
            )
        omitting = omits_nan(options.nan)
        if options.accuracy not in ("window", "peak"):
            raise ValueError(f"accuracy must be 'window' or 'peak', not {options.accuracy!r}")
        geometry = make_geometry(
            shape,
            kernel_shape,
            mode=options.mode,
            boundary=options.boundary,
            stride=options.stride,
            dilation=options.dilation,
            axes=options.axes,
            centre_early=options.function == "correlate2d",
        )
        axes = self._axes = checked_axes(options.axes, len(shape))
        # A kernel without the batch axes follows the order of `axes`.
        self._order = (
            np.argsort(axes)
            if len(kernel_shape) < len(shape) and list(axes) != sorted(axes)
            else None
        )
        self._convolves = options.function.startswith("convolve")
        correlation = functools.partial(
            self.correlation,
            result=None if options.dtype is None else checked_dtype("dtype", options.dtype),
            method=options.method,
            fill=options.fillvalue,
            clip=flag("clip", options.clip),
            # Omitting divides by sums that may be tiny, so those need the window bound.
            peak_accuracy=options.accuracy == "peak" and not omitting,
        )
        directed = functools.partial(
            correlation, flip=self._convolves, conjugate=not self._convolves
        )
        self._plain: Any = directed(geometry, dtype, kernel_dtype)
        self.dtype, self.shape = self._plain.dtype, self._plain.shape

        self._must_exchange = (
            isinstance(options.mode, str)
            and options.mode == "valid"
            and _kernel_is_larger(geometry, axes)
        )
        self._exchanged = None
        if omitting:
            build = functools.partial(directed, geometry)
            if self._must_exchange:  # the samples stay the first array
                build = functools.partial(directed, _middle_of_full(geometry), fill=0)
            self._plain = Omission(build(dtype, kernel_dtype), kernel_dtype, build)
            self.shape = self._plain.shape
        elif self._must_exchange or _exchange_pays(self._plain, axes):
            lags = [
                (a.before + a.size - a.taps, a.after + a.size - a.taps)
                for a in (geometry[i] for i in axes)
            ]
            exchanged = make_geometry(
                geometry.kernel_shape,
                shape,
                mode="valid" if self._must_exchange else lags,
                stride=options.stride,
                axes=axes,
            )
            self._exchanged = correlation(exchanged, kernel_dtype, dtype, flip=True)
            self.shape = self._exchanged.shape
        is_plain = self._exchanged is None and self._order is None
        self.apply = self._plain.__call__ if is_plain else self._rearrange
        if not shape:
            self.apply = self._to_scalar
        self.is_one_correlation = self._exchanged is None and type(self._plain) is self.correlation

    def widen(self) -> tuple["Filter", Shape | None]:
        """Serve smaller inputs too, and say down to which shape."""
        if not (self._exchanged is None and self._order is None):
            return self, None
        self._plain = self._plain.widened
        self.apply = self._plain.__call__
        return self, self._plain.least

    def _to_scalar(self, x: Any, kernel: Any, out: Any, *others: Any) -> Any:
        """As in SciPy, two numbers give a number."""
        result = self._plain(x, kernel, out, *others)
        return result[()] if out is None and isinstance(result, np.ndarray) else result

    def _rearrange(
        self,
        x: np.ndarray,
        kernel: np.ndarray,
        out: Any,
        workers: int | None,
        memo: dict | None = None,
    ) -> np.ndarray:
        if self._order is not None:
            kernel = kernel.transpose(self._order)
        if self._exchanged is None or not (self._must_exchange or self._commutes(x, kernel)):
            return self._plain(x, kernel, out, workers, memo)
        return self._exchanged(self._as_samples(kernel), x, out, workers)

    def on_containers(self, source: Any, x: Any, kernel: Any, out: Any, workers: Any) -> Any:
        """`apply` for any kinds of array. `x` is the caller's `source`, as an input."""
        lazy = is_lazy(x) or is_lazy(kernel)
        self.check_kernel(kernel)
        if self._order is not None:
            kernel = kernel.transpose(tuple(self._order))

        def compute(target: Any) -> Any:
            if lazy:
                return self._lazily(x, kernel, workers)
            return self._eagerly(x, kernel, target, workers)

        return deliver(compute, lazy, source, out, self.shape)

    def _eagerly(self, x: Any, kernel: Any, out: Any, workers: int | None) -> Any:
        if self._exchanged and not (is_stored(x) and self._may_stay_plain(kernel)):
            x = as_operand("in1", x)
            if self._must_exchange or self._commutes(x, kernel):
                samples = self._as_samples(kernel)
                return filter_eagerly(self._exchanged, samples, x, out, workers, False)
        masks = isinstance(self._plain, Omission)
        return filter_eagerly(self._plain, x, kernel, out, workers, masks)

    def _may_stay_plain(self, kernel: Any) -> bool:
        """Whether the values are the same without the exchange, whatever the samples."""
        is_finite = not is_lazy(kernel) and all_finite(kernel)
        return not self._must_exchange and (self._two_d or is_finite)

    def _lazily(self, x: Any, kernel: Any, workers: int | None) -> Any:
        dask_arrays = load("fastconv.filters.dask_arrays")
        filter_chunks = dask_arrays.filter_chunks
        if self._exchanged is None or self._may_stay_plain(kernel):
            return filter_chunks(self._plain, x, kernel, workers, isinstance(self._plain, Omission))
        x = as_operand("in1", x)
        exchanged = filter_chunks(self._exchanged, self._as_samples(kernel), x, workers)
        if self._must_exchange:
            return exchanged
        plain = filter_chunks(self._plain, x, kernel, workers)
        finite = np.isfinite(x).all()
        if is_lazy(x):
            return dask_arrays.choose(finite, exchanged, plain)
        return exchanged if finite else plain

    def check_kernel(self, kernel: Any) -> None:
        """Refuse now the weights that a later call would."""
        if isinstance(self._plain, Omission) and not is_lazy(kernel):
            self._plain.shares(kernel)

    def _as_samples(self, kernel: Any) -> Any:
        samples, ndim = kernel, len(self._plain.geometry)
        if kernel.ndim < ndim:  # not `reshape`, which Dask's query planning lacks
            samples = kernel[tuple(slice(None) if n in self._axes else None for n in range(ndim))]
        if not self._convolves:
            samples = samples[self._plain.geometry.reversal]
            samples = samples.conj() if samples.dtype.kind == "c" else samples
        return samples

    def _commutes(self, x: np.ndarray, kernel: np.ndarray) -> bool:
        """Whichever array is the kernel meets the zeros of the fill, and 0·NaN is NaN.

        In N dimensions SciPy takes the larger array for the signal, so its NaN stay local.
        """
        arrays = (x, kernel) if self._two_d else (x,)
        return all(map(is_finite_throughout, arrays))


def _kernel_is_larger(geometry: Geometry, axes: tuple[int, ...]) -> bool:
    """For "valid" mode, in which the larger array is the input whichever comes first."""
    filtered = [geometry[number] for number in axes]
    if all(axis.size >= axis.extent for axis in filtered):
        return False
    if all(axis.size <= axis.taps and axis.dilation == 1 for axis in filtered):
        return True
    raise ValueError(
        "For 'valid' mode, one must be at least as large as the other in every dimension; got "
        f"shape {geometry.input_shape} and a kernel that spans {tuple(a.extent for a in geometry)}"
    )


def _middle_of_full(geometry: Geometry) -> Geometry:
    """The "valid" mode for a kernel larger than the input, without exchanging the two."""
    return Geometry(
        a._replace(before=a.taps - a.size, after=a.taps - a.size, boundary=FILL)
        if a.taps > a.size
        else a
        for a in geometry
    )


def _exchange_pays(plain: Correlation, axes: tuple[int, ...]) -> bool:
    """A kernel larger than the input would spend most of its taps on the zeros around it."""
    geometry = plain.geometry
    filtered = [geometry[number] for number in axes]
    samples, outputs = math.prod(a.size for a in filtered), math.prod(a.outputs for a in filtered)
    becomes_bank = outputs < geometry.outputs and not geometry.is_bank  # a batch of inputs does
    return (
        0 < samples < geometry.taps
        and not (becomes_bank and (geometry.taps - samples) * outputs < SPARED_PRODUCTS)
        and plain.fill == 0
        and (plain.method != "separable" or sum(axis.size > 1 for axis in filtered) < 2)
        and all(axis.boundary == FILL and axis.dilation == 1 for axis in filtered)
    )


find_by_class, find_filter = finder(Filter, Filter.widen)


@functools.cache
def load_gpu(package: str = "fastconv.filters") -> Any:
    """The package's module `on_gpu`, or one line that says why there is no GPU to use."""
    load("fastconv.cuda").require()
    return load(f"{package}.on_gpu")


def result_dtype_for(out: Any, dtype: Any) -> Any:
    """`dtype=`, or failing that the dtype of `out=`."""
    written = getattr(out, "dtype", None)
    if not isinstance(written, np.dtype):
        return dtype  # `checked_out` refuses it
    checked_dtype("out", written)
    if dtype is not None and checked_dtype("dtype", dtype) != written:
        raise TypeError(f"out has dtype {written}, but dtype={np.dtype(dtype)} was asked for")
    return written


_NAN, _DTYPE = map(Options._fields.index, ("nan", "dtype"))


def omits(options: tuple) -> bool:
    return options[_NAN] == "omit"


def with_dtype_of(out: Any, options: tuple) -> tuple:
    return (*options[:_DTYPE], result_dtype_for(out, options[_DTYPE]), *options[_DTYPE + 1 :])


def run(in1: Any, in2: Any, out: Any, workers: Any, device: Any, options: tuple) -> Any:
    """One call of a public function. `options` is a plain tuple with the fields of `Options`."""
    if (device is not None or type(in1) is not np.ndarray) and involves_gpu(device, in1):
        return load_gpu().run(in1, in2, out, workers, device, options)
    x, kernel, in_memory = in1, in2, True
    if type(x) is not np.ndarray or type(kernel) is not np.ndarray:
        x, kernel = as_input("in1", in1, omits(options)), as_operand("in2", in2)
        in_memory = are_in_memory(x, kernel)
    if out is not None:
        options, in_memory = with_dtype_of(out, options), in_memory and isinstance(out, np.ndarray)
    if not in_memory:
        found = find_filter((x.shape, x.dtype, kernel.shape, kernel.dtype), options)
        return found.on_containers(in1, x, kernel, out, checked_workers(workers))
    found = find_by_class(x.shape, x.dtype, kernel.shape, kernel.dtype, options)
    return found.apply(x, kernel, out, workers if workers is None else checked_workers(workers))
