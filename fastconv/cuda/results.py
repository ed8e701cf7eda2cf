"""Gets a result to where the caller wants it, whichever side each array is on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate, checked_out
from fastconv.cuda import elements
from fastconv.cuda.arrays import TOO_LARGE, DeviceArray, Queue, Shape
from fastconv.cuda.libraries import empty_beside, find_queue, library_of


def _check_target(out: DeviceArray, shape: Shape) -> None:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not library_of(out.owner).is_writable(out.owner):
        raise ValueError("out is read-only; pass a writable array")


def _is_ordered(array: DeviceArray, queue: Queue) -> bool:
    """Whether the owner's next use of `array` is sure to come after this queue's work."""
    if array.queue.device != queue.device:
        raise ValueError(
            f"the arrays are on GPUs {queue.device} and {array.queue.device}: move them to one"
        )
    owner = array.owner
    return array.queue.stream == queue.stream and library_of(owner).orders_its_frees(owner)


def produce(
    write: Callable[[Queue, DeviceArray], None],
    shape: Shape,
    dtype: np.dtype,
    out: Any,
    *inputs: Any,
) -> Any:
    """The result that `write` puts into a device array: in `out`, or where the first input lives.

    `write` may raise, and its target never overlaps an input.
    """
    borrowed = [array for array in (*inputs, out) if type(array) is DeviceArray]
    queue = borrowed[0].queue if borrowed else find_queue()
    unordered = [array for array in borrowed if not _is_ordered(array, queue)]
    for array in unordered:
        array.queue.synchronize()
    try:
        if type(out) is DeviceArray:
            _check_target(out, shape)
            if any(out.overlaps(array) for array in borrowed[:-1]):
                result = queue.empty(shape, dtype)
                write(queue, result)
                elements.copy(queue, result, out)
            else:
                write(queue, out)
            return out.owner
        if out is None and type(inputs[0]) is DeviceArray:
            result = empty_beside(inputs[0], shape, dtype)
            write(queue, result)
            return result.owner
        out = allocate(shape, dtype, TOO_LARGE) if out is None else checked_out(out, shape)
        result = queue.empty(shape, dtype.newbyteorder("="))
        write(queue, result)
        return queue.download(result, out)
    finally:
        if unordered or type(inputs[0]) is not DeviceArray:
            queue.synchronize()


def on_device(queue: Queue, array: Any) -> DeviceArray:
    return array if type(array) is DeviceArray else queue.upload(array)


def produce_on_host(
    compute: Callable[..., np.ndarray], shape: Shape, dtype: np.dtype, out: Any, *inputs: Any
) -> Any:
    """`produce`, for a function of NumPy arrays."""

    def write(queue: Queue, result: DeviceArray) -> None:
        elements.copy(queue, queue.upload(compute(*map(elements.to_host, inputs))), result)

    return produce(write, shape, dtype, out, *inputs)
