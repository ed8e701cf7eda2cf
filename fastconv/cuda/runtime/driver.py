"""A queue on a real GPU, straight on the driver: Numba's own launch takes several times as long."""

import ctypes
import functools
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from fastconv.core.caching import cached
from fastconv.cuda.runtime import compiler
from fastconv.cuda.runtime.arrays import DeviceArray, Queue
from fastconv.cuda.runtime.launch import Launch

OLDEST_CAPABILITY = 7, 5  # that CUDA 13 compiles for
KEPT_BYTES = 64 << 20  # of freed memory; the rest goes back to the driver
LEGACY_STREAM = 1  # the default stream, under the name that the CUDA array interface gives it
PER_THREAD_STREAM = 2  # names another stream in each thread
_launch, _current = driver.cuLaunchKernel, driver.cuCtxGetCurrent
_push, _pop = driver.cuCtxPushCurrent, driver.cuCtxPopCurrent


def checked(reply: tuple) -> Any:
    """What a call of the driver returned beside its status."""
    if reply[0]:
        reason = driver.cuGetErrorString(reply[0])[1].decode()
        raise RuntimeError(f"CUDA failed with {reply[0].name}: {reason}")
    return reply[-1]


class GpuDevice(NamedTuple):
    handle: Any
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    memory: int
    has_pools: bool  # of stream-ordered memory


@functools.cache
def devices() -> list[GpuDevice]:
    def describe(handle: Any) -> GpuDevice:
        def attribute(name: str) -> int:
            code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return checked(driver.cuDeviceGetAttribute(code, handle))

        return GpuDevice(
            handle,
            checked(driver.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
            (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
            attribute("MULTIPROCESSOR_COUNT"),
            checked(driver.cuDeviceTotalMem(handle)),
            bool(attribute("MEMORY_POOLS_SUPPORTED")),
        )

    count = checked(driver.cuDeviceGetCount())
    return [describe(checked(driver.cuDeviceGet(number))) for number in range(count)]


def most_memory() -> int:
    return max(device.memory for device in devices())


def device_of(address: int) -> int:
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(checked(driver.cuPointerGetAttribute(ordinal, address)))


@functools.cache
def _context(device: int) -> Any:
    """The primary one, which CuPy, PyTorch and Numba share."""
    return checked(driver.cuDevicePrimaryCtxRetain(devices()[device].handle))


@functools.cache
def _pool(device: int) -> Any:
    """Our own, since the setting below would otherwise change everyone's."""
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    pool = checked(driver.cuMemPoolCreate(properties))
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(KEPT_BYTES)))
    return pool


@functools.cache
def _function(cubin: bytes) -> Any:
    """Loaded for every context at once, and for good: a launch may still be in a queue."""
    library = checked(driver.cuLibraryLoadData(cubin, [], [], 0, [], [], 0))
    return driver.CUfunction(int(checked(driver.cuLibraryEnumerateKernels(1, library))[0]))


class _LoadedKernel:
    """A kernel on a device, with its parameters packed. Each launch rewrites only the pointers."""

    def __init__(self, launch: Launch, device: GpuDevice) -> None:
        if device.capability < OLDEST_CAPABILITY:
            found, needed = ("{}.{}".format(*c) for c in (device.capability, OLDEST_CAPABILITY))
            raise RuntimeError(
                f"device='cuda' needs compute capability {needed}; the {device.name} has {found}"
            )
        kernel = launch.kernel
        self.function = _function(compiler.machine_code(kernel, launch.job, device.capability))
        self.threads, self.grids, self.lock = kernel.threads, launch.grids(), threading.Lock()
        head = kernel.changing_parameters()
        packed = bytes(head.size) + launch.fixed_parameters()
        self.parameters = ctypes.create_string_buffer(packed, len(packed))
        self.pack_into = head.pack_into

        self._size = ctypes.c_size_t(len(packed))
        self._extra = (ctypes.c_void_p * 5)(
            *(driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, ctypes.addressof(self.parameters)),
            *(driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, ctypes.addressof(self._size)),
            driver.CU_LAUNCH_PARAM_END_AS_INT,
        )
        self.extra = ctypes.addressof(self._extra)


def _free(queue: "GpuQueue", pointer: Any, lasting: bool, _needs: list) -> None:
    if _push(queue.context)[0]:  # the context has ended, and its memory with it
        return
    if lasting:  # any stream may be reading it, and cuMemFree does not promise to wait
        driver.cuCtxSynchronize()
        driver.cuMemFree(pointer)
    else:
        driver.cuMemFreeAsync(pointer, queue.stream)
    _pop()


class _GpuMemory:
    """Frees its memory when dropped. What it `needs` lives until then, even in a dead cycle."""

    def __init__(self, queue: "GpuQueue", pointer: Any, lasting: bool) -> None:
        self.needs: list[Any] = []
        weakref.finalize(self, _free, queue, pointer, lasting, self.needs).atexit = False


class GpuQueue(Queue):
    def __init__(self, device: int, stream: int) -> None:
        self.device, self.context, self.stream = device, _context(device), stream
        self._stream, self._context_address = driver.CUstream(stream), int(self.context)

    def call(self, function: Any, *arguments: Any) -> Any:
        """With the device's context current, and the caller's own left as it was."""
        checked(_push(self.context))
        try:
            return function(*arguments)
        finally:
            _pop()

    def _reserve(self, nbytes: int, lasting: bool) -> tuple[int, Any]:
        device = devices()[self.device]
        if nbytes <= device.memory:
            if lasting := lasting or not device.has_pools:
                reply = self.call(driver.cuMemAlloc, nbytes)
            else:
                pool = self.call(_pool, self.device)
                reply = self.call(driver.cuMemAllocFromPoolAsync, nbytes, pool, self.stream)
            if reply[0] != driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                return int(checked(reply)), _GpuMemory(self, reply[1], lasting)
        raise MemoryError

    def _send(self, source: np.ndarray, address: int) -> None:
        arguments = address, source.ctypes.data, source.nbytes, self.stream
        checked(self.call(driver.cuMemcpyHtoDAsync, *arguments))
        self.synchronize()  # until then the driver may read `source`, even if it is pageable

    def _receive(self, address: int, target: np.ndarray) -> None:
        arguments = target.ctypes.data, address, target.nbytes, self.stream
        checked(self.call(driver.cuMemcpyDtoHAsync, *arguments))
        self.synchronize()

    def zero(self, array: DeviceArray) -> None:
        checked(self.call(driver.cuMemsetD8Async, array.address, 0, array.nbytes, self.stream))

    def launch(self, launch: Launch, *operands: DeviceArray | bytes) -> None:
        if int(_current()[1]) != self._context_address:
            self.call(self.launch, launch, *operands)
            return
        loaded = launch.loaded.get(self.device)
        if loaded is None:
            loaded = launch.loaded[self.device] = _LoadedKernel(launch, devices()[self.device])
        function, threads, stream = loaded.function, loaded.threads, self._stream
        with loaded.lock:
            for first, count in loaded.grids:
                loaded.pack_into(loaded.parameters, 0, *operands, first)
                checked(_launch(function, count, 1, 1, threads, 1, 1, 0, stream, 0, loaded.extra))

    def synchronize(self) -> None:
        checked(self.call(driver.cuStreamSynchronize, self.stream))


_queue = cached(GpuQueue)


def find_queue(device: int | None = None, stream: int = 0) -> Queue:
    """By default, the default stream of the calling thread's device, or of the first."""
    if device is None:
        device = int(checked(driver.cuCtxGetDevice())) if int(checked(_current())) else 0
    return _queue(device, stream or LEGACY_STREAM)
