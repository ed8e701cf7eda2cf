"""The shapes of a correlation's matrices, and the classes of sizes that share a plan.

Programs meet most shapes once, and planning takes many times as long as a small call. So options
are checked without the input's shape, and jobs are planned for the typical shape of a class.
"""

import math

from fastconv.core.arrays import too_large
from fastconv.core.axis_pattern import folds, most_readers
from fastconv.core.boundary import BOUNDARIES
from fastconv.core.caching import cached, once
from fastconv.core.geometry import MAX_REACH, Geometry, checked_shape, make_geometry

ANY_SIZE = 4 * MAX_REACH  # longer than any kernel and cropping together
SMALL_ENTRIES = 1 << 20  # surely fit in memory, and gain nothing from huge pages


class MatrixWindows:
    """A geometry for inputs of any shape. With `must_fit`, no input is shorter than the kernel."""

    def __init__(self, axes: Geometry, must_fit: bool = False) -> None:
        self.axes, self.taps, self._must_fit = axes, axes.taps, must_fit
        # The least size that gives an output, and how many more samples each further one needs.
        self.steps = [(axis.extent - axis.before - axis.after, axis.stride) for axis in axes]

    def geometry(self, shape: tuple[int, ...]) -> Geometry:
        axes, names = self.axes, list(BOUNDARIES)
        extents = tuple(axis.extent for axis in axes)
        if self._must_fit and any(map(int.__lt__, shape, extents)):
            raise ValueError(
                f"in 'valid' mode the kernel must fit inside the input, but it spans {extents} and "
                f"the input has shape {shape}: pad with mode='same' or 'full'"
            )
        return make_geometry(
            shape,
            axes.kernel_shape,
            mode=[(axis.before, axis.after) for axis in axes],
            boundary=[names[axis.boundary] for axis in axes],
            stride=[axis.stride for axis in axes],
            dilation=[axis.dilation for axis in axes],
        )


class MatrixClass:
    """The shapes whose outputs along each axis round up to the same power of two.

    The typical one has that many outputs, and its last window reaches as far into the padding as
    any. An axis with fewer than two outputs is the same in all of them.
    """

    def __init__(self, windows: MatrixWindows, *typical_shape: int) -> None:
        self.geometry = windows.geometry(typical_shape)
        self.folds = any(map(folds, self.geometry))
        self.most_readers = math.prod(map(most_readers, self.geometry))


class MatrixShape:
    """The little that each call needs to know of its own shape."""

    def __init__(self, windows: MatrixWindows, input_shape: tuple[int, ...]) -> None:
        rows = samples = 1
        outputs, typical = [], []
        for number, (least, stride) in enumerate(windows.steps):
            size = input_shape[number]
            further = (size - least) // stride
            rows, samples = rows * (further + 1), samples * size
            if further < 0 or size < 1 or samples > MAX_REACH:
                _check(windows, input_shape)
            outputs.append(further + 1)
            if further > 0:
                size = least + ((1 << further.bit_length()) - 1) * stride
                size = size if size > 0 else 1
            typical.append(size)
        self.windows, self.input_shape, self.output_shape = windows, input_shape, tuple(outputs)
        self.im2col, self.toeplitz = (rows, windows.taps), (rows, samples)
        self.is_small = rows * windows.taps + samples < SMALL_ENTRIES
        self.size_class = _find_class(windows, *typical)

    @once
    def geometry(self) -> Geometry:
        return self.windows.geometry(self.input_shape)


def _check(windows: MatrixWindows, shape: tuple[int, ...]) -> None:
    checked_shape("input_shape", shape)
    if (samples := math.prod(size or 1 for size in shape)) > MAX_REACH:
        raise too_large(f"an input of shape {shape}", samples, "check input_shape")
    windows.geometry(shape)


def shape_of(geometry: Geometry) -> MatrixShape:
    axes = Geometry(axis._replace(size=ANY_SIZE) for axis in geometry)
    return find_shape(find_windows(axes, False), geometry.input_shape)


find_windows, find_shape, _find_class = (
    cached(MatrixWindows),
    cached(MatrixShape),
    cached(MatrixClass),
)
