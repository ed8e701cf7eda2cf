"""Kernels that visit each element of a strided array once: copies, and the largest magnitude."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastconv.core.caching import cached
from fastconv.cuda.language import lang
from fastconv.cuda.runtime.arrays import DeviceArray, Queue, Shape
from fastconv.cuda.runtime.launch import Kernel, Launch

THREADS = 256
MAGNITUDE = np.dtype(np.uint64)


class Steps(NamedTuple):
    size: int
    source: int
    target: int


class Walk(NamedTuple):
    elements: int
    axes: tuple[Steps, ...]  # innermost first


def define(copies: bool, threads: int) -> Callable:
    def visit(source: Any, target: Any, first_block: int, walk: Walk) -> None:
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
    axes = [Steps(dtype.itemsize // word.itemsize, 1, 1)]
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        last, (source, target) = axes[-1], (step // word.itemsize for step in steps)
        if last.size == 1:
            axes[-1] = Steps(size, source, target)
        elif (source, target) == (last.source * last.size, last.target * last.size):
            axes[-1] = last._replace(size=last.size * size)
        elif size != 1:
            axes.append(Steps(size, source, target))
    count = math.prod(axis.size for axis in axes)
    kernel = Kernel(define, (copies, THREADS), (word, word if copies else MAGNITUDE), THREADS)
    return Launch(kernel, Walk(count, tuple(axes)), -(-count // THREADS))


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
