"""What a new process pays before its first result."""

from fastconv.bench.gate.tracked import load_tracked

from .commits import skipping_what_is_lacking

_CASES = [tracked for tracked in load_tracked(["gate"]) if tracked.operation.family == "correlate"]
_INPUTS = """
import numpy as np
x, kernel = np.ones((256, 256), np.float32), np.arange(49, dtype=np.float32).reshape(7, 7) % 5
"""
_EMPTY_CACHE = """
import os, tempfile
empty = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = empty.name
"""


def _first_call(method):
    kernel = "np.ones_like(kernel)" if method == "separable" else "kernel"
    return f"import fastconv; fastconv.correlate2d(x, {kernel}, 'same', method={method!r})"


class Import:
    version = "1"
    repeat = 3
    warmup_time = 0

    def timeraw_import(self):
        return "import fastconv", "import numpy"


class FirstCall:
    """Import and one float32 correlation."""

    version = "1"
    params = sorted({tracked.method for tracked in _CASES})
    param_names = ("method",)
    repeat = 1
    min_run_count = 1
    warmup_time = 0

    def setup(self, method):
        """Fills the commit's compile cache."""
        with skipping_what_is_lacking():
            exec(_INPUTS + _first_call(method), {})

    def timeraw_cached(self, method):
        return _first_call(method), _INPUTS

    def timeraw_compiling(self, method):
        return _first_call(method), _INPUTS + _EMPTY_CACHE
