"""The pattern of A in Y = A X W on a grid: which samples reach which output."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from fastconv.core.boundary import FILL, NEAREST, boundary_code

Mode: TypeAlias = str | Sequence[Sequence[int]]
PerAxis: TypeAlias = int | Sequence[int]
MAX_REACH = 2**48  # keeps every position far inside int64


class Axis(NamedTuple):
    """Tap t of output i reads position i·stride + t·dilation − before of the extended input."""

    size: int
    taps: int = 1
    before: int = 0
    after: int = 0
    boundary: int = FILL
    stride: int = 1
    dilation: int = 1
    bank: bool = False  # each output along this axis has a kernel of its own

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return max(0, (self.size + self.before + self.after - self.extent) // self.stride + 1)

    @property
    def is_batch(self) -> bool:
        """Output i reads sample i alone."""
        return self.taps == self.stride == 1 and self.before == self.after == 0

    def position(self, output: Any, tap: Any = 0) -> Any:
        return output * self.stride + tap * self.dilation - self.before

    def interior(self) -> range:
        """The outputs whose windows touch no boundary."""
        first = min(self.outputs, max(0, -(-self.before // self.stride)))
        stop = min(self.outputs, (self.size + self.before - self.extent) // self.stride + 1)
        return range(first, max(first, stop))


class Geometry(tuple[Axis, ...]):
    """One `Axis` for each dimension of the input."""

    __slots__ = ()

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self)

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return tuple(axis.outputs if axis.bank else axis.taps for axis in self)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(axis.outputs for axis in self)

    @property
    def taps(self) -> int:
        """The samples in one window."""
        return math.prod(axis.taps for axis in self)

    @property
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    @property
    def reversal(self) -> tuple[slice, ...]:
        """The index that flips a kernel along its taps, and leaves a bank in order."""
        return tuple(slice(None, None, 1 if axis.bank else -1) for axis in self)

    @property
    def is_bank(self) -> bool:
        return any(axis.bank for axis in self)

    def resized(self, input_shape: Sequence[int]) -> "Geometry":
        return Geometry(a._replace(size=n) for a, n in zip(self, input_shape, strict=True))

    @property
    def reads_fill(self) -> bool:
        return any(axis.boundary == FILL and len(axis.interior()) < axis.outputs for axis in self)


def integer(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def flag(name: str, value: Any) -> bool:
    """Refuses what only happens to be true, such as a range given to `clip`."""
    if _is_sequence(value) or value not in (True, False, None):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _is_sequence(value: Any) -> bool:
    return (
        not isinstance(value, str) and hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    )


def per_axis(name: str, value: Any, count: int) -> tuple:
    """`value` for each of `count` axes, given one for all or one each."""
    if not _is_sequence(value):
        return (value,) * count
    if len(value) != count:
        raise ValueError(
            f"{name} must be one value, or one for each of {count} axes; got {value!r}"
        )
    return tuple(value)


def checked_shape(name: str, shape: Any, least: int = 0) -> tuple[int, ...]:
    sizes = shape if _is_sequence(shape) else (shape,)
    if len(sizes) and _is_sequence(sizes[0]):
        raise TypeError(f"{name} must be a shape, not an array: pass the array's .shape")
    return tuple(integer(f"each size in {name}", size, least) for size in sizes)


def checked_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """Distinct non-negative axes in the order given; all of them for None."""
    if axes is None:
        return tuple(range(ndim))
    try:
        named = list(map(operator.index, axes if _is_sequence(axes) else (axes,)))
    except TypeError:
        raise ValueError(f"axes must be a scalar or iterable of integers, not {axes!r}") from None
    if not named:
        raise ValueError("when provided, axes cannot be empty")
    if not all(-ndim <= axis < ndim for axis in named):
        raise ValueError(
            f"axes exceeds dimensionality of input: got {axes!r} for {ndim} dimensions"
        )
    if len({axis % ndim for axis in named}) < len(named):
        raise ValueError(f"all axes must be unique; got {axes!r}")
    return tuple(axis % ndim for axis in named)


def axes_hint(axes: Any) -> str:
    """The end of the refusal of a kernel that has the wrong number of dimensions."""
    if axes is None:
        return ". To filter each channel of a colour image, pass axes=(0, 1)"
    return f", with axes={axes!r}"


def _paddings(mode: Any, extents: list[int], centre_early: bool) -> list[tuple[int, int]]:
    if isinstance(mode, str):
        if mode == "full":
            return [(extent - 1, extent - 1) for extent in extents]
        if mode == "valid":
            return [(0, 0)] * len(extents)
        if mode == "same":
            befores = [(extent - centre_early) // 2 for extent in extents]
            return [(b, extent - 1 - b) for b, extent in zip(befores, extents, strict=True)]
    elif _is_sequence(mode):
        pairs = (
            [mode] if len(extents) == 1 and len(mode) == 2 and not _is_sequence(mode[0]) else mode
        )
        if len(pairs) == len(extents) and all(_is_sequence(p) and len(p) == 2 for p in pairs):
            return [(integer("mode's padding", b), integer("mode's padding", a)) for b, a in pairs]
    raise ValueError(
        "Acceptable mode flags are 'valid', 'same', or 'full', or a (before, after) padding for "
        f"each of {len(extents)} axes; mode is {mode!r}"
    )


def _batch_axis(size: int, kernels: int) -> Axis:
    if size == 1 and kernels != 1:
        return Axis(1, after=kernels - 1, boundary=NEAREST, bank=True)  # broadcasts the input
    return Axis(size, bank=kernels != 1)


def _checked(axis: Axis, number: int) -> Axis:
    if max(axis.extent, abs(axis.before), abs(axis.after)) > MAX_REACH:
        raise ValueError(f"the padding and the dilated kernel on axis {number} must be under 2**48")
    if axis.size == 0 and axis.outputs and axis.boundary != FILL:
        raise ValueError(f"axis {number} of the input is empty, so only boundary='fill' extends it")
    # Any stride past the padded input keeps the first output alone.
    return axis._replace(stride=min(axis.stride, max(1, axis.size + axis.before + axis.after)))


def make_geometry(
    input_shape: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    mode: Mode,
    boundary: str | Sequence[str] = "fill",
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    centre_early: bool = False,
) -> Geometry:
    """Check the options of `correlate` and turn them into a geometry.

    The per-axis options, and a kernel of fewer dimensions than the input, follow the order of
    `axes`. In "same" mode the padding before an axis is k//2, or (k-1)//2 with `centre_early`.
    """
    filtered = checked_axes(axes, len(input_shape))
    if len(kernel_shape) == len(input_shape):
        kernel = dict(enumerate(kernel_shape))
    elif len(kernel_shape) == len(filtered):
        kernel = dict(zip(filtered, kernel_shape, strict=True))
    else:
        raise ValueError(
            "the input and the kernel should have the same dimensionality, or the kernel one "
            f"dimension for each of axes; got shapes {tuple(input_shape)} and {tuple(kernel_shape)}"
            + axes_hint(axes)
        )
    count = len(filtered)
    boundaries = [boundary_code(name) for name in per_axis("boundary", boundary, count)]
    strides = [integer("stride", step, 1) for step in per_axis("stride", stride, count)]
    dilations = [integer("dilation", step, 1) for step in per_axis("dilation", dilation, count)]
    dilations = [step if kernel[a] > 1 else 1 for a, step in zip(filtered, dilations, strict=True)]
    extents = [(kernel[a] - 1) * step + 1 for a, step in zip(filtered, dilations, strict=True)]
    paddings = _paddings(mode, extents, centre_early)

    built = []
    for number, size in enumerate(input_shape):
        taps = kernel.get(number, 1)
        if number in filtered:
            i = filtered.index(number)
            axis = Axis(size, taps, *paddings[i], boundaries[i], strides[i], dilations[i])
            if size + sum(paddings[i]) < extents[i] - 1 and not isinstance(mode, str):
                raise ValueError(
                    f"mode {mode!r} leaves axis {number} shorter than the kernel: "
                    f"{size + sum(paddings[i])} samples for {extents[i]}; pad more or crop less"
                )
            built.append(_checked(axis, number))
        elif size == taps or 1 in (size, taps):
            built.append(_batch_axis(size, taps))
        else:
            raise ValueError(
                f"incompatible shapes for in1 and in2: {tuple(input_shape)} and "
                f"{tuple(kernel_shape)} do not broadcast on axis {number}, which is not in axes"
            )
    return Geometry(built)
