"""SciPy's CSR arrays without SciPy's checks, which take longer than building a small matrix."""

import functools
from typing import Any

import numpy as np

from fastconv.core.first_use import load


@functools.cache
def _blank(is_canonical: bool) -> tuple[Any, dict[str, Any]]:
    matrix = load("scipy.sparse").csr_array((1, 1))
    if is_canonical:
        matrix.has_canonical_format = True
    return type(matrix), dict(vars(matrix))


def unchecked_csr(
    arrays: tuple[np.ndarray, ...], shape: tuple[int, int], is_canonical: bool = False
) -> Any:
    """From (data, indices, indptr), which must be sound. It takes a blank one's attributes."""
    kind, attributes = _blank(is_canonical)
    matrix = kind.__new__(kind)
    matrix.__dict__, matrix._shape = attributes.copy(), shape
    matrix.data, matrix.indices, matrix.indptr = arrays
    return matrix
