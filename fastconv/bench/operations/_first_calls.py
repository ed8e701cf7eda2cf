"""A program of 20 everyday calls, which imports nothing but NumPy and the library that it is told.

It reads its arguments from standard input, and writes its results and the calls' seconds.
"""

import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from time import perf_counter

import numpy as np

FLOATS, PIXELS = ("float32", "float64"), ("uint8", "uint16")
CALLS = [
    *((name, dtype) for name in ("gaussian", "box", "sobel") for dtype in FLOATS + PIXELS),
    *((name, dtype) for name in ("direct", "fft", "signal", "im2col") for dtype in FLOATS),
]
SIGMA, BOX = 2.0, 5


def _im2col(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(x, shape).reshape(-1, shape[0] * shape[1])


def _functions(library: str) -> dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]]:
    ndimage = import_module(f"{library}.ndimage")
    signal = import_module("scipy.signal" if library == "scipy" else library)
    im2col = _im2col if library == "scipy" else signal.im2col
    return {
        "gaussian": lambda x, _: ndimage.gaussian_filter(x, SIGMA),
        "box": lambda x, _: ndimage.uniform_filter(x, BOX),
        "sobel": lambda x, _: ndimage.sobel(x, output=np.result_type(x, np.float32)),
        "direct": lambda x, kernel: signal.correlate2d(x, kernel, "same"),
        "fft": lambda x, kernel: signal.fftconvolve(x, kernel, "same"),
        "signal": lambda x, kernel: signal.convolve(x, kernel, "same"),
        "im2col": lambda x, kernel: im2col(x, kernel.shape),
    }


def main() -> None:
    arguments, functions = pickle.load(sys.stdin.buffer), _functions(sys.argv[1])
    start = perf_counter()
    results = [functions[name](x, kernel) for name, x, kernel in arguments]
    pickle.dump((results, perf_counter() - start), sys.stdout.buffer)


if __name__ == "__main__":
    main()
