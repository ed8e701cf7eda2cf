"""Gets a result to where the caller wants it, whichever side each array is on."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.arrays import allocate
from fastconv.core.results import checked_out
from fastconv.cuda.runtime import elements
from fastconv.cuda.runtime.arrays import TOO_LARGE, DeviceArray, Queue, Shape
from fastconv.cuda.runtime.interop import empty_beside, find_queue, library_of


def _check_target(out: DeviceArray, shape: Shape) -> None:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not library_of(out.owner.__class__).is_writable(out.owner):
        raise ValueError("out is read-only; pass a writable array")


def _wait_for(array: DeviceArray, queue: Queue) -> None:
    if array.queue.device != queue.device:
        raise ValueError(
            f"the arrays are on GPUs {queue.device} and {array.queue.device}: move them to one"
        )
    array.queue.synchronize()


def produce(
    write: Callable[[Queue, DeviceArray], None],
    shape: Shape,
    dtype: np.dtype,
    out: Any,
    *inputs: Any,
    alternative: str = TOO_LARGE,
) -> Any:
    """The result that `write` puts into a device array: in `out`, or where the first input lives.

    `write` may raise, and its target never overlaps an input.
    """
    queue, waits = None, type(inputs[0]) is not DeviceArray
    for array in (*inputs, out):
        if type(array) is DeviceArray:
            queue = queue or array.queue
            if array.queue is not queue or not array.is_ordered:
                _wait_for(array, queue)
                waits = True
    queue = queue or find_queue()
    result: DeviceArray | None
    try:
        if type(out) is DeviceArray:
            _check_target(out, shape)
            if any(type(array) is DeviceArray and out.overlaps(array) for array in inputs):
                result = queue.empty(shape, dtype, alternative)
                write(queue, result)
                elements.copy(queue, result, out)
            else:
                write(queue, out)
            return out.owner
        if out is None and type(inputs[0]) is DeviceArray:
            result = empty_beside(inputs[0], shape, dtype, alternative)
            write(queue, result)
            return result.owner
        out = allocate(shape, dtype, alternative) if out is None else checked_out(out, shape)
        result = queue.empty(shape, dtype.newbyteorder("="), alternative)
        write(queue, result)
        return queue.download(result, out)
    except BaseException as error:
        # Scratch memory is freed on its stream, which may be gone when a traceback lets go of it.
        result = None
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        if waits:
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
