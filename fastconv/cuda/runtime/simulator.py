"""A queue for Numba's simulator, whose device memory is the host's."""

import ctypes
import threading
from typing import Any

import numpy as np
from numba import cuda

from fastconv.core.arrays import allocate, memory_bytes
from fastconv.cuda.language.simulated import Pointer, forget_shared_memory
from fastconv.cuda.runtime.arrays import TOO_LARGE, DeviceArray, Queue
from fastconv.cuda.runtime.launch import Launch

_one_at_a_time = threading.Lock()
most_memory = memory_bytes


def _pointer(operand: DeviceArray | bytes, kind: Any) -> Pointer:
    dtype = getattr(kind, "dtype", kind)
    if isinstance(operand, bytes):
        return Pointer(np.frombuffer(operand, dtype))
    low, high = operand.bounds()
    memory = memoryview((ctypes.c_char * (high - low)).from_address(low))
    elements = np.frombuffer(memory, dtype, (high - low) // dtype.itemsize)
    return Pointer(elements, (operand.address - low) // dtype.itemsize)


class SimulatedQueue(Queue):
    device = stream = 0

    def _reserve(self, nbytes: int, lasting: bool) -> tuple[int, Any]:
        memory = allocate((nbytes,), np.dtype(np.uint8), TOO_LARGE)
        memory[:] = 0xFF  # an output that nothing writes shows as NaN or -1
        return memory.ctypes.data, memory

    def _send(self, source: np.ndarray, address: int) -> None:
        ctypes.memmove(address, source.ctypes.data, source.nbytes)

    def _receive(self, address: int, target: np.ndarray) -> None:
        ctypes.memmove(target.ctypes.data, address, target.nbytes)

    def zero(self, array: DeviceArray) -> None:
        ctypes.memset(array.address, 0, array.nbytes)

    def launch(self, launch: Launch, *operands: DeviceArray | bytes) -> None:
        kernel = launch.kernel
        pointers = list(map(_pointer, operands, kernel.operands))
        function = cuda.jit(kernel.define(*kernel.constants))
        with _one_at_a_time:
            for first, count in launch.grids():
                forget_shared_memory()
                function[count, kernel.threads](*pointers, first, launch.job)

    def synchronize(self) -> None:
        pass


_QUEUE = SimulatedQueue()


def only_queue(device: int | None = None, stream: int = 0) -> Queue:
    return _QUEUE
