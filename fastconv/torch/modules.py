"""`convert`: a module keeps its own code, and its calls to PyTorch's convolutions come here."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from fastconv.torch import functions
from fastconv.torch.functions import integers
from fastconv.torch.tensors import can_serve

Model = TypeVar("Model", bound=nn.Module)
LAYERS = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
# The multiplications from which a layer is quicker here.
FLOAT64_PRODUCTS, INFERENCE_PRODUCTS, TRAINING_PRODUCTS = 1_000_000, 10_000_000, 50_000_000
_NAMES = [f"conv{kind}{ndim}d" for kind in ("", "_transpose") for ndim in (1, 2, 3)]
_OURS = {getattr(functional, name): getattr(functions, name) for name in _NAMES}


def _gains(input: Any, weight: Any, bias: Any = None, stride: Any = 1, *_: Any, **__: Any) -> bool:
    """Whether the layer is worth the 40 µs that an operator in Python adds, or 200 µs to train."""
    if not (can_serve(input, weight) and weight.dim() > 2 and input.dim() >= weight.dim() - 1):
        return False
    step = math.prod(integers(stride, weight.dim() - 2)) or 1
    products = input.numel() // input.shape[1 - weight.dim()] // step * weight.numel()
    if input.dtype == torch.float64:  # where PyTorch has no oneDNN
        return products >= FLOAT64_PRODUCTS
    if math.prod(weight.shape[2:]) == 1:  # a plain matrix product, at the peak in both libraries
        return False
    if not (torch.is_grad_enabled() and (input.requires_grad or weight.requires_grad)):
        return products >= INFERENCE_PRODUCTS
    # With a stride, Winograd saves little, and PyTorch gives the weight's gradient anyway.
    return products >= TRAINING_PRODUCTS and (step == 1 or not input.requires_grad)


class _Rerouting(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _OURS and _gains(*args, **kwargs):
            func = _OURS[func]
        return func(*args, **kwargs)


class ConvertedModule(nn.Module):
    """The first base of a converted module's class. The second is the class that it had."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with _Rerouting():
            return super().__call__(*arguments, **options)

    def __reduce_ex__(self, _: Any) -> tuple:
        return _blank, (type(self).__bases__[-1],), self.__getstate__()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, on fastconv"


@functools.cache
def _converted(original: type) -> type:
    # `torch.fx` and TorchScript know a class by its module and its name.
    members: dict[str, Any] = {"__module__": original.__module__}
    if later := getattr(original, "cls_to_become", None):  # a lazy module's class once it has run
        members["cls_to_become"] = _converted(later)
    return type(original.__name__, (ConvertedModule, original), members)


def _blank(original: type) -> Any:
    """Pickles name this function."""
    return object.__new__(_converted(original))


def _keep_heap_as_before(module: nn.Module) -> None:
    """glibc keeps twice the largest block yet freed, which was PyTorch's copy of some weights.

    We make no such copy, and without one each pass would fault all its activations in afresh.
    """
    for parameter in module.parameters():
        if type(parameter) is nn.Parameter and parameter.is_cpu:
            torch.empty(parameter.shape, dtype=parameter.dtype, device="cpu")


def convert(model: Model) -> Model:
    """Make the model's convolution modules run on fastconv, in place, and return it.

    They keep their parameters, hooks and `forward`. What fastconv cannot serve, or would serve more
    slowly, still runs on PyTorch.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        if isinstance(module, LAYERS) and not isinstance(module, ConvertedModule):
            old, new = type(module), _converted(parametrize.type_before_parametrizations(module))
            # PyTorch keeps a parametrization in a subclass, which must stay the outermost.
            is_wrapped = parametrize.is_parametrized(module)
            module.__class__ = type(old.__name__, (new,), dict(vars(old))) if is_wrapped else new
            _keep_heap_as_before(module)
    return model
