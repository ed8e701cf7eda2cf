"""CNN layers on NumPy arrays, with the signatures and layouts of `torch.nn.functional`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastconv.core.arrays import as_array
from fastconv.core.caching import cached_by_options
from fastconv.core.geometry import PerAxis
from fastconv.core.workers import checked_workers
from fastconv.nn.arguments import LayerSpec
from fastconv.nn.calls import find_call

__all__ = [
    "Conv",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]
Padding: TypeAlias = PerAxis | Sequence[int | tuple[int, int]] | str

_find_spec = cached_by_options(LayerSpec)


def _layout(array: np.ndarray | None) -> tuple | None:
    return None if array is None else (array.shape, array.dtype, array.strides)


def apply_layer(
    ndim: int,
    x: Any,
    weight: Any,
    bias: Any,
    workers: Any,
    settings: tuple,
) -> np.ndarray:
    """The settings are the last arguments of `LayerSpec`."""
    x, weight = as_array("input", x), as_array("weight", weight)
    bias = None if bias is None else as_array("bias", bias)
    try:
        spec = _find_spec((ndim, _layout(weight), _layout(bias)), settings)
    except ValueError as error:
        raise ValueError(f"{error}; input has shape {x.shape}") from None
    call = find_call(spec, x.shape, x.dtype, x.strides)
    return call(x, weight, bias, checked_workers(workers), None)


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    method: str = "auto",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    workers: int | None = None,
) -> np.ndarray:
    """`conv2d` on an input of shape (batch, channels, width)."""
    settings = method, dtype, clip, False, stride, padding, dilation, groups, padding_mode
    return apply_layer(1, input, weight, bias, workers, settings)


def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    method: str = "auto",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    workers: int | None = None,
) -> np.ndarray:
    """A 2-D convolution layer, as `torch.nn.functional.conv2d`.

    Y[n, k, i] = bias[k] + Σ X[n, c, i·stride + t·dilation − padding]·W[k, c, t], over the taps t
    and the channels c of k's group. A channels-last view gives a channels-last result.

    Parameters
    ----------
    input
        (batch, channels, height, width), or the same without a batch.
    weight
        (out_channels, channels / groups, kernel_height, kernel_width).
    padding
        Samples on both sides, for all axes or for each; an axis may have a (before, after) pair,
        as in [(2, 0), 1]. "valid" is none. "same" is the least that gives ceil(size / stride)
        outputs, with any odd one after, and "causal" gives as many with all of it before.
    padding_mode
        "zeros", "reflect" (c b|a b), "replicate" (a a|a b) or "circular".
    method
        "auto", "im2col", "direct", "winograd" or "toeplitz". Only the speed depends on it.
    dtype, clip
        The result's dtype, by default that of the arrays together. An integer result that does not
        fit raises OverflowError, or saturates with `clip`.
    workers
        The number of threads; by default all that the process may use.
    """
    settings = method, dtype, clip, False, stride, padding, dilation, groups, padding_mode
    return apply_layer(2, input, weight, bias, workers, settings)


def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    method: str = "auto",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    workers: int | None = None,
) -> np.ndarray:
    """`conv2d` on an input of shape (batch, channels, depth, height, width)."""
    settings = method, dtype, clip, False, stride, padding, dilation, groups, padding_mode
    return apply_layer(3, input, weight, bias, workers, settings)


def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    padding_mode: str = "zeros",
    method: str = "auto",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    workers: int | None = None,
) -> np.ndarray:
    """`conv_transpose2d` on an input of shape (batch, channels, width)."""
    settings = method, dtype, clip, False, stride, padding, dilation, groups, padding_mode
    return apply_layer(1, input, weight, bias, workers, (*settings, True, output_padding))


def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    padding_mode: str = "zeros",
    method: str = "auto",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    workers: int | None = None,
) -> np.ndarray:
    """The adjoint of `conv2d`, as `torch.nn.functional.conv_transpose2d`.

    Each X[n, c, i]·W[c, k, t] is added to Y[n, k, i·stride + t·dilation − padding]. The weight is
    (channels, out_channels / groups, kernel_height, kernel_width), and `output_padding` lengthens
    the end of each axis, which a strided layer leaves ambiguous. The other arguments are
    those of `conv2d`.
    """
    settings = method, dtype, clip, False, stride, padding, dilation, groups, padding_mode
    return apply_layer(2, input, weight, bias, workers, (*settings, True, output_padding))


def conv_transpose3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    padding_mode: str = "zeros",
    method: str = "auto",
    dtype: DTypeLike | None = None,
    clip: bool = False,
    workers: int | None = None,
) -> np.ndarray:
    """`conv_transpose2d` on an input of shape (batch, channels, depth, height, width)."""
    settings = method, dtype, clip, False, stride, padding, dilation, groups, padding_mode
    return apply_layer(3, input, weight, bias, workers, (*settings, True, output_padding))


class Conv:
    """A layer in one to three dimensions whose weights are packed once: `layer(x)`.

    The arguments are those of `conv2d`, or with `transposed` those of `conv_transpose2d`. A layer
    copies its weights, takes inputs of any size, may be shared between threads, and can be pickled.
    """

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        padding_mode: str = "zeros",
        transposed: bool = False,
        output_padding: PerAxis = 0,
        method: str = "auto",
        dtype: DTypeLike | None = None,
        clip: bool = False,
        workers: int | None = None,
    ) -> None:
        self._weight = as_array("weight", weight).copy()
        self._bias = None if bias is None else as_array("bias", bias).copy()
        self._workers = checked_workers(workers)
        options = stride, padding, dilation, groups, padding_mode, transposed, output_padding
        layouts = _layout(self._weight), _layout(self._bias)
        self._spec = _find_spec((None, *layouts), (method, dtype, clip, True, *options))
        self._memo: dict = {}

    def __call__(self, x: ArrayLike) -> np.ndarray:
        x = as_array("input", x)
        call = find_call(self._spec, x.shape, x.dtype, x.strides)
        return call(x, self._weight, self._bias, self._workers, self._memo)

    def __getstate__(self) -> dict:
        return vars(self) | {"_memo": {}}  # packed weights suit only this processor
