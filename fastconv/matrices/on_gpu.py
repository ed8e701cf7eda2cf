"""`im2col`, `col2im` and `toeplitz`, where a GPU computes or holds the input."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import memory_bytes
from fastconv.core.caching import cached
from fastconv.core.geometry import Axis, Geometry
from fastconv.core.matrix_shapes import MatrixShape, find_shape
from fastconv.core.results import store_exact
from fastconv.cuda.matrices.col2im import folding
from fastconv.cuda.matrices.im2col import gathering
from fastconv.cuda.matrices.toeplitz import GpuCsrBuilder
from fastconv.cuda.runtime import elements
from fastconv.cuda.runtime.arrays import DeviceArray, Queue
from fastconv.cuda.runtime.elements import to_host
from fastconv.cuda.runtime.interop import backend, empty_beside, find_queue
from fastconv.cuda.runtime.results import on_device, produce, produce_on_host
from fastconv.filters.on_gpu import CudaCorrelation
from fastconv.matrices.arguments import KernelForm
from fastconv.matrices.calls import MATRIX_TOO_LARGE, Col2im, Im2col
from fastconv.matrices.stored import (
    CSR_TOO_LARGE,
    DENSE_TOO_LARGE,
    CsrMaker,
    build_dense,
    find_csr,
)


def _convert(queue: Queue, source: DeviceArray, target: DeviceArray, clip: bool) -> None:
    """Round and check the range as for any result, by a correlation with a single 1."""
    one, identity = np.ones((1,) * source.ndim, bool), Geometry(map(Axis, source.shape))
    convert: Any = CudaCorrelation.find(identity, source.dtype, one.dtype, target.dtype, clip=clip)
    convert.write(source, one, None, queue, target)


def _contiguously(write: Any, queue: Queue, target: DeviceArray) -> None:
    packed = target if target.is_contiguous else queue.empty(target.shape, target.dtype)
    write(packed)
    if packed is not target:
        elements.copy(queue, packed, target)


def im2col(found: Im2col, x: Any, out: Any, workers: int | None, device: str | None) -> Any:
    shape = find_shape(found.windows, x.shape)
    if device == "cpu":
        compute = functools.partial(found, out=None, workers=workers)
        return produce_on_host(compute, shape.im2col, found.dtype, out, x)

    def write(queue: Queue, matrix: DeviceArray) -> None:
        if not matrix.size:
            return
        source = on_device(queue, x)
        if source.dtype != matrix.dtype:
            given, source = source, queue.empty(source.shape, matrix.dtype)
            try:
                _convert(queue, given, source, found.clip)
            except OverflowError:  # perhaps only in samples that no window holds
                source = queue.upload(found.converted(to_host(x), workers))
        fill = found.fill.astype(matrix.dtype).tobytes()
        launch = gathering(shape.geometry, found.order, source.dtype, source.strides, fill)
        _contiguously(functools.partial(queue.launch, launch, source), queue, matrix)

    return produce(write, shape.im2col, found.dtype, out, x, alternative=MATRIX_TOO_LARGE)


class CudaCol2im(Col2im):
    def __call__(self, shape: MatrixShape, columns: Any, out: Any, workers: int | None) -> Any:
        write = functools.partial(self._write, shape, columns)
        return produce(write, shape.input_shape, self.dtype, out, columns)

    def _write(self, shape: MatrixShape, columns: Any, queue: Queue, image: DeviceArray) -> None:
        if not (image.size and columns.size):
            return elements.clear(queue, image)
        matrix = on_device(queue, columns)
        if self._rounds(shape, functools.partial(elements.largest_magnitude, queue, matrix)):
            exact = np.empty(image.shape, image.dtype)
            store_exact(self._in_limbs(shape, to_host(columns), None), exact, self.clip)
            return elements.copy(queue, queue.upload(exact), image)

        compute = dtypes.float_compute_dtype(matrix.dtype, image.dtype)
        compute = dtypes.FLOAT64 if dtypes.is_integer(matrix.dtype) else compute
        layout = matrix.dtype, matrix.strides, compute
        launch = folding(shape.geometry, self.order, *layout, self.average)
        wide = np.promote_types(compute, np.complex64) if matrix.dtype.kind == "c" else compute
        sums = image if image.dtype == wide else queue.empty(image.shape, wide)
        _contiguously(functools.partial(queue.launch, launch, matrix), queue, sums)
        if sums is not image:
            _convert(queue, sums, image, self.clip)


def col2im(
    found: Col2im,
    shape: MatrixShape,
    columns: Any,
    out: Any,
    workers: int | None,
    device: str | None,
) -> Any:
    if device == "cpu":
        compute = functools.partial(found, shape, out=None, workers=workers)
        return produce_on_host(compute, shape.input_shape, found.dtype, out, columns)
    on_cuda = CudaCol2im.find(found.order, columns.dtype, found.dtype, found.average, found.clip)
    return on_cuda(shape, columns, out, workers)


class DeviceCsr(NamedTuple):
    """A canonical CSR matrix on a GPU, as three arrays of the kernel's library.

    CuPy wraps it without a copy: `cupyx.scipy.sparse.csr_matrix(m[:3], shape=m.shape)`.
    """

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]


class CudaCsrMaker(CsrMaker):
    builder = GpuCsrBuilder

    @staticmethod
    def room() -> int:
        return max(memory_bytes(), backend.most_memory())

    def layouts(self) -> list[tuple[tuple[int], np.dtype]]:
        entries, index = self._builder.entries, self._builder.index
        return [((entries,), self._dtype), ((entries,), index), ((self.shape[0] + 1,), index)]

    def write(self, queue: Queue, weights: Any, *arrays: DeviceArray) -> None:
        """Fill the three arrays, or one dense matrix."""
        if len(arrays) == 1 or not self._builder.entries:
            elements.clear(queue, arrays[-1])
        if self._builder.entries:
            self._builder.fill(queue, weights, *arrays)

    def _fill(self, weights: np.ndarray, workers: int | None) -> tuple[np.ndarray, ...]:
        queue = find_queue()
        arrays = [queue.empty(*layout, alternative=CSR_TOO_LARGE) for layout in self.layouts()]
        self.write(queue, weights, *arrays)
        return tuple(map(queue.download, arrays))


_find_cuda_csr = cached(CudaCsrMaker)


def _weights(form: KernelForm, csr: CsrMaker, kernel: Any, queue: Queue) -> Any:
    as_it_is = kernel.dtype == form.dtype and form.dtype.kind == "f"
    if as_it_is and type(kernel) is DeviceArray and kernel.is_ordered:
        # Read where it is: fetching it would wait for all the work in the stream.
        return elements.packed(queue, kernel[form.reversal] if form.reversal else kernel)
    weights = form.weights(to_host(kernel))
    csr.check_sums(weights, None)
    return weights


def toeplitz(
    form: KernelForm,
    input_shape: tuple,
    kernel: Any,
    format: str,
    workers: int | None,
    device: str | None,
) -> Any:
    windows, shape = form.windows, find_shape(form.windows, input_shape).toeplitz
    if format == "blocks":
        raise ValueError("format='blocks' is for the CPU and NumPy kernels; use 'csr' or 'dense'")
    if format == "dense" and device == "cpu":

        def compute(weights: np.ndarray) -> np.ndarray:
            return build_dense(windows, input_shape, form.weights(weights), workers)

        return produce_on_host(compute, shape, form.dtype, None, kernel)

    csr: Any = _find_cuda_csr(windows, input_shape, form.dtype)
    if format == "dense":

        def write(queue: Queue, dense: DeviceArray) -> None:
            csr.write(queue, _weights(form, csr, kernel, queue), dense)

        return produce(write, shape, form.dtype, None, kernel, alternative=DENSE_TOO_LARGE)
    if type(kernel) is not DeviceArray:
        return csr.matrix(form.weights(kernel), workers)

    queue = kernel.queue
    arrays = [empty_beside(kernel, size, dtype, CSR_TOO_LARGE) for size, dtype in csr.layouts()]
    if device == "cpu":
        built = find_csr(windows, input_shape, form.dtype).arrays(
            form.weights(to_host(kernel)), workers
        )
        for part, array in zip(built, arrays, strict=True):
            elements.copy(queue, queue.upload(part), array)
    else:
        csr.write(queue, _weights(form, csr, kernel, queue), *arrays)
    if not kernel.is_ordered:
        queue.synchronize()
    return DeviceCsr(arrays[0].owner, arrays[1].owner, arrays[2].owner, shape)
