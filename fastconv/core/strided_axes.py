"""The axes of a correlation together with its arrays' strides, as every device arranges them."""

from typing import NamedTuple

from fastconv.core.arrays import contiguous_strides
from fastconv.core.geometry import Axis
from fastconv.core.problem import Derivative, Problem


class StridedAxis(NamedTuple):
    axis: Axis
    source_stride: int = 0  # in the problem's own unit: bytes for a correlation
    result_stride: int = 0
    weight_stride: int = 0  # in the whole kernel, in elements
    kernel_stride: int = 0  # in a bank, how many kernels lie between two of its outputs
    factor_start: int = 0  # of this axis's weights, in a factored problem
    picks_fill: bool = False  # each index has a fill value of its own
    derivative: Derivative | None = None
    array_axes: range = range(0)  # of the arrays, if their sizes may differ from call to call

    @property
    def is_pinned(self) -> bool:
        """Whether the weights or the fill value change along it."""
        return self.axis.bank or self.picks_fill


UNIT = StridedAxis(Axis(1))


def strided_axes(problem: Problem) -> list[StridedAxis]:
    """Without the axes of one sample that are not filtered."""
    geometry, found, start = problem.geometry, [], 0
    weight_strides = contiguous_strides(geometry.kernel_shape, 1)
    kernel_strides = contiguous_strides([axis.outputs if axis.bank else 1 for axis in geometry], 1)
    for number, axis in enumerate(geometry):
        in_arrays = problem.array_axes[number] if problem.array_axes else None
        strided = StridedAxis(
            axis=axis,
            source_stride=problem.source_strides[number],
            result_stride=problem.result_strides[number],
            weight_stride=weight_strides[number],
            kernel_stride=kernel_strides[number] * axis.bank,
            factor_start=start * problem.factored,
            picks_fill=number == problem.fill_axis,
            derivative=next((d for d in problem.derivatives if number in d.axes), None),
            array_axes=range(0) if in_arrays is None else range(in_arrays, in_arrays + 1),
        )
        start += axis.taps if axis.taps > 1 else 0
        if not (axis.is_batch and axis.size == 1):
            found.append(strided)
    return found


def lie_together(outer: StridedAxis, inner: StridedAxis) -> bool:
    """Whether the inner axis is unfiltered, and fills each step of the outer one in both arrays."""
    size = inner.axis.size
    return (
        inner.axis.is_batch
        and not (outer.is_pinned or inner.is_pinned)
        and outer.source_stride == inner.source_stride * size
        and outer.result_stride == inner.result_stride * size
    )


def merged(axes: list[StridedAxis]) -> list[StridedAxis]:
    """With each run of unfiltered axes that lie together as one."""
    kept: list[StridedAxis] = []
    for inner in axes:
        if kept and kept[-1].axis.is_batch and lie_together(kept[-1], inner):
            outer = kept.pop()
            inner = inner._replace(
                axis=Axis(outer.axis.size * inner.axis.size),
                array_axes=range(outer.array_axes.start, inner.array_axes.stop),
            )
        kept.append(inner)
    return kept
