"""Numba's CUDA target, imported so that it loads on every NumPy that we support."""

import importlib

import numpy as np
from numba import cuda

# numba-cuda 0.30 registers np.row_stack, which NumPy 2.5 dropped. Lend it for that one import.
if not hasattr(np, "row_stack"):
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]

__all__ = ["cuda"]
