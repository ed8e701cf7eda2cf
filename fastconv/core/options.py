"""The value of an option, whatever object a user passed it in."""

import contextlib
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastconv.core.masks import has_masked_samples, is_lazy, with_mask

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_OTHER_VALUES = type, np.dtype, np.number, np.bool_


class _Masked:
    """Stands for a masked option. It is no number, so each option's own check refuses it."""

    def __repr__(self) -> str:
        return "masked"


def _is_builtin(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is tuple and all(map(_is_builtin, value)))


def are_values(options: tuple) -> bool:
    """Whether nothing in these options can change."""
    return _SCALARS.issuperset(map(type, options)) or all(
        _is_builtin(option) or isinstance(option, _OTHER_VALUES) for option in options
    )


def frozen(option: Any) -> Any:
    """What an option holds now, as Python's numbers, strings and tuples. Anything else stays."""
    kind = type(option)
    if kind in _SCALARS:
        return option
    if kind is list or kind is tuple:
        return tuple(map(frozen, option))
    if kind is np.ndarray:
        return frozen(option.tolist())
    if isinstance(option, type | np.dtype):
        return option
    if isinstance(option, str):
        return str.__str__(option)
    if isinstance(option, np.generic) and type(item := option.item()) in _SCALARS:
        return item
    if is_lazy(option):
        return frozen(with_mask(option))
    if has_masked_samples(option):
        return _Masked()
    ndim = getattr(option, "ndim", None)
    if ndim is not None and ndim > 1:  # the rows of a matrix are matrices again
        rows = np.asarray(option) if isinstance(option, np.ndarray) else option
        return frozen(rows.tolist()) if hasattr(rows, "tolist") else option
    if ndim != 0 and isinstance(option, Iterable):
        return tuple(map(frozen, option))
    return _number(option)


def _number(option: Any) -> Any:
    """By the object's own conversions, so that one with units can scale itself or refuse."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        if type(item := option.item()) in _SCALARS:
            return item
    is_real = hasattr(option, "__float__") and not np.iscomplexobj(option)
    for convert in operator.index, float if is_real else complex:
        with contextlib.suppress(TypeError, ValueError):
            return convert(option)
    return option
