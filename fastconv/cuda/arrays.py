"""Arrays in a GPU's memory, and the queue of work that moves them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate, contiguous_strides
from fastconv.cuda.launch import Launch

Shape = tuple[int, ...]
TOO_LARGE = "work on a part at a time, or use device='cpu'"


class DeviceArray:
    """A strided view, with as much of NumPy's interface as it takes to arrange a kernel.

    `owner` keeps the memory alive, and `queue` is where work on it is ordered.
    """

    __slots__ = ("address", "dtype", "owner", "queue", "shape", "strides")

    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype,
        queue: "Queue",
        owner: Any,
    ) -> None:
        self.address, self.shape, self.strides = address, shape, strides
        self.dtype, self.queue, self.owner = dtype, queue, owner

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        packed = contiguous_strides(self.shape, self.dtype.itemsize)
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed, strict=True)
        )

    def bounds(self) -> tuple[int, int]:
        """The address of the first byte, and of the one after the last."""
        low, high = self.address, self.address + self.dtype.itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 0:
                return self.address, self.address
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high

    def overlaps(self, other: "DeviceArray") -> bool:
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        return low < other_high and other_low < high

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "DeviceArray":
        address = self.address + offset
        return DeviceArray(
            address, tuple(shape), tuple(strides), self.dtype, self.queue, self.owner
        )

    def transpose(self, order: Sequence[int]) -> "DeviceArray":
        return self.view([self.shape[i] for i in order], [self.strides[i] for i in order])

    def reshape(self, shape: Shape) -> "DeviceArray":
        """Add or drop axes of length 1."""
        strides = iter([step for n, step in zip(self.shape, self.strides, strict=True) if n != 1])
        return self.view(shape, [0 if n == 1 else next(strides) for n in shape])

    def __getitem__(self, slices: tuple[slice, ...]) -> "DeviceArray":
        kept = [range(n)[part] for n, part in zip(self.shape, slices, strict=True)]
        pairs = list(zip(kept, self.strides, strict=True))
        offset = sum(part.start * stride for part, stride in pairs)
        return self.view([*map(len, kept)], [part.step * stride for part, stride in pairs], offset)


class Queue(ABC):
    """One stream of one device. Nothing waits for the GPU unless it says so."""

    device: int
    stream: Any

    @abstractmethod
    def _reserve(self, nbytes: int, lasting: bool) -> tuple[int, Any]:
        """An address, and the object that frees it when dropped."""

    @abstractmethod
    def _send(self, source: np.ndarray, address: int) -> None: ...

    @abstractmethod
    def _receive(self, address: int, target: np.ndarray) -> None: ...

    @abstractmethod
    def launch(self, launch: Launch, *operands: DeviceArray | bytes) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def empty(self, shape: Shape, dtype: np.dtype, lasting: bool = False) -> DeviceArray:
        """Memory for this queue alone or, if `lasting`, for any queue of the device."""
        address, owner = self._reserve(max(1, math.prod(shape)) * dtype.itemsize, lasting)
        strides = contiguous_strides(shape, dtype.itemsize)
        return DeviceArray(address, shape, strides, dtype, self, owner)

    def zeros(self, shape: Shape, dtype: np.dtype) -> DeviceArray:
        return self.upload(np.zeros(shape, dtype))

    def upload(self, array: np.ndarray, lasting: bool = False) -> DeviceArray:
        """A copy in C order and native byte order."""
        packed = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        copy = self.empty(packed.shape, packed.dtype, lasting)
        self._send(packed, copy.address)
        if lasting:
            self.synchronize()
        return copy

    def download(self, array: DeviceArray, out: np.ndarray | None = None) -> np.ndarray:
        """Waits for the work so far. `array` must be contiguous."""
        if out is not None and out.flags.c_contiguous and out.dtype == array.dtype:
            self._receive(array.address, out)
            return out
        copy = allocate(array.shape, array.dtype, TOO_LARGE)
        self._receive(array.address, copy)
        if out is None:
            return copy
        out[...] = copy
        return out
