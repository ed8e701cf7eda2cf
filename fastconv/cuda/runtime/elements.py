"""Kernels that visit each element of a strided array once: copies, and the largest magnitude."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.core.geometry import Axis
from fastconv.core.strided_axes import UNIT, StridedAxis, merged
from fastconv.cuda.language import lang
from fastconv.cuda.runtime.arrays import DeviceArray, Queue, Shape
from fastconv.cuda.runtime.launch import GpuKernel, Launch

THREADS = 256
MAGNITUDE = np.dtype(np.uint64)


class ElementSteps(NamedTuple):
    size: int
    source: int
    target: int


class ElementWalk(NamedTuple):
    elements: int
    axes: tuple[ElementSteps, ...]  # innermost first


def define(copies: bool, threads: int) -> Callable:
    def visit(source: Any, target: Any, first_block: int, walk: ElementWalk) -> None:
        index = (first_block + lang.block_index()) * threads + lang.thread_index()
        if index < walk.elements:
            read, written = 0, 0
            for axis in walk.axes:
                index, i = lang.divide(index, axis.size)
                read, written = read + i * axis.source, written + i * axis.target
            if copies:
                target[written] = source[read]
            else:
                lang.raise_to_magnitude(target, source[read])

    return visit


@cached
def _walk(copies: bool, dtype: np.dtype, shape: Shape, *strides: Shape) -> Launch:
    """A copy moves words, so that it keeps every bit and compiles once for each size."""
    word = np.dtype(f"u{min(dtype.alignment, 8)}") if copies else dtype
    axes = [
        StridedAxis(Axis(size), source // word.itemsize, target // word.itemsize)
        for size, source, target in zip(shape, *strides, strict=True)
    ]
    axes.append(StridedAxis(Axis(dtype.itemsize // word.itemsize), 1, 1))
    axes = merged([strided for strided in axes if strided.axis.size != 1]) or [UNIT]
    steps = [ElementSteps(a.axis.size, a.source_stride, a.result_stride) for a in reversed(axes)]
    count = math.prod(axis.size for axis in steps)
    kernel = GpuKernel(define, (copies, THREADS), (word, word if copies else MAGNITUDE), THREADS)
    return Launch(kernel, ElementWalk(count, tuple(steps)), -(-count // THREADS))


def copy(queue: Queue, source: DeviceArray, target: DeviceArray) -> None:
    """The two have one shape and dtype, and do not overlap."""
    walk = _walk(True, source.dtype, source.shape, source.strides, target.strides)
    queue.launch(walk, source, target)


def clear(queue: Queue, target: DeviceArray) -> None:
    if not target.is_contiguous:
        zero = queue.zeros((), target.dtype)
        copy(queue, zero.view(target.shape, [0] * len(target.shape)), target)
    elif target.size:
        queue.zero(target)


def packed(queue: Queue, array: DeviceArray) -> DeviceArray:
    """`array`, or a copy of it if it is not contiguous."""
    if array.is_contiguous:
        return array
    result = queue.empty(array.shape, array.dtype)
    copy(queue, array, result)
    return result


def to_host(array: Any) -> np.ndarray:
    if isinstance(array, DeviceArray):
        return array.queue.download(packed(array.queue, array))
    return array


def largest_magnitude(queue: Queue, integers: DeviceArray) -> int:
    largest, nowhere = queue.zeros((), MAGNITUDE), (0,) * len(integers.shape)
    walk = _walk(False, integers.dtype, integers.shape, integers.strides, nowhere)
    queue.launch(walk, integers, largest)
    return int(queue.download(largest))
