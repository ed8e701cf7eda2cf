"""The baseline: 2-D correlation as one would first write it in Numba."""

import numba
import numpy as np


@numba.njit(parallel=True, cache=True)
def correlate2d(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Y[i, j] = Σ X[i + a, j + b]·K[a, b], in valid mode."""
    height, width = kernel.shape
    y = np.empty((x.shape[0] - height + 1, x.shape[1] - width + 1), x.dtype)
    for i in numba.prange(y.shape[0]):
        for j in range(y.shape[1]):
            total = x.dtype.type(0)
            for a in range(height):
                for b in range(width):
                    total += x[i + a, j + b] * kernel[a, b]
            y[i, j] = total
    return y
