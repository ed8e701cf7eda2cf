"""Fast convolution whose answer never depends on the method."""

from types import ModuleType

from fastconv.acceleration import accelerate
from fastconv.core import first_use as _first_use
from fastconv.core.workers import set_workers
from fastconv.filters.plan import Plan
from fastconv.matrices import col2im, im2col, linear_operator, toeplitz
from fastconv.signal import (
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    fftconvolve,
    oaconvolve,
    upfirdn,
)

__version__ = "0.2.0"
__all__ = [
    "Plan",
    "accelerate",
    "col2im",
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "im2col",
    "linear_operator",
    "oaconvolve",
    "set_workers",
    "toeplitz",
    "upfirdn",
]
_SUBMODULES = ("graph", "kernels", "ndimage", "nn", "reference")


def __getattr__(name: str) -> ModuleType:
    if name in _SUBMODULES:
        return _first_use.load(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES})
