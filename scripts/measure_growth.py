"""Each function's first call, and its memory at a usual size and at ten times that.

Each runs in a process of its own with nothing compiled. Memory is the most that NumPy and Python
hold during a call on a new shape, beyond its arguments and its result.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.sparse

import fastconv
from fastconv import graph, ndimage, nn
from fastconv.bench.timer import wall_clock

USUAL_SAMPLES = 2048**2
rng = np.random.default_rng(0)


def image(samples, dtype=np.float32, ndim=2):
    return (100 * rng.random((round(samples ** (1 / ndim)),) * ndim, np.float32)).astype(dtype)


def weights(*shape):
    return rng.random(shape, np.float32)


def with_gaps(x):
    x[::7, ::5] = np.nan
    return x


def edges(nodes):
    return graph.adjacency(rng.integers(nodes, size=(2, 8 * nodes)), nodes).astype(np.float32)


def attention(samples):
    nodes = samples // 64
    return edges(nodes), weights(nodes, 64), weights(64, 8, 8), weights(8, 8), weights(8, 8)


def layer(samples):
    side = round((samples / 64) ** 0.5)
    return weights(1, 64, side, side), weights(64, 64, 3, 3)


CALLS = {
    "correlate2d, 7×7": (fastconv.correlate2d, lambda n: (image(n), weights(7, 7))),
    "correlate2d, int64": (
        fastconv.correlate2d,
        lambda n: (image(n, np.int64), image(9, np.int64)),
    ),
    'correlate, nan="omit"': (
        lambda x, kernel: fastconv.correlate(x, kernel, nan="omit"),
        lambda n: (with_gaps(image(n)), weights(7, 7)),
    ),
    "fftconvolve, 63×63": (fastconv.fftconvolve, lambda n: (image(n), weights(63, 63))),
    "fftconvolve, equal sizes": (fastconv.fftconvolve, lambda n: (image(n // 4), image(n // 4))),
    "gaussian_filter, σ = 2": (ndimage.gaussian_filter, lambda n: (image(n), 2)),
    "gaussian_filter, volume": (ndimage.gaussian_filter, lambda n: (image(n, ndim=3), 4)),
    "gaussian_gradient_magnitude": (ndimage.gaussian_gradient_magnitude, lambda n: (image(n), 2)),
    "uniform_filter, uint8": (ndimage.uniform_filter, lambda n: (image(n, np.uint8), 51)),
    "im2col, 3×3": (fastconv.im2col, lambda n: (image(n // 4), (3, 3))),
    "toeplitz, 3×3": (fastconv.toeplitz, lambda n: (weights(3, 3), image(n // 4).shape)),
    "nn.conv2d, 3×3": (nn.conv2d, layer),
    "graph.gcn": (graph.gcn, lambda n: (edges(n // 64), weights(n // 64, 64), weights(64, 64))),
    "graph.gat": (graph.gat, attention),
}


def megabytes(function, arguments):
    tracemalloc.start()
    result = function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    is_sparse = scipy.sparse.issparse(result)
    parts = (result.data, result.indices, result.indptr) if is_sparse else (result,)
    return (peak - sum(part.nbytes for part in parts)) / 1e6


def measure(name):
    function, draw = CALLS[name]
    first = wall_clock(partial(function, *draw(USUAL_SAMPLES)))
    extra = []
    for samples in USUAL_SAMPLES, 10 * USUAL_SAMPLES:
        function(*draw(samples))  # whatever this size compiles
        with ThreadPoolExecutor(1) as thread:  # which has kept no scratch memory yet
            extra.append(thread.submit(megabytes, function, draw(samples * 33 // 32)).result())
    print(f"| `{name}` | {first:.1f} s | {extra[0]:.1f} MB | {extra[1]:.1f} MB |")


def main():
    for name in CALLS:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, __file__, name], env=environment, check=True)


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
