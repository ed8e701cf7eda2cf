"""The layers as operators of `torch.library`, with the settings of `torch.convolution`.

A layer is bilinear. Its input's gradient is the transposed layer, and the gradients of its weight's
gradient are layers again, so two operators give the derivatives of every order.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from fastconv import nn
from fastconv.cpu.layers.winograd import weight_gradient as winograd
from fastconv.torch.tensors import as_array, define, on_torch_threads

_SETTINGS = (
    "int[] stride, int[] padding, int[] dilation, bool transposed, SymInt[] output_padding, "
    "int groups"
)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class LayerSettings(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


def _memory_format(*tensors: Tensor) -> torch.memory_format:
    """As in PyTorch, channels last if any is. The strides of axes of length 1 count too."""
    for tensor in tensors:
        image, channel, *space = tensor.stride()
        is_last = len(space) > 1 and channel == 1 and image > 1 and space[-1] >= tensor.shape[1]
        if is_last and space[-2] >= space[-1] * tensor.shape[-1]:
            return _CHANNELS_LAST[tensor.dim()]
    return torch.contiguous_format


def _layer(input: Tensor, weight: Tensor, bias: Any, s: LayerSettings, workers: int) -> Any:
    """Nothing is kept: fused optimisers and `.data` change weights without raising `_version`."""
    x, w = as_array(input), as_array(weight)
    steps = *map(tuple, (s.stride, s.padding, s.dilation)), s.groups
    settings = "auto", None, False, False, *steps, "zeros", s.transposed, tuple(s.output_padding)
    return nn.apply_layer(w.ndim - 2, x, w, as_array(bias), workers, settings)


def _convolve(input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    s, layout = LayerSettings(*settings), _memory_format(input, weight)
    try:
        arguments = input.to(memory_format=layout), weight, bias, s
        result = torch.from_numpy(on_torch_threads(_layer, *arguments))
    except ValueError:  # programs expect PyTorch's own errors
        result = torch.convolution(input, weight, bias, *s)
    return result.contiguous(memory_format=layout)


def _fake_convolve(input: Tensor, weight: Tensor, *others: Any) -> Tensor:
    result = torch.convolution(input, weight, *others)
    return torch.empty_like(result, memory_format=_memory_format(input, weight))


def _weight_gradient(gradient: Tensor, input: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    """Of `weight`, only the shape and the layout count."""
    s, layout, taps = LayerSettings(*settings), _memory_format(weight), tuple(weight.shape[2:])
    x, y = map(as_array, (gradient, input) if s.transposed else (input, gradient))
    if s.groups == max(s.stride) == max(s.dilation) == 1 and winograd.suits(x, y, taps):
        is_last = layout != torch.contiguous_format
        sums = on_torch_threads(winograd.weight_gradient, x, y, taps, s.padding, is_last)
        if sums is not None:
            return torch.from_numpy(sums)
    wanted = False, True, False
    _, result, _ = torch.ops.aten.convolution_backward(gradient, input, weight, None, *s, wanted)
    return result.contiguous(memory_format=layout)


def _fake_weight_gradient(gradient: Tensor, input: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(weight, memory_format=_memory_format(weight))


def _input_gradient(gradient: Tensor, input: Tensor, weight: Tensor, s: LayerSettings) -> Tensor:
    sizes, extras = input.shape[2:], [0] * len(s.stride)
    if not s.transposed:  # the samples after the last window
        axes = zip(sizes, weight.shape[2:], s.stride, s.padding, s.dilation, strict=True)
        extras = [(n + 2 * pad - d * (taps - 1) - 1) % step for n, taps, step, pad, d in axes]
    adjoint = s._replace(transposed=not s.transposed, output_padding=extras)
    result = convolution(gradient, weight, None, *adjoint)
    # An output padding of a whole stride has room for one more window.
    return result if result.shape == input.shape else result[(..., *map(slice, sizes))]


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = LayerSettings(*inputs[3:9])


def _convolution_backward(ctx: Any, gradient: Tensor) -> tuple:
    (input, weight), s, needs = ctx.saved_tensors, ctx.settings, ctx.needs_input_grad
    gradient = gradient.contiguous(memory_format=_memory_format(input, weight))
    return (
        _input_gradient(gradient, input, weight, s) if needs[0] else None,
        weight_gradient(gradient, input, weight, *s) if needs[1] else None,
        gradient.sum([0, *range(2, gradient.dim())]) if needs[2] else None,
        *[None] * len(s),
    )


def _weight_gradient_backward(ctx: Any, weight: Tensor) -> tuple:
    (gradient, input), s, needs = ctx.saved_tensors, ctx.settings, ctx.needs_input_grad
    return (
        convolution(input, weight, None, *s) if needs[0] else None,
        _input_gradient(gradient, input, weight, s) if needs[1] else None,
        None,
        *[None] * len(s),
    )


convolution = define(
    f"convolution(Tensor input, Tensor weight, Tensor? bias, {_SETTINGS})",
    _convolve,
    _fake_convolve,
    _save,
    _convolution_backward,
)
weight_gradient = define(
    f"weight_gradient(Tensor gradient, Tensor input, Tensor weight, {_SETTINGS})",
    _weight_gradient,
    _fake_weight_gradient,
    _save,
    _weight_gradient_backward,
)


def _layer_flops(input: Any, weight: Any, _: Any, *others: Any, out_shape: Any) -> int:
    """For `FlopCounterMode`, which gives shapes for tensors, and would otherwise count nothing."""
    positions = input if LayerSettings(*others).transposed else out_shape
    return 2 * math.prod(weight) * positions[0] * math.prod(positions[2:])


def _weight_gradient_flops(gradient: Any, input: Any, weight: Any, *settings: Any, **_: Any) -> int:
    return _layer_flops(input, weight, None, *settings, out_shape=gradient)


register_flop_formula(torch.ops.fastconv.convolution)(_layer_flops)
register_flop_formula(torch.ops.fastconv.weight_gradient)(_weight_gradient_flops)
