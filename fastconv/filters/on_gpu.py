"""The filter functions, where a GPU computes or holds the input. Imported only then."""

import functools
from typing import Any

import numpy as np

from fastconv.core.arrays import as_array, as_operand, is_lazy
from fastconv.core.caching import cached_by_options
from fastconv.core.devices import is_on_gpu
from fastconv.core.problem import split_weights
from fastconv.core.results import overflow
from fastconv.core.workers import checked_workers
from fastconv.cuda.filters import flat_windows
from fastconv.cuda.runtime import elements
from fastconv.cuda.runtime.arrays import TOO_LARGE, DeviceArray, Queue, packed_strides
from fastconv.cuda.runtime.elements import to_host
from fastconv.cuda.runtime.interop import borrow, empty_beside
from fastconv.cuda.runtime.launch import INLINE_BYTES
from fastconv.cuda.runtime.results import on_device, produce, produce_on_host
from fastconv.filters.calls import Filter, find_filter, omits, with_dtype_of
from fastconv.filters.correlation import MEMO_ENTRIES, Correlation, find_route


class CudaCorrelation(Correlation):
    """Takes NumPy arrays and `DeviceArray`s alike, and returns the caller's kind of array."""

    device = "cuda"

    def __call__(
        self,
        x: Any,
        kernel: Any,
        out: Any = None,
        workers: int | None = None,
        memo: dict | None = None,
    ) -> Any:
        write = functools.partial(self.write, x, kernel, memo)
        return produce(write, self.shape, self.dtype, out, x, kernel)

    def write(
        self, x: Any, kernel: Any, memo: dict | None, queue: Queue, result: DeviceArray
    ) -> None:
        if self._is_trivial:
            elements.clear(queue, result)
        elif status := self._run(queue, x, kernel, result, memo):
            raise overflow(status, self.dtype)

    def _run(
        self, queue: Queue, x: Any, kernel: Any, result: DeviceArray, memo: dict | None
    ) -> int:
        x = on_device(queue, to_host(x).astype(self.dtype) if self._widen_source else x)
        compute: Any = self._compute
        if self._narrows:
            kernel = to_host(kernel)
            compute = self.float_compute(kernel)
        if self._exact:
            kernel = to_host(kernel)
            compute = self._exact_compute(x, kernel)
            if compute is None and self.dtype.kind == "f":
                compute = np.dtype(np.float64)
            if compute is None:
                sums = np.empty(self.shape, self.dtype.newbyteorder("="))
                status = self._run_in_limbs(to_host(x), kernel, sums, None)
                elements.copy(queue, queue.upload(sums), result)
                return status

        key = x.dtype, x.strides, result.strides, compute, queue.device
        prepared = memo and memo.get(key)
        if not prepared:
            run = find_route(self, key[:3], compute).dense.run
            if type(kernel) is DeviceArray and kernel.dtype == compute and not self._complex_kernel:
                # Read where it is: fetching it would wait for all the work in the stream.
                prepared = functools.partial(run, in_place=True), self.weights(kernel)
            else:
                weights = self._pack(to_host(kernel), x.dtype, compute)
                keep = memo is not None and len(memo) < MEMO_ENTRIES
                prepared = run, weights if type(weights) is bytes else queue.upload(weights, keep)
                if memo is not None and keep:
                    memo[key] = prepared
        return prepared[0](queue, x, result, prepared[1])

    def _pack(self, kernel: np.ndarray, source: np.dtype, compute: np.dtype) -> Any:
        """The weights in the dtype of the sums, and then any verdicts. Few enough become bytes."""
        weights, verdicts = self.weights(kernel), None
        # Sums of integers are exact, unless they pass 64 bits on their way to a float result.
        if not self._exact or (self.dtype.kind == "f" and compute == np.float64):
            verdicts = flat_windows.judge(kernel, self.geometry, self.dtype, compute)
        if self._complex_kernel:
            weights = split_weights(weights, source, compute)
            if verdicts is not None:  # the imaginary part of a real level is 0, whatever the gain
                imaginary = verdicts if source.kind == "c" else verdicts.clip(max=0)
                verdicts = np.stack([verdicts, imaginary])
        packed = np.asarray(weights, compute).tobytes()
        packed += b"" if verdicts is None else verdicts.tobytes()
        return packed if len(packed) <= INLINE_BYTES else np.frombuffer(packed, compute)

    def repeat(self, x: DeviceArray, memo: dict) -> Any:
        """A new float result, if `memo` has met this layout and so has all but the pointers."""
        strides = packed_strides(self.shape, self.dtype.itemsize)
        prepared = memo.get((x.dtype, x.strides, strides, self._compute, x.queue.device))
        if not prepared or self._exact or self.dtype.kind not in "fc":
            return None
        result = empty_beside(x, self.shape, self.dtype, TOO_LARGE)
        prepared[0](x.queue, x, result, prepared[1])
        return result.owner

    def _largest_magnitude(self, x: Any) -> int:
        return elements.largest_magnitude(x.queue, x)


class CudaFilter(Filter):
    correlation = CudaCorrelation

    def repeat(self, x: Any, memo: dict) -> Any:
        """The short way for a plan's later calls, or None."""
        if self.is_one_correlation and type(x) is DeviceArray and x.is_ordered:
            return self._plain.repeat(x, memo)
        return None


find_cuda_filter = cached_by_options(CudaFilter)


def take(name: str, value: Any, omits: bool | None = None) -> Any:
    """A `DeviceArray` for an array on a GPU, and `as_operand` of any other."""
    if type(value) is np.ndarray:
        return value
    return borrow(name, value) if is_on_gpu(value) else as_operand(name, value, omits)


def take_array(name: str, value: Any) -> Any:
    return borrow(name, value) if is_on_gpu(value) else as_array(name, value)


def take_out(out: Any) -> Any:
    return borrow("out", out) if out is not None and is_on_gpu(out) else out


def apply(found: Filter, x: Any, kernel: Any, out: Any, workers: Any, memo: Any = None) -> Any:
    if type(x) is not DeviceArray and (is_lazy(x) or is_lazy(kernel)):
        return found.on_containers(x, x, to_host(kernel), out, workers)
    if type(found) is CudaFilter and found.is_one_correlation:
        return found.apply(x, kernel, out, workers, memo)
    # The steps around the sums are NumPy's.
    if type(out) is not DeviceArray and (out is not None or type(x) is not DeviceArray):
        return found.apply(to_host(x), to_host(kernel), out, workers, memo)

    def compute(*arrays: np.ndarray) -> np.ndarray:
        return found.apply(arrays[0], arrays[1], None, workers, memo)

    return produce_on_host(compute, found.shape, found.dtype, out, x, kernel)


def run(in1: Any, in2: Any, out: Any, workers: Any, device: Any, options: tuple) -> Any:
    """`calls.run`, with arrays on a GPU or a `device`."""
    x, kernel = take("in1", in1, omits(options)), take("in2", in2)
    if out is not None:
        out = take_out(out)
        options = with_dtype_of(out, options)
    find = find_filter if device == "cpu" else find_cuda_filter
    found = find((x.shape, x.dtype, kernel.shape, kernel.dtype), options)
    return apply(found, x, kernel, out, checked_workers(workers))
