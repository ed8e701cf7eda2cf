"""A thread's floating-point mode: how it rounds, and whether it flushes subnormal numbers to 0.

A call computes in its caller's mode. What outlives the call is made in the standard one.
"""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")
SUBNORMAL, BELOW_EPS = 5e-324, 2.0**-60

_libm = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
_Environment = ctypes.c_int64 * 8  # room for any system's fenv_t


def current_mode() -> Any:
    mode = _Environment()
    _libm.fegetenv(mode)
    return mode


# FE_DFL_ENV is a macro, and only on Linux a known number.
STANDARD_MODE = ctypes.c_void_p(-1) if sys.platform == "linux" else current_mode()


@contextlib.contextmanager
def float_mode(mode: Any = STANDARD_MODE) -> Iterator[None]:
    before = current_mode()
    try:
        _libm.fesetenv(mode)
        yield
    finally:
        _libm.fesetenv(before)


def in_standard_mode() -> bool:
    return SUBNORMAL + SUBNORMAL > 0 and 1 + BELOW_EPS == 1 - BELOW_EPS


def lasting(make: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
    """Call `make` in the standard mode, since its result is kept for later calls."""
    if in_standard_mode():
        return make(*arguments, **options)
    with float_mode():
        return make(*arguments, **options)
