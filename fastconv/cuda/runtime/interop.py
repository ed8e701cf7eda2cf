"""Other libraries' GPU arrays: using them in place, and making results of the same kind.

A result comes from its library's own allocator, which knows when its stream is done with it.
Numba's does not, and waits for the whole GPU, so there the memory is ours.
"""

import functools
import importlib
import math
from typing import Any

import numpy as np

from fastconv.core.arrays import checked_dtype, contiguous_strides, too_large
from fastconv.cuda import SIMULATED
from fastconv.cuda.runtime.arrays import DeviceArray, Queue, Shape, packed_strides

backend = importlib.import_module(f"{__package__}.{'simulator' if SIMULATED else 'driver'}")
find_queue = backend.only_queue if SIMULATED else backend.find_queue


class GpuArrayLibrary:
    """Any producer of `__cuda_array_interface__`, such as Numba. Results are Numba's arrays."""

    def borrow(self, name: str, value: Any) -> DeviceArray:
        interface = value.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError(f"{name} has a mask, which no GPU kernel reads: fill it first")
        address, shape = interface["data"][0] or 0, tuple(interface["shape"])
        dtype = checked_dtype(name, interface["typestr"])
        strides = tuple(interface.get("strides") or contiguous_strides(shape, dtype.itemsize))
        device = backend.device_of(address) if math.prod(shape) else None
        queue = find_queue(device, interface.get("stream") or 0)
        return DeviceArray(address, shape, strides, dtype, queue, value, _is_numbas(value))

    def is_writable(self, value: Any) -> bool:
        return not value.__cuda_array_interface__["data"][1]

    def empty(self, like: Any, queue: Queue, shape: Shape, dtype: np.dtype) -> tuple[Any, int]:
        """A new array, and its address."""
        from numba import cuda

        # Another library's stream may end with its array, so a call waits for that stream instead.
        stream: Any = like.stream if _is_numbas(like) else 0
        # It is freed on its stream, provided that this is sure to exist then, for any thread.
        is_held = stream != 0 and not stream.external and queue.stream != backend.PER_THREAD_STREAM
        is_ordered = is_held or queue.stream == backend.LEGACY_STREAM
        memory = queue.empty(shape, dtype, lasting=not is_ordered)
        memory.owner.needs.append(stream)
        interface = {"version": 3, "shape": shape, "typestr": dtype.str}
        interface["data"] = memory.address, False
        with cuda.gpus[queue.device]:
            array = cuda.from_cuda_array_interface(interface, memory.owner)
        return array.bind(stream), memory.address


def _is_numbas(value: Any) -> bool:
    return hasattr(value, "__cuda_ndarray__")


class _NativeLibrary(GpuArrayLibrary):
    """A library read through its attributes, in a fraction of the time that the interface takes."""

    def __init__(self, module: str) -> None:
        self.module: Any = importlib.import_module(module)

    def is_writable(self, value: Any) -> bool:
        return True


class CuPy(_NativeLibrary):
    def borrow(self, name: str, value: Any) -> DeviceArray:
        data = value.data
        queue = find_queue(data.device_id, self.module.cuda.get_current_stream(data.device_id).ptr)
        return DeviceArray(data.ptr, value.shape, value.strides, value.dtype, queue, value)

    def empty(self, like: Any, queue: Queue, shape: Shape, dtype: np.dtype) -> tuple[Any, int]:
        if self.module.cuda.get_device_id() != queue.device:
            with like.device:
                return self.empty(like, queue, shape, dtype)
        array = self.module.ndarray(shape, dtype)
        return array, array.data.ptr


class PyTorch(_NativeLibrary):
    def __init__(self, module: str) -> None:
        super().__init__(module)
        dtypes = map(np.dtype, "?bBhHiIlLqQefdFD")
        self._theirs = {dtype: getattr(self.module, dtype.name) for dtype in dtypes}
        self._ours = {theirs: dtype for dtype, theirs in reversed(self._theirs.items())}

    def borrow(self, name: str, value: Any) -> DeviceArray:
        dtype, device = self._ours.get(value.dtype), value.get_device()
        if dtype is None:
            raise TypeError(f"{name} has dtype {value.dtype}, which NumPy lacks: pass .float()")
        if value.requires_grad:
            raise TypeError(f"{name} requires gradients, which no call records: pass .detach()")
        if value.is_conj() or value.is_neg():
            raise TypeError(f"{name} is a lazy view: pass .resolve_conj().resolve_neg()")
        # The call that torch.compile emits; torch.cuda.current_stream() builds a Stream object.
        queue = find_queue(device, self.module._C._cuda_getCurrentRawStream(device))
        strides = tuple([step * dtype.itemsize for step in value.stride()])
        return DeviceArray(value.data_ptr(), tuple(value.shape), strides, dtype, queue, value)

    def empty(self, like: Any, queue: Queue, shape: Shape, dtype: np.dtype) -> tuple[Any, int]:
        array = like.new_empty(shape, dtype=self._theirs[dtype])
        return array, array.data_ptr()


class SimulatedLibrary(_NativeLibrary):
    """The arrays of Numba's simulator, which wrap NumPy's."""

    def borrow(self, name: str, value: Any) -> DeviceArray:
        layout = tuple(value.shape), value.strides, value.dtype
        return DeviceArray(value.ctypes.data, *layout, find_queue(), value)

    def empty(self, like: Any, queue: Queue, shape: Shape, dtype: np.dtype) -> tuple[Any, int]:
        array = self.module.device_array(shape, dtype)
        return array, array.ctypes.data


@functools.lru_cache
def library_of(kind: Any) -> GpuArrayLibrary:
    homes = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if SIMULATED:
        return SimulatedLibrary("numba.cuda")
    return (
        CuPy("cupy")
        if "cupy" in homes
        else PyTorch("torch")
        if "torch" in homes
        else GpuArrayLibrary()
    )


def borrow(name: str, value: Any) -> DeviceArray:
    """A view of an array that lives on a GPU."""
    array = library_of(value.__class__).borrow(name, value)
    # A misaligned access would end the CUDA context, for every library in the process.
    misaligned = math.gcd(array.address, *array.strides) % array.dtype.alignment
    if misaligned or not array.dtype.isnative:
        raise ValueError(f"{name} is on a GPU, so it must be aligned and in native byte order")
    return array


def empty_beside(home: DeviceArray, shape: Shape, dtype: np.dtype, alternative: str) -> DeviceArray:
    """A new array of `home`'s library, device and stream."""
    if not dtype.isnative:
        raise TypeError(f"a result on a GPU has native byte order, so its dtype cannot be {dtype}")
    try:
        array, address = library_of(home.owner.__class__).empty(
            home.owner, home.queue, shape, dtype
        )
    except (MemoryError, RuntimeError, ValueError, OverflowError) as error:
        nbytes = math.prod(shape) * dtype.itemsize
        if not (nbytes >= 2**63 or isinstance(error, MemoryError) or "out of memory" in str(error)):
            raise
        raise too_large(f"a result of shape {shape} on the GPU", nbytes, alternative) from None
    return DeviceArray(
        address, shape, packed_strides(shape, dtype.itemsize), dtype, home.queue, array
    )
