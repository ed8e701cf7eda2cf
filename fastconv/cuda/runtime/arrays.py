"""Arrays in a GPU's memory, and the queue of work that moves them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate, contiguous_strides, too_large
from fastconv.core.caching import cached
from fastconv.cuda.runtime.launch import INLINE_BYTES, Inline, Launch

Shape = tuple[int, ...]
TOO_LARGE = "work on a part at a time, or use device='cpu'"
packed_strides = cached(contiguous_strides)


@cached
def _is_contiguous(shape: Shape, strides: Shape, itemsize: int) -> bool:
    axes = zip(shape, strides, contiguous_strides(shape, itemsize), strict=True)
    return all(size == 1 or stride == packed for size, stride, packed in axes)


class DeviceArray:
    """A strided view, with as much of NumPy's interface as it takes to arrange a kernel.

    `owner` keeps the memory alive, and `queue` is where work on it is ordered. Unless `is_ordered`,
    the owner might free or use it without waiting for that queue.
    """

    __slots__ = ("address", "dtype", "is_ordered", "owner", "queue", "shape", "strides")

    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype,
        queue: "Queue",
        owner: Any,
        is_ordered: bool = True,
    ) -> None:
        self.address, self.shape, self.strides = address, shape, strides
        self.dtype, self.queue, self.owner, self.is_ordered = dtype, queue, owner, is_ordered

    def __index__(self) -> int:
        """What `struct` packs into a launch's parameters."""
        return self.address

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        return _is_contiguous(self.shape, self.strides, self.dtype.itemsize)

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
        layout = self.address + offset, tuple(shape), tuple(strides), self.dtype
        return DeviceArray(*layout, self.queue, self.owner, self.is_ordered)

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
    stream: int

    @abstractmethod
    def _reserve(self, nbytes: int, lasting: bool) -> tuple[int, Any]:
        """An address, and the object that frees it when dropped. Raises MemoryError."""

    @abstractmethod
    def _send(self, source: np.ndarray, address: int) -> None: ...

    @abstractmethod
    def _receive(self, address: int, target: np.ndarray) -> None: ...

    @abstractmethod
    def zero(self, array: DeviceArray) -> None:
        """`array` must be contiguous."""

    @abstractmethod
    def launch(self, launch: Launch, *operands: DeviceArray | bytes) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def empty(
        self, shape: Shape, dtype: np.dtype, alternative: str = TOO_LARGE, lasting: bool = False
    ) -> DeviceArray:
        """Memory for this queue alone or, if `lasting`, for any queue of the device."""
        nbytes = max(1, math.prod(shape)) * dtype.itemsize
        try:
            address, owner = self._reserve(nbytes, lasting)
        except MemoryError:
            raise too_large(f"an array of shape {shape} on the GPU", nbytes, alternative) from None
        strides = packed_strides(shape, dtype.itemsize)
        return DeviceArray(address, shape, strides, dtype, self, owner)

    def zeros(self, shape: Shape, dtype: np.dtype) -> DeviceArray:
        array = self.empty(shape, dtype)
        self.zero(array)
        return array

    def upload(self, array: np.ndarray, lasting: bool = False) -> DeviceArray:
        """A copy in C order and native byte order. Waits for the work so far."""
        packed = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        copy = self.empty(packed.shape, packed.dtype, lasting=lasting)
        self._send(packed, copy.address)
        return copy

    def constant(self, array: Any, dtype: np.dtype, most_bytes: int = INLINE_BYTES) -> tuple:
        """A kind of operand and the operand, for a contiguous array that a kernel only reads."""
        if type(array) is DeviceArray:
            return dtype, array
        if array.nbytes > most_bytes:
            return dtype, self.upload(array)
        return Inline.holding(dtype, array.nbytes // dtype.itemsize), array.tobytes()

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
