"""Tells the libraries' containers apart, and finds the mask in any of them. Imports none."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from fastconv.core.first_use import load

_MASKLESS = frozenset({np.ndarray, bool, complex, *np.ScalarType}) - {memoryview}
_LISTS = frozenset({list, tuple})
_MOST_DIMENSIONS = 64  # NumPy refuses a deeper list, such as one that holds itself


def is_lazy(value: Any) -> bool:
    """Whether `value` is a Dask array."""
    if not hasattr(type(value), "__dask_graph__"):
        return False
    homes = map(
        sys.modules.get, ("dask.array", "dask.array.core")
    )  # with query planning, two kinds
    return any(isinstance(value, getattr(home, "Array", ())) for home in homes)


def is_labelled(value: Any) -> bool:
    """Whether `value` is xarray's, and so labels the array that is its `data`."""
    kind = type(value)
    return hasattr(kind, "dims") and (hasattr(kind, "to_masked_array") or hasattr(kind, "set_dims"))


def _has(value: Any, name: str) -> bool:
    """Not `hasattr`, by which xarray and pandas give a label of that name."""
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())


def is_stored(value: Any) -> bool:
    """Whether `value` is read by slicing and has `chunks`, as a zarr array or an HDF5 dataset."""
    return (
        not isinstance(value, np.ndarray)
        and all(_has(value, name) for name in ("chunks", "shape", "dtype", "__getitem__"))
        and not (is_lazy(value) or is_labelled(value))
        and isinstance(value.dtype, np.dtype)
        and isinstance(value.shape, tuple)
        and own_mask(value) is None
    )


def own_mask(value: Any) -> Any:
    """The mask that a container keeps beside its samples, true where they are absent, or None."""
    kind = type(value)
    if _has(value, "mask"):
        mask = value.mask
        if isinstance(mask, np.ndarray | np.bool_):
            return mask
    if hasattr(kind, "isna"):  # pandas, where only the dtypes that NumPy lacks have masks
        dtypes = [value.dtype] if hasattr(kind, "dtype") else value.dtypes
        if not all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return np.asarray(value.isna())
    return None


def _is_maskless(rows: Sequence, depth: int = 0) -> bool:
    """Whether nested lists hold only numbers and plain arrays."""
    if depth > _MOST_DIMENSIONS or _MASKLESS.issuperset(map(type, rows)):
        return True
    return _LISTS.issuperset(map(type, rows)) and _is_maskless([*chain(*rows)], depth + 1)


def _is_ordinary(masked: Any) -> bool:
    return masked.baseclass is np.ndarray and masked.dtype.kind in "biufc"


def with_mask(value: Any) -> np.ndarray:
    """`np.asarray`, but a `np.ma` array if `value` or anything inside it has a mask."""
    kind = type(value)
    if kind is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None) and _is_ordinary(value):
        return value
    if kind is list or (isinstance(value, Sequence) and not isinstance(value, str | memoryview)):
        if _is_maskless(value):
            return np.asarray(value)
        rows, ma = [with_mask(row) for row in value], load("numpy.ma")
        return ma.stack(rows) if any(map(ma.isMA, rows)) else np.asarray(rows)
    if is_labelled(value):
        return with_mask(value.data)
    if is_lazy(value):
        return with_mask(value.compute())
    array = np.asanyarray(value)
    mask = own_mask(value)
    if mask is None and type(array) is not np.ndarray:
        mask = own_mask(array)
    samples = np.asarray(array)
    if mask is None or samples.dtype.names or (samples.dtype == object and not samples.ndim):
        return samples  # the last two are no arrays of numbers, and are refused as that
    mask = np.broadcast_to(mask.astype(bool, copy=False), samples.shape)
    return load("numpy.ma").MaskedArray(samples, mask)


def has_masked_samples(value: Any) -> bool:
    mask = own_mask(value)
    return mask is not None and bool(mask.any())
