"""Which tensors our loops can take, and how they run on them: in place, on PyTorch's threads."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from fastconv.cpu.runtime.job import on_team


def can_serve(first: Any, *others: Any) -> bool:
    """Whether these are plain floats on the CPU, outside any mode that needs PyTorch's own."""
    if (
        torch.is_autocast_enabled("cpu")
        or torch.jit.is_tracing()
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    ):
        return False
    for tensor in first, *others:
        is_plain = type(tensor) is Tensor or type(tensor) is torch.nn.Parameter
        if not (is_plain and tensor.is_cpu and tensor.layout == torch.strided):
            return False
        if tensor.is_nested or tensor.dtype != first.dtype or not tensor.numel():
            return False
    return first.dtype in (torch.float32, torch.float64)


def as_array(tensor: Tensor | None) -> Any:
    """A view. `Tensor.numpy` would forbid its owner ever to resize the tensor."""
    return None if tensor is None else np.from_dlpack(tensor.detach())


def _find_openmp() -> int | None:
    """The entry to the OpenMP runtime that PyTorch's own calls are bound to."""
    if os.name != "posix" or not torch.backends.openmp.is_available():
        return None
    return ctypes.cast(getattr(ctypes.CDLL(None), "GOMP_parallel", 0), ctypes.c_void_p).value


_OPENMP, _PROCESS = _find_openmp(), os.getpid()


def on_torch_threads(function: Callable, *arguments: Any, **options: Any) -> Any:
    """PyTorch's idle threads spin, and would take the cores from our pool. So they do the work."""
    options["workers"] = torch.get_num_threads()
    if _OPENMP and os.getpid() == _PROCESS:  # a forked child would wait for its parent's team
        return on_team(_OPENMP, function, *arguments, **options)
    return function(*arguments, **options)


def define(head: str, run: Callable, fake: Callable, save: Callable, backward: Callable) -> Any:
    """An operator that returns a tensor. `custom_op` would load the compiler on the first call."""
    name, _, arguments = head.partition("(")
    full_name = f"fastconv::{name}"
    torch.library.define(full_name, f"({arguments} -> Tensor", tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(full_name, "cpu", run)
    torch.library.register_fake(full_name, fake)
    torch.library.register_autograd(full_name, backward, setup_context=save)
    return getattr(torch.ops.fastconv, name).default
