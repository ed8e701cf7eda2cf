"""Classes of a layer's sizes, so that planning is done once for a class and not for each shape.

One layer stands for a class: the one with the most images and outputs. It follows from the class
alone, so no result depends on the calls that came before. Whatever holds for it by way of padding,
idle taps and adjacent elements holds for the whole class.
"""

import math
from collections.abc import Sequence

from fastconv.core.geometry import Axis, Geometry
from fastconv.core.layer import transposed_length

# Few outputs leave much of a tile empty, so their classes are fine, and end at the usual sizes.
SMALL_CLASSES = 1, 2, 3, 4, 5, 6, 7, 8, 10, 14, 15, 16, 20, 28, 32
JOINED_IMAGES, JOINED_PIXELS = 8, 256
_MOST = [min(most for most in SMALL_CLASSES if most >= n) for n in range(SMALL_CLASSES[-1] + 1)]


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _most_outputs(outputs: int) -> int:
    return _MOST[outputs] if outputs < len(_MOST) else _next_power_of_two(outputs)


def fewest_outputs(outputs: int) -> int:
    """In the class that these stand for. A phase may have one output less than the longest."""
    most = _most_outputs(outputs)
    below = (
        most // 2 if most > SMALL_CLASSES[-1] else (0, *SMALL_CLASSES)[SMALL_CLASSES.index(most)]
    )
    return below + (outputs == most)


def class_axis(axis: Axis, transposed: bool) -> Axis:
    if transposed:
        outputs = -(-transposed_length(axis) // axis.stride)  # of the longest phase
        size = axis.size + _most_outputs(outputs) - outputs
    else:  # the last window takes up all the padding
        size = axis.position(_most_outputs(axis.outputs) - 1) + axis.extent - axis.after
        if size < axis.size and size < axis.extent:  # it would have idle taps that this one needs
            return axis
    return Axis(size, *axis[1:])


def may_join_images(batch: int, geometry: Geometry) -> bool:
    """Whether the images are so many and so small that they may run best as one more axis."""
    is_small = math.prod(geometry.input_shape) <= JOINED_PIXELS
    return batch >= JOINED_IMAGES and len(geometry) < 3 and is_small


def class_batch(batch: int, geometry: Geometry) -> int:
    """For a class's geometry. Images that may become an axis need an axis's finer classes."""
    coarse = _next_power_of_two(batch)
    return _most_outputs(batch) if may_join_images(coarse, geometry) else coarse


def class_strides(
    shape: Sequence[int], strides: Sequence[int], class_shape: Sequence[int]
) -> tuple[int, ...]:
    """Strides for the class's shape, in the same order, and with gaps between the same axes."""
    found, span, class_span = list(strides), 1, 1
    for stride, size, number in sorted(
        zip(map(abs, strides), shape, range(len(shape)), strict=True)
    ):
        scaled = stride if span == class_span else class_span * (1 if stride == span else 3)
        found[number] = scaled if strides[number] >= 0 else -scaled
        span += (size - 1) * stride
        class_span += (class_shape[number] - 1) * scaled
    return tuple(found)
