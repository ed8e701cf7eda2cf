"""Full grids with one parameter for each quantity, so that asv's pages can plot against any."""

from itertools import product

from fastconv.bench.gate.tracked import Tracked
from fastconv.bench.suites.tables import expand

from .measures import _Measures

DTYPES = ["float32", "float64"]
THREADS = [1, 2]


def _grid(name, table, kernel_key="kernel", **axes):
    """A class of benchmarks. `table` has the other keys of its cases, as in a suite file."""
    cases = {}
    for values in product(*axes.values()):
        keys = dict(zip(axes, values, strict=True))
        method = keys.pop("method", "auto")
        keys[kernel_key], keys["workers"] = keys.pop("kernel"), keys.pop("threads")
        (case,) = expand(table | keys, suite=name)
        cases[values] = Tracked(case, method)
    attributes = {"cases": cases, "params": list(axes.values()), "param_names": list(axes)}
    return type(name, (_Measures,), attributes)


Correlate2d = _grid(
    "Correlate2d",
    {"operation": "correlate2d"},
    size=[64, 256, 1024],
    kernel=[3, 7, 15],
    dtype=DTYPES,
    threads=THREADS,
    method=["auto", "direct", "im2col", "toeplitz"],
)
LargeKernels = _grid(
    "LargeKernels",
    {"operation": "correlate2d"},
    size=[256, 1024],
    kernel=[31, 63, 127],
    dtype=DTYPES,
    threads=THREADS,
)
GaussianFilter = _grid(
    "GaussianFilter",
    {"operation": "ndimage", "function": "gaussian_filter"},
    kernel_key="taps",
    size=[256, 1024],
    kernel=[9, 17, 65],
    dtype=DTYPES,
    threads=THREADS,
)
_BUILDERS = {"size": [64, 256, 512], "kernel": [3, 7], "dtype": DTYPES, "threads": THREADS}
Im2col = _grid("Im2col", {"operation": "im2col"}, **_BUILDERS)
Toeplitz = _grid("Toeplitz", {"operation": "toeplitz"}, **_BUILDERS)
