"""Calls with lazy, stored or labelled arrays, which are known by protocol and not by import."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.arrays import as_operand
from fastconv.core.first_use import load
from fastconv.core.masks import is_labelled, is_lazy, is_stored
from fastconv.core.results import checked_out


def as_input(name: str, value: Any, omits: bool) -> Any:
    """`as_operand`, but a stored array stays unread, and one with labels may stay lazy."""
    if type(value) is np.ndarray or (is_stored(value) and value.shape and all(value.shape)):
        return value
    return as_operand(name, value.data if is_labelled(value) else value, omits)


def are_in_memory(x: Any, kernel: Any) -> bool:
    """For an input from `as_input` and a kernel from `as_operand`."""
    return isinstance(x, np.ndarray) and not is_lazy(kernel)


def _target(source: Any, out: Any, shape: tuple[int, ...], name: str) -> Any:
    """The array that holds the samples of `out`."""
    target = out
    if is_labelled(out):
        dims = source.dims if is_labelled(source) else ()
        if dims != out.dims and set(dims) == set(out.dims) and dims:
            raise ValueError(
                f"{name} has dims {out.dims}, but the input has {dims}: transpose one of them"
            )
        target = out.data
        if target is not out.data:
            raise TypeError(f"{name} is read anew from its file each time: call its .load() first")
        if is_lazy(target) and target.shape == shape:
            return target
    if not (is_stored(target) or (is_lazy(target) and target is not out)):
        return checked_out(target, shape, name)
    if tuple(target.shape) != shape:
        raise ValueError(f"{name} has shape {target.shape}, but the result has shape {shape}")
    mode = getattr(getattr(target, "file", None), "mode", None)
    if getattr(target, "read_only", False) or mode == "r" or not hasattr(target, "__setitem__"):
        raise ValueError(f"{name} is read-only; open it for writing")
    return target


def filter_eagerly(
    operation: Any, x: Any, kernel: Any, out: Any, workers: int | None, masks: bool
) -> Any:
    if is_stored(x) or is_stored(out):
        return load("fastconv.filters.stored").filter_slabs(
            operation, x, kernel, out, workers, masks
        )
    return operation(x, kernel, out, workers)


def deliver(
    compute: Callable[[Any], Any],
    lazy: bool,
    source: Any,
    out: Any,
    shape: tuple[int, ...],
    name: str = "out",
) -> Any:
    """The result of a call on the caller's own `source` and `out`.

    `compute(target)` fills an array in memory or a stored one. `compute(None)` makes a new one, or
    with `lazy` a Dask array.
    """
    if out is None:
        return compute(None)
    if lazy and not (is_labelled(out) or (is_labelled(source) and isinstance(out, np.ndarray))):
        raise TypeError(
            f"a Dask array gives a lazy result, which cannot go to an array in {name}=: write it "
            "with the result's .store(array)"
        )
    target = _target(source, out, shape, name)
    if is_lazy(target):
        out.data = compute(None)
    elif lazy:
        target[...] = compute(None).compute()
    else:
        compute(target)
    return out
