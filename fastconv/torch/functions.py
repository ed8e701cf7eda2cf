"""The convolutions of `torch.nn.functional`. A call that we cannot serve goes there unchanged."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor
from torch.nn import functional

from fastconv.torch.operators import convolution
from fastconv.torch.tensors import can_serve

Sizes: TypeAlias = int | Sequence[int]


def integers(value: Any, count: int) -> list[int]:
    """One for each axis, or none if the value is anything else."""
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    if len(values) in (1, count) and all(isinstance(v, (int, np.integer)) for v in values):
        return values * (count // len(values))
    return []


def _layer(
    ndim: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    transposed: bool = False,
    output_padding: Any = 0,
) -> Tensor | None:
    tensors = (input, weight) if bias is None else (input, weight, bias)
    if not (can_serve(*tensors) and weight.dim() == ndim + 2 and input.dim() - ndim in (1, 2)):
        return None
    name = padding if isinstance(padding, str) and not transposed else None
    given = stride, 0 if name in ("valid", "same") else padding, dilation, output_padding
    stride, padding, dilation, output_padding = (integers(value, ndim) for value in given)
    if not (stride and padding and dilation and output_padding and integers([groups], 1)):
        return None
    if name == "same":
        if max(stride) > 1:
            return None
        spans = [step * (taps - 1) for step, taps in zip(dilation, weight.shape[2:], strict=True)]
        padding = [span // 2 for span in spans]
        if any(span % 2 for span in spans):
            input = functional.pad(input, [n for span in spans[::-1] for n in (0, span % 2)])
    settings = stride, padding, dilation, transposed, output_padding, groups
    if input.dim() == weight.dim():
        return convolution(input, weight, bias, *settings)
    return convolution(input.unsqueeze(0), weight, bias, *settings).squeeze(0)


def _plain(ndim: int, *arguments: Any) -> Tensor:
    result = _layer(ndim, *arguments)
    return getattr(functional, f"conv{ndim}d")(*arguments) if result is None else result


def _transposed(ndim: int, *arguments: Any) -> Tensor:
    input, weight, bias, stride, padding, extra, groups, dilation = arguments
    result = _layer(ndim, input, weight, bias, stride, padding, dilation, groups, True, extra)
    return getattr(functional, f"conv_transpose{ndim}d")(*arguments) if result is None else result


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv1d`, on fastconv."""
    return _plain(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv2d`, on fastconv."""
    return _plain(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv3d`, on fastconv."""
    return _plain(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`torch.nn.functional.conv_transpose1d`, on fastconv."""
    return _transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`torch.nn.functional.conv_transpose2d`, on fastconv."""
    return _transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`torch.nn.functional.conv_transpose3d`, on fastconv."""
    return _transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)
