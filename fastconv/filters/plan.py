"""`Plan`: a correlation prepared once and applied many times."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastconv.core.arrays import as_array, checked_dtype
from fastconv.core.devices import checked_device, is_on_gpu
from fastconv.core.geometry import Mode, PerAxis, checked_shape
from fastconv.core.options import frozen
from fastconv.core.workers import checked_workers
from fastconv.filters.calls import Options, find_by_class, find_filter, load_gpu, result_dtype_for
from fastconv.filters.containers import as_input


class Plan:
    """`correlate` with one kernel, prepared for inputs of one shape and dtype: `plan(x, out=None)`.

    The options are those of `correlate`, so "same" mode pads k//2 before an axis; `flip=True`
    convolves. A plan copies its kernel, may be shared between threads, and can be pickled.

    Attributes
    ----------
    output_shape, dtype
        Those of the result.
    """

    def __init__(
        self,
        kernel: ArrayLike,
        input_shape: PerAxis,
        input_dtype: DTypeLike,
        *,
        flip: bool = False,
        mode: Mode = "full",
        method: str = "auto",
        boundary: str | Sequence[str] = "fill",
        fillvalue: complex = 0,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        axes: PerAxis | None = None,
        accuracy: str = "window",
        nan: str = "propagate",
        dtype: DTypeLike | None = None,
        clip: bool = False,
        workers: int | None = None,
        device: str | None = None,
    ) -> None:
        if is_on_gpu(kernel):
            kernel = load_gpu().to_host(load_gpu().take_array("kernel", kernel))
        self._kernel = as_array("kernel", kernel).copy()
        checked_dtype("kernel", self._kernel.dtype)
        self.input_shape = checked_shape("input_shape", input_shape)
        self.input_dtype = checked_dtype("input_dtype", input_dtype)
        self._workers, self._device = checked_workers(workers), checked_device(device)
        function = "convolve" if flip else "correlate"
        options = (
            mode,
            method,
            boundary,
            fillvalue,
            stride,
            dilation,
            axes,
            accuracy,
            nan,
            dtype,
            clip,
        )
        self._options = Options(function, *map(frozen, options))
        self._filter = self._find(self._options.dtype, device)
        self._gpu_filter: Any = None
        self._filter.check_kernel(self._kernel)
        self._memo: dict = {}
        self.output_shape, self.dtype = self._filter.shape, self._filter.dtype
        self._apply: Any = None if device == "cuda" else self._find_on_cpu(self._options.dtype)

    def _find_on_cpu(self, dtype: Any) -> Any:
        """What `correlate` runs, so that the two give the same bits."""
        layouts = self.input_dtype, self._kernel.shape, self._kernel.dtype
        return find_by_class(self.input_shape, *layouts, self._options._replace(dtype=dtype)).apply

    def _find(self, dtype: Any, device: str | None) -> Any:
        options = self._options._replace(dtype=dtype)
        find = load_gpu().find_cuda_filter if device == "cuda" else find_filter
        layouts = self.input_shape, self.input_dtype, self._kernel.shape, self._kernel.dtype
        return find(layouts, options)

    def __call__(self, x: Any, out: Any = None) -> Any:
        source, in_memory = x, True
        if type(x) is not np.ndarray or self._device == "cuda":
            if self._device == "cuda" or is_on_gpu(x):
                return self._call_with_gpu(x, out)
            x = as_input("x", x, self._options.nan == "omit")
            in_memory = isinstance(x, np.ndarray)
        if x.shape != self.input_shape or (
            x.dtype != self.input_dtype and x.dtype.newbyteorder() != self.input_dtype
        ):
            raise self._mismatch(x)
        if not (in_memory and (out is None or isinstance(out, np.ndarray))):
            found = self._find(result_dtype_for(out, self._options.dtype), None)
            return found.on_containers(source, x, self._kernel, out, self._workers)
        if out is None or getattr(out, "dtype", None) == self.dtype:
            return self._apply(x, self._kernel, out, self._workers, self._memo)
        apply = self._find_on_cpu(result_dtype_for(out, self._options.dtype))
        return apply(x, self._kernel, out, self._workers)

    def _call_with_gpu(self, x: Any, out: Any) -> Any:
        gpu, device = load_gpu(), self._device or "cuda"
        x = gpu.take("x", x, self._options.nan == "omit")
        if x.shape != self.input_shape or x.dtype != self.input_dtype:
            raise self._mismatch(x)
        if out is None and self._gpu_filter and device == "cuda":
            result = self._gpu_filter.repeat(x, self._memo)
            if result is not None:
                return result
        out = gpu.take_out(out)
        if out is not None and getattr(out, "dtype", None) != self.dtype:
            found = self._find(result_dtype_for(out, self._options.dtype), device)
            return gpu.apply(found, x, self._kernel, out, self._workers)
        self._gpu_filter = self._gpu_filter or self._find(self._options.dtype, device)
        return gpu.apply(self._gpu_filter, x, self._kernel, out, self._workers, self._memo)

    def _mismatch(self, x: Any) -> Exception:
        if x.shape != self.input_shape:
            return ValueError(f"x has shape {x.shape}, but this plan is for {self.input_shape}")
        return TypeError(f"x has dtype {x.dtype}, but this plan is for {self.input_dtype}")

    def __reduce__(self) -> tuple:
        function, *values = self._options
        options = dict(zip(Options._fields[1:], values, strict=True))
        rebuild = functools.partial(
            Plan, flip=function == "convolve", workers=self._workers, device=self._device, **options
        )
        return rebuild, (self._kernel, self.input_shape, self.input_dtype)
