"""Fast convolution whose answer never depends on the method."""

import importlib
from types import ModuleType

from fastconv.core.workers import set_workers
from fastconv.prepared import Plan
from fastconv.signal import convolve, convolve2d, correlate, correlate2d, fftconvolve, oaconvolve

__version__ = "0.1.0"
__all__ = [
    "Plan",
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "oaconvolve",
    "set_workers",
]
_SUBMODULES = ("graph", "kernels", "ndimage", "nn", "reference")


def __getattr__(name: str) -> ModuleType:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES})
