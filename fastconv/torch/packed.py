"""Keeps a parameter's packed weights between the calls of inference, for as long as they hold.

Fused optimisers and `.data` change a parameter without raising its `_version`. So each call hashes
all the weights, which is several times as quick as packing them again.
"""

import weakref
from typing import Any

import numpy as np
from torch import Tensor

from fastconv.cpu.layers.fingerprint import fingerprint

# By storage, and so outside the module: they go with its memory, and never into a copy or a pickle.
_kept: Any = weakref.WeakKeyDictionary()


def find_memo(owner: Tensor, weight: np.ndarray, bias: Any, settings: tuple, workers: int) -> dict:
    """The packed forms of the weights that `owner` holds now: none, if they have changed."""
    entries, key = _kept.setdefault(owner.untyped_storage(), {}), (owner.storage_offset(), settings)
    known, memo = entries.get(key, (None, {}))
    contents = None
    if memo:  # some loops read the weights in place, and then there is nothing to check
        shifts = None if bias is None else bias.tobytes()
        contents = weight.shape, weight.strides, weight.dtype, shifts, fingerprint(weight, workers)
    if contents is None or contents != known:
        entries[key] = contents, (memo := {})
    return memo
